//! What a correction costs in a key of 1,000,000 events, deltas included. Prints JSON for `corrections.py`.

use std::time::Instant;

use retide_core::{Agg, Change, Config, Engine, Event, Window};

const EVENTS: i64 = 1_000_000;
const ROUNDS: usize = 20_000;
const GAP: i64 = 15;

/// Neighbours are 10 apart, so taking any inner one out splits its session.
fn event(nth: i64, session_size: i64) -> Event {
    Event::at(nth * 10 + nth / session_size * 100).id(format!("e{nth}")).key("k").field("value", nth * 7919 % 1000)
}

/// Median microseconds to split a session at a random place, and to split and rejoin it.
fn split_and_rejoin(session_size: i64) -> (f64, f64) {
    let aggregates = [Agg::count(), Agg::sum("value"), Agg::min("value"), Agg::max("value")];
    let mut engine = Engine::new(Config::new(Window::session(GAP)).aggregates(aggregates)).unwrap();
    for first in (0..EVENTS).step_by(1000) {
        engine
            .apply(&(first..first + 1000).map(|nth| Change::put(event(nth, session_size))).collect::<Vec<_>>())
            .unwrap();
    }
    assert_eq!(engine.rows().len() as i64, EVENTS / session_size);

    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let places = std::iter::successors(Some(42), next).map(|state| (state >> 33) as i64 % EVENTS);
    let (mut splits, mut both) = (Vec::new(), Vec::new());
    for nth in places.filter(|nth| (1..session_size - 1).contains(&(nth % session_size))).take(ROUNDS) {
        let event = event(nth, session_size);
        let began = Instant::now();
        let split = engine.remove(event.id.clone()).unwrap();
        splits.push(began.elapsed());
        let rejoined = engine.put(event).unwrap();
        both.push(began.elapsed());
        assert_eq!((split.deltas.len(), rejoined.deltas.len()), (3, 3));
    }
    [splits, both].map(|mut times| times.select_nth_unstable(ROUNDS / 2).1.as_secs_f64() * 1e6).into()
}

fn main() {
    let ((retraction, large), (_, small)) = (split_and_rejoin(EVENTS), split_and_rejoin(100));
    println!(r#"{{"retraction_us": {retraction}, "one_session_us": {large}, "sessions_of_100_us": {small}}}"#);
}

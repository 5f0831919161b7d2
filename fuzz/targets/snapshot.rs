//! Engine snapshots with a valid checksum. One that opens must give an engine that works.
#![no_main]

use std::sync::LazyLock;

use retide_core::*;
use retide_fuzz::{sealed, seeds, unsealed};

const HOUR: i64 = 3_600_000_000;

/// Stands in for the custom aggregate of the golden files.
struct Greatest;

impl Aggregate for Greatest {
    type State = Decimal;

    fn empty(&self) -> Decimal {
        Decimal::MIN
    }

    fn add(&self, state: &mut Decimal, sample: Sample<'_>) {
        self.merge(state, &sample.value.as_number().unwrap_or(Decimal::MIN));
    }

    fn merge(&self, state: &mut Decimal, other: &Decimal) {
        *state = (*state).max(*other);
    }

    fn finish(&self, state: &Decimal) -> Value {
        (*state).into()
    }
}

/// The first three are those of the golden files.
static CONFIGS: LazyLock<[Config; 7]> = LazyLock::new(|| {
    let parsed = |names: &str| names.split(' ').map(|name| name.parse().unwrap()).collect::<Vec<Agg>>();
    let mut golden = parsed("count sum:v stddev:v last:note distinct:note median:v");
    golden.push(Agg::custom("product", "v", Greatest));
    let others = parsed("min:v max:v avg:v first:note p90:v stddev:v");
    let days = Window::sliding(Period::Days(2), Period::Days(1)).zone(Zone::named("Asia/Kolkata").unwrap());
    let sessions = Config::new(Window::session(10 * HOUR)).aggregates(golden.clone());
    let hours = Window::tumbling(6 * HOUR).zone(Zone::named("Asia/Dubai").unwrap());
    [
        sessions.clone().members(true).remember(900 * HOUR as u64),
        sessions.append_only(true),
        Config::new(days).aggregates(golden).lateness(HOUR as u64).trigger_count(3).require("v"),
        Config::new(Window::sliding(30 * HOUR, 7 * HOUR)).aggregates(others.clone()).append_only(true),
        Config::new(Window::session(10 * HOUR).cut(50 * HOUR)).aggregates(others).lateness(20 * HOUR as u64),
        Config::new(Window::session(10 * HOUR).cut(50 * HOUR)).append_only(true).remember(HOUR as u64),
        Config::new(hours).append_only(true),
    ]
});

fn event(hour: i64) -> Event {
    Event::at(hour * HOUR).id(format!("e{hour}")).key(Key::tuple(["eu", "7"])).field("v", hour).field("note", "é")
}

fn snapshots() -> Vec<Vec<u8>> {
    let golden = ["sessions", "session-summaries", "days"]
        .map(|name| seeds::file(&format!("crates/core/tests/golden/v1-{name}.snapshot")));
    let fresh = CONFIGS.iter().map(|config| {
        let mut engine = Engine::new(config.clone()).unwrap();
        [1, 40, 100, 108, 116].into_iter().for_each(|hour| _ = engine.put(event(hour).key("other")));
        [2, 70, 101, 109].into_iter().for_each(|hour| _ = engine.put(event(hour)));
        let _ = (engine.remove("e108"), engine.forget(60 * HOUR), engine.advance(90 * HOUR));
        engine.snapshot().unwrap()
    });
    golden.into_iter().chain(fresh).map(|snapshot| unsealed(&snapshot).to_vec()).collect()
}

fn exercise(config: &Config, mut engine: Engine) {
    let reopens = |engine: &Engine| {
        let twin = Engine::restore(config.clone(), &engine.snapshot().unwrap()).unwrap();
        assert_eq!((twin.rows(), twin.events()), (engine.rows(), engine.events()));
    };
    reopens(&engine);
    for held in engine.events().into_iter().step_by(2) {
        let _ = engine.remove(held.id);
    }
    [1, 101, 109, 125].into_iter().for_each(|hour| _ = engine.put(event(hour)));
    let _ = engine.forget(115 * HOUR);
    reopens(&engine);
    engine.forget(Time::MAX).unwrap();
    assert_eq!(engine.rows(), []);
}

libfuzzer_sys::fuzz_target!(init: seeds::plant(snapshots), |bytes: &[u8]| {
    let snapshot = sealed(bytes);
    for config in &*CONFIGS {
        match Engine::restore(config.clone(), &snapshot) {
            Ok(engine) => return exercise(config, engine),
            Err(error) if error.code() == "snapshot-config" => {}
            Err(_) => return,
        }
    }
});

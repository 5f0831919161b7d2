//! How much work large rows take. It is counted by an aggregate beside the holistic ones, which sees each event and
//! each summary that is folded, and each row that is finished.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::internal::{Batch, DeltaMode, Draft, Op, OperatorOptions, TableEngine};
use crate::*;

#[derive(Clone, Default)]
struct Work {
    folded: Arc<AtomicU64>,
    rows: Arc<AtomicU64>,
}

impl Aggregate for Work {
    type State = ();

    fn empty(&self) {}

    fn add(&self, _: &mut (), _: Sample<'_>) {
        self.folded.fetch_add(1, Relaxed);
    }

    fn merge(&self, _: &mut (), _: &()) {
        self.folded.fetch_add(1, Relaxed);
    }

    fn finish(&self, _: &()) -> Value {
        self.rows.fetch_add(1, Relaxed);
        Value::Null
    }
}

fn config(window: Window, work: &Work) -> Config {
    let holistic = [Agg::distinct("name"), Agg::median("v"), Agg::percentile(99, "v"), Agg::percentile(10, "w")];
    Config::new(window).aggregates(holistic.into_iter().chain([Agg::custom("work", "v", work.clone())]))
}

fn event(nth: i64, salt: i64) -> Event {
    let number = (nth + salt) * 7919 % 1009;
    Event::at(nth).field("name", format!("name {number}")).field("v", number).field("w", -nth)
}

/// Checks that the after-images, which come from tallies, are rows that a plain fold gives too.
fn check_after_images(engine: &Engine, outcome: &Outcome) {
    let rows = engine.rows();
    for row in outcome.deltas.iter().filter_map(|delta| delta.after.as_ref()) {
        assert!(rows.contains(row), "{row}");
    }
}

#[test]
fn a_change_to_a_large_row_does_not_fold_its_events() {
    const EVENTS: i64 = 5000;
    for window in [Window::tumbling(10_000), Window::sliding(10_000, 5000), Window::session(2)] {
        let work = Work::default();
        let mut engine = Engine::new(config(window, &work)).unwrap();
        for nth in 0..EVENTS {
            engine.put(event(nth, 0).id(nth.to_string())).unwrap();
        }
        for round in 0..20 {
            // In the session, the amendment is of an event that holds two halves together. The retraction splits
            // off a small session at one end or the other, and the put joins it on again.
            let middle = EVENTS / 2 + round;
            let near_end = if round % 2 == 0 { 5 } else { EVENTS - 5 };
            let changes = [
                Change::put(event(middle, 1).id(middle.to_string())),
                Change::remove(near_end.to_string()),
                Change::put(event(near_end, round).id(near_end.to_string())),
            ];
            for change in changes {
                work.folded.store(0, Relaxed);
                let outcome = engine.apply(&[change]).unwrap();
                assert!(work.folded.load(Relaxed) < 1000, "{:?} parts were folded", work.folded);
                check_after_images(&engine, &outcome);
            }
        }
    }
}

#[test]
fn a_put_without_an_id_does_not_fold_the_panes_of_a_large_row() {
    let work = Work::default();
    let mut engine = Engine::new(config(Window::sliding(400, 1), &work).append_only(true)).unwrap();
    let events: Vec<Change> = (0..400).map(|nth| Change::put(event(nth, 0))).collect();
    engine.apply(&events).unwrap();
    for salt in 1..4 {
        work.folded.store(0, Relaxed);
        work.rows.store(0, Relaxed);
        let outcome = engine.put(event(200, salt)).unwrap();
        // The first put makes the tallies. The rows that it touches have 300 panes on average.
        let parts_per_row = work.folded.load(Relaxed) / work.rows.load(Relaxed);
        assert!(salt == 1 || parts_per_row < 60, "{parts_per_row} parts were folded for each row");
        check_after_images(&engine, &outcome);
    }
}

#[test]
fn a_commit_folds_a_row_once_before_and_once_after() {
    for window in [Window::tumbling(10_000), Window::session(2)] {
        let work = Work::default();
        let mut engine =
            TableEngine::new(config(window, &work).members(true), OperatorOptions::default(), None).unwrap();
        let mut batch = Batch::new(&engine.layout());
        for time in 0..200 {
            for input in 0..batch.width() {
                batch.set_value(input, time.into());
            }
            batch.push(Draft { op: Op::Put, time, key: "k", id: &time.to_string(), revision: None, source: "" });
        }
        // The row is new in the first commit, so it has no before-image there.
        for (records, images) in [(0..100, 1), (100..200, 2)] {
            engine.begin(DeltaMode::ByRecord);
            engine.process(&batch, records, Time::MAX);
            engine.end();
            assert_eq!(work.rows.swap(0, Relaxed), images);
        }
    }
}

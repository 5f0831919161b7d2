//! Schedules. One that is read must print as itself, and must give each time of each key one window.
#![no_main]

use retide_core::internal::{FIRST_CIVIL, LAST_CIVIL, Schedule};
use retide_core::{Engine, Event};
use retide_formats::internal::Data;
use retide_fuzz::seeds;
use retide_pipeline::internal::{Plan, read_schedule};
use retide_pipeline::{Job, ScheduleLine};

const SEEDS: [&str; 4] = [
    "k,from,every,timezone\na,2026-01-31,1mo,America/New_York\na,2026-04-10T15:00,2w,\nb,2026-09-06,6h,America/Santiago\n",
    "k;j;from;every\na;x;2026-11-01T01:30:00-05:00;1y\na;;1772614800;36h\n",
    "{\"k\":\"a\",\"j\":7,\"from\":-2305843009213693952,\"every\":1}\n{\"k\":\"a\",\"from\":9,\"every\":\"1152921504606846975\"}\n",
    "[{\"k\":\"a\",\"from\":\"9998-12-01\",\"every\":\"1d\",\"timezone\":\"+05:30\"}]",
];

fn read(plan: &Plan, bytes: &[u8]) -> Option<Schedule> {
    read_schedule(Data::Bytes("schedule".into(), bytes.into()), &plan.schema).ok()
}

fn check(plan: &Plan, schedule: &Schedule) {
    let print = |line| ScheduleLine::of(line, &plan.schema).to_json(&plan.schema.keys) + "\n";
    let printed: String = schedule.lines().iter().map(print).collect();
    assert_eq!(read(plan, printed.as_bytes()).unwrap().lines(), schedule.lines());

    let config = plan.config.clone().schedule(schedule.clone());
    let mut engine = Engine::new(config.clone()).unwrap();
    for line in schedule.lines().iter().take(8) {
        for time in [i64::MIN + 100, FIRST_CIVIL, line.from - 1, line.from, LAST_CIVIL, i64::MAX - 100] {
            let Ok(outcome) = engine.put(Event::at(time).key(line.key.clone())) else { continue };
            let row = outcome.deltas[0].after.as_ref().unwrap();
            assert!((row.start..row.end).contains(&time));
        }
    }
    let rows = engine.rows();
    assert!(rows.array_windows().all(|[a, b]| a.key != b.key || a.end <= b.start));
    assert_eq!(Engine::restore(config, &engine.snapshot().unwrap()).unwrap().rows(), rows);
}

libfuzzer_sys::fuzz_target!(init: seeds::plant(|| SEEDS), |bytes: &[u8]| {
    for size in ["10", "1d", "1mo"] {
        let mut job = Job::new("t");
        job.key = vec!["k".into(), "j".into()];
        job.tumbling = Some(size.into());
        let plan = Plan::new(&job).unwrap();
        if let Some(schedule) = read(&plan, bytes) {
            check(&plan, &schedule);
        }
    }
});

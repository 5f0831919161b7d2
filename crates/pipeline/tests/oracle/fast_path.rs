//! The fast path and the bulk emitter against the oracle.
//!
//! They take only puts that are on time, in jobs that emit final rows, and the general cases seldom have many of those
//! in a row. These cases have little else, over many keys.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::{collection, option, sample};
use retide_core::internal::Tuning;
use retide_oracle::{Change, Event, Model, Record, Stream, Windows};
use retide_pipeline::Job;

use crate::{Case, STATS, check, number, row, run, seeded, spell_input, windows};

/// Keys 0 and 1 of every four are too long to be held inline, and differ only after their first 16 bytes.
fn key(number: u64) -> Vec<String> {
    let prefix = if number % 4 < 2 { "a prefix that long keys share" } else { "k" };
    vec![prefix.into(), number.to_string()]
}

pub(crate) fn record(id: String, event: Option<(u64, i64, i128)>) -> Record {
    let put = event.map(|(key_number, time, value)| Event {
        id: id.clone(),
        key: key(key_number),
        time,
        value: Some(value * 10_i128.pow(18)),
    });
    Record { change: Change { id, put, revision: None }, source: String::new(), passes_filter: true }
}

fn keyed_job(mut job: Job, aggregates: &[&str], has_ids: bool, max_delay: Option<i64>) -> Job {
    job.key = vec!["k".into(), "j".into()];
    job.agg = aggregates.iter().map(ToString::to_string).collect();
    job.id = has_ids.then(|| "id".into());
    job.op = has_ids.then(|| "op".into());
    job.max_delay = max_delay.map(|ticks| ticks.to_string());
    job
}

/// A keyed job, and the oracle's model of it.
pub(crate) fn job_and_stream(
    (job, windows): (Job, Windows),
    aggregates: &[&'static str],
    has_ids: bool,
    (max_delay, lateness, remember): (Option<i64>, i64, Option<i64>),
) -> (Job, Stream) {
    let mut job = keyed_job(job, aggregates, has_ids, max_delay);
    job.lateness = Some(lateness.to_string());
    job.remember = remember.map(|ticks| ticks.to_string());
    let mut model = Model::new(windows, aggregates.to_vec());
    model.lateness = lateness;
    model.remember = remember;
    let mut stream = Stream::new(model);
    stream.max_delay = max_delay;
    (job, stream)
}

fn crowded_cases() -> impl Strategy<Value = Case> {
    // The last of these is no stat, which turns the pane cache off.
    let aggregates = sample::select(vec![&STATS[..2], &STATS[..], &["sum:v", "last:v"][..]]);
    let limits = (option::weighted(0.85, 2..15_i64), 0..4_i64, option::weighted(0.3, 0..20_i64));
    let crowd = (sample::select(&[2, 9, 40][..]), 1..6_usize, any::<bool>());
    // A few records are late, and a few correct an earlier one.
    let behind = prop_oneof![20 => 0..4_i64, 1 => 0..30_i64];
    let correction = option::weighted(0.08, (1..30_usize, any::<bool>()));
    let records = collection::vec((any::<u64>(), behind, -9..99_i128, correction), 60..160);
    (windows(), aggregates, limits, crowd, records).prop_map(
        |(windows, aggregates, limits, (keys, per_tick, has_ids), drawn)| {
            let (job, stream) = job_and_stream(windows, aggregates, has_ids, limits);

            let mut records = Vec::new();
            for (nth, &(_, behind, value, correction)) in drawn.iter().enumerate() {
                let (back, retracts) = correction.filter(|_| has_ids).unwrap_or((0, false));
                let original = nth.saturating_sub(back);
                let id = if has_ids { format!("e{original}") } else { String::new() };
                // A correction keeps its event's key, since a move to another shard would merge the shards.
                let event = (drawn[original].0 % keys, (nth / per_tick) as i64 - behind, value);
                records.push(Some(record(id, (!retracts).then_some(event))));
            }
            Case { job, stream, records }
        },
    )
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn runs_of_on_time_puts_agree_with_the_oracle(
        case in crowded_cases(),
        threads in sample::select(&[1, 2, 4][..]),
        chunk_bytes in 300..20_000_usize,
    ) {
        check(&case, 0, threads, Tuning { chunk_bytes, ..Tuning::TINY }, false)?;
    }
}

/// Enough records to fill runs, collide in the pane cache and deepen trees at the sizes that releases use.
///
/// The oracle is too slow to take so many one by one. But none of them is late, so the rows must be those of the
/// events that survive, which it can take as one transaction.
#[test]
fn many_records_agree_with_the_oracle_at_the_default_sizes() {
    const DELAY: i64 = 600;
    let mut session = (Job::new("t"), Windows::Session { gap: 3, cut: None });
    session.0.session = Some("3".into());
    let mut sliding = (Job::new("t"), Windows::Fixed { size: 4, slide: 2, offset: 0 });
    sliding.0.sliding = Some("4".into());
    sliding.0.slide = Some("2".into());
    for ((job, windows), has_ids) in [(&session, true), (&session, false), (&sliding, true), (&sliding, false)] {
        let mut random = fastrand::Rng::with_seed(2026);
        let mut records = Vec::new();
        let mut survivors = BTreeMap::new();
        for nth in 0..20_000_i64 {
            let is_correction = has_ids && nth > 100 && random.u8(..20) == 0;
            let original = if is_correction { nth - random.i64(1..100) } else { nth };
            let retracts = is_correction && survivors.contains_key(&original) && random.bool();
            // One key has a third of the events, and 5,000 others share the rest.
            let key_number = if original % 3 == 0 { 0 } else { original as u64 * 7919 % 5000 };
            let event = (key_number, nth / 8 - random.i64(0..DELAY / 2), random.i128(-9..99));
            let id = if has_ids { format!("e{original}") } else { String::new() };
            let record = record(id, (!retracts).then_some(event));
            survivors.insert(original, record.change.clone());
            records.push(Some(record));
        }

        let mut model = Model::new(windows.clone(), STATS.to_vec());
        let puts: Vec<Change> = survivors.into_values().filter(|change| change.put.is_some()).collect();
        model.transact(&puts).unwrap();
        let mut expected = model.rows();
        expected.sort_by_key(|row| (row.end, row.key.clone(), row.start));

        let job = keyed_job(job.clone(), &STATS, has_ids, Some(DELAY));
        let expected: Vec<_> = expected.iter().map(|final_row| row(&job, final_row)).collect();
        let (input, _) = spell_input(&records, 0);
        for threads in [1, 2] {
            let (summary, [output, _]) = run(&job, &input, threads, Tuning::DEFAULT, false);
            assert_eq!(summary.refused(), 0);
            let rows: Vec<_> = output.lines().map(number).collect();
            let first_difference = rows.iter().zip(&expected).find(|(ours, theirs)| ours != theirs);
            assert_eq!((first_difference, rows.len()), (None, expected.len()), "{job:?} on {threads} threads");
        }
    }
}

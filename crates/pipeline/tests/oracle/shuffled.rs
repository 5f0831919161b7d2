//! Deferred timelines and the backlog against the oracle.
//!
//! Both last only while no row can be final, which in the general cases is seldom for long. These cases have their
//! times in no order, and either no watermark or one that reaches the first row late.

use proptest::prelude::*;
use proptest::{collection, option, sample};
use retide_core::internal::Tuning;

use crate::fast_path::{job_and_stream, record};
use crate::{Case, STATS, check, seeded, windows};

fn shuffled_cases() -> impl Strategy<Value = Case> {
    // With the last of these, nothing waits in the backlog.
    let aggregates = sample::select(vec![&STATS[..2], &STATS[..], &["sum:v", "last:v", "median:v"][..]]);
    let limits = (option::weighted(0.4, 150..260_i64), 0..30_i64, option::weighted(0.3, 0..60_i64));
    let crowd = (sample::select(&[1, 3, 70][..]), any::<bool>(), prop::bool::weighted(0.3));
    let correction = option::weighted(0.25, (any::<usize>(), prop::bool::weighted(0.4)));
    let records = collection::vec((any::<u64>(), 0..200_i64, -9..99_i128, correction), 60..160);
    (windows(), aggregates, limits, crowd, records).prop_map(
        |(windows, aggregates, limits, (keys, has_ids, moves_keys), drawn)| {
            let (job, stream) = job_and_stream(windows, aggregates, has_ids, limits);

            let mut records = Vec::new();
            for (nth, &(key, time, value, correction)) in drawn.iter().enumerate() {
                let (original, retracts) = match correction.filter(|_| has_ids) {
                    Some((earlier, retracts)) => (earlier % (nth + 1), retracts),
                    None => (nth, false),
                };
                let id = if has_ids { format!("e{original}") } else { String::new() };
                let key = if moves_keys && nth > 40 { key } else { drawn[original].0 };
                // The times drift upwards, so that a watermark gets to the first rows before the input ends.
                let event = (key % keys, time + nth as i64, value);
                records.push(Some(record(id, (!retracts).then_some(event))));
            }
            Case { job, stream, records }
        },
    )
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn work_that_is_put_off_agrees_with_the_oracle(
        case in shuffled_cases(),
        threads in sample::select(&[1, 2, 4][..]),
        chunk_bytes in 300..5000_usize,
        always_compacts in prop::bool::weighted(0.2),
    ) {
        check(&case, 0, threads, Tuning { chunk_bytes, always_compacts, ..Tuning::TINY }, false)?;
    }
}

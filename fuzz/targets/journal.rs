//! A table's engine: its snapshots, and the codecs of its records, rows and deltas.
//!
//! The first byte chooses the job. Then come the state, the trailer and the records, with separators.
#![no_main]

use std::sync::LazyLock;

use retide_core::internal::*;
use retide_core::{Config, Time};
use retide_fuzz::{jobs, pieces, sealed, seeds, unsealed};
use retide_pipeline::internal::Plan;
use retide_table::internal::codec::*;

const SEPARATOR: &[u8] = b"\xfe|\xfe";

static PLANS: LazyLock<Vec<(Config, OperatorOptions)>> = LazyLock::new(|| {
    (0..jobs::COUNT)
        .map(|choice| Plan::new(&jobs::job(choice)).unwrap())
        .map(|plan| (plan.config, plan.options))
        .collect()
});

fn open(choice: u8, snapshot: Option<&[u8]>) -> Result<TableEngine, retide_core::Error> {
    let (config, options) = PLANS[usize::from(choice % jobs::COUNT)].clone();
    TableEngine::new(config, options, snapshot)
}

fn records(layout: &Layout, times: [Time; 4]) -> Batch {
    let mut batch = Batch::new(layout);
    for ((op, id), time) in [(Op::Put, "a"), (Op::Put, "b"), (Op::Put, "c"), (Op::Remove, "b")].into_iter().zip(times) {
        (0..layout.inputs.len()).for_each(|input| batch.set_value(input, (time % 7).into()));
        let revision = Some(time.into());
        batch.push(Draft { op, time, key: "k", id, revision, source: id });
    }
    batch
}

fn journals() -> Vec<Vec<u8>> {
    let seed = |(choice, step): (u8, Time)| {
        let (mut engine, mut encoded) = (open(choice, None).unwrap(), Vec::new());
        engine.begin(DeltaMode::ByRecord);
        engine.process(&records(&engine.layout(), [1, 2, 9, 10].map(|time| time * step)), 0..4, Time::MAX);
        let deltas = encode_deltas(&engine.end());
        encode_records(&records(&engine.layout(), [8, 11, 30, 31].map(|time| time * step)), 0..4, &mut encoded);
        let snapshot = engine.snapshot().unwrap();
        let (rest, len) = snapshot.split_last_chunk().unwrap();
        let (state, trailer) = rest.split_at(u64::from_le_bytes(*len) as usize);
        [
            [&[choice][..], &[unsealed(state), trailer, &encoded].join(SEPARATOR)].concat(),
            [&[choice], &deltas[..]].concat(),
        ]
    };
    (0..jobs::COUNT).flat_map(|choice| [(choice, 3), (choice, 1_000_000_000)]).flat_map(seed).collect()
}

/// However a commit finds its deltas, they must be the same, and leave a state that opens again.
fn commit(choice: u8, snapshot: &[u8], records: &[u8], is_atomic: bool) -> Option<()> {
    let run = |detail| {
        let mut engine = open(choice, Some(snapshot)).ok()?;
        let mut batch = Batch::new(&engine.layout());
        decode_records(records, &mut batch)?;
        engine.begin(detail);
        if is_atomic {
            drop(engine.transact(&batch, Time::MAX));
        } else {
            engine.process(&batch, 0..batch.len(), Time::MAX);
        }
        Some((engine.end(), engine.snapshot().unwrap()))
    };
    let (deltas, after) = run(DeltaMode::ByRecord)?;
    assert_eq!(run(DeltaMode::ByComparison).unwrap().0, deltas);
    assert_eq!(decode_deltas(&encode_deltas(&deltas)), Some(deltas));
    let mut engine = open(choice, Some(&after)).unwrap();
    engine.begin(DeltaMode::Finals);
    engine.advance(Time::MAX);
    engine.end();
    Some(())
}

libfuzzer_sys::fuzz_target!(init: seeds::plant(journals), |bytes: &[u8]| {
    let [choice, rest @ ..] = bytes else { return };
    if let [state, trailer, records] = pieces(rest, SEPARATOR).collect::<Vec<_>>()[..] {
        let state = sealed(state);
        let snapshot = [&state, trailer, &(state.len() as u64).to_le_bytes()].concat();
        commit(*choice, &snapshot, records, *choice >= 0x80);
        return;
    }
    let _ = open(*choice, Some(rest));
    let rows = decode_deltas(rest).into_iter().flatten().flat_map(|delta| delta.before.into_iter().chain(delta.after));
    for row in rows.chain(decode_rows(rest).into_iter().flatten()) {
        let mut encoded = Vec::new();
        encode_row(&row, &mut encoded);
        assert_eq!(decode_rows(&encoded).unwrap()[0].to_string(), row.to_string());
    }
});

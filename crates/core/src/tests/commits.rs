//! The ways in which a table engine finds the deltas of a commit must agree.

use proptest::prelude::*;
use proptest::{collection, sample};

use super::meters::adjustable_scenarios;
use super::scenario::{Command, Scenario, Step, scenarios, seeded, tick_settings};
use crate::internal::{Batch, DeltaMode, Draft, Op, OperatorOptions, TableEngine, Tuning};
use crate::*;

/// How the commands of a scenario are grouped and run.
#[derive(Clone, Debug)]
struct Commits {
    /// For each commit in turn, how many commands it takes, and the mode of the engine whose mode varies.
    plan: Vec<(usize, DeltaMode)>,
    /// If there is one, records move the watermark in the middle of a commit.
    max_delay: Option<u64>,
    always_compacts: bool,
}

fn commits() -> impl Strategy<Value = Commits> {
    let modes = sample::select(&[DeltaMode::ByRecord, DeltaMode::ByComparison, DeltaMode::Finals][..]);
    let plan = collection::vec((prop_oneof![3 => 1..4_usize, 1 => 4..20_usize], modes), 1..12);
    (plan, prop::option::of(15..60_u64), prop::bool::weighted(0.2))
        .prop_map(|(plan, max_delay, always_compacts)| Commits { plan, max_delay, always_compacts })
}

pub(super) fn batch_of(scenario: &Scenario, engine: &TableEngine, steps: &[Step], now: Time) -> Batch {
    let mut batch = Batch::new(&engine.layout());
    // Either every record of a batch has a revision, or none has.
    let has_revisions = !scenario.append_only && steps.iter().all(|step| step.revision.is_some());
    for step in steps {
        let change = scenario.modelled(step, now);
        let revision = change.revision.filter(|_| has_revisions).map(Decimal::from);
        let retraction = Draft { op: Op::Remove, time: 0, key: "", id: &change.id, revision, source: "" };
        let value = change.put.as_ref().and_then(|event| Decimal::from_scaled(event.value?));
        for input in 0..batch.width() {
            batch.set_value(input, value.into());
        }
        match &change.put {
            Some(event) => {
                let key = Key::tuple(&event.key);
                batch.push(Draft { op: Op::Put, time: event.time, key: key.encoded(), ..retraction });
            }
            None => batch.push(retraction),
        }
    }
    batch
}

/// Runs some commands as one commit, and returns its deltas and the causes of its refusals.
pub(super) fn commit(
    scenario: &Scenario,
    engine: &mut TableEngine,
    mode: DeltaMode,
    commands: &[Command],
) -> (Vec<Delta>, Vec<(Reason, Option<RowId>)>) {
    let mut refusals = Vec::new();
    engine.begin(mode);
    for (nth, command) in commands.iter().enumerate() {
        let now = engine.watermark().unwrap_or(scenario.setting.origin);
        match command {
            Command::Transaction(steps) => {
                let batch = batch_of(scenario, engine, steps, now);
                if nth % 3 == 1 {
                    refusals.extend(engine.transact(&batch, Time::MAX).err().map(|refused| refused.refusal));
                } else {
                    let refused = engine.process(&batch, 0..batch.len(), Time::MAX);
                    refusals.extend(refused.into_iter().map(|(_, refusal)| refusal));
                }
            }
            Command::Advance { by, .. } => engine.advance(now + by),
            Command::Repeat(_) => {}
        }
    }
    // Whether a refusal names its id depends on the mode, and callers take that from the record instead.
    let causes = refusals.iter().map(|refusal| (refusal.reason(), refusal.row().cloned()));
    (engine.end(), causes.collect())
}

/// The rows that some deltas made final.
fn final_rows(deltas: &[Delta]) -> Vec<&Row> {
    deltas.iter().filter_map(|delta| delta.after.as_ref()).filter(|row| row.phase == Phase::Final).collect()
}

fn check(scenario: &Scenario, commits: &Commits) {
    let open = |tuning| {
        let options = OperatorOptions { tracker: commits.max_delay.map(Tracker::new), ..OperatorOptions::default() };
        TableEngine::new(scenario.config().tuning(tuning), options, None).unwrap()
    };
    let tiny = Tuning { always_compacts: commits.always_compacts, ..Tuning::TINY };
    // The reference folds every live row for every commit, and never has a tally.
    let mut reference = open(Tuning { large_row_events: u64::MAX, ..Tuning::TINY });
    let mut by_record = open(tiny);
    let mut varying = open(tiny);

    let mut remaining = &scenario.commands[..];
    for &(length, mode) in commits.plan.iter().cycle() {
        let (commands, later) = remaining.split_at(length.min(remaining.len()));
        let expected = commit(scenario, &mut reference, DeltaMode::ByComparison, commands);
        assert_eq!(commit(scenario, &mut by_record, DeltaMode::ByRecord, commands), expected);
        let found = commit(scenario, &mut varying, mode, commands);
        if mode == DeltaMode::Finals {
            assert_eq!(final_rows(&found.0), final_rows(&expected.0));
        } else {
            assert_eq!(found, expected);
        }
        let adjustments = reference.take_adjustments();
        assert_eq!([by_record.take_adjustments(), varying.take_adjustments()], [adjustments.clone(), adjustments]);
        assert_eq!(by_record.snapshot().unwrap(), reference.snapshot().unwrap());
        remaining = later;
        if remaining.is_empty() {
            break;
        }
    }

    // The end of the input makes rows final that the same commit has changed.
    let close = |engine: &mut TableEngine, mode| {
        let step = Step { id: u8::MAX, put: Some((0, 1, Some(1))), revision: None };
        let batch = batch_of(scenario, engine, &[step], engine.watermark().unwrap_or(0));
        engine.begin(mode);
        engine.process(&batch, 0..1, Time::MAX);
        engine.advance(Time::MAX);
        engine.end()
    };
    assert_eq!(close(&mut by_record, DeltaMode::ByRecord), close(&mut reference, DeltaMode::ByComparison));
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn every_mode_gives_the_same_deltas(
        scenario in prop_oneof![3 => scenarios(tick_settings()), 1 => adjustable_scenarios()],
        commits in commits(),
    ) {
        check(&scenario, &commits);
    }
}

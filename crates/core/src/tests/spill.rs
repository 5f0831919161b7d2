//! An engine that spills, and is restored from its snapshots, must act as one that holds everything.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection;
use proptest::prelude::*;

use super::commits::{batch_of, commit};
use super::meters::adjustable_scenarios;
use super::scenario::{Command, Scenario, scenarios, seeded, tick_settings};
use crate::internal::*;
use crate::*;

/// Stands in for a table's runs.
#[derive(Default)]
pub(super) struct Stored {
    ids: BTreeMap<IdDigest, SpilledId>,
    events: Vec<(Key, SpilledEvent)>,
    /// The events that the applied records have left, in the order of their arrival.
    history: Vec<(Key, SpilledEvent)>,
}

impl SpillSink for Stored {
    fn event(
        &mut self,
        digest: IdDigest,
        revision: Option<Decimal>,
        key: &Key,
        time: Time,
        values: &[Value],
        id: &str,
    ) {
        let event = SpilledEvent { time, values: values.into(), id: id.into() };
        self.events.push((key.clone(), event.clone()));
        self.ids.insert(digest, SpilledId { digest, revision, state: SpilledState::Event(key.clone(), event) });
    }

    fn tombstone(&mut self, digest: IdDigest, revision: Option<Decimal>, tombstone: SpilledTombstone) {
        self.ids.insert(digest, SpilledId { digest, revision, state: SpilledState::Tombstone(tombstone) });
    }
}

impl Stored {
    /// The events of a slice, in time order.
    pub fn events_in(&self, slice: &SliceId) -> Vec<SpilledEvent> {
        let is_within = |key: &Key, time: Time| *key == slice.key && (slice.start..slice.end).contains(&time);
        let within = self.events.iter().filter(|(key, event)| is_within(key, event.time));
        let mut events: Vec<_> = within.map(|(_, event)| event.clone()).collect();
        events.sort_by_key(|event| event.time);
        events
    }

    /// Adds the records that a commit has applied to the history. They were those of `batch`.
    pub fn follow(&mut self, engine: &mut TableEngine, batch: &Batch) {
        let keeps_ids = engine.keeps_id_text();
        for AppliedRecord { index, displaced, .. } in engine.take_applied() {
            if let Some(displaced) = displaced {
                self.history.remove(self.history.iter().rposition(|event| *event == *displaced).unwrap());
            }
            if let Some((key, values)) = batch.content(index) {
                let id = if keeps_ids { batch.id(index) } else { "" };
                self.history
                    .push((key, SpilledEvent { time: batch.draft(index).time, values: values.into(), id: id.into() }));
            }
        }
    }

    pub fn load_samples(&self, engine: &mut TableEngine, needed: BTreeSet<SliceId>) {
        for times in needed {
            let within = self
                .history
                .iter()
                .filter(|(key, event)| *key == times.key && (times.start..times.end).contains(&event.time));
            let mut events: Vec<_> = within.map(|(_, event)| event.clone()).collect();
            events.sort_by(|a, b| (a.time, &a.id).cmp(&(b.time, &b.id)));
            engine.load_samples(&times, &events).unwrap();
        }
    }

    pub fn prepare(&mut self, engine: &mut TableEngine, batches: &[Batch]) {
        let mut found = Vec::new();
        for batch in batches.iter().filter(|batch| batch.has_ids()) {
            let digests = (0..batch.len()).map(|index| batch.id_digest(index));
            found.extend(
                digests.filter(|digest| !engine.holds_id(*digest)).filter_map(|digest| self.ids.remove(&digest)),
            );
        }
        for taken_back in engine.load_ids(found).unwrap() {
            let index = self.events.iter().position(|event| *event == taken_back).unwrap();
            self.events.swap_remove(index);
        }
        let mut slices = BTreeSet::new();
        for batch in batches.iter().filter(|batch| batch.has_ids()) {
            engine.find_slices_to_rebuild(batch, 0..batch.len(), &mut slices);
        }
        for slice in slices {
            let expected = engine.clear_slice(&slice);
            if expected == 0 {
                continue;
            }
            let events = self.events_in(&slice);
            assert_eq!(events.len() as u64, expected);
            for some in events.chunks(2) {
                engine.add_to_slice(&slice, some).unwrap();
            }
        }
        let mut needed = BTreeSet::new();
        for batch in batches {
            engine.find_samples_to_load(batch, 0..batch.len(), &mut needed);
        }
        self.load_samples(engine, needed);
    }
}

/// For each commit: whether it is found by comparison, and whether a spill and then a restore come before it.
type Plan = Vec<(bool, bool, bool)>;

fn check(scenario: &Scenario, plan: &Plan, max_delay: Option<u64>, always_compacts: bool) {
    let open = |snapshot: Option<&[u8]>| {
        let options = OperatorOptions { tracker: max_delay.map(Tracker::new), ..OperatorOptions::default() };
        TableEngine::new(scenario.config().tuning(Tuning { always_compacts, ..Tuning::TINY }), options, snapshot)
            .unwrap()
    };
    let (mut reference, mut spilling, mut stored) = (open(None), open(None), Stored::default());
    let close = Command::Advance { by: 1_000_000, forget: true };
    for (command, &(compares, spills, restores)) in scenario.commands.iter().chain([&close]).zip(plan.iter().cycle()) {
        if spills {
            spilling.spill(&mut stored).unwrap();
            if restores {
                spilling = open(Some(&spilling.spilled_snapshot().unwrap()));
            }
        }
        let steps = if let Command::Transaction(steps) = command { &steps[..] } else { &[] };
        let batch = batch_of(scenario, &spilling, steps, spilling.watermark().unwrap_or(scenario.setting.origin));
        stored.prepare(&mut spilling, std::slice::from_ref(&batch));
        spilling.list_applied_records();
        let mode = if compares { DeltaMode::ByComparison } else { DeltaMode::ByRecord };
        // The second command of a commit is applied as a transaction.
        let commands = [Command::Transaction(Vec::new()), command.clone()];
        let commands = &commands[usize::from(restores)..];
        assert_eq!(commit(scenario, &mut spilling, mode, commands), commit(scenario, &mut reference, mode, commands));
        stored.follow(&mut spilling, &batch);
        assert_eq!(spilling.take_adjustments(), reference.take_adjustments());
        assert_eq!(spilling.take_counts(), reference.take_counts());
        assert_eq!(spilling.live_events(), reference.live_events());
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn spilling_changes_no_result(
        scenario in prop_oneof![3 => scenarios(tick_settings()), 1 => adjustable_scenarios()],
        plan in collection::vec(any::<(bool, bool, bool)>(), 1..12),
        max_delay in prop::option::of(15..60_u64),
        always_compacts in prop::bool::weighted(0.2),
    ) {
        check(&scenario, &plan, max_delay, always_compacts);
    }
}

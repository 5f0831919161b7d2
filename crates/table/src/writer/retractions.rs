//! The records by which a commit retracts the events of a selection. They are one transaction.

use retide_core::internal::{Batch, Draft, Op};
use retide_core::{Delta, Key, Refusal, Time};

use super::state::State;
use crate::commit::{Commit, Part};
use crate::format::v2::{Origin, OriginDetails, Packed, RecordGroup, Syntax, TextWriter};
use crate::spill::Records;
use crate::{Error, Result, Table, busy};

/// About as many records as a chunk of an input has.
const GROUP_RECORDS: usize = 2000;

/// An event to retract.
#[derive(Clone)]
pub(crate) struct Target {
    pub id: String,
    pub key: Key,
    pub time: Time,
}

pub(crate) struct Retractions {
    targets: Vec<Target>,
    /// A removal for each target. It has no revision, so that it applies whichever the event has, and keeps that one.
    batch: Batch,
    groups: Vec<RecordGroup>,
}

impl Retractions {
    pub fn new(table: &Table, targets: Vec<Target>) -> Self {
        let compiled = &table.0.compiled;
        let mut batch = Batch::new(&compiled.plan.layout);
        for Target { id, .. } in &targets {
            batch.push(Draft { op: Op::Remove, time: 0, key: "", id, revision: None, source: "" });
        }
        let origin = Origin {
            input: "retract".into(),
            syntax: Syntax::Retractions,
            options: String::new(),
            time: None,
            revision: None,
            decimal_commas: Vec::new(),
            details: OriginDetails::default(),
        };
        let mut groups = Vec::new();
        for start in (0..batch.len()).step_by(GROUP_RECORDS) {
            let records = start..batch.len().min(start + GROUP_RECORDS);
            let mut group = RecordGroup::of(&batch, records.clone(), compiled.tuning.min_packed_bytes);
            if compiled.keeps_whole_records() {
                let mut texts = TextWriter::new(&origin, 0);
                for index in records {
                    texts.push(index as u64 + 1, batch.id(index).as_bytes(), [batch.id(index), ""]);
                }
                group.texts = Some(Packed::new(texts.finish(), compiled.tuning.min_packed_bytes));
            }
            groups.push(group);
        }
        Self { targets, batch, groups }
    }

    pub(super) fn len(&self) -> usize {
        self.targets.len()
    }

    pub(super) fn records(&self) -> Records<'_> {
        let bytes = self.groups.iter().map(RecordGroup::parsed_bytes).sum();
        Records { batch: &self.batch, indexes: 0..self.len(), bytes }
    }

    /// The error for the target at `index`, or for all if none is to blame. With no refusal, it is in a final row.
    fn refused(&self, table: &Table, index: Option<usize>, refusal: Option<&Refusal>) -> Error {
        let times = &table.schema().time_formatter;
        let subject = match index.map(|index| &self.targets[index]) {
            Some(Target { id, time, .. }) => format!("the event {id:?} at {}", times.format(*time)),
            None => "these events".into(),
        };
        let cause = match (refusal, refusal.and_then(Refusal::row)) {
            (_, Some(row)) => format!(
                "retracting {subject} would touch the final row [{}, {})",
                times.format(row.start),
                times.format(row.end)
            ),
            (Some(refusal), None) => format!("retracting {subject} is refused: {refusal}"),
            (None, None) => format!("{subject} is in a final row"),
        };
        Error::new("refused", format!("nothing was retracted, because {cause}; select later events with --from"))
    }
}

impl State {
    /// Applies retractions whose ids are loaded, or changes nothing.
    fn transact_retractions(&mut self, table: &Table, retractions: &Retractions) -> Result<()> {
        let Retractions { targets, batch, .. } = retractions;
        // An id whose event is final may have expired and been used again. That other event must not be retracted.
        let is_live = |index: usize| {
            let live = self.engine.live_event(batch.id_digest(index));
            live.is_some_and(|(key, time)| *key == targets[index].key && time == targets[index].time)
        };
        if let Some(index) =
            (0..targets.len()).filter(|index| !is_live(*index)).max_by_key(|index| targets[*index].time)
        {
            return Err(retractions.refused(table, Some(index), None));
        }
        self.transact(batch, Time::MAX)
            .map_err(|refused| retractions.refused(table, refused.culprit, Some(&refused.refusal)))
    }

    /// Applies retractions, and adds them to the commit under way.
    pub(super) fn apply_retractions(
        &mut self,
        table: &Table,
        retractions: &Retractions,
        commit: &mut Commit,
    ) -> Result<()> {
        self.transact_retractions(table, retractions)?;
        commit.header.summary.add_accepted(self.engine.take_counts());
        commit.parts.push(Part { is_atomic: true, groups: retractions.groups.clone() });
        Ok(())
    }

    /// The deltas and the adjustments that a commit of these retractions would have. It writes nothing to the store.
    pub async fn deltas_of(mut self, table: &Table, retractions: &Retractions) -> Result<(Vec<Delta>, Vec<Delta>)> {
        self.spill.load(&mut self.engine, &[retractions.records()]).await?;
        let mode = self.delta_mode(table, retractions.len() as u64);
        busy(true, || {
            self.begin(self.header.version + 1, mode);
            self.transact_retractions(table, retractions)?;
            self.finish_records(None);
            Ok((self.engine.end(), self.engine.take_adjustments()))
        })
    }
}

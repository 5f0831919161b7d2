//! The engine driven a commit at a time: records are judged one by one, and a commit has one set of net deltas.

mod codec;

use std::collections::BTreeSet;
use std::ops::Range;

pub(crate) use codec::Append;
pub use codec::{decode_deltas, decode_rows, encode_deltas, encode_row};

use crate::batch::{Batch, Layout, Op};
use crate::feed::{Course, Emit, Feed, FeedOptions, Gate, Harvest, Taken};
use crate::state::{Effect, State};
use crate::{Config, Delta, Error, Phase, Reason, Refusal, Row, Text, Time, outcome};

/// How a commit finds its deltas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// It gives only the rows that became final, as inserts.
    Finals,
    /// It folds the rows near each record, which suits a few records.
    ByRecord,
    /// It compares all live rows before and after, which suits many.
    ByComparison,
}

/// A feed that can be stored and restored between commits.
pub struct Journal {
    gate: Gate,
    feed: Feed,
    layout: Layout,
    course: Course,
    detail: Detail,
    harvest: Harvest,
    deltas: Vec<Delta>,
    /// The live rows by identity, if the last commit compared them. The next then need not fold them again.
    compared: Option<Vec<Row>>,
}

/// What a snapshot has after the state's own: the highest time, and the tracker's watermark and sources.
type Trailer = (Option<Time>, Option<(Option<Time>, Vec<(Text, Time)>)>);

/// The net deltas between two lists of rows, each by identity.
fn difference(before: Vec<Row>, after: Vec<Row>) -> Vec<Delta> {
    let (mut deletes, mut upserts, mut before) =
        (Vec::new(), Vec::with_capacity(after.len()), before.into_iter().peekable());
    let delete = |row| Delta { before: Some(row), after: None };
    for row in after {
        deletes.extend(std::iter::from_fn(|| before.next_if(|old| old.identity() < row.identity())).map(delete));
        let old = before.next_if(|old| old.identity() == row.identity());
        if old.as_ref() != Some(&row) {
            upserts.push(Delta { before: old, after: Some(row) });
        }
    }
    deletes.extend(before.map(delete));
    upserts.splice(0..0, deletes);
    upserts
}

impl Journal {
    /// One that has seen nothing, or that goes on from a snapshot.
    pub fn new(mut config: Config, mut options: FeedOptions, snapshot: Option<&[u8]>) -> Result<Self, Error> {
        config.settings.lean = true;
        let (state, highest) = match snapshot {
            None => (State::new(config, true)?, None),
            Some(bytes) => {
                let corrupt = || Error::new("snapshot-corrupt", "the snapshot is corrupt (its end is malformed)");
                let (rest, len) = bytes.split_last_chunk().ok_or_else(corrupt)?;
                let (state, trailer) = rest.split_at_checked(u64::from_le_bytes(*len) as usize).ok_or_else(corrupt)?;
                let (highest, tracked): Trailer = postcard::from_bytes(trailer).map_err(|_| corrupt())?;
                options.tracker.iter_mut().zip(tracked).for_each(|(tracker, tracked)| tracker.resume(tracked));
                (State::restore(config, true, state)?, highest)
            }
        };
        let (feed, (course, harvest, deltas, compared)) = (Feed::on(state, Emit::Final), Default::default());
        let (mut layout, mut gate) = (feed.layout(&options), feed.gate(options));
        (layout.id_text, gate.highest, gate.stops_ahead) = (layout.ids, highest, false);
        Ok(Self { gate, feed, layout, course, detail: Detail::Finals, harvest, deltas, compared })
    }

    /// The state's snapshot, then the trailer, then the length of the former in 8 bytes.
    pub fn snapshot(&self) -> Result<Vec<u8>, Error> {
        let trailer: Trailer = (self.gate.highest, self.gate.tracker.as_ref().map(|tracker| tracker.progress()));
        let mut bytes = self.feed.state.snapshot()?;
        let len = bytes.len() as u64;
        codec::put(&trailer, &mut bytes);
        bytes.extend(len.to_le_bytes());
        Ok(bytes)
    }

    /// What its batches must hold.
    pub fn layout(&self) -> Layout {
        self.layout.clone()
    }

    /// Starts a commit.
    pub fn begin(&mut self, detail: Detail) {
        self.feed.emit = if detail == Detail::ByRecord { Emit::Changes } else { Emit::Final };
        self.detail = detail;
        let known = self.compared.take();
        self.compared = (detail == Detail::ByComparison).then(|| known.unwrap_or_else(|| self.sorted_rows(Vec::new())));
    }

    /// The live rows and `others`, by identity.
    fn sorted_rows(&mut self, mut rows: Vec<Row>) -> Vec<Row> {
        self.feed.state.each_live_row(|row| rows.push(row));
        rows.sort_by_cached_key(|row| (row.key.clone(), row.start, row.end));
        rows
    }

    /// Applies some records, each alone, and gives those that were refused.
    pub fn process(&mut self, batch: &Batch, records: Range<usize>, latest: Time) -> Vec<(usize, Refusal)> {
        self.gate.admit(batch, records, latest, 1, &mut self.course);
        self.follow(batch);
        let mut refusals = std::mem::take(&mut self.harvest.refusals);
        refusals.extend(self.course.ahead.iter().map(|&(index, reason)| (index, reason.into())));
        refusals.sort_by_key(|(index, _)| *index);
        refusals
    }

    fn follow(&mut self, batch: &Batch) {
        self.feed.follow(batch, &self.course, &mut self.harvest, usize::MAX);
        self.deltas.extend(self.harvest.outcomes.drain(..).flat_map(|outcome| outcome.deltas));
    }

    /// Applies all the records as one transaction, or none, and gives those that changed an event.
    /// A refusal comes with its record, if it has one.
    pub fn transact(&mut self, batch: &Batch, latest: Time) -> Result<Vec<usize>, (Option<usize>, Refusal)> {
        let (state, taken) = (&mut self.feed.state, &mut self.harvest.taken);
        let (mut ids, mut edits, mut top) = (BTreeSet::new(), Vec::new(), self.gate.highest);
        for (index, record) in batch.records.iter().enumerate() {
            let (edit, time) = (batch.edit(index), batch.time(index));
            let reason = time.and_then(|time| self.gate.is_ahead(time, top, latest));
            let reason =
                reason.or_else(|| (!edit.id.is_empty() && !ids.insert(edit.digest)).then_some(Reason::RepeatedId));
            reason.map_or(Ok(()), |reason| Err((Some(index), Refusal::from(reason).of(edit.id))))?;
            top = top.max(time.filter(|time| state.is_valid_time(*time)));
            if matches!(record.op, Op::Put | Op::Remove) || state.can_remove(&edit) {
                edits.push((index, edit));
            }
        }
        let (indexes, edits): (Vec<_>, Vec<_>) = edits.into_iter().unzip();
        let deltas = (self.detail == Detail::ByRecord).then_some(&mut self.deltas);
        let culprit = |refusal: Refusal| ((0..batch.len()).find(|at| Some(batch.id(*at)) == refusal.id()), refusal);
        let mut applied = Vec::new();
        for (effect, index) in state.transact(&edits, deltas).map_err(culprit)?.into_iter().zip(indexes) {
            applied.extend((effect == Effect::Applied).then_some(index));
            *match effect {
                _ if !matches!(batch.records[index].op, Op::Put | Op::Remove) => continue,
                Effect::Applied => &mut taken.applied,
                Effect::Unchanged => &mut taken.unchanged,
                Effect::Stale => &mut taken.stale,
            } += 1;
        }
        taken.filtered += batch.records.iter().filter(|record| matches!(record.op, Op::Filtered { .. })).count() as u64;
        let timed = (0..batch.len()).filter_map(|at| Some((batch.source(at), batch.time(at)?)));
        timed.filter(|(_, time)| state.is_valid_time(*time)).for_each(|(source, time)| self.gate.track(source, time));
        self.gate.advance(Time::MIN, 1, &mut self.course);
        self.follow(batch);
        Ok(applied)
    }

    /// Raises the watermark. A jump is then measured from there.
    pub fn advance(&mut self, to: Time) {
        self.gate.highest = self.gate.highest.max(Some(to));
        self.gate.advance(to, 1, &mut self.course);
        self.follow(&Batch::new(&self.layout));
    }

    /// Whether the last record changed an event, in a commit that goes [`Detail::ByRecord`].
    pub fn has_changed(&self) -> bool {
        self.feed.has_changed
    }

    /// What became of the records since this was last asked.
    pub fn take_counts(&mut self) -> Taken {
        std::mem::take(&mut self.harvest.taken)
    }

    /// Ends a commit, and gives its net deltas.
    pub fn end(&mut self) -> Vec<Delta> {
        // The feed's own versions depend on the detail, and must not show in a snapshot.
        self.feed.state.version = 0;
        let (mut deltas, finals) = (std::mem::take(&mut self.deltas), std::mem::take(&mut self.harvest.rows));
        let Some(before) = self.compared.take() else {
            deltas.extend(finals.into_iter().map(|row| Delta { before: None, after: Some(row) }));
            outcome::net(&mut deltas);
            return deltas;
        };
        let after = self.sorted_rows(finals);
        self.compared = Some(after.iter().filter(|row| row.phase != Phase::Final).cloned().collect());
        difference(before, after)
    }

    /// Gives each row that is not final, in no order.
    pub fn each_live_row(&mut self, each: impl FnMut(Row)) {
        self.feed.state.each_live_row(each);
    }

    /// The watermark, once there is one.
    pub fn watermark(&self) -> Option<Time> {
        self.gate.watermark()
    }

    /// The source that holds the watermark back.
    pub fn held_by(&self) -> Option<&str> {
        self.gate.tracker.as_ref()?.held_by()
    }

    /// The events that are not forgotten.
    pub fn live_events(&self) -> u64 {
        self.feed.state.live
    }

    /// About how many things a snapshot would hold.
    pub fn weight(&self) -> u64 {
        self.feed.state.weight() as u64
    }
}

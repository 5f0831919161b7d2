//! The story of a row, from a replay of the log that looks closely at one key.

use std::collections::{BTreeMap, VecDeque};

use retide_core::internal::{Batch, Detail, Journal};
use retide_core::{Delta, Key, Phase, Row, Time, Value};

use crate::commit::Commit;
use crate::{Result, Table, busy};

/// How many steps, and how many members, are listed.
const MOST: usize = 10_000;

/// The rows of one key that hold one time, and how they came to be.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// Sliding windows give several. There is none if no event is near.
    pub rows: Vec<Row>,
    /// The first 10,000 of their events, by time.
    pub members: Vec<Member>,
    /// The last 10,000 changes, in order.
    pub steps: Vec<Step>,
    /// Whether members or steps were left out.
    pub is_abridged: bool,
}

/// An event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// The commit that wrote it.
    pub version: u64,
    /// Empty in a table without ids.
    pub id: String,
    /// Its time.
    pub time: Time,
    /// The fields that the aggregates read.
    pub fields: Vec<(String, Value)>,
}

/// One change to a row, or to a session that became part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// The commit.
    pub version: u64,
    /// `made`, `changed`, `merged`, `split`, `removed` or `closed`.
    pub effect: &'static str,
    /// `put`, `retraction`, `transaction` or `watermark`.
    pub cause: &'static str,
    /// Of a put or a retraction, in a table with ids.
    pub id: Option<String>,
    /// Of a put.
    pub time: Option<Time>,
    /// What it did to the rows.
    pub deltas: Vec<Delta>,
}

struct Tracer<'a> {
    table: &'a Table,
    journal: Journal,
    key: Key,
    at: Time,
    version: u64,
    /// The key's events that may yet be members, by id, or by arrival if they have none.
    events: BTreeMap<(String, u64), Member>,
    arrivals: u64,
    rows: BTreeMap<Time, Row>,
    steps: VecDeque<Step>,
    is_abridged: bool,
}

fn images(deltas: &[Delta]) -> impl Iterator<Item = &Row> {
    deltas.iter().flat_map(|delta| delta.before.iter().chain(&delta.after))
}

impl Tracer<'_> {
    fn holds(&self, row: &Row) -> bool {
        (row.start..row.end).contains(&self.at)
    }

    fn is_done(&self) -> bool {
        let is_last = self.table.job().sliding.is_none();
        is_last && self.rows.values().any(|row| row.phase == Phase::Final)
    }

    fn touches(&self, batch: &Batch, index: usize) -> bool {
        let id = batch.draft(index).id;
        batch.content(index).is_some_and(|(key, _)| key == self.key)
            || !id.is_empty() && self.events.contains_key(&(id.into(), 0))
    }

    fn note_event(&mut self, batch: &Batch, index: usize) {
        let draft = batch.draft(index);
        self.arrivals += u64::from(draft.id.is_empty());
        let name = (draft.id.to_owned(), self.arrivals);
        self.events.remove(&name);
        if let Some((_, values)) = batch.content(index).filter(|(key, _)| *key == self.key) {
            let fields =
                self.table.0.compiled.layout.inputs.iter().map(|input| input.field.clone()).zip(values.iter().cloned());
            self.events.insert(
                name,
                Member { version: self.version, id: draft.id.into(), time: draft.time, fields: fields.collect() },
            );
        }
    }

    fn push(&mut self, step: Step) {
        for Delta { before, after } in &step.deltas {
            before.iter().for_each(|row| _ = self.rows.remove(&row.start));
            self.rows.extend(
                after.clone().filter(|row| (row.start..row.end).contains(&self.at)).map(|row| (row.start, row)),
            );
        }
        self.steps.push_back(step);
        self.is_abridged |= self.steps.len() > MOST && self.steps.pop_front().is_some();
    }

    /// Ends a stretch of the replay. The watermark's part in it becomes a step of its own.
    fn end(&mut self, cause: &'static str, id: Option<&str>, time: Option<Time>) {
        let (mut edits, mut closings, is_session) = (Vec::new(), Vec::new(), self.table.job().session.is_some());
        for Delta { before, after } in self.journal.end() {
            let Some(row) = after.as_ref().or(before.as_ref()).filter(|row| row.key == self.key) else { continue };
            if row.phase == Phase::Final && is_session && row.end <= self.at {
                self.events.retain(|_, event| event.time >= row.end);
            }
            if row.phase == Phase::Final && self.holds(row) {
                // Their ids may lapse and be used again, but they stay members.
                let fixed: Vec<_> = self
                    .events
                    .extract_if(.., |name, event| name.1 == 0 && (row.start..row.end).contains(&event.time))
                    .collect();
                self.events
                    .extend(fixed.into_iter().map(|((id, _), event)| ((id, event.time as u64 | 1 << 63), event)));
            }
            let is_same = |(before, after): (&Row, &Row)| {
                before.values() == after.values() && before.members() == after.members()
            };
            match row.phase {
                Phase::Final if self.holds(row) => {
                    closings.push(Delta { before: self.rows.get(&row.start).cloned(), after })
                }
                Phase::Final => {}
                _ if before
                    .as_ref()
                    .zip(after.as_ref())
                    .is_some_and(|pair| pair.0.phase != pair.1.phase && is_same(pair)) =>
                {
                    self.rows.extend(
                        after.filter(|row| (row.start..row.end).contains(&self.at)).map(|row| (row.start, row)),
                    );
                }
                _ if is_session || self.holds(row) => edits.push(Delta { before, after }),
                _ => {}
            }
        }
        let (version, count) =
            (self.version, |side: fn(&Delta) -> bool| edits.iter().filter(|delta| side(delta)).count());
        let effect = match (count(|delta| delta.before.is_some()), count(|delta| delta.after.is_some())) {
            (0, _) => "made",
            (_, 0) => "removed",
            (before, after) if is_session && before > after => "merged",
            (before, after) if is_session && before < after => "split",
            _ => "changed",
        };
        if !edits.is_empty() {
            self.push(Step {
                version,
                effect,
                cause,
                id: id.filter(|id| !id.is_empty()).map(Into::into),
                time,
                deltas: edits,
            });
        }
        if !closings.is_empty() {
            self.push(Step { version, effect: "closed", cause: "watermark", id: None, time: None, deltas: closings });
        }
    }

    fn records(&mut self, batch: &Batch, latest: Time) {
        let mut from = 0;
        while from < batch.len() && !self.is_done() {
            let next = (from..batch.len()).find(|index| self.touches(batch, *index)).unwrap_or(batch.len());
            self.journal.begin(Detail::Finals);
            self.journal.process(batch, from..next, latest);
            self.end("watermark", None, None);
            if next == batch.len() || self.is_done() {
                return;
            }
            // A changed id is two records, which act as one.
            from = next + 1 + usize::from(batch.is(next, retide_core::internal::Op::Rename));
            self.journal.begin(Detail::ByRecord);
            if self.journal.process(batch, next..from, latest).is_empty() && self.journal.has_changed() {
                (next..from).for_each(|index| self.note_event(batch, index));
            }
            let time = batch.content(from - 1).map(|_| batch.draft(from - 1).time);
            self.end(if time.is_some() { "put" } else { "retraction" }, Some(batch.draft(from - 1).id), time);
        }
    }

    fn commit(&mut self, commit: &Commit) -> Result<()> {
        self.version = commit.standing.version;
        for part in &commit.parts {
            let mut batch = Batch::new(&self.table.0.compiled.layout);
            part.runs.iter().try_for_each(|run| batch.decode(run)).ok_or_else(|| self.table.malformed(self.version))?;
            if !part.is_atomic {
                self.records(&batch, commit.latest);
            } else if !self.is_done() {
                self.journal.begin(Detail::ByRecord);
                let applied = self.journal.transact(&batch, commit.latest).unwrap_or_default();
                applied.into_iter().for_each(|index| self.note_event(&batch, index));
                self.end("transaction", None, None);
            }
        }
        self.journal.begin(Detail::Finals);
        commit.advance.into_iter().for_each(|to| self.journal.advance(to));
        self.end("watermark", None, None);
        Ok(())
    }

    /// Keeps the steps that led to the rows, by following them back through merges and splits.
    fn finish(mut self) -> Explanation {
        if !self.is_done() {
            let (key, at, rows) = (&self.key, self.at, &mut self.rows);
            let is_wanted = |row: &Row| row.key == *key && (row.start..row.end).contains(&at);
            self.journal.each_live_row(|row| rows.extend(is_wanted(&row).then_some((row.start, row))));
        }
        let rows: Vec<Row> = self.rows.into_values().collect();
        let span = rows.first().zip(rows.last()).map_or(0..0, |(first, last)| first.start..last.end);
        let mut members: Vec<_> = self.events.into_values().filter(|event| span.contains(&event.time)).collect();
        members.sort_by_key(|event| event.time);
        let is_abridged = self.is_abridged || members.len() > MOST;
        members.truncate(MOST);

        let (mut reach, mut steps) =
            (if rows.is_empty() { self.at..self.at.saturating_add(1) } else { span }, Vec::new());
        for step in self.steps.into_iter().rev() {
            if images(&step.deltas).any(|row| row.start < reach.end && reach.start < row.end) {
                reach =
                    images(&step.deltas).fold(reach, |reach, row| reach.start.min(row.start)..reach.end.max(row.end));
                steps.push(step);
            }
        }
        steps.reverse();
        Explanation { rows, members, steps, is_abridged }
    }
}

impl Table {
    /// The rows of `key` that hold the time `at`, their members, and each change that made, merged, split or
    /// closed them. It replays the log, so it needs all of that.
    pub async fn explain(&self, key: impl Into<Key>, at: Time) -> Result<Explanation> {
        let (key, journal) = (key.into(), self.0.compiled.journal(None)?);
        self.check_key(&key)?;
        let (version, events, arrivals, rows, steps, is_abridged) = Default::default();
        let mut tracer = Tracer { table: self, journal, key, at, version, events, arrivals, rows, steps, is_abridged };
        let mut commits = self.commits(0, self.version().await?);
        while !tracer.is_done()
            && let Some(commit) = commits.next().await?
        {
            busy(commit.deltas.len() > 1 << 12, || tracer.commit(&commit))?;
        }
        Ok(tracer.finish())
    }
}

//! The story of a row, from the history of its key.

use retide_core::internal::Neighbourhood;
use retide_core::{Delta, Key, Row, Time, Value};

use super::trace::Tracer;
use crate::format::v2::history::time_of;
use crate::format::v2::runs::bound_of;
use crate::spill::{DamagedRuns, Spill, as_damage};
use crate::writer::State;
use crate::{Error, Result, Table, busy};

/// Which rows to explain, and how fully.
#[derive(Clone, Debug)]
#[must_use]
pub struct Explain {
    pub(super) key: Key,
    pub(super) at: Time,
    /// Whether only the row that starts at that time is meant.
    pub(super) is_start: bool,
    pub(super) is_in_full: bool,
    as_of: Option<u64>,
}

impl Explain {
    /// The rows of a key that hold a time. Sliding windows give several.
    pub fn at(key: impl Into<Key>, time: Time) -> Self {
        Self { key: key.into(), at: time, is_start: false, is_in_full: false, as_of: None }
    }

    /// The one row of a key that starts at a time.
    pub fn starting(key: impl Into<Key>, start: Time) -> Self {
        Self { is_start: true, ..Self::at(key, start) }
    }

    /// Lists every member and every change, however much memory that takes.
    pub fn in_full(self) -> Self {
        Self { is_in_full: true, ..self }
    }

    /// As they were at a version.
    pub fn as_of(self, version: u64) -> Self {
        Self { as_of: Some(version), ..self }
    }
}

/// The rows of one key that hold one time, and how they came to be.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// Sliding windows give several. There is none if no event is near. A final row is given as it is
    /// [restated](crate::Query::restated), so that it agrees with its events.
    pub rows: Vec<Row>,
    /// Their events by time: the first 10,000, unless they were asked for [in full](Explain::in_full).
    pub members: Vec<Member>,
    /// The changes in order: the last 10,000, unless they were asked for in full.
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
    /// `made`, `changed`, `merged`, `split`, `removed`, `closed` or `adjusted`.
    pub effect: &'static str,
    /// `put`, `retraction`, `transaction` or `watermark`.
    pub cause: &'static str,
    /// The id that a put or a retraction named, in a table with ids.
    pub id: Option<String>,
    /// The event's time. `None` unless the cause is a put.
    pub time: Option<Time>,
    /// What it did to the rows.
    pub deltas: Vec<Delta>,
}

impl Table {
    /// The rows of `key` that hold the time `at`, their members, and each change that made, merged, split or
    /// closed them. It fails once the table's history has been trimmed.
    pub async fn explain(&self, key: impl Into<Key>, at: Time) -> Result<Explanation> {
        self.explain_rows(Explain::at(key, at)).await
    }

    /// [`Self::explain`] with more choices. It fails with `not-found` if a start is named that no row has or had.
    pub async fn explain_rows(&self, subject: Explain) -> Result<Explanation> {
        self.check_key(&subject.key)?;
        let trimmed_through = self.info().await?.earliest_cursor();
        if trimmed_through > 0 {
            return Err(self.trimmed(trimmed_through));
        }
        let mut damaged_runs = DamagedRuns::default();
        loop {
            match self.try_explain(&subject).await {
                // The run is damaged, or a writer has merged and deleted it. The next try does without it.
                Err(error) if damaged_runs.allow_another_try(&error) => {}
                result => return result.map_err(as_damage),
            }
        }
    }

    async fn try_explain(&self, subject: &Explain) -> Result<Explanation> {
        let (key, at) = (&subject.key, subject.at);
        let mut state = self.current_state().await?;
        let changes = match changes_near(&state, key, at).await? {
            Some(changes) => changes,
            None => {
                // The runs lack the history of format 1 and of what was archived, so it is made again from the log.
                state = self.replayed(State::empty(self)?, state.header.version).await?;
                changes_near(&state, key, at).await?.ok_or_else(|| state.spill.broken_history())?
            }
        };
        let last = state.header.version;
        let (version, watermark) = match subject.as_of {
            Some(version) if version > last => return Err(self.no_version(version, last)),
            Some(0) => (0, None),
            Some(version) if version < last => (version, self.entry_at(version).await?.commit.header.watermark),
            _ => (last, state.header.watermark),
        };
        let schedule = state.engine.schedule();
        let trace = |follows_watermark| {
            let mut tracer = Tracer::new(self, subject, schedule)?;
            let replayed =
                busy(changes.len() > 1000, || tracer.replay(&changes, version, watermark, follows_watermark));
            Ok::<_, Error>(replayed.map(|()| tracer))
        };
        let tracer = match trace(true)? {
            // A change was accepted under the schedule of its time. Under today's, its window may have been final.
            None if schedule.covers(key) => trace(false)?,
            tracer => tracer,
        };
        let tracer = tracer.ok_or_else(|| state.spill.broken_history())?;
        let explanation = tracer.finish(&state.spill).await?;
        // A window that has become empty still has its story, but the changes near a time may be those of any session.
        let has_story = self.job().session.is_none() && !explanation.steps.is_empty();
        if subject.is_start && explanation.rows.is_empty() && !has_story {
            let start = self.schema().time_formatter.format(at);
            return Err(Error::new("not-found", format!("no row of that key starts at {start}")));
        }
        Ok(explanation)
    }
}

/// The encoded changes that have a bearing on a key's rows at a time. `None` if the state lacks some of them.
async fn changes_near(state: &State, key: &Key, at: Time) -> Result<Option<Vec<Vec<u8>>>> {
    let (from, changes) = match state.engine.neighbourhood(key, at) {
        Neighbourhood::Times(times) => (times.start, state.spill.changes(key, times.start..=times.end - 1).await?),
        Neighbourhood::Chain(gap) => chain_around(&state.spill, key, at, gap).await?,
    };
    Ok(state.spill.has_history_from(from).then_some(changes))
}

/// The changes to all the events that were ever in a session with the time `at`, or could have been. It also returns
/// the earliest time at which another event would have joined them.
async fn chain_around(spill: &Spill, key: &Key, at: Time, gap: Time) -> Result<(Time, Vec<Vec<u8>>)> {
    let time = |change: &Vec<u8>| time_of(bound_of(change));
    let mut reach = gap;
    loop {
        reach = reach.saturating_mul(16);
        let (first, last) = if reach == Time::MAX {
            (Time::MIN, Time::MAX)
        } else {
            (at.saturating_sub(reach), at.saturating_add(reach))
        };
        let changes = spill.changes(key, first..=last).await?;
        let mut chains = changes.chunk_by(|earlier, later| time(earlier).abs_diff(time(later)) < gap as u64);
        let end_of = |chain: &[Vec<u8>]| time(&chain[chain.len() - 1]).saturating_add(gap);
        let Some(chain) = chains.find(|chain| time(&chain[0]) <= at && at < end_of(chain)) else {
            return Ok((at.saturating_sub(gap), Vec::new()));
        };
        let joins_from = time(&chain[0]).saturating_sub(gap);
        if first <= joins_from && end_of(chain) <= last {
            return Ok((joins_from, chain.to_vec()));
        }
    }
}

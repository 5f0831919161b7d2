//! Retracts all the events of a selection, as one version.
//!
//! Finding them may take seconds, and no writer waits for that. Just before the commit, the writer goes through only
//! what has arrived since. So the commit retracts exactly the events that match at the version before it.

use std::collections::BTreeMap;

use futures_util::FutureExt;
use retide_core::Delta;

use crate::events::{Events, Fetcher};
use crate::format::v2::history::event_bound;
use crate::format::v2::runs::Bound;
use crate::log::Bookmark;
use crate::spill::{DamagedRuns, as_damage};
use crate::writer::{Request, Retractions, State, Target};
use crate::{Adjustment, Error, Job, Result, Selection, StoredEvent, Table};

/// As many records as a post may have. They are all in memory at once.
const MAX_EVENTS: usize = 1_000_000;

/// What [`Table::retract`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retracted {
    /// The commit. If no event matched there is none, and this is the table's last version.
    pub version: u64,
    /// How many events it retracted.
    pub events: u64,
}

/// What [`Table::retract`] would do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RetractionPreview {
    /// The version that this is true of.
    pub version: u64,
    /// How many events it would retract.
    pub events: u64,
    /// What it would do to the rows.
    pub deltas: Vec<Delta>,
    /// The adjustments that it would book, which have the next version.
    pub adjustments: Vec<Adjustment>,
}

/// The events that match a selection, as of some version.
pub(crate) struct Matches {
    fetcher: Fetcher,
    as_of: Bookmark,
    /// By their bounds and ids, as the history has them.
    targets: BTreeMap<(Bound, String), Target>,
}

impl Matches {
    async fn find(table: &Table, selection: Selection) -> Result<Self> {
        table.id_fields()?;
        if !selection.has_conditions() {
            let message = "say which events to retract, with at least one of key, from, to, filter and id";
            return Err(Error::new("invalid", message));
        }
        let fetcher = table.fetcher(selection, false)?;
        let mut events = Events::open(fetcher.clone(), None).await?;
        let mut matches = Self { fetcher, as_of: table.bookmark(events.version()).await?, targets: BTreeMap::new() };
        if let Some(all) = events.scan(MAX_EVENTS).await? {
            matches.add(all)?;
        } else {
            while let Some(page) = events.next_page().await? {
                matches.add(page)?;
            }
        }
        // With a misspelt field, `is null` would be true of every event.
        if let Some(warning) = events.warning() {
            return Err(Error::new("missing-field", format!("{warning}, so nothing was retracted")));
        }
        let has_found_its_id = matches.fetcher.conditions.id.is_some() && !matches.targets.is_empty();
        if !has_found_its_id {
            table.warn_of_other_filters().await?;
        }
        Ok(matches)
    }

    fn add(&mut self, events: Vec<StoredEvent>) -> Result<()> {
        for StoredEvent { id, key, time, .. } in events {
            self.targets.insert((event_bound(key.encoded_bytes(), time), id.clone()), Target { id, key, time });
        }
        if self.targets.len() > MAX_EVENTS {
            let message = "more than 1,000,000 events match, so nothing was retracted; take a shorter time at once";
            return Err(Error::new("too-large", message));
        }
        Ok(())
    }

    /// The retractions of the events that match at the version of a state. `None` if there are none.
    pub async fn retractions_at(&mut self, state: &State) -> Result<Option<Retractions>> {
        if state.header.bookmark() != self.as_of {
            self.catch_up(state).boxed().await?;
        }
        let targets: Vec<_> = self.targets.values().cloned().collect();
        Ok((!targets.is_empty()).then(|| Retractions::new(&self.fetcher.table, targets)))
    }

    async fn catch_up(&mut self, state: &State) -> Result<()> {
        let table = self.fetcher.table.clone();
        table.check_bookmark(self.as_of).await?;
        // After an error this starts again from the same version, and so drops and adds the same events.
        let drop_target = |bound, id| drop(self.targets.remove(&(bound, id)));
        let recent =
            state.spill.changes_after(&self.fetcher.conditions.search(), self.as_of.version, drop_target).await?;
        // The gaps are all in older commits, unless the table is trimmed or the recent ones are archived already.
        let info = table.info().await?;
        if recent.has_gaps && (info.earliest_cursor() > 0 || info.floor > self.as_of.version) {
            let cause = format!("table {:?} has dropped some history of the commits that came meanwhile", table.name());
            return Err(Error::new("unavailable", format!("{cause}, so nothing was retracted; try again")));
        }
        let added = self.fetcher.fetch(recent.survivors, usize::MAX).await?.events;
        self.add(added)?;
        self.as_of = state.header.bookmark();
        Ok(())
    }
}

impl Table {
    /// Warns of each child that has another filter. A child gets the same retractions, so it keeps any matching event
    /// that it counts and this table filtered out.
    async fn warn_of_other_filters(&self) -> Result<()> {
        let filters = |job: &Job| [job.filter.clone(), job.filter_expressions.clone()];
        let own = filters(self.job());
        if own.iter().all(Vec::is_empty) {
            return Ok(());
        }
        for (name, child) in self.children().await? {
            if child.is_ok_and(|child| filters(child.job()) != own) {
                let remedy = "retract in it too, for the events that only it counts";
                tracing::warn!(table = self.name(), "its child {name:?} has another filter; {remedy}");
            }
        }
        Ok(())
    }

    /// Retracts the events of a selection, as one version. It needs at least one condition, and a table with ids.
    ///
    /// If that would touch a final row that takes no adjustments, it fails with `refused` and retracts nothing. It
    /// takes at most 1,000,000 events.
    pub async fn retract(&self, selection: Selection) -> Result<Retracted> {
        let matches = tokio::sync::Mutex::new(Matches::find(self, selection).await?);
        let refused_before = self.refusals_of_children().await;
        let version = self.commit(&Request { matches: Some(&matches), ..Request::default() }).await?.version;
        self.update_children().await?;
        for warning in self.new_refusals_of_children(&refused_before, 0).await {
            tracing::warn!(table = self.name(), "{warning}");
        }
        Ok(Retracted { version, events: matches.into_inner().targets.len() as u64 })
    }

    /// What [`Self::retract`] would do now, or the error that it would give. It changes nothing.
    pub async fn preview_retraction(&self, selection: Selection) -> Result<RetractionPreview> {
        let mut matches = Matches::find(self, selection).await?;
        let mut damaged_runs = DamagedRuns::default();
        loop {
            // This future is large and deeply nested, and would otherwise be part of every caller's type.
            match self.try_preview(&mut matches).boxed().await {
                // The run is damaged, or a writer has merged and deleted it. The next try does without it.
                Err(error) if damaged_runs.allow_another_try(&error) => {}
                result => return result.map_err(as_damage),
            }
        }
    }

    async fn try_preview(&self, matches: &mut Matches) -> Result<RetractionPreview> {
        let state = self.current_state().await?;
        let version = state.header.version;
        let (mut deltas, adjustments) = match matches.retractions_at(&state).await? {
            Some(retractions) => state.deltas_of(self, &retractions).await?,
            None => Default::default(),
        };
        self.0.compiled.hide_values_in(&mut deltas);
        let adjustments = self.shown_adjustments(version + 1, adjustments);
        Ok(RetractionPreview { version, events: matches.targets.len() as u64, deltas, adjustments })
    }
}

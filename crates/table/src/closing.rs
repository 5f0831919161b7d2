//! Moves the watermark by hand, and guards against a mistyped time. A final row never changes again.

use std::ops::Range;

use retide_core::{Phase, Time};
use retide_formats::internal::TimeFormat;

use crate::writer::{Advance, Request};
use crate::{Error, Query, Result, Table};

/// What [`Table::advance`] would do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AdvancePreview {
    /// The version that this is true of.
    pub version: u64,
    /// How many rows would become final.
    pub rows: u64,
    /// From the earliest start of those rows to their latest end. `None` if there are none.
    pub times: Option<Range<Time>>,
    /// Whether the watermark would move to a time that has not come yet. It never is for a table of ticks.
    pub is_past_clock: bool,
}

impl Table {
    /// Moves the watermark, and gives the version. Rows that end `lateness` or more before `to` become final.
    /// [`Time::MAX`] makes all rows final, for good. It returns once the table's children have moved too.
    pub async fn advance(&self, to: Time) -> Result<u64> {
        self.check_advance(to).await?;
        self.force_advance(to).await
    }

    /// [`Self::advance`], even past the wall clock in a table that would refuse that.
    pub async fn force_advance(&self, to: Time) -> Result<u64> {
        let committed = self.commit(&Request { advance: Some(Advance::To(to)), ..Request::default() }).await?;
        self.update_children().await?;
        Ok(committed.version)
    }

    /// Fails with `needs-force` if the table refuses to advance to this time unless it is forced to. It also does if
    /// one of its children or theirs would, since those take the advance too.
    #[doc(hidden)]
    pub async fn check_advance(&self, to: Time) -> Result<()> {
        let Some(warning) = self.advance_warning(to).await? else { return Ok(()) };
        let refusal = |cause| {
            Error::new("needs-force", format!("{cause}; if that is meant, pass --force, or set force in a call"))
        };
        if self.needs_force_past_clock().await? {
            return Err(refusal(warning));
        }
        for child in self.descendants().await? {
            if child.needs_force_past_clock().await? {
                return Err(refusal(format!("{warning}, and the same goes for the child {:?}", child.name())));
            }
        }
        Ok(())
    }

    /// Whether an advance past the wall clock must be forced. The tables of older releases have neither adjustments nor
    /// a schedule, and the scripts that close those must keep working.
    async fn needs_force_past_clock(&self) -> Result<bool> {
        Ok(self.job().adjust.is_some() || !self.current_schedule().await?.is_empty())
    }

    /// What to tell someone who moves the watermark to this time, if that takes it past the wall clock.
    #[doc(hidden)]
    pub async fn advance_warning(&self, to: Time) -> Result<Option<String>> {
        let has_ticks = self.0.compiled.plan.formats.time == Some(TimeFormat::Ticks);
        if has_ticks || to <= self.now().await? || Some(to) <= self.status().await?.watermark {
            return Ok(None);
        }
        Ok(Some(if to == Time::MAX {
            format!("advancing to the end closes table {:?} for good, and it refuses every later record", self.name())
        } else {
            let to = self.schema().time_formatter.format(to);
            format!(
                "{to} is in the future, and rows of table {:?} that end by then can never change again",
                self.name()
            )
        }))
    }

    /// What [`Self::advance`] would do now. It changes nothing.
    pub async fn preview_advance(&self, to: Time) -> Result<AdvancePreview> {
        let status = self.status().await?;
        self.check_forwards(status.watermark, to)?;
        let engine = self.0.compiled.replay_engine()?;
        let lateness = engine.closing_watermark(0);
        let live_after = status.watermark.map_or(Time::MIN, |watermark| watermark.saturating_sub(lateness));
        let query = Query::new().from(live_after).as_of(status.version);
        let is_past_clock = self.advance_warning(to).await?.is_some();
        let mut preview = AdvancePreview { version: status.version, rows: 0, times: None, is_past_clock };
        let mut rows = self.rows(query).await?;
        while let Some(page) = rows.next_page().await? {
            for row in page.iter().filter(|row| row.phase != Phase::Final && engine.closing_watermark(row.end) <= to) {
                preview.rows += 1;
                let times = preview.times.get_or_insert(row.start..row.end);
                *times = times.start.min(row.start)..times.end.max(row.end);
            }
        }
        Ok(preview)
    }

    /// Fails with `backwards` if the watermark is past `to`.
    pub(crate) fn check_forwards(&self, watermark: Option<Time>, to: Time) -> Result<()> {
        let Some(held) = watermark.filter(|held| to < *held) else { return Ok(()) };
        let held = if held == Time::MAX { "the end".into() } else { self.schema().time_formatter.format(held) };
        Err(Error::new("backwards", format!("the watermark is at {held} already, and never moves back")))
    }
}

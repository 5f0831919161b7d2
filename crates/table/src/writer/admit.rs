//! Decides what a request needs a commit for. It changes nothing.

use std::collections::BTreeMap;

use retide_core::Time;
use retide_core::internal::Schedule;

use super::request::{Advance, Request};
use super::retractions::Retractions;
use super::state::State;
use super::submission::{Idempotency, Submission};
use crate::format::v1;
use crate::{Error, Receipt, Result, Table};

pub(super) struct Admitted {
    /// The answer to each submission that is a retry. `None` for one that is to be applied.
    pub receipts: Vec<Option<Result<Receipt>>>,
    /// Where to move the watermark, if that moves it forward.
    pub advance: Option<Time>,
    /// The lines that change the schedule, if any do.
    pub schedule: Option<Schedule>,
    pub retractions: Option<Retractions>,
}

impl Admitted {
    pub fn needs_commit(&self) -> bool {
        let has_records = self.receipts.iter().any(Option::is_none);
        has_records || self.is_bulk()
    }

    /// Whether it may change many rows, however few records it has.
    pub fn is_bulk(&self) -> bool {
        self.advance.is_some() || self.schedule.is_some() || self.retractions.is_some()
    }
}

/// The answer to a post whose idempotency key has the receipt `stored`, from `version`.
pub(super) fn answer_retry(idempotency: &Idempotency, version: u64, stored: &[u8]) -> Result<Receipt> {
    match postcard::from_bytes::<v1::Receipt>(stored) {
        Ok(first) if [idempotency.content, idempotency.former_content].contains(&first.content) => Ok(Receipt {
            version,
            duplicate: true,
            summary: first.counts.summary(),
            rejects: first.rejects.into_iter().map(Into::into).collect(),
            warnings: Vec::new(),
            reasons: BTreeMap::new(),
        }),
        _ => Err(Error::new(
            "idempotency-conflict",
            format!("this idempotency key came with other content or options in version {version}; use a new key"),
        )),
    }
}

impl State {
    pub(super) async fn admit(&self, table: &Table, request: &Request<'_>, now: Time) -> Result<Admitted> {
        let mut lookups = Vec::new();
        for submission in request.submissions {
            lookups.push(self.earlier_answer(table, submission));
        }
        let receipts = futures_util::future::try_join_all(lookups).await?;
        let advance = match request.advance {
            Some(advance) => self.advance_target(table, advance, now)?,
            None => None,
        };
        let advance = advance.filter(|to| *to > self.header.watermark.unwrap_or(Time::MIN));
        let schedule = match request.schedule {
            Some(lines) => self.admit_schedule(table, lines).await?,
            None => None,
        };
        Ok(Admitted { receipts, advance, schedule, retractions: None })
    }

    /// The answer to a submission, if it is a retry. It fails if another process has read on in its source.
    async fn earlier_answer(&self, table: &Table, submission: &Submission) -> Result<Option<Result<Receipt>>> {
        if let Some(position) = &submission.position {
            let stored = self.metadata(table, &position.keys).await?;
            if stored.map(|stored| stored.version) != position.replaces {
                return Err(Error::new("overtaken", "another has read on in the source"));
            }
        }
        let Some(idempotency) = &submission.idempotency else { return Ok(None) };
        let keys: Vec<_> = [idempotency.key].into_iter().chain(idempotency.former_key).collect();
        let stored = self.metadata(table, &keys).await?;
        Ok(stored.map(|stored| answer_retry(idempotency, stored.version, &stored.value)))
    }

    fn advance_target(&self, table: &Table, advance: Advance, now: Time) -> Result<Option<Time>> {
        match advance {
            Advance::To(to) => table.check_forwards(self.header.watermark, to).map(|()| Some(to)),
            Advance::IfQuiet => {
                let pause = table.0.compiled.plan.quiet_after.map_or(Time::MAX, |pause| pause.as_micros() as Time);
                let is_due = self.header.live_rows > 0 && now.saturating_sub(self.header.committed_at) >= pause;
                let last = self.header.last_activity.filter(|_| is_due);
                Ok(last.map(|last| last.watermark.saturating_add(now.saturating_sub(last.at))))
            }
        }
    }
}

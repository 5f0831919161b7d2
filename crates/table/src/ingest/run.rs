//! The one loop that takes records from any [`Source`] into commits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::jumps::JumpWatch;
use crate::commit::MetadataKey;
use crate::decimal_marks::DecimalCommas;
use crate::source::{Context, Next, POLL, ReadBatch, Source, Start};
use crate::writer::{PositionUpdate, Request, Submission};
use crate::{Error, Notice, Receipt, Reject, Result, Summary, Table};

/// How many refusals are shown to the user.
const SHOWN: u64 = 5;
/// How long a follower waits after the store could not be reached.
const OUTAGE_PAUSE: Duration = POLL.saturating_mul(4);
/// How long it waits after the store refused a write. Each try costs a recovery, and space is not freed in a moment.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);

/// Whether the store refused a write, as it does when its disk is full or Redis is at `maxmemory`.
fn is_refusal(error: &Error) -> bool {
    matches!(error.code(), "backend" | "full")
}

/// Whether the error may pass, or an operator can mend it, while a follower waits.
fn can_be_waited_out(error: &Error) -> bool {
    error.is_transient() || is_refusal(error)
}

/// An ingest under way.
pub(super) struct Run<'a> {
    pub context: Context<'a>,
    /// How many inputs it has, with each file of a folder as one.
    pub inputs: usize,
    interrupt: Arc<AtomicBool>,
    /// What became of its records. `written` counts its commits.
    summary: Mutex<Summary>,
    /// Whether the store is unreachable, and the user has been told.
    is_in_outage: AtomicBool,
}

impl<'a> Run<'a> {
    pub fn new(context: Context<'a>, inputs: usize, interrupt: Arc<AtomicBool>) -> Self {
        Self { context, inputs, interrupt, summary: Mutex::default(), is_in_outage: AtomicBool::new(false) }
    }

    pub fn finish(self) -> Summary {
        let interrupted = self.is_interrupted();
        let mut summary = self.summary.into_inner();
        summary.interrupted = interrupted;
        summary
    }

    pub fn refused(&self) -> u64 {
        self.summary.lock().refused()
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.load(Ordering::SeqCst)
    }

    /// Reads a source that can be opened again. It starts again from the stored position after an outage, or if another
    /// process has read on in the same source.
    pub async fn read_resumable<S: Source>(&self, open: impl Fn() -> Result<S>) -> Result<()> {
        while !self.is_interrupted() {
            match self.read(open()?).await {
                Ok(()) => break,
                Err(error) if error.code() == "overtaken" => {}
                Err(error) => {
                    // Its records are only held up, so the silence of another source must not move the watermark.
                    let _catching_up = self.context.catching_up.token();
                    self.wait_out(error).await?;
                }
            }
        }
        Ok(())
    }

    /// Reads a source to its end, or until the ingest is interrupted.
    pub async fn read(&self, mut source: impl Source) -> Result<()> {
        let mut has_ended = false;
        while !has_ended && !self.is_interrupted() {
            has_ended = self.read_from_position(&mut source).await?;
        }
        Ok(())
    }

    /// Reads a source from its stored position for as long as it keeps its identity. It returns whether it has ended.
    async fn read_from_position(&self, source: &mut impl Source) -> Result<bool> {
        let table = &self.context.table;
        let mut identity = source.identify(&self.context).await?;
        let Start { mut replaces, position: stored } = match identity.start.take() {
            Some(start) => start,
            None => {
                let position = table.metadata(&identity.keys).await?;
                Start { replaces: position.as_ref().map(|position| position.version), position }
            }
        };
        let mut decimal_commas = source.seek(&self.context, stored.as_ref())?.decimal_commas;
        let mut jumps = JumpWatch::default();
        while !self.is_interrupted() {
            let ReadBatch { mut submission, position, has_backlog, progress } = match source.next(&self.context).await?
            {
                Next::Batch(batch) => *batch,
                Next::Pending => continue,
                Next::Idle => {
                    self.context.health.set_outage(None);
                    self.advance_if_quiet().await?;
                    continue;
                }
                Next::Replaced => return Ok(false),
                Next::End => return Ok(true),
            };
            if !identity.keys.is_empty() {
                submission.position = Some(PositionUpdate { keys: identity.keys.clone(), replaces, value: position });
            }
            self.check_decimal_marks(&mut submission, &mut decimal_commas).await?;
            let (version, receipt) = self.commit(&submission, has_backlog).await?;
            replaces = Some(version);
            if let Some(warning) = receipt.and_then(|receipt| jumps.observe(table, &submission, &receipt)) {
                self.context.notify(Notice::Warning(&warning));
            }
            if let Some(progress) = progress {
                let records = self.summary.lock().read();
                self.context.notify(Notice::progress(records, progress.read, progress.total));
            }
        }
        Ok(false)
    }

    /// Warns of a decimal mark that differs from the table's, and fails if the numbers could as well have the table's.
    /// `decided` has the marks that the source had before this submission, and then those after it.
    async fn check_decimal_marks(&self, submission: &mut Submission, decided: &mut DecimalCommas) -> Result<()> {
        let Context { table, options, .. } = &self.context;
        let disagreements = loop {
            match table.compare_decimal_marks(submission, options, decided).await {
                Ok(disagreements) => break disagreements,
                Err(error) => self.wait_out(error).await?,
            }
        };
        for disagreement in disagreements {
            if disagreement.is_ambiguous {
                return Err(Error::new("ambiguous", disagreement.message));
            }
            self.context.notify(Notice::Warning(&disagreement.message));
        }
        if let Some(marks) = submission.decimal_commas() {
            *decided = marks;
        }
        Ok(())
    }

    /// Commits a reject for records that no source has any longer.
    pub async fn commit_lost(&self, reject: Reject) -> Result<()> {
        let mut submission = Submission::default();
        submission.lost.push(reject);
        self.commit(&submission, false).await.map(drop)
    }

    pub async fn commit_metadata(&self, metadata: (MetadataKey, Vec<u8>)) -> Result<()> {
        let mut submission = Submission::default();
        submission.metadata.push(metadata);
        self.commit(&submission, false).await.map(drop)
    }

    pub async fn advance_if_quiet(&self) -> Result<()> {
        if !self.context.catching_up.is_done() {
            return Ok(());
        }
        match self.context.table.advance_if_quiet().await {
            Err(error) if can_be_waited_out(&error) => {
                tracing::debug!(%error, "the watermark of a quiet table could not be moved, and will be tried again");
                Ok(())
            }
            result => result,
        }
    }

    /// Pauses after an error that an ingest that follows waits out. It returns any other error.
    pub async fn wait_out(&self, error: Error) -> Result<()> {
        if !can_be_waited_out(&error) || !self.context.follows || self.is_interrupted() {
            return Err(error);
        }
        self.context.health.set_outage(Some(error.to_string()));
        let was_in_outage = self.is_in_outage.swap(true, Ordering::SeqCst);
        if !was_in_outage {
            self.context.notify(Notice::Warning(&format!("{error}; trying again")));
        }
        tokio::time::sleep(if is_refusal(&error) { REFUSAL_PAUSE } else { OUTAGE_PAUSE }).await;
        Ok(())
    }

    /// Commits a submission, and returns the version, and the receipt unless an outage hid it. It holds on to the
    /// records through an outage, since a pipe or a truncated file cannot give them again.
    async fn commit(&self, submission: &Submission, has_backlog: bool) -> Result<(u64, Option<Receipt>)> {
        let mut result = self.try_commit(submission, has_backlog).await;
        while let Err(error) = result {
            self.wait_out(error).await?;
            result = match (self.try_commit(submission, has_backlog).await, &submission.position) {
                (Err(error), Some(position)) if error.code() == "overtaken" => {
                    self.find_own_commit(position, error).await.map(|version| (version, None))
                }
                (result, _) => result,
            };
        }
        result
    }

    /// A try that seemed to fail may have landed, and then the next try finds itself `overtaken`. This returns the
    /// version of that earlier try if the stored position is its own.
    async fn find_own_commit(&self, position: &PositionUpdate, overtaken: Error) -> Result<u64> {
        match self.context.table.metadata(&position.keys).await? {
            Some(stored) if stored.value == position.value => Ok(stored.version),
            _ => Err(overtaken),
        }
    }

    async fn try_commit(&self, submission: &Submission, has_backlog: bool) -> Result<(u64, Option<Receipt>)> {
        let original = &self.context.table;
        let commit = |table: Table| async move {
            let carried_over = table.carry_over(original, submission)?;
            let submissions = std::slice::from_ref(carried_over.as_ref().unwrap_or(submission));
            table.commit(&Request { submissions, has_backlog, ..Request::default() }).await
        };
        let mut committed = original.through_rebuilds(commit).await?;
        self.is_in_outage.store(false, Ordering::SeqCst);
        self.context.health.set_outage(None);
        let receipt = committed.receipts.pop().transpose()?;
        if let Some(receipt) = &receipt {
            let mut summary = self.summary.lock();
            let left_to_show = SHOWN.saturating_sub(summary.refused()) as usize;
            for reject in receipt.rejects.iter().take(left_to_show) {
                self.context.notify(Notice::Refused(&reject.to_string()));
            }
            summary.add_counts(&receipt.summary);
            summary.written += 1;
        }
        Ok((committed.version, receipt))
    }
}

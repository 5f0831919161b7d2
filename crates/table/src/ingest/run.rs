//! The one loop that takes records from any [`Source`] into commits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::source::{Context, Identity, Next, POLL, ReadBatch, Source};
use crate::writer::{PositionUpdate, Request, Submission};
use crate::{Error, Notice, Result, Summary};

/// How many refusals are shown to the user.
const SHOWN: u64 = 5;

/// An ingest under way.
pub(super) struct Run<'a> {
    pub context: Context<'a>,
    interrupt: Arc<AtomicBool>,
    /// What became of its records. `written` counts its commits.
    summary: Mutex<Summary>,
    /// Whether the store is unreachable, and the user has been told.
    is_in_outage: AtomicBool,
}

impl<'a> Run<'a> {
    pub fn new(context: Context<'a>, interrupt: Arc<AtomicBool>) -> Self {
        Self { context, interrupt, summary: Mutex::default(), is_in_outage: AtomicBool::new(false) }
    }

    pub fn finish(self) -> Summary {
        let interrupted = self.is_interrupted();
        let mut summary = self.summary.into_inner();
        summary.interrupted = interrupted;
        summary
    }

    fn is_interrupted(&self) -> bool {
        self.interrupt.load(Ordering::SeqCst)
    }

    /// Reads a source that can be opened again. It starts again from the stored position after an outage, or if another
    /// process has read on in the same source.
    pub async fn read_resumable<S: Source>(&self, open: impl Fn() -> Result<S>) -> Result<()> {
        while !self.is_interrupted() {
            match self.read(open()?).await {
                Ok(()) => break,
                Err(error) if error.code() == "overtaken" => {}
                Err(error) => self.wait_out(error).await?,
            }
        }
        Ok(())
    }

    /// Reads a source to its end, or until the ingest is interrupted.
    pub async fn read(&self, mut source: impl Source) -> Result<()> {
        while !self.is_interrupted() {
            let has_ended = match source.identify(&self.context)? {
                Some(identity) => self.read_as(&mut source, identity).await?,
                None if self.context.follows => {
                    tokio::time::sleep(POLL).await;
                    self.advance_if_quiet().await?;
                    false
                }
                None => true,
            };
            if has_ended {
                break;
            }
        }
        Ok(())
    }

    /// Reads a source from its stored position for as long as it has this identity. It returns whether it has ended.
    async fn read_as(&self, source: &mut impl Source, identity: Identity) -> Result<bool> {
        let table = &self.context.table;
        let mut stored = if identity.is_new { None } else { table.metadata(&identity.keys).await? };
        let mut replaces = stored.as_ref().map(|stored| stored.version);
        if let (None, Some(fallback)) = (&stored, identity.fallback) {
            stored = table.metadata(&[fallback]).await?;
        }
        source.seek(&self.context, stored.as_ref())?;
        while !self.is_interrupted() {
            let ReadBatch { mut submission, position, has_backlog, progress } = match source.next(&self.context).await?
            {
                Next::Batch(batch) => *batch,
                Next::Pending => continue,
                Next::Idle => {
                    self.advance_if_quiet().await?;
                    continue;
                }
                Next::Replaced => return Ok(false),
                Next::End => return Ok(true),
            };
            if !identity.keys.is_empty() {
                submission.position = Some(PositionUpdate { keys: identity.keys.clone(), replaces, value: position });
            }
            replaces = Some(self.commit(&submission, has_backlog).await?);
            if let Some(progress) = progress {
                let records = self.summary.lock().read();
                self.context.notify(Notice::progress(records, progress.read, progress.total));
            }
        }
        Ok(false)
    }

    async fn advance_if_quiet(&self) -> Result<()> {
        if !self.context.catching_up.is_done() {
            return Ok(());
        }
        match self.context.table.advance_if_quiet().await {
            Err(error) if error.is_transient() => {
                tracing::debug!(%error, "the watermark of a quiet table could not be moved, and will be tried again");
                Ok(())
            }
            result => result,
        }
    }

    /// Pauses after an error that an ingest that follows waits out. It returns any other error.
    async fn wait_out(&self, error: Error) -> Result<()> {
        if !error.is_transient() || !self.context.follows || self.is_interrupted() {
            return Err(error);
        }
        let was_in_outage = self.is_in_outage.swap(true, Ordering::SeqCst);
        if !was_in_outage {
            self.context.notify(Notice::Warning(&format!("{error}; trying again")));
        }
        tokio::time::sleep(POLL * 4).await;
        Ok(())
    }

    /// Commits a submission, and returns the version. It holds on to the records through an outage, since a pipe or a
    /// rotated file cannot give them again.
    async fn commit(&self, submission: &Submission, has_backlog: bool) -> Result<u64> {
        let mut result = self.try_commit(submission, has_backlog).await;
        while let Err(error) = result {
            self.wait_out(error).await?;
            result = match (self.try_commit(submission, has_backlog).await, &submission.position) {
                (Err(error), Some(position)) if error.code() == "overtaken" => {
                    self.find_own_commit(position, error).await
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

    async fn try_commit(&self, submission: &Submission, has_backlog: bool) -> Result<u64> {
        let request = Request { submissions: std::slice::from_ref(submission), has_backlog, ..Request::default() };
        let committed = self.context.table.commit(&request).await?;
        self.is_in_outage.store(false, Ordering::SeqCst);
        for receipt in committed.receipts {
            let receipt = receipt?;
            let mut summary = self.summary.lock();
            let left_to_show = SHOWN.saturating_sub(summary.refused()) as usize;
            for reject in receipt.rejects.iter().take(left_to_show) {
                self.context.notify(Notice::Refused(&reject.to_string()));
            }
            summary.add_counts(&receipt.summary);
            summary.written += 1;
        }
        Ok(committed.version)
    }
}

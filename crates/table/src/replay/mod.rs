//! Replays the commits of one table, the **source**, into another, the **target**, which has another job.
//!
//! A child and a rebuild are both replays. Each commit of the source becomes one commit of the target, with the same
//! date, the same transactions and the same advance. So the target is what it would be had it been given the records
//! itself. `reparse` reads the stored records under the target's job, `translate` makes a commit of them, and this
//! module keeps the two running ahead of the target's writer.
//!
//! The target stores how far it has come in each commit, so a replay can stop anywhere, and any process can go on.

mod reparse;
mod stored;
mod translate;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use reparse::parse_stored;
use retide_core::Time;
pub(crate) use translate::Translator;

use crate::background::Background;
use crate::commit::Commit;
use crate::log::Commits;
use crate::source::POLL;
use crate::writer::{Request, Series};
use crate::{Error, Notice, Result, busy};

/// A series ends once its commits have this many bytes of records, unpacked, or are this many.
const SERIES_BYTES: usize = 2 << 20;
const SERIES_COMMITS: usize = 1000;
/// How many series are read and parsed while the writer commits the one before.
const READ_AHEAD: usize = 2;
/// Another process that replays into the same target is taken to have stopped after this long without a commit.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) type Notify<'a> = &'a mut (dyn FnMut(Notice<'_>) + Send);

/// What the target is to the source.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// It has commits of its own too, and stores its position in the source as metadata.
    Child,
    /// It is to take the source's place. It has the source's versions and metadata, and nothing else.
    Successor,
}

/// The last commit of the source that the target has had.
#[derive(Clone, Copy)]
struct Position {
    version: u64,
    committed_at: Time,
}

/// How far the reading of the source is.
#[derive(Clone, Copy, Default)]
struct Progress {
    version: u64,
    records: u64,
    bytes: u64,
}

impl Translator {
    async fn position(&self) -> Result<Position> {
        Ok(match self.role {
            Role::Child => {
                let position = self.target.parent_position().await?;
                Position { version: position.version, committed_at: position.committed_at }
            }
            Role::Successor => {
                let header = self.target.entry_at(self.target.version().await?).await?.commit.header;
                Position { version: header.version, committed_at: header.committed_at }
            }
        })
    }

    /// Brings the target up to the source's version `goal`, at least.
    pub async fn replay_through(self: &Arc<Self>, goal: u64, notify: Notify<'_>) -> Result<()> {
        let mut was_overtaken = false;
        loop {
            let position = self.position().await?;
            if position.version > goal && position.version > self.source.version().await? {
                // The target may have gone on with the source's successor.
                self.source.check_not_rebuilt().await?;
                return Err(self.other_history(position));
            }
            if position.version >= goal {
                return Ok(());
            }
            match self.replay_from(position, goal, notify).await {
                Err(error) if error.code() == "overtaken" && was_overtaken => self.wait_for_other(goal).await?,
                Err(error) if error.code() == "overtaken" => was_overtaken = true,
                // Only a change of the schedule gives these, and all the commits before it have been appended.
                Err(error) if matches!(error.code(), "final" | "events-not-kept") => {
                    self.refuse_schedule(self.position().await?.version + 1, &error)?;
                }
                result => return result,
            }
        }
    }

    /// Leaves the work to another process for as long as that makes progress. Taking turns would have each of the two
    /// run all the records through its own engine.
    async fn wait_for_other(&self, goal: u64) -> Result<()> {
        let mut version = 0;
        let mut moved = Instant::now();
        while moved.elapsed() < PATIENCE {
            let now = self.target.version().await?;
            if now != version {
                if self.position().await?.version >= goal {
                    break;
                }
                version = now;
                moved = Instant::now();
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    async fn replay_from(self: &Arc<Self>, position: Position, goal: u64, notify: Notify<'_>) -> Result<()> {
        let mut commits = self.source.commits(position.version.saturating_sub(1), goal);
        let last_read = commits.next_entry().await?.map(|(_, opened)| opened.commit.header.committed_at);
        if last_read != Some(position.committed_at) {
            return Err(self.other_history(position));
        }
        // The size of a part of the log is not known.
        let total_bytes = if position.version == 1 { Some(self.source.info().await?.appended_bytes) } else { None };
        let progress = Progress { version: position.version, ..Progress::default() };
        let reader = Reader { translator: Arc::clone(self), commits, progress, goal };
        let mut reading = Some(Background::start(reader.next_series()).await);
        let mut ahead = VecDeque::new();
        loop {
            while ahead.len() < READ_AHEAD
                && let Some(step) = reading.take()
            {
                let (reader, series) = step.result().await?;
                ahead.push_back((series, reader.progress));
                if reader.progress.version < goal {
                    reading = Some(Background::start(reader.next_series()).await);
                }
            }
            let Some((series, reached)) = ahead.pop_front() else { break };
            let series = series.result().await?;
            self.target.commit(&Request { series: Some(&series), ..Request::default() }).await?;
            notify(Notice::progress(reached.records, reached.bytes, total_bytes));
        }
        // Only a replay from the start has seen every record.
        if position.version == 1 {
            for warning in self.warnings() {
                notify(Notice::Warning(&warning));
            }
        }
        Ok(())
    }

    fn other_history(&self, position: Position) -> Error {
        let (source, version) = (self.source.name(), position.version);
        let cause = format!("table {source:?} no longer has the version {version} that was read of it");
        Error::new("rolled-back", format!("{cause}, as after a restore from an older backup"))
    }
}

/// Reads the source's commits through the version `goal`.
struct Reader {
    translator: Arc<Translator>,
    commits: Commits,
    progress: Progress,
    goal: u64,
}

impl Reader {
    /// Reads the next series, and starts to translate it.
    async fn next_series(mut self) -> Result<(Self, Background<Series>)> {
        let translator = Arc::clone(&self.translator);
        let after = self.progress.version;
        let mut read: Vec<Commit> = Vec::new();
        let mut bytes = 0;
        while bytes < SERIES_BYTES && read.len() < SERIES_COMMITS && self.progress.version < self.goal {
            let commit = self.commits.next().await?;
            let commit = commit.ok_or_else(|| translator.source.rolled_back(self.progress.version))?;
            for group in commit.all_groups() {
                bytes += group.parsed_bytes() + group.texts.as_ref().map_or(0, |texts| texts.unpacked_length());
            }
            bytes += commit.deltas.stored_length();
            self.progress.version = commit.header.version;
            self.progress.records = commit.header.summary.read();
            self.progress.bytes += commit.header.entry_bytes as u64;
            read.push(commit);
        }
        let has_backlog = self.progress.version < self.goal;
        let translate = async move {
            let is_long = bytes > 1 << 16;
            let commits =
                busy(is_long, || read.iter().map(|commit| translator.translate(commit)).collect::<Result<_>>());
            Ok(Series { role: translator.role, after, commits: commits?, has_backlog })
        };
        Ok((self, Background::start(translate).await))
    }
}

//! Reads the files that a path stands for: the one that has the path, and those that had it since the last read.
//!
//! Rotation either **renames** a file, or **copies and truncates** it. A follower holds each file open from when it
//! takes the path, so a rename loses nothing. What it could not read through an open file, and what was rotated
//! between two runs, is looked for in the directory, where a file is known by its first record. A file that is not
//! found there is reported. Older files are read first, so that the watermark does not make their records late.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use retide_formats::internal::Data;
use tokio::sync::mpsc;

use super::backlog::{Backlog, Sighting, UNKNOWN_FILE};
use super::run::Run;
use crate::source::file::{
    FileInput, FileSource, FileState, FirstRecord, Look, OpenFile, Role, Watcher, data_of, first_record, overwritten,
    real_path, unreadable,
};
use crate::source::{CatchingUpToken, POLL};
use crate::{Notice, Result};

/// A rotated file is followed until it has not grown for this long, since a second writer may still have it open.
pub(super) const LINGER: Duration = Duration::from_secs(60);
/// How many rotated files are followed at most.
const MAX_LINGERING: usize = 16;

/// Reads one file to its end.
pub(super) async fn read_file(run: &Run<'_>, input: Arc<FileInput>) -> Result<()> {
    run.read_resumable(|| Ok(FileSource::new(&run.context, Arc::clone(&input)))).await
}

/// Reads what is at a path now, after what is left of the files that were there before.
pub(super) async fn read_path(run: &Run<'_>, path: PathBuf) -> Result<()> {
    let look = Look::of(&path.metadata().map_err(|error| unreadable(&path, error))?);
    let home = real_path(&path);
    let first = first_record(&run.context, Data::Path(path.clone()))?;
    let mut backlog = Backlog::new(run, &path).await?;
    let current = Sighting { home: home.clone(), look, first: first.as_ref().and_then(|first| first.readable) };
    backlog.read(&current, &[], None).await?;
    if run.is_interrupted() {
        return Ok(());
    }
    // A file that is saved anew for each run is no sign of a loss, so this is only a warning.
    if backlog.take_missing(first.as_ref()).has_others {
        let warning = format!(
            "the file that was last read as {} is no longer in its directory, so any records that were added to it \
             since have not been read",
            path.display()
        );
        run.context.notify(Notice::Warning(&warning));
    }
    let Some(first) = first else { return backlog.note_empty(&current).await };
    let role = Role::Named { may_hide_loss: false };
    let state = FileState::default();
    let input = FileInput { named_path: path.clone(), path, home, open: None, look, first, role, state };
    read_file(run, Arc::new(input)).await
}

/// Reads each file that takes a path, until the ingest is interrupted.
pub(super) async fn follow_path(run: &Run<'_>, path: PathBuf) -> Result<()> {
    let catching_up = Some(run.context.catching_up.token());
    let watcher = Watcher::start(path.clone())?;
    let backlog = Backlog::new(run, &path).await?;
    let (to_read, started) = mpsc::unbounded_channel();
    let follower = PathFollower { run, path, watcher, backlog, to_read, followed: VecDeque::new(), catching_up };
    tokio::try_join!(follower.follow(), read_all(run, started)).map(drop)
}

/// Reads each file as it is started. Several are read at once while a rotated one may still grow.
async fn read_all(run: &Run<'_>, mut started: mpsc::UnboundedReceiver<Arc<FileInput>>) -> Result<()> {
    let mut reading = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(input) = started.recv() => reading.push(read_file(run, input)),
            Some(result) = reading.next() => result?,
            else => return Ok(()),
        }
    }
}

/// A file whose source has been started.
struct Followed {
    input: Arc<FileInput>,
    file: Arc<OpenFile>,
    /// How much of it the table had when that last changed, and when that was.
    last_growth: (u64, Instant),
}

impl Followed {
    /// Whether its source has ended. A source holds a reference to the input for as long as it runs.
    fn has_ended(&self) -> bool {
        Arc::strong_count(&self.input) == 1
    }
}

struct PathFollower<'a, 'b> {
    run: &'a Run<'b>,
    path: PathBuf,
    watcher: Watcher,
    backlog: Backlog<'a, 'b>,
    to_read: mpsc::UnboundedSender<Arc<FileInput>>,
    /// The newest is last.
    followed: VecDeque<Followed>,
    catching_up: Option<CatchingUpToken>,
}

impl PathFollower<'_, '_> {
    async fn follow(mut self) -> Result<()> {
        while !self.run.is_interrupted() {
            let Some(file) = self.watcher.next().await? else { continue };
            self.catching_up.get_or_insert_with(|| self.run.context.catching_up.token());
            let mut digest = None;
            let mut first_look = None;
            if let Some((first, look)) = self.wait_for_record(&file).await? {
                digest = first.readable;
                first_look = Some(look);
                self.read(&file, first, look).await?;
            }
            let digest = self.digest_of_head(&file).or(digest);
            self.backlog.move_past(&file.real_path, first_look, digest);
            // If its first record is too long to be known, no copy can be shown to be that of this content.
            let unknown = file.has_more_than_head().then_some(UNKNOWN_FILE);
            if let Some(digest) = digest.or(unknown).filter(|_| file.is_overwritten()) {
                self.backlog.add_missing(digest);
            }
        }
        Ok(())
    }

    fn look(&self, file: &OpenFile) -> Result<Look> {
        file.look().map_err(|error| unreadable(&self.path, error))
    }

    /// The digest of a content, if the bytes that were kept of its start have a readable record.
    fn digest_of_head(&self, file: &OpenFile) -> Option<u64> {
        let mut head = file.head();
        head.truncate(memchr::memrchr(b'\n', &head)? + 1);
        // An error means that not even its header was whole.
        first_record(&self.run.context, Data::Bytes(self.path.display().to_string(), head.into())).ok()??.readable
    }

    /// Reads the backlog that comes before a file, and waits until the file has a whole record. `None` if it is rotated
    /// or overwritten without one.
    async fn wait_for_record(&mut self, file: &Arc<OpenFile>) -> Result<Option<(FirstRecord, Look)>> {
        let mut last_look = None;
        let mut is_noted = false;
        while !self.run.is_interrupted() && !file.is_overwritten() {
            let is_superseded = file.is_superseded();
            let look = self.look(file)?;
            if last_look.replace((look, is_superseded)) != Some((look, is_superseded)) {
                let first = match first_record(&self.run.context, data_of(&self.path, file)) {
                    _ if file.is_overwritten() => break,
                    // Its header may be half written.
                    Err(_) if !is_superseded && !file.has_more_than_head() && !file.head().contains(&b'\n') => None,
                    first => first?.filter(|first| !first.is_unterminated || is_superseded),
                };
                // This comes after the look at the first record, so that no rotation falls between the two unseen.
                let open: Vec<_> = self.followed.iter().map(|followed| followed.file.inode).collect();
                let digest = first.as_ref().and_then(|first| first.readable);
                let current = Sighting { home: file.real_path.clone(), look, first: digest };
                self.backlog.read(&current, &open, is_superseded.then_some(look.modified)).await?;
                if !self.run.is_interrupted() && (first.is_some() || is_superseded) {
                    return Ok(first.map(|first| (first, look)));
                }
                if !self.run.is_interrupted() && !std::mem::replace(&mut is_noted, true) {
                    self.backlog.note_empty(&current).await?;
                }
            }
            self.catching_up = None;
            self.pause().await;
            self.run.advance_if_quiet().await?;
        }
        Ok(None)
    }

    /// Reports the files before this one that were not found, and has it read until it is superseded.
    async fn read(&mut self, file: &Arc<OpenFile>, first: FirstRecord, look: Look) -> Result<()> {
        let missing = self.backlog.take_missing(Some(&first));
        if missing.has_others {
            self.run.commit_lost(overwritten(&self.path)).await?;
        }
        let input = Arc::new(FileInput {
            path: self.path.clone(),
            named_path: self.path.clone(),
            home: file.real_path.clone(),
            open: Some(Arc::clone(file)),
            look,
            first,
            role: Role::Named { may_hide_loss: missing.alike.is_some() },
            state: FileState::default(),
        });
        // This fails only once the readers have ended with an error, which ends the follower too.
        let _ = self.to_read.send(Arc::clone(&input));
        self.followed.push_back(Followed { input, file: Arc::clone(file), last_growth: (0, Instant::now()) });
        self.wait_for_successor(file, look.length).await?;

        // If it was gone before it could be compared with the one that starts alike, that is still missing.
        if let Some(digest) = missing.alike
            && self.followed.back().is_some_and(|newest| !newest.input.state.is_compared.load(SeqCst))
        {
            self.backlog.add_missing(digest);
        }
        Ok(())
    }

    /// Waits until the newest file has been superseded, and the table has what was in it by then.
    async fn wait_for_successor(&mut self, file: &OpenFile, first_length: u64) -> Result<()> {
        let mut final_length = None;
        while !self.run.is_interrupted() {
            if final_length.is_none() && file.is_superseded() {
                final_length = Some(self.look(file)?.length);
            }
            let Some(newest) = self.followed.back() else { break };
            let committed_bytes = newest.input.state.committed_bytes.load(SeqCst);
            let is_read = !file.is_overwritten() && final_length.is_some_and(|length| committed_bytes >= length);
            if is_read || newest.has_ended() {
                newest.input.state.has_successor.store(true, SeqCst);
                break;
            }
            if committed_bytes >= first_length && final_length.is_none() {
                self.catching_up = None;
            }
            self.pause().await;
        }
        Ok(())
    }

    /// Waits a moment, and lets go of the rotated files that have been quiet for long enough.
    async fn pause(&mut self) {
        tokio::time::sleep(POLL).await;
        self.followed.retain(|followed| !followed.has_ended() || !followed.input.state.has_successor.load(SeqCst));
        for (age, followed) in self.followed.iter_mut().rev().enumerate() {
            let state = &followed.input.state;
            let committed_bytes = state.committed_bytes.load(SeqCst);
            if !state.has_successor.load(SeqCst) || committed_bytes != followed.last_growth.0 {
                followed.last_growth = (committed_bytes, Instant::now());
            } else if age > MAX_LINGERING || followed.last_growth.1.elapsed() >= LINGER {
                state.is_retired.store(true, SeqCst);
            }
        }
    }
}

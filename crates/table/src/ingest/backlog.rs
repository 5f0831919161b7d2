//! Reads the files that were rotated away from a path before they had been read to their ends.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::rotation::{LINGER, read_file};
use super::run::Run;
use crate::format::v2::positions::FilePointer;
use crate::source::file::{
    FileInput, FileState, FirstRecord, Kinship, Look, Neighbour, OpenFile, Role, data_of, first_record, last_file_at,
    neighbours, unreadable,
};
use crate::{Notice, Reject, Result};

/// How much older than its original a compressed file may seem, since some programs round the time that they keep.
const TIME_ROUNDING: Duration = Duration::from_secs(2);
/// How often a directory is listed again because it changed while its files were being opened.
const MAX_LISTINGS: usize = 20;

/// The digest of a file's first record.
type FileDigest = [u8; 16];

/// A file beside the path, held open.
struct Candidate {
    neighbour: Neighbour,
    file: io::Result<Arc<OpenFile>>,
}

/// The files that had a path and were not found.
pub(super) struct Missing {
    /// Those that start as the file at the path does, and so may be that very file.
    pub alike: Vec<FileDigest>,
    pub has_others: bool,
}

pub(super) struct Backlog<'a, 'b> {
    run: &'a Run<'b>,
    path: PathBuf,
    /// The file that an earlier ingest last read at the path, until this one has reached the file that is there now.
    previous: Option<FilePointer>,
    /// A file that was last modified by this time had the path before the table began to read it, or has been read.
    since: Option<u64>,
    /// The files that had the path, and that have not been read to their ends.
    missing: BTreeSet<FileDigest>,
    /// The files that have been dealt with since the last file at the path was started.
    done: Vec<Look>,
}

impl<'a, 'b> Backlog<'a, 'b> {
    pub async fn new(run: &'a Run<'b>, path: &Path) -> Result<Self> {
        // Before a follower asks the store, which may be down, it notes from when on it answers for the path.
        let found = path.metadata().ok().map(|metadata| Look::of(&metadata).modified);
        let previous = loop {
            match last_file_at(&run.context, path).await {
                Ok(previous) => break previous,
                Err(error) => run.wait_out(error).await?,
            }
        };
        Ok(Self {
            run,
            path: path.into(),
            since: previous.as_ref().map(|previous| previous.modified).or(found),
            missing: previous.iter().map(|previous| previous.first_record).collect(),
            previous,
            done: Vec::new(),
        })
    }

    /// Whether a file with this look and first record may have taken the place of the one that was last read.
    pub fn may_have_rotated(&self, look: Look, first: Option<&FirstRecord>) -> bool {
        self.previous.as_ref().is_some_and(|previous| {
            let starts_alike = first.is_some_and(|first| first.digests().contains(&previous.first_record));
            !starts_alike || look.inode != previous.inode || look.length < previous.length
        })
    }

    pub fn add_missing(&mut self, file: FileDigest) {
        self.missing.insert(file);
        // Its copy may have been read already, before it was known to be wanted.
        self.done.clear();
    }

    /// Stops looking for the missing files, now that the path has a file that starts with `first`.
    pub fn take_missing(&mut self, first: Option<&FirstRecord>) -> Missing {
        let own = first.map(FirstRecord::digests);
        let is_alike = |digest: &FileDigest| own.is_some_and(|own| own.contains(digest));
        let (alike, others): (Vec<_>, Vec<_>) = std::mem::take(&mut self.missing).into_iter().partition(is_alike);
        Missing { alike, has_others: !others.is_empty() }
    }

    fn is_missing(&self, first: &FirstRecord) -> bool {
        first.digests().iter().any(|digest| self.missing.contains(digest))
    }

    /// Notes that all that comes before a file with this look has been dealt with.
    pub fn move_past(&mut self, look: Look) {
        self.since = self.since.max(Some(look.modified));
        self.previous = None;
        self.done.clear();
    }

    /// Reads the rotated files beside `home`, but for those that are `open` or were modified after `until`.
    pub async fn read(&mut self, home: &Path, open: &[Option<[u64; 2]>], until: Option<u64>) -> Result<()> {
        let Some(since) = self.since else { return Ok(()) };
        let candidates = match self.candidates(home, since, open) {
            Ok(candidates) => candidates,
            Err(error) => {
                let warning = format!("cannot look for rotated files beside {}: {error}", self.path.display());
                self.run.context.notify(Notice::Warning(&warning));
                return Ok(());
            }
        };
        let mut files = Vec::new();
        for Candidate { neighbour, file } in candidates {
            let opened = file.map_err(|error| unreadable(&neighbour.path, error)).and_then(|file| {
                Ok(first_record(&self.run.context, data_of(&neighbour.path, &file))?.map(|first| (file, first)))
            });
            match opened {
                Ok(Some((file, first))) => files.push((self.is_missing(&first), neighbour, file, first)),
                Err(error) if neighbour.kinship == Kinship::Rotated && neighbour.look.modified > since => {
                    self.report(&neighbour, &error).await?;
                }
                // Nothing says that it ever had the path.
                Ok(None) | Err(_) => {}
            }
        }

        // A numbered name is taken for a rotated one only where a file that had the path has such a name.
        let is_numbered = files.iter().any(|(is_missing, found, ..)| *is_missing && found.kinship == Kinship::Numbered);
        // A file that a second writer kept open was modified last, but is the oldest.
        let previous_inode = self.previous.as_ref().and_then(|previous| previous.inode);
        let was_previous = |look: Look| previous_inode.is_some() && look.inode == previous_inode;
        files.sort_by_key(|(is_missing, neighbour, ..)| !(*is_missing && was_previous(neighbour.look)));
        for (is_missing, neighbour, file, first) in files {
            let is_rotated =
                neighbour.kinship == Kinship::Rotated || (neighbour.kinship == Kinship::Numbered && is_numbered);
            let is_newer = neighbour.look.modified > since;
            let is_due = until.is_none_or(|until| neighbour.look.modified <= until);
            // While no ingest was running, a second writer may have added to a file that was read before.
            let may_have_grown = self.previous.is_some() && self.run.context.follows;
            if is_missing || (is_rotated && is_due && (is_newer || may_have_grown)) {
                let [digest, early_digest] = first.digests();
                let may_be_new = is_newer && is_rotated;
                let role = Role::Rotated { may_be_new, is_missing };
                let input = self.read_one(home, &neighbour, file, first, role).await?;
                if was_previous(neighbour.look) || may_be_new || input.state.is_recognised.load(SeqCst) {
                    self.missing.remove(&digest);
                }
                // Every file of a log may start with the same unreadable line, so that alone proves nothing.
                if input.state.is_last_at_home.load(SeqCst) {
                    self.missing.remove(&early_digest);
                }
            }
        }
        Ok(())
    }

    /// Opens the files that are recent enough to matter. A rotation may be renaming them at that very moment.
    fn candidates(&self, home: &Path, since: u64, open: &[Option<[u64; 2]>]) -> io::Result<Vec<Candidate>> {
        let margin = if self.previous.is_some() && self.run.context.follows { LINGER } else { TIME_ROUNDING };
        let oldest = since.saturating_sub(margin.as_nanos() as u64);
        let list = || {
            let mut found = neighbours(home, self.previous.as_ref().and_then(|previous| previous.inode))?;
            found.retain(|Neighbour { look, .. }| {
                let is_open = look.inode.is_some() && open.contains(&look.inode);
                look.modified >= oldest && !is_open && !self.done.contains(look)
            });
            io::Result::Ok(found)
        };
        let names =
            |found: &[Neighbour]| -> Vec<_> { found.iter().map(|one| (one.path.clone(), one.look.inode)).collect() };
        let mut listed = list()?;
        let mut listings = 1;
        loop {
            let files: Vec<_> = listed.iter().map(|neighbour| OpenFile::open(&neighbour.path).map(Arc::new)).collect();
            let again = list()?;
            listings += 1;
            if names(&again) == names(&listed) || listings == MAX_LISTINGS {
                return Ok(listed
                    .into_iter()
                    .zip(files)
                    .map(|(neighbour, file)| Candidate { neighbour, file })
                    .collect());
            }
            listed = again;
        }
    }

    /// Reads a rotated file, and returns it with what was found out about it.
    async fn read_one(
        &mut self,
        home: &Path,
        neighbour: &Neighbour,
        file: Arc<OpenFile>,
        first: FirstRecord,
        role: Role,
    ) -> Result<Arc<FileInput>> {
        let input = Arc::new(FileInput {
            path: neighbour.path.clone(),
            named_path: self.path.clone(),
            home: home.into(),
            open: Some(file),
            look: neighbour.look,
            first,
            role,
            state: FileState::default(),
        });
        match read_file(self.run, Arc::clone(&input)).await {
            Err(error) if error.code() == "read" => self.report(neighbour, &error).await?,
            result => result?,
        }
        self.done.push(neighbour.look);
        // A follower does this at every rotation, but nobody expects a plain run to read a file that was not named.
        if !self.run.context.follows && input.state.committed_bytes.load(SeqCst) > 0 {
            let [path, rotated] = [&self.path, &neighbour.path].map(|path| path.display());
            let warning =
                format!("{path} was rotated since it was last read, so what was new in {rotated} was read too");
            self.run.context.notify(Notice::Warning(&warning));
        }
        Ok(input)
    }

    /// Rejects a rotated file that cannot be read. An error would keep all the later files from being read.
    async fn report(&mut self, neighbour: &Neighbour, error: &crate::Error) -> Result<()> {
        self.done.push(neighbour.look);
        let cause = format!("this rotated file may have records that have not been read: {error}");
        self.run.commit_lost(Reject::lost(neighbour.path.display().to_string(), "rotated", cause)).await
    }
}

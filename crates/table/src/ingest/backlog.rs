//! Reads the files that were rotated away from a path before they had been read to their ends.
//!
//! The user has not named these files, so one is read only with proof that it had the path. Either it is a file that
//! was **seen** there, or its name comes after that of the last file that was, in the same pattern. Any other file that
//! may have had the path is only named in a warning.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::rotation::{LINGER, read_file};
use super::run::Run;
use crate::format::v2::positions::FilePointer;
use crate::source::file::{
    FileInput, FileState, FirstRecord, Kinship, Look, Neighbour, OpenFile, Rank, Reach, Role, Survey, are_in_series,
    data_of, empty_file_at, first_record, format_1, last_file_at, open_neighbours, real_path, unreadable,
};
use crate::{Error, Notice, Reject, Result};

/// How much older than its original a compressed file may seem, since some programs round the time that they keep.
const TIME_ROUNDING: Duration = Duration::from_secs(2);
/// An ingest of more inputs does not look for the rotated files of format 1, since that lists a directory for each.
const MAX_INPUTS_FOR_FORMAT_1: usize = 100;

/// The digest of a file's first readable record.
type FileDigest = u64;

/// It stands for a file whose first record is not known.
pub(super) const UNKNOWN_FILE: FileDigest = 0;

/// A file as it was seen at the path.
#[derive(Clone)]
pub(super) struct Sighting {
    /// Where the path led.
    pub home: PathBuf,
    pub look: Look,
    pub first: Option<FileDigest>,
}

impl Sighting {
    /// Whether it had no record to be known by, and is this neighbour. The name counts too, since a new file may be
    /// given the inode of a deleted one.
    fn is_known_by_inode_as(&self, neighbour: &Neighbour) -> bool {
        let has_fitting_name = neighbour.may_be_rotated() || neighbour.path == self.home;
        self.first.is_none() && self.look.is_same_file(neighbour.look) && has_fitting_name
    }
}

/// A file beside the path, and what the table knows of it.
struct Candidate {
    neighbour: Neighbour,
    input: Arc<FileInput>,
    survey: Survey,
    was_seen: bool,
    is_last: bool,
}

/// The files that had a path and were not found.
pub(super) struct Missing {
    /// One that starts as the file at the path does, and so may be that very file.
    pub alike: Option<FileDigest>,
    pub has_others: bool,
}

pub(super) struct Backlog<'a, 'b> {
    run: &'a Run<'b>,
    path: PathBuf,
    /// The file that an earlier ingest last read at the path, until this one has moved past a file there.
    previous: Option<FilePointer>,
    /// The last file at the path that can be looked for. All that came before it has been dealt with.
    last: Option<Sighting>,
    /// Whether that file is known to have lost the path.
    has_moved_on: bool,
    /// The files that had the path, and that have not been read to their ends.
    missing: BTreeSet<FileDigest>,
    /// The files that have been dealt with since the last one was at the path, and whether each is that one.
    done: Vec<(Look, bool)>,
    /// The warnings that have been given since then.
    warnings: BTreeSet<String>,
}

impl<'a, 'b> Backlog<'a, 'b> {
    pub async fn new(run: &'a Run<'b>, path: &Path) -> Result<Self> {
        // The path is looked at before the store is asked, since the store may be down for long. A follower must read
        // every file that has had the path from this moment on.
        let found = path.metadata().ok().map(|metadata| Look::of(&metadata));
        let home = real_path(path);
        let previous = loop {
            match last_file_at(&run.context, path).await {
                Ok(previous) => break previous,
                Err(error) => run.wait_out(error).await?,
            }
        };
        // No table of format 1 keeps whole records.
        let may_be_format_1 = previous.is_none()
            && !run.context.table.0.compiled.keeps_whole_records()
            && run.inputs <= MAX_INPUTS_FOR_FORMAT_1;
        let rotated = loop {
            let Some(look) = found.filter(|_| may_be_format_1) else { break None };
            match format_1::last_rotated(&run.context, &home, look).await {
                Ok(rotated) => break rotated,
                Err(error) => run.wait_out(error).await?,
            }
        };
        let mut missing = BTreeSet::new();
        let last = match &previous {
            None => match rotated {
                Some((look, first)) => Some(Sighting { home, look, first: Some(first) }),
                None => found.map(|look| Sighting { home, look, first: None }),
            },
            Some(previous) => {
                // With other flags it may seem to start differently, and with no record it cannot be compared.
                let is_still_there = found.is_some_and(|look| {
                    let is_empty_one = previous.first_record.is_none() && previous.look().is_same_file(look);
                    is_empty_one || previous.had_other_flags(&run.context, look)
                });
                if !is_still_there {
                    missing.insert(previous.first_record.unwrap_or(UNKNOWN_FILE));
                }
                let home = if previous.path == home.to_string_lossy() { home } else { previous.path.clone().into() };
                Some(Sighting { home, look: previous.look(), first: previous.first_record })
            }
        };
        Ok(Self {
            run,
            path: path.into(),
            previous,
            last,
            has_moved_on: rotated.is_some(),
            missing,
            done: Vec::new(),
            warnings: BTreeSet::new(),
        })
    }

    /// Whether the path may have had another file before the `current` one, since it was last read.
    fn has_changed(&self, current: &Sighting) -> bool {
        let differs = |previous: &FilePointer| match previous.first_record {
            None => previous.look() != current.look,
            first => {
                first != current.first || previous.inode != current.look.inode || current.look.length < previous.length
            }
        };
        self.has_moved_on || self.previous.as_ref().is_some_and(differs)
    }

    /// Stores that the path has a file with no record, so that it is looked for if it is rotated before the next read.
    pub async fn note_empty(&mut self, current: &Sighting) -> Result<()> {
        let is_noted = self.has_moved_on
            || self.previous.as_ref().is_some_and(|last| last.first_record.is_some() || last.look() == current.look);
        if is_noted {
            return Ok(());
        }
        self.run.commit_metadata(empty_file_at(&self.run.context, &self.path, &current.home, current.look)).await
    }

    pub fn add_missing(&mut self, file: FileDigest) {
        self.missing.insert(file);
    }

    /// Stops looking for the missing files, now that the path has a file that starts with `first`.
    pub fn take_missing(&mut self, first: Option<&FirstRecord>) -> Missing {
        let mut missing = std::mem::take(&mut self.missing);
        let alike = first.and_then(|first| first.readable).filter(|own| missing.remove(own));
        Missing { alike, has_others: !missing.is_empty() }
    }

    /// Notes that a file no longer has the path. `look` is how it looked when the files before it were looked for. If
    /// it was gone before that, those still have to be found from the last one.
    pub fn move_past(&mut self, home: &Path, look: Option<Look>, first: Option<FileDigest>) {
        let has_nothing_to_find =
            self.last.as_ref().is_none_or(|last| last.first.is_none()) && !self.missing.contains(&UNKNOWN_FILE);
        let look = if has_nothing_to_find {
            look.or(self.last.as_ref().map(|last| last.look))
        } else {
            look.filter(|_| first.is_some())
        };
        if let Some(look) = look {
            self.last = Some(Sighting { home: home.into(), look, first });
        }
        self.has_moved_on = true;
        self.previous = None;
        self.done.clear();
        self.warnings.clear();
    }

    fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.run.context.notify(Notice::Warning(&warning));
            self.warnings.insert(warning);
        }
    }

    /// Reads the files that had the path before the `current` one, but for those that are `open`. Files that were never
    /// seen there are left for later if they were modified after `until`.
    pub async fn read(&mut self, current: &Sighting, open: &[Option<[u64; 2]>], until: Option<u64>) -> Result<()> {
        let has_changed = self.has_changed(current);
        // While no ingest was running, a second writer may have added to a file that was read before.
        let may_have_grown = self.previous.is_some() && self.run.context.follows;
        let Some(last) = self.last.clone().filter(|_| has_changed || may_have_grown) else { return Ok(()) };
        let path = self.path.display().to_string();
        if self.previous.is_some() && last.home != current.home && !are_in_series(&last.home, &current.home) {
            let [before, now] = [&last.home, &current.home].map(|home| home.display());
            self.warn(format!("{path} led to {before} and now leads to {now}; any file in between has not been read"));
        }
        let margin = if may_have_grown { LINGER } else { TIME_ROUNDING };
        let oldest = last.look.modified.saturating_sub(margin.as_nanos() as u64);
        let is_wanted = |look: Look| look.modified >= oldest && !look.is_same_file(current.look);
        let neighbours = match open_neighbours(&last.home, &current.home, last.look.inode, is_wanted) {
            Ok(neighbours) => neighbours,
            Err(error) => {
                self.warn(format!("cannot look for rotated files beside {path}: {error}"));
                return Ok(());
            }
        };
        let is_new = |look: Look| {
            has_changed && look.modified > last.look.modified && until.is_none_or(|until| look.modified <= until)
        };

        // All are compared with the table before any is read, since files that start alike share keys.
        let mut candidates = Vec::new();
        let mut last_ranks = Vec::new();
        for (neighbour, file) in neighbours {
            let look = neighbour.look;
            let done = self.done.iter().find(|(done, _)| *done == look).map(|(_, is_last)| *is_last);
            let is_open = look.inode.is_some() && open.contains(&look.inode);
            if let Some(is_last) = done.or(is_open.then(|| last.look.is_same_file(look))) {
                last_ranks.extend(neighbour.rank.filter(|_| is_last));
                continue;
            }
            let opened = file.map_err(|error| unreadable(&neighbour.path, error)).and_then(|file| {
                Ok(first_record(&self.run.context, data_of(&neighbour.path, &file))?.map(|first| (file, first)))
            });
            let examined = match opened {
                Ok(Some((file, first))) => match self.examine(&last, &neighbour, file, first).await {
                    Err(error) if error.code() != "read" => return Err(error),
                    examined => examined.map(Some),
                },
                Ok(None) => Ok(None),
                Err(error) => Err(error),
            };
            match examined {
                Ok(Some(candidate)) => {
                    last_ranks.extend(neighbour.rank.filter(|_| candidate.is_last));
                    candidates.push(candidate);
                }
                Ok(None) if last.is_known_by_inode_as(&neighbour) => {
                    self.missing.remove(&UNKNOWN_FILE);
                    last_ranks.extend(neighbour.rank);
                }
                Ok(None) => {}
                Err(error) if neighbour.kinship == Kinship::Rotated && is_new(look) => {
                    self.report(&neighbour, &error).await?;
                }
                Err(_) if neighbour.may_be_rotated() && is_new(look) => self.name_unread(&neighbour),
                // Nothing says that it ever had the path.
                Err(error) => tracing::debug!(%error, "a file beside a followed one could not be read"),
            }
        }

        let steps_after_last = |neighbour: &Neighbour| Rank::steps_after(neighbour.rank.as_ref()?, &last_ranks);
        candidates.retain(|candidate| has_changed || candidate.survey.has_own_position);
        // A file that a second writer kept open was modified last, so the order of names comes before that of times.
        candidates.sort_by_key(|candidate| (!candidate.is_last, steps_after_last(&candidate.neighbour)));
        for Candidate { neighbour, input, survey, was_seen, is_last } in candidates {
            let follows_last = is_new(neighbour.look) && steps_after_last(&neighbour).is_some();
            // Lines that are written after a copy is made are not in it, so a follower may have read further.
            let is_short_copy = survey.reach == Reach::FallsShort;
            let digest = input.first.readable;
            let is_missing = digest.is_some_and(|digest| self.missing.contains(&digest));
            if is_short_copy && is_missing && !follows_last {
                self.done.push((neighbour.look, false));
            } else if !is_short_copy && (was_seen || survey.had_path || follows_last) {
                if survey.reach != Reach::EndsThere {
                    self.read_one(&neighbour, input).await?;
                }
                self.done.push((neighbour.look, is_last));
            } else {
                if neighbour.may_be_rotated() && is_new(neighbour.look) && survey.reach != Reach::EndsThere {
                    self.name_unread(&neighbour);
                }
                continue;
            }
            if let Some(digest) = digest.filter(|_| was_seen || is_short_copy || survey.reach == Reach::Differs) {
                self.missing.remove(&digest);
            }
            if is_last && last.first.is_none() {
                self.missing.remove(&UNKNOWN_FILE);
            }
        }
        Ok(())
    }

    /// Finds out whether a file was seen at the path.
    async fn examine(
        &self,
        last: &Sighting,
        neighbour: &Neighbour,
        file: Arc<OpenFile>,
        first: FirstRecord,
    ) -> Result<Candidate> {
        let digest = first.readable;
        let input = Arc::new(FileInput {
            path: neighbour.path.clone(),
            named_path: self.path.clone(),
            home: last.home.clone(),
            open: Some(file),
            look: neighbour.look,
            first,
            role: Role::Rotated,
            state: FileState::default(),
        });
        let survey = loop {
            match input.survey(&self.run.context).await {
                Ok(survey) => break survey,
                Err(error) => self.run.wait_out(error).await?,
            }
        };
        // A follower may have seen a file's start without having committed any of it.
        let is_as_read = survey.is_known || !survey.starts_as_known;
        let is_last = last.is_known_by_inode_as(neighbour) || (is_as_read && digest.is_some() && digest == last.first);
        let was_seen = is_last || (is_as_read && digest.is_some_and(|digest| self.missing.contains(&digest)));
        Ok(Candidate { neighbour: neighbour.clone(), input, survey, was_seen, is_last })
    }

    async fn read_one(&mut self, neighbour: &Neighbour, input: Arc<FileInput>) -> Result<()> {
        match read_file(self.run, Arc::clone(&input)).await {
            Err(error) if error.code() == "read" => self.report(neighbour, &error).await?,
            result => result?,
        }
        if input.state.committed_bytes.load(SeqCst) > 0 {
            let [path, rotated] = [&self.path, &neighbour.path].map(|path| path.display());
            self.warn(format!("{path} was rotated since it was last read, so what was new in {rotated} was read too"));
        }
        Ok(())
    }

    fn name_unread(&mut self, neighbour: &Neighbour) {
        let [path, other] = [&self.path, &neighbour.path].map(|path| path.display());
        self.warn(format!(
            "{other} may once have been {path}, but nothing proves that, so it was not read with it; ingest it by \
             name if it has new records"
        ));
    }

    /// Rejects a rotated file that cannot be read. An error would keep all the later files from being read.
    async fn report(&mut self, neighbour: &Neighbour, error: &Error) -> Result<()> {
        self.done.push((neighbour.look, false));
        let cause = format!("this rotated file may have records that have not been read: {error}");
        self.run.commit_lost(Reject::lost(neighbour.path.display().to_string(), "rotated", cause)).await
    }
}

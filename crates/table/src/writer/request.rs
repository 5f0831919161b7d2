//! What a caller asks of the writer.

use retide_core::Time;
use retide_core::internal::Schedule;

use super::series::Series;
use super::submission::Submission;
use crate::retract::Matches;

#[derive(Default)]
pub(crate) struct Request<'a> {
    pub submissions: &'a [Submission],
    /// Lines for the schedule. A request that has some has no submissions.
    pub schedule: Option<&'a Schedule>,
    /// Events to retract, in a request with no submissions. The writer brings them up to date.
    pub matches: Option<&'a tokio::sync::Mutex<Matches>>,
    /// A move of the watermark, after the submissions.
    pub advance: Option<Advance>,
    /// Whether more input is waiting, so that checkpoints can be rarer.
    pub has_backlog: bool,
    /// Whether it must end in a snapshot, even if that takes an empty commit.
    pub needs_snapshot: bool,
    /// The latest time that a record may have, if that does not go by the clock.
    pub latest: Option<Time>,
    /// Commits of another table, which take the place of all the above.
    pub series: Option<&'a Series>,
}

#[derive(Clone, Copy)]
pub(crate) enum Advance {
    To(Time),
    /// Move with the wall clock, if no record has come for `--quiet-after`.
    IfQuiet,
}

impl Request<'_> {
    pub fn records(&self) -> usize {
        self.submissions.iter().map(Submission::len).sum()
    }
}

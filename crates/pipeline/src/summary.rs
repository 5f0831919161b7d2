//! What a run reports while it goes, and at its end.

use std::fmt;

use retide_core::internal::Accepted;

/// Something to tell the user during a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice<'a> {
    /// One of the first few refused records: its place, the cause and the remedy.
    Refused(&'a str),
    /// Something that may not be what the user meant.
    Warning(&'a str),
    /// How far the run is.
    #[non_exhaustive]
    Progress {
        /// The records read so far.
        records: u64,
        /// The bytes read so far.
        bytes: u64,
        /// The size of the inputs, if they are all files.
        total_bytes: Option<u64>,
    },
}

impl Notice<'_> {
    #[doc(hidden)]
    pub fn progress(records: u64, bytes: u64, total_bytes: Option<u64>) -> Self {
        Self::Progress { records, bytes, total_bytes }
    }
}

/// What became of every record. The counts add up to [`Summary::read`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// They changed an event.
    pub applied: u64,
    /// They were identical puts, or repeated deletes.
    pub unchanged: u64,
    /// They lost to a revision.
    pub stale: u64,
    /// They failed a filter.
    pub filtered: u64,
    /// Refused: they would touch a final row, or name a sealed id.
    pub late: u64,
    /// Refused: they were too far ahead.
    pub future: u64,
    /// Refused: they cannot be read, or delete an id that was never seen.
    pub invalid: u64,
    /// The rows, or versions of a changelog, that came out.
    pub written: u64,
    /// Whether the run was interrupted, which finalises nothing and discards an output file.
    pub interrupted: bool,
}

impl Summary {
    /// How many records were read.
    pub fn read(&self) -> u64 {
        self.applied + self.unchanged + self.stale + self.filtered + self.refused()
    }

    /// How many of them were refused.
    pub fn refused(&self) -> u64 {
        self.late + self.future + self.invalid
    }

    /// The warning for a job with `--where` or `--filter`, if nothing came of its records because of that.
    #[doc(hidden)]
    pub fn filter_warning(&self, job: &crate::Job) -> Option<String> {
        let has_any_passed = self.applied + self.unchanged + self.stale + self.late + self.future > 0;
        if self.filtered == 0 || has_any_passed {
            return None;
        }
        let (flags, advice) = match (&job.filter[..], &job.filter_expressions[..]) {
            ([], []) => return None,
            (_, []) => ("--where", "check its values, as in --where paid=true or --where plan!=free"),
            ([], _) => ("--filter", "check its values"),
            _ => ("--where and --filter", "check their values"),
        };
        Some(match self.invalid {
            0 => format!("no record passed {flags}; {advice}"),
            _ => format!("no record passed {flags}, unless it was among the invalid ones"),
        })
    }

    /// Adds what became of the records of `other`.
    #[doc(hidden)]
    pub fn add_counts(&mut self, other: &Self) {
        let &Self { applied, unchanged, stale, filtered, late, future, invalid, .. } = other;
        self.add_accepted(Accepted { applied, unchanged, stale, filtered });
        self.late += late;
        self.future += future;
        self.invalid += invalid;
    }

    /// Adds the counts of the records that an operator accepted.
    #[doc(hidden)]
    pub fn add_accepted(&mut self, accepted: Accepted) {
        self.applied += accepted.applied;
        self.unchanged += accepted.unchanged;
        self.stale += accepted.stale;
        self.filtered += accepted.filtered;
    }
}

/// The line that adds up.
impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { applied, unchanged, stale, filtered, late, future, invalid, .. } = self;
        write!(
            f,
            "read {} = applied {applied} + unchanged {unchanged} + stale {stale} + filtered {filtered}",
            self.read()
        )?;
        write!(f, " + late {late} + future {future} + invalid {invalid}")
    }
}

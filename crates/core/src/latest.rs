//! The latest-state rule: which of two changes to one thing wins, whatever order they arrive in.
//!
//! ```
//! use retide_core::latest::{Kind, Status, decide};
//!
//! // A delete at revision 7 arrived first, so the delayed write at revision 6 loses.
//! assert_eq!(decide(Some((Kind::Terminal, 7)), (Kind::Upsert, 6)), Status::BlockedByTerminal);
//! ```

/// What a change says about its subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// It has this value.
    Upsert,
    /// It has ended.
    Terminal,
}

/// What becomes of an incoming change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// It is newer, or ends a value of its own time, and takes effect.
    Applied,
    /// It is a value of the same time as the stored one, and replaces it.
    Refreshed,
    /// It is older than the stored value.
    Stale,
    /// It is no newer than the stored ending.
    BlockedByTerminal,
}

impl Status {
    /// Whether the incoming change takes the place of the stored one.
    pub fn is_changed(self) -> bool {
        matches!(self, Self::Applied | Self::Refreshed)
    }
}

/// Judges `incoming` against `stored`. Each is a kind with its time or revision.
pub fn decide<T: Ord>(stored: Option<(Kind, T)>, incoming: (Kind, T)) -> Status {
    match (stored, incoming) {
        (Some((Kind::Terminal, held)), (_, time)) if time <= held => Status::BlockedByTerminal,
        (Some((Kind::Upsert, held)), (_, time)) if time < held => Status::Stale,
        (Some((Kind::Upsert, held)), (Kind::Upsert, time)) if time == held => Status::Refreshed,
        _ => Status::Applied,
    }
}

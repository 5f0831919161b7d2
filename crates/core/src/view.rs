//! The consumer's side of the changelog.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Delta, Error, Outcome, Phase, Row, RowId, Time};

/// The rows that a changelog folds to. It checks every outcome, so it never silently drifts from its source.
///
/// ```
/// use retide_core::{Config, Engine, Event, View, Window};
///
/// let mut engine = Engine::new(Config::new(Window::session(10)))?;
/// let mut view = View::new();
/// view.apply(&engine.put(Event::at(0).id("a"))?)?;
/// let _lost = engine.put(Event::at(5).id("b"))?;
/// let error = view.apply(&engine.put(Event::at(7).id("c"))?).unwrap_err();
/// assert_eq!(error.code(), "version-gap");
/// # Ok::<(), retide_core::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct View {
    rows: BTreeMap<RowId, Row>,
    version: u64,
    watermark: Option<Time>,
    /// The deltas of the last outcome, to recognise that outcome if it is delivered again.
    last_deltas: Option<Vec<Delta>>,
}

impl View {
    /// An empty view, which expects version 1.
    pub fn new() -> Self {
        Self::default()
    }

    /// A view that already holds `rows`, and expects the version after `version`.
    pub fn from_rows(
        rows: impl IntoIterator<Item = Row>,
        version: u64,
        watermark: Option<Time>,
    ) -> Result<Self, Error> {
        let mut view = Self { version, watermark, ..Self::default() };
        for row in rows {
            if let Some(twin) = view.rows.insert(row.id(), row) {
                return Err(Error::new("repeated-row", format!("row {} occurs twice", twin.id())));
            }
        }
        Ok(view)
    }

    /// Applies one outcome whole, or fails and stays as it was. The last outcome, delivered again, is a no-op.
    ///
    /// The error's [code](Error::code) is `version-gap`, `watermark-backwards`, `stale-before`,
    /// `final-changed`, `identity-changed`, `repeated-row` or `malformed-delta`.
    pub fn apply(&mut self, outcome: &Outcome) -> Result<(), Error> {
        if (outcome.version, outcome.watermark) == (self.version, self.watermark)
            && self.last_deltas.as_ref() == Some(&outcome.deltas)
        {
            return Ok(());
        }
        if self.version.checked_add(1) != Some(outcome.version) {
            let message = format!("version {} follows version {}", outcome.version, self.version);
            return Err(Error::new("version-gap", message));
        }
        if outcome.watermark < self.watermark {
            return Err(Error::new("watermark-backwards", "the watermark goes back"));
        }
        let mut seen = BTreeSet::new();
        for delta in &outcome.deltas {
            let id = self.check(delta)?;
            if let Some(id) = seen.replace(id) {
                return Err(Error::new("repeated-row", format!("row {id} occurs twice in one version")));
            }
        }
        for delta in &outcome.deltas {
            match (&delta.before, &delta.after) {
                (_, Some(after)) => self.rows.insert(after.id(), after.clone()),
                (before, None) => before.as_ref().and_then(|before| self.rows.remove(&before.id())),
            };
        }
        self.version = outcome.version;
        self.watermark = outcome.watermark;
        self.last_deltas = Some(outcome.deltas.clone());
        Ok(())
    }

    fn check(&self, delta: &Delta) -> Result<RowId, Error> {
        let Some(id) = delta.before.as_ref().or(delta.after.as_ref()).map(Row::id) else {
            return Err(Error::new("malformed-delta", "a delta has neither a before nor an after"));
        };
        let held = self.rows.get(&id);
        let (code, fault) = if id.start >= id.end {
            ("malformed-delta", "does not end after its start")
        } else if delta.after.as_ref().is_some_and(|after| after.id() != id) {
            ("identity-changed", "has another identity in its after-image")
        } else if held.is_some_and(|row| row.phase == Phase::Final) {
            ("final-changed", "is final, and was altered")
        } else if held != delta.before.as_ref() {
            match (held, &delta.before) {
                (None, _) => ("stale-before", "has a before-image, but does not exist"),
                (_, None) => ("stale-before", "exists already, but has no before-image"),
                _ => ("stale-before", "has a before-image that is not the row as it stands"),
            }
        } else {
            return Ok(id);
        };
        Err(Error::new(code, format!("row {id} {fault}")).about(id))
    }

    /// Every row, sorted by identity.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &Row> {
        self.rows.values()
    }

    /// The row with this identity.
    pub fn get(&self, id: &RowId) -> Option<&Row> {
        self.rows.get(id)
    }

    /// The version of the last outcome applied.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The watermark of the last outcome applied.
    pub fn watermark(&self) -> Option<Time> {
        self.watermark
    }
}

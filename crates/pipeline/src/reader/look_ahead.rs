//! Decides a column's format by later values, when the first value has two readings.

use std::sync::atomic::{AtomicBool, Ordering};

use retide_formats::internal::{Ambiguity, ColumnFormats, Data, Parsed, Reader};

use crate::plan::Plan;

/// The inputs that can be read a second time.
pub(crate) struct LookAhead<'a> {
    /// Opens them anew, in the order in which to search them.
    pub inputs: &'a dyn Fn() -> Vec<Data>,
    /// Ends the search.
    pub interrupt: Option<&'a AtomicBool>,
}

impl LookAhead<'_> {
    /// Reads until a value settles `ambiguity`, and returns the formats with that decision.
    pub(super) fn search(&self, plan: &Plan, ambiguity: &Ambiguity, so_far: &ColumnFormats) -> Option<ColumnFormats> {
        let mut reader = Reader::new((self.inputs)(), plan.spec.wanted.clone(), plan.read.clone());
        let mut parsed = Parsed::new(&plan.layout);
        let mut formats = so_far.clone();
        while !self.interrupt.is_some_and(|interrupt| interrupt.load(Ordering::SeqCst)) {
            // The main pass reports the error if it gets this far.
            let chunk = reader.next(Vec::new()).inspect_err(|error| tracing::debug!(%error, "looking ahead stopped"));
            parsed.fill(&chunk.ok()??, &plan.spec, &formats, Some(ambiguity));
            if formats.settle(ambiguity, &parsed.formats) {
                return Some(formats);
            }
        }
        None
    }
}

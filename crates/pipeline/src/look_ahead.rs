//! Settles a value that has two readings by the values after it.

use std::sync::atomic::{AtomicBool, Ordering};

use retide_core::internal::Layout;
use retide_formats::internal::{Ambiguity, Parsed, Reader, Source, Spellings};

use crate::plan::Plan;

/// What reading ahead needs.
pub(crate) struct LookAhead<'a> {
    /// How to read.
    pub plan: &'a Plan,
    /// What to read into.
    pub layout: &'a Layout,
    /// Ends the search.
    pub interrupt: &'a AtomicBool,
}

impl LookAhead<'_> {
    /// Calls `parse` again while `parsed` has an ambiguity that the `inputs` settle. `spellings` ends as the chunk does.
    pub fn settle(
        &self,
        inputs: impl Fn() -> Vec<Source>,
        spellings: &mut Spellings,
        parsed: &mut Parsed,
        parse: impl Fn(&Spellings, &mut Parsed),
    ) {
        while let Some(ambiguity) = &parsed.ambiguity
            && let Some(settled) =
                self.search(inputs(), ambiguity, &parsed.spellings).or_else(|| ambiguity.likely.clone())
            && spellings.settle(ambiguity, &settled)
        {
            parse(spellings, parsed);
        }
        spellings.clone_from(&parsed.spellings);
    }

    fn search(&self, inputs: Vec<Source>, ambiguity: &Ambiguity, so_far: &Spellings) -> Option<Spellings> {
        let mut reader = Reader::new(inputs, self.plan.spec.wanted.clone(), self.plan.read.clone());
        let (mut parsed, mut spellings) = (Parsed::new(self.layout), so_far.clone());
        while !self.interrupt.load(Ordering::SeqCst) {
            parsed.fill(&reader.next(Vec::new()).ok()??, &self.plan.spec, &spellings, Some(ambiguity));
            if spellings.settle(ambiguity, &parsed.spellings) {
                return Some(spellings);
            }
        }
        None
    }
}

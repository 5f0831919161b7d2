//! Parses one input on one thread, for callers that take a chunk at a time.

use std::sync::atomic::AtomicBool;

use retide_core::internal::Layout;
use retide_formats::internal::{Chunk, Parsed, Source, Spellings};

use crate::look_ahead::LookAhead;
use crate::plan::Plan;

/// How far an input has been parsed.
pub struct InOrder {
    /// What has been decided about its columns.
    pub spellings: Spellings,
    lines: Option<u64>,
}

impl InOrder {
    /// At the start.
    pub fn new(plan: &Plan) -> Self {
        Self { spellings: plan.spellings.clone(), lines: None }
    }

    /// The next chunk parsed, and the number of lines before it. `again` gives the input anew, where that can be done.
    pub fn parse(
        &mut self,
        plan: &Plan,
        layout: &Layout,
        chunk: &Chunk,
        again: impl Fn() -> Vec<Source>,
    ) -> (Parsed, u64) {
        let (mut parsed, lines_before) = (Parsed::new(layout), self.lines.unwrap_or(chunk.input.lines_skipped));
        let parse = |spellings: &Spellings, parsed: &mut Parsed| parsed.fill(chunk, &plan.spec, spellings, None);
        parse(&self.spellings, &mut parsed);
        LookAhead { plan, layout, interrupt: &AtomicBool::new(false) }.settle(
            again,
            &mut self.spellings,
            &mut parsed,
            parse,
        );
        self.lines = Some(lines_before + u64::from(parsed.lines));
        (parsed, lines_before)
    }
}

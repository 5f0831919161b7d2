//! Notices when the inputs of one table disagree on the decimal mark.
//!
//! Each input decides its own marks, so `1.234` is a little over one in an input that has points, and over a thousand
//! in one that has commas. The table remembers the first mark that each field came with.

use retide_formats::internal::{NumberStyle, Parsed};
use xxhash_rust::xxh3::xxh3_128;

use crate::commit::MetadataKey;
use crate::format::v2::positions::{self, KeptFormats};
use crate::writer::{RecordSlice, Submission};
use crate::{InputOptions, Result, Table};

/// For each field that is read as a number, whether it has a decimal comma, if that is known.
pub(crate) type DecimalCommas = Vec<Option<bool>>;

/// A field that an input has read with another mark than the table's first.
pub(crate) struct Disagreement {
    pub message: String,
    /// Whether the point was only assumed: each number could as well have been written with the table's comma.
    pub is_ambiguous: bool,
}

fn mark_of(marks: &[Option<bool>], input: usize) -> Option<bool> {
    marks.get(input).copied().flatten()
}

/// The key under which a table's marks are stored.
pub(crate) fn marks_key() -> MetadataKey {
    xxh3_128(b"decimal marks").to_le_bytes()
}

impl Submission {
    /// The marks that its input had decided by its end.
    pub(crate) fn decimal_commas(&self) -> Option<DecimalCommas> {
        Some(KeptFormats::of(&self.slices.last()?.slice.chunk.parsed.formats).decimal_commas)
    }
}

impl Table {
    /// Compares the marks that a submission has decided, beyond those `decided_before`, with the table's. It adds the
    /// marks that are new to the table to the submission, to be stored with it.
    pub(crate) async fn compare_decimal_marks(
        &self,
        submission: &mut Submission,
        options: &InputOptions,
        decided_before: &[Option<bool>],
    ) -> Result<Vec<Disagreement>> {
        let Some(marks) = submission.decimal_commas().filter(|_| self.job().decimal.is_none()) else {
            return Ok(Vec::new());
        };
        let is_new = |input: &usize| marks[*input].is_some() && mark_of(decided_before, *input).is_none();
        let decided: Vec<usize> = (0..marks.len()).filter(is_new).collect();
        let lacks_some = |known: &DecimalCommas| decided.iter().any(|input| mark_of(known, *input).is_none());

        // A mark never changes once it is stored, so most posts need not ask the store.
        let key = marks_key();
        let mut known = self.0.decimal_commas.lock().clone();
        if lacks_some(&known) {
            let ((), stored) = self.decode_metadata(self.metadata(&[key]).await?.as_ref())?;
            known = stored.unwrap_or_default();
            self.0.decimal_commas.lock().clone_from(&known);
        }
        if lacks_some(&known) {
            let merged: DecimalCommas = (0..marks.len()).map(|input| mark_of(&known, input).or(marks[input])).collect();
            submission.metadata.push((key, positions::encode(&(), &merged)));
        }
        let disagrees = |input: &usize| mark_of(&known, *input).is_some_and(|first| Some(first) != marks[*input]);
        let inputs = decided.iter().copied().filter(disagrees).filter(|_| options.decimal.is_none());
        let mut disagreements = Vec::new();
        for input in inputs {
            let mut slices = submission.slices.iter().map(|encoded| &encoded.slice);
            if let Some(deciding) = slices.find(|slice| slice.chunk.parsed.formats.numbers[input].is_some()) {
                disagreements.push(self.disagreement(deciding, options, input)?);
            }
        }
        Ok(disagreements)
    }

    fn disagreement(&self, slice: &RecordSlice, options: &InputOptions, input: usize) -> Result<Disagreement> {
        let plan = self.0.compiled.plan_for(options)?;
        let chunk = &slice.chunk;
        let has_points = chunk.parsed.formats.numbers[input] == Some(NumberStyle::Point);
        let is_ambiguous = has_points && {
            let mut formats = chunk.parsed.formats.clone();
            formats.numbers[input] = Some(NumberStyle::Comma);
            let mut with_commas = Parsed::new(&plan.layout);
            with_commas.fill(&chunk.raw, &plan.spec, &formats, None);
            with_commas.rejected.len() <= chunk.parsed.rejected.len()
        };
        let (here, before) = if has_points { ("point", "comma") } else { ("comma", "point") };
        let field = plan.spec.number_slots().nth(input).map_or("", |slot| plan.spec.name(slot));
        let message = format!(
            "{}: {field:?} reads as having a decimal {here}, but it first came to this table with a decimal {before}, \
             and 1.234 differs a thousandfold between the two; pass --decimal point or --decimal comma",
            chunk.input_name()
        );
        Ok(Disagreement { message, is_ambiguous })
    }
}

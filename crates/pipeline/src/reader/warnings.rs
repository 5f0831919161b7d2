//! Gives each warning about the input once, including those that take several chunks to show.

use std::collections::BTreeSet;

use retide_formats::internal::quoted;

use super::ParsedChunk;

const REPEATED_TIME_REMEDY: &str = "write times with their offset, or in UTC";

/// Finds the warnings in each chunk that have not been given yet. It must see the chunks in order.
#[derive(Default)]
pub(crate) struct Warnings {
    /// Whether the input may never end, so that no warning can wait for that.
    is_live: bool,
    /// The number of the input that it is in.
    input: Option<usize>,
    /// The kinds of warning that have been given.
    given: BTreeSet<&'static str>,
    /// The database table of the first change event.
    first_table: Option<String>,
    /// How many records had a local time that a clock change repeats, and the location of the first.
    repeated_times: Option<(u64, String)>,
}

impl Warnings {
    pub fn new(is_live: bool) -> Self {
        Self { is_live, ..Self::default() }
    }

    /// The chunk's warnings that are new, up to and including its line number `last_line`.
    pub fn of_chunk(&mut self, chunk: &ParsedChunk, last_line: u32) -> Vec<String> {
        let input = &chunk.raw.input;
        let is_new_input = self.input.replace(input.index) != Some(input.index);
        let mut warnings = if is_new_input { input.warnings.clone() } else { Vec::new() };
        warnings.extend(chunk.parsed.warnings_of(&chunk.raw, chunk.lines_before, last_line, &mut self.given));
        warnings.extend(self.of_tables(chunk));
        warnings.extend(self.count_repeated_times(chunk));
        warnings
    }

    fn of_tables(&mut self, chunk: &ParsedChunk) -> Option<String> {
        let (own_first, _) = chunk.parsed.tables.first()?;
        let first = self.first_table.get_or_insert_with(|| own_first.clone());
        let (other, place) = chunk.parsed.tables.iter().find(|(table, _)| table != first)?;
        self.given.insert("tables").then(|| {
            format!(
                "{}: this change is to the table {}, and earlier ones are to {}, so their ids may collide; \
                 choose one with --where source.table=NAME, and likewise source.schema or source.db",
                chunk.location(*place),
                quoted(other),
                quoted(first),
            )
        })
    }

    fn count_repeated_times(&mut self, chunk: &ParsedChunk) -> Option<String> {
        let (count, place) = chunk.parsed.repeated_times?;
        let (total, first) = self.repeated_times.get_or_insert_with(|| (0, chunk.location(place)));
        *total += count;
        (self.is_live && *total == count).then(|| {
            format!(
                "{first}: a clock change repeats this local time, and it is read as the first; {REPEATED_TIME_REMEDY}"
            )
        })
    }

    /// The warning that had to wait for the end of the input.
    pub fn at_end(&mut self) -> Option<String> {
        let (count, first) = self.repeated_times.take()?;
        let subject =
            if count == 1 { "1 record has".into() } else { format!("{count} records, from this one on, have") };
        let cause = "a local time that a clock change repeats, which is read as its first occurrence";
        Some(format!("{first}: {subject} {cause}; {REPEATED_TIME_REMEDY}"))
    }
}

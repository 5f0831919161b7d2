//! What an expression gives for one record.

use super::Source;
use crate::read::Cell;

/// A number is a [`Cell::Integer`] or a [`Cell::Decimal`], and text is a [`Cell::Text`]. Only a field as it was read
/// can be another cell. The lack of a value is always [`Cell::Null`].
#[derive(Clone, Copy, Debug)]
pub(in crate::read) enum Value<'a> {
    Cell(Cell<'a>),
    Boolean(bool),
    Failed(&'a Failure<'a>),
}

pub(super) const NULL: Value<'static> = Value::Cell(Cell::Null);

/// Why there is no value.
#[derive(Clone, Copy, Debug)]
pub(in crate::read) struct Failure<'a> {
    /// The field or the column at fault.
    pub source: Source,
    /// What it held, if it is at fault for that.
    pub cell: Cell<'a>,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::read) enum Cause {
    /// The operand of this number is no number, needs a decimal mark that is not decided, or needs a warning.
    Operand(usize),
    NotText,
    NotBoolean,
    NotComparable,
    EmptyIdPart,
    Overflow,
    NotWhole,
    TooMuchText,
}

impl Failure<'_> {
    /// The stable code of a record that is refused for it.
    pub fn reason(&self) -> &'static str {
        match self.cause {
            Cause::Operand(_) | Cause::Overflow | Cause::NotWhole => "bad-number",
            Cause::NotText | Cause::NotBoolean | Cause::NotComparable => "bad-value",
            Cause::EmptyIdPart => "missing-id",
            Cause::TooMuchText => "too-long",
        }
    }

    /// The cause and the remedy, given the name of its source.
    pub fn message(&self, name: &str) -> String {
        let of_result = |cause: &str| format!("{} cannot be computed: {cause}", crate::text::quoted(name));
        match self.cause {
            Cause::Operand(_) => self.cell.complaint(name, "which is not a number"),
            Cause::NotText => self.cell.complaint(name, ""),
            Cause::NotBoolean => self.cell.complaint(name, "which is not true or false"),
            Cause::NotComparable => self.cell.complaint(name, "and what it is compared with is of another kind"),
            Cause::EmptyIdPart => self.cell.complaint(name, "") + ", and --id needs it in every record",
            Cause::Overflow => of_result("a result must be under 10^20"),
            Cause::NotWhole => of_result("a position, a length or a count of digits must be a whole number"),
            Cause::TooMuchText => of_result("the expressions may make at most 1 MiB of text for one record"),
        }
    }
}

impl<'a> Value<'a> {
    /// A field as it was read. CSV writes no value as nothing.
    #[inline(always)]
    pub(super) fn of_field(cell: Cell<'a>) -> Self {
        if matches!(cell, Cell::Missing | Cell::Loose("")) { NULL } else { Self::Cell(cell) }
    }

    #[inline(always)]
    pub(super) fn text(text: &'a str) -> Self {
        Self::Cell(Cell::Text(text))
    }

    #[inline(always)]
    pub(super) fn is_null(&self) -> bool {
        matches!(self, Self::Cell(Cell::Null))
    }

    /// The result of a function that cannot use these arguments, since one of them is a failure or null.
    #[inline]
    pub(super) fn failure_or_null(arguments: &[Self]) -> Self {
        arguments.iter().copied().find(|argument| matches!(argument, Self::Failed(_))).unwrap_or(NULL)
    }

    /// The value as a field. A failure is [`Cell::Nested`], which no fast path takes.
    #[inline(always)]
    pub fn cell(&self) -> Cell<'a> {
        match *self {
            Self::Cell(cell) => cell,
            Self::Boolean(true) => Cell::Text("true"),
            Self::Boolean(false) => Cell::Text("false"),
            Self::Failed(_) => Cell::Nested,
        }
    }
}

/// Reads a field as a condition, with the spellings that DuckDB takes.
pub(super) fn read_boolean(cell: &Cell<'_>) -> Option<bool> {
    let text = cell.text()?;
    let is_among = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
    if is_among(["true", "t", "yes", "y"]) {
        Some(true)
    } else if is_among(["false", "f", "no", "n"]) {
        Some(false)
    } else {
        let (number, _) = retide_core::internal::read_decimal(text.trim().as_bytes()).ok()?;
        Some(number != retide_core::Decimal::ZERO)
    }
}

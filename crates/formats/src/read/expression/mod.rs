//! Computed fields and filters.
//!
//! A job's expressions are compiled into one [`Program`], which is a list of *columns*. A column is a computed field,
//! one condition of a filter, or a part of an expression that is needed twice or must be named in a message. It may
//! read the record's fields and the columns before it.
//!
//! Every column is evaluated for every record. What cannot be computed becomes a [`Failure`], which is a value that
//! spreads as a null does. So a failure refuses a record only if the job needs that value of it: not in a branch of
//! `case` that is not taken, in a record that a filter drops, or in a retraction.
//!
//! An *operand* is a field or a column whose text is read as a number. Each has a decimal mark of its own, as a measure
//! has. The evaluator never decides one. It fails, and the record builder then decides the mark and tries again.

// Without the parser, a program can hold nothing but an id of several fields.
#![cfg_attr(not(feature = "expressions"), allow(dead_code))]

mod compare;
#[cfg(feature = "expressions")]
mod compile;
mod evaluate;
mod load;
mod number;
#[cfg(feature = "expressions")]
mod pattern;
#[cfg(feature = "expressions")]
mod record_filter;
#[cfg(feature = "expressions")]
mod syntax;
mod text;
mod value;

use std::collections::BTreeSet;

use compare::{Side, Test};
pub(super) use evaluate::Columns;
pub(super) use load::{Reading, Records};
use number::Arithmetic;
#[cfg(feature = "expressions")]
pub use record_filter::RecordFilter;
pub(super) use value::{Cause, Failure, Value};

use super::Wanted;
use crate::Error;

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    /// The wanted field in this slot.
    Field(usize),
    /// The program's column of this number.
    Column(usize),
}

/// What is known of an expression's values before any record is read. Any of them may also be null, or a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Null,
    Number,
    Text,
    Boolean,
    /// Whatever a record's field holds.
    Any,
}

#[derive(Clone, Debug)]
enum Operation {
    Constant(Value<'static>),
    Literal(Box<str>),
    Load(Source),
    /// The operand of this number, as a number.
    LoadNumber(usize),
    LoadText(Source),
    LoadBoolean(Source),
    /// Makes `NA` and the other words for no value null.
    NullIfMissing,

    Arithmetic(Arithmetic),
    Abs,
    Ceil,
    Floor,
    Round,

    /// Compares two values of one kind.
    Compare(Test),
    /// Compares two values, of which at least one may be of any kind.
    CompareAny(Test, [Side; 2]),
    /// Whether a text is among these, which are sorted.
    OneOf(Vec<Box<str>>),
    /// The argument that passes the test against all others. There is a side for each, if they may be of any kind.
    Extreme(Test, Vec<Side>),
    IsNull,
    Not,
    And,
    Or,
    /// The arguments are each condition and its result, and then the result for `else`.
    Case,
    Coalesce,

    Concatenate,
    Lower,
    Upper,
    Trim {
        start: bool,
        end: bool,
    },
    Substring,
    SplitPart,
    #[cfg(feature = "expressions")]
    Matches(regex::Regex),
    /// The group of this number in the first match.
    #[cfg(feature = "expressions")]
    Extract(regex::Regex, usize),
    /// The wanted field `whole`, or else an id of these parts.
    Tuple {
        whole: usize,
        parts: Vec<Source>,
    },
}

#[derive(Clone, Debug)]
struct Node {
    operation: Operation,
    arguments: Vec<Node>,
}

impl Node {
    fn leaf(operation: Operation) -> Self {
        Self { operation, arguments: Vec::new() }
    }

    /// How many columns of values it takes to evaluate, with its result.
    fn width(&self) -> usize {
        self.arguments.iter().enumerate().map(|(before, argument)| before + argument.width()).max().unwrap_or(1)
    }
}

#[derive(Clone, Debug)]
struct Column {
    /// A computed field's name, or else the expression.
    name: String,
    is_field: bool,
    node: Node,
    kind: Kind,
}

/// The computed fields and the filters of a job.
///
/// A column's *slot* comes after those of all wanted fields, so it is known only once those are.
#[derive(Clone, Debug, Default)]
pub struct Program {
    columns: Vec<Column>,
    /// The columns that must all be true of a put.
    conditions: Vec<usize>,
    operands: Vec<Source>,
    /// How many columns of values it takes to evaluate.
    width: usize,
}

impl Program {
    /// Compiles the arguments of `--field` and `--filter`, and adds the fields that they read to `wanted`.
    pub fn new(fields: &[String], filters: &[String], wanted: &mut Wanted) -> Result<Self, Error> {
        if fields.is_empty() && filters.is_empty() {
            return Ok(Self::default());
        }
        #[cfg(feature = "expressions")]
        return compile::compile(fields, filters, wanted);
        #[cfg(not(feature = "expressions"))]
        {
            let _ = wanted;
            Err(Error::new("usage", "this build lacks the expressions feature, which --field and --filter need"))
        }
    }

    /// Computes the id `name` from several fields, unless the record has a field of that very name.
    ///
    /// It must come after all other fields are wanted.
    pub fn add_tuple(&mut self, name: &str, parts: &[&str], wanted: &mut Wanted) {
        let whole = wanted.slot(name);
        let first_new = wanted.names.len();
        let parts = parts.iter().map(|part| self.source(part, wanted)).collect();
        wanted.tuple = Some(super::TupleFields { whole, only_parts: first_new..wanted.names.len() });
        let node = Node::leaf(Operation::Tuple { whole, parts });
        self.push(Column { name: name.into(), is_field: true, node, kind: Kind::Any });
    }

    fn push(&mut self, column: Column) -> usize {
        self.width = self.width.max(self.columns.len() + column.node.width());
        self.columns.push(column);
        self.columns.len() - 1
    }

    fn column_named(&self, name: &str) -> Option<usize> {
        self.columns.iter().rposition(|column| column.is_field && column.name == name)
    }

    fn source(&self, name: &str, wanted: &mut Wanted) -> Source {
        self.column_named(name).map_or_else(|| Source::Field(wanted.slot(name)), Source::Column)
    }

    /// Whether it computes nothing.
    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    /// Whether it has a filter.
    pub fn has_filter(&self) -> bool {
        !self.conditions.is_empty()
    }

    /// The names of the fields that it computes.
    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().filter(|column| column.is_field).map(|column| &*column.name)
    }

    /// Whether it computes a field of this name.
    pub fn computes(&self, name: &str) -> bool {
        self.column_named(name).is_some()
    }

    /// The slot of a computed field, or else of a field of the record, which is added to `wanted` if it is new.
    pub fn slot(&self, name: &str, wanted: &mut Wanted) -> usize {
        self.source(name, wanted).slot(wanted)
    }

    /// The name of the field or the column in a slot.
    pub fn name<'a>(&'a self, slot: usize, wanted: &'a Wanted) -> &'a str {
        slot.checked_sub(wanted.names.len()).map_or_else(|| &wanted.names[slot], |column| &self.columns[column].name)
    }

    /// The slots of its operands.
    pub fn operands<'a>(&'a self, wanted: &'a Wanted) -> impl ExactSizeIterator<Item = usize> + 'a {
        self.operands.iter().map(|operand| operand.slot(wanted))
    }

    /// The slots of its conditions.
    pub(super) fn conditions<'a>(&'a self, wanted: &'a Wanted) -> impl Iterator<Item = usize> + 'a {
        self.conditions.iter().map(|column| Source::Column(*column).slot(wanted))
    }

    /// Whether a slot is that of a column which holds only numbers.
    pub(super) fn is_number(&self, slot: usize, wanted: &Wanted) -> bool {
        slot.checked_sub(wanted.names.len()).is_some_and(|column| self.columns[column].kind == Kind::Number)
    }

    /// The wanted fields that the values in these slots are, or are computed from.
    pub fn fields_behind(&self, slots: impl IntoIterator<Item = usize>, wanted: &Wanted) -> Vec<usize> {
        let mut reached: BTreeSet<usize> = slots.into_iter().collect();
        // A column reads only what comes before it, so one pass from the last finds everything.
        for (number, column) in self.columns.iter().enumerate().rev() {
            if reached.remove(&Source::Column(number).slot(wanted)) {
                self.visit_sources(&column.node, &mut |source| _ = reached.insert(source.slot(wanted)));
            }
        }
        reached.into_iter().collect()
    }

    fn visit_sources(&self, node: &Node, visit: &mut impl FnMut(Source)) {
        match &node.operation {
            Operation::Load(source) | Operation::LoadText(source) | Operation::LoadBoolean(source) => visit(*source),
            Operation::LoadNumber(operand) => visit(self.operands[*operand]),
            Operation::Tuple { whole, parts } => {
                parts.iter().copied().chain([Source::Field(*whole)]).for_each(&mut *visit)
            }
            _ => {}
        }
        for argument in &node.arguments {
            self.visit_sources(argument, visit);
        }
    }
}

impl Source {
    pub fn slot(self, wanted: &Wanted) -> usize {
        match self {
            Self::Field(slot) => slot,
            Self::Column(number) => wanted.names.len() + number,
        }
    }
}

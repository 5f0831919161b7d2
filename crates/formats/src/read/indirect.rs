//! Fields that are not among a record's own: those in JSON inside a cell, and those in the names of Hive's folders.

use std::ops::ControlFlow;
use std::path::Path;

use super::header::{Location, locate};
use super::json_full::{Found, Paths};
use super::sniff::Sniffed;
use super::{Cell, ChangedTable, Dialect, Fault, Hint, Place, Visitor, Wanted, is_missing};
use crate::text::{loosely, quoted};

/// The folder's name that stands for a null.
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// A folder named `name=value`, whose value is that of every record in it.
#[derive(Debug)]
pub(super) struct Partition {
    pub name: String,
    pub value: String,
}

impl Partition {
    /// The partitions that a file is in, from the innermost.
    pub fn all_above(file: &Path) -> Vec<Self> {
        let decoded = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let folders = file.parent().into_iter().flatten().rev();
        let pairs = folders.filter_map(|folder| folder.to_str()?.split_once('='));
        let value_of = |text| if text == HIVE_NULL { String::new() } else { decoded(text) };
        pairs.map(|(name, value)| Self { name: decoded(name), value: value_of(value) }).collect()
    }

    /// The wanted fields that these partitions have.
    pub fn slots(partitions: &[Self], wanted: &Wanted) -> Vec<usize> {
        let is_partition = |slot: &usize| partitions.iter().any(|partition| partition.is_named(&wanted.names[*slot]));
        (0..wanted.names.len()).filter(is_partition).collect()
    }

    pub fn is_named(&self, name: &str) -> bool {
        loosely(&self.name) == loosely(name)
    }
}

/// Where the value of a wanted field comes from.
#[derive(Debug)]
enum Origin {
    Cell,
    /// The cell is that of `column`, and holds a JSON object in which `path` leads to the value.
    JsonInCell {
        column: String,
        path: Paths,
    },
    /// The cell, or this value of a partition if the record has no such field.
    Folder(String),
}

/// One for each wanted field.
#[derive(Debug)]
pub(super) struct Indirect(Vec<Origin>);

impl Indirect {
    /// `None` if every wanted field is a cell as it stands.
    pub fn new(wanted: &Wanted, input: &Sniffed, partitions: &[Partition]) -> Option<Self> {
        let origin = |(slot, name): (usize, &String)| {
            let is_json = match &input.dialect {
                Dialect::Json(_) | Dialect::Debezium(_) => true,
                #[cfg(feature = "parquet")]
                Dialect::Columns(columns) if columns.paths[slot].map_key.is_some() => return Origin::Cell,
                Dialect::JsonColumns(columns) if columns.is_in_map(slot) => return Origin::Cell,
                _ => false,
            };
            // Each record of JSON has fields of its own, so those of the first say nothing of the others.
            match if is_json { Location::Absent } else { locate(name, &input.fields) } {
                Location::Columns(_) => Origin::Cell,
                Location::Inside(column, path) => {
                    let numbers = if wanted.numbers.contains(&slot) { vec![0] } else { Vec::new() };
                    let path = Paths::new(vec![path.into()]).with_nan_in(numbers);
                    Origin::JsonInCell { column: input.fields[column].clone(), path }
                }
                Location::Absent => match partitions.iter().find(|partition| partition.is_named(name)) {
                    Some(partition) => Origin::Folder(partition.value.clone()),
                    None => Origin::Cell,
                },
            }
        };
        let origins: Vec<Origin> = wanted.names.iter().enumerate().map(origin).collect();
        origins.iter().any(|origin| !matches!(origin, Origin::Cell)).then_some(Self(origins))
    }
}

impl Origin {
    fn value<'a>(&'a self, cell: Cell<'a>) -> Result<Found<'a>, Fault> {
        match (self, cell) {
            (Self::Folder(value), Cell::Missing) => Ok(Found::Plain(Cell::Loose(value))),
            (Self::Cell | Self::Folder(_), _) | (_, Cell::Nested) => Ok(Found::Plain(cell)),
            (Self::JsonInCell { column, path }, Cell::Loose(text) | Cell::Text(text)) if !is_missing(text.trim()) => {
                let in_column =
                    |fault: Fault| Fault { message: format!("in {}, {}", quoted(column), fault.message), ..fault };
                path.read(text).map(|mut found| found.swap_remove(0)).map_err(in_column)
            }
            (Self::JsonInCell { .. }, _) => Ok(Found::Plain(Cell::Missing)),
        }
    }
}

/// Completes each record, and passes it on.
pub(super) struct Resolver<'a> {
    pub indirect: &'a Indirect,
    pub visitor: &'a mut dyn Visitor,
}

impl Resolver<'_> {
    fn resolve(
        &mut self,
        cells: &[Cell<'_>],
        place: Place,
        pass_on: impl FnOnce(&mut dyn Visitor, &[Cell<'_>]) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let values = self.indirect.0.iter().zip(cells).map(|(origin, cell)| origin.value(*cell));
        match values.collect::<Result<Vec<_>, _>>() {
            Ok(values) => return pass_on(self.visitor, &values.iter().map(Found::cell).collect::<Vec<_>>()),
            Err(fault) => self.visitor.fault(place, fault),
        }
        ControlFlow::Continue(())
    }
}

impl Visitor for Resolver<'_> {
    fn record(&mut self, cells: &[Cell<'_>], hint: Hint<'_>, place: Place) -> ControlFlow<()> {
        self.resolve(cells, place, |visitor, cells| visitor.record(cells, hint, place))
    }

    fn change(&mut self, cells: &[Cell<'_>], hint: Hint<'_>, table: ChangedTable<'_>, place: Place) -> ControlFlow<()> {
        self.resolve(cells, place, |visitor, cells| visitor.change(cells, hint, table, place))
    }

    fn fault(&mut self, place: Place, fault: Fault) {
        self.visitor.fault(place, fault);
    }

    fn notice(&mut self, place: Place) {
        self.visitor.notice(place);
    }

    fn doubt(&mut self, kind: &'static str, place: Place, message: &str) {
        self.visitor.doubt(kind, place, message);
    }
}

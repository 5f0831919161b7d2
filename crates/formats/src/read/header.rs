//! Finds a header among the first rows of a table, and the wanted fields among its columns.

use super::Wanted;
use crate::Error;
use crate::text::{loosely, missing_field, quoted};

/// How many lines, blank ones aside, may come before a header.
pub(super) const MAX_TITLE_LINES: usize = 30;

/// Where a field is in a table.
pub(super) enum Location<'a> {
    /// The columns of its name, of which there is at least one.
    Columns(Vec<usize>),
    /// The column that the start of its dotted path names, and the rest of the path.
    Inside(usize, &'a str),
    Absent,
}

/// The columns of this exact name, or else those that differ from it just in case and spacing.
fn columns_named(name: &str, columns: &[String]) -> Vec<usize> {
    let matching =
        |same: &dyn Fn(&str) -> bool| (0..columns.len()).filter(|&at| same(&columns[at])).collect::<Vec<_>>();
    let exact = matching(&|other| other == name);
    if !exact.is_empty() {
        return exact;
    }
    let loose = loosely(name);
    matching(&|other| loosely(other) == loose)
}

pub(super) fn locate<'a>(name: &'a str, columns: &[String]) -> Location<'a> {
    let whole = columns_named(name, columns);
    if !whole.is_empty() {
        return Location::Columns(whole);
    }
    for (dot, _) in name.rmatch_indices('.').filter(|(dot, _)| (1..name.len() - 1).contains(dot)) {
        if let [column] = columns_named(&name[..dot], columns)[..] {
            return Location::Inside(column, &name[dot + 1..]);
        }
    }
    Location::Absent
}

/// The column that each wanted field is, or is inside.
pub(super) fn find_columns(wanted: &Wanted, names: &[String]) -> Result<Vec<Option<usize>>, Error> {
    let is_column = |slot: usize| matches!(locate(&wanted.names[slot], names), Location::Columns(_));
    let find = |(slot, name): (usize, &String)| match locate(name, names) {
        // The parts of an id are not read beside a column that has the whole of it.
        Location::Columns(_) if !wanted.needs(slot, is_column) && wanted.needs(slot, |_| false) => Ok(None),
        // A survey of all columns has no time field, and takes what it finds.
        Location::Columns(columns) if columns.len() == 1 || wanted.time.is_none() => Ok(Some(columns[0])),
        Location::Columns(columns) => {
            let (first, second) = (columns[0] + 1, columns[1] + 1);
            let message = format!("columns {first} and {second} are both named {}; rename one", quoted(name));
            Err(Error::new("ambiguous", message))
        }
        Location::Inside(column, _) => Ok(Some(column)),
        Location::Absent if wanted.op == Some(slot) || wanted.in_folder_names.contains(&slot) => Ok(None),
        Location::Absent if wanted.may_lack_columns || wanted.optional.contains(&slot) => Ok(None),
        Location::Absent if !wanted.needs(slot, is_column) => Ok(None),
        Location::Absent => Err(Error::new("missing-field", missing_field(name, names))),
    };
    wanted.names.iter().enumerate().map(find).collect()
}

pub(super) fn names_the_time(wanted: &Wanted, names: &[String]) -> bool {
    wanted.time.is_some_and(|slot| !matches!(locate(&wanted.names[slot], names), Location::Absent))
}

/// A line above the header may name the time too, as in `Date,2026-01-05`.
pub(super) fn names_all(wanted: &Wanted, names: &[String]) -> bool {
    names_the_time(wanted, names) && !find_columns(wanted, names).is_err_and(|error| error.code() == "missing-field")
}

/// How many wanted fields are no columns, but may be inside one.
pub(super) fn count_inside(wanted: &Wanted, names: &[String]) -> usize {
    wanted.names.iter().filter(|name| matches!(locate(name, names), Location::Inside(..))).count()
}

/// The first of `rows` that names all the wanted fields. A column `Date.Time` is preferred to a title's `Date`.
pub(super) fn matching_header<'a>(wanted: &Wanted, rows: impl Iterator<Item = &'a [String]>) -> Option<usize> {
    let matching = rows.enumerate().filter(|(_, names)| names_all(wanted, names));
    matching.min_by_key(|(_, names)| count_inside(wanted, names)).map(|(at, _)| at)
}

pub(super) fn count_named(names: &[String]) -> usize {
    names.iter().filter(|name| !name.is_empty()).count()
}

/// Which of the first `rows` is the header, going by shape alone: a title has fewer fields, and rows have no more.
pub(super) fn likely_header<'a>(rows: impl Iterator<Item = &'a [String]>) -> Option<usize> {
    let widths: Vec<usize> = rows.map(count_named).collect();
    let most = widths.iter().copied().max()?;
    widths.iter().position(|width| width + 1 >= most && width * 2 > most)
}

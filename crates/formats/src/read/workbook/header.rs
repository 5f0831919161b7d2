//! Chooses the sheet to read, and finds its header by the same rules as in CSV.

use std::io;

use calamine::{Reader, SheetType, SheetVisible};

use super::cells::{Workbook, each_cell};
use crate::read::Wanted;
use crate::read::header::{MAX_TITLE_LINES, count_named, likely_header, matching_header, names_all, names_the_time};
use crate::text::quoted;

/// A name is cut to this length, which bounds the memory for rows that may be the header.
const MAX_NAME_BYTES: usize = 256;
/// In a workbook with more sheets, `--sheet` must name one.
const MAX_SEARCHED_SHEETS: usize = 256;

pub(super) struct Header {
    pub sheet: String,
    pub row: u32,
    /// By column. A column with no name has an empty one.
    pub names: Vec<String>,
}

/// `None` for a sheet with nothing in it.
fn header_of(workbook: &mut Workbook, sheet: &str, wanted: &Wanted) -> io::Result<Option<Header>> {
    let mut rows: Vec<Header> = Vec::new();
    each_cell(workbook, sheet, &mut |cell| {
        if rows.last().is_none_or(|last| last.row != cell.row) {
            if rows.len() == MAX_TITLE_LINES {
                return Ok(false);
            }
            rows.push(Header { sheet: sheet.into(), row: cell.row, names: Vec::new() });
        }
        if let Some(last) = rows.last_mut() {
            let name = cell.text.trim();
            last.names.resize(cell.column, String::new());
            last.names.push(name[..name.floor_char_boundary(MAX_NAME_BYTES)].into());
        }
        Ok(true)
    })?;
    let found = matching_header(wanted, rows.iter().map(|row| &row.names[..]))
        .or_else(|| rows.iter().rposition(|row| names_the_time(wanted, &row.names)))
        .or_else(|| likely_header(rows.iter().map(|row| &row.names[..])));
    Ok(found.map(|at| rows.swap_remove(at)))
}

fn listed<'a>(sheets: impl Iterator<Item = &'a String>) -> String {
    sheets.take(30).map(|name| quoted(name)).collect::<Vec<_>>().join(", ")
}

/// The header of the sheet that is `given`, or else of the one visible sheet that has the wanted fields.
pub(super) fn find(workbook: &mut Workbook, given: Option<&str>, wanted: &Wanted) -> io::Result<Option<Header>> {
    let mut sheets = workbook.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    if let Some(given) = given {
        // Excel keeps the names of sheets distinct in any case.
        let Some(sheet) = sheets.iter().find(|sheet| sheet.name.to_lowercase() == given.to_lowercase()) else {
            let known = listed(sheets.iter().map(|sheet| &sheet.name));
            return Err(io::Error::other(format!("it has no sheet {}; its sheets are {known}", quoted(given))));
        };
        return header_of(workbook, &sheet.name, wanted);
    }
    sheets.retain(|sheet| sheet.visible == SheetVisible::Visible);
    if sheets.len() > MAX_SEARCHED_SHEETS {
        return Err(io::Error::other(format!("it has more than {MAX_SEARCHED_SHEETS} sheets; name one with --sheet")));
    }
    // Without a match, the closest sheet gives the most useful error, and the widest is the likeliest to survey.
    let closeness = |header: &Header| (names_the_time(wanted, &header.names), count_named(&header.names));
    let mut closest: Option<Header> = None;
    let mut matching: Option<Header> = None;
    for sheet in &sheets {
        let Some(header) = header_of(workbook, &sheet.name, wanted)? else { continue };
        if names_all(wanted, &header.names) {
            if let Some(first) = matching {
                let both = listed([&first.sheet, &header.sheet].into_iter());
                return Err(io::Error::other(format!(
                    "the sheets {both} both have these fields; name one with --sheet"
                )));
            }
            matching = Some(header);
        } else if closest.as_ref().is_none_or(|closest| closeness(&header) > closeness(closest)) {
            closest = Some(header);
        }
    }
    Ok(matching.or(closest))
}

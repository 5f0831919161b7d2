//! Excel's `.xlsx` workbooks.
//!
//! A sheet is first written to a temporary file, with a line of JSON for each row. That keeps the difference between
//! numbers and text, makes a record's line the number of its row, and is the form in which rejects show it.

mod archive;
mod cells;
mod header;

use std::fs::File;
use std::io::{self, BufWriter, Cursor, Seek, Write};
use std::ops::ControlFlow;

use calamine::Reader;
use cells::{SheetCell, Workbook, each_cell};
use header::Header;

use super::data::Stream;
use super::guard::guarded;
use super::header::find_columns;
use super::json_full::Paths;
use super::sniff::Sniffed;
use super::{Cell, Dialect, Format, Hint, Place, Visitor, Wanted};
use crate::Error;
use crate::text::{json_string, write_json_string};

/// A sheet can name one long text in any number of cells, so its rows may be far larger than the workbook.
const MAX_ROWS_BYTES: u64 = 1 << 30;

/// Reads the lines that a sheet was written as.
#[derive(Debug)]
pub(super) struct Sheet {
    pub name: String,
    /// Whether the workbook has other sheets too.
    pub has_siblings: bool,
    paths: Paths,
    /// For each wanted field, its position among `paths`.
    slots: Vec<Option<usize>>,
    time: Option<usize>,
    /// The cells that identify a row, if they are not the wanted ones.
    identifying: Option<Paths>,
}

impl Sheet {
    /// For a workbook's only sheet, which has these columns.
    pub fn new(wanted: &Wanted, columns: &[String]) -> Result<Self, Error> {
        let keys = keys_of(columns);
        let mut read = Wanted::default();
        let found = find_columns(wanted, columns)?;
        let slots = found.iter().map(|column| column.map(|column| read.slot(&keys[column]))).collect();
        let identifying = match wanted.identifying_among(columns) {
            Some(identifying) => Some(Self::new(&identifying, columns)?.paths),
            None => None,
        };
        let paths = Paths::new(read.names);
        Ok(Self { name: String::new(), has_siblings: false, paths, slots, time: wanted.time, identifying })
    }

    /// The sheet's name, and the wanted cells of a line. A row is the same record whatever its other columns hold.
    pub fn identify(&self, line: &[u8]) -> Vec<u8> {
        let mut identity = Vec::new();
        write_json_string(&self.name, &mut identity);
        let paths = self.identifying.as_ref().unwrap_or(&self.paths);
        let Some(found) = str::from_utf8(line).ok().and_then(|line| paths.read(line).ok()) else {
            // It is too long to be a record.
            return identity;
        };
        for value in &found {
            identity.push(b',');
            write_json_string(&value.cell().text().unwrap_or_default(), &mut identity);
        }
        identity
    }

    pub fn visit(&self, line: &str, place: Place, visitor: &mut impl Visitor) -> ControlFlow<()> {
        let found = match self.paths.read(line) {
            Ok(found) => found,
            Err(fault) => {
                visitor.fault(place, fault);
                return ControlFlow::Continue(());
            }
        };
        // Text is what someone typed, as in CSV. So is a time that is a bare number, which may be a serial number.
        let cell = |(slot, position): (usize, &Option<usize>)| match position.map(|at| found[at].cell()) {
            None => Cell::Missing,
            Some(Cell::Missing) => Cell::Null,
            Some(Cell::Text(text)) => Cell::Loose(text),
            Some(Cell::Number(text)) if self.time == Some(slot) => Cell::Loose(text),
            Some(cell) => cell,
        };
        visitor.record(&self.slots.iter().enumerate().map(cell).collect::<Vec<_>>(), Hint::None, place)
    }
}

/// Whether the workbook in `stream` unpacks to more than `most` bytes.
pub(super) fn unpacks_past(stream: Stream, most: u64) -> bool {
    let checked = archive::load(stream).and_then(|bytes| archive::check(&bytes, most));
    checked.is_err_and(|error| error.kind() == io::ErrorKind::FileTooLarge)
}

/// Gives the rows under the header as lines of JSON. `None` if there is nothing in the sheet.
pub(super) fn open(
    name: &str,
    stream: Stream,
    sheet: Option<&str>,
    wanted: &Wanted,
) -> Result<Option<(Sniffed, File)>, Error> {
    let unreadable = |error| Error::reading(name, error);
    let bytes = archive::load(stream).map_err(unreadable)?;
    guarded(|| archive::check(&bytes, archive::MAX_UNPACKED_BYTES)).map_err(unreadable)?;
    let mut workbook = guarded(|| Workbook::new(Cursor::new(bytes))).map_err(unreadable)?;
    let Some(header) = guarded(|| header::find(&mut workbook, sheet, wanted)).map_err(unreadable)? else {
        return Ok(None);
    };
    let unnamed = Sheet::new(wanted, &header.names).map_err(|error| error.at(name))?;
    let keys = keys_of(&header.names);
    let rows = guarded(|| write_rows(&mut workbook, &header, &keys)).map_err(unreadable)?;

    let has_siblings = workbook.sheets_metadata().len() > 1;
    let sheet = Sheet { name: header.sheet, has_siblings, ..unnamed };
    let mut sniffed = Sniffed::new(Format::Xlsx, Dialect::Sheet(sheet), header.names);
    sniffed.lines_skipped = u64::from(header.row) + 1;
    Ok(Some((sniffed, rows)))
}

fn key_of_unnamed(column: usize) -> String {
    format!("column {}", column + 1)
}

/// The key of each column in JSON: its name, unless it has none or an earlier column has the same.
fn keys_of(names: &[String]) -> Vec<String> {
    let mut taken = std::collections::HashSet::new();
    let key = |(column, name): (usize, &String)| {
        if !name.is_empty() && taken.insert(name.clone()) { name.clone() } else { key_of_unnamed(column) }
    };
    names.iter().enumerate().map(key).collect()
}

/// Writes rows as lines of JSON. A row that is empty, or repeats the header, is a blank line.
struct RowWriter<'a> {
    header: &'a Header,
    /// As JSON.
    keys: Vec<String>,
    file: BufWriter<File>,
    bytes_written: u64,
    /// The row that is under way, and its line so far.
    row: u32,
    line: Vec<u8>,
    /// How many of its cells there are, and how many of them equal the header's.
    cells: usize,
    repeated_cells: usize,
}

impl RowWriter<'_> {
    fn add(&mut self, cell: &SheetCell<'_>) -> io::Result<()> {
        while self.row < cell.row {
            self.end_row()?;
        }
        // The reader refuses a line this long, so the rest of it need not be kept.
        if self.line.len() > super::MAX_RECORD_BYTES {
            return Ok(());
        }
        self.line.push(if self.cells == 0 { b'{' } else { b',' });
        match self.keys.get(cell.column) {
            Some(key) => self.line.extend_from_slice(key.as_bytes()),
            None => write_json_string(&key_of_unnamed(cell.column), &mut self.line),
        }
        self.line.push(b':');
        if cell.is_number {
            self.line.extend_from_slice(cell.text.as_bytes());
        } else {
            let kept = cell.text.floor_char_boundary(super::MAX_RECORD_BYTES);
            write_json_string(&cell.text[..kept], &mut self.line);
        }
        self.cells += 1;
        self.repeated_cells +=
            usize::from(self.header.names.get(cell.column).is_some_and(|name| name == cell.text.trim()));
        Ok(())
    }

    fn end_row(&mut self) -> io::Result<()> {
        if self.repeated_cells == self.cells {
            self.line.clear();
        } else {
            self.line.push(b'}');
        }
        self.line.push(b'\n');
        self.bytes_written += self.line.len() as u64;
        if self.bytes_written > MAX_ROWS_BYTES {
            return Err(archive::too_large("as text, the sheet's rows are", MAX_ROWS_BYTES));
        }
        self.file.write_all(&self.line)?;
        self.line.clear();
        self.row += 1;
        self.cells = 0;
        self.repeated_cells = 0;
        Ok(())
    }
}

fn write_rows(workbook: &mut Workbook, header: &Header, keys: &[String]) -> io::Result<File> {
    let mut writer = RowWriter {
        header,
        keys: keys.iter().map(|key| json_string(key)).collect(),
        file: BufWriter::new(tempfile::tempfile()?),
        bytes_written: 0,
        row: header.row + 1,
        line: Vec::new(),
        cells: 0,
        repeated_cells: 0,
    };
    each_cell(workbook, &header.sheet, &mut |cell| {
        if cell.row > header.row {
            writer.add(&cell)?;
        }
        Ok(true)
    })?;
    writer.end_row()?;
    let mut file = writer.file.into_inner()?;
    file.rewind()?;
    Ok(file)
}

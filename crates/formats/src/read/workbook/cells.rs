//! The cells of a sheet, as text or numbers.

use std::borrow::Cow;
use std::io::{self, Cursor};

use calamine::{DataRef, ExcelDateTime, Xlsx};

pub(super) type Workbook = Xlsx<Cursor<Vec<u8>>>;

/// The size of Excel's grid.
const MAX_ROWS: u32 = 1 << 20;
const MAX_COLUMNS: u32 = 1 << 14;

/// A cell that is not empty. Rows and columns count from 0.
pub(super) struct SheetCell<'a> {
    pub row: u32,
    pub column: usize,
    pub text: Cow<'a, str>,
    pub is_number: bool,
}

/// Gives `take` each cell of a sheet that is not empty, in order, for as long as it returns true.
pub(super) fn each_cell(
    workbook: &mut Workbook,
    sheet: &str,
    take: &mut dyn FnMut(SheetCell<'_>) -> io::Result<bool>,
) -> io::Result<()> {
    let mut reader = workbook.worksheet_cells_reader(sheet).map_err(io::Error::other)?;
    let mut previous = None;
    while let Some(cell) = reader.next_cell_with_formula_metadata().map_err(io::Error::other)? {
        let (row, column) = cell.pos;
        if row >= MAX_ROWS || column >= MAX_COLUMNS || previous.replace(cell.pos) >= Some(cell.pos) {
            return Err(io::Error::other("its cells are out of order, or outside Excel's grid; save it again"));
        }
        let is_number =
            matches!(cell.value, DataRef::Int(_)) || matches!(cell.value, DataRef::Float(float) if float.is_finite());
        let text = match cell.value {
            // A program that writes a workbook does not compute it. Such a cell must not count as having no value.
            DataRef::Empty if cell.formula.is_some() => "#UNCALCULATED_FORMULA!".into(),
            value => text_of(value),
        };
        if !text.is_empty() && !take(SheetCell { row, column: column as usize, text, is_number })? {
            break;
        }
    }
    Ok(())
}

fn text_of(value: DataRef<'_>) -> Cow<'_, str> {
    match value {
        DataRef::Empty => "".into(),
        DataRef::SharedString(text) => text.into(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text.into(),
        DataRef::Int(integer) => integer.to_string().into(),
        DataRef::Float(float) => float.to_string().into(),
        DataRef::Bool(boolean) => boolean.to_string().into(),
        DataRef::DateTime(time) => time_text(&time).into(),
        DataRef::Error(error) => error.to_string().into(),
    }
}

/// A date in ISO 8601, with its time of day unless that is midnight. A duration or a bare time is as in `26:30:00`.
fn time_text(time: &ExcelDateTime) -> String {
    let days = time.as_f64();
    if time.is_duration() || days < 1.0 {
        let seconds = (days.abs() * 86_400.0).round() as u64;
        let sign = if days < 0.0 { "-" } else { "" };
        return format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    }
    // Excel's calendar ends with the year 9999.
    if !(..2_958_466.0).contains(&days) {
        return "#DATE_OUT_OF_RANGE!".into();
    }
    let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    match (hour, minute, second, milli) {
        (0, 0, 0, 0) => date,
        (.., 0) => format!("{date} {hour:02}:{minute:02}:{second:02}"),
        _ => format!("{date} {hour:02}:{minute:02}:{second:02}.{milli:03}"),
    }
}

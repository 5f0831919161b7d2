//! An Arrow array of any type, as cells.

use std::fmt::{Display, Write};
use std::ops::Range;

use arrow_array::builder::LargeStringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, LargeStringArray, MapArray, StringArray, StringViewArray};
use arrow_buffer::{NullBuffer, ScalarBuffer};
use arrow_schema::{DataType, Field, TimeUnit};

use super::Cell;
use super::run::NO_INTEGER;
use crate::civil::DAY;
use crate::text::has_nul;

/// Where a wanted field is.
#[derive(Debug)]
pub(super) struct Path {
    /// The names that lead to a column through structs. Empty if the input lacks it.
    pub names: Vec<String>,
    pub kind: DataType,
    /// The key of the field, if the column is a map.
    pub map_key: Option<String>,
    /// Whether its 16 bytes are a UUID, which its Arrow type does not show.
    pub is_uuid: bool,
    /// Whether Parquet stores it as INT96. Such a time is an instant, although its Arrow type has no zone.
    pub is_int96: bool,
}

impl Path {
    /// The path to all of a column, which is `field` if there is one.
    pub fn new(names: Vec<String>, field: Option<&Field>) -> Self {
        let kind = field.map_or(DataType::Null, |field| field.data_type().clone());
        let is_uuid = field.and_then(Field::extension_type_name) == Some("arrow.uuid");
        Self { names, kind, map_key: None, is_uuid, is_int96: false }
    }
}

pub(super) struct Column {
    values: Values,
    nulls: Option<NullBuffer>,
}

/// The few types that cells have.
enum Values {
    Text(StringArray),
    LargeText(LargeStringArray),
    TextView(StringViewArray),
    Number(LargeStringArray),
    Integer(ScalarBuffer<i64>),
    Instant(ScalarBuffer<i64>),
    Local(ScalarBuffer<i64>),
    /// A dictionary, and each row's place in it.
    Indexed(Box<Column>, Vec<usize>),
    /// The values of a map, and each row's place among them if it has the wanted key.
    Entries(Box<Column>, Vec<Option<usize>>),
    Constant(Cell<'static>),
}

fn widened<T: ArrowPrimitiveType<Native: Into<i64>>>(
    array: &ArrayRef,
    scale: impl Fn(i64) -> i64,
) -> ScalarBuffer<i64> {
    array.as_primitive::<T>().values().iter().map(|value| scale((*value).into())).collect()
}

fn to_text(values: impl Iterator<Item = impl Display>) -> LargeStringArray {
    let mut texts = LargeStringBuilder::new();
    for value in values {
        let _ = write!(texts, "{value}");
        texts.append_value("");
    }
    texts.finish()
}

fn numbers<T: ArrowPrimitiveType<Native: Display>>(array: &ArrayRef) -> Values {
    Values::Number(to_text(array.as_primitive::<T>().values().iter()))
}

fn decimals<T: DecimalType<Native: Display>>(array: &ArrayRef, scale: i8) -> Values {
    let digits = array.as_primitive::<T>().values().iter();
    Values::Number(to_text(digits.map(|digits| T::format_decimal(*digits, T::MAX_PRECISION + 1, scale))))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn uuid(bytes: &[u8]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex(&bytes[group])).join("-")
}

/// Bytes as text if they are text, and otherwise as `\x` and their hex digits. No two values are written alike.
fn text_or_hex(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) if !has_nul(bytes) && !text.starts_with("\\x") => text.into(),
        _ => format!("\\x{}", hex(bytes)),
    }
}

fn binary<'a>(values: impl Iterator<Item = Option<&'a [u8]>>, format: fn(&[u8]) -> String) -> Values {
    Values::LargeText(values.map(|bytes| bytes.map(format)).collect())
}

/// The value of `key` in each row of a map.
fn entries(map: &MapArray, key: &str) -> Values {
    let plain = Path::new(Vec::new(), None);
    let keys = Column::of(map.keys(), &plain, None);
    let find = |bounds: &[i32]| {
        (bounds[0] as usize..bounds[1] as usize).rfind(|entry| keys.cell(*entry).text().is_some_and(|text| text == key))
    };
    Values::Entries(Column::of(map.values(), &plain, None).into(), map.value_offsets().windows(2).map(find).collect())
}

impl Values {
    fn of(array: &ArrayRef, path: &Path) -> Self {
        let same = std::convert::identity;
        match *array.data_type() {
            DataType::Utf8 => Self::Text(array.as_string().clone()),
            DataType::LargeUtf8 => Self::LargeText(array.as_string().clone()),
            DataType::Utf8View => Self::TextView(array.as_string_view().clone()),
            DataType::Binary => binary(array.as_binary::<i32>().iter(), text_or_hex),
            DataType::LargeBinary => binary(array.as_binary::<i64>().iter(), text_or_hex),
            DataType::BinaryView => binary(array.as_binary_view().iter(), text_or_hex),
            DataType::FixedSizeBinary(16) if path.is_uuid => binary(array.as_fixed_size_binary().iter(), uuid),
            DataType::FixedSizeBinary(_) => binary(array.as_fixed_size_binary().iter(), text_or_hex),
            DataType::Boolean => Self::LargeText(to_text(array.as_boolean().values().iter())),
            DataType::Int64 => Self::Integer(array.as_primitive::<Int64Type>().values().clone()),
            DataType::Int32 => Self::Integer(widened::<Int32Type>(array, same)),
            DataType::Int16 => Self::Integer(widened::<Int16Type>(array, same)),
            DataType::Int8 => Self::Integer(widened::<Int8Type>(array, same)),
            DataType::UInt32 => Self::Integer(widened::<UInt32Type>(array, same)),
            DataType::UInt16 => Self::Integer(widened::<UInt16Type>(array, same)),
            DataType::UInt8 => Self::Integer(widened::<UInt8Type>(array, same)),
            DataType::UInt64 => numbers::<UInt64Type>(array),
            // The shortest digits that read back as the same float: what was written as 0.1 is 0.1.
            DataType::Float64 => numbers::<Float64Type>(array),
            DataType::Float32 => numbers::<Float32Type>(array),
            DataType::Float16 => numbers::<Float16Type>(array),
            DataType::Decimal32(_, scale) => decimals::<Decimal32Type>(array, scale),
            DataType::Decimal64(_, scale) => decimals::<Decimal64Type>(array, scale),
            DataType::Decimal128(_, scale) => decimals::<Decimal128Type>(array, scale),
            DataType::Decimal256(_, scale) => decimals::<Decimal256Type>(array, scale),
            DataType::Date32 => Self::Local(widened::<Date32Type>(array, |days| days.saturating_mul(DAY))),
            DataType::Date64 => Self::Local(widened::<Date64Type>(array, |time| time.saturating_mul(1000))),
            DataType::Timestamp(unit, ref zone) => {
                let micros = match unit {
                    TimeUnit::Second => widened::<TimestampSecondType>(array, |time| time.saturating_mul(1_000_000)),
                    TimeUnit::Millisecond => {
                        widened::<TimestampMillisecondType>(array, |time| time.saturating_mul(1000))
                    }
                    TimeUnit::Microsecond => array.as_primitive::<TimestampMicrosecondType>().values().clone(),
                    TimeUnit::Nanosecond => widened::<TimestampNanosecondType>(array, |time| time.div_euclid(1000)),
                };
                // Spark and Hive write instants as INT96.
                if zone.is_some() || path.is_int96 { Self::Instant(micros) } else { Self::Local(micros) }
            }
            DataType::Dictionary(..) => match array.as_any_dictionary() {
                empty if empty.values().is_empty() => Self::Constant(Cell::Null),
                dictionary => {
                    Self::Indexed(Column::of(dictionary.values(), path, None).into(), dictionary.normalized_keys())
                }
            },
            DataType::Duration(_) => {
                let data = array.to_data();
                Self::Integer(ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len()))
            }
            DataType::Map(..) if let Some(key) = &path.map_key => entries(array.as_map(), key),
            DataType::Null => Self::Constant(Cell::Null),
            _ => Self::Constant(Cell::Nested),
        }
    }
}

impl Column {
    pub const MISSING: Self = Self { values: Values::Constant(Cell::Missing), nulls: None };

    /// `nulls` are those of the structs that it is in.
    pub fn of(array: &ArrayRef, path: &Path, nulls: Option<&NullBuffer>) -> Self {
        let nulls = NullBuffer::union(nulls, array.nulls()).filter(|nulls| nulls.null_count() > 0);
        Self { values: Values::of(array, path), nulls }
    }

    #[inline(always)]
    pub fn cell(&self, row: usize) -> Cell<'_> {
        match &self.values {
            _ if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => self.null(),
            Values::Text(array) => Cell::Text(array.value(row)),
            Values::LargeText(array) => Cell::Text(array.value(row)),
            Values::TextView(array) => Cell::Text(array.value(row)),
            Values::Number(array) => Cell::Number(array.value(row)),
            Values::Integer(values) => Cell::Integer(values[row]),
            Values::Instant(values) => Cell::Instant(values[row]),
            Values::Local(values) => Cell::Local(values[row]),
            Values::Indexed(dictionary, places) => dictionary.entry(places[row]),
            Values::Entries(values, places) => places[row].map_or(Cell::Missing, |place| values.entry(place)),
            Values::Constant(cell) => *cell,
        }
    }

    pub fn integers(&self, rows: Range<usize>, integers: &mut [i64]) {
        if let (Values::Integer(values), None) = (&self.values, &self.nulls) {
            return integers.copy_from_slice(&values[rows]);
        }
        integers
            .iter_mut()
            .zip(rows)
            .for_each(|(integer, row)| *integer = self.cell(row).integer().unwrap_or(NO_INTEGER));
    }

    pub fn texts<'a>(&'a self, rows: Range<usize>, texts: &mut [Option<&'a str>]) {
        for (text, row) in texts.iter_mut().zip(rows) {
            *text = match self.cell(row) {
                Cell::Text(text) | Cell::Number(text) => Some(text).filter(|text| !has_nul(text.as_bytes())),
                Cell::Missing | Cell::Null => Some(""),
                _ => None,
            };
        }
    }

    /// A map that is null has no keys, so it is no sign that the wanted key is spelled right.
    #[inline(always)]
    fn null(&self) -> Cell<'static> {
        if matches!(self.values, Values::Entries(..)) { Cell::Missing } else { Cell::Null }
    }

    /// [`Self::cell`] for a value of a dictionary or a map. It is separate because that cannot be inlined into itself.
    #[inline(never)]
    fn entry(&self, place: usize) -> Cell<'_> {
        self.cell(place)
    }
}

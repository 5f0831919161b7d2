//! The rows of an Arrow batch as JSON objects, with every column. Values are spelled as a job would read them.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow_buffer::{ArrowNativeType, NullBuffer};
use arrow_schema::{DataType, Field, Fields};

use super::Cell;
use super::column::{Column, Path};
use crate::text::write_json_string;

pub(super) struct JsonRows {
    root: Node,
    json: Vec<u8>,
}

/// An array of any type.
struct Node {
    nulls: Option<NullBuffer>,
    shape: Shape,
}

enum Shape {
    Cells(Column),
    Booleans(BooleanArray),
    /// Each field's name as JSON, with its colon.
    Object(Vec<(Vec<u8>, Node)>),
    /// Each row's range of the items.
    List(Vec<Range<usize>>, Box<Node>),
    /// Each row's range of the keys and the values. It is written as an object, so that a dotted path finds a value.
    Map(Vec<Range<usize>>, Column, Box<Node>),
    /// Each row's place in a dictionary.
    Indexed(Vec<usize>, Box<Node>),
    /// Times of day and durations, in their own unit.
    Integers(Vec<i64>),
    /// A type that JSON has no spelling for. It is kept as Arrow prints it.
    Other(ArrayRef),
}

fn between<T: ArrowNativeType>(offsets: &[T]) -> Vec<Range<usize>> {
    offsets.windows(2).map(|pair| pair[0].as_usize()..pair[1].as_usize()).collect()
}

fn object(fields: &Fields, arrays: &[ArrayRef], above: &[String], wanted: &[Path]) -> Shape {
    let mut members = Vec::new();
    for (field, array) in fields.iter().zip(arrays) {
        let mut name = Vec::new();
        write_json_string(field.name(), &mut name);
        name.push(b':');
        members.push((name, Node::of(array, field, &[above, &[field.name().clone()]].concat(), wanted)));
    }
    Shape::Object(members)
}

impl Node {
    /// `names` lead to the array. The `wanted` paths know more of their columns than Arrow's types say.
    fn of(array: &ArrayRef, field: &Field, names: &[String], wanted: &[Path]) -> Self {
        let inner = |items: &ArrayRef, field: &Field| Box::new(Self::of(items, field, names, wanted));
        let shape = match array.data_type() {
            DataType::Boolean => Shape::Booleans(array.as_boolean().clone()),
            DataType::Struct(fields) => object(fields, array.as_struct().columns(), names, wanted),
            DataType::List(item) => {
                let list = array.as_list::<i32>();
                Shape::List(between(list.value_offsets()), inner(list.values(), item))
            }
            DataType::LargeList(item) => {
                let list = array.as_list::<i64>();
                Shape::List(between(list.value_offsets()), inner(list.values(), item))
            }
            DataType::FixedSizeList(item, size) => {
                let size = size.as_usize();
                let ranges = (0..array.len()).map(|row| row * size..(row + 1) * size).collect();
                Shape::List(ranges, inner(array.as_fixed_size_list().values(), item))
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let keys = Column::of(map.keys(), &Path::new(Vec::new(), None), None);
                Shape::Map(between(map.value_offsets()), keys, inner(map.values(), field))
            }
            DataType::Dictionary(..) if !array.as_any_dictionary().values().is_empty() => {
                let dictionary = array.as_any_dictionary();
                Shape::Indexed(dictionary.normalized_keys(), inner(dictionary.values(), field))
            }
            DataType::Time32(_) => Shape::Integers(
                array.to_data().buffer::<i32>(0)[..array.len()].iter().map(|&time| time.into()).collect(),
            ),
            DataType::Time64(_) | DataType::Duration(_) => {
                Shape::Integers(array.to_data().buffer::<i64>(0)[..array.len()].to_vec())
            }
            DataType::Interval(_)
            | DataType::Union(..)
            | DataType::RunEndEncoded(..)
            | DataType::ListView(_)
            | DataType::LargeListView(_) => Shape::Other(array.clone()),
            _ => {
                let plain = Path::new(Vec::new(), Some(field));
                Shape::Cells(Column::of(array, wanted.iter().find(|path| path.names == names).unwrap_or(&plain), None))
            }
        };
        Self { nulls: array.nulls().cloned(), shape }
    }

    fn write(&self, row: usize, out: &mut Vec<u8>) {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return out.extend_from_slice(b"null");
        }
        match &self.shape {
            Shape::Cells(column) => write_cell(column.cell(row), out),
            Shape::Booleans(array) => out.extend_from_slice(if array.value(row) { b"true" } else { b"false" }),
            Shape::Object(members) => {
                out.push(b'{');
                for (nth, (name, node)) in members.iter().enumerate() {
                    if nth > 0 {
                        out.push(b',');
                    }
                    out.extend_from_slice(name);
                    node.write(row, out);
                }
                out.push(b'}');
            }
            Shape::List(ranges, items) => {
                out.push(b'[');
                for item in ranges[row].clone() {
                    if item > ranges[row].start {
                        out.push(b',');
                    }
                    items.write(item, out);
                }
                out.push(b']');
            }
            Shape::Map(ranges, keys, values) => {
                out.push(b'{');
                for entry in ranges[row].clone() {
                    if entry > ranges[row].start {
                        out.push(b',');
                    }
                    write_json_string(&keys.cell(entry).text().unwrap_or_default(), out);
                    out.push(b':');
                    values.write(entry, out);
                }
                out.push(b'}');
            }
            Shape::Indexed(places, dictionary) => dictionary.write(places[row], out),
            Shape::Integers(integers) => write_cell(Cell::Integer(integers[row]), out),
            Shape::Other(array) => write_json_string(&format!("{:?}", array.slice(row, 1)), out),
        }
    }
}

fn write_cell(cell: Cell<'_>, out: &mut Vec<u8>) {
    match cell {
        Cell::Missing | Cell::Null | Cell::Nested => out.extend_from_slice(b"null"),
        Cell::Integer(integer) => out.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes()),
        // JSON has no number for NaN or infinity, so those become strings.
        Cell::Number(text) if text.ends_with(|last: char| last.is_ascii_digit()) => {
            out.extend_from_slice(text.as_bytes())
        }
        _ => write_json_string(&cell.text().unwrap_or_default(), out),
    }
}

impl JsonRows {
    pub fn new(batch: &RecordBatch, wanted: &[Path]) -> Self {
        let shape = object(batch.schema_ref().fields(), batch.columns(), &[], wanted);
        Self { root: Node { nulls: None, shape }, json: Vec::new() }
    }

    pub fn row(&mut self, row: usize) -> &[u8] {
        self.json.clear();
        self.root.write(row, &mut self.json);
        &self.json
    }
}

//! Records, rows and deltas as durable tables store them, in postcard's wire format. `docs/storage.md` has the layout.

use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize};

use crate::batch::{Batch, Draft, Op};
use crate::key::is_encoding;
use crate::{Decimal, Delta, Key, Phase, Row, Text, Time, Value};

const OPS: [Op; 5] = [Op::Put, Op::Remove, Op::Filtered { timed: false }, Op::Filtered { timed: true }, Op::Rename];
const PHASES: [Phase; 3] = [Phase::Open, Phase::Closing, Phase::Final];

/// Most numbers are integers, which take a byte or two this way instead of ten.
#[derive(Serialize, Deserialize)]
enum Packed<'a> {
    Null,
    Integer(i64),
    Number(Decimal),
    Large(&'a str),
    Text(&'a str),
}

impl<'a> Packed<'a> {
    #[inline]
    fn of(value: &'a Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Number(number) => number.to_i64().map_or(Self::Number(*number), Self::Integer),
            Value::Large(digits) => Self::Large(digits),
            Value::Text(text) => Self::Text(text),
        }
    }

    #[inline]
    fn value(self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Integer(integer) => integer.into(),
            Self::Number(number) => number.into(),
            Self::Large(digits) => Value::Large(digits.into()),
            Self::Text(text) => text.into(),
        }
    }
}

/// Serializes onto the end of a vector.
pub(crate) struct Append<'a>(pub &'a mut Vec<u8>);

impl Flavor for Append<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Plain data always serializes.
#[inline]
pub(super) fn put(value: &impl Serialize, out: &mut Vec<u8>) {
    let _ = postcard::serialize_with_flavor(value, Append(out));
}

#[inline]
fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Option<T> {
    let (value, rest) = postcard::take_from_bytes(bytes).ok()?;
    *bytes = rest;
    Some(value)
}

impl Batch {
    /// Appends some of its records. Each time is the difference from the one before.
    pub fn encode(&self, records: std::ops::Range<usize>, out: &mut Vec<u8>) {
        let mut previous: Time = 0;
        for index in records {
            let (edit, Draft { op, time, key, id, revision, source }) = (self.edit(index), self.draft(index));
            let code = OPS.iter().position(|known| *known == op).unwrap_or_default() as u8;
            let step = self.time(index).map_or(0, |_| time.wrapping_sub(std::mem::replace(&mut previous, time)));
            put(&(code, step, key, id, Packed::of(&revision.into()), source), out);
            edit.put.iter().flat_map(|put| put.values).for_each(|value| put(&Packed::of(value), out));
        }
    }

    /// Adds the records that [`Batch::encode`] wrote. `None` if they are malformed.
    pub fn decode(&mut self, mut bytes: &[u8]) -> Option<()> {
        let (mut time, mut renamed): (Time, _) = (0, None);
        while !bytes.is_empty() {
            let (code, step, key, id, revision, source): (u8, i64, _, &str, Packed<'_>, _) = take(&mut bytes)?;
            time = time.wrapping_add(step);
            let op = *OPS.get(usize::from(code))?;
            for input in (0..self.width()).filter(|_| op == Op::Put) {
                self.set_value(input, take::<Packed<'_>>(&mut bytes)?.value());
            }
            let draft = Draft { op, time, key, id, revision: revision.value().as_number(), source };
            if op == Op::Rename {
                self.push_rename(draft)
            } else {
                self.push(draft)
            }
            // A rename and the record after it are one transaction, and the engine trusts that their ids differ.
            let has_ids = !self.digests.is_empty();
            if !is_encoding(key) || has_ids && id.is_empty() || renamed.is_some_and(|old| old == id || !has_ids) {
                return None;
            }
            renamed = (op == Op::Rename).then_some(id);
        }
        Some(())
    }
}

/// Appends a row.
pub fn encode_row(row: &Row, out: &mut Vec<u8>) {
    put(&(row.key.encoded(), row.start, row.end.wrapping_sub(row.start), row.phase as u8, row.values.len()), out);
    row.values.iter().for_each(|value| put(&Packed::of(value), out));
    put(&row.members(), out);
}

fn decode_row(bytes: &mut &[u8]) -> Option<Row> {
    let (key, start, length, phase, width): (&str, Time, Time, u8, usize) = take(bytes)?;
    let values = (0..width).map(|_| take(bytes).map(Packed::value)).collect::<Option<_>>()?;
    let members = Some(take::<Vec<Text>>(bytes)?).filter(|members| !members.is_empty()).map(Into::into);
    let (key, phase) = (is_encoding(key).then(|| Key::from_encoded(key))?, *PHASES.get(usize::from(phase))?);
    Some(Row { key, start, end: start.wrapping_add(length), phase, values, members })
}

/// The rows that [`encode_row`] wrote. `None` if they are malformed.
pub fn decode_rows(mut bytes: &[u8]) -> Option<Vec<Row>> {
    std::iter::from_fn(|| (!bytes.is_empty()).then(|| decode_row(&mut bytes))).collect()
}

/// Each delta is a byte that says which images it has, and then those.
pub fn encode_deltas(deltas: &[Delta]) -> Vec<u8> {
    let mut out = Vec::new();
    for Delta { before, after } in deltas {
        out.push(u8::from(before.is_some()) | u8::from(after.is_some()) << 1);
        before.iter().chain(after).for_each(|row| encode_row(row, &mut out));
    }
    out
}

/// The deltas that [`encode_deltas`] wrote. `None` if they are malformed.
pub fn decode_deltas(mut bytes: &[u8]) -> Option<Vec<Delta>> {
    let mut deltas = Vec::new();
    while let Some(&images) = bytes.split_off_first() {
        let mut image = |bit: u8| if images & bit == 0 { Some(None) } else { decode_row(&mut bytes).map(Some) };
        deltas.push(Delta { before: image(1)?, after: image(2)? });
    }
    Some(deltas)
}

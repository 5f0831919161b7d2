//! What the encodings of records and rows share.

use postcard::ser_flavors::Flavor;
use retide_core::internal::ValueRef;
use retide_core::{Decimal, Value};
use serde::{Deserialize, Serialize};

/// A value as it is stored. Most numbers are integers, which take a byte or two this way instead of ten.
#[derive(Serialize, Deserialize)]
pub(crate) enum StoredValue<'a> {
    Null,
    Integer(i64),
    Number(Decimal),
    Large(&'a str),
    Text(&'a str),
}

impl<'a> StoredValue<'a> {
    #[inline]
    pub fn of(value: &'a Value) -> Self {
        match ValueRef::of(value) {
            ValueRef::Null => Self::Null,
            ValueRef::Number(number) => number.to_i64().map_or(Self::Number(number), Self::Integer),
            ValueRef::Large(digits) => Self::Large(digits),
            ValueRef::Text(text) => Self::Text(text),
        }
    }

    #[inline]
    pub fn value(self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Integer(integer) => integer.into(),
            Self::Number(number) => number.into(),
            Self::Large(digits) => ValueRef::Large(digits).to_value(),
            Self::Text(text) => text.into(),
        }
    }
}

/// The most bytes that postcard writes for an integer of 64 bits.
const LONGEST_INTEGER: usize = 10;

/// Serializes onto the end of a vector.
struct Append<'a>(&'a mut Vec<u8>);

impl Flavor for Append<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        // Most pieces are integers, which postcard has just written a byte at a time. Copying those at once would
        // stall the processor.
        if bytes.len() <= LONGEST_INTEGER {
            for &byte in bytes {
                self.0.push(byte);
            }
        } else {
            self.0.extend_from_slice(bytes);
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Appends a value in postcard's wire format.
#[inline]
pub(crate) fn append(value: &impl Serialize, out: &mut Vec<u8>) {
    let result = postcard::serialize_with_flavor(value, Append(out));
    debug_assert!(result.is_ok(), "plain data always serializes into a vector");
}

/// Takes a value from the start of `bytes`. `None` if it is malformed.
#[inline]
pub(crate) fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Option<T> {
    let (value, rest) = postcard::take_from_bytes(bytes).ok()?;
    *bytes = rest;
    Some(value)
}

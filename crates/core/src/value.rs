//! What a field holds, and what an aggregate gives.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::Decimal;

/// A string that allocates only past 24 bytes. It dereferences to `str`.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Text(CompactString);

impl Deref for Text {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Text {
    fn borrow(&self) -> &str {
        self
    }
}

impl From<&str> for Text {
    #[inline]
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl PartialEq<&str> for Text {
    fn eq(&self, other: &&str) -> bool {
        **self == **other
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

/// A field of an event, or an aggregate of a row. Values sort by kind first, and large ones as text.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
// Snapshots store the variant's position: add new ones at the end.
pub enum Value {
    /// A missing field, or an aggregate of no values.
    #[default]
    Null,
    /// An exact number.
    Number(Decimal),
    /// A result of 10^20 or more. `to_string` gives its exact digits.
    #[non_exhaustive]
    Large(Box<str>),
    /// Text.
    Text(Text),
}

/// A borrowed [`Value`] that another crate can match exhaustively, so that a new kind cannot be left out of a codec.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is the variant of `Value` of its name")]
pub enum ValueRef<'a> {
    Null,
    Number(Decimal),
    Large(&'a str),
    Text(&'a str),
}

impl<'a> ValueRef<'a> {
    /// Borrows a value.
    #[inline]
    pub fn of(value: &'a Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Number(number) => Self::Number(*number),
            Value::Large(digits) => Self::Large(digits),
            Value::Text(text) => Self::Text(text),
        }
    }

    /// The value that it stands for.
    #[inline]
    pub fn to_value(self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Number(number) => Value::Number(number),
            Self::Large(digits) => Value::Large(digits.into()),
            Self::Text(text) => text.into(),
        }
    }
}

impl Value {
    /// The number, if this is one under 10^20.
    #[inline]
    pub fn as_number(&self) -> Option<Decimal> {
        match self {
            Self::Number(number) => Some(*number),
            _ => None,
        }
    }

    /// Overwrites a number in place. A whole new value would be written in pieces and then copied in
    /// larger ones, which stalls the processor.
    #[inline(always)]
    pub(crate) fn set_number(&mut self, number: Decimal) {
        match self {
            Self::Number(held) => *held = number,
            other => *other = Self::Number(number),
        }
    }

    /// Appends copies of `values`. A general clone is a call, which takes far longer than copying a number.
    #[inline(always)]
    pub(crate) fn append_all(values: &[Self], all: &mut Vec<Self>) {
        for value in values {
            match *value {
                Self::Number(number) => all.extend(std::iter::once_with(|| Self::Number(number))),
                _ => all.push(value.clone()),
            }
        }
    }

    /// The text, if this is text.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Whether this is [`Value::Null`].
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }
}

macro_rules! from_types {
    ($variant:ident: $($source:ty),*) => {$(
        impl From<$source> for Value {
            #[inline]
            fn from(source: $source) -> Self {
                Self::$variant(source.into())
            }
        }
    )*};
}
from_types!(Number: Decimal, i32, i64, u32, u64);
from_types!(Text: Text, &str, String);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(source: Option<T>) -> Self {
        source.map_or(Self::Null, Into::into)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.pad("null"),
            Self::Number(number) => number.fmt(f),
            Self::Large(digits) => f.pad(digits),
            Self::Text(text) => f.pad(text),
        }
    }
}

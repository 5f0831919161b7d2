//! What goes into a statement, and what comes out.

use crate::{Error, Result};

/// A parameter. PostgreSQL reads an integer or a text as whatever type the statement needs.
#[derive(Clone, Copy, Debug)]
pub enum Param<'a> {
    /// `NULL`.
    Null,
    /// An integer.
    Integer(i64),
    /// A text.
    Text(&'a str),
    /// A `BLOB` or `bytea`.
    Bytes(&'a [u8]),
}

impl From<i64> for Param<'_> {
    fn from(integer: i64) -> Self {
        Self::Integer(integer)
    }
}

/// Seqs, ids and sizes are below 2^63, and one beyond is as good as the greatest.
impl From<u64> for Param<'_> {
    fn from(integer: u64) -> Self {
        Self::Integer(integer.try_into().unwrap_or(i64::MAX))
    }
}

impl<'a> From<&'a String> for Param<'a> {
    fn from(text: &'a String) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a Vec<u8>> for Param<'a> {
    fn from(bytes: &'a Vec<u8>) -> Self {
        Self::Bytes(bytes)
    }
}

impl<T: Into<Self>> From<Option<T>> for Param<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// A slice of parameters, from values of any of their types.
macro_rules! params {
    ($($value:expr),*) => { &[$($crate::sql::Param::from($value)),*] };
}
pub(super) use params;

pub(crate) enum Cell {
    Null,
    Integer(i64),
    /// A text too.
    Bytes(Vec<u8>),
    Other,
}

/// The cells of a row, which are taken from left to right.
pub struct Row(std::vec::IntoIter<Cell>);

fn mistyped() -> Error {
    Error::corrupt("a row of the database", "a column does not hold the type that retide gave it")
}

impl Row {
    pub(crate) fn new(cells: Vec<Cell>) -> Self {
        Self(cells.into_iter())
    }

    /// The next cell, which is an integer or `NULL`.
    pub fn optional_integer(&mut self) -> Result<Option<i64>> {
        match self.0.next() {
            Some(Cell::Null) => Ok(None),
            Some(Cell::Integer(integer)) => Ok(Some(integer)),
            _ => Err(mistyped()),
        }
    }

    /// The next cell, which is an integer.
    pub fn integer(&mut self) -> Result<i64> {
        self.optional_integer()?.ok_or_else(mistyped)
    }

    /// The next cell, which is an integer that is not negative.
    pub fn unsigned(&mut self) -> Result<u64> {
        self.integer()?.try_into().map_err(|_| mistyped())
    }

    pub(super) fn optional_bytes(&mut self) -> Result<Option<Vec<u8>>> {
        match self.0.next() {
            Some(Cell::Null) => Ok(None),
            Some(Cell::Bytes(bytes)) => Ok(Some(bytes)),
            _ => Err(mistyped()),
        }
    }

    pub(super) fn bytes(&mut self) -> Result<Vec<u8>> {
        self.optional_bytes()?.ok_or_else(mistyped)
    }

    /// The next cell, which is a text.
    pub fn text(&mut self) -> Result<String> {
        String::from_utf8(self.bytes()?).map_err(|_| mistyped())
    }
}

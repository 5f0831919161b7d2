//! Pages of a long answer, and the cursors that lead from one to the next.

use retide_table::internal::json;
use serde::Serialize;

use crate::problem::{Problem, Result};
use crate::wire::{self, PAGE_BYTES};

/// Collects items until there are as many as the client asked for, or their JSON reaches [`PAGE_BYTES`].
pub(super) struct Page<T> {
    items: Vec<T>,
    limit: usize,
    /// The size of the items as JSON, with the commas between them.
    bytes: usize,
    scratch: Vec<u8>,
}

impl<T: Serialize> Page<T> {
    pub fn new(limit: Option<usize>) -> Result<Self> {
        Ok(Self { items: Vec::new(), limit: wire::limit(limit)?, bytes: 0, scratch: Vec::new() })
    }

    pub fn is_full(&self) -> bool {
        self.items.len() >= self.limit || self.bytes >= PAGE_BYTES
    }

    pub fn push(&mut self, item: T) {
        self.scratch.clear();
        json::write(&item, &mut self.scratch);
        let comma = usize::from(!self.items.is_empty());
        self.bytes += comma + self.scratch.len();
        self.items.push(item);
    }

    pub fn into_items(self) -> Vec<T> {
        self.items
    }
}

/// How far a client has read a list that is sorted by some number, such as a row's end or a reject's version.
///
/// Several items can share that number, so the next page is read from it again, and skips those already given.
pub(super) struct Position {
    /// The number of the last item given.
    pub last: i64,
    /// How many items with that number were given.
    pub count: i64,
}

impl Position {
    /// Moves past an item that is sorted by `number`.
    pub fn advance(&mut self, number: i64) {
        self.count = if number == self.last { self.count.saturating_add(1) } else { 1 };
        self.last = number;
    }
}

/// Reads a cursor, which is `N` numbers with `_` between them.
pub(super) fn parse_cursor<const N: usize>(text: &str) -> Result<[i64; N]> {
    let invalid = || Problem::invalid("the cursor must be the `next` of a page");
    let numbers: Vec<i64> = text.split('_').map(str::parse).collect::<Result<_, _>>().map_err(|_| invalid())?;
    numbers.try_into().map_err(|_| invalid())
}

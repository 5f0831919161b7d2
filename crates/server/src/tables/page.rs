//! Pages of a long answer, and the cursors that lead from one to the next.

use retide_table::Table;
use retide_table::internal::{Bookmark, json};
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

    pub fn limit(&self) -> usize {
        self.limit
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

/// A cursor is some numbers with `_` between them, and then `.` and the bookmark of the version that was read.
pub(super) async fn write_cursor(table: &Table, version: u64, numbers: &[i64]) -> Result<String> {
    let numbers: Vec<String> = numbers.iter().map(i64::to_string).collect();
    Ok(format!("{}.{}", numbers.join("_"), table.bookmark(version).await?))
}

/// Stands for some parameters of a request in a cursor, as its last number.
pub(super) fn fingerprint(parameters: &impl Serialize) -> i64 {
    (xxhash_rust::xxh3::xxh3_64(json::to_string(parameters).as_bytes()) >> 1) as i64
}

fn invalid_cursor() -> Problem {
    Problem::invalid("the cursor must be the `next` of a page")
}

/// Reads a cursor's numbers, and checks that the table still has the history that it is from.
/// The cursors of older releases have no bookmark.
async fn read_numbers(table: &Table, text: &str) -> Result<Vec<i64>> {
    let (numbers, bookmark) = text.split_once('.').unwrap_or((text, "0"));
    let numbers = numbers.split('_').map(str::parse).collect::<Result<_, _>>().map_err(|_| invalid_cursor())?;
    table.check_bookmark(Bookmark::parse(bookmark).ok_or_else(invalid_cursor)?).await?;
    Ok(numbers)
}

pub(super) async fn read_cursor<const N: usize>(table: &Table, text: &str) -> Result<[i64; N]> {
    read_numbers(table, text).await?.try_into().map_err(|_| invalid_cursor())
}

/// Reads a cursor that must be from a request with this [`fingerprint`].
pub(super) async fn read_cursor_for<const N: usize>(table: &Table, text: &str, scope: i64) -> Result<[i64; N]> {
    let mut numbers = read_numbers(table, text).await?;
    let given_scope = numbers.pop();
    let numbers = numbers.try_into().map_err(|_| invalid_cursor())?;
    if given_scope != Some(scope) {
        return Err(Problem::invalid("the cursor is from a request with other parameters; keep them as they were"));
    }
    Ok(numbers)
}

//! `retide_sync_skipped`, the table in the target database that lists the rows which each mirror leaves out.
//!
//! It is made when the first row is skipped. Users read it to see what a mirror lacks, and a sync reads it to know that
//! such a row's before-image is rightly missing.

use std::collections::HashSet;

use retide_core::Row;
use retide_store::Result;
use retide_store::internal::{Param, Transaction};
use xxhash_rust::xxh3::xxh3_128;

use super::target::{TableName, Target};

pub(super) const TABLE: &str = "retide_sync_skipped";
const COLUMNS: &str =
    "target TEXT NOT NULL, row_id TEXT NOT NULL, description TEXT NOT NULL, PRIMARY KEY (target, row_id)";

/// One mirror's part of the list, within one transaction.
pub(super) struct Skipped<'a> {
    tx: &'a Transaction,
    table: TableName,
    key: &'a str,
    row_ids: HashSet<String>,
}

/// A digest of a row's identity, which may itself be too long to store.
fn row_id(row: &Row) -> String {
    let identity = [&row.start.to_be_bytes(), &row.end.to_be_bytes(), row.key.encoded_bytes()].concat();
    format!("{:032x}", xxh3_128(&identity))
}

impl<'a> Skipped<'a> {
    pub async fn load(tx: &'a Transaction, target: &'a Target) -> Result<Self> {
        let table = target.bookkeeping(TABLE);
        let mut row_ids = HashSet::new();
        if table.exists(tx).await? {
            let select = format!("SELECT row_id FROM {} WHERE target = $1", table.quoted());
            for mut row in tx.query(&select, &[Param::Text(&target.key)]).await? {
                row_ids.insert(row.text()?);
            }
        }
        Ok(Self { tx, table, key: &target.key, row_ids })
    }

    pub fn count(&self) -> u64 {
        self.row_ids.len() as u64
    }

    pub async fn add(&mut self, row: &Row, description: &str) -> Result<()> {
        self.table.create_if_missing(self.tx, COLUMNS).await?;
        let id = row_id(row);
        // A row may have several adjustments, and is listed once for them all.
        if self.row_ids.contains(&id) {
            return Ok(());
        }
        let insert = format!("INSERT INTO {} VALUES ($1, $2, $3)", self.table.quoted());
        self.tx.execute(&insert, &[self.key, &id, description].map(Param::Text)).await?;
        self.row_ids.insert(id);
        Ok(())
    }

    /// Takes a row off the list, and says whether it was on it.
    pub async fn remove(&mut self, row: &Row) -> Result<bool> {
        if self.row_ids.is_empty() {
            return Ok(false);
        }
        let Some(id) = self.row_ids.take(&row_id(row)) else { return Ok(false) };
        let delete = format!("DELETE FROM {} WHERE target = $1 AND row_id = $2", self.table.quoted());
        self.tx.execute(&delete, &[self.key, &id].map(Param::Text)).await?;
        Ok(true)
    }

    pub async fn clear(self) -> Result<()> {
        if !self.row_ids.is_empty() {
            let delete = format!("DELETE FROM {} WHERE target = $1", self.table.quoted());
            self.tx.execute(&delete, &[Param::Text(self.key)]).await?;
        }
        Ok(())
    }
}

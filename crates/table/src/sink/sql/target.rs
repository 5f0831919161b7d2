//! Which SQL table a name stands for, and where the tables that describe it are.

use retide_store::internal::{Dialect, Param, Transaction};
use retide_store::{Error, Result};

use super::cells::without_nul;
use super::position;

/// The name of a SQL table. It has a schema in PostgreSQL, and none in SQLite.
#[derive(Clone)]
pub(super) struct TableName {
    schema: Option<String>,
    name: String,
}

pub(super) fn quote(name: &str) -> String {
    format!("\"{}\"", without_nul(name).replace('"', "\"\""))
}

impl TableName {
    fn in_schema(schema: &str, name: &str) -> Self {
        Self { schema: Some(schema.into()), name: name.into() }
    }

    /// Without its schema.
    pub fn bare(&self) -> &str {
        &self.name
    }

    pub fn quoted(&self) -> String {
        match &self.schema {
            Some(schema) => format!("{}.{}", quote(schema), quote(&self.name)),
            None => quote(&self.name),
        }
    }

    pub async fn exists(&self, tx: &Transaction) -> Result<bool> {
        let (select, name) = match self.schema {
            Some(_) => ("SELECT 1 WHERE to_regclass($1) IS NOT NULL", self.quoted()),
            None => ("SELECT 1 FROM sqlite_schema WHERE name = $1 COLLATE NOCASE", self.name.clone()),
        };
        Ok(tx.row(select, &[Param::Text(&name)]).await?.is_some())
    }

    /// Creates the table unless it exists, and says whether it did.
    pub async fn create_if_missing(&self, tx: &Transaction, columns: &str) -> Result<bool> {
        // `IF NOT EXISTS` would need the right to create tables, even where somebody else has made this one.
        let is_missing = !self.exists(tx).await?;
        if is_missing {
            tx.script(&format!("CREATE TABLE {} ({columns})", self.quoted())).await?;
        }
        Ok(is_missing)
    }
}

/// A mirror's SQL table, however the user spelled its name.
pub(super) struct Target {
    pub table: TableName,
    /// The schema of the tables that describe it, such as `retide_sync`.
    bookkeeping_schema: Option<String>,
    /// What those tables have for it in their column `target`.
    pub key: String,
}

/// Whether a schema has a `retide_sync` that this user may change, with a row for `key`.
async fn has_position(tx: &Transaction, schema: &str, key: &str) -> Result<bool> {
    let table = TableName::in_schema(schema, position::TABLE).quoted();
    let is_usable = "SELECT 1 WHERE has_table_privilege(to_regclass($1), 'UPDATE')";
    if tx.row(is_usable, &[Param::Text(&table)]).await?.is_none() {
        return Ok(false);
    }
    Ok(tx.row(&format!("SELECT 1 FROM {table} WHERE target = $1"), &[Param::Text(key)]).await?.is_some())
}

impl Target {
    pub async fn resolve(tx: &Transaction, dialect: Dialect, given: &str) -> Result<Self> {
        match dialect {
            Dialect::Sqlite => Self::in_sqlite(tx, given).await,
            Dialect::Postgres => Self::in_postgres(tx, given).await,
        }
    }

    /// One of the tables that describe the mirror.
    pub fn bookkeeping(&self, name: &str) -> TableName {
        TableName { schema: self.bookkeeping_schema.clone(), name: name.into() }
    }

    /// SQLite ignores the case of names, so the key is the spelling that was used first.
    async fn in_sqlite(tx: &Transaction, given: &str) -> Result<Self> {
        let table = TableName { schema: None, name: given.into() };
        let mut target = Self { table, bookkeeping_schema: None, key: given.into() };
        if target.bookkeeping(position::TABLE).exists(tx).await? {
            let select =
                "SELECT target FROM retide_sync WHERE target = $1 COLLATE NOCASE ORDER BY target <> $1 LIMIT 1";
            if let Some(mut row) = tx.row(select, &[Param::Text(given)]).await? {
                target.key = row.text()?;
            }
        }
        Ok(target)
    }

    /// A mirror is described in its own schema, under its name without the schema.
    async fn in_postgres(tx: &Transaction, given: &str) -> Result<Self> {
        let current = tx.row("SELECT current_schema() WHERE current_schema() IS NOT NULL", &[]).await?;
        let current = current.map(|mut row| row.text()).transpose()?;
        let Some((schema, name)) = given.split_once('.').or(current.as_deref().map(|current| (current, given))) else {
            let cause = "the search_path has no schema that this user may use";
            return Err(Error::new("invalid", format!("{cause}; give the table as SCHEMA.{given}")));
        };
        let table = TableName::in_schema(schema, name);

        // An older release described every mirror in the current schema, under the name as it was given.
        let qualified = format!("{schema}.{name}");
        if let Some(current) = &current
            && has_position(tx, current, &qualified).await?
            && (given == qualified || !has_position(tx, schema, name).await?)
        {
            return Ok(Self { table, bookkeeping_schema: Some(current.clone()), key: qualified });
        }
        Ok(Self { table, bookkeeping_schema: Some(schema.into()), key: name.into() })
    }

    /// The error for a SQL table that something else has changed.
    pub fn diverged(&self, cause: &str) -> Error {
        let remedy = "drop it to have it filled anew, or sync into another";
        Error::new("diverged", format!("{} {cause}; {remedy}", self.table.quoted()))
    }
}

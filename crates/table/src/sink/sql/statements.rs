//! The SQL that creates and changes a mirror's table, in each dialect.

use retide_formats::internal::Schema;
use retide_store::Result;
use retide_store::internal::{Dialect, Param, Transaction};

use super::MAX_NAME_BYTES;
use super::cells::{Cells, without_nul};
use super::target::{TableName, quote};
use crate::sink::Content;

/// The columns that PostgreSQL gives every table.
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

/// The statements for one SQL table.
pub(super) struct Statements {
    pub dialect: Dialect,
    /// What `CREATE TABLE` has in its parentheses.
    pub table_definition: String,
    columns: Vec<Column>,
    /// How many of the first columns identify a row, and so make the primary key.
    identity_count: usize,
    insert: String,
    delete: String,
}

struct Column {
    name: String,
    quoted_name: String,
    sql_type: &'static str,
}

/// The type of a numeric aggregate in SQLite, whose NUMERIC would round. [`Column::value`] chooses for each value.
const UNTYPED: &str = "";

impl Column {
    /// The expression that converts the expression `text` to this column's value.
    fn value(&self, text: &str) -> String {
        if self.sql_type != UNTYPED {
            return format!("CAST({text} AS {})", self.sql_type);
        }
        // It is stored as a number if SQLite can hold it exactly, and otherwise stays text.
        let fits_a_double = format!("length(ltrim(replace({text}, '.', ''), '-0')) <= 15");
        let fits_an_integer = format!("CAST(CAST({text} AS INTEGER) AS TEXT) = {text}");
        format!("CASE WHEN {fits_a_double} OR {fits_an_integer} THEN CAST({text} AS NUMERIC) ELSE {text} END")
    }
}

/// The names of the columns, as distinct as the database needs them. One that would clash gets `_2`, `_3` and so on.
///
/// PostgreSQL cuts long names short and has columns of its own, and SQLite ignores case.
fn column_names(schema: &Schema, dialect: Dialect) -> Vec<String> {
    let (max_bytes, reserved): (usize, &[&str]) = match dialect {
        Dialect::Sqlite => (usize::MAX, &[]),
        Dialect::Postgres => (MAX_NAME_BYTES, &SYSTEM_COLUMNS),
    };
    let clash = |a: &str, b: &str| a == b || (dialect == Dialect::Sqlite && a.eq_ignore_ascii_case(b));
    let mut names: Vec<String> = Vec::new();
    for wanted in schema.names() {
        let wanted = without_nul(&wanted);
        let with_suffix = |suffix: &str| {
            let kept = wanted.floor_char_boundary(max_bytes - suffix.len());
            format!("{}{suffix}", &wanted[..kept])
        };
        let mut name = with_suffix("");
        let mut number = 2;
        while reserved.contains(&name.as_str()) || names.iter().any(|taken| clash(taken, &name)) {
            name = with_suffix(&format!("_{number}"));
            number += 1;
        }
        names.push(name);
    }
    names
}

/// The key's parts, `start`, `end`, the aggregates, the members if the job lists them, and `phase`.
fn columns(schema: &Schema, dialect: Dialect) -> Vec<Column> {
    let (timestamp_type, number_type) = match dialect {
        Dialect::Sqlite => ("TEXT", UNTYPED),
        Dialect::Postgres => ("TIMESTAMPTZ", "NUMERIC"),
    };
    let time_type = if schema.time_formatter.zone().is_some() { timestamp_type } else { "BIGINT" };

    let mut types = vec!["TEXT"; schema.keys.len()];
    types.extend([time_type, time_type]);
    for aggregate in &schema.aggregates {
        if aggregate.is_count() {
            types.push("BIGINT");
        } else if schema.is_numeric(aggregate) {
            types.push(number_type);
        } else {
            types.push("TEXT");
        }
    }
    let names = column_names(schema, dialect);
    // The members and the phase are text.
    types.resize(names.len(), "TEXT");
    names
        .iter()
        .zip(types)
        .map(|(name, sql_type)| Column { name: name.clone(), quoted_name: quote(name), sql_type })
        .collect()
}

async fn number(tx: &Transaction, select: &str, params: &[Param<'_>]) -> Result<Option<i64>> {
    tx.row(select, params).await?.map(|mut row| row.integer()).transpose()
}

impl Statements {
    /// In SQLite a statement takes one row, as a parameter for each column. In PostgreSQL, where each statement is a
    /// message to a server, it takes many rows, as one JSON array.
    pub fn new(schema: &Schema, content: Content, table: &TableName, dialect: Dialect) -> Self {
        let columns = columns(schema, dialect);
        // A row is identified by its key, its start and its end, and an adjustment also by its version.
        let identity_count = schema.keys.len() + if content == Content::Adjustments { 3 } else { 2 };

        let mut names = Vec::new();
        let mut definitions = Vec::new();
        let mut values = Vec::new();
        let mut conditions = Vec::new();
        for (index, column) in columns.iter().enumerate() {
            let name = column.quoted_name.as_str();
            let value = column.value(&match dialect {
                Dialect::Sqlite => format!("${}", index + 1),
                Dialect::Postgres => format!("given.cells ->> {index}"),
            });
            let equals = if index < identity_count { "=" } else { "IS NOT DISTINCT FROM" };
            names.push(name);
            definitions.push(format!("{name} {}", column.sql_type));
            conditions.push(format!("mirror.{name} {equals} {value}"));
            values.push(value);
        }
        let primary_key = names[..identity_count].join(", ");
        let table_definition = format!("{}, PRIMARY KEY ({primary_key})", definitions.join(", "));
        let values = values.join(", ");

        let given = "jsonb_array_elements(CAST($1 AS jsonb)) AS given (cells)";
        let (new_rows, using) = match dialect {
            Dialect::Sqlite => (format!("VALUES ({values})"), String::new()),
            Dialect::Postgres => (format!("SELECT {values} FROM {given}"), format!("USING {given}")),
        };
        let table = table.quoted();
        let insert = format!("INSERT INTO {table} ({}) {new_rows} ON CONFLICT DO NOTHING", names.join(", "));
        let delete = format!("DELETE FROM {table} AS mirror {using} WHERE {}", conditions.join(" AND "));
        Self { dialect, table_definition, columns, identity_count, insert, delete }
    }

    /// Whether an existing table has each column with its type, and just the right ones in its primary key.
    pub async fn fit(&self, tx: &Transaction, table: &TableName) -> Result<bool> {
        let (name, key_size, has_column) = match self.dialect {
            Dialect::Sqlite => (
                table.bare().to_owned(),
                "SELECT count(*) FROM pragma_table_info($1) WHERE pk > 0",
                "SELECT CAST(pk > 0 AS INTEGER) FROM pragma_table_info($1) WHERE name = $2 AND type = $3",
            ),
            Dialect::Postgres => (
                table.quoted(),
                "SELECT count(*) FROM pg_index, unnest(indkey) WHERE indrelid = to_regclass($1) AND indisprimary",
                "SELECT (SELECT count(*) FROM pg_index
                    WHERE indrelid = attrelid AND indisprimary AND attnum = ANY(indkey))
                FROM pg_attribute
                WHERE attrelid = to_regclass($1) AND CAST(attname AS TEXT) = $2 AND atttypid = to_regtype($3)",
            ),
        };
        for (index, column) in self.columns.iter().enumerate() {
            let params = [Param::Text(&name), Param::Text(&column.name), Param::Text(column.sql_type)];
            if number(tx, has_column, &params).await? != Some(i64::from(index < self.identity_count)) {
                return Ok(false);
            }
        }
        Ok(number(tx, key_size, &[Param::Text(&name)]).await? == Some(self.identity_count as i64))
    }

    /// Inserts each of the rows unless one with its identity exists, and says whether it inserted them all.
    pub async fn insert(&self, tx: &Transaction, rows: &[Cells]) -> Result<bool> {
        self.changes_all(tx, &self.insert, rows).await
    }

    /// Deletes each of the rows if all its columns match, and says whether it deleted them all.
    pub async fn delete(&self, tx: &Transaction, rows: &[Cells]) -> Result<bool> {
        self.changes_all(tx, &self.delete, rows).await
    }

    async fn changes_all(&self, tx: &Transaction, statement: &str, rows: &[Cells]) -> Result<bool> {
        let changed = match self.dialect {
            Dialect::Sqlite => {
                let cells = rows.iter().flatten();
                let params: Vec<_> = cells.map(|cell| cell.as_deref().map_or(Param::Null, Param::Text)).collect();
                tx.execute_all(statement, rows.first().map_or(0, Vec::len), &params).await?
            }
            Dialect::Postgres => {
                // Lists of strings always serialize.
                let json = serde_json::to_string(rows).unwrap_or_default();
                tx.execute(statement, &[Param::Text(&json)]).await?
            }
        };
        Ok(changed == rows.len() as u64)
    }
}

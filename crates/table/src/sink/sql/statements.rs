//! The SQL that creates and changes a mirror's table, in each dialect.

use retide_formats::internal::Schema;
use retide_store::internal::{Dialect, Param, Transaction};
use retide_store::{Error, Result};

use super::cells::without_nul;

/// The statements for one SQL table.
pub(super) struct Statements {
    /// The SQL table's name, as the user gave it.
    pub target: String,
    quoted_target: String,
    dialect: Dialect,
    pub column_count: usize,
    pub create: String,
    /// Takes a row's columns. It changes nothing if a row with that identity exists.
    pub insert: String,
    /// Takes a row's columns. It changes nothing unless all of them match.
    pub delete: String,
    pub delete_all: String,
    /// Gives a row unless the SQL table is empty.
    pub select_any: String,
}

struct Column {
    quoted_name: String,
    sql_type: &'static str,
}

/// The type of a numeric aggregate in SQLite, whose NUMERIC would round. [`Column::value`] chooses for each value.
const UNTYPED: &str = "";

impl Column {
    /// The expression that converts the text of parameter `number` to this column's value.
    fn value(&self, number: usize) -> String {
        let text = format!("${number}");
        if self.sql_type != UNTYPED {
            return format!("CAST({text} AS {})", self.sql_type);
        }
        // It is stored as a number if SQLite can hold it exactly, and otherwise stays text.
        let fits_a_double = format!("length(ltrim(replace({text}, '.', ''), '-0')) <= 15");
        let fits_an_integer = format!("CAST(CAST({text} AS INTEGER) AS TEXT) = {text}");
        format!("CASE WHEN {fits_a_double} OR {fits_an_integer} THEN CAST({text} AS NUMERIC) ELSE {text} END")
    }
}

fn quote(name: &str) -> String {
    format!("\"{}\"", without_nul(name).replace('"', "\"\""))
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
    let names = schema.names();
    // The members and the phase are text.
    types.resize(names.len(), "TEXT");
    names.iter().zip(types).map(|(name, sql_type)| Column { quoted_name: quote(name), sql_type }).collect()
}

impl Statements {
    pub fn new(schema: &Schema, target: &str, dialect: Dialect) -> Self {
        let table = match (dialect, target.split_once('.')) {
            (Dialect::Postgres, Some((namespace, name))) => format!("{}.{}", quote(namespace), quote(name)),
            _ => quote(target),
        };
        let columns = columns(schema, dialect);
        // A row is identified by its key, its start and its end.
        let identity_count = schema.keys.len() + 2;

        let mut names = Vec::new();
        let mut definitions = Vec::new();
        let mut values = Vec::new();
        let mut conditions = Vec::new();
        for (index, column) in columns.iter().enumerate() {
            let name = column.quoted_name.as_str();
            let value = column.value(index + 1);
            let equals = if index < identity_count { "=" } else { "IS NOT DISTINCT FROM" };
            names.push(name);
            definitions.push(format!("{name} {}", column.sql_type));
            conditions.push(format!("{name} {equals} {value}"));
            values.push(value);
        }
        let primary_key = names[..identity_count].join(", ");
        let names = names.join(", ");
        let definitions = definitions.join(", ");

        Self {
            create: format!("CREATE TABLE IF NOT EXISTS {table} ({definitions}, PRIMARY KEY ({primary_key}))"),
            insert: format!("INSERT INTO {table} ({names}) VALUES ({}) ON CONFLICT DO NOTHING", values.join(", ")),
            delete: format!("DELETE FROM {table} WHERE {}", conditions.join(" AND ")),
            delete_all: format!("DELETE FROM {table}"),
            select_any: format!("SELECT 1 FROM {table} LIMIT 1"),
            target: target.into(),
            quoted_target: table,
            dialect,
            column_count: columns.len(),
        }
    }

    pub async fn table_exists(&self, tx: &Transaction) -> Result<bool> {
        let (select, name) = match self.dialect {
            Dialect::Sqlite => ("SELECT 1 FROM sqlite_schema WHERE name = $1 COLLATE NOCASE", &self.target),
            Dialect::Postgres => ("SELECT 1 WHERE to_regclass($1) IS NOT NULL", &self.quoted_target),
        };
        Ok(tx.row(select, &[Param::Text(name)]).await?.is_some())
    }

    /// The error for a SQL table that something else has changed.
    pub fn diverged(&self, cause: &str) -> Error {
        let remedy = "drop it to have it filled anew, or sync into another";
        Error::new("diverged", format!("{} {cause}; {remedy}", self.quoted_target))
    }
}

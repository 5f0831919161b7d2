//! Keeps an ordinary SQL table equal to the rows. Each transaction checks its before-images and saves its version.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use retide_core::internal::net;
use retide_core::{Delta, Row, Value};
use retide_store::internal::{Database, Dialect, Param, Transaction};

use crate::{Error, Query, Result, Table};

/// A transaction takes whole versions until it has this many deltas.
const BATCH_DELTAS: usize = 10_000;
/// The version of a SQL table that must be filled anew. Below it, a refill is under way or was cut off.
const STALE: i64 = -1;
/// A refill that has stood still this long is taken over.
const PATIENCE: Duration = Duration::from_secs(3);
const LOCK: &str = "retide_sync";
const PREPARE: &str = "CREATE TABLE IF NOT EXISTS retide_sync (
    target TEXT PRIMARY KEY, source TEXT NOT NULL, source_id BIGINT NOT NULL, log_id BIGINT NOT NULL,
    version BIGINT NOT NULL)";

/// A PostgreSQL or SQLite table that follows a [`Table`].
pub struct Mirror {
    table: Table,
    database: Database,
    sql: Arc<Statements>,
}

struct Statements {
    target: String,
    quoted: String,
    create: String,
    insert: String,
    delete: String,
    width: usize,
}

/// A row's columns.
type Cells = Vec<Option<String>>;

fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\"").replace('\0', "\u{2400}"))
}

fn params(cells: &Cells) -> Vec<Param<'_>> {
    cells.iter().map(|cell| cell.as_deref().map_or(Param::Null, Param::Text)).collect()
}

impl Statements {
    fn new(table: &Table, target: &str, dialect: Dialect) -> Self {
        let (schema, is_sqlite) = (table.schema(), dialect == Dialect::Sqlite);
        let time = schema.clock.zone().map_or("BIGINT", |_| if is_sqlite { "TEXT" } else { "TIMESTAMPTZ" });
        let measure = |agg: &retide_core::Agg| match agg.is_count() {
            true => "BIGINT",
            // SQLite's NUMERIC would round, so the column has no type, and `value` below chooses.
            false if schema.is_numeric(agg) => {
                if is_sqlite {
                    ""
                } else {
                    "NUMERIC"
                }
            }
            false => "TEXT",
        };
        let types = schema.keys.iter().map(|_| "TEXT").chain([time; 2]).chain(schema.aggregates.iter().map(measure));
        let columns: Vec<_> = schema.names().iter().map(|name| quote(name)).zip(types.chain(["TEXT"; 2])).collect();
        let value = |nth: usize| {
            match columns[nth - 1].1 {
            "" => format!("CASE WHEN length(ltrim(replace(${nth}, '.', ''), '-0')) <= 15 OR CAST(CAST(${nth} AS INTEGER) AS TEXT) = ${nth}
                THEN CAST(${nth} AS NUMERIC) ELSE ${nth} END"),
            kind => format!("CAST(${nth} AS {kind})"),
        }
        };
        let (identity, width) = (schema.keys.len() + 2, columns.len());
        let join = |count: usize, joint: &str, each: &dyn Fn(usize, &str) -> String| {
            (1..=count).map(|nth| each(nth, &columns[nth - 1].0)).collect::<Vec<_>>().join(joint)
        };
        let quoted =
            if is_sqlite { quote(target) } else { target.splitn(2, '.').map(quote).collect::<Vec<_>>().join(".") };
        let (names, key) = (join(width, ", ", &|_, name| name.into()), join(identity, ", ", &|_, name| name.into()));
        let typed = join(width, ", ", &|nth, name| format!("{name} {}", columns[nth - 1].1));
        let same = |nth, name: &str| {
            format!("{name} {} {}", if nth <= identity { "=" } else { "IS NOT DISTINCT FROM" }, value(nth))
        };
        Self {
            create: format!("CREATE TABLE IF NOT EXISTS {quoted} ({typed}, PRIMARY KEY ({key}))"),
            insert: format!(
                "INSERT INTO {quoted} ({names}) VALUES ({}) ON CONFLICT DO NOTHING",
                join(width, ", ", &|nth, _| value(nth))
            ),
            delete: format!("DELETE FROM {quoted} WHERE {}", join(width, " AND ", &same)),
            target: target.into(),
            quoted,
            width,
        }
    }

    async fn saved(&self, tx: &Transaction) -> retide_store::Result<Option<(i64, i64, i64)>> {
        let row = tx
            .row("SELECT source_id, log_id, version FROM retide_sync WHERE target = $1", &[Param::Text(&self.target)])
            .await?;
        row.map(|mut row| Ok((row.integer()?, row.integer()?, row.integer()?))).transpose()
    }

    fn diverged(&self, cause: &str) -> retide_store::Error {
        retide_store::Error::new(
            "diverged",
            format!("{} {cause}; drop it to have it filled anew, or sync into another", self.quoted),
        )
    }
}

impl Table {
    /// Opens the table `into` of the database at `url`, to keep it equal to the rows.
    /// It is created if it is missing, as is `retide_sync`, which holds its version.
    pub async fn mirror(&self, url: &str, into: &str) -> Result<Mirror> {
        if into.is_empty()
            || into.contains('\0')
            || into.split('.').any(|part| part.len() > 63 || part.eq_ignore_ascii_case(LOCK))
        {
            return Err(Error::new(
                "invalid",
                format!("cannot sync into {into:?}; give a name of 1 to 63 bytes, other than {LOCK}"),
            ));
        }
        let database = Database::open(url).await?;
        Ok(Mirror { table: self.clone(), sql: Statements::new(self, into, database.dialect()).into(), database })
    }
}

impl Mirror {
    fn cells(&self, row: &Row, cells: &mut Cells) {
        let schema = self.table.schema();
        // PostgreSQL's text cannot hold a NUL.
        let text = |text: &str| Some(text.replace('\0', "\u{2400}"));
        cells.extend(row.key.parts().take(schema.keys.len()).map(|part| text(&part)));
        cells.extend([row.start, row.end].map(|time| Some(schema.clock.spell(time))));
        cells.extend(
            row.values().iter().map(|value| if *value == Value::Null { None } else { text(&value.to_string()) }),
        );
        cells.extend(schema.members.then(|| serde_json::to_string(row.members()).ok()));
        cells.push(Some(row.phase.name().into()));
    }

    /// The version that the SQL table is at.
    async fn prepare(&self) -> Result<i64> {
        let (sql, name, uid) =
            (Arc::clone(&self.sql), self.table.name().to_owned(), self.table.0.compiled.definition.uid as i64);
        let log_id = self.table.0.shelf.topic_id as i64;
        let exists = match self.database.dialect() {
            Dialect::Sqlite => ("SELECT 1 FROM sqlite_schema WHERE name = $1 COLLATE NOCASE", sql.target.clone()),
            Dialect::Postgres => ("SELECT 1 WHERE to_regclass($1) IS NOT NULL", sql.quoted.clone()),
        };
        let prepare = move |tx: Transaction| async move {
            let existed = tx.row(exists.0, &[Param::Text(&exists.1)]).await?.is_some();
            tx.script(&format!("{PREPARE}; {}", sql.create)).await?;
            let version = match sql.saved(&tx).await?.filter(|_| existed) {
                Some((source, log, version)) if (source, log) == (uid, log_id) => return Ok(version),
                // It was restored since, so a version may now stand for other rows.
                Some((source, ..)) if source == uid => STALE,
                _ if tx.row(&format!("SELECT 1 FROM {} LIMIT 1", sql.quoted), &[]).await?.is_some() => {
                    return Err(sql.diverged("has rows that are not from this table"));
                }
                _ => 0,
            };
            let upsert = "INSERT INTO retide_sync VALUES ($1, $2, $3, $4, $5)
                ON CONFLICT (target) DO UPDATE SET source = $2, source_id = $3, log_id = $4, version = $5";
            let row = [Param::Text(&sql.target), Param::Text(&name), uid.into(), log_id.into(), version.into()];
            tx.execute(upsert, &row).await.map(|_| version)
        };
        Ok(self.database.transact(LOCK, prepare).await?)
    }

    /// Fails with `conflict` if another has moved it from the version `from`.
    async fn apply(&self, from: i64, to: i64, deltas: &[Delta], clears: bool) -> Result<()> {
        let (sql, mut befores, mut afters) = (Arc::clone(&self.sql), Cells::new(), Cells::new());
        for Delta { before, after } in deltas {
            before.iter().for_each(|row| self.cells(row, &mut befores));
            after.iter().for_each(|row| self.cells(row, &mut afters));
        }
        let work = move |tx: Transaction| async move {
            let advance = "UPDATE retide_sync SET version = $3 WHERE target = $1 AND version = $2";
            if tx.execute(advance, &[Param::Text(&sql.target), from.into(), to.into()]).await? == 0 {
                return Err(retide_store::Error::new("conflict", "another sync was first"));
            }
            if clears {
                tx.script(&format!("DELETE FROM {}", sql.quoted)).await?;
            }
            for (statement, cells) in [(&sql.delete, &befores), (&sql.insert, &afters)] {
                if tx.execute_all(statement, sql.width, &params(cells)).await? != (cells.len() / sql.width) as u64 {
                    return Err(sql.diverged(&format!("is not as version {from} left it")));
                }
            }
            Ok(())
        };
        Ok(self.database.transact(LOCK, work).await?)
    }

    /// Fills the SQL table anew from the rows, where the changelog that it needs is gone.
    async fn reload(&self, from: i64) -> Result<()> {
        if from < STALE {
            tokio::time::sleep(PATIENCE).await;
        }
        let mut token = STALE - 1 - (RandomState::new().hash_one(0) >> 2) as i64;
        self.apply(from, token, &[], true).await?;
        let mut rows = self.table.rows(Query::new()).await?;
        while let Some(page) = rows.next_page().await? {
            let deltas: Vec<_> = page.into_iter().map(|row| Delta { before: None, after: Some(row) }).collect();
            for some in deltas.chunks(BATCH_DELTAS) {
                self.apply(token, token - 1, some, false).await?;
                token -= 1;
            }
        }
        self.apply(token, rows.version() as i64, &[], false).await
    }

    async fn try_sync(&self) -> Result<Option<u64>> {
        let (mut at, info) = (self.prepare().await?, self.table.info().await?);
        if at < info.earliest_cursor() as i64 {
            return self.reload(at).await.map(|()| None);
        }
        let (mut changes, mut deltas) = (self.table.changes(at as u64).await?, Vec::new());
        while let Some(outcome) = changes.next().await? {
            deltas.extend(outcome.deltas);
            if deltas.len() >= BATCH_DELTAS || outcome.version >= info.last_seq {
                net(&mut deltas);
                self.apply(at, outcome.version as i64, &std::mem::take(&mut deltas), false).await?;
                at = outcome.version as i64;
            }
        }
        Ok(Some(at as u64))
    }

    /// Brings the SQL table up to date, and gives its version. After a crash or an error, call it again.
    pub async fn sync(&self) -> Result<u64> {
        loop {
            match self.try_sync().await {
                Ok(Some(version)) => return Ok(version),
                Err(error) if error.code() != "conflict" => return Err(error),
                _ => {}
            }
        }
    }
}

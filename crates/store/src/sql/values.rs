//! Latest state, key-value and ordered records in SQL.

use super::row::params;
use super::{Param, STEP, Sql, Transaction};
use crate::backend::{KvBackend, LatestBackend, RecordsBackend, Reply, rules};
use crate::latest::{Outcome, Stored};
use crate::{Record, Result};

const LIVE: &str = "key = $1 AND (expires_at IS NULL OR expires_at > $2)";

async fn stored(tx: &Transaction, key: &str) -> Result<Option<Stored>> {
    let select = format!("SELECT {} FROM @latest WHERE {LIVE}", Stored::FIELDS.join(", "));
    let Some(mut row) = tx.row(&select, &[Param::Bytes(key.as_bytes()), tx.now.into()]).await? else { return Ok(None) };
    // What is of the wrong type is made malformed, so that the error names the key.
    Stored::from_fields(key, std::array::from_fn(|_| row.optional_bytes().unwrap_or(Some(vec![0xff])))).map(Some)
}

impl LatestBackend for Sql {
    fn transition<'a>(&'a self, key: &'a str, incoming: Stored, ttl: Option<i64>) -> Reply<'a, Outcome> {
        let owned = key.to_owned();
        self.write("latest", key, move |tx| async move {
            let outcome = rules::transition(&owned, stored(&tx, &owned).await?.as_ref(), &incoming)?;
            if outcome.changed() {
                let upsert =
                    "INSERT INTO @latest VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT (key) DO UPDATE
                    SET kind = $2, event_time = $3, received_at = $4, operation_id = $5, operation_fingerprint = $6,
                        value = $7, reason = $8, expires_at = $9";
                let fields = incoming.to_fields();
                let mut row = vec![Param::Bytes(owned.as_bytes())];
                row.extend(fields.iter().map(|field| field.as_ref().into()).chain([Param::from(tx.expiry(ttl))]));
                tx.execute(upsert, &row).await?;
            }
            Ok(outcome)
        })
    }

    fn record<'a>(&'a self, key: &'a str) -> Reply<'a, Option<Stored>> {
        let key = key.to_owned();
        self.read(|tx| async move { stored(&tx, &key).await })
    }
}

impl KvBackend for Sql {
    fn get<'a>(&'a self, key: &'a str) -> Reply<'a, Option<Vec<u8>>> {
        let key = Vec::from(key);
        self.read(|tx| async move {
            let row = tx.row(&format!("SELECT value FROM @kv WHERE {LIVE}"), params![&key, tx.now]).await?;
            row.map(|mut row| row.bytes()).transpose()
        })
    }

    fn set<'a>(&'a self, key: &'a str, value: &'a [u8], ttl: Option<i64>) -> Reply<'a, ()> {
        let (bytes, value) = (Vec::from(key), value.to_vec());
        self.write("kv", key, move |tx| async move {
            let upsert =
                "INSERT INTO @kv VALUES ($1, $2, $3) ON CONFLICT (key) DO UPDATE SET expires_at = $2, value = $3";
            tx.execute(upsert, params![&bytes, tx.expiry(ttl), &value]).await.map(drop)
        })
    }

    fn delete<'a>(&'a self, key: &'a str) -> Reply<'a, bool> {
        let bytes = Vec::from(key);
        self.write("kv", key, |tx| async move {
            Ok(tx.execute(&format!("DELETE FROM @kv WHERE {LIVE}"), params![&bytes, tx.now]).await? > 0)
        })
    }

    fn ttl<'a>(&'a self, key: &'a str) -> Reply<'a, Option<i64>> {
        let key = Vec::from(key);
        self.read(|tx| async move {
            let end = tx.integer(&format!("SELECT expires_at FROM @kv WHERE {LIVE}"), params![&key, tx.now]).await?;
            Ok(end.map(|end| end.saturating_sub(tx.now)))
        })
    }
}

const FIRST_OF_RANGE: &str = "FROM @records WHERE name = $1 AND key >= $2 AND key < $3 ORDER BY key LIMIT $4";

const RANGES_PER_STATEMENT: usize = 16;

/// A range with no end gets one above the longest key, so that one statement serves both.
fn owned_range(name: &str, from: &[u8], to: Option<&[u8]>) -> (String, Vec<u8>, Vec<u8>) {
    (name.into(), from.into(), to.map_or_else(|| vec![0xff; crate::limits::MAX_KEY_BYTES + 1], Vec::from))
}

impl RecordsBackend for Sql {
    fn put<'a>(&'a self, name: &'a str, records: &'a [(&'a [u8], &'a [u8])]) -> Reply<'a, ()> {
        let records: Vec<Record> = records.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let owned = name.to_owned();
        self.write("records", name, |tx| async move {
            let upsert = "INSERT INTO @records VALUES ($1, $2, $3) ON CONFLICT (name, key) DO UPDATE SET value = $3";
            let rows: Vec<_> = records.iter().flat_map(|(key, value)| *params![&owned, key, value]).collect();
            tx.execute_all(upsert, 3, &rows).await.map(drop)
        })
    }

    fn scan<'a>(&'a self, name: &'a str, from: &'a [u8], to: Option<&'a [u8]>, limit: usize) -> Reply<'a, Vec<Record>> {
        let (name, from, to) = owned_range(name, from, to);
        self.read(move |tx| async move {
            let select = format!("SELECT key, value {FIRST_OF_RANGE}");
            let rows = tx.query(&select, params![&name, &from, &to, limit as u64]).await?;
            rows.into_iter().map(|mut row| Ok((row.bytes()?, row.bytes()?))).collect()
        })
    }

    fn first_of_each<'a>(&'a self, name: &'a str, starts: &'a [Vec<u8>], to: &'a [u8]) -> Reply<'a, Vec<Record>> {
        let (name, starts, to) = (name.to_owned(), starts.to_vec(), to.to_vec());
        self.read(move |tx| async move {
            let first = |number| {
                let range = format!("name = $1 AND key >= ${number} AND key < $2");
                format!("SELECT * FROM (SELECT key, value FROM @records WHERE {range} ORDER BY key LIMIT 1) r{number}")
            };
            let select = (3..3 + RANGES_PER_STATEMENT).map(first).collect::<Vec<_>>().join(" UNION ALL ");
            let mut records = Vec::new();
            for some in starts.chunks(RANGES_PER_STATEMENT) {
                // Empty ranges fill the last statement, so that there is only one to prepare.
                let froms = some.iter().chain(std::iter::repeat(&to)).take(RANGES_PER_STATEMENT);
                let mut params = params![&name, &to].to_vec();
                params.extend(froms.map(Param::from));
                for mut row in tx.query(&select, &params).await? {
                    records.push((row.bytes()?, row.bytes()?));
                }
            }
            Ok(records)
        })
    }

    fn delete_some<'a>(&'a self, name: &'a str, from: &'a [u8], to: Option<&'a [u8]>) -> Reply<'a, bool> {
        let (owned, from, to) = owned_range(name, from, to);
        self.write("records", name, |tx| async move {
            // This must not be one statement with a subquery. If PostgreSQL's statistics lack the name, it runs the
            // subquery again for each of the name's records.
            let select = format!("SELECT key {FIRST_OF_RANGE} OFFSET {STEP}");
            let first_kept = tx.row(&select, params![&owned, &from, &to, 1_u64]).await?;
            let first_kept = first_kept.map(|mut row| row.bytes()).transpose()?;
            let delete = "DELETE FROM @records WHERE name = $1 AND key >= $2 AND key < $3";
            tx.execute(delete, params![&owned, &from, first_kept.as_ref().unwrap_or(&to)]).await?;
            Ok(first_kept.is_some())
        })
    }
}

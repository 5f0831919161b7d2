//! A connection from the pool, for one transaction.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::BytesMut;
use deadpool_postgres::Object;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::error::with_causes;
use crate::sql::{Cell, Param, Row, Session};
use crate::{Error, Result};

/// How many statements of a batch are in flight at once.
const PIPELINE: usize = 512;

type Failure = Box<dyn std::error::Error + Sync + Send>;

pub(super) struct Borrowed {
    client: Option<Object>,
    name: Arc<str>,
    /// Behind a [pooler](super::pooler), each statement is sent with its text, and none is kept prepared.
    is_pooled: bool,
    /// Only a connection whose transaction has ended goes back to the pool.
    is_idle: AtomicBool,
    /// The keys to notify when the transaction commits.
    notifications: Mutex<Vec<String>>,
}

pub(super) fn failure(name: &str, error: &tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else {
        let text = with_causes(error);
        let is_denied =
            ["certificate", "password missing", "does not support TLS"].iter().any(|sign| text.contains(sign));
        return Error::new(if is_denied { "denied" } else { "unavailable" }, format!("{name}: {text}"));
    };
    let code = match refusal.code().code() {
        "55P03" | "57014" | "25P03" => "timeout",
        "42501" => "denied",
        "3D000" => "invalid",
        "53100" => "full",
        // Too many connections, or a standby that is not promoted yet.
        "53300" | "25006" => "unavailable",
        code if code.starts_with("28") => "denied",
        code if ["08", "40", "57"].contains(&&code[..2.min(code.len())]) => "unavailable",
        _ => "backend",
    };
    // Bad data, a broken constraint, or a limit such as the size of an index's entry.
    let is_about_values = ["22", "23", "54"].iter().any(|class| refusal.code().code().starts_with(class));
    Error::new(code, format!("{name}: {}", refusal.message())).about_values_if(is_about_values)
}

/// The parameters of a statement that is not prepared. The server infers their types, as it does when it prepares one.
fn untyped<'a>(params: &'a [Param<'a>]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    params.iter().map(|param| (param as &(dyn ToSql + Sync), Type::UNKNOWN)).collect()
}

/// Integers and texts go as text, which the server reads as the type that the statement needs.
impl ToSql for Param<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        match self {
            Self::Null => return Ok(IsNull::Yes),
            Self::Integer(integer) => out.extend_from_slice(itoa::Buffer::new().format(*integer).as_bytes()),
            Self::Text(text) => out.extend_from_slice(text.as_bytes()),
            Self::Bytes(bytes) => out.extend_from_slice(bytes),
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        if matches!(self, Self::Bytes(_)) { Format::Binary } else { Format::Text }
    }

    to_sql_checked!();
}

impl FromSql<'_> for Cell {
    fn from_sql(kind: &Type, raw: &[u8]) -> Result<Self, Failure> {
        Ok(match *kind {
            Type::INT8 => Self::Integer(i64::from_sql(kind, raw)?),
            Type::INT4 => Self::Integer(i32::from_sql(kind, raw)?.into()),
            Type::BYTEA | Type::TEXT | Type::VARCHAR | Type::NAME => Self::Bytes(raw.into()),
            _ => Self::Other,
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, Failure> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl Borrowed {
    pub fn new(client: Object, name: Arc<str>, is_pooled: bool) -> Self {
        Self { client: Some(client), name, is_pooled, is_idle: false.into(), notifications: Mutex::default() }
    }

    async fn with<'a, T, F>(&'a self, work: impl FnOnce(&'a Object) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, tokio_postgres::Error>>,
    {
        let client = self.client.as_ref().ok_or_else(|| Error::new("unavailable", "the connection was given up"))?;
        work(client).await.map_err(|error| failure(&self.name, &error))
    }

    /// Runs statements of which the last gives the time.
    pub async fn begin(&self, sql: &str) -> Result<i64> {
        let time = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok()??.parse().ok(),
            _ => None,
        };
        let messages = self.with(|client| client.simple_query(sql)).await?;
        messages
            .iter()
            .find_map(time)
            .ok_or_else(|| Error::new("backend", format!("{} did not tell the time", self.name)))
    }

    pub async fn commit(&self, channel: &str) -> Result<()> {
        // The channel is made from a namespace and each key is hexadecimal, so neither needs escaping.
        let statements: String =
            self.notifications.lock().iter().map(|key| format!("NOTIFY {channel}, '{key}';")).collect();
        self.script(&(statements + "COMMIT")).await.map_err(Error::in_doubt)?;
        self.is_idle.store(true, Ordering::Relaxed);
        Ok(())
    }

    pub async fn roll_back(&self) {
        let result = self.script("ROLLBACK").await;
        if let Err(error) = &result {
            tracing::debug!(%error, "cannot roll back a transaction, so its connection is closed instead");
        }
        self.is_idle.store(result.is_ok(), Ordering::Relaxed);
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        if !*self.is_idle.get_mut() {
            drop(self.client.take().map(Object::take));
        }
    }
}

impl Session for Borrowed {
    fn query<'a>(&'a self, sql: &'a str, params: &'a [Param<'a>]) -> BoxFuture<'a, Result<Vec<Row>>> {
        self.with(move |client| async move {
            let rows = if self.is_pooled {
                client.query_typed(sql, &untyped(params)).await?
            } else {
                let params: Vec<_> = params.iter().map(|param| param as &(dyn ToSql + Sync)).collect();
                client.query(&client.prepare_cached(sql).await?, &params).await?
            };
            rows.iter()
                .map(|row| (0..row.len()).map(|column| row.try_get(column)).collect::<Result<_, _>>().map(Row::new))
                .collect()
        })
        .boxed()
    }

    fn execute_all<'a>(&'a self, sql: &'a str, width: usize, params: &'a [Param<'a>]) -> BoxFuture<'a, Result<u64>> {
        self.with(move |client| async move {
            let prepared = &if self.is_pooled { None } else { Some(client.prepare_cached(sql).await?) };
            // Each is sent when it is first polled, which is in order.
            let send = |row: usize| {
                let params = &params[row * width..][..width];
                match prepared {
                    Some(statement) => client.execute_raw(statement, params.to_vec()).boxed(),
                    None => async move { client.execute_typed(sql, &untyped(params)).await }.boxed(),
                }
            };
            let sent = stream::iter(0..params.len() / width).map(send).buffered(PIPELINE);
            sent.try_fold(0, |sum, changed| async move { Ok(sum + changed) }).await
        })
        .boxed()
    }

    fn script<'a>(&'a self, sql: &'a str) -> BoxFuture<'a, Result<()>> {
        self.with(|client| client.batch_execute(sql)).boxed()
    }

    fn notify(&self, key: String) {
        self.notifications.lock().push(key);
    }
}

//! Transactions on SQLite or PostgreSQL, so that what uses SQL is written once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use xxhash_rust::xxh3::xxh3_64;

use super::{Param, Row};
use crate::hub::Listener;
#[cfg(feature = "sqlite")]
use crate::sqlite::{self, Mode, Sqlite, Unlocked};
use crate::store::within;
use crate::url::{Url, without_secrets};
use crate::{Error, Options, Result};

/// Which database it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// SQLite.
    Sqlite,
    /// PostgreSQL.
    Postgres,
}

/// A connection that is inside a transaction. Parameters are `$1`, `$2` and so on.
pub(crate) trait Session: Send + Sync {
    fn query<'a>(&'a self, sql: &'a str, params: &'a [Param<'a>]) -> BoxFuture<'a, Result<Vec<Row>>>;
    /// Runs `sql` for each row of `width` parameters, in order, and gives the number of rows changed.
    fn execute_all<'a>(&'a self, sql: &'a str, width: usize, params: &'a [Param<'a>]) -> BoxFuture<'a, Result<u64>>;
    fn script<'a>(&'a self, sql: &'a str) -> BoxFuture<'a, Result<()>>;
    /// Wakes the listeners of `key`, if the transaction commits.
    fn notify(&self, key: String);
}

/// The body of a transaction. It gets the time at which its lock was taken.
pub(crate) type Job = Box<dyn FnOnce(Arc<dyn Session>, i64) -> BoxFuture<'static, Result<()>> + Send>;

#[derive(Clone, Copy)]
pub(crate) enum Access {
    /// It sees one instant.
    Read,
    /// It runs alone among those with the same lock.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code, reason = "SQLite has one lock for all"))]
    Write { lock: i64 },
}

pub(crate) trait Driver: Send + Sync + 'static {
    fn dialect(&self) -> Dialect;
    /// Commits if the job succeeds. Only a failed commit is in doubt.
    fn run(&self, access: Access, job: Job) -> BoxFuture<'_, Result<()>>;
    /// Listens for the notifications of `key`. One can be lost, so a listener must also poll.
    fn listen(&self, key: &str) -> Listener;
    /// Rids its files of whatever was deleted. A server's files are its own to look after.
    fn purge(&self) -> BoxFuture<'_, Result<()>> {
        std::future::ready(Ok(())).boxed()
    }
}

/// An open database.
#[derive(Clone)]
pub struct Database {
    driver: Arc<dyn Driver>,
    pub(super) name: Arc<str>,
    pub(super) namespace: Arc<str>,
    timeout: Duration,
}

/// A transaction under way. It must wait for nothing but its own statements.
pub struct Transaction {
    session: Arc<dyn Session>,
    dialect: Dialect,
    /// `None` leaves the SQL as it is.
    namespace: Option<Arc<str>>,
    pub(super) now: i64,
    /// It is set whenever a statement starts, for a caller that times each of them.
    progress: Option<Arc<AtomicBool>>,
}

fn digest(namespace: &str, kind: &str, name: &str) -> u64 {
    xxh3_64([namespace, kind, name].join("\0").as_bytes())
}

/// The key under which changes to a topic, or to the published messages, are announced.
fn notification_key(namespace: &str, kind: &str, name: &str) -> String {
    format!("{:x}", digest(namespace, kind, name))
}

impl Database {
    pub(crate) fn speaks(scheme: &str) -> bool {
        cfg!(feature = "sqlite") && matches!(scheme, "" | "sqlite" | "file")
            || cfg!(feature = "postgres") && matches!(scheme, "postgres" | "postgresql")
    }

    pub(crate) fn new(driver: impl Driver, name: &str, options: &Options) -> Self {
        let (namespace, timeout) = (options.namespace.as_str().into(), options.timeout);
        Self { driver: Arc::new(driver), name: name.into(), namespace, timeout }
    }

    pub(crate) async fn connect(url: Url, name: &str, options: &Options) -> Result<Self> {
        match &*url.scheme {
            #[cfg(feature = "postgres")]
            "postgres" | "postgresql" => {
                Ok(Self::new(crate::postgres::Postgres::open(url, name, options)?, name, options))
            }
            #[cfg(feature = "sqlite")]
            "" | "sqlite" | "file" => {
                let path = sqlite::path_of(&url)?;
                match Sqlite::open(&path, Mode::Store, options).await {
                    Ok(sqlite) => Ok(Self::new(sqlite, name, options)),
                    Err(error) => Ok(Self::new(Unlocked::open(path, options, error).await?, name, options)),
                }
            }
            _ => Err(Error::invalid(format!("{name} is not a SQL database; give a SQLite file or postgres://"))),
        }
    }

    /// Opens a database of the user's, and adds nothing to it.
    pub async fn open(url: &str) -> Result<Self> {
        let (options, parsed) = Options::new().with_parameters(url)?;
        let name = without_secrets(url);
        #[cfg(feature = "sqlite")]
        if parsed.path().is_some() {
            let sqlite = Sqlite::open(&sqlite::path_of(&parsed)?, Mode::Foreign, &options).await?;
            return Ok(Self::new(sqlite, &name, &options));
        }
        Self::connect(parsed, &name, &options).await
    }

    /// Which database it is.
    pub fn dialect(&self) -> Dialect {
        self.driver.dialect()
    }

    /// Runs `work` as one transaction, alone among those that name `lock`.
    ///
    /// The timeout is for each statement, so the whole may take as long as it needs.
    pub async fn transact<T, F>(&self, lock: &str, work: impl FnOnce(Transaction) -> F + Send + 'static) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let has_progressed = Arc::new(AtomicBool::new(false));
        let progress = Some(Arc::clone(&has_progressed));
        let work = move |tx| work(Transaction { progress, ..tx });
        let mut whole = self.run(Access::Write { lock: digest("", "", lock) as i64 }, None, work);
        loop {
            match self.in_time((&mut whole).map(Ok)).await {
                Err(_) if has_progressed.swap(false, Ordering::Relaxed) => {}
                result => return result?,
            }
        }
    }

    pub(super) async fn in_time<T>(&self, future: impl Future<Output = Result<T>>) -> Result<T> {
        within(self.timeout, &self.name, future).await
    }

    /// In the SQL of `work`, `@name` is the namespace's table of that name.
    pub(super) fn write<T, F, W>(&self, kind: &str, name: &str, work: W) -> BoxFuture<'_, Result<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
        W: FnOnce(Transaction) -> F + Send + 'static,
    {
        let lock = digest(&self.namespace, kind, name) as i64;
        self.run(Access::Write { lock }, Some(Arc::clone(&self.namespace)), work)
    }

    pub(super) fn read<T, F, W>(&self, work: W) -> BoxFuture<'_, Result<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
        W: FnOnce(Transaction) -> F + Send + 'static,
    {
        self.run(Access::Read, Some(Arc::clone(&self.namespace)), work)
    }

    fn run<T, F, W>(&self, access: Access, namespace: Option<Arc<str>>, work: W) -> BoxFuture<'_, Result<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
        W: FnOnce(Transaction) -> F + Send + 'static,
    {
        let (sender, mut receiver) = oneshot::channel();
        let dialect = self.dialect();
        let job: Job = Box::new(move |session, now| {
            let work = work(Transaction { session, dialect, namespace, now, progress: None });
            let deliver = |value| {
                // This fails only if the caller has stopped waiting.
                let _ = sender.send(value);
            };
            work.map(|result| result.map(deliver)).boxed()
        });
        let lost = |_| Error::new("backend", "a transaction gave no result").in_doubt();
        self.driver.run(access, job).map(move |result| result.and_then(|()| receiver.try_recv().map_err(lost))).boxed()
    }

    pub(super) fn purge(&self) -> BoxFuture<'_, Result<()>> {
        self.driver.purge()
    }

    pub(super) fn listen(&self, kind: &str, name: &str) -> Listener {
        self.driver.listen(&notification_key(&self.namespace, kind, name))
    }
}

impl Transaction {
    /// The connection, for one more statement.
    fn session(&self) -> &dyn Session {
        if let Some(progress) = &self.progress {
            progress.store(true, Ordering::Relaxed);
        }
        &*self.session
    }

    fn expand(&self, sql: &str) -> String {
        let Some(namespace) = &self.namespace else { return sql.into() };
        let mut parts = sql.split('@');
        let mut expanded = String::from(parts.next().unwrap_or_default());
        let joint = if self.dialect == Dialect::Sqlite { "." } else { "\".\"" };
        for part in parts {
            let end = part.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap_or(part.len());
            expanded.extend(["\"", namespace, joint, &part[..end], "\"", &part[end..]]);
        }
        expanded
    }

    /// The rows of a statement.
    pub async fn query(&self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        self.session().query(&self.expand(sql), params).await
    }

    /// The row of a statement that gives at most one.
    pub async fn row(&self, sql: &str, params: &[Param<'_>]) -> Result<Option<Row>> {
        Ok(self.query(sql, params).await?.pop())
    }

    /// The integer that a statement gives, if it gives one.
    pub async fn integer(&self, sql: &str, params: &[Param<'_>]) -> Result<Option<i64>> {
        self.row(sql, params).await?.map_or(Ok(None), |mut row| row.optional_integer())
    }

    /// Runs a statement that has parameters, and gives the number of rows changed.
    pub async fn execute(&self, sql: &str, params: &[Param<'_>]) -> Result<u64> {
        self.execute_all(sql, params.len(), params).await
    }

    /// Runs a statement for each `width` parameters, in order, and gives the number of rows changed.
    pub async fn execute_all(&self, sql: &str, width: usize, params: &[Param<'_>]) -> Result<u64> {
        if params.is_empty() { Ok(0) } else { self.session().execute_all(&self.expand(sql), width, params).await }
    }

    /// Runs statements that have no parameters.
    pub async fn script(&self, sql: &str) -> Result<()> {
        self.session().script(&self.expand(sql)).await
    }

    pub(super) fn notify(&self, kind: &str, name: &str) {
        self.session.notify(notification_key(self.namespace.as_deref().unwrap_or_default(), kind, name));
    }

    pub(super) fn expiry(&self, ttl: Option<i64>) -> Option<i64> {
        ttl.map(|ttl| self.now.saturating_add(ttl))
    }
}

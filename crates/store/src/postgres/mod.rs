//! PostgreSQL: each call is a transaction on a pooled connection, under an advisory lock.

mod connect;
mod listen;
mod passfile;
mod pooler;
mod session;
mod settings;
mod tls;
mod verifier;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use deadpool_postgres::{Manager, ManagerConfig, Pool, PoolError};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::OnceCell;

use crate::error::with_causes;
use crate::hub::{Hub, Listener};
use crate::sql::{Access, Dialect, Driver, Job};
use crate::task::Task;
use crate::url::Url;
use crate::{Error, Options, Result};
use connect::Target;
use session::{Borrowed, failure};

pub(crate) struct Postgres {
    pool: Pool,
    name: Arc<str>,
    timeout: Duration,
    /// The channel of the namespace's wake-ups.
    channel: Arc<str>,
    /// `None` on a pool of the caller's.
    target: Option<Target>,
    listeners: Arc<Hub>,
    listening: OnceLock<Task>,
    /// Whether the server is a [`pooler`]. The first connection finds out.
    is_pooled: OnceCell<bool>,
}

impl Postgres {
    pub fn open(mut url: Url, name: &str, options: &Options) -> Result<Self> {
        let size = url.take_positive("pool_size")?.unwrap_or(8).min(10_000) as usize;
        let target = Target::parse(&url)?;
        let manager = Manager::from_connect(tokio_postgres::Config::new(), target.clone(), ManagerConfig::default());
        let pool = Pool::builder(manager).max_size(size).build();
        let pool = pool.map_err(|error| Error::new("backend", format!("cannot make a pool for {name}: {error}")))?;
        Ok(Self { name: name.into(), target: Some(target), ..Self::on_pool(pool, options) })
    }

    pub fn on_pool(pool: Pool, options: &Options) -> Self {
        Self {
            pool,
            name: "PostgreSQL".into(),
            timeout: options.timeout,
            channel: format!("retide_{}", options.namespace).into(),
            target: None,
            listeners: Arc::default(),
            listening: OnceLock::new(),
            is_pooled: OnceCell::new(),
        }
    }

    /// Gives up in half the timeout, so that the caller knows that nothing was written.
    async fn borrow(&self) -> Result<Borrowed> {
        let (name, wait) = (&self.name, self.timeout / 2);
        match tokio::time::timeout(wait, self.pool.get()).await {
            Ok(Ok(client)) => {
                let is_pooled = self.is_pooled.get_or_try_init(|| pooler::is_pooled(&client)).await;
                let is_pooled = *is_pooled.map_err(|error| failure(name, &error))?;
                Ok(Borrowed::new(client, Arc::clone(name), is_pooled))
            }
            Ok(Err(PoolError::Backend(error))) => Err(failure(name, &error)),
            Ok(Err(error)) => Err(Error::new("unavailable", format!("{name}: {}", with_causes(&error)))),
            Err(_) => Err(Error::new("timeout", format!("{name} gave no connection in {wait:?}"))),
        }
    }

    async fn transact(&self, access: Access, job: Job) -> Result<()> {
        // The server lets go of the lock of a client that has stopped, and of a statement that nobody waits for.
        let ms = self.timeout.as_millis();
        let limits =
            format!("SET LOCAL idle_in_transaction_session_timeout = {ms}; SET LOCAL statement_timeout = {ms}");
        let now = "SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint";
        let begin = match access {
            Access::Read => format!("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; {limits}; {now}"),
            // Each statement after the lock sees all that its last holder wrote.
            Access::Write { lock } => format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; {limits}; SET LOCAL lock_timeout = {};
                {now} FROM pg_advisory_xact_lock('{lock}'::bigint)",
                ms.div_ceil(2)
            ),
        };
        let session = Arc::new(self.borrow().await?);
        let result = async { job(Arc::clone(&session) as _, session.begin(&begin).await?).await }.await;
        match result {
            Ok(()) => session.commit(&self.channel).await,
            Err(error) => {
                session.roll_back().await;
                Err(error)
            }
        }
    }
}

impl Driver for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn run(&self, access: Access, job: Job) -> BoxFuture<'_, Result<()>> {
        self.transact(access, job).boxed()
    }

    fn listen(&self, key: &str) -> Listener {
        if let Some(target) = &self.target {
            let (channel, listeners) = (Arc::clone(&self.channel), Arc::clone(&self.listeners));
            self.listening
                .get_or_init(|| Task::spawn(listen::forever(target.clone(), channel, listeners, self.timeout)));
        }
        self.listeners.listen(key, 1)
    }
}

//! How a store is opened.

use std::time::Duration;

use futures_util::FutureExt;
use retide_core::internal::Tuning;

use crate::backend::Backend;
use crate::memory::Memory;
use crate::url::{Url, without_secrets};
use crate::{Clock, Error, Result, Store};

/// Settings for a [`Store`]. A parameter in the URL wins over the setting of the same name.
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(crate) namespace: String,
    pub(crate) timeout: Duration,
    pub(crate) clock: Clock,
    pub(crate) latest_prefix: Option<String>,
    pub(crate) ring: usize,
    /// An access key's id and its secret.
    pub(crate) s3_credentials: Option<(String, String)>,
    tuning: Tuning,
}

pub(crate) const DEFAULT_NAMESPACE: &str = "retide";

impl Store {
    /// The sizes that its tables use.
    #[doc(hidden)]
    pub fn tuning(&self) -> Tuning {
        self.options().tuning
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            namespace: DEFAULT_NAMESPACE.into(),
            timeout: Duration::from_secs(10),
            clock: Clock::default(),
            latest_prefix: None,
            ring: 1 << 20,
            s3_credentials: None,
            tuning: Tuning::DEFAULT,
        }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps tenants apart: a PostgreSQL schema, or a prefix of tables or keys. The default is `retide`.
    /// It has 1 to 48 of the characters `a-z`, `0-9` and `_`.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = namespace.into();
        self
    }

    /// How long one request to the backend may take, from 1 ms to a day. The default is 10 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.clamp(Duration::from_millis(1), Duration::from_secs(86_400));
        self
    }

    /// The clock of memory and SQLite, and of a transition's default `received_at`.
    pub fn clock(mut self, clock: Clock) -> Self {
        self.clock = clock;
        self
    }

    /// On Redis, the prefix of latest-state keys, with no braces. The default is `event-watermark:`,
    /// which any namespace but the default puts its name and a colon before.
    pub fn latest_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.latest_prefix = Some(prefix.into());
        self
    }

    /// In memory, how many entries a topic holds before its oldest are trimmed. The default is 1,048,576.
    pub fn ring(mut self, entries: usize) -> Self {
        self.ring = entries.max(1);
        self
    }

    /// The key for archives on S3, instead of `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`.
    pub fn s3_credentials(mut self, key_id: impl Into<String>, secret: impl Into<String>) -> Self {
        self.s3_credentials = Some((key_id.into(), secret.into()));
        self
    }

    /// Opens `memory:`, a SQLite file, `postgres://`, `redis://` or `rediss://`, and creates what is missing in it.
    pub async fn open(self, url: &str) -> Result<Store> {
        // The clients' futures are deeply nested, and would otherwise be part of every caller's type.
        self.connect(url).boxed().await
    }

    async fn connect(self, url: &str) -> Result<Store> {
        let name = without_secrets(url);
        let (options, url) = self.with_parameters(url)?;
        match &*url.scheme {
            "memory" => {
                url.finish("ring, namespace and timeout_ms")?;
                options.open_backend(Memory::new(&options))
            }
            #[cfg(feature = "redis")]
            "redis" | "rediss" => Store::new(crate::redis::Redis::open(url, &name, &options).await?, name, options),
            #[cfg(any(feature = "sqlite", feature = "postgres"))]
            scheme if crate::sql::Database::speaks(scheme) => {
                let database = crate::sql::Database::connect(url, &name, &options).await?;
                Store::new(crate::sql::Sql::open(database).await?, name, options)
            }
            "" | "sqlite" | "file" | "postgres" | "postgresql" => Err(not_compiled(&name)),
            #[cfg(not(feature = "redis"))]
            "redis" | "rediss" => Err(not_compiled(&name)),
            _ => Err(Error::invalid(format!(
                "{name} is not a store; give a file's path, memory:, postgres://, redis:// or rediss://"
            ))),
        }
    }

    /// For tests: sets the sizes of the caches, trees and checkpoints of the store's tables.
    #[doc(hidden)]
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning, ..self }
    }

    /// For tests, which wrap a backend to make it fail.
    #[doc(hidden)]
    pub fn open_backend(&self, backend: impl Backend) -> Result<Store> {
        Store::new(backend, "the store".into(), self.clone())
    }

    /// Opens a store on your own pool. With no connection to listen on, followers and subscribers poll.
    #[cfg(feature = "postgres")]
    pub async fn open_postgres_pool(self, pool: deadpool_postgres::Pool) -> Result<Store> {
        self.check()?;
        let database = crate::sql::Database::new(crate::postgres::Postgres::on_pool(pool, &self), "PostgreSQL", &self);
        Store::new(crate::sql::Sql::open(database).await?, "PostgreSQL".into(), self)
    }

    /// Opens a store on your own Redis connection. `client` makes the one that subscriptions need.
    ///
    /// The connection must not send a command again after a failure, or a write can happen twice.
    #[cfg(feature = "redis")]
    pub async fn open_redis_connection<C>(self, connection: C, client: ::redis::Client) -> Result<Store>
    where
        C: ::redis::aio::ConnectionLike + Clone + Send + Sync + 'static,
    {
        self.check()?;
        Store::new(crate::redis::Redis::on_connection(connection, client, &self).await?, "Redis".into(), self)
    }

    /// Takes the parameters that every backend has.
    pub(crate) fn with_parameters(mut self, url: &str) -> Result<(Self, Url)> {
        let mut url = Url::parse(url);
        if let Some(namespace) = url.take("namespace") {
            self = self.namespace(namespace);
        }
        if let Some(milliseconds) = url.take_positive("timeout_ms")? {
            self = self.timeout(Duration::from_millis(milliseconds));
        }
        match &*url.scheme {
            "memory" => {
                if let Some(ring) = url.take_positive("ring")? {
                    self = self.ring(ring as usize);
                }
            }
            "redis" | "rediss" => {
                if let Some(prefix) = url.take("latest_prefix") {
                    self = self.latest_prefix(prefix);
                }
            }
            _ => {}
        }
        self.check().map(|()| (self, url))
    }

    fn check(&self) -> Result<()> {
        let Self { namespace, latest_prefix, .. } = self;
        let is_plain = namespace.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if !is_plain || !(1..=48).contains(&namespace.len()) {
            return Err(Error::invalid(format!("the namespace {namespace:?} must be 1 to 48 of a-z, 0-9 and _")));
        }
        match latest_prefix.as_ref().filter(|prefix| prefix.contains(['{', '}'])) {
            Some(prefix) => Err(Error::invalid(format!("the latest_prefix {prefix:?} must have no braces"))),
            None => Ok(()),
        }
    }
}

fn not_compiled(name: &str) -> Error {
    let remedy = "turn on retide-store's feature sqlite, postgres or redis";
    Error::new("unsupported", format!("the backend of {name} was not compiled in; {remedy}"))
}

//! The ports on Redis, Valkey and Redis Cluster. Each call is one command or one script, on one slot.

mod connect;
mod coordination;
mod log;
mod pubsub;
mod reply;
mod router;
mod script;
pub mod stream;
mod values;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use percent_encoding::{AsciiSet, percent_encode};
use redis::aio::ConnectionLike;
use redis::{Client, Cmd, RedisResult, Value, cmd};

use crate::backend::{Backend, Reply, every_port};
use crate::options::DEFAULT_NAMESPACE;
use crate::store::within;
use crate::url::Url;
use crate::{Error, Options, Result};
use reply::Fields;
use router::Router;

const FORMAT: u16 = 1;

type Given = Box<dyn for<'a> Fn(&'a Cmd) -> BoxFuture<'a, RedisResult<Value>> + Send + Sync>;

pub(crate) struct Redis {
    router: Arc<Router>,
    /// The caller's own connection, which takes every command but subscriptions.
    given: Option<Given>,
    subscriber: pubsub::Subscriber,
    namespace: String,
    latest_prefix: String,
}

impl Redis {
    pub async fn open(url: Url, name: &str, options: &Options) -> Result<Self> {
        Self::new(connect::router(url, name, options)?, None, options).prepared(options).await
    }

    pub async fn on_connection<C>(connection: C, client: Client, options: &Options) -> Result<Self>
    where
        C: ConnectionLike + Clone + Send + Sync + 'static,
    {
        let given: Given = Box::new(move |command| {
            let mut connection = connection.clone();
            Box::pin(async move { connection.req_packed_command(command).await })
        });
        let router = Router::new(client.get_connection_info(), Vec::new(), "Redis", options.timeout)?;
        Self::new(router, Some(given), options).prepared(options).await
    }

    fn new(router: Router, given: Option<Given>, options: &Options) -> Self {
        let (router, namespace) = (Arc::new(router), options.namespace.clone());
        let latest_prefix = options.latest_prefix.clone().unwrap_or_else(|| match &*namespace {
            DEFAULT_NAMESPACE => "event-watermark:".into(),
            _ => format!("{namespace}:event-watermark:"),
        });
        let subscriber = pubsub::Subscriber::new(Arc::clone(&router), &namespace);
        Self { router, given, subscriber, namespace, latest_prefix }
    }

    /// Marks the namespace with its format, or refuses a newer one.
    async fn prepared(self, options: &Options) -> Result<Self> {
        let key = format!("{}:format", self.namespace);
        let check = async {
            // It reads first, so that a user who may not write can open the store.
            match self.send(&key, cmd("GET").arg(&key)).await?.optional_text()? {
                None => self.send(&key, cmd("SET").arg(&key).arg(FORMAT).arg("NX")).await.map(drop),
                Some(found) if found == FORMAT.to_string() => Ok(()),
                Some(found) => Err(Error::newer_format(&self.router.name, found.escape_debug(), FORMAT)),
            }
        };
        within(options.timeout, &self.router.name, check).await.map_err(|error| error.in_doubt_if(false))?;
        match within(options.timeout, &self.router.name, self.eviction_policy(&key)).await {
            Ok(Some(policy)) => tracing::warn!(
                "{} has the maxmemory-policy {policy}, so it deletes stored data when it is full; set noeviction",
                self.router.name
            ),
            Ok(None) => {}
            // The user may have no right to ask.
            Err(error) => tracing::debug!(%error, "cannot tell whether Redis evicts keys"),
        }
        Ok(self)
    }

    /// The policy of the server that has `key`, if that evicts keys which have no expiry.
    async fn eviction_policy(&self, key: &str) -> Result<Option<String>> {
        // Hosted services refuse CONFIG GET, but they answer this.
        let info = self.send(key, cmd("INFO").arg("memory")).await?.text()?;
        let policy = info.lines().find_map(|line| line.strip_prefix("maxmemory_policy:"));
        Ok(policy.filter(|policy| policy.starts_with("allkeys-")).map(Into::into))
    }

    /// `<namespace>:<kind>:{<name>}`. The braces put all the keys of one name in one slot.
    fn key(&self, kind: &str, name: &str) -> String {
        const ESCAPED: &AsciiSet = &AsciiSet::EMPTY.add(b'{').add(b'}').add(b'%');
        let mut key = String::with_capacity(self.namespace.len() + name.len() + 24);
        key.extend([&*self.namespace, ":", kind, ":{"].into_iter().chain(percent_encode(name.as_bytes(), ESCAPED)));
        key + "}"
    }

    /// The outer error is ours, and the inner one the server's.
    async fn attempt(&self, key: &str, command: &Cmd) -> Result<RedisResult<Value>> {
        match &self.given {
            Some(given) => Ok(given(command).await.and_then(Value::extract_error)),
            None => self.router.send(key, command).await,
        }
    }

    /// Sends `command` to the server that has `key`.
    async fn send<'a>(&self, key: &'a str, command: &Cmd) -> Result<Fields<'a>> {
        self.answer(key, self.attempt(key, command).await?)
    }

    fn answer<'a>(&self, key: &'a str, reply: RedisResult<Value>) -> Result<Fields<'a>> {
        reply.map(|value| Fields::of(key, value)).map_err(|error| reply::failure(&self.router.name, key, &error))
    }
}

impl Backend for Redis {
    every_port!();

    /// Redis itself expires latest state and values.
    fn reclaim(&self) -> Reply<'_, bool> {
        Reply::later(self.reclaim_leases())
    }
}

//! Latest state: a key holds its newest value, or its ending, whatever order the changes arrive in.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> retide_store::Result<()> {
//! use retide_store::latest::{Status, Transition};
//!
//! let devices = retide_store::Store::open("memory:").await?.latest::<u32>();
//! devices.apply(Transition::terminal("pump-7", 20).reason("unplugged")).await?;
//! let delayed = devices.apply(Transition::upsert("pump-7", 15).value(&1450)).await?;
//! assert_eq!(delayed.status, Status::BlockedByTerminal);
//! # Ok(()) }
//! ```

mod canonical;
mod codec;
pub(crate) mod stored;
mod time;
mod transition;

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::time::Duration;

use futures_util::{StreamExt, stream};

#[doc(hidden)]
pub use codec::parse_exact_json;
pub use codec::{Codec, Json, Text};
pub use retide_core::latest::Kind;
pub use stored::Stored;
pub use time::EventTime;
pub use transition::{Mark, Outcome, Record, Status, Transition};

use crate::backend::{Backend, LatestBackend, Reply};
use crate::{Error, Result, Store, limits};

/// How many keys of a batch are in flight at once.
const PIPELINE: usize = 64;

/// The latest state of every key, with values of type `V`.
#[derive(Debug)]
pub struct Latest<V, C = Json> {
    store: Store,
    codec: C,
    upsert_ttl: Duration,
    terminal_ttl: Duration,
    values: PhantomData<fn(V) -> V>,
}

impl<V, C: Clone> Clone for Latest<V, C> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), codec: self.codec.clone(), ..*self }
    }
}

impl<V> Latest<V> {
    pub(crate) fn new(store: Store) -> Self {
        let (upsert_ttl, terminal_ttl) = (Duration::from_secs(300), Duration::from_secs(7 * 86_400));
        Self { store, codec: Json, upsert_ttl, terminal_ttl, values: PhantomData }
    }
}

impl<V, C> Latest<V, C> {
    /// Encodes values with `codec`.
    #[must_use]
    pub fn codec<D: Codec<V>>(self, codec: D) -> Latest<V, D> {
        let Self { store, upsert_ttl, terminal_ttl, values, .. } = self;
        Latest { store, codec, upsert_ttl, terminal_ttl, values }
    }

    /// How long a value lasts after it last changed. The default is 300 s, and zero is for good.
    #[must_use]
    pub fn upsert_ttl(self, upsert_ttl: Duration) -> Self {
        Self { upsert_ttl, ..self }
    }

    /// How long an ending blocks older changes. The default is 7 days, and zero is for good.
    #[must_use]
    pub fn terminal_ttl(self, terminal_ttl: Duration) -> Self {
        Self { terminal_ttl, ..self }
    }
}

impl<V, C: Codec<V>> Latest<V, C> {
    #[inline]
    fn port(&self) -> Result<&dyn LatestBackend> {
        self.store.port("latest state", Backend::latest)
    }

    #[inline]
    fn encode(&self, transition: &Transition<'_, V>) -> Result<Stored> {
        let &Transition { key, kind, event_time, value, reason, operation_id, received_at } = transition;
        limits::key(key)?;
        if let Some(id) = operation_id {
            limits::key(id)?;
        }
        if kind == Kind::Terminal && value.is_some() {
            return Err(Error::invalid(format!("the terminal for {key:?} has a value; give it a reason instead")));
        }
        let value = value.map(|value| self.codec.encode(value)).transpose()?;
        [value.as_deref(), reason].into_iter().flatten().try_for_each(|text| limits::value(text.as_bytes()))?;
        let received_at = received_at.unwrap_or_else(|| self.store.options().clock.now().into());
        let mut stored =
            Stored { kind, event_time, received_at, operation: None, value, reason: reason.map(Into::into) };
        if let Some(id) = operation_id {
            stored.identify(id);
        }
        Ok(stored)
    }

    #[inline]
    fn send<'a>(&'a self, key: &'a str, incoming: Stored) -> Result<Reply<'a, Outcome>> {
        let ttl = if incoming.kind == Kind::Upsert { self.upsert_ttl } else { self.terminal_ttl };
        let ttl = (!ttl.is_zero()).then(|| limits::ttl(ttl)).transpose()?;
        Ok(self.port()?.transition(key, incoming, ttl))
    }

    /// Judges a transition against the key's record, and stores it if it wins.
    ///
    /// Hang side effects on [`Outcome::changed`]. They are not atomic with the transition: after a crash
    /// between the two, a retry is `replayed` and the side effect is still owed.
    #[inline]
    pub async fn apply(&self, transition: Transition<'_, V>) -> Result<Outcome> {
        self.store.write(self.send(transition.key, self.encode(&transition)?)?).await
    }

    /// Applies many, pipelined, and gives each its own result. Each is atomic, and those of one key keep their order.
    /// If any cannot be encoded, none is sent.
    pub async fn apply_all(&self, transitions: &[Transition<'_, V>]) -> Result<Vec<Result<Outcome>>> {
        let mut by_key = BTreeMap::<String, Vec<_>>::new();
        for (index, transition) in transitions.iter().enumerate() {
            by_key.entry(transition.key.into()).or_default().push((index, self.encode(transition)?));
        }
        // Once the store is down the rest are not sent, so the batch fails in the time that one call takes.
        let outage = &std::sync::OnceLock::<Error>::new();
        let in_order = move |(key, transitions): (String, Vec<(usize, Stored)>)| async move {
            let mut results = Vec::new();
            for (index, incoming) in transitions {
                let result = match outage.get().map_or_else(|| self.send(&key, incoming), |error| Err(error.clone())) {
                    Ok(reply) => self.store.write(reply).await,
                    Err(error) => Err(error),
                };
                if let Some(error) = result.as_ref().err().filter(|error| error.is_transient()) {
                    // This fails only if an earlier outage is recorded, which is the one to keep.
                    let _ = outage.set(error.clone().in_doubt_if(false));
                }
                results.push((index, result));
            }
            results
        };
        let mut results = stream::iter(by_key).map(in_order).buffer_unordered(PIPELINE).concat().await;
        results.sort_unstable_by_key(|(index, _)| *index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    /// The key's record, unless it is absent or has expired.
    pub async fn get(&self, key: &str) -> Result<Option<Record<V>>> {
        limits::key(key)?;
        let Some(stored) = self.store.read(self.port()?.record(key)).await? else { return Ok(None) };
        let decode = |text: String| {
            self.codec.decode(&text).map_err(|error| Error::new(error.code(), format!("key {key:?}: {error}")))
        };
        Ok(Some(Record {
            kind: stored.kind,
            event_time: stored.event_time,
            received_at: stored.received_at,
            operation_id: stored.operation.map(|operation| operation.id),
            value: stored.value.map(decode).transpose()?,
            reason: stored.reason.map(Into::into),
        }))
    }
}

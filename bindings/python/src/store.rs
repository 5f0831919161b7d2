//! The ports of a store. Each method starts a [`Call`].

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use retide_store::internal::{missing_file, parse_exact_json};
use retide_store::latest::{EventTime, Kind, Mark, Outcome, Transition};
use retide_store::log::{self, Entry, Keep};
use retide_store::{Clock, Item, Lease, Options, Received, Reservation};
use retide_table::internal::{users_topic, users_topics};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::call::{Call, Local};
use crate::error::{Result, usage};

/// It connects at its first use.
pub struct Lazy {
    url: String,
    options: Options,
    opened: OnceCell<Local<retide_store::Store>>,
}

impl Lazy {
    pub async fn open(&self) -> Result<retide_store::Store> {
        let open = || async { Local::new(self.options.clone().open(&self.url).await?) };
        self.opened.get_or_try_init(open).await?.get().cloned()
    }

    /// For calls that only look: a mistyped path must not leave an empty store behind.
    pub async fn open_existing(&self) -> Result<retide_store::Store> {
        match missing_file(&self.url) {
            Some(_) => Ok(retide_store::Store::open("memory:").await?),
            None => self.open().await,
        }
    }
}

#[pyclass(frozen, module = "retide._native")]
pub struct Store {
    /// `None` once it is closed.
    lazy: Mutex<Option<Arc<Lazy>>>,
    clock: Clock,
}

impl Store {
    pub fn lazy(&self) -> Result<Arc<Lazy>> {
        let closed = || retide_store::Error::new("closed", "the store is closed").into();
        self.lazy.lock().unwrap_or_else(PoisonError::into_inner).clone().ok_or_else(closed)
    }

    fn call<T, F>(&self, work: impl FnOnce(retide_store::Store) -> F + Send + 'static) -> Result<Call>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        let lazy = self.lazy()?;
        Ok(Call::new(async move { work(lazy.open().await?).await }))
    }
}

fn duration(milliseconds: f64) -> Result<Duration> {
    let duration = Duration::try_from_secs_f64(milliseconds / 1000.0)
        .ok()
        .map(|_| Duration::from_millis(milliseconds.ceil() as u64));
    Ok(duration
        .ok_or_else(|| retide_store::Error::new("invalid", format!("{milliseconds} ms is not a length of time")))?)
}

pub fn keep(last: Option<u64>, within_ms: Option<f64>) -> Result<Keep> {
    match (last, within_ms) {
        (Some(last), None) => Ok(Keep::Last(last)),
        (None, Some(within)) => duration(within).map(Keep::Within),
        _ => Err(usage("say what stays, with either keep or older_than_ms")),
    }
}

fn item(Item { payload, priority, ts, .. }: Item) -> (Vec<u8>, i64, i64) {
    (payload, priority, ts)
}

fn lease(Lease { id, value, token, expires_at, .. }: Lease) -> (String, Vec<u8>, i64, u64) {
    (id, value, expires_at, token)
}

fn entry(Entry { seq, created_at, payload, .. }: Entry) -> (u64, i64, Vec<u8>) {
    (seq, created_at, payload)
}

/// Times are spelled as JSON, which keeps integers and fractions apart.
type PlainMark = (&'static str, String);

fn mark(Mark { kind, event_time }: Mark) -> PlainMark {
    (if kind == Kind::Upsert { "upsert" } else { "terminal" }, event_time.to_string())
}

fn outcome(outcome: Outcome) -> (&'static str, bool, bool, Option<PlainMark>, PlainMark) {
    (outcome.status.name(), outcome.accepted(), outcome.changed(), outcome.previous.map(mark), mark(outcome.current))
}

/// The fields of a transition. The value and the times are JSON.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct PlainTransition {
    key: String,
    is_terminal: bool,
    event_time: String,
    value: Option<String>,
    reason: Option<String>,
    operation_id: Option<String>,
    ttl_ms: Option<f64>,
}

async fn transition(store: retide_store::Store, given: PlainTransition) -> Result<Outcome> {
    let time = given.event_time.parse::<EventTime>()?;
    let value = given.value.as_deref().map(parse_exact_json).transpose()?;
    let mut transition =
        if given.is_terminal { Transition::terminal(&given.key, time) } else { Transition::upsert(&given.key, time) };
    if let Some(value) = &value {
        transition = transition.value(value);
    }
    if let Some(reason) = &given.reason {
        transition = transition.reason(reason);
    }
    if let Some(operation_id) = &given.operation_id {
        transition = transition.operation_id(operation_id);
    }
    let mut latest = store.latest::<Value>();
    if let Some(ttl) = given.ttl_ms.map(duration).transpose()? {
        latest = latest.upsert_ttl(ttl).terminal_ttl(ttl);
    }
    Ok(latest.apply(transition).await?)
}

#[pymethods]
impl Store {
    #[new]
    fn new(url: String, has_manual_clock: bool) -> Self {
        let clock = if has_manual_clock { Clock::manual(0) } else { Clock::system() };
        let lazy = Lazy { url, options: Options::new().clock(clock.clone()), opened: OnceCell::new() };
        Self { lazy: Mutex::new(Some(lazy.into())), clock }
    }

    fn set_now(&self, now: i64) {
        self.clock.set(now);
    }

    fn open(&self) -> Result<Call> {
        self.call(async |_| Ok(()))
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| drop(self.lazy.lock().unwrap_or_else(PoisonError::into_inner).take()));
    }

    fn kv_get(&self, key: String) -> Result<Call> {
        self.call(async move |store| Ok(store.kv().get(&key).await?))
    }

    fn kv_set(&self, key: String, value: String, ttl_ms: Option<f64>) -> Result<Call> {
        self.call(async move |store| Ok(store.kv().set(&key, value, ttl_ms.map(duration).transpose()?).await?))
    }

    fn kv_delete(&self, key: String) -> Result<Call> {
        self.call(async move |store| Ok(store.kv().delete(&key).await?))
    }

    fn kv_ttl(&self, key: String) -> Result<Call> {
        self.call(async move |store| Ok(store.kv().ttl(&key).await?.map(|left| left.as_millis() as f64)))
    }

    fn counter_get(&self, key: String) -> Result<Call> {
        self.call(async move |store| Ok(store.counters().get(&key).await?))
    }

    fn counter_incrby(&self, key: String, delta: i64) -> Result<Call> {
        self.call(async move |store| Ok(store.counters().incrby(&key, delta).await?))
    }

    fn counter_reserve(&self, key: String, amount: i64, limit: i64, ttl_ms: Option<f64>) -> Result<Call> {
        let ttl = ttl_ms.map(duration).transpose()?;
        self.call(async move |store| {
            Ok(store.counters().reserve(&key, amount, limit, ttl).await?.map(|held| held.id()))
        })
    }

    fn counter_reconcile(&self, key: String, id: u64, amount: i64, actual: i64) -> Result<Call> {
        self.call(async move |store| {
            Ok(store.counters().reconcile(&Reservation::new(&key, id, amount), actual).await?.total)
        })
    }

    fn queue_enqueue(&self, queue: String, payload: String, priority: i64, ts: Option<i64>) -> Result<Call> {
        self.call(async move |store| Ok(store.queue(&queue).enqueue(payload, priority, ts).await?))
    }

    fn queue_drain(&self, queue: String, max: usize) -> Result<Call> {
        self.call(async move |store| {
            Ok(store.queue(&queue).drain(max).await?.into_iter().map(item).collect::<Vec<_>>())
        })
    }

    fn queue_peek(&self, queue: String) -> Result<Call> {
        self.call(async move |store| Ok(store.queue(&queue).peek().await?.map(item)))
    }

    fn queue_depth(&self, queue: String) -> Result<Call> {
        self.call(async move |store| Ok(store.queue(&queue).depth().await?))
    }

    fn lease_register(&self, id: String, value: String, ttl_ms: f64) -> Result<Call> {
        self.call(async move |store| Ok(lease(store.leases().register(&id, value, duration(ttl_ms)?).await?)))
    }

    fn lease_acquire(&self, id: String, value: String, ttl_ms: f64) -> Result<Call> {
        self.call(async move |store| Ok(store.leases().acquire(&id, value, duration(ttl_ms)?).await?.map(lease)))
    }

    fn lease_renew(&self, id: String, token: Option<u64>, ttl_ms: f64) -> Result<Call> {
        self.call(async move |store| Ok(store.leases().renew(&id, token, duration(ttl_ms)?).await?.is_some()))
    }

    fn lease_evict(&self, id: String, token: Option<u64>) -> Result<Call> {
        self.call(async move |store| Ok(store.leases().evict(&id, token).await?))
    }

    fn lease_get(&self, id: String) -> Result<Call> {
        self.call(async move |store| Ok(store.leases().get(&id).await?.map(lease)))
    }

    fn lease_list(&self) -> Result<Call> {
        self.call(async |store| Ok(store.leases().list().await?.into_iter().map(lease).collect::<Vec<_>>()))
    }

    fn publish(&self, channel: String, message: String) -> Result<Call> {
        self.call(async move |store| Ok(store.pubsub().publish(&channel, message).await?))
    }

    fn subscribe(&self, channel: String) -> Result<Call> {
        self.call(async move |store| Ok(Subscription(shared(store.pubsub().subscribe(&channel).await?)?)))
    }

    fn latest_apply(&self, given: PlainTransition) -> Result<Call> {
        self.call(async |store| transition(store, given).await.map(outcome))
    }

    fn latest_get(&self, key: String) -> Result<Call> {
        self.call(async move |store| {
            Ok(store.latest::<Value>().get(&key).await?.map(|record| {
                let (kind, time) = mark(Mark { kind: record.kind, event_time: record.event_time });
                let value = record.value.map(|value| value.to_string());
                (kind, time, value, record.reason, record.operation_id, record.received_at.to_string())
            }))
        })
    }

    fn topics(&self) -> Result<Call> {
        self.call(async |store| Ok(users_topics(&store).await?))
    }

    fn topic_append(&self, name: String, entries: Vec<Vec<u8>>, last_seq: Option<u64>) -> Result<Call> {
        self.call(async move |store| match (users_topic(&store, &name)?, last_seq) {
            (topic, Some(last_seq)) => Ok(topic.append_after(last_seq, &entries).await?),
            (topic, None) => Ok(topic.append(&entries).await?),
        })
    }

    fn topic_read(&self, name: String, after: u64, limit: usize) -> Result<Call> {
        self.call(async move |store| {
            Ok(store.topic(&name).read(after, limit).await?.into_iter().map(entry).collect::<Vec<_>>())
        })
    }

    fn topic_between(&self, name: String, from: i64, until: i64, limit: usize) -> Result<Call> {
        self.call(async move |store| {
            Ok(store.topic(&name).between(from, until, limit).await?.into_iter().map(entry).collect::<Vec<_>>())
        })
    }

    fn topic_follow(&self, name: String, after: u64) -> Result<Call> {
        self.call(async move |store| Ok(Follower(shared(store.topic(&name).follow(after))?)))
    }

    fn topic_last_seq(&self, name: String) -> Result<Call> {
        self.call(async move |store| Ok(store.topic(&name).info().await?.map_or(0, |info| info.last_seq)))
    }

    fn topic_trim(&self, name: String, last: Option<u64>, within_ms: Option<f64>) -> Result<Call> {
        self.call(async move |store| Ok(users_topic(&store, &name)?.trim(keep(last, within_ms)?).await?))
    }

    fn topic_archive(&self, name: String, to: String, last: Option<u64>, within_ms: Option<f64>) -> Result<Call> {
        self.call(async move |store| {
            Ok(users_topic(&store, &name)?
                .archive(&to, keep(last, within_ms)?)
                .await?
                .map_or(0, |archive| archive.through))
        })
    }

    fn topic_drop(&self, name: String) -> Result<Call> {
        self.call(async move |store| Ok(log::Topic::drop(&users_topic(&store, &name)?).await?))
    }

    fn topic_save_cursor(&self, name: String, cursor: String, seq: u64) -> Result<Call> {
        self.call(async move |store| Ok(users_topic(&store, &name)?.save_cursor(&cursor, seq).await?))
    }

    fn topic_cursor(&self, name: String, cursor: String) -> Result<Call> {
        self.call(async move |store| Ok(store.topic(&name).cursor(&cursor).await?))
    }
}

/// A reader that calls take turns at.
pub type Shared<T> = Arc<Local<tokio::sync::Mutex<T>>>;

pub fn shared<T>(reader: T) -> Result<Shared<T>> {
    Local::new(reader.into()).map(Arc::new)
}

#[pyclass(frozen, module = "retide._native")]
pub struct Subscription(Shared<retide_store::Subscription>);

#[pymethods]
impl Subscription {
    /// `None` where messages were missed.
    fn receive(&self) -> Call {
        let subscription = Arc::clone(&self.0);
        Call::new(async move {
            match subscription.get()?.lock().await.receive().await? {
                Received::Message(message) => Ok(Some(message.to_vec())),
                Received::Missed => Ok(None),
            }
        })
    }
}

#[pyclass(frozen, module = "retide._native")]
pub struct Follower(Shared<log::Follower>);

#[pymethods]
impl Follower {
    fn next(&self) -> Call {
        let follower = Arc::clone(&self.0);
        Call::new(async move { Ok(entry(follower.get()?.lock().await.next().await?)) })
    }
}

//! A store whose writes fail on demand, before or after they happen.

use std::sync::{Arc, Mutex};

use retide_store::backend::{Backend, Inbox, LogBackend, RecordsBackend, Reply};
use retide_store::log::{Append, ArchiveInfo, Entry, TopicInfo};
use retide_store::{Error, Options, Record, Result, Store};

type Fails = Arc<Mutex<dyn FnMut() -> bool + Send>>;

struct Faulty {
    inner: Store,
    fails: Fails,
}

/// The log and records of `inner`. `fails` is asked before and after each write.
/// Each call also yields once, so that tasks on one thread interleave.
pub fn faulty(inner: &Store, fails: impl FnMut() -> bool + Send + 'static) -> Store {
    Options::new()
        .tuning(inner.tuning())
        .open_backend(Faulty { inner: inner.clone(), fails: Arc::new(Mutex::new(fails)) })
        .unwrap()
}

thread_local!(static YIELDS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) });

/// How often calls to such stores have yielded on this thread.
pub fn yields() -> u64 {
    YIELDS.get()
}

async fn pause() {
    YIELDS.set(yields() + 1);
    tokio::task::yield_now().await;
}

impl Faulty {
    fn log(&self) -> &dyn LogBackend {
        self.inner.backend().log().unwrap()
    }

    fn records(&self) -> &dyn RecordsBackend {
        self.inner.backend().records().unwrap()
    }

    fn check(&self) -> Result<()> {
        if self.fails.lock().unwrap()() {
            Err(Error::new("unavailable", "an injected fault").in_doubt())
        } else {
            Ok(())
        }
    }

    fn write<'a, T: Send + 'a>(&'a self, write: impl FnOnce() -> Reply<'a, T> + Send + 'a) -> Reply<'a, T> {
        Reply::later(async move {
            pause().await;
            self.check()?;
            let result = write().await;
            self.check().and(result)
        })
    }

    fn read<'a, T: Send + 'a>(read: impl FnOnce() -> Reply<'a, T> + Send + 'a) -> Reply<'a, T> {
        Reply::later(async move {
            pause().await;
            read().await
        })
    }
}

impl Backend for Faulty {
    fn log(&self) -> Option<&dyn LogBackend> {
        Some(self)
    }

    fn records(&self) -> Option<&dyn RecordsBackend> {
        Some(self)
    }
}

impl LogBackend for Faulty {
    fn append<'a>(&'a self, topic: &'a str, append: &'a Append<'a>) -> Reply<'a, TopicInfo> {
        self.write(|| self.log().append(topic, append))
    }

    fn read<'a>(&'a self, topic: &'a str, after: u64, limit: usize) -> Reply<'a, (Option<TopicInfo>, Vec<Entry>)> {
        Self::read(move || self.log().read(topic, after, limit))
    }

    fn seek<'a>(&'a self, topic: &'a str, time: i64) -> Reply<'a, (Option<TopicInfo>, Option<u64>)> {
        Self::read(move || self.log().seek(topic, time))
    }

    fn trim<'a>(&'a self, topic: &'a str, id: u64, through: u64) -> Reply<'a, u64> {
        self.write(move || self.log().trim(topic, id, through))
    }

    fn mark_archived<'a>(
        &'a self,
        topic: &'a str,
        id: u64,
        from: Option<u64>,
        archive: &'a ArchiveInfo,
    ) -> Reply<'a, ()> {
        self.write(move || self.log().mark_archived(topic, id, from, archive))
    }

    fn drop_topic<'a>(&'a self, topic: &'a str) -> Reply<'a, bool> {
        self.write(|| self.log().drop_topic(topic))
    }

    fn topics(&self) -> Reply<'_, Vec<String>> {
        self.log().topics()
    }

    fn now(&self) -> Reply<'_, i64> {
        self.log().now()
    }

    fn watch<'a>(&'a self, topic: &'a str) -> Reply<'a, Box<dyn Inbox>> {
        self.log().watch(topic)
    }
}

impl RecordsBackend for Faulty {
    fn put<'a>(&'a self, name: &'a str, records: &'a [(&'a [u8], &'a [u8])]) -> Reply<'a, ()> {
        self.write(|| self.records().put(name, records))
    }

    fn scan<'a>(&'a self, name: &'a str, from: &'a [u8], to: Option<&'a [u8]>, limit: usize) -> Reply<'a, Vec<Record>> {
        Self::read(move || self.records().scan(name, from, to, limit))
    }

    fn delete_some<'a>(&'a self, name: &'a str, from: &'a [u8], to: Option<&'a [u8]>) -> Reply<'a, bool> {
        self.write(move || self.records().delete_some(name, from, to))
    }
}

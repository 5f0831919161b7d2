//! Ordered records.

use crate::backend::{Backend, RecordsBackend};
use crate::{Result, Store, limits};

/// A key and its value.
pub type Record = (Vec<u8>, Vec<u8>);

/// Starts the name of what the log keeps beside a topic. It is a control character, which users' names cannot have.
pub(crate) const BESIDE_TOPIC: char = '\u{1}';

/// A named set of values, in the byte order of their keys.
#[derive(Clone, Debug)]
pub struct Records {
    store: Store,
    name: Result<String>,
}

impl Records {
    pub(crate) fn new(store: Store, name: &str) -> Self {
        Self { store, name: limits::name(name).map(|()| name.into()) }
    }

    /// What the log keeps beside a topic.
    pub(crate) fn beside_topic(store: Store, topic: &str) -> Self {
        Self { store, name: limits::name(topic).map(|()| format!("{BESIDE_TOPIC}{topic}")) }
    }

    fn port(&self) -> Result<(&dyn RecordsBackend, &str)> {
        Ok((self.store.port("ordered records", Backend::records)?, self.name.as_ref().map_err(Clone::clone)?))
    }

    /// Writes all the records or none. Of two with one key, the later stays.
    pub async fn put(&self, records: &[(impl AsRef<[u8]>, impl AsRef<[u8]>)]) -> Result<()> {
        let records: Vec<_> = records.iter().map(|(key, value)| (key.as_ref(), value.as_ref())).collect();
        records.iter().try_for_each(|(key, value)| limits::record_key(key).and(limits::value(value)))?;
        limits::batch(records.len(), records.iter().map(|(key, value)| key.len() + value.len()).sum())?;
        let (port, name) = self.port()?;
        if records.is_empty() { Ok(()) } else { self.store.write(port.put(name, &records)).await }
    }

    /// The value of `key`.
    pub async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.scan(key, Some(&[key, &[0]].concat()), 1).await?.pop().map(|(_, value)| value))
    }

    /// The first `limit` records from the key `from`, and before the key `to`.
    /// The next page is from the last key with a zero byte added.
    pub async fn scan(&self, from: &[u8], to: Option<&[u8]>, limit: usize) -> Result<Vec<Record>> {
        let (port, name) = self.port()?;
        if limit == 0 || to.is_some_and(|to| to <= from) {
            Ok(Vec::new())
        } else {
            self.store.read(port.scan(name, from, to, limits::count(limit))).await
        }
    }

    /// For tables: the first record at or after each of `starts`, which must all be before `to`. They come in order, and
    /// each once. On a SQL server, that is many times quicker than a scan for each.
    #[doc(hidden)]
    pub async fn first_of_each(&self, starts: &[Vec<u8>], to: &[u8]) -> Result<Vec<Record>> {
        let (port, name) = self.port()?;
        let mut records = self.store.read(port.first_of_each(name, starts, to)).await?;
        records.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        records.dedup_by(|a, b| a.0 == b.0);
        Ok(records)
    }

    /// Deletes the records from the key `from`, and before the key `to`. It goes in steps, in key order.
    pub async fn delete(&self, from: &[u8], to: Option<&[u8]>) -> Result<()> {
        let (port, name) = self.port()?;
        let mut more = to.is_none_or(|to| from < to);
        while more {
            more = self.store.write(port.delete_some(name, from, to)).await?;
        }
        Ok(())
    }
}

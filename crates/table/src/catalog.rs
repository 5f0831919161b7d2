//! Says which topic holds the table of a name.
//!
//! That is `table:NAME`, unless a rebuild has moved the name: a store cannot rename a topic. The moved names are the
//! last entry of a topic of their own, so that an append changes them atomically. A store in which no table was ever
//! rebuilt has no such topic.
//!
//! What swaps the names is the seal in the old table's log, and the catalog only follows. So a rebuild that has reached
//! its swap is looked up in that log each time, until the catalog has been told.

use futures_util::future::BoxFuture;
use retide_store::log::Topic;

use crate::format::envelope::{self, Kind};
use crate::format::v2::lineage::{Home, Names, PendingRebuild, Stage};
use crate::table::{PREFIX, check_name};
use crate::{Error, Keep, Result, Store, format};

pub(crate) struct Catalog {
    store: Store,
    /// The seq of the entry that it was read from, or 0.
    seq: u64,
    pub names: Names,
    /// Whether it has swaps that the store's entry lacks.
    is_ahead: bool,
}

/// The topic that holds the catalog. It cannot clash with a table's, since no table's name starts with `~`.
fn own_topic(store: &Store) -> Topic {
    store.topic(&format!("{PREFIX}~names"))
}

/// A topic for a table that has no name yet.
pub(crate) fn unnamed_topic() -> String {
    format!("{PREFIX}~{:016x}", crate::random())
}

/// The payload of a topic's last entry, with the topic's id and the entry's seq.
async fn last_entry(topic: &Topic) -> Result<Option<(u64, u64, Vec<u8>)>> {
    while let Some(info) = topic.info().await? {
        match topic.read(info.last_seq.saturating_sub(1), 1).await {
            // Another process has appended a later entry and trimmed this one, so the read starts again.
            Err(error) if error.code() == "trimmed" && topic.info().await?.as_ref() != Some(&info) => {}
            read => return Ok(read?.pop().map(|entry| (info.id, entry.seq, entry.payload))),
        }
    }
    Ok(None)
}

impl Catalog {
    /// Reads the catalog. The future is boxed, since its type would otherwise be part of every caller's.
    pub fn load(store: &Store) -> BoxFuture<'_, Result<Self>> {
        Box::pin(Self::read(store))
    }

    async fn read(store: &Store) -> Result<Self> {
        let mut catalog = Self { store: store.clone(), seq: 0, names: Names::default(), is_ahead: false };
        let Some((_, seq, payload)) = last_entry(&own_topic(store)).await? else { return Ok(catalog) };
        catalog.seq = seq;
        catalog.names = envelope::open(Kind::Block, &payload)
            .map_err(|fault| fault.of("the list of rebuilt tables", "restore the tables into another store"))?;
        for (name, pending) in catalog.names.rebuilds.clone() {
            if matches!(pending.stage, Stage::Swapping | Stage::Fencing) {
                catalog.swap_if_sealed(name, pending).await?;
            }
        }
        Ok(catalog)
    }

    async fn swap_if_sealed(&mut self, name: String, pending: PendingRebuild) -> Result<()> {
        let old = self.topic_of(&name)?;
        let Some((id, version, payload)) = last_entry(&old).await? else { return Ok(()) };
        // Whoever reads a damaged entry is told so. It must not keep the other tables from opening.
        let is_sealed = format::open_entry(version, &payload).is_ok_and(|opened| opened.commit.is_seal());
        if id != pending.source_id || !is_sealed {
            return Ok(());
        }
        let rebuilt = self.store.topic(&pending.topic).info().await?.map(|info| (info.id, version));
        self.names.rebuilds.remove(&name);
        match pending.keep_as {
            Some(kept) => {
                self.names.homes.insert(kept, Home { topic: old.name().into(), rebuilt: None });
            }
            None => self.names.replaced.push(old.name().into()),
        }
        self.names.homes.insert(name, Home { topic: pending.topic, rebuilt });
        self.is_ahead = true;
        Ok(())
    }

    /// Stores it, and says whether it did. It does not if another process has changed the catalog since it was loaded.
    pub async fn save(&mut self) -> Result<bool> {
        let topic = own_topic(&self.store);
        self.seq = match topic.append_after(self.seq, &[envelope::seal_v2(Kind::Block, &self.names)]).await {
            Err(error) if error.code() == "conflict" => return Ok(false),
            appended => appended?,
        };
        self.is_ahead = false;
        if let Err(error) = topic.trim(Keep::Last(1)).await {
            tracing::debug!(%error, "the older lists of rebuilt tables are left for the next change");
        }
        Ok(true)
    }

    /// Stores the swaps that only seals have shown so far.
    pub async fn save_swaps(&mut self) -> Result<()> {
        while self.is_ahead && !self.save().await? {
            *self = Self::load(&self.store).await?;
        }
        Ok(())
    }

    pub fn topic_of(&self, name: &str) -> Result<Topic> {
        check_name(name)?;
        Ok(match self.names.homes.get(name) {
            Some(home) => self.store.topic(&home.topic),
            None => self.store.topic(&format!("{PREFIX}{name}")),
        })
    }

    /// [`Self::topic_of`], which fails with `exists` if an unfinished rebuild has reserved the name.
    pub fn topic_for_new_table(&self, name: &str) -> Result<Topic> {
        match self.names.rebuilds.iter().find(|(_, pending)| pending.keep_as.as_deref() == Some(name)) {
            None => self.topic_of(name),
            Some((rebuilt, _)) => {
                let cause = format!("an unfinished rebuild of table {rebuilt:?} is to keep the old table as {name:?}");
                Err(Error::new("exists", format!("{cause}; use another name, or drop {name:?} to give the rebuild up")))
            }
        }
    }

    /// The names of the tables among these topics, in order.
    pub fn names_of(&self, topics: &[String]) -> Vec<String> {
        let homes = &self.names.homes;
        let unmoved = topics.iter().filter_map(|topic| topic.strip_prefix(PREFIX));
        let unmoved = unmoved.filter(|name| !name.starts_with('~') && !homes.contains_key(*name));
        let moved = homes.iter().filter(|(_, home)| topics.contains(&home.topic)).map(|(name, _)| name.as_str());
        let mut names: Vec<String> = unmoved.chain(moved).map(Into::into).collect();
        names.sort();
        names
    }
}

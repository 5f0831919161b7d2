//! The catalog's list of unfinished rebuilds and erasures. A table has at most one.

use crate::catalog::Catalog;
use crate::format::v2::lineage::{PendingRebuild, Stage};
use crate::table::delete_with_archive;
use crate::{Error, Result, Store, Table};

impl Table {
    /// Lists a rebuild or an erasure in the catalog, or finds the same rebuild there. Any other is given up.
    pub(crate) async fn announce(&self, wanted: PendingRebuild) -> Result<PendingRebuild> {
        let store = &self.0.store;
        loop {
            let mut catalog = Catalog::load(store).await?;
            if catalog.topic_of(self.name())?.name() != self.0.topic.name() {
                return Err(self.rebuilt());
            }
            let Some(found) = catalog.names.rebuilds.get(self.name()).cloned() else {
                if let Some(kept) = &wanted.keep_as {
                    catalog.topic_for_new_table(kept)?;
                }
                catalog.names.rebuilds.insert(self.name().into(), wanted.clone());
                if catalog.save().await? {
                    return Ok(wanted);
                }
                continue;
            };
            // An erasure does not store its key, so nothing shows that it is the same one.
            if let Some(kept) = &found.keep_as {
                let alike = PendingRebuild { topic: found.topic.clone(), stage: found.stage, ..wanted.clone() };
                if found == alike && found.stage != Stage::GivenUp {
                    return Ok(found);
                }
                if found.stage == Stage::Swapping && found.source_id == wanted.source_id {
                    let new = self.open_successor(store, &store.topic(&found.topic)).await?;
                    self.swap(&new, &found).await?;
                    let cause = format!("another rebuild of table {:?} was swapping its names", self.name());
                    let effect = format!("has now finished, with the old table as {kept:?}");
                    return Err(Error::new(
                        "rebuilt",
                        format!("{cause}, and {effect}; check the table, and try again"),
                    ));
                }
            }
            if found.keep_as.is_none() && found.stage != Stage::GivenUp {
                tracing::warn!(
                    table = self.name(),
                    "an unfinished erasure is given up; run it again, unless this is it"
                );
            }
            give_up(store, self.name(), &found.topic).await?;
        }
    }

    /// If a rebuild or an erasure is unfinished, a phrase that names it in a message, and the last version that it has
    /// read.
    pub(crate) async fn version_read_by_rebuild(&self) -> Result<Option<(String, u64)>> {
        let mut catalog = Catalog::load(&self.0.store).await?;
        let pending = catalog.names.rebuilds.remove(self.name());
        let is_live = |pending: &PendingRebuild| {
            pending.source_id == self.0.block_store.topic_id && pending.stage != Stage::GivenUp
        };
        let Some(PendingRebuild { topic, keep_as, .. }) = pending.filter(is_live) else { return Ok(None) };
        let version = self.0.store.topic(&topic).info().await?.map_or(0, |info| info.last_seq);
        let reader = match keep_as {
            Some(kept) => format!("its unfinished rebuild; run that again, or drop {kept:?} to give it up"),
            None => "its unfinished erasure; run that again".into(),
        };
        Ok(Some((reader, version)))
    }
}

/// Deletes the new table in `topic` of an unfinished rebuild or erasure of the table `name`, unless it has taken that
/// name. A rebuild that has begun its swap cannot be given up.
pub(crate) async fn give_up(store: &Store, name: &str, topic: &str) -> Result<()> {
    loop {
        let mut catalog = Catalog::load(store).await?;
        if catalog.names.homes.values().any(|home| home.topic == topic) {
            return Ok(());
        }
        let old_topic = catalog.topic_of(name)?;
        let old = old_topic.info().await?;
        // An erasure archives its copy where the old table is archived, and may have stopped before it said so.
        let old_archive = old.as_ref().and_then(|old| old.archive.as_ref());
        let Some(pending) = catalog.names.rebuilds.get_mut(name).filter(|pending| pending.topic == topic) else {
            // Another process has given it up, and this one may have written to it since.
            return delete_with_archive(store, topic, None).await;
        };
        let may_be_sealed = old.as_ref().is_some_and(|old| old.id == pending.source_id);
        match pending.stage {
            Stage::Swapping if may_be_sealed && pending.keep_as.is_some() => {
                let cause = format!("the rebuild of table {name:?} has begun to swap its names");
                return Err(Error::new("conflict", format!("{cause}; run it again to finish it")));
            }
            Stage::Swapping if may_be_sealed => pending.stage = Stage::Fencing,
            Stage::Fencing if may_be_sealed => {
                if !Table::open_topic(store, name, old_topic).await?.fence().await? {
                    continue;
                }
                pending.stage = Stage::GivenUp;
            }
            Stage::Replaying | Stage::Swapping | Stage::Fencing => pending.stage = Stage::GivenUp,
            Stage::GivenUp => {
                delete_with_archive(store, topic, old_archive.filter(|_| pending.keep_as.is_none())).await?;
                catalog.names.rebuilds.remove(name);
            }
        }
        // Whether or not another process was first, the next round goes on from what is stored.
        catalog.save().await?;
    }
}

/// Gives up any unfinished rebuild or erasure of the table `name`, or that is to keep an old table under it. It says if
/// there was one.
pub(crate) async fn give_up_any_naming(store: &Store, name: &str) -> Result<bool> {
    let mut rebuilds = Catalog::load(store).await?.names.rebuilds;
    rebuilds.retain(|table, pending| table == name || pending.keep_as.as_deref() == Some(name));
    for (table, pending) in &rebuilds {
        give_up(store, table, &pending.topic).await?;
    }
    Ok(!rebuilds.is_empty())
}

//! Keeps the topics of tables out of the hands of those who use the log itself.

use retide_store::log::Topic;

use crate::table::PREFIX;
use crate::{Error, Result, Store};

/// The topic of this name, unless it belongs to a table.
pub fn users_topic(store: &Store, name: &str) -> Result<Topic> {
    if name.starts_with(PREFIX) {
        return Err(Error::new(
            "invalid",
            format!("topics that start with {PREFIX:?} belong to tables; use the table"),
        ));
    }
    Ok(store.topic(name))
}

/// The names of the topics that belong to no table.
pub async fn users_topics(store: &Store) -> Result<Vec<String>> {
    Ok(store.topics().await?.into_iter().filter(|name| !name.starts_with(PREFIX)).collect())
}

//! Redis evicts each key on its own. Deleting one key has the same effect, and says which.

use std::time::Duration;

use retide_store::{Result, Store};
use retide_testbed::{self as testbed, redis_cli};

use crate::{code, numbers, open};

async fn on_redis() -> (Store, impl Fn(&str)) {
    let namespace = testbed::fresh_name();
    let store = open(&format!("{}?namespace={namespace}", testbed::redis().url)).await;
    let evict = move |key: &str| {
        assert_eq!(redis_cli(testbed::redis().port, &["DEL", &format!("{namespace}:{key}")]), "1");
    };
    (store, evict)
}

#[tokio::test]
async fn records_that_lost_their_order_get_it_back() -> Result<()> {
    let (store, evict) = on_redis().await;
    let records = store.records("r");
    records.put(&[("a", "1"), ("b", "2")]).await?;
    evict("records:{r}:order");
    records.put(&[("b", "3"), ("c", "4")]).await?;
    evict("records:{r}:order");
    let expected = [("a", "1"), ("b", "3"), ("c", "4")].map(|(key, value)| (key.into(), value.into()));
    assert_eq!(records.scan(b"", None, 9).await?, expected);
    Ok(())
}

#[tokio::test]
async fn records_that_lost_their_values_are_refused_until_all_are_deleted() -> Result<()> {
    let (store, evict) = on_redis().await;
    let records = store.records("r");
    store.topic("r").append(&["x"]).await?;
    for keys in [&["records:{r}"][..], &["records:{r}", "records:{r}:order"]] {
        records.put(&[("a", "1")]).await?;
        for key in keys {
            evict(key);
        }
        records.delete(b"a", Some(b"b")).await?;
        assert_eq!([code(records.get(b"z").await), code(records.put(&[("b", "2")]).await)], ["evicted"; 2]);
        records.delete(b"", None).await?;
        assert_eq!(records.get(b"a").await?, None);
    }
    records.put(&[("a", "1")]).await?;
    records.delete(b"a", Some(b"b")).await?;
    assert_eq!(records.get(b"a").await?, None, "deleting the last record is no loss");
    Ok(())
}

#[tokio::test]
async fn a_topic_that_lost_its_state_or_entries_is_refused_until_it_is_dropped() -> Result<()> {
    let (store, evict) = on_redis().await;
    let topic = store.topic("t");
    for key in ["topic:{t}", "topic:{t}:entries"] {
        assert_eq!(topic.append(&numbers(1..=3)).await?, 3);
        evict(key);
        assert_eq!([code(topic.read(0, 9).await), code(topic.append(&["4"]).await)], ["evicted"; 2]);
        topic.drop().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_topic_that_lost_its_index_by_time_is_still_searched() -> Result<()> {
    let (store, evict) = on_redis().await;
    let topic = store.topic("t");
    for batch in 0..5 {
        topic.append(&["a", "b"]).await?;
        tokio::time::sleep(Duration::from_millis(2)).await;
        if batch == 2 {
            evict("topic:{t}:stamps");
        }
    }
    let entries = topic.read(0, 99).await?;
    for first in entries.iter().step_by(2) {
        assert_eq!(topic.seek(first.created_at).await?, first.seq - 1);
        assert_eq!(topic.seek(first.created_at + 1).await?, first.seq + 1);
    }
    Ok(())
}

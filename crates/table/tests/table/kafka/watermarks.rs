//! No partition makes another's records late, and none holds the watermark for ever.

use std::time::Duration;

use retide_table::{Ingest, Table};

use super::Topic;
use crate::following::{Follower, eventually};
use crate::{new_table, rejects};

async fn has_read(table: &Table, count: u64) {
    eventually(&format!("{count} are read"), async || table.status().await.unwrap().summary.read() == count).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_is_merged_so_that_only_a_partitions_own_disorder_counts() {
    let mut random = fastrand::Rng::with_seed(1);
    let topic = Topic::new(5);
    let mut total = 0;
    // They differ in length, in pace and in when they start. One is empty.
    for (partition, (start, step, count)) in (0..).zip([(0, 1, 6000), (0, 500, 12), (3000, 2, 900), (5990, 1, 50)]) {
        topic.write(partition, (0..count).map(|nth| start + nth * step + random.i64(0..=5)));
        total += count as u64;
    }
    for follows in [false, true] {
        let table = new_table("tumbling=1 max_delay=5").await;
        let source = Ingest::new().kafka(topic.input().partition_idle(Duration::from_millis(10))).commit_records(2000);
        if follows {
            let follower = Follower::start(table.clone(), source);
            has_read(&table, total).await;
            follower.stop().await;
        } else {
            table.ingest(source).await.unwrap();
        }
        let status = table.status().await.unwrap();
        assert_eq!(status.summary.applied, total);
        assert!(status.watermark > Some(6000));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_time_that_is_refused_does_not_keep_its_partition_back() {
    let now = retide_pipeline::internal::wall_clock() / 1_000_000;
    for (flags, stray) in [("max_jump=1m", now - 100), ("", now + 10 * 86_400)] {
        let (table, topic) = (new_table(&format!("tumbling=1s max_delay=5s {flags}")).await, Topic::new(2));
        let start = now - 1000;
        topic.write(0, (start..start + 10).chain([stray]).chain(start + 10..start + 100));
        topic.write(1, start..start + 100);
        let summary = table.ingest(topic.source()).await.unwrap();
        assert_eq!((summary.applied, summary.future, summary.late), (200, 1, 0), "{flags}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slower_partition_holds_the_others_until_it_is_idle() {
    let (table, topic) = (new_table("tumbling=1 max_delay=0").await, Topic::new(2));
    let follow = |idle| Follower::start(table.clone(), Ingest::new().kafka(topic.input().partition_idle(idle)));
    topic.write(0, [1, 50, 100]);
    topic.write(1, [2]);
    let follower = follow(Duration::from_secs(3600));
    has_read(&table, 2).await;
    topic.write(1, [3, 60]);
    has_read(&table, 5).await;
    follower.stop().await;
    assert_eq!(table.status().await.unwrap().watermark, Some(60));

    let follower = follow(Duration::from_millis(100));
    has_read(&table, 6).await;
    follower.stop().await;
    assert_eq!(table.status().await.unwrap().watermark, Some(100));
    assert_eq!(rejects(&table).await, []);
}

use std::collections::BTreeSet;
use std::time::Duration;

use retide_store::log::{Entry, Keep};
use retide_store::{Result, Store};

use super::{Bed, SHORT};
use crate::{LONG, assert_numbered, code, numbers, soon};

/// Three entries at each of `times` different times.
async fn fill(bed: &Bed, times: u64) -> Result<Vec<Entry>> {
    for time in 0..times {
        bed.store.topic("t").append(&numbers(3 * time + 1..=3 * time + 3)).await?;
        bed.pass().await;
    }
    bed.store.topic("t").read(0, 1000).await
}

pub async fn appends_are_numbered_and_conditional(bed: Bed) -> Result<()> {
    let topic = bed.store.topic("t");
    assert_eq!((topic.info().await?, topic.read(0, 9).await?, topic.append(&[""; 0]).await?), (None, vec![], 0));
    assert_eq!(code(topic.append_after(1, &["x"]).await), "conflict");
    assert_eq!(bed.store.topics().await?, [""; 0]);
    assert_eq!(topic.append_after(0, &numbers(1..=3)).await?, 3);
    assert_eq!(code(topic.append_after(2, &["x"]).await), "conflict");
    bed.clock.iter().for_each(|clock| clock.set(5));
    assert_eq!(bed.other.topic("t").append(&numbers(4..=12)).await?, 12);
    assert_numbered(&topic.read(2, 9).await?, 3..=11);
    assert!(topic.read(0, usize::MAX).await?.is_sorted_by_key(|entry| entry.created_at));
    assert_eq!((topic.read(12, 9).await?, topic.read(0, 0).await?), (vec![], vec![]));
    assert_eq!([code(topic.read(13, 1).await), code(topic.read(u64::MAX, 1).await)], ["beyond-end"; 2]);
    topic.save_cursor("billing", 7).await?;
    assert_eq!((bed.other.topic("t").cursor("billing").await?, topic.cursor("new").await?), (7, 0));
    Ok(())
}

pub async fn one_of_two_racing_writers_fails(bed: Bed) -> Result<()> {
    for seq in 0..30 {
        let results = bed
            .race(2, |store, _| async move { store.topic("t").append_after(seq, &[(seq + 1).to_string()]).await })
            .await;
        let results: BTreeSet<_> = results.into_iter().map(|result| result.map_err(|error| error.code())).collect();
        assert_eq!(results, [Ok(seq + 1), Err("conflict")].into());
    }
    assert_numbered(&bed.store.topic("t").read(0, 99).await?, 1..=30);
    Ok(())
}

pub async fn time_bounds_include_both_edges(bed: Bed) -> Result<()> {
    let (entries, topic) = (fill(&bed, 4).await?, bed.store.topic("t"));
    let (second, third) = (entries[3].created_at, entries[6].created_at);
    assert_numbered(&topic.between(second, third, 99).await?, 4..=9);
    assert_numbered(&topic.between(second, second, 99).await?, 4..=6);
    assert_eq!(topic.between(second + 1, third - 1, 99).await?, []);
    assert_numbered(&topic.since(second + 1, 4).await?, 7..=10);
    assert_eq!((topic.since(i64::MIN, 99).await?, topic.since(i64::MAX, 99).await?), (entries, vec![]));
    Ok(())
}

pub async fn a_cursor_below_the_floor_is_an_error(bed: Bed) -> Result<()> {
    let (entries, topic) = (fill(&bed, 3).await?, bed.store.topic("t"));
    assert_eq!((topic.trim(Keep::Last(5)).await?, topic.trim(Keep::Last(8)).await?), (4, 4));
    for error in [topic.read(3, 9).await.unwrap_err(), topic.follow(0).next().await.unwrap_err()] {
        assert_eq!((error.code(), error.floor()), ("trimmed", Some(4)));
    }
    assert_eq!(code(topic.since(entries[4].created_at, 9).await), "trimmed");
    assert_numbered(&topic.since(entries[4].created_at + 1, 9).await?, 7..=9);
    assert_numbered(&topic.read(4, 9).await?, 5..=9);
    assert_eq!((topic.trim(Keep::Last(0)).await?, topic.read(9, 9).await?), (9, vec![]));
    assert_eq!(topic.append(&["10"]).await?, 10);
    assert_numbered(&topic.read(9, 9).await?, 10..=10);
    Ok(())
}

/// A wall-clock cutoff given to Redis's `XTRIM MINID` would erase everything.
pub async fn trimming_by_age_keeps_what_is_young(bed: Bed) -> Result<()> {
    let (_, topic) = (fill(&bed, 2).await?, bed.store.topic("t"));
    assert_eq!((topic.trim(Keep::Within(LONG)).await?, topic.trim(Keep::Within(Duration::MAX)).await?), (0, 0));
    assert_numbered(&topic.read(0, 9).await?, 1..=6);
    if bed.clock.is_some() {
        assert_eq!(topic.trim(Keep::Within(SHORT)).await?, 3);
    }
    assert_eq!(topic.trim(Keep::Within(SHORT / 2)).await?, 6);
    Ok(())
}

pub async fn a_dropped_topic_is_not_mistaken_for_its_namesake(bed: Bed) -> Result<()> {
    let (_, topic) = (fill(&bed, 1).await?, bed.store.topic("t"));
    let (mut follower, pinned) = (topic.follow(2), topic.pinned(topic.info().await?.unwrap().id));
    assert_eq!(follower.next().await?.seq, 3);
    topic.save_cursor("c", 3).await?;
    bed.store.topic("a").append(&["1"]).await?;
    assert_eq!(bed.other.topics().await?, ["a", "t"]);
    assert_eq!((topic.drop().await?, topic.drop().await?, bed.other.topics().await?), (true, false, vec!["a".into()]));
    assert_eq!(code(pinned.append(&["x"]).await), "dropped");
    assert_eq!((topic.append(&numbers(1..=5)).await?, topic.cursor("c").await?), (5, 0));
    assert_eq!([code(follower.next().await), code(pinned.append(&["x"]).await)], ["dropped"; 2]);
    assert_numbered(&topic.since(0, 9).await?, 1..=5);
    Ok(())
}

pub async fn large_entries_are_read_in_pages(bed: Bed) -> Result<()> {
    let (topic, payloads) = (bed.store.topic("t"), [1, 2, 3].map(|byte| vec![byte; 6 << 20]));
    topic.append(&payloads).await?;
    assert_eq!(topic.read_some(0, 9).await?.len(), 2);
    assert!(topic.read(0, 9).await?.iter().map(|entry| &entry.payload).eq(&payloads));
    Ok(())
}

async fn reads_cross_the_seam(bed: &Bed, location: &str) -> Result<()> {
    let (entries, topic) = (fill(bed, 4).await?, bed.store.topic("t"));
    assert_eq!((topic.archive(location, Keep::Last(12)).await?, topic.info().await?.unwrap().archive), (None, None));
    for keep in [10, 7, 7, 4] {
        assert_eq!(topic.archive(location, Keep::Last(keep)).await?.unwrap().through, 12 - keep);
    }
    let topic = bed.other.topic("t");
    assert_eq!(topic.trim(Keep::Last(0)).await?, 8, "what is not archived stays");
    for after in 0..12 {
        assert_eq!(topic.read(after as u64, 5).await?, entries[after..12.min(after + 5)]);
        let time = entries[after].created_at;
        assert_eq!(topic.since(time, 99).await?, entries[after / 3 * 3..]);
        assert_eq!(topic.between(time - 1, time, 99).await?, entries[after / 3 * 3..][..3]);
    }
    Ok(())
}

pub async fn reads_cross_the_seam_of_an_archive_on_disk(bed: Bed) -> Result<()> {
    reads_cross_the_seam(&bed, bed.directory.path().join("new/archive").to_str().unwrap()).await
}

pub async fn reads_cross_the_seam_of_an_archive_on_s3(bed: Bed) -> Result<()> {
    reads_cross_the_seam(&bed, &retide_testbed::s3()).await
}

/// Seqs from a PostgreSQL sequence would make the follower skip, and INCR before XADD would fail appends.
pub async fn a_follower_of_eight_appenders_sees_every_seq_once_while_archiving(bed: Bed) -> Result<()> {
    const EACH: usize = 60;
    let append = |store: Store, writer: usize| async move {
        let mut acknowledged = Vec::new();
        for nth in 0..EACH {
            let payloads = ["a", "b"].map(|part| format!("{writer} {nth} {part}").into_bytes());
            let last = store.topic("t").append(&payloads).await.unwrap();
            acknowledged.extend((last - 1..).zip(payloads));
            tokio::task::yield_now().await;
        }
        acknowledged
    };
    let follow = async |pause| {
        let (mut follower, mut seen) = (bed.other.topic("t").follow(0), Vec::new());
        tokio::time::sleep(pause).await;
        while seen.len() < 16 * EACH {
            seen.push(follower.next().await.map(|entry| (entry.seq, entry.payload)).unwrap());
        }
        seen
    };
    let archive = async |store: &Store| {
        let (topic, location) = (store.topic("t"), bed.directory.path().to_str().unwrap());
        while topic
            .archive(location, Keep::Last(3))
            .await
            .unwrap()
            .is_none_or(|archive| archive.through < 16 * EACH as u64 - 3)
        {
            tokio::task::yield_now().await;
        }
    };
    let all = async {
        tokio::join!(
            follow(Duration::ZERO),
            follow(SHORT),
            archive(&bed.store),
            archive(&bed.other),
            bed.race(8, append)
        )
    };
    let (eager, tardy, (), (), acknowledged) = soon(all).await;
    let mut acknowledged = acknowledged.concat();
    acknowledged.sort();
    assert!(acknowledged.iter().map(|(seq, _)| *seq).eq(1..=16 * EACH as u64));
    assert!(eager == acknowledged && tardy == acknowledged);
    Ok(())
}

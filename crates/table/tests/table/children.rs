//! Tables that read another: when they are current, and what trimming, dropping and restoring do to them.

use retide_core::Time;
use retide_table::{Ingest, Job, Keep, Post, Query, Rebuild, Result, Store, Table};
use retide_testbed::faulty;

use crate::replays::{child_of, outcome};
use crate::{code, job, open, post, rejects, rows};

fn meter() -> Job {
    child_of("t", job("tumbling=10 agg=sum:v"))
}

async fn family() -> Result<(Store, Table, Table)> {
    let store = open("memory:").await;
    let parent = Table::create(&store, "t", &job("tumbling=10")).await?;
    post(&parent, "t,v\n1,5\n").await;
    let child = Table::create(&store, "child", &meter()).await?;
    Ok((store, parent, child))
}

async fn applied(table: &Table) -> u64 {
    table.status().await.unwrap().summary.applied
}

/// Posts to the parent from a process that dies right after its commit.
async fn post_and_die(store: &Store, body: &str) -> Result<()> {
    let (topic, versions) = (store.topic("table:t"), Table::open(store, "t").await?.version().await?);
    let copy = open("memory:").await;
    let file = tempfile::NamedTempFile::new().unwrap();
    Table::open(store, "t").await?.backup(&file).await?;
    post(&Table::restore(&copy, &file, None).await?, body).await;
    topic.append(&[copy.topic("table:t").read(versions, 1).await?.remove(0).payload]).await?;
    Ok(())
}

#[tokio::test]
async fn a_child_is_current_after_an_ingest_or_an_advance_and_follows_a_post_by_itself() -> Result<()> {
    let (_, parent, child) = family().await?;
    parent.ingest(Ingest::new().stream("more", &b"t,v\n2,7\n"[..])).await?;
    assert_eq!(applied(&child).await, 2);
    let mut changes = child.changes(child.version().await?).await?;
    post(&parent, "t,v\n11,1\n").await;
    assert_eq!(changes.wait().await?.deltas.len(), 1);
    parent.advance(10).await?;
    let status = child.status().await?;
    assert_eq!((status.final_rows, status.live_rows, status.lag), (1, 1, Some(0)));
    assert_eq!(parent.status().await?.lag, None);
    Ok(())
}

#[tokio::test]
async fn a_trim_keeps_what_a_child_has_not_read() -> Result<()> {
    let (store, parent, child) = family().await?;
    post_and_die(&store, "t,v\n2,1\n").await?;
    assert_eq!(child.status().await?.lag, Some(1));
    assert!(parent.trim(Keep::Last(0)).await? < 2);
    child.catch_up().await?;
    assert_eq!((applied(&child).await, child.status().await?.lag), (2, Some(0)));
    post(&parent, "t,v\n3,1\n").await;
    parent.catch_up().await?;
    assert!(parent.trim(Keep::Last(0)).await? >= 3);
    child.trim(Keep::Last(0)).await?;
    parent.advance(10).await?;
    assert_eq!((applied(&child).await, child.status().await?.final_rows), (3, 1));
    assert_eq!(code(Table::create(&store, "late", &meter()).await), "trimmed");
    assert_eq!(Table::list(&store).await?, ["child", "t"]);
    Ok(())
}

#[tokio::test]
async fn a_backfill_reads_the_archive_and_goes_on_after_a_crash_at_any_write() -> Result<()> {
    let archive = tempfile::tempdir().unwrap();
    for crash_at in 0.. {
        let (store, mut steps) = (open("memory:").await, 0..);
        let parent = Table::create(&store, "t", &job("tumbling=10 agg=sum:v")).await?;
        for time in 0..6 {
            post(&parent, &format!("t,v\n{},1\nx,1\n", time * 4)).await;
        }
        parent.archive(archive.path().to_str().unwrap(), Keep::Last(1)).await?;
        parent.advance(10).await?;
        let crashing = faulty(&store, move || steps.next() >= Some(crash_at));
        let has_finished = Table::create(&crashing, "child", &meter()).await.is_ok();
        assert_eq!(outcome(&Table::create(&store, "child", &meter()).await?).await, outcome(&parent).await);
        if has_finished {
            assert!(crash_at > 5);
            return Ok(());
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_child_knows_its_parent_from_a_namesake_and_from_an_older_backup() -> Result<()> {
    let (store, parent, child) = family().await?;
    let [older, newer, own] = [(); 3].map(|()| tempfile::NamedTempFile::new().unwrap());
    parent.backup(&older).await?;
    parent.ingest(Ingest::new().stream("more", &b"t,v\n2,7\n"[..])).await?;
    parent.backup(&newer).await?;
    child.backup(&own).await?;

    Table::drop(&store, "t").await?;
    Table::create(&store, "t", &job("tumbling=10")).await?.advance(10).await?;
    assert_eq!((child.status().await?.lag, child.status().await?.final_rows), (None, 0));
    assert_eq!(code(child.catch_up().await), "not-found");

    Table::drop(&store, "t").await?;
    let restored = Table::restore(&store, &older, None).await?;
    assert_eq!(code(child.catch_up().await), "rolled-back");
    post(&restored, "t,v\n3,1\n").await;
    assert_eq!((code(restored.advance(10).await), applied(&child).await), ("rolled-back", 2));

    let other = open("memory:").await;
    let child = Table::restore(&other, &own, Some("renamed")).await?;
    Table::restore(&other, &newer, None).await?.advance(10).await?;
    assert_eq!(child.status().await?.final_rows, 1);
    Ok(())
}

#[tokio::test]
async fn an_input_that_lacks_a_childs_column_is_refused_there_and_holds_nothing_up() -> Result<()> {
    let (store, parent, child) = family().await?;
    post(&parent, "t\n2\n3\n").await;
    post(&parent, "t,v\n4,1\n").await;
    parent.catch_up().await?;
    let refused: Vec<_> = rejects(&child).await.into_iter().map(|reject| (reject.line, reject.reason)).collect();
    assert_eq!(refused, [(2, "missing-field".into()), (3, "missing-field".into())]);
    assert_eq!(applied(&child).await, 2);
    let grandchild = Table::create(&store, "grandchild", &child_of("child", job("tumbling=10"))).await?;
    assert_eq!(outcome(&grandchild).await, outcome(&parent).await);
    Ok(())
}

#[tokio::test]
async fn a_child_that_cannot_work_is_not_created() -> Result<()> {
    let (store, ..) = family().await?;
    Table::create(&store, "used", &job("tumbling=10 store_fields=used")).await?;
    Table::create(&store, "timed", &job("tumbling=1d")).await?;
    for (parent, flags, error) in [
        ("none", "tumbling=10", "not-found"),
        ("new", "tumbling=10", "not-found"),
        ("used", "tumbling=10", "not-kept"),
        ("t", "tumbling=1d", "usage"),
        ("timed", "tumbling=1d max_delay=1h quiet_after=1h", "usage"),
    ] {
        assert_eq!(code(Table::create(&store, "new", &child_of(parent, job(flags))).await), error);
    }
    assert_eq!(code(Table::create(&store, "child", &child_of("t", job("tumbling=20"))).await), "exists");
    assert_eq!(Table::list(&store).await?, ["child", "t", "timed", "used"]);
    Ok(())
}

#[tokio::test]
async fn a_child_takes_the_flags_that_say_how_its_parents_values_are_written() -> Result<()> {
    let store = open("memory:").await;
    let flags = "tumbling=1d agg=sum:v time_format=%m/%d/%Y decimal=comma input_timezone=Asia/Tokyo";
    let parent = Table::create(&store, "t", &job(flags)).await?;
    parent.post(Post::new("t;v\n02/01/2026;1.234\n")).await?;
    let child = Table::create(&store, "child", &child_of("t", job("tumbling=1d agg=sum:v"))).await?;
    assert_eq!(rows(&child, Query::new()).await?, rows(&parent, Query::new()).await?);
    Ok(())
}

#[tokio::test]
async fn a_rebuilt_child_goes_on_following_unless_it_is_detached() -> Result<()> {
    let (store, parent, child) = family().await?;
    parent.catch_up().await?;
    let child = child.rebuild(Rebuild::new().job(child_of("t", job("tumbling=5 agg=max:v"))), "old").await?;
    parent.ingest(Ingest::new().stream("more", &b"t,v\n7,7\n"[..])).await?;
    let old = Table::open(&store, "old").await?;
    assert_eq!((child.status().await?.live_rows, applied(&old).await, old.status().await?.lag), (2, 1, None));
    assert_eq!(code(child.rebuild(Rebuild::new().job(child_of("old", job("tumbling=5"))), "x").await), "usage");
    let detached = child.rebuild(Rebuild::new().job(job("tumbling=5")), "older").await?;
    parent.advance(10).await?;
    assert_eq!(detached.status().await?.final_rows, 0);
    Ok(())
}

#[tokio::test]
async fn a_child_never_reads_a_parent_that_has_lost_its_whole_records() -> Result<()> {
    let (store, parent, child) = family().await?;
    let lean = || Rebuild::new().job(job("tumbling=10 agg=sum:t store_fields=used"));
    assert_eq!(code(parent.rebuild(lean(), "old").await), "not-kept");
    assert_eq!(Table::list(&store).await?, ["child", "t"]);

    let file = tempfile::NamedTempFile::new().unwrap();
    child.backup(&file).await?;
    Table::drop(&store, "child").await?;
    let parent = parent.rebuild(lean(), "old").await?;
    post(&parent, "t,v\n2,7\n").await;
    let child = Table::restore(&store, &file, None).await?;
    assert_eq!(code(child.catch_up().await), "not-kept");
    assert_eq!(applied(&child).await, 1);
    Ok(())
}

#[tokio::test]
async fn an_advance_past_the_clock_needs_force_if_a_descendant_takes_adjustments() -> Result<()> {
    let store = open("memory:").await;
    let parent = Table::create(&store, "t", &job("tumbling=1d")).await?;
    Table::create(&store, "child", &child_of("t", job("tumbling=1d"))).await?;
    let billed = Table::create(&store, "billed", &child_of("child", job("tumbling=1d adjust=30d"))).await?;
    assert_eq!(code(parent.advance(Time::MAX).await), "needs-force");
    assert_eq!(parent.status().await?.watermark, None);
    parent.force_advance(Time::MAX).await?;
    assert_eq!(billed.status().await?.watermark, Some(Time::MAX));
    Ok(())
}

//! Rebuilding: undoing a close, refusals, crashes, and what becomes of the old table and its users.

use std::io::Write;

use retide_table::internal::with_changed_flags;
use retide_table::{Ingest, Job, Keep, Post, Query, Rebuild, Result, Store, Table};
use retide_testbed::{self as testbed, faulty};

use crate::moving::sql;
use crate::replays::outcome;
use crate::{code, everything, job, open, post, rejects, rows};

const FLAGS: &str = "tumbling=10 id=id agg=sum:v";
const WRONG_CLOSE: u64 = 3;

/// A table that was closed too far, and has refused a record since.
async fn closed_wrongly(store: &Store, flags: &str) -> Result<Table> {
    let table = Table::create(store, "t", &job(flags)).await?;
    table.post(Post::new("id,t,v,k\na,1,5,x\nb,11,7,y\nc,soon,1,x\n").idempotency_key("first")).await?;
    assert_eq!(table.advance(100).await?, WRONG_CLOSE);
    assert_eq!(table.post(Post::new("id,t,v,k\nd,12,1,x\n")).await?.summary.late, 1);
    Ok(table)
}

fn undo() -> Rebuild<'static> {
    Rebuild::new().skip_advance(WRONG_CLOSE)
}

#[tokio::test]
async fn a_wrong_close_is_undone_with_or_without_whole_records() -> Result<()> {
    for flags in [FLAGS, &format!("{FLAGS} store_fields=used")] {
        let store = open("memory:").await;
        let table = closed_wrongly(&store, flags).await?;
        let (before, rows_before) = (everything(&table).await, rows(&table, Query::new()).await?);
        let mut differences = table.preview_rebuild(undo()).await?;
        let mut previewed = Vec::new();
        while let Some(delta) = differences.next().await? {
            previewed.push(delta.after.unwrap().to_string());
        }
        assert_eq!((everything(&table).await, store.topics().await?.len()), (before, 1));

        let new = table.rebuild(undo(), "old").await?;
        let status = new.status().await?;
        assert_eq!((status.version, status.final_rows, status.summary.applied), (4, 0, 3));
        assert_eq!(rows(&new, Query::new()).await?, previewed);
        assert_eq!(rejects(&new).await.iter().map(|reject| &*reject.reason).collect::<Vec<_>>(), ["bad-time"]);
        assert_eq!(new.verify().await?.fault, None);
        new.advance(10).await?;

        let old = Table::open(&store, "old").await?;
        assert_eq!((rows(&old, Query::new()).await?, old.verify().await?.fault), (rows_before, None));
        assert_eq!(
            [code(old.post(Post::new("id,t,v\nz,200,1\n")).await), code(old.advance(200).await)],
            ["read-only"; 2]
        );
        assert_eq!(code(old.rebuild(Rebuild::new(), "older").await), "read-only");
        old.trim(Keep::Last(0)).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_rebuild_that_changes_nothing_has_the_same_history() -> Result<()> {
    let table = crate::damage::filled(&open("memory:").await, "t").await;
    let before = everything(&table).await;
    assert_eq!(table.preview_rebuild(Rebuild::new()).await?.next().await?, None);
    assert_eq!(everything(&table.rebuild(Rebuild::new(), "old").await?).await, before);
    Ok(())
}

#[tokio::test]
async fn a_refused_rebuild_changes_nothing() -> Result<()> {
    let store = open("memory:").await;
    let table = closed_wrongly(&store, FLAGS).await?;
    let before = everything(&table).await;
    let with = |flags: &str| Rebuild::new().job(job(flags));
    for (rebuild, keep_as, error) in [
        (undo(), "t", "exists"),
        (undo(), "no name", "invalid"),
        (Rebuild::new().skip_advance(2), "old", "invalid"),
        (Rebuild::new().skip_advance(9), "old", "not-found"),
        (with("tumbling=10 session=10"), "old", "usage"),
        (with("tumbling=10 agg=sum:absent"), "old", "missing-field"),
        (with("tumbling=10s"), "old", "invalid"),
    ] {
        assert_eq!(code(table.rebuild(rebuild, keep_as).await), error);
        assert_eq!((&everything(&table).await, table.status().await?.rebuilding), (&before, None));
        assert!(store.topics().await?.iter().all(|topic| ["table:t", "table:~names"].contains(&&**topic)));
    }
    assert_eq!(code(table.preview_rebuild(with("tumbling=10 agg=sum:absent")).await), "missing-field");
    table.trim(Keep::Last(0)).await?;
    assert_eq!(code(table.rebuild(undo(), "old").await), "trimmed");

    let used = closed_wrongly(&open("memory:").await, &format!("{FLAGS} store_fields=used")).await?;
    for flags in ["tumbling=10 id=id agg=sum:t", "tumbling=10 id=id agg=sum:v key=k"] {
        assert_eq!(code(used.rebuild(with(flags), "old").await), "not-kept");
    }
    assert_eq!(used.rebuild(with("tumbling=20 id=id agg=max:v"), "old").await?.status().await?.final_rows, 1);
    Ok(())
}

#[tokio::test]
async fn after_a_crash_at_any_write_there_is_one_whole_table_and_the_rebuild_goes_on() -> Result<()> {
    let reference = closed_wrongly(&open("memory:").await, FLAGS).await?.rebuild(undo(), "old").await?;
    post(&reference, "id,t,v\ne,105,1\n").await;
    let expected = outcome(&reference).await;
    for crash_at in 0.. {
        let (store, mut steps) = (open("memory:").await, 0..);
        let writer = closed_wrongly(&store, FLAGS).await?;
        let crashing = Table::open(&faulty(&store, move || steps.next() >= Some(crash_at)), "t").await?;
        let has_finished = crashing.rebuild(undo(), "old").await.is_ok();

        let table = Table::open(&store, "t").await?;
        let names: &[&str] = if table.status().await?.final_rows == 0 { &["old", "t"] } else { &["t"] };
        assert_eq!(Table::list(&store).await?, names);
        post(&writer, "id,t,v\ne,105,1\n").await;
        assert_eq!(outcome(&table.rebuild(undo(), "old").await?).await, expected, "step {crash_at}");
        for name in ["old", "t"] {
            assert!(Table::drop(&store, name).await?);
        }
        assert_eq!(store.topics().await?, ["table:~names"]);
        if has_finished {
            assert!(crash_at > 10);
            return Ok(());
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_unfinished_rebuild_holds_back_trims_until_it_is_given_up_or_replaced() -> Result<()> {
    for remedy in ["drop old", "drop t", "rebuild"] {
        let (store, mut steps) = (open("memory:").await, 0..);
        let table = closed_wrongly(&store, FLAGS).await?;
        let crashing = Table::open(&faulty(&store, move || steps.next() >= Some(8)), "t").await?;
        assert_eq!(code(crashing.rebuild(undo(), "old").await), "unavailable");
        assert_eq!((table.status().await?.rebuilding, table.trim(Keep::Last(0)).await?), (Some(1), 0));
        assert_eq!(code(Table::create(&store, "old", &job(FLAGS)).await), "exists");
        match remedy.split_once(' ') {
            Some((_, name)) => assert!(Table::drop(&store, name).await?),
            None => drop(table.rebuild(Rebuild::new(), "other").await?),
        }
        Table::create(&store, "old", &job(FLAGS)).await?;
        assert_eq!(store.topics().await?.len(), Table::list(&store).await?.len() + 1, "{remedy}");
    }
    Ok(())
}

#[tokio::test]
async fn readers_of_the_old_table_are_told_and_its_writers_go_on() -> Result<()> {
    let store = open("memory:").await;
    let stale = closed_wrongly(&store, FLAGS).await?;
    let (mut follower, bookmark) = (stale.changes(4).await?, stale.bookmark(4).await?);
    let new = Table::open(&store, "t").await?.rebuild(undo(), "old").await?;
    let errors = [
        code(follower.wait().await),
        code(rows(&stale, Query::new()).await),
        code(rows(&stale, Query::new().as_of(2)).await),
        code(stale.status().await),
        code(stale.rejects(9).await),
        code(stale.explain("", 1).await),
        code(stale.trim(Keep::Last(0)).await),
        code(stale.changes(0).await),
        code(stale.advance(200).await),
        code(new.changes_after(bookmark).await),
        code(new.check_bookmark(bookmark).await),
        code(stale.rebuild(Rebuild::new(), "older").await),
    ];
    assert_eq!(errors, ["rebuilt"; 12]);
    assert_eq!(stale.post(Post::new("id,t,v\ne,13,1\n")).await?.summary.applied, 1);
    assert_eq!(new.status().await?.summary.applied, 4);
    assert_eq!(code(new.rebuild(Rebuild::new(), "old").await), "exists");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_ingest_of_a_pipe_goes_on_through_a_rebuild() -> Result<()> {
    let store = open("memory:").await;
    let table = Table::create(&store, "t", &job("tumbling=10")).await?;
    let (reader, mut writer) = std::io::pipe().unwrap();
    let rebuild = async {
        writer.write_all(b"t,v\n1,5\n").unwrap();
        table.changes(1).await?.wait().await?;
        let new =
            Table::open(&store, "t").await?.rebuild(Rebuild::new().job(job("tumbling=10 agg=sum:v")), "old").await;
        writer.write_all(b"2,7\n3,x\n").unwrap();
        drop(writer);
        new
    };
    let (summary, new) = tokio::try_join!(table.ingest(Ingest::new().stream("pipe", reader).follow(true)), rebuild)?;
    assert_eq!((summary.applied, summary.invalid), (2, 1));
    assert!(rows(&new, Query::new()).await?[0].contains("12"));
    Ok(())
}

#[tokio::test]
async fn both_tables_are_backed_up_and_their_names_can_be_used_again() -> Result<()> {
    let (store, file) = (open("memory:").await, tempfile::NamedTempFile::new().unwrap());
    let table = closed_wrongly(&store, FLAGS).await?;
    let before = everything(&table).await;
    let new = table.rebuild(undo(), "old").await?;
    let after = everything(&new).await;
    new.backup(&file).await?;
    assert_eq!(everything(&Table::restore(&open("memory:").await, &file, None).await?).await, after);

    Table::open(&store, "old").await?.backup(&file).await?;
    Table::drop(&store, "t").await?;
    assert_eq!(Table::list(&store).await?, ["old"]);
    let restored = Table::restore(&store, &file, Some("t")).await?;
    assert_eq!(everything(&restored).await, before);
    Table::drop(&store, "old").await?;
    assert_eq!(everything(&restored.rebuild(undo(), "old").await?).await, after);
    assert_eq!(Table::list(&store).await?, ["old", "t"]);
    Ok(())
}

#[tokio::test]
async fn a_mirror_is_refilled_and_gets_the_new_columns() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    for url in [directory.path().join("mirror.db").display().to_string(), testbed::postgres().url.clone()] {
        let mut table = closed_wrongly(&open("memory:").await, FLAGS).await?;
        let stale = table.mirror(&url, "rebuilt").await?;
        stale.sync().await?;
        // An index shows whether the SQL table was kept.
        sql(&url, "CREATE INDEX kept ON rebuilt (phase)").await;
        table = table.rebuild(undo(), "first").await?;
        table.mirror(&url, "rebuilt").await?.sync().await?;
        assert_eq!(code(stale.sync().await), "rebuilt");
        assert_eq!(sql(&url, "SELECT CAST(sum_v AS TEXT) FROM rebuilt ORDER BY start").await, ["5", "8"]);
        sql(&url, "DROP INDEX kept").await;
        for (flags, keep_as, sums) in [("key=k", "second", &["1", "5", "7"][..]), ("", "third", &["5", "8"])] {
            table = table.rebuild(Rebuild::new().job(job(&format!("{FLAGS} {flags}"))), keep_as).await?;
            table.mirror(&url, "rebuilt").await?.sync().await?;
            assert_eq!(sql(&url, "SELECT CAST(sum_v AS TEXT) FROM rebuilt ORDER BY 1").await, sums);
        }
    }
    Ok(())
}

#[test]
fn flags_are_replaced_and_unset_by_name() {
    let own = job("tumbling=10 key=a,b where=x=1 max_delay=5");
    let mut given = Job::default();
    given.key = vec!["c".into()];
    let changed = with_changed_flags(&own, &given, &["where".into(), "--max-delay".into()]);
    assert_eq!(changed, Ok(job("tumbling=10 key=c")));
    assert_eq!(["key", "nothing"].map(|flag| code(with_changed_flags(&own, &given, &[flag.into()]))), ["usage"; 2]);
}

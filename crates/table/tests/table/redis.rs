//! A Redis stream that `redis-cli` writes.

use retide_table::{Ingest, Query, Table};
use retide_testbed::{self as testbed, redis_cli};

use crate::following::ingest;
use crate::{code, job, new_table, open, rejects, rows};

struct Scene {
    store: retide_table::Store,
    key: String,
}

impl Scene {
    async fn new() -> Self {
        Self { store: open("memory:").await, key: testbed::fresh_name() }
    }

    fn redis(&self, command: &str, args: &str) {
        redis_cli(testbed::redis().port, &[command, &self.key].into_iter().chain(args.split(' ')).collect::<Vec<_>>());
    }

    fn add(&self, ids: &str) {
        ids.split(' ').for_each(|id| self.redis("XADD", &format!("{id} t 1 k {id}")));
    }

    /// Each call is a restart.
    async fn table(&self) -> Table {
        Table::create(&self.store, "t", &job("tumbling=10 key=k")).await.unwrap()
    }

    fn url(&self) -> String {
        format!("{}/?stream={}", testbed::redis().url, self.key)
    }

    /// Adds `count` entries with the fields that a Lua expression gives for each `n`.
    fn add_many(&self, count: usize, fields: &str) {
        let script = format!("for n = 1, {count} do redis.call('XADD', KEYS[1], '*', {fields}) end");
        redis_cli(testbed::redis().port, &["EVAL", &script, "1", &self.key]);
    }

    fn delete(&self) {
        redis_cli(testbed::redis().port, &["DEL", &self.key]);
    }

    async fn ingest(&self, since: Option<u64>, until: Option<u64>) -> (u64, u64) {
        let ingest = Ingest::new().redis(self.url(), since, until);
        self.table().await.ingest(ingest).await.map(|summary| (summary.applied, summary.refused())).unwrap()
    }
}

#[tokio::test]
async fn each_entry_counts_once_and_both_bounds_are_included() {
    let scene = Scene::new().await;
    assert_eq!(scene.ingest(None, None).await, (0, 0));
    scene.add("4-7 5-0 5-1 6-0 6-1 7-0 8-0");
    assert_eq!([scene.ingest(Some(5), Some(6)).await, scene.ingest(Some(5), Some(6)).await], [(4, 0), (0, 0)]);
    assert_eq!([scene.ingest(None, None).await, scene.ingest(None, None).await], [(2, 0), (0, 0)]);
    scene.redis("XADD", r#"9-0 data {"t":1,"k":"9-0"}"#);
    scene.redis("XADD", "9-1 t soon");
    assert_eq!([scene.ingest(Some(0), None).await, scene.ingest(Some(1), None).await], [(2, 1), (0, 0)]);
    let expected = ["4-7", "5-0", "5-1", "6-0", "6-1", "7-0", "8-0", "9-0"].map(|id| format!("{id:?} [0, 10) open: 1"));
    assert_eq!(rows(&scene.table().await, Query::new()).await.unwrap(), expected);
    assert!(rejects(&scene.table().await).await[0].input.ends_with(" 9-1"));
}

#[tokio::test]
async fn entries_that_were_trimmed_unread_are_reported_once() {
    let scene = Scene::new().await;
    scene.add("1-0 2-0");
    assert_eq!(scene.ingest(None, None).await, (2, 0));
    scene.add("3-0");
    scene.redis("XTRIM", "MAXLEN 1");
    assert_eq!(scene.ingest(None, None).await, (1, 0), "only what had been read is gone");
    for (ids, kept, expected) in [("4-0 5-0 6-0", 1, (1, 1)), ("7-0 8-0 9-0", 0, (0, 1))] {
        scene.add(ids);
        scene.redis("XTRIM", &format!("MAXLEN {kept}"));
        assert_eq!([scene.ingest(None, None).await, scene.ingest(None, None).await], [expected, (0, 0)]);
    }
    let messages: Vec<_> =
        rejects(&scene.table().await).await.into_iter().map(|reject| reject.message[..26].to_owned()).collect();
    assert_eq!(messages, ["2 entries after 3-0 were t", "3 entries after 6-0 were t"]);
}

#[tokio::test]
async fn a_stream_that_is_made_anew_is_reported_once_and_read_from_its_start() {
    for (ids, count) in [("20-0", 1), ("20-0 21-0 22-0 23-0", 4), ("1-0 2-0", 2), ("1-0 2-0 3-0 30-0 31-0", 5)] {
        for is_seen_missing in [false, true] {
            let scene = Scene::new().await;
            scene.add("10-0 11-0");
            assert_eq!(scene.ingest(None, None).await, (2, 0));
            scene.add("12-0");
            scene.delete();
            if is_seen_missing {
                assert_eq!([scene.ingest(None, None).await, scene.ingest(None, None).await], [(0, 1), (0, 0)]);
            }
            scene.add(ids);
            let expected = [(count, u64::from(!is_seen_missing)), (0, 0)];
            assert_eq!([scene.ingest(None, None).await, scene.ingest(None, None).await], expected, "{ids}");
            assert_eq!(rejects(&scene.table().await).await[0].reason, "trimmed");
        }
    }
}

#[tokio::test]
async fn a_stream_that_is_rolled_back_is_reported_and_not_read_twice() {
    let scene = Scene::new().await;
    let save = format!("{}-save", scene.key);
    scene.add("1-0 2-0");
    scene.redis("COPY", &save);
    scene.add("3-0 4-0");
    assert_eq!(scene.ingest(None, None).await, (4, 0));
    redis_cli(testbed::redis().port, &["RENAME", &save, &scene.key]);
    assert_eq!([scene.ingest(None, None).await, scene.ingest(None, None).await], [(0, 1), (0, 0)]);
    scene.add("5-0");
    assert_eq!(scene.ingest(None, None).await, (1, 0));
}

#[tokio::test]
async fn a_rollback_is_not_read_twice_when_the_first_entry_was_never_seen() {
    let scene = Scene::new().await;
    let save = format!("{}-save", scene.key);
    scene.add("1-0 2-0 3-0");
    scene.redis("COPY", &save);
    scene.add("4-0");
    scene.redis("XTRIM", "MAXLEN 3");
    assert_eq!(scene.ingest(None, None).await.0, 3);
    redis_cli(testbed::redis().port, &["RENAME", &save, &scene.key]);
    assert_eq!([scene.ingest(None, None).await, scene.ingest(None, None).await], [(0, 1), (0, 0)]);
}

#[tokio::test]
async fn the_flags_for_the_files_of_a_table_do_not_apply_to_a_stream() {
    let (scene, table) = (Scene::new().await, new_table("tumbling=10 key=k records=items encoding=windows-1251").await);
    scene.redis("XADD", "* t 1 k é");
    table.ingest(Ingest::new().redis(scene.url(), None, None)).await.unwrap();
    assert_eq!(rows(&table, Query::new()).await.unwrap(), [r#""é" [0, 10) open: 1"#]);
}

#[tokio::test]
async fn entries_that_were_deleted_unread_are_reported_once() {
    for (deleted, since, until, expected) in [
        ("1-0", None, None, (4, 0)),
        ("2-0", None, None, (4, 0)),
        ("3-0", None, None, (3, 1)),
        ("4-0 5-0", None, None, (2, 1)),
        ("6-0", None, None, (3, 1)),
        ("3-0 4-0 5-0 6-0", None, None, (0, 1)),
        ("4-0", None, Some(5), (2, 1)),
        ("5-0", Some(4), None, (2, 1)),
    ] {
        let scene = Scene::new().await;
        scene.add("1-0 2-0");
        assert_eq!(scene.ingest(None, None).await, (2, 0));
        scene.add("3-0 4-0 5-0 6-0");
        scene.redis("XDEL", deleted);
        assert_eq!(
            [scene.ingest(since, until).await, scene.ingest(since, until).await],
            [expected, (0, 0)],
            "{deleted}"
        );
        assert_eq!(scene.ingest(None, None).await.1, 0, "{deleted}");
    }
}

#[tokio::test]
async fn a_user_who_may_only_read_can_ingest() {
    let scene = Scene::new().await;
    let port = testbed::redis().port;
    redis_cli(port, &["ACL", "SETUSER", &scene.key, "on", ">secret", "~*", "+@read"]);
    scene.add("1-0 2-0");
    let url = format!("redis://{0}:secret@127.0.0.1:{port}/?stream={0}", scene.key);
    assert_eq!(scene.table().await.ingest(Ingest::new().redis(url, None, None)).await.unwrap().applied, 2);
}

#[tokio::test]
async fn a_page_is_limited_in_bytes() {
    let scene = Scene::new().await;
    scene.add_many(30, "'t', 1, 'padding', string.rep('x', 100000)");
    let stream = retide_store::internal::Stream::open(&scene.url()).unwrap();
    let last = stream.info().await.unwrap().unwrap().last;
    let page = stream.read(Default::default(), last, 10_000, 1_000_000).await.unwrap();
    assert!(page.is_full && (10..=20).contains(&page.entries.len()), "{}", page.entries.len());
    assert_eq!(scene.ingest(None, None).await, (30, 0));
}

#[tokio::test]
async fn a_page_that_is_in_too_many_windows_is_split() {
    // The records count as being in their windows, but are late, which spares the test 6,000,000 rows.
    let (scene, table) = (Scene::new().await, new_table("sliding=1000 slide=1 key=k").await);
    table.advance(10_000).await.unwrap();
    scene.add_many(6000, "'t', 1, 'k', n");
    assert_eq!(table.ingest(Ingest::new().redis(scene.url(), None, None)).await.unwrap().late, 6000);
}

#[tokio::test]
async fn the_change_events_of_debezium_server_are_detected() {
    for form in [r#"* {"id":0} EVENT"#, r#"* key {"id":0} value EVENT __DEBEZIUM.CONTEXT.TASKID 0"#] {
        let (scene, table) = (Scene::new().await, new_table("tumbling=10 id=id agg=sum:v").await);
        let source = || Ingest::new().redis(scene.url(), None, None);
        for event in [
            r#"{"before":null,"after":{"id":1,"t":1,"v":1},"op":"c","ts_ms":5}"#,
            r#"{"before":null,"after":{"id":2,"t":1,"v":20},"op":"c","ts_ms":5}"#,
            r#"{"before":null,"after":{"id":2,"t":1,"v":300},"op":"u","ts_ms":5}"#,
            r#"{"before":{"id":1},"after":null,"op":"d","ts_ms":5}"#,
            "default",
        ] {
            scene.redis("XADD", &form.replace("EVENT", event));
            assert_eq!(ingest(&table, source()).await.unwrap().0.refused(), 0, "{event}");
        }
        assert_eq!(rows(&table, Query::new()).await.unwrap(), [r#""" [0, 10) open: 300"#]);
        assert_eq!(code(scene.table().await.ingest(source()).await), "usage", "changes need an id");
    }
}

#[tokio::test]
async fn a_stream_keeps_its_formats_through_a_restart() {
    let (scene, table) = (Scene::new().await, new_table("tumbling=1mo agg=sum:v").await);
    for fields in ["* t 25/03/2026 v 1,5", "* t 04/03/2026 v 1.234"] {
        scene.redis("XADD", fields);
        table.ingest(Ingest::new().redis(scene.url(), None, None)).await.unwrap();
    }
    let rows = rows(&table, Query::new()).await.unwrap();
    assert!(rows.len() == 1 && rows[0].ends_with(": 1235.5"), "{rows:?}");
}

#[tokio::test]
async fn the_fields_of_entries_are_computed_with() -> retide_table::Result<()> {
    let scene = Scene::new().await;
    for entry in ["s a id 1 t 1 x 10 y 9", "s b id 1 t 1 x 2 y 0.5", "s c id 1 t 1 x 1 y 2", "s b id 1 op delete"] {
        scene.redis("XADD", &format!("* {entry}"));
    }
    let mut job = job("tumbling=10 id=s,id op=op agg=sum:v");
    job.computed_fields = vec!["v=x * y".into()];
    job.filter_expressions = vec!["x > y".into()];
    let table = Table::create(&scene.store, "t", &job).await?;
    let summary = table.ingest(Ingest::new().redis(scene.url(), None, None)).await?;
    assert_eq!((summary.applied, summary.filtered, summary.refused()), (3, 1, 0));
    let rows = table.rows(Query::new()).await?.collect().await?;
    assert_eq!(rows.iter().map(|row| row.values()[0].to_string()).collect::<Vec<_>>(), ["90"]);
    Ok(())
}

//! A Redis stream that `redis-cli` writes.

use retide_table::{Ingest, Query, Table};
use retide_testbed::{self as testbed, redis_cli};

use crate::{job, open, rejects, rows};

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

    async fn ingest(&self, since: Option<u64>, until: Option<u64>) -> (u64, u64) {
        let ingest = Ingest::new().redis(format!("{}/?stream={}", testbed::redis().url, self.key), since, until);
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

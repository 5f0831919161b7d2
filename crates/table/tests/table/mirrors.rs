//! SQL tables that are kept in sync, in databases as people really have them.

use retide_store::internal::Database;
use retide_table::{Result, Table};
use retide_testbed::{self as testbed, Server, psql};

use crate::moving::sql;
use crate::{code, new_table, post};

/// The URL of a new database on the tests' PostgreSQL.
fn new_database() -> String {
    let (server, name) = (testbed::postgres(), testbed::fresh_name());
    psql(&server.url, &format!("CREATE DATABASE {name}"));
    format!("postgres://retide@127.0.0.1:{}/{name}", server.port)
}

async fn sync(table: &Table, url: &str, into: &str) -> Result<u64> {
    table.mirror(url, into).await?.sync().await
}

#[tokio::test]
async fn the_owner_of_a_schema_needs_no_right_to_public() -> Result<()> {
    let url = new_database();
    psql(
        &url,
        "CREATE ROLE analyst LOGIN; CREATE SCHEMA rep AUTHORIZATION analyst; REVOKE CREATE ON SCHEMA public FROM PUBLIC",
    );
    let table = new_table("tumbling=10 key=k").await;
    post(&table, "k,t\na,1\n").await;
    // This leaves a `public.retide_sync` that belongs to somebody else.
    sync(&table, &url, "m").await?;
    assert_eq!(sync(&table, &url.replace("retide@", "analyst@"), "rep.m").await?, 2);
    assert_eq!(psql(&url, "SELECT k FROM rep.m UNION ALL SELECT target FROM rep.retide_sync"), "a\nm");
    Ok(())
}

#[tokio::test]
async fn every_spelling_of_a_name_is_the_same_mirror() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("report.db").display().to_string();
    let postgres = new_database();
    let table = new_table("tumbling=10 key=k").await;
    let in_turn = async |url: &str, spellings: [&str; 2]| {
        for into in spellings {
            let version = post(&table, "k,t\na,1\n").await;
            assert_eq!(sync(&table, url, into).await, Ok(version));
            assert_eq!(sql(url, "SELECT CAST(count AS TEXT) FROM m").await, [(version - 1).to_string()]);
        }
    };
    in_turn(&file, ["m", "M"]).await;
    in_turn(&postgres, ["public.m", "m"]).await;
    // As an older release leaves it.
    psql(&postgres, "UPDATE retide_sync SET target = 'public.m'; DROP TABLE retide_sync_digest");
    in_turn(&postgres, ["m", "public.m"]).await;
    assert_eq!(psql(&postgres, "SELECT target FROM retide_sync"), "public.m");
    Ok(())
}

#[tokio::test]
async fn column_names_that_would_clash_are_numbered() -> Result<()> {
    let long = "é".repeat(40);
    let table = new_table(&format!("tumbling=10 key={long}a,{long}b,xmin,START")).await;
    post(&table, &format!("{long}a,{long}b,xmin,START,t\nw,x,y,z,1\n")).await;
    let url = new_database();
    sync(&table, &url, "m").await?;
    let (first, second) = ("é".repeat(31), "é".repeat(30) + "_2");
    assert_eq!(psql(&url, &format!(r#"SELECT "{first}", "{second}", xmin_2, "START", start FROM m"#)), "w|x|y|z|0");

    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("report.db").display().to_string();
    sync(&table, &file, "m").await?;
    assert_eq!(sql(&file, "SELECT xmin || START || start_2 FROM m").await, ["yz0"]);
    Ok(())
}

#[tokio::test]
async fn a_year_before_1_reaches_postgres() -> Result<()> {
    let table = new_table("tumbling=1mo timezone=America/New_York").await;
    let url = new_database();
    for _ in 0..2 {
        post(&table, "t\n0001-01-01T00:00:00Z\n").await;
        sync(&table, &url, "m").await?;
    }
    assert_eq!(psql(&url, "SELECT start AT TIME ZONE 'UTC', count FROM m"), "0001-12-01 04:56:02 BC|2");
    Ok(())
}

#[tokio::test]
async fn a_row_that_cannot_be_mirrored_is_named_and_can_be_skipped() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("report.db").display().to_string();
    let mut random = fastrand::Rng::with_seed(1);
    let long: String = (0..3000).map(|_| random.alphanumeric()).collect();
    let record = |id: &str, key: &str| format!("{}\n", serde_json::json!({"id": id, "k": key, "t": 1}));
    for (url, bad_key, named) in [
        (new_database(), long.as_str(), "... (3000 bytes) [0, 10): "),
        (new_database(), "a\0", r#""a\u{0}" [0, 10): a NUL"#),
        (file, "a\0", r#""a\u{0}" [0, 10): a NUL"#),
    ] {
        let table = new_table("tumbling=10 key=k id=id op=op").await;
        let counts = async || sql(&url, "SELECT k || count FROM m ORDER BY k").await;
        post(&table, &record("1", "a\u{2400}")).await;
        sync(&table, &url, "m").await?;
        post(&table, &[record("2", "b"), record("3", bad_key), record("4", "c")].concat()).await;
        let error = sync(&table, &url, "m").await.unwrap_err();
        assert!(error.code() == "bad-row" && error.to_string().contains(named), "{error}");
        assert_eq!(counts().await, ["a\u{2400}1"]);

        let mirror = table.mirror(&url, "m").await?.skip_bad_rows(true);
        for id in ["5", "6"] {
            post(&table, &[record(id, bad_key), record(&format!("b{id}"), "b")].concat()).await;
            assert_eq!((mirror.sync().await?, mirror.skipped_rows().await?), (table.version().await?, 1));
        }
        assert_eq!(counts().await, ["a\u{2400}1", "b3", "c1"]);
        assert!(sql(&url, "SELECT description FROM retide_sync_skipped").await[0].contains(named));

        post(&table, "id,op,k,t\n3,delete,,\n5,delete,,\n6,delete,,\n").await;
        assert_eq!((sync(&table, &url, "m").await?, mirror.skipped_rows().await?), (table.version().await?, 0));
    }
    Ok(())
}

#[tokio::test]
async fn a_version_of_many_rows_is_applied_whole_through_pgbouncer() -> Result<()> {
    let bouncer = Server::pgbouncer(testbed::postgres());
    let store = retide_table::Store::open(&testbed::fresh_url(&bouncer)).await?;
    let table = Table::create(&store, "t", &crate::job("tumbling=10 key=k")).await?;
    post(&table, "k,t\n0,1\n").await;
    post(&table, &(0..10_500).fold("k,t\n".to_owned(), |body, key| body + &format!("{key},1\n"))).await;
    table.advance(10).await?;
    assert_eq!(sync(&table, &bouncer.url, "many").await?, 4);
    assert_eq!(psql(&bouncer.url, "SELECT phase, count(*), sum(count) FROM many GROUP BY phase"), "final|10500|10501");
    Ok(())
}

#[tokio::test]
async fn the_timeout_is_for_each_statement_and_not_for_the_transaction() -> Result<()> {
    let database = Database::open(&format!("{}?timeout_ms=2000", testbed::postgres().url)).await?;
    let sleep = async |statement: &'static str, times: usize| {
        let work = move |tx: retide_store::internal::Transaction| async move {
            for _ in 0..times {
                tx.script(statement).await?;
            }
            Ok(())
        };
        database.transact(statement, work).await.map_err(Into::into)
    };
    let (many_short, one_long) = tokio::join!(sleep("SELECT pg_sleep(0.1)", 25), sleep("SELECT pg_sleep(600)", 1));
    assert_eq!((many_short, code(one_long)), (Ok(()), "timeout"));
    Ok(())
}

#[tokio::test]
async fn a_sqlite_file_keeps_its_journal_mode() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("user.db").display().to_string();
    let table = new_table("tumbling=10").await;
    post(&table, "t\n1\n").await;
    sync(&table, &file, "m").await?;
    // These two bytes of the header are 2 in WAL mode.
    assert_eq!(std::fs::read(&file).unwrap()[18..20], [1, 1]);
    Ok(())
}

#[tokio::test]
async fn adjustments_are_mirrored_once_each() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    for url in [directory.path().join("report.db").display().to_string(), new_database()] {
        let table = new_table("tumbling=10 key=k id=id adjust=forever").await;
        post(&table, "id,k,t\n1,a,1\n").await;
        table.advance(10).await?;
        for (id, expected) in [(2, &["2"][..]), (3, &["2", "3"])] {
            post(&table, &format!("id,k,t\n{id},a,1\n")).await;
            table.mirror_adjustments(&url, "a").await?.sync().await?;
            assert_eq!(sql(&url, "SELECT CAST(after_count AS TEXT) FROM a ORDER BY version").await, expected);
        }
        assert!(sync(&table, &url, "a").await.is_err());
        sync(&table, &url, "m").await?;
        assert_eq!(sql(&url, "SELECT CAST(count AS TEXT) FROM m").await, ["1"]);
    }
    Ok(())
}

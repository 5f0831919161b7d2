//! `ingest`, `sync` and `archive`, killed at random moments, over a store that is now and then rolled back.
//!
//! `KILLS=100` runs the long round.

use std::io::Write;
use std::time::{Duration, Instant};

use retide_store::internal::{Database, Transaction};
use retide_testbed::{self as testbed, Server, psql, redis_cli};

use crate::{Desk, finish, words};

const SESSIONS: &str = "--session 40 --agg count,sum:v,min:v,max:v,first:v,last:v";
const TUMBLING: &str = "--tumbling 3000 --agg count,sum:v,count:v,avg:v,distinct:v,median:v,p90:v";
const SLIDING: &str = "--sliding 200 --slide 100 --agg count,sum:v,variance:v,stddev:v,max:v";

/// A store whose content can be saved, and put back.
enum Backend {
    Sqlite,
    Postgres { namespace: String },
    Redis(Server),
}

impl Backend {
    fn url(&self) -> String {
        match self {
            Self::Sqlite => "store.db".into(),
            Self::Postgres { namespace } => format!("{}?namespace={namespace}", testbed::postgres().url),
            Self::Redis(server) => server.url.clone(),
        }
    }

    fn save(&self, desk: &Desk) {
        match self {
            Self::Sqlite => drop(desk.shell("mkdir saved && cp store.db* saved").exits(0)),
            Self::Postgres { namespace } => each_table(namespace, "CREATE TABLE %1$I.saved_%2$s AS TABLE %1$I.%2$I"),
            Self::Redis(server) => drop(redis_cli(server.port, &["SAVE"])),
        }
    }

    fn roll_back(&mut self, desk: &Desk) {
        match self {
            Self::Sqlite => drop(desk.shell("rm store.db* && mv saved/* . && rmdir saved").exits(0)),
            Self::Postgres { namespace } => each_table(
                namespace,
                "TRUNCATE %1$I.%2$I; INSERT INTO %1$I.%2$I TABLE %1$I.saved_%2$s; DROP TABLE %1$I.saved_%2$s",
            ),
            Self::Redis(server) => {
                server.kill();
                server.start();
            }
        }
    }
}

/// Runs statements for each of a store's tables in PostgreSQL, given its schema and its name, in one snapshot.
fn each_table(schema: &str, statements: &str) {
    let tables = format!("SELECT tablename FROM pg_tables WHERE schemaname = '{schema}' AND tablename !~ '^saved_'");
    let each = format!("FOR name IN {tables} LOOP EXECUTE format('{statements}', '{schema}', name); END LOOP");
    let block = format!("DO $$ DECLARE name text; BEGIN {each}; END $$");
    psql(&testbed::postgres().url, &format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {block}; COMMIT"));
}

fn grow(desk: &Desk, rng: &mut fastrand::Rng, from: i64, count: i64) {
    let line = |nth: i64| {
        let (id, op) = if rng.u8(..20) == 0 {
            (nth - rng.i64(1..900), ["update", "delete"][rng.usize(..2)])
        } else {
            (nth, "insert")
        };
        format!(
            "{{\"id\":\"e{id}\",\"op\":\"{op}\",\"k\":\"k{}\",\"t\":{},\"v\":{}}}\n",
            rng.u8(..),
            nth / 4 - rng.i64(0..70),
            rng.u8(..)
        )
    };
    let mut file =
        std::fs::File::options().create(true).append(true).open(desk.0.path().join("events.ndjson")).unwrap();
    file.write_all((from..from + count).map(line).collect::<String>().as_bytes()).unwrap();
}

#[tokio::main(flavor = "current_thread")]
async fn synced(url: &str, into: &str) -> String {
    let select = format!(
        r#"SELECT k || ',' || start || ',' || "end" || ',' || count || ',' || sum_v FROM {into} ORDER BY "end", k"#
    );
    let work = |tx: Transaction| async move {
        tx.query(&select, &[]).await?.iter_mut().map(|row| Ok(row.text()? + "\n")).collect()
    };
    Database::open(url).await.unwrap().transact("", work).await.unwrap()
}

fn survives(mut backend: Backend, windows: &str, target: Option<&str>) {
    let job = format!("--time t --key k --id id --op op --max-delay 60 --lateness 100 {windows}");
    let store = backend.url();
    let (desk, mut rng, into) = (Desk::new(), fastrand::Rng::with_seed(6), testbed::fresh_name());
    let target = target.map_or_else(|| desk.0.path().join("report.db").display().to_string(), Into::into);
    // With so little memory, every commit spills, and runs are merged and read all the time.
    let table = |args: &str| format!("table --store {store} --memory 100KB {args}");
    let commands = [
        "ingest t events.ndjson --commit-records 3000",
        &format!("sync t --to {target} --into {into}"),
        "archive t --to old",
    ]
    .map(table);
    desk.run(&table(&format!("create t {job}")), "").exits(0);

    let wanted = std::env::var("KILLS").map_or(12, |kills| kills.parse().unwrap());
    let (mut kills, mut records, mut spans) = (0, 0, [Duration::from_millis(60); 3]);
    for round in 0.. {
        if kills >= wanted && round >= 4 {
            break;
        }
        grow(&desk, &mut rng, records, 9000);
        records += 9000;
        if round % 4 == 2 {
            // The store loses these commits, and the mirror has them. The next commits are cut elsewhere in the file.
            backend.save(&desk);
            assert!(desk.run(&table("ingest t events.ndjson --commit-records 7000"), "").code < 2);
            desk.run(&commands[1], "").exits(0);
            backend.roll_back(&desk);
        }
        let (began, moments) = (Instant::now(), spans.map(|span| span.mul_f64(rng.f64())));
        let mut children: Vec<_> =
            commands.iter().map(|command| desk.start(&words(command))).zip(moments).enumerate().collect();
        children.sort_by_key(|(_, (_, moment))| *moment);
        for (nth, (mut child, moment)) in children {
            std::thread::sleep(moment.saturating_sub(began.elapsed()));
            // The spans follow the speed of the machine, so that kills land all through a run.
            if child.try_wait().unwrap().is_some() {
                let ran = finish(child, b"");
                assert!(ran.code < 2, "{ran:#?}");
                spans[nth] = spans[nth].mul_f64(0.7);
            } else {
                child.kill().and(child.wait()).unwrap();
                (kills, spans[nth]) = (kills + 1, spans[nth].mul_f64(1.3));
            }
        }
    }
    assert!(desk.run(&commands[0], "").code < 2);
    desk.run(&table("advance t --to end"), "").exits(0);
    desk.run(&commands[1], "").exits(0);

    let clean = desk.run(&format!("window events.ndjson {job} --output-format csv"), "").exits(1);
    let rows = desk.run(&table("rows t --output-format csv"), "").exits(0).out;
    assert!(rows.replace(",phase", "").replace(",final", "") == clean.out);
    let first_columns = |line: &str| line.split(',').take(5).collect::<Vec<_>>().join(",") + "\n";
    assert!(synced(&target, &into) == clean.out.lines().skip(1).map(first_columns).collect::<String>());
    let count = clean.out.lines().count() - 1;
    let verdict = desk.run("verify", desk.run(&table("changes t"), "").out).exits(0).out;
    assert!(verdict.ends_with(&format!("rows {count}, final {count}\n")), "{verdict}");
    assert_eq!(desk.run(&table("changes t --emit final"), "").out.lines().count(), count);
    desk.run(&table("verify t"), "").exits(0).prints(&verdict);
    let counts = &crate::json_lines(&desk.run(&table("status t"), "").out)[0]["summary"];
    clean
        .says(&format!("read {records} = applied {} + unchanged {}", counts["applied"], counts["unchanged"]))
        .says(&format!("late {}", counts["late"]));
}

#[test]
fn sessions_on_sqlite() {
    survives(Backend::Sqlite, SESSIONS, None);
}

#[test]
fn sliding_windows_on_postgres() {
    survives(Backend::Postgres { namespace: testbed::fresh_name() }, SLIDING, Some(&testbed::postgres().url));
}

#[test]
fn tumbling_windows_on_redis() {
    survives(Backend::Redis(Server::redis("")), TUMBLING, None);
}

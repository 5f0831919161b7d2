//! `ingest`, `sync` and `archive`, killed at random moments. `KILLS=100` runs the long round.

use std::io::Write;
use std::time::{Duration, Instant};

use retide_store::internal::{Database, Transaction};
use retide_testbed::{self as testbed, fresh_url};

use crate::{Desk, finish, words};

const JOB: &str = "--time t --key k --id id --op op --session 40 --max-delay 60 --lateness 100 --agg count,sum:v";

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

fn survives(store: &str, target: Option<&str>) {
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
    desk.run(&table(&format!("create t {JOB}")), "").exits(0);

    let wanted = std::env::var("KILLS").map_or(12, |kills| kills.parse().unwrap());
    let (mut kills, mut records, mut spans) = (0, 0, [Duration::from_millis(60); 3]);
    while kills < wanted {
        grow(&desk, &mut rng, records, 9000);
        records += 9000;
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

    let clean = desk.run(&format!("window events.ndjson {JOB} --output-format csv"), "").exits(1);
    let rows = desk.run(&table("rows t --output-format csv"), "").exits(0).out;
    assert!(rows.replace(",phase", "").replace(",final", "") == clean.out);
    assert!(synced(&target, &into) == clean.out.split_once('\n').unwrap().1);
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
fn on_sqlite() {
    survives("store.db", None);
}

#[test]
fn on_postgres() {
    survives(&fresh_url(testbed::postgres()), Some(&testbed::postgres().url));
}

#[test]
fn on_redis() {
    survives(&fresh_url(testbed::redis()), None);
}

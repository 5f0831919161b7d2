//! `retide table`. `docs/tables.md` runs the usual path.

use crate::{Desk, Live, json_lines};

fn desk() -> Desk {
    let desk = Desk::new().with("a.csv", "k,j,t\nx,1,5\n\"y,z\",2,15\n");
    desk.run("table create t --time t --key k,j --tumbling 10", "").exits(0);
    desk
}

#[test]
fn mistakes_are_named() {
    Desk::new().run("table rows t", "").exits(2).says("there is no store retide.db").says("there is no table \"t\"");
    let desk = desk();
    desk.run("table create t --time t --tumbling 20", "").exits(2).says("exists with other flags");
    desk.run("table ingest t a.csv missing.csv", "").exits(2).says("cannot read missing.csv");
    desk.run("table ingest t a.csv --rejects a.csv", "").exits(2).says("also a source");
    desk.run("table ingest t a.csv --since 5", "").exits(2).says("for Redis streams");
    desk.run("table ingest t", "k,t\nx,1\n").exits(2).says("no record has a field \"j\"");
    desk.run("table rows t --key x,1,2", "").exits(2).says("give one value for each");
    desk.run("table rows t --as-of 2", "").exits(2).says("its last is 1");
    desk.run("table advance t --to soon", "").exits(2).says("whole number of ticks");
    desk.run("table restore a.csv", "").exits(2).says("not a backup");
    desk.run("log append table:t", "x\n").exits(2).says("belong to tables");
    for args in ["backup t --to ./retide.db", "rows t -o retide.db", "ingest t a.csv --rejects retide.db"] {
        desk.run(&format!("table {args}"), "").exits(2).says("is the store itself");
    }
    assert_eq!(desk.files(), ["a.csv", "retide.db"], "all that is stored is in the one file");
    desk.run("table trim t", "").exits(2).says("--keep N");
}

#[test]
fn rows_are_chosen_by_key_time_and_moment() {
    let desk = desk();
    desk.run("table ingest t a.csv", "").exits(0).says("applied 2");
    let then = json_lines(&desk.run("table list", "").out)[0]["committed_at"].as_str().unwrap().to_owned();
    desk.run("table advance t --to 10", "").exits(0);
    desk.run("table ingest t --rejects r.ndjson", "k,j,t\nx,1,6\n").exits(1).says("stdin:2");
    assert_eq!(desk.read("r.ndjson"), desk.run("table rejects t", "").out);
    let rows = |args: &str| {
        desk.run(&format!("table rows t --output-format csv {args}"), "")
            .exits(0)
            .out
            .replace("k,j,start,end,count,phase\n", "")
    };
    assert_eq!([rows("--key x,1"), rows("--to 10")], ["x,1,0,10,1,final\n"; 2]);
    assert_eq!([rows("--key y,z --key 2"), rows("--from 10")], ["\"y,z\",2,10,20,1,open\n"; 2]);
    assert_eq!(rows(&format!("--to 10 --as-of {then}")), "x,1,0,10,1,open\n");
    let versions = json_lines(&desk.run(&format!("table changes t --since {then}"), "").out);
    assert_eq!(versions.iter().map(|line| line["version"].clone()).collect::<Vec<_>>(), [2, 3, 4]);
    desk.run("table rows t -o rows.parquet", "").exits(0);
    desk.run("window rows.parquet --time start --key phase --tumbling 99 --output-format csv", "")
        .prints("phase,start,end,count\nfinal,0,99,1\nopen,0,99,1\n");
}

#[test]
fn a_live_pipe_reaches_a_follower() {
    let desk = desk();
    let (mut follower, mut writer) =
        (Live::start(&desk, "table changes t --after 1 --follow"), Live::start(&desk, "table ingest t"));
    for (line, count) in [("k,j,t\nx,1,5\n", 1), ("x,1,6\n", 2)] {
        writer.send(line);
        assert_eq!(json_lines(&follower.line())[0]["deltas"][0]["after"]["count"], count);
    }
    writer.end().exits(0).says("applied 2");
    follower.child.kill().and(follower.child.wait()).unwrap();
}

#[cfg(unix)]
#[test]
fn after_a_full_disk_the_same_command_carries_on() {
    // The keys look random, so that the log cannot compress its way out of the limit.
    let line = |nth: u128| format!("{:x},1,{nth}\n", nth.wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835));
    let desk = desk().with("big.csv", format!("k,j,t\n{}", (0..60_000).map(line).collect::<String>()));
    desk.shell("ulimit -f 2000; $RETIDE table ingest t big.csv --commit-records 1").exits(2).says("free space");
    desk.run("table ingest t big.csv", "").exits(0);
    let status = &json_lines(&desk.run("table status t", "").out)[0];
    assert_eq!([&status["summary"]["read"], &status["live_rows"]], [60_000; 2]);
}

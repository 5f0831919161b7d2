//! Databases as people really set them up: by libpq's variables, read-only, full, or evicting.
#![cfg(unix)]

use retide_testbed::{self as testbed, Server, psql};

use crate::Desk;

const CREATE: &str = "table create t --time t --tumbling 10 --key k";
const ROWS: &str = "k,start,end,count,phase\na,0,10,1,open\n";

/// A desk with the table `t` in `store`, which then has [`ROWS`].
fn with_table(store: &str) -> Desk {
    let desk = Desk::new();
    desk.shell("mkdir data").exits(0);
    desk.run(&format!("{CREATE} --store {store}"), "").exits(0);
    desk.run(&format!("table ingest t --store {store}"), "k,t\na,1\n").exits(0);
    desk
}

#[test]
fn libpqs_variables_fill_in_what_the_url_leaves_out() {
    let (server, database) = (testbed::postgres(), testbed::fresh_name());
    psql(&server.url, &format!("CREATE DATABASE {database}"));
    let port = server.port;
    let desk = Desk::new().with(
        ".pg_service.conf",
        format!("[other]\nport=1\n[billing]\n# ours\nhost=127.0.0.1\nport={port}\nuser=retide\ndbname={database}\n"),
    );
    let run = |variables: &str, command: &str, url: &str| {
        desk.shell(&format!("HOME=$PWD {variables} $RETIDE {command} --store '{url}'"))
    };
    let variables = format!("PGHOST=127.0.0.1 PGPORT={port} PGUSER=retide PGDATABASE={database}");
    run(&variables, CREATE, "postgres://").exits(0);
    let url = format!("postgres://retide@127.0.0.1:{port}/{database}");
    assert_eq!(psql(&url, "SELECT name FROM retide.topics"), "table:t");

    run(&format!("PGPORT={port}"), "table status t", &format!("postgres://retide@127.0.0.1/{database}")).exits(0);
    run("PGDATABASE=missing PGUSER=nobody", "table status t", &url).exits(0);
    run("PGSERVICE=billing PGDATABASE=missing", "table status t", "postgres://").exits(0);
    run("PGSERVICE=missing", "table status t", &url).exits(2).says("is not defined");
    for variable in ["PGSSLMODE=verify-full", "PGSSLMODE=require", "PGREQUIRESSL=1", "PGSSLROOTCERT=system"] {
        run(variable, "table status t", &url).exits(2).says("does not support TLS");
    }
    run("PGSSLMODE=require", "table status t", &format!("{url}?sslmode=disable")).exits(0);
    run("PGREQUIREAUTH=scram-sha-256", "table status t", &url).exits(2).says("require_auth (or PGREQUIREAUTH)");
}

#[test]
fn a_password_comes_from_the_password_file() {
    let server = Server::secure_postgres();
    let lines = format!("*:*:*:other:wrong\n127.0.0.1:{}:*:retide:s3cr@t\n", server.port);
    let desk = Desk::new().with(".pgpass", &lines).with("passwords", &lines);
    let url = format!("postgres://retide@127.0.0.1:{}/postgres", server.port);
    let list = |variables: &str, query: &str| {
        desk.shell(&format!("HOME=$PWD {variables} $RETIDE table list --store '{url}{query}'"))
    };
    desk.shell("chmod 644 .pgpass && chmod 600 passwords").exits(0);
    list("", "").exits(2).says("chmod 600");
    list("", "?passfile=passwords").exits(0);
    list("PGPASSFILE=passwords", "").exits(0);
    desk.shell("chmod 600 .pgpass").exits(0);
    list("", "").exits(0);
    // The system's roots are those of this variable, if it is set.
    list(&format!("SSL_CERT_FILE={}/ca.pem", server.directory.display()), "?sslrootcert=system").exits(0);
}

#[test]
fn sync_exits_with_1_for_as_long_as_it_leaves_rows_out() {
    let desk = with_table("retide.db");
    desk.run("table ingest t", "{\"k\":\"\\u0000\",\"t\":1}\n{\"k\":\"\\u2400\",\"t\":1}\n").exits(0);
    let sync = "table sync t --to report.db --into m";
    desk.run(sync, "").exits(2).says("--skip-bad-rows");
    desk.run(&format!("{sync} --skip-bad-rows"), "").exits(1).says("cannot hold: 1");
    desk.run(sync, "").exits(1).says("retide_sync_skipped");
}

#[test]
fn a_redis_that_evicts_is_warned_of() {
    let redis = Server::redis("--maxmemory 100mb --maxmemory-policy allkeys-lru");
    let list = format!("table list --store {}", redis.url);
    Desk::new().run(&list, "").exits(0).says("maxmemory-policy allkeys-lru");
    testbed::redis_cli(redis.port, &["CONFIG", "SET", "maxmemory-policy", "noeviction"]);
    assert_eq!(Desk::new().run(&list, "").exits(0).err, "");
}

#[test]
fn a_read_only_copy_of_a_store_can_be_read() {
    let desk = with_table("data/s.db");
    // Root may write anywhere, unless it gives that right up.
    let script = "chmod -R a-w data; [ $(id -u) = 0 ] && limited='setpriv --bounding-set -dac_override'
        trap 'chmod -R u+w data' EXIT; export RETIDE_STORE=data/s.db; $limited $RETIDE table";
    desk.shell(&format!("{script} rows t --output-format csv")).exits(0).prints(ROWS);
    desk.shell(&format!("{script} backup t --to backup")).exits(0);
    desk.shell(&format!("{script} verify t")).exits(0);
    desk.shell(&format!("{script} advance t --to 10")).exits(2).says("writ");
    desk.shell("ls data").prints("s.db\n");
}

#[test]
fn a_store_can_be_read_when_no_file_can_grow() {
    let desk = with_table("retide.db");
    desk.shell("ulimit -f 0; $RETIDE table rows t --output-format csv").exits(0).prints(ROWS);
    desk.shell("ulimit -f 0; $RETIDE table advance t --to 10").exits(2).says("space");
    desk.run("table advance t --to 10", "").exits(0);
}

#[test]
fn trim_and_drop_shrink_a_sqlite_file() {
    let desk = with_table("retide.db");
    let size = || desk.0.path().join("retide.db").metadata().unwrap().len();
    let mut random = fastrand::Rng::with_seed(1);
    let mut records = String::from("k,t,padding\n");
    for _ in 0..60 {
        records += &format!("a,1,{}\n", (0..100_000).map(|_| random.alphanumeric()).collect::<String>());
    }
    for command in ["table trim t --keep 0", "table drop t"] {
        desk.run("table ingest t", &records).exits(0);
        let before = size();
        desk.run(command, "").exits(0);
        assert!(before > 4 << 20 && size() < 2 << 20, "{command}: from {before} to {}", size());
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_store_that_has_filled_its_disk_can_be_trimmed_archived_and_dropped() {
    // The disk is a small tmpfs, which only this script sees.
    let script = r#"set -e
        mkdir disk && mount -t tmpfs -o size=16m tmpfs disk
        export RETIDE_STORE=disk/s.db
        records() { echo k,t,padding; head -c 1000000 /dev/urandom | base64 -w 50000 | sed s/^/a,1,/; }
        fill() { while records | $RETIDE table ingest t 2>error; do :; done; grep -q "disk is full" error; }
        $RETIDE table create t --time t --tumbling 10 --key k
        for command in "trim t --keep 1" "archive t --to archive" "drop t"; do
            fill
            $RETIDE table verify t
            $RETIDE table $command
        done
        head -c 10000000 /dev/zero >disk/room"#;
    Desk::new().with("script", script).shell("unshare --map-root-user --mount bash script").exits(0);
}

//! The libraries' warnings, and `RETIDE_LOG`.
#![cfg(unix)]

use std::io::{BufRead, BufReader};

use crate::{Desk, json_lines};

/// The store warns that there are no root certificates, and then refuses the URL without connecting to anything.
const WARNS: &str = "env -u SSL_CERT_DIR SSL_CERT_FILE=$'no\\e[2Jfile' $RETIDE log topics \
    --store 'postgres://user:s3cret@localhost/db?sslmode=verify-full&sslcert=missing.pem&sslkey=missing.key'";

#[test]
fn a_warning_from_a_library_is_one_printable_line_on_standard_error() {
    let ran = Desk::new().shell(WARNS);
    let lines: Vec<_> = ran.err.lines().collect();
    assert_eq!(lines.len(), 2, "{ran:?}");
    assert!(lines[0].starts_with("retide: warning: cannot read the system's root certificates: "), "{ran:?}");
    assert!(lines[1].starts_with("retide: cannot read sslkey"), "{ran:?}");
    assert!(!ran.err.contains('\x1b') && !ran.err.contains("s3cret") && ran.out.is_empty(), "{ran:?}");

    for level in ["error", "off"] {
        let quiet = Desk::new().shell(&format!("RETIDE_LOG={level} {WARNS}"));
        assert_eq!(quiet.err.trim_end(), lines[1]);
    }
}

#[test]
fn lower_levels_are_shown_only_when_asked_for() {
    let desk = Desk::new();
    desk.run("table create t --time t --tumbling 10", "").exits(0);
    for time in 1..=3 {
        desk.run("table ingest t", format!("t\n{time}\n")).exits(0);
    }
    desk.run("table trim t --keep 1", "").exits(0);

    let usual = desk.shell("$RETIDE table sync t --to copy.db --into a");
    assert!(usual.code == 0 && !usual.err.contains("refilling"), "{usual:?}");
    let verbose = desk.shell("RETIDE_LOG=debug $RETIDE table sync t --to copy.db --into b");
    let first = verbose.err.lines().next().unwrap();
    assert!(first.starts_with("retide: info: refilling a sink") && first.ends_with("(table=t)"), "{verbose:?}");
}

#[test]
fn the_server_logs_an_early_warning_as_json_after_its_first_line() {
    let desk = Desk::new();
    let script = "RETIDE_LOG=loud exec $RETIDE serve --listen 127.0.0.1:0 --store memory:";
    let mut child = desk.spawn("bash", &["-c".into(), script.into()]);
    let log = BufReader::new(child.stderr.take().unwrap()).lines().take(2).collect::<Result<Vec<_>, _>>();
    child.kill().unwrap();
    child.wait().unwrap();

    let log = json_lines(&log.unwrap().join("\n"));
    assert_eq!(log[0]["event"], "listening");
    assert_eq!([&log[1]["level"], &log[1]["event"]], ["warn", "diagnostic"]);
    assert!(log[1]["message"].as_str().unwrap().starts_with("RETIDE_LOG must be"));
}

//! `retide latest` and `retide log`.

use serde_json::json;

use crate::{Desk, Live, json_lines};

#[test]
fn latest_keeps_the_newest_change() {
    let desk = Desk::new();
    desk.run("latest get pump", "").exits(0).prints("null\n").says("there is no store retide.db");
    assert!(desk.files().is_empty());
    let status = |args: &str| json_lines(&desk.run(&format!("latest {args}"), "").exits(0).out)[0]["status"].clone();
    let put = r#"put pump --at 9007199254740993 --value {"rpm":"\u001b~\u009b"} --operation-id a"#;
    assert_eq!([status(put), status(put), status("put pump --at 9007199254740992")], ["applied", "replayed", "stale"]);
    let record = desk.run("latest get pump", "").out;
    assert!(record.starts_with(
        r#"{"kind":"upsert","event_time":9007199254740993,"value":{"rpm":"\u001b \u009b"},"operation_id":"a""#
    ));
    desk.run("latest end pump --at 1 --operation-id a", "").exits(2).says("with other content");
    desk.run("latest end fan --at 1970-01-01T00:00:01.5Z --reason sold", "").exits(0).prints(concat!(
        r#"{"status":"applied","accepted":true,"changed":true,"previous":null,"#,
        "\"current\":{\"kind\":\"terminal\",\"event_time\":1500}}\n"
    ));
    assert_eq!(status("put fan --at -1.5"), "blocked-by-terminal");
    desk.run("latest put fan --at soon", "").exits(2).says("--at \"soon\" is not a time");
    desk.run("latest put fan --at 1 --value on", "").exits(2).says("double quotes");
    desk.run("latest put fan --at 1 --value 0.12345678901234567890", "").exits(2).says("put it in quotes");
}

#[test]
fn a_log_is_appended_read_archived_and_trimmed() {
    let desk = Desk::new();
    desk.run("log append t", b"a\r\n\n\xff\nlast").exits(0).prints("{\"appended\":4,\"last_seq\":4}\n");
    let read = |args: &str| json_lines(&desk.run(&format!("log read t {args}"), "").exits(0).out);
    let entries = read("");
    assert_eq!([0, 1, 3].map(|nth| entries[nth]["payload"].clone()), ["a", "", "last"]);
    assert_eq!((&entries[2]["seq"], &entries[2]["payload_base64"]), (&json!(3), &json!("/w==")));
    let [first, last] = [0, 3].map(|nth| entries[nth]["created_at"].as_str().unwrap());
    assert_eq!(read(&format!("--since {first} --until {last}")), entries);
    assert_eq!((read("--after 1 --limit 2"), read("--until 2001-01-01")), (entries[1..3].to_vec(), vec![]));

    desk.run("log trim t --keep 3", "")
        .exits(0)
        .prints("{\"topic\":\"t\",\"last_seq\":4,\"floor\":1,\"archive\":null}\n");
    desk.run("log read t --after 0", "").exits(2).says("read after 1");
    desk.run("log read t --after 9", "").exits(2).says("ends at seq 4");
    desk.run("log archive t --to old --keep 1", "").exits(0);
    assert_eq!(json_lines(&desk.run("log topics", "").out)[0]["archive"]["through"], 3);
    assert_eq!(read(""), entries[1..]);
    desk.run("log trim t --older-than 5", "").exits(2).says("needs a unit");
    desk.run("log trim other --keep 1", "").exits(2).says("no topic");
    desk.run("log drop t", "").prints("{\"dropped\":true}\n");
}

#[test]
fn a_line_that_is_too_long_stops_the_append_at_its_place() {
    let desk = Desk::new();
    desk.run("log append t", format!("a\nb\n{}\nc\n", "x".repeat(17 << 20)))
        .exits(2)
        .says("stdin:3, with the lines before it");
    assert_eq!(json_lines(&desk.run("log read t", "").out).len(), 2);
}

#[test]
fn a_live_pipe_reaches_a_follower_line_by_line() {
    for store in ["live.db".into(), retide_testbed::fresh_url(retide_testbed::redis())] {
        let desk = Desk::new();
        let follower = Live::start(&desk, &format!("log read t --follow --limit 2 --store {store}"));
        let mut writer = Live::start(&desk, &format!("log --store {store} append t"));
        for line in ["one", "two"] {
            writer.send(&format!("{line}\n"));
            assert_eq!(json_lines(&follower.line())[0]["payload"], line);
        }
        follower.end().exits(0);
        writer.end().exits(0).prints("{\"appended\":2,\"last_seq\":2}\n");
    }
}

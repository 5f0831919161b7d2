//! Pipes that stay open.

use crate::*;

#[test]
fn a_row_is_written_as_soon_as_it_is_due() {
    for threads in [1, 3] {
        for (first, second) in [
            ("t\n1\n10\n2", "0\n"),
            ("{\"t\":1}\n{\"t\":10}\n{\"t\"", ":20}\n"),
            ("[{\"t\":1},{\"t\":10},", "{\"t\":20}]"),
        ] {
            let desk = Desk::new();
            let mut live =
                Live::start(&desk, &format!("window --time t --tumbling 10 --max-delay 0 --threads {threads}"));
            live.send(first);
            assert_eq!(live.line(), r#"{"start":0,"end":10,"count":1}"#);
            live.send(second);
            assert_eq!(live.line(), r#"{"start":10,"end":20,"count":1}"#);
            live.end().exits(0).prints("{\"start\":20,\"end\":30,\"count\":1}\n");
        }
    }
}

#[test]
fn silence_closes_the_last_window() {
    let desk = Desk::new();
    let mut live = Live::start(&desk, "window --time t --session 100ms --max-delay 50ms --quiet-after 100ms");
    live.send("t\n2024-01-01T00:00:00Z\n");
    assert_eq!(live.line(), r#"{"start":"2024-01-01T00:00:00Z","end":"2024-01-01T00:00:00.1Z","count":1}"#);
    live.send("2024-01-01T00:00:00.05Z\n");
    live.end().exits(1).prints("").says("late 1");
}

#[test]
#[cfg(unix)]
fn an_interrupt_makes_nothing_final() {
    let desk = Desk::new();
    let mut live = Live::start(&desk, "window --time t --tumbling 10 --max-delay 0");
    live.send("t\n1\n10\n");
    live.line();
    live.interrupt();
    live.end().exits(130).prints("").says("read 2 =");
}

#[test]
#[cfg(unix)]
fn an_interrupt_leaves_no_output_file_but_keeps_live_rejects() {
    let desk = Desk::new();
    let mut live = Live::start(&desk, "window --time t --tumbling 10 -o out.csv --rejects /dev/stdout");
    live.send("t\n1\nsoon\n");
    assert!(live.line().contains("bad-time"));
    live.interrupt();
    live.end().exits(130).says("out.csv was not written");
    assert_eq!(desk.files(), [""; 0]);
}

#[test]
#[cfg(unix)]
fn stream_answers_each_line_as_it_arrives_and_saves_on_an_interrupt() {
    let desk = Desk::new();
    let mut live = Live::start(&desk, "stream --checkpoint saved.json");
    live.send("{\"config\":{\"window\":{\"kind\":\"session\",\"gap\":5}}}\n{\"id\":\"w\",\"kind\":\"watermark\",\"to\":7}\n{\"id\"");
    assert!(live.line().contains("accepted"));
    live.interrupt();
    live.end().exits(130).prints("");
    assert_eq!(json_lines(&desk.read("saved.json"))[0]["watermark"], 7);
}

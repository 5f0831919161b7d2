//! Flags, refusals, limits and exit codes of `retide window`.

use serde_json::json;

use crate::*;

#[test]
fn reported_faults_of_other_stream_processors() {
    let cases = json_lines(include_str!("../cases/window.ndjson"));
    assert_eq!(cases.len(), 22);
    for case in cases {
        let args: Vec<&str> = case["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()).collect();
        let ran = retide(&format!("window --output-format csv {}", args.join(" ")), case["input"].as_str().unwrap());
        assert_eq!(json!([ran.out, ran.code]), json!([case["output"], case["exit"]]), "{}", case["name"]);
    }
}

#[test]
fn every_refusal_is_filed_with_its_line_and_the_counts_add_up() {
    let input = r#"{"id":"a","k":42,"t":1,"v":1}
{"id":"a","k":"42","t":1,"v":1.0}

{"id":"b","k":42,"t":25}
{"id":"c","k":42,"t":2}
{"id":"a","op":"DELETE"}
{"id":"z","op":"d"}
{"id":"d","t":"soon"}
{"id":"d","t":26,"v":"NaN"}
{"id":"d","t":26,"v":1e20}
{"id":"d","t":26,"op":"merge"}
{"t":26}
{"id":"d","t":26,"t":27}
{"id":"\ud800","t":26}
{"id":"d","t":26,"k":[1]}
{"id":"d","t":9223372036854775807}
[1]
{"id":"d","t":26"#;
    let desk = Desk::new();
    let ran =
        desk.run("window --time t --key k --id id --op op --tumbling 10 --max-delay 0 --agg sum:v --rejects r", input);
    ran.exits(1)
        .prints("{\"k\":\"42\",\"start\":0,\"end\":10,\"sum_v\":1}\n{\"k\":\"42\",\"start\":20,\"end\":30,\"sum_v\":null}\n")
        .says("stdin:8: \"t\" is \"soon\"")
        .says("9 more were refused; all are in r")
        .says("read 17 = applied 2 + unchanged 1 + stale 0 + filtered 0 + late 2 + future 0 + invalid 12; wrote 2 rows\n");
    let rejects = json_lines(&desk.read("r"));
    let reasons = "final sealed unknown-id bad-time bad-number bad-number bad-op missing-id malformed malformed bad-key bad-time malformed malformed";
    for ((reject, reason), line) in rejects.iter().zip(reasons.split(' ')).zip(5..) {
        assert_eq!(
            json!([reject["line"], reject["reason"], reject["record"]]),
            json!([line, reason, input.lines().nth(line - 1)])
        );
    }
    assert_eq!((rejects.len(), &rejects[0]["row"]), (14, &json!({"k": "42", "start": 0, "end": 10})));
}

#[test]
fn bad_flags_exit_2_with_the_remedy() {
    for (flags, remedy) in [
        ("", "choose one window"),
        ("--tumbling 1m --session 1m", "choose one window"),
        ("--sliding 5m", "--sliding needs --slide"),
        ("--sliding 1m --slide 5m", "slide must not exceed"),
        ("--tumbling 1x", "is not a duration"),
        ("--tumbling 0", "must be above zero"),
        ("--tumbling 1m --max-delay 5", "--tumbling has a unit and --max-delay has none"),
        ("--session 1mo", "months have no fixed length"),
        ("--tumbling 10 --op op", "--op needs --id"),
        ("--tumbling 10 --timezone UTC", "give the window a unit"),
        ("--tumbling 1d --timezone Mars/Olympus", "is not a time zone"),
        ("--tumbling 5h --timezone Europe/Paris", "divide 24 hours"),
        ("--tumbling 1mo --anchor 2023-02-30", "is not a date"),
        ("--tumbling 10 --agg mean:v", "is not an aggregate"),
        ("--tumbling 10 --key count", "two output columns"),
        ("--tumbling 10 --where v>=1", "FIELD=VALUE"),
        ("--tumbling 10 --emit changes --output-format csv", "a changelog is NDJSON"),
        ("--tumbling 10 absent.csv", "cannot read absent.csv"),
        ("--tumbling 10 --output absent/out.csv", "cannot write absent/out.csv"),
    ] {
        retide(&format!("window --time t {flags}"), "t\n1\n").exits(2).prints("").says(remedy);
    }
}

#[test]
fn a_field_that_no_record_has_is_named_with_the_nearest() {
    for input in ["t,amount\n1,2\n", "{\"t\":1,\"amount\":2}\n", "[{\"t\":1,\"amount\":2}]"] {
        let desk = Desk::new();
        desk.run("window --time t --tumbling 10 --agg sum:amuont -o out.csv", input)
            .exits(2)
            .says("did you mean \"amount\"?");
        desk.run("window --time when --tumbling 10", input).exits(2).says("the fields are \"t\", \"amount\"");
        assert_eq!(desk.files(), [""; 0]);
    }
    let flags = "window --time t --tumbling 10 --id id --op op";
    retide(flags, "{\"t\":1,\"id\":1}\n").exits(0).says("so all are puts");
    retide(flags, "{\"t\":1,\"id\":1,\"Op\":\"d\"}\n").exits(2).says("did you mean \"Op\"?");
}

#[test]
fn empty_input_gives_no_rows() {
    for input in ["", "\n\n", "t\n", "[]", "\u{feff}"] {
        retide("window --time t --tumbling 10 --output-format csv", input)
            .exits(0)
            .prints("start,end,count\n")
            .says("read 0 =");
    }
}

#[test]
fn a_huge_or_deep_record_is_refused_and_the_rest_go_on() {
    let long = "x".repeat(16 << 20);
    let nested = |depth| format!("{{\"t\":2,\"x\":{}{}}}", "[".repeat(depth), "]".repeat(depth));
    for (input, place) in [
        (format!("{{\"t\":1}}\n{{\"t\":2,\"x\":\"{long}\"}}\n{{\"t\":3}}\n"), ":2: the record is longer than 16 MiB"),
        (
            format!("{{\"t\":2,\"x\":\"{long}{long}\"}}\n{{\"t\":1}}\n{{\"t\":3}}\n"),
            ":1: the record is longer than 16 MiB",
        ),
        (
            format!("[{{\"t\":1}},\n{{\"t\":2,\"x\":\"{long}{long}\"}},{{\"t\":3}}]"),
            ":2: the record is longer than 16 MiB",
        ),
        (format!("t,x\n1,\n2,{long}\n3,\n"), ":3: the record is longer than 16 MiB"),
        (format!("t,x\n1,\n2,\"{long}{long}\n3,\n"), ":3: the record is longer than 16 MiB"),
        (format!("{}\n{}\n{{\"t\":3}}\n", nested(127), nested(128)), ":2: the JSON nests deeper than 128"),
        (format!("{{\"t\":1}}\n{}\n{{\"t\":3}}\n", nested(1_000_000)), ":2: the JSON nests deeper than 128"),
    ] {
        let desk = Desk::new().with("in", &input);
        for file in ["in", "-"] {
            let ran = desk.run(&format!("window {file} --time t --tumbling 10 --output-format csv"), &input);
            ran.exits(1).prints("start,end,count\n0,10,2\n").says(place);
        }
    }
}

fn many_rows() -> String {
    (0..200_000).fold("t\n".to_owned(), |text, time| text + &format!("{time}\n"))
}

#[test]
#[cfg(unix)]
fn a_failed_write_leaves_the_old_file_and_no_other() {
    for name in ["out.csv", "out.parquet"] {
        let desk = Desk::new().with("in", many_rows()).with(name, "old");
        desk.shell(&format!("ulimit -f 64; $RETIDE window in --time t --tumbling 1 -o {name}"))
            .exits(2)
            .says("cannot write out.");
        assert_eq!((desk.files(), desk.read(name)), (words(&format!("in {name}")), "old".into()));
    }
}

#[test]
#[cfg(unix)]
fn a_closed_pipe_ends_the_run_quietly() {
    let ran =
        Desk::new().with("in", many_rows()).shell("set -o pipefail; $RETIDE window in --time t --tumbling 1 | head -1");
    assert_eq!(ran.exits(0).prints("{\"start\":0,\"end\":1,\"count\":1}\n").err, "");
}

#[test]
fn an_input_is_never_overwritten() {
    let desk = Desk::new().with("in.csv", "t\n1\n");
    for flags in ["-o ./in.csv", "--rejects in.csv", "-o a --rejects a"] {
        desk.run(&format!("window in.csv --time t --tumbling 10 {flags}"), "").exits(2).says("would be overwritten");
    }
    assert_eq!(desk.read("in.csv"), "t\n1\n");
}

#[test]
fn files_are_read_in_order_each_in_its_own_format() {
    let desk = Desk::new()
        .with("base.csv", "id,t,v\na,1,5\nb,2,7\n")
        .with("fixes", "{\"id\":\"a\",\"op\":\"delete\"}\n{\"id\":\"b\"}\n");
    let ran = desk.run(
        "window base.csv fixes --time t --id id --op op --tumbling 10 --agg sum:v --members --output-format csv",
        "",
    );
    ran.exits(1).prints("start,end,sum_v,members\n0,10,7,\"[\"\"b\"\"]\"\n").says("fixes:2: \"t\" is missing");
}

#[test]
fn a_jump_in_time_is_blamed_and_a_real_gap_stops_the_run() {
    let flags = "window --time t --tumbling 10 --max-delay 5";
    retide(flags, "t\n100\n9000\n101\n102\n103\n")
        .exits(1)
        .says("stdin:3: this record's jump to 9000 made 3 others late");
    let gap = |records| format!("t\n1\n{}2\n", "5000\n".repeat(records));
    retide(&format!("{flags} --max-jump 100"), gap(99)).exits(1).says("future 99");
    retide(&format!("{flags} --max-jump 100"), gap(100))
        .exits(2)
        .says("stdin:102: 100 records in a row")
        .says("larger --max-jump");
}

#[test]
fn the_far_future_is_refused_by_default_only_with_a_watermark() {
    let (flags, input) = ("window --time t --tumbling 1d", "t\n2020-01-01\n2999-01-01\n2020-01-01\n");
    retide(&format!("{flags} --max-delay 0"), input).exits(1).says("applied 2").says("future 1");
    retide(&format!("{flags} --max-delay 0 --max-future off"), input).exits(1).says("late 1");
    retide(flags, input).exits(0);
}

#[test]
fn results_past_the_range_of_a_measure_are_exact() {
    let input = "t,v\n1,99999999999999999999.5\n2,99999999999999999999.5\n3,0.0000000000000000005\n";
    let ran = retide("window --time t --tumbling 10 --agg sum:v,avg:v --output-format csv", input);
    ran.exits(0)
        .prints("start,end,sum_v,avg_v\n0,10,199999999999999999999,66666666666666666666.333333333333333333\n")
        .says("stdin:4: \"v\" is");
}

#[test]
fn keys_stay_text_in_spreadsheets_and_terminals() {
    let input: String =
        ["=1+1", "@x", "-5", "-a", "\u{1b}[2J\u{9b}"].map(|key| format!("{}\n", json!({"k": key, "t": 1}))).concat();
    let keys = |format| {
        let ran = retide(&format!("window --time t --key k --tumbling 10 --output-format {format}"), &input).exits(0);
        ran.out.lines().map(|line| line.split([',', ' ']).next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(keys("csv")[2..], ["-5", "'-a", "'=1+1", "'@x"]);
    assert_eq!(keys("table")[1], r"\u{1b}[2J\u{9b}");
    assert_eq!(keys("ndjson")[0], r#"{"k":"\u001b[2J\u009b""#);
    assert!(!retide("window --time k --tumbling 10", &input).exits(1).err.contains(['\u{1b}', '\u{9b}']));
}

#[test]
fn completions_name_the_flags() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert!(retide(&format!("completions {shell}"), "").exits(0).out.contains("max-delay"), "{shell}");
    }
}

#[test]
#[cfg(unix)]
fn redirected_files_are_kept() {
    let desk = Desk::new().with("in", "t\n1\nsoon\n").with("log", "earlier\n");
    let window = "$RETIDE window --time t --tumbling 10";
    for clash in ["- --rejects in < in", "in --rejects log >> log", "in -o new --rejects ../$(basename $PWD)/new"] {
        desk.shell(&format!("{window} {clash}")).exits(2).says("would be overwritten");
    }
    desk.run("stream in --checkpoint ./in", "").exits(2).says("would be overwritten");
    desk.shell(&format!("{window} in -o /dev/stdout --rejects /dev/stderr >> log 2>> log")).exits(1);
    assert_eq!(desk.read("in"), "t\n1\nsoon\n");
    assert!(
        ["earlier\n", "\"record\":\"soon\"", "\"count\":1", "read 2 ="]
            .iter()
            .all(|part| desk.read("log").contains(part))
    );
}

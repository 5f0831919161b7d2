//! Filters, times, encodings, missing values and nested records, as people really have them.

use retide_core::internal::Tuning;
use retide_pipeline::{Job, Notice, Run};
use serde_json::json;

use crate::serve::Server;
use crate::*;

const SUM: &str = "window --time t --tumbling 10 --agg count,sum:v --output-format csv";

fn total(count: u32, sum: &str) -> String {
    format!("start,end,count,sum_v\n0,10,{count},{sum}\n")
}

/// The command that `inspect` suggests for a file.
pub fn suggestion(desk: &Desk, args: &str) -> String {
    let description = desk.run(&format!("inspect {args}"), "").exits(0).out;
    description.rsplit("retide ").next().unwrap().replace('\'', "").trim().into()
}

#[test]
fn reported_faults_in_reading_input() {
    let cases = json_lines(include_str!("../cases/inputs.ndjson"));
    assert_eq!(cases.len(), 17);
    for case in cases {
        let args: Vec<&str> = case["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()).collect();
        let ran = retide(&format!("window --output-format csv {}", args.join(" ")), case["input"].as_str().unwrap());
        assert_eq!(json!([ran.out, ran.code]), json!([case["output"], case["exit"]]), "{}: {}", case["name"], ran.err);
    }
}

#[test]
fn filters_compare_numbers_and_booleans_by_value() {
    for (condition, input, sum) in [
        ("p=1.5", "t,p,v\n1,1.50,1\n1,1.5,2\n1,01.5,4\n1,15,8\n", "3"),
        ("p=1.5", "t;p;v\n1;1,50;1\n1;1,5;2\n1;15;4\n", "3"),
        ("p=2.0", "t,p,v\n1,2,1\n1,2.00,2\n1,02,4\n", "3"),
        ("p=007", "t,p,v\n1,007,1\n1,7,4\n1,007,2\n", "3"),
        ("p=1.1", r#"[{"t":1,"p":1.10,"v":1},{"t":1,"p":"1.1","v":2},{"t":1,"p":"1.10","v":4}]"#, "3"),
        ("p!=false", "t,p,v\n1,FALSE,4\n1,False,8\n1,TRUE,1\n1,,2\n", "3"),
        ("p=True", r#"[{"t":1,"p":true,"v":1},{"t":1,"p":"TRUE","v":2},{"t":1,"p":false,"v":4}]"#, "3"),
        ("p=paid", "t,p,v\n1,paid,1\n1,paid,2\n1,PAID,4\n", "3"),
    ] {
        let ran = retide(&format!("{SUM} --where {condition}"), input).exits(0).prints(&total(2, sum));
        assert!(!ran.err.contains("warning"), "{ran:?}");
    }
}

#[test]
fn a_filter_that_no_record_passes_is_warned_of() {
    let desk = Desk::new().with("in", "t,p,v\n1,a,1\n");
    desk.run(&format!("{SUM} in --where p=b"), "").exits(0).says("warning: no record passed --where");
    desk.run("table create t --time t --tumbling 10 --where p=b", "").exits(0);
    desk.run("table ingest t in", "").exits(0).says("warning: no record passed --where");
}

#[test]
fn a_date_and_hour_is_ambiguous_while_every_value_could_be_an_epoch() {
    let flags = "window --time t --tumbling 1y --output-format csv";
    let year = |year: u32, count: u32| {
        format!("start,end,count\n{year}-01-01T00:00:00Z,{}-01-01T00:00:00Z,{count}\n", year + 1)
    };
    let desk = Desk::new().with("both", "t\n2026010510\n2026020523\n").with("epoch", "t\n2026010510\n2026010599\n");
    desk.run(&format!("{flags} both"), "").exits(2).says("pass --time-format '%Y%m%d%H' or --time-unit s");
    retide(flags, "{\"t\":2026010510}").exits(2).says("a date and an hour");
    desk.run(&format!("{flags} both --time-format %Y%m%d%H"), "").exits(0).prints(&year(2026, 2));
    desk.run(&format!("{flags} both --time-unit s"), "").exits(0).prints(&year(2034, 2));
    desk.run(&format!("{flags} epoch"), "").exits(0).prints(&year(2034, 2));
    assert!(suggestion(&desk, "both").contains("--time-format %Y%m%d%H"));
}

#[test]
fn repeated_local_times_are_counted_whatever_the_chunks() {
    let rows =
        ["01:59:00", "02:00:00", "02:30:00+01:00", "02:59:59", "03:00:00"].map(|time| format!("2025-10-26 {time}\n"));
    let desk = Desk::new().with("in", format!("t\n{}", rows.concat().repeat(50)));
    for chunk_bytes in [40, 1 << 18] {
        let mut job = Job::new("t");
        job.tumbling = Some("1d".into());
        job.input_timezone = Some("Europe/Berlin".into());
        let mut warnings = Vec::new();
        let run = Run::new(job).input_file(desk.0.path().join("in")).output_stream(std::io::sink());
        let run = run.tuning(Tuning { chunk_bytes, ..Tuning::DEFAULT }).on_notice(|notice| {
            if let Notice::Warning(warning) = notice {
                warnings.push(warning.to_owned());
            }
        });
        assert_eq!(run.execute().unwrap().applied, 250);
        assert!(warnings.len() == 1 && warnings[0].contains("in:3: 100 records, from this one on,"), "{warnings:?}");
    }
    desk.run("table create t --time t --tumbling 1d --timezone Europe/Berlin", "").exits(0);
    desk.run("table ingest t in", "").exits(0).says("in:3: 100 records");
}

#[test]
fn an_abbreviation_is_read_only_where_the_zone_uses_it() {
    let flags = "window --time t --tumbling 1h --input-timezone America/New_York --output-format csv";
    for (time, hour) in [
        ("2024-11-03 01:30:00 EDT", "2024-11-03T05"),
        ("2024-11-03 01:30:00 EST", "2024-11-03T06"),
        ("Sun Nov 3 01:30:00 EST 2024", "2024-11-03T06"),
        ("11/25/2024 1:30 PM EST", "2024-11-25T18"),
    ] {
        let ran = retide(flags, format!("t\n{time}\n")).exits(0);
        assert!(ran.out.contains(&format!("\n{hour}:00:00Z,")) && !ran.err.contains("warning"), "{time}: {ran:?}");
    }
    for time in ["2024-07-01 12:00 EST", "2024-07-01 12:00 CEST"] {
        retide(flags, format!("t\n{time}\n")).exits(1).says("America/New_York does not use").says("--input-timezone");
    }
}

#[test]
fn before_images_change_nothing_and_a_flag_must_be_named_for_deleting() {
    let flags = format!("{SUM} --id id --op op");
    let changes = "op,id,t,v\nINSERT,1,1,1\nUPDATE_BEFORE,1,1,1\nUPDATE_AFTER,1,1,2\n+I,2,1,4\n-U,2,1,99\n";
    retide(&flags, changes).exits(0).prints(&total(2, "6")).says("applied 3").says("filtered 2");
    retide(&format!("{flags} --revision v"), changes).exits(0).prints(&total(2, "6"));
    for name in ["op", "not_deleted", "undeleted", "deleted_by"] {
        retide(&format!("{SUM} --id id --op {name}"), format!("{name},id,t,v\ntrue,1,1,1\n")).exits(1).says("(bad-op)");
    }
    retide(&format!("{SUM} --id id --op is_deleted"), "is_deleted,id,t,v\n0,1,1,1\nFalse,2,1,2\nTRUE,1,,\n")
        .exits(0)
        .prints(&total(1, "2"));
}

#[test]
fn a_transaction_may_have_many_before_images() {
    let desk = Desk::new();
    desk.run("table create t --time t --tumbling 10 --id id --op op --revision v --agg sum:v", "").exits(0);
    let server = Server::start(&desk, "");
    let changes = "op,id,t,v\n-U,1,1,1\n+U,1,1,2\n-U,2,1,3\n+U,2,1,4\n";
    let receipt = server.client().ok("POST /v1/tables/t/events?atomic=true", changes);
    assert_eq!(json!([receipt["summary"]["applied"], receipt["summary"]["filtered"]]), json!([2, 2]));
    desk.run("table verify t", "").exits(0);
    assert_eq!(json_lines(&desk.run("table rows t", "").out)[0]["sum_v"], 6);
}

#[test]
fn missing_words_cost_a_record_only_that_value() {
    let flags = "window --time t --tumbling 10 --agg count,sum:v,sum:w --output-format csv";
    let both = "start,end,count,sum_v,sum_w\n0,10,2,3,5\n";
    let json = "{\"t\":1,\"v\":1,\"w\":NaN,\"x\":[-Infinity]}\n{\"t\":1,\"v\":2,\"w\":5}\n";
    retide(flags, json).exits(1).says("name it in --missing");
    retide(&format!("{flags} --missing nan"), json).exits(0).prints(both);
    retide(&format!("{flags} --missing unavailable"), "t,v,w\n1,1, Unavailable\n1,2,5\n").exits(0).prints(both);
    let sentinels = format!("t,v\n{}", "1,-999\n1,2\n1,-999.0\n".repeat(100));
    retide(&format!("{SUM} --missing -999"), sentinels).exits(0).prints(&total(300, "200"));
    retide(&format!("{SUM} --id id"), "{\"t\":1,\"id\":NaN,\"v\":1}").exits(1).says("\"id\" is NaN, which JSON lacks");
}

#[test]
fn text_is_decoded_as_its_label_says_and_a_guess_is_always_told() {
    let flags = "window --time t --key город --tumbling 10 --output-format csv";
    let cyrillic = b"t,\xe3\xee\xf0\xee\xe4\n1,\xce\xec\xf1\xea\n";
    let rows = "город,start,end,count\nОмск,0,10,1\n";
    retide(&format!("{flags} --encoding windows-1251"), cyrillic).exits(0).prints(rows);
    retide(&format!("{flags} --encoding windows-1251"), "\u{feff}t,город\n1,Омск\n").exits(0).prints(rows);
    retide(flags, cyrillic).exits(2).says("pass --encoding");
    retide(&format!("{flags} --encoding klingon"), "").exits(2).says("is not an encoding");

    let flags = "window --time t --key k --tumbling 10";
    retide(flags, b"t,k,caf\xe9\n1,\xe9,1\n")
        .exits(0)
        .says("stdin:1: this is not UTF-8, so it is read as Windows-1252")
        .says("a table that has had this file will then count it again");
    retide(&format!("{flags} --encoding utf-8"), b"t,k\n1,\xe9\n").exits(1).says("is not UTF-8");
    retide(&format!("{flags} --encoding shift_jis"), b"t,k\n1,a\n1,\x81 \n")
        .says("stdin:3: this has bytes that --encoding");
    let ran = retide(&format!("{flags} --encoding shift_jis"), b"{\"t\":1,\"k\":\"\x95\x5c\"}\n").exits(0);
    assert!(ran.out.contains("\"k\":\"表\""), "{ran:?}");

    let desk = Desk::new().with("in", cyrillic);
    assert!(desk.run("inspect in --encoding cp1251", "").exits(0).out.contains("Омск"));
    assert!(suggestion(&desk, "in --encoding cp1251").contains("--encoding cp1251"));
}

#[test]
fn json_inside_a_cell_or_a_string_is_reached_by_a_dotted_path() {
    let flags = "window --time t --key tags.team --tumbling 10 --agg sum:tags.cost.usd --output-format csv";
    let tags = json!({"team": "red", "cost": {"usd": 1.5}}).to_string();
    let rows = "tags.team,start,end,sum_tags.cost.usd\n,0,10,\nred,0,10,3\n";
    let cell = format!("\"{}\"", tags.replace('"', "\"\""));
    retide(flags, format!("t,Tags\n1,{cell}\n1,NULL\n1,{{}}\n1,{cell}\n")).exits(0).prints(rows);
    let line = json!({"t": 1, "tags": tags});
    retide(flags, format!("{line}\n{line}\n{{\"t\":1,\"tags\":null}}\n")).exits(0).prints(rows);
    retide(flags, format!("t,tags\n1,{cell}\n1,{{'team': 'red'}}\n"))
        .exits(1)
        .says("stdin:3: in \"tags\", invalid JSON");
    retide(&flags.replace("team", "taem"), format!("t,tags\n1,{cell}\n")).exits(2).says("no record has a field");
}

#[test]
fn records_under_a_path_are_found_in_any_layout_and_chunk() {
    let decoys = json!({"data": [{"t": 1, "v": 100}], "note": "\"data\": [{", "list": [[{"rows": []}]]});
    let page = |v: u32| json!({"a": decoys, "data": {"rows": [{"t": 1, "v": v}, {"t": 2, "v": 1}], "z": [{}]}, "z": 1});
    let (one, two) = (page(2), page(4));
    for text in [
        format!("{one}\n{two}\n"),
        format!("{one:#}{two:#}"),
        format!("[{one},{two}]"),
        format!("{one}\n{}", r#"{"d\u0061ta.rows": [{"t":1,"v":4}, {"t":1,"v":1}]} {"data":{"rows":[]}}"#),
    ] {
        retide(&format!("{SUM} --records data.rows"), &text).exits(0).prints(&total(4, "8"));
        for chunk_bytes in [1, 7, 64] {
            let mut job = Job::new("t");
            job.tumbling = Some("10".into());
            job.records = Some("data.rows".into());
            let run =
                Run::new(job).input_stream("in", std::io::Cursor::new(text.clone())).output_stream(std::io::sink());
            let summary = run.tuning(Tuning { chunk_bytes, ..Tuning::DEFAULT }).execute().unwrap();
            assert_eq!((summary.applied, summary.read()), (4, 4), "{text}");
        }
    }
    let flags = format!("{SUM} --records data.rows");
    retide(&flags, format!("{one}\n{{\"error\":\"busy\"}}\n{two}"))
        .exits(1)
        .prints(&total(4, "8"))
        .says("stdin:2: this is not a JSON document with a list");
    retide(&flags, format!("{one}\n{{\"data\":{{")).exits(1).says("was the file cut short?");
    retide(&flags, format!("// Saved today\n{one}")).exits(2).says("stdin:1: this line is not JSON");
    retide(&format!("{SUM} --records rows"), one.to_string()).exits(2).says("did you mean \"data.rows\"?");
}

#[test]
fn the_path_of_the_records_is_suggested() {
    let answer = json!({"data": {"rows": [{"t": 1, "v": 2}, {"t": 2, "v": 3}]}, "sent_at": "2026-01-05T10:00:00Z"});
    for text in [answer.to_string(), format!("{answer:#}")] {
        let desk = Desk::new().with("in", text);
        desk.run(&format!("{SUM} in"), "").exits(2).says("pass --records \"data.rows\"");
        let command = suggestion(&desk, "in");
        assert!(command.contains("--records data.rows"), "{command}");
        desk.run(&command, "").exits(0).says("applied 2");
    }
}

#[test]
fn a_document_may_be_larger_than_a_record() {
    let padding = "x".repeat(17 << 20);
    let text = format!(r#"{{"pad":"{padding}","data":[{{"t":1,"v":1}},{{"t":1,"x":"{padding}"}},{{"t":1,"v":2}}]}}"#);
    retide(&format!("{SUM} --records data"), text).exits(1).prints(&total(2, "3")).says("(too-long)");
}

#[test]
fn a_folder_is_its_files_and_its_names_are_fields() {
    let desk = Desk::new();
    for folder in ["in/site=a%2Fb", "in/site=__HIVE_DEFAULT_PARTITION__", "in/_temporary", "empty", "delta/_delta_log"]
    {
        std::fs::create_dir_all(desk.0.path().join(folder)).unwrap();
    }
    let desk = desk
        .with("in/site=a%2Fb/1.csv", "t,v\n1,1\n")
        .with("in/site=a%2Fb/2.ndjson", "{\"t\":1,\"v\":2}\n{\"t\":1,\"v\":4,\"site\":\"own\"}\n")
        .with("in/site=__HIVE_DEFAULT_PARTITION__/1.csv", "t,v\n1,8\n")
        .with("in/site=a%2Fb/.1.csv.crc", "crc")
        .with("in/_temporary/1.csv", "t,v\n1,100\n");
    let job = "--time t --key site --tumbling 10 --agg sum:v";
    desk.run(&format!("window in {job} --output-format csv"), "")
        .exits(0)
        .prints("site,start,end,sum_v\n,0,10,8\na/b,0,10,3\nown,0,10,4\n");
    desk.run(&format!("window empty {job}"), "").exits(2).says("a folder with no files");
    desk.run(&format!("window delta {job}"), "").exits(2).says("a table of Delta Lake");
    assert!(desk.run("inspect in", "").exits(0).out.contains("\nsite "));

    desk.run(&format!("table create t {job}"), "").exits(0);
    desk.run("table ingest t in", "").exits(0).says("applied 4");
    desk.run("table ingest t in", "").exits(0).says("read 0");
    assert_eq!(json_lines(&desk.run("table rows t --key a/b", "").out)[0]["sum_v"], 3);
}

#[test]
fn a_backfill_is_not_blamed_on_the_first_record() {
    let flags = "window --time t --tumbling 10 --max-delay 5";
    let backfill = "t\n1000\n1001\n1\n2\n3\n4\n";
    for ran in [retide(flags, backfill), retide(&format!("{flags} --max-jump 100"), backfill)] {
        assert!(!ran.exits(1).says("late 4").err.contains("jump"));
    }
    let ran = retide(flags, "t\n1000\n1\n2\n3\n").says("stdin:2: this record's jump to 1000 made 3 others late");
    assert!(!ran.err.contains("--max-jump"), "{ran:?}");
    retide(&format!("{flags} --max-jump 100"), "t\n1\n90\n2\n3\n4\n").says("stdin:3:").says("lower --max-jump");
}

#[test]
fn a_table_is_warned_of_arithmetic_in_a_field() {
    let desk = Desk::new();
    desk.run("table create a --time t --tumbling 10 --agg sum:a+b", "")
        .exits(0)
        .says("\"a+b\" as the name of one field")
        .says("compute it with --field");
    assert_eq!(desk.run("table create b --time t --tumbling 10 --agg sum:A+,max:km/h", "").exits(0).err, "");
}

#[test]
fn tables_and_posts_take_the_input_flags() {
    let desk = Desk::new().with("in", b"{\"d\":[{\"t\":\"2026-01-01 23:00\",\"k\":\"\xce\",\"v\":\"off\"}]}");
    desk.run("table create t --time t --key k --tumbling 1d --agg count,sum:v", "").exits(0);
    desk.run("table ingest t in --records d --encoding cp1251 --missing off --input-timezone -05:00", "").exits(0);

    let server = Server::start(&desk, "");
    let post = "POST /v1/tables/t/events?records=d&missing=off,on&input_timezone=America/New_York";
    let body = r#"{"d":[{"t":"2026-01-01 23:00","k":"О","v":"on"}]}"#;
    let receipt = server.client().ok(&format!("{post}\nContent-Type: application/json; charset=UTF-8"), body);
    assert_eq!(receipt["summary"]["applied"], 1);
    // These ASCII bytes are 表 in ISO-2022-JP.
    let csv = "t,k,v\n2026-01-02 01:00,\x1b$BI=\x1b(B,1\n";
    server.client().ok("POST /v1/tables/t/events\nContent-Type: text/csv; Charset=\"iso-2022-jp\"", csv);
    let rows = json_lines(&desk.run("table rows t", "").out);
    let shown: Vec<_> = rows.iter().map(|row| json!([row["k"], row["start"], row["count"]])).collect();
    assert_eq!(shown, [json!(["О", "2026-01-02T00:00:00Z", 2]), json!(["表", "2026-01-02T00:00:00Z", 1])]);
}

#[test]
fn a_filter_reads_a_number_as_the_decimal_flag_says() {
    let input = "t;q;v\n1;1;1\n1;1,000;2\n1;1,0;4\n1;1,500;8\n1;1.500;16\n1;1,50;32\n";
    for (flags, count, sum) in [
        ("q=1 --decimal point", 1, "1"),
        ("q=1000 --decimal point", 1, "2"),
        ("q=1 --decimal comma", 3, "7"),
        ("q=1.5 --decimal point", 1, "16"),
        ("q=1.5 --decimal comma", 2, "40"),
        ("q=1", 2, "5"),
        ("q=1.5", 1, "32"),
    ] {
        retide(&format!("{SUM} --where {flags}"), input).exits(0).prints(&total(count, sum));
    }
}

#[test]
fn a_records_own_key_comes_before_json_in_a_string() {
    let input = [
        r#"{"t":1,"v":1,"log":"{\"level\":\"inner\"}","log.level":"own"}"#,
        r#"{"t":1,"v":2,"log.level":"own","log":"{\"level\":\"inner\"}"}"#,
        r#"{"t":1,"v":4,"log":"{\"level\":\"cut sh","log.level":"own"}"#,
        r#"{"t":1,"v":8,"log":"{\"level\":\"inner\"}"}"#,
    ];
    retide(&format!("{SUM} --where log.level=own"), input.join("\n")).exits(0).prints(&total(3, "7"));
    retide(&format!("{SUM} --where log.level=inner"), input.join("\n")).exits(0).prints(&total(1, "8"));
}

#[test]
fn a_title_that_has_the_start_of_a_dotted_name_is_no_header() {
    let flags = SUM.replace("--time t", "--time Date.Time");
    retide(&flags, "Date,2026-01-05,v\nDate.Time,v\n1,2\n").exits(0).prints(&total(1, "2"));
    retide(&flags, "Date\tv\n{\"Time\":1}\t2\n").exits(0).prints(&total(1, "2"));

    // A row with JSON settles it, so a pipe is not held up.
    let desk = Desk::new();
    let mut live = Live::start(&desk, "window --time Date.Time --tumbling 10 --max-delay 0 --output-format ndjson");
    live.send("Date\n\"{\"\"Time\"\":1}\"\n\"{\"\"Time\"\":20}\"\n");
    assert_eq!(live.line(), r#"{"start":0,"end":10,"count":1}"#);
    live.end().exits(0);
}

#[test]
fn a_folders_name_stands_in_for_a_field_in_any_record_of_json() {
    let [own, lacking] = [r#"{"t":1,"v":1,"site":"own"}"#, r#"{"t":1,"v":2}"#];
    for records in [[own, lacking], [lacking, own]] {
        let desk = Desk::new();
        std::fs::create_dir(desk.0.path().join("site=a")).unwrap();
        let desk = desk.with("site=a/in", records.join("\n"));
        desk.run(&format!("{SUM} site=a --where site=a"), "").exits(0).prints(&total(1, "2"));
    }
}

#[cfg(unix)]
#[test]
fn a_folder_gives_each_file_once_in_the_order_of_their_numbers() {
    let mut desk = Desk::new();
    for (folder, value) in [("in/day=2", 1), ("in/day=03", 2), ("in/day=10", 4), ("outside", 8)] {
        std::fs::create_dir_all(desk.0.path().join(folder)).unwrap();
        desk = desk.with(&format!("{folder}/1.csv"), format!("id,t,v\n1,1,{value}\n"));
    }
    desk.run(&format!("{SUM} in --id id"), "").exits(0).prints(&total(1, "4"));

    for (link, target) in [("current", "day=10"), ("latest", "day=10"), ("a", "../outside"), ("b", "../outside")] {
        std::os::unix::fs::symlink(target, desk.0.path().join("in").join(link)).unwrap();
    }
    desk.run(&format!("{SUM} in"), "").exits(0).prints(&total(4, "15"));
    for link in ["in/a", "in/b"] {
        std::fs::remove_file(desk.0.path().join(link)).unwrap();
    }
    desk.run(&format!("{SUM} in --where day=10"), "").exits(0).prints(&total(1, "4"));
}

#[test]
fn a_charset_that_clients_add_by_habit_is_ignored() {
    let desk = Desk::new();
    desk.run("table create t --time t --key k --tumbling 10", "").exits(0);
    let server = Server::start(&desk, "");
    let utf8 = "t,k\n1,é\n".as_bytes();
    let posts = [
        ("text/csv; charset=ISO-8859-1", utf8),
        ("text/csv; charset=us-ascii", utf8),
        ("text/csv; charset=binary", utf8),
        ("text/csv; charset=utf-16", utf8),
        ("text/csv; charset=utf-8", b"t,k\n1,\xe9\n"),
        ("text/csv; charset=windows-1252", b"t,k\n1,\xe9\n"),
        ("application/json; charset=windows-1251", r#"{"t":1,"k":"é"}"#.as_bytes()),
    ];
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    for (content_type, body) in posts {
        let request = agent.post(format!("{}/v1/tables/t/events", server.url));
        request.header("Content-Type", content_type).send(body).unwrap();
    }
    let rows = json_lines(&desk.run("table rows t", "").out);
    assert_eq!(json!([rows.len(), rows[0]["k"], rows[0]["count"]]), json!([1, "é", posts.len()]));
}

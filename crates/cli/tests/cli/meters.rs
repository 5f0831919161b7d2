//! Gauges, counters, schedules, filling and running totals.

use serde_json::json;

use crate::serve::Server;
use crate::*;

/// Runs a command, and adds `more` to its arguments as they are.
fn run_with(desk: &Desk, args: &str, more: &[String], input: &str) -> Ran {
    finish(desk.start(&[words(args), more.to_vec()].concat()), input.as_bytes())
}

/// Splits the flags of `window` into those that define a table, and those that shape its rows.
fn split_flags(args: &[String]) -> (Vec<String>, Vec<String>) {
    let (mut defining, mut shaping) = (Vec::new(), Vec::new());
    let mut args = args.iter().cloned();
    while let Some(arg) = args.next() {
        match arg.as_str() {
            "--fill" => shaping.push(arg),
            "--running" => shaping.extend([arg, args.next().unwrap()]),
            _ => defining.push(arg),
        }
    }
    (defining, shaping)
}

#[test]
fn every_case_passes_through_window_and_through_a_table() {
    let cases = json_lines(include_str!("../cases/meters.ndjson"));
    assert_eq!(cases.len(), 20);
    for case in cases {
        let args: Vec<String> = serde_json::from_value(case["args"].clone()).unwrap();
        let (input, expected) = (case["input"].as_str().unwrap(), json!([case["output"], case["exit"]]));
        let desk = Desk::new().with("schedule.csv", case["schedule"].as_str().unwrap_or_default());
        let ran = run_with(&desk, "window --output-format csv", &args, input);
        assert_eq!(json!([ran.out, ran.code]), expected, "{}: {}", case["name"], ran.err);

        let (defining, shaping) = split_flags(&args);
        run_with(&desk, "table create t", &defining, "").exits(0);
        let code = desk.run("table ingest t", input).code;
        let rows = run_with(&desk, "table rows t --output-format csv", &shaping, "").exits(0).out;
        let without_phase: String =
            rows.lines().map(|line| format!("{}\n", line.rsplit_once(',').unwrap().0)).collect();
        assert_eq!(json!([without_phase, code]), expected, "{}", case["name"]);
        desk.run("table verify t", "").exits(0);
    }
}

#[test]
fn a_bad_schedule_stops_the_job_with_its_place() {
    let header = "c,p,from,every,timezone\n";
    for (schedule, complaint) in [
        (format!("{header}a,,2026-01-01,1mo,\nb,,soon,1mo,\n"), "s.csv:3: from \"soon\" is not a time"),
        (format!("{header}a,,01/02/2026,1mo,\n"), "s.csv:2: from \"01/02/2026\" could have the day or the month first"),
        (format!("{header}a,,01.31.2026,1mo,\n"), "could have the day or the month first"),
        (format!("{header}a,,2026-01-01,monthly,\n"), "s.csv:2: every \"monthly\" is not a duration"),
        (format!("{header}a,,2026-01-01,30,\n"), "s.csv:2: every needs a unit"),
        (format!("{header}a,,2026-01-01,0mo,\n"), "s.csv:2: a size or slide must be above zero"),
        (format!("{header}a,,2026-01-01,36h,Europe/Paris\n"), "s.csv:2: in a time zone, a size"),
        (format!("{header}a,,2026-01-01,1mo,Paris\n"), "s.csv:2: \"Paris\" is not a time zone"),
        (format!("{header},x,2026-01-01,1mo,\n"), "s.csv:2: \"c\" has no value"),
        (format!("{header}a,,2026-01-01\n"), "s.csv:2: the row has 3 of the header's 5 fields"),
        (
            format!("{header}a,,2026-01-01,1mo,\na,,2026-01-01,1w,\n"),
            "s.csv:3: an earlier line has the same key and start",
        ),
        ("c,from,every,tz\na,2026-01-01,1mo,Asia/Tokyo\n".into(), "it has \"tz\" but not \"timezone\""),
        ("c,from\na,2026-01-01\n".into(), "no record has a field \"every\""),
        ("{\"c\":\"a\",\"from\":\"2026-01-01\",\"every\":\"1d\"}\n{oops\n".into(), "s.csv:2: "),
    ] {
        let desk = Desk::new().with("s.csv", schedule);
        let flags = "--time t --key c,p --tumbling 1mo --schedule s.csv";
        desk.run(&format!("window {flags}"), "t,c,p\n2026-01-05,a,x\n").exits(2).prints("").says(complaint);
        desk.run(&format!("table create t {flags}"), "").exits(2).says(complaint);
        desk.run("table list", "").prints("");
    }
}

#[test]
fn flags_that_cannot_work_together_are_refused() {
    for (flags, complaint) in [
        ("--session 5 --agg integral:v", "integral:v needs tumbling windows"),
        ("--sliding 10 --slide 5 --agg increase:v", "increase:v needs tumbling windows"),
        ("--session 5 --schedule s.csv", "--schedule needs --tumbling"),
        ("--session 5 --fill", "sessions cannot be filled"),
        ("--sliding 10 --slide 5 --running 20", "would count each event several times"),
        ("--tumbling 5 --agg max:v --running 20", "running totals need a count"),
        ("--tumbling 5 --running 1mo", "--running must be a number of ticks"),
        ("--tumbling 5 --fill --emit changes", "a changelog has none"),
        ("--tumbling 5 --agg duration:v", "duration takes no field"),
        ("--tumbling 5 --agg integral:v --per 0", "--per must be above zero"),
        ("--tumbling 1 --fill", "the key \"\" has more than 100,000 empty windows in a row"),
    ] {
        retide(&format!("window --time t {flags}"), "t,v\n1,1\n200000,1\n").exits(2).says(complaint);
    }
    retide("table create t --time t --tumbling 5 --fill", "").exits(2).says("give them when you read the rows");
}

#[test]
fn the_extremes_of_the_time_field_are_times_unless_it_holds_numbers() {
    let flags = "window --time t --tumbling 1d --timezone Europe/Paris --agg min:t,max:t --output-format csv";
    let row = |extremes: &str| {
        format!("start,end,min_t,max_t\n2026-01-05T00:00:00+01:00,2026-01-06T00:00:00+01:00,{extremes}\n")
    };
    retide(flags, "t\n2026-01-05T10:00:00+05:00\n2026-01-05T08:00:00Z\n")
        .prints(&row("2026-01-05T06:00:00+01:00,2026-01-05T09:00:00+01:00"));
    retide(flags, "t\n1767607200500\n1767607200000\n").prints(&row("1767607200000,1767607200500"));
}

#[test]
fn a_tables_schedule_reads_back_and_spares_final_rows() {
    let schedule = "customer,from,every,timezone\nacme,2026-01-31,1mo,America/New_York\n\
        acme,2026-11-01T01:30:00-05:00,2w,America/New_York\nglobex,2026-03-01T12:00,1h30m,\n";
    let printed = [
        r#"{"customer":"acme","from":"2026-01-31T00:00:00","every":"1mo","timezone":"America/New_York"}"#,
        r#"{"customer":"acme","from":"2026-11-01T01:30:00-05:00","every":"2w","timezone":"America/New_York"}"#,
        r#"{"customer":"globex","from":"2026-03-01T12:00:00","every":"1h30m","timezone":"UTC"}"#,
    ];
    let printed = printed.join("\n") + "\n";
    let desk = Desk::new().with("s.csv", schedule);
    desk.run("table create t --time t --key customer --id id --tumbling 1mo --schedule s.csv", "").exits(0);
    desk.run("table schedule t", "").prints(&printed);
    desk.run("table schedule t -", &printed).exits(0).says("version 2: the schedule has these lines already");

    desk.run("table ingest t", "id,customer,t\n1,acme,2026-02-10\n2,acme,2026-03-10\n").exits(0);
    desk.run("table advance t --to 2026-03-05", "").exits(0);
    let line = |from: &str| format!("customer,from,every\nacme,{from},1w\n");
    let final_row = "\"acme\" [2026-01-31T05:00:00Z, 2026-02-28T05:00:00Z)";
    desk.run("table schedule t -", line("2026-02-20")).exits(2).says(final_row);
    desk.run("table schedule t -", line("2026-03-08")).exits(0).says("version 5: the schedule was changed");
    desk.run("table rows t --from 2026-03-01 --output-format csv", "")
        .prints("customer,start,end,count,phase\nacme,2026-03-08T00:00:00Z,2026-03-15T00:00:00Z,1,open\n");
}

#[test]
fn the_server_takes_schedules_and_pages_shaped_rows() {
    let desk = Desk::new().with("secret.csv", "k,from,every\na,0,1\n");
    let server = Server::start(&desk, "");
    let client = server.client();
    let job =
        |schedule| json!({"time": "t", "key": ["k"], "tumbling": "10", "agg": ["integral:v"], "schedule": schedule});
    // Text is the content of a schedule, and never the name of a file.
    assert_eq!(client.call("PUT /v1/tables/t", &job(json!("secret.csv")).to_string()).0, 400);
    client.ok("PUT /v1/tables/t", &job(json!([{"k": "a", "from": 0, "every": 20}])).to_string());
    assert_eq!(client.ok("POST /v1/tables/t/schedule", "k,from,every\nb,5,30\n"), json!({"version": 3}));
    assert_eq!(client.call("POST /v1/tables/t/schedule", "k,from,every\nb,5,often\n").1["code"], "bad-schedule");
    client.ok("POST /v1/tables/t/events", "k,t,v\na,10,2\nb,45,1\n");

    let pages = |path: &str, list: &str, field: &str| {
        let (mut items, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = client.ok(&format!("GET /v1/tables/t/{path}{cursor}"), "");
            items.extend(page[list].as_array().unwrap().iter().map(|item| item[field].clone()));
            let Some(next) = page["next"].as_str() else { return json!(items) };
            cursor = format!("&cursor={next}");
        }
    };
    assert_eq!(pages("schedule?limit=1", "lines", "every"), json!(["20", "30"]));
    assert_eq!(pages("rows?fill=true&running=100&limit=1", "rows", "running_integral_v"), json!([20, 60, 100, 20]));
}

#[test]
fn a_schedule_that_would_silently_miss_its_keys_says_so() {
    let window = |schedule: &[u8], key: &str| {
        let flags = format!("--time t {key} --tumbling 10 --schedule s.csv");
        Desk::new().with("s.csv", schedule).run(&format!("window {flags}"), "t,c\n1,a\n")
    };
    window(b"c,from,every\n\xc8\xe2,0,5\n", "--key c").exits(2).says("save it as UTF-8");
    window(b"c,from,every\na,0,5\n", "").exits(2).says("no --key");
    window(b"c,from,every\n", "--key c").exits(0).says("no lines");
}

#[test]
fn a_schedule_spares_the_final_windows_into_which_a_level_is_carried() {
    let desk =
        Desk::new().with("s.csv", "k,from,every\na,15,10\n").with("later.csv", "k,from,every\na,20,7\nb,15,10\n");
    desk.run("table create t --time t --key k --id id --tumbling 10 --agg integral:v", "").exits(0);
    desk.run("table ingest t", "id,k,t,v\n1,a,0,10\n").exits(0);
    desk.run("table advance t --to 20", "").exits(0);
    desk.run("table schedule t s.csv", "").exits(2).says("[10, 20)");
    desk.run("table schedule t later.csv", "").exits(0);
    desk.run("table rebuild t --field k=upper(k) --keep-as old", "").exits(2).says("must keep its --key");
}

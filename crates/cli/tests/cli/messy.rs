//! Files as people save them give the same rows as clean ones.

use crate::*;

const FLAGS: &str = "--time event_time --key site --tumbling 1d --agg count,sum:amount --output-format csv";
const CLEAN: &str =
    "site,event_time,amount\nZürich,2026-03-04 10:00,1234.5\nLyon,2026-03-04 11:00,\nZürich,2026-03-25 09:30,0.25\n";
const ROWS: &str = "site,start,end,count,sum_amount
Lyon,2026-03-04T00:00:00Z,2026-03-05T00:00:00Z,1,
Zürich,2026-03-04T00:00:00Z,2026-03-05T00:00:00Z,1,1234.5
Zürich,2026-03-25T00:00:00Z,2026-03-26T00:00:00Z,1,0.25
";

fn run_file(content: impl AsRef<[u8]>, flags: &str) -> Ran {
    Desk::new().with("in", content).run(&format!("window in {FLAGS} {flags}"), "")
}

fn with_times(times: [&str; 3]) -> String {
    let clean = ["2026-03-04 10:00", "2026-03-04 11:00", "2026-03-25 09:30"];
    clean.iter().zip(times).fold(CLEAN.to_owned(), |text, (old, new)| text.replace(old, new))
}

#[test]
fn layouts_and_spellings() {
    let semicolons = CLEAN.replace(',', ";");
    for text in [
        CLEAN.into(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\r\r\n"),
        format!("Title\n\n{CLEAN}").replace('\n', "\r"),
        format!("Event time,2026-03-26\n{}{CLEAN}", "\n".repeat(300_000)),
        with_times(["202603041000", "202603041100", "202603250930"]),
        semicolons.replace(';', "\t").replace("1234.5", "1.234,5").replace("0.25", "0,25"),
        CLEAN.trim_end().into(),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', ", "),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace('\n', "\n\n,,\n"),
        CLEAN.replace("site,event_time,amount", "Site,Event Time, AMOUNT "),
        format!("Usage, by site\n\n\"Exported 5 March\",,\n{CLEAN}"),
        CLEAN.replace("Lyon", "site,event_time,amount\nLyon"),
        format!("\"{}\"\n", CLEAN.trim_end().replace(',', "\",\"").replace('\n', "\"\n\"")),
        CLEAN
            .replace("amount\n", "amount,note\n")
            .replace("5\n", "5,\"two\nlines, \"\"quoted\"\"\"\n")
            .replace(",\n", ",,5\" disk\n"),
        format!("sep=;\n{}", semicolons.replace("1234.5", "1.234,5").replace("0.25", "0,25")),
        semicolons.replace("1234.5", "1\u{a0}234,50").replace("0.25", "0,25"),
        CLEAN.replace("1234.5", "\"1,234.50\"").replace(",\n", ",NA\n"),
        CLEAN.replace("1234.5", "1.2345E+03").replace(",\n", ",null\n"),
        with_times(["04/03/2026 10:00", "04/03/2026 11:00", "25/03/2026 09:30"]),
        with_times(["3/4/26 10:00 AM", "3/4/26 11:00 AM", "3/25/26 9:30 AM"]),
        with_times(["04.03.2026", "04.03.2026", "25.03.2026"]),
        with_times(["4 Mar 2026", "04-Mar-26", "\"March 25, 2026\""]),
        with_times(["20260304", "20260304", "20260325"]),
        with_times(["1772618400", "1772622000.5", "1774431000"]),
        with_times(["1772618400000", "1.772622e12", "1774431000000"]),
        with_times(["1772618400000000", "1772622000000000", "1774431000000000"]),
        with_times(["1772618400000000000", "1772622000000000000", "1774431000000000000"]),
    ] {
        let ran = run_file(&text, "");
        assert_eq!((ran.code, &*ran.out), (0, ROWS), "{text}\n{}", ran.err);
    }
}

#[test]
fn encodings() {
    let utf16 = |bom: &str, to_bytes: fn(u16) -> [u8; 2]| {
        format!("{bom}{CLEAN}").encode_utf16().flat_map(to_bytes).collect::<Vec<u8>>()
    };
    for bytes in [utf16("\u{feff}", u16::to_le_bytes), utf16("\u{feff}", u16::to_be_bytes), utf16("", u16::to_le_bytes)]
    {
        run_file(bytes, "").exits(0).prints(ROWS);
    }
    let legacy: Vec<u8> = CLEAN.chars().map(|c| c as u8).collect();
    run_file(legacy, "").exits(0).prints(ROWS).says("in:2: this is not UTF-8, so it is read as Windows-1252");
    run_file([CLEAN.as_bytes(), b"Z\xfcrich,2026-03-04,1\n"].concat(), "")
        .exits(1)
        .prints(ROWS)
        .says("in:5: byte 2 is not UTF-8");
}

#[test]
fn what_is_ambiguous_names_the_flag_that_settles_it() {
    let dates = with_times(["04/03/2026", "04/03/2026", "25/03/2026"]);
    retide(&format!("window {FLAGS}"), &dates)
        .exits(2)
        .says(r#"stdin:2: "event_time" is "04/03/2026", which is April 3 or March 4; pass --time-format '%m/%d/%Y' or '%d/%m/%Y'"#);
    retide(&format!("window {FLAGS} --time-format %d/%m/%Y"), dates.replace("2026,", "2026 10:00,"))
        .exits(0)
        .prints(ROWS);
    run_file(dates.replace("25/", "05/"), "").exits(2).prints("").says("in:2:");

    let numbers = "site;event_time;amount\na;2026-03-04;1,234\n";
    run_file(numbers, "").exits(2).says("which is 1234 or 1.234; pass --decimal point or --decimal comma");
    assert!(run_file(numbers, "--decimal comma").exits(0).out.ends_with(",1.234\n"));
    assert!(run_file(format!("{numbers}a;2026-03-04;0.5\n"), "").exits(0).out.ends_with(",1234.5\n"));
}

#[test]
fn a_file_is_read_as_far_ahead_as_it_takes() {
    let text = format!("site,event_time,amount\n{}a,2026-01-01,1\na,03/25/2026,1\n", "a,03/04/2026,1\n".repeat(50_000));
    let ran = run_file(text, "").exits(1).says("in:50002:");
    assert!(ran.out.contains("a,2026-03-04T00:00:00Z,2026-03-05T00:00:00Z,50000,50000\n"));
}

#[test]
fn a_column_has_one_spelling() {
    run_file(format!("{CLEAN}a,1772618400,1\n"), "").exits(1).prints(ROWS).says("first time made it ISO 8601");
    run_file(format!("{CLEAN}a,2026-03-04,\"1,5\"\n"), "").exits(1).prints(ROWS).says("this column has decimal points");
    let day_first = with_times(["13/03/2026", "03/14/2026", "01/03/2026"]);
    run_file(day_first, "").exits(1).says("in:3:").says("applied 2");
}

#[test]
fn zero_does_not_decide_the_unit_of_an_epoch() {
    let ran = retide("window --time t --tumbling 1y --output-format csv", "t\n0\n1700000000000\n").exits(0);
    assert!(ran.out.ends_with("\n2023-01-01T00:00:00Z,2024-01-01T00:00:00Z,1\n"));
}

#[test]
fn spreadsheet_serial_numbers_need_their_flag() {
    let text = with_times(["46085.416667", "46085.458333", "46106.395833"]);
    run_file(&text, "").exits(2).says("--time-format excel");
    run_file(text.replace(',', ";").replace('.', ","), "--time-format excel").exits(0).prints(ROWS);
    run_file(&text, "--time-format excel").exits(0).prints(ROWS);
}

#[test]
fn a_stray_quote_or_a_ragged_row_costs_only_its_line() {
    for (line, cause) in [
        ("\"Paris,2026-03-04,1", "a quote is not closed"),
        ("Paris,2026-03-04,1,5", "the row has 4 fields"),
        ("Paris,2026-03-04", "the row has 2 of"),
    ] {
        for text in [CLEAN.to_owned(), CLEAN.replace("Zürich", "\"Zürich\"")] {
            run_file(text.replace("Lyon", &format!("{line}\nLyon")), "")
                .exits(1)
                .prints(ROWS)
                .says(&format!("in:3: {cause}"));
        }
    }
    run_file(format!("{CLEAN}\"a,2026-03-04,1\nb\",2026-03-04,1\n"), "").says("in:5: a quoted field spans 2 lines");
}

#[test]
fn a_repeated_local_time_is_its_first_and_a_skipped_one_moves_forward() {
    let ran = retide(
        "window --time t --session 1s --timezone America/New_York --output-format csv",
        "t\n2024-03-10 02:30\n2024-11-03 01:30\n",
    );
    ran.exits(0).prints("start,end,count\n2024-03-10T03:30:00-04:00,2024-03-10T03:30:01-04:00,1\n2024-11-03T01:30:00-04:00,2024-11-03T01:30:01-04:00,1\n");
}

#[test]
fn values_that_only_look_like_numbers_stay_distinct() {
    let ran = retide(
        "window --time t --tumbling 10 --agg distinct:v,first:v,count:v",
        "t,v\n1,007\n1,7\n1,7.0\n1,7e0\n1,NA\n",
    );
    ran.exits(0).prints("{\"start\":0,\"end\":10,\"distinct_v\":3,\"first_v\":\"007\",\"count_v\":4}\n");
}

#[test]
fn what_could_be_misread_is_settled_refused_or_doubted() {
    let tabs = "site\tevent_time\tamount\na\t2026-03-04\t1.234\n";
    assert!(run_file(tabs, "").exits(0).out.ends_with(",1.234\n"));
    assert!(run_file(format!("{tabs}a\t2026-03-04\t2,5\n"), "").exits(0).out.ends_with(",1236.5\n"));
    run_file(with_times(["26-03-04", "26-03-04", "26-03-25"]), "").exits(2).says("year may be first or last");
    run_file(with_times(["3/4/26", "3/4/26", "3/25/26"]), "--time-format %m/%d/%Y").exits(1).says("write %y");
    run_file(with_times(["1772618400000", "1772622000", "1774431000000"]), "").says("in:3:").says("around 1970");
    run_file(format!("{CLEAN}a,2026-03-04,1,\n"), "").says("in:5: the row has more fields than the header");
    retide("window --time t --tumbling 10 --where s=200", "t,s\n1,200.0\n1,200\n1,0200\n").says("applied 2");
}

#[test]
fn rows_behind_an_unclosed_quote_all_come_out() {
    let rows = "1,b\n".repeat(700_000);
    retide("window --time t --tumbling 10", format!("t,k\n1,\"a\n{rows}"))
        .exits(1)
        .says("read 700001 = applied 700000");
    // Each line closes one quote and opens the next, which must not be searched again from every line.
    retide("window --time t --tumbling 10", format!("t,k\n{}", "a\",\"b\n".repeat(200_000))).exits(1).says("applied 0");
}

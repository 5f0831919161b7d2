//! `--field`, `--filter`, and ids of several fields.

use crate::*;

const SUM: &str = "--time t --tumbling 10 --agg count,sum:v";

fn total(count: u32, sum: &str) -> String {
    format!("start,end,count,sum_v\n0,10,{count},{sum}\n")
}

fn window(flags: &str, input: &str) -> Ran {
    Desk::new().with("in", input).run(&format!("window in {SUM} --output-format csv {flags}"), "")
}

fn spaced(expression: &str) -> String {
    expression.replace(' ', "~")
}

/// What an expression gives for the only record of `input`, as a key.
#[track_caller]
fn value(expression: &str, input: &str) -> String {
    let ran =
        retide(&format!("window --time t --tumbling 10 --key x --field x={}", spaced(expression)), input).exits(0);
    json_lines(&ran.out)[0]["x"].as_str().unwrap().into()
}

#[test]
fn csv_and_json_agree() {
    let csv = "t,a,b,none,na,code,flag,date,end\n1,10,9.5,,NA,007,True,x,4\n";
    let json = r#"{"t":1,"a":10,"b":9.5,"none":null,"na":null,"code":"007","flag":true,"date":"x","end":4}"#;
    for (expression, expected) in [
        ("a > b", "true"),
        ("a > '9'", "true"),
        ("a = '10'", "true"),
        ("a <> 'ten'", "true"),
        ("greatest(b, none, na, a)", "10"),
        ("least(na, a, b)", "9.5"),
        ("code = '7'", "false"),
        ("code = 7", "true"),
        ("coalesce(none, na, b) * 2", "19"),
        ("na is null and none is null and na + 1 is null", "true"),
        ("flag and flag = true", "true"),
        ("date || end - 1", "x3"),
        ("a / 3", "3.333333333333333333"),
        ("0.000000000000000005 * 0.5", "0.000000000000000002"),
        ("9223372036854775807 + a", "9223372036854775817"),
        ("a / 0 is null and a % 0 is null", "true"),
        ("a*-1 + a%-3", "-9"),
        ("case when a < 0 then date + 1 else 2 end", "2"),
        ("date + 1 > 0 or a > 0", "true"),
    ] {
        assert_eq!([value(expression, csv), value(expression, json)], [expected; 2], "{expression}");
    }
    assert_eq!(value("coalesce(na, 'none') || (na = 'NA')", csv), "NAtrue");
    assert_eq!(value("a = b", r#"{"t":1,"a":"1.10","b":"1.1"}"#), "false");
}

#[test]
fn a_computed_field_serves_in_every_role() {
    let input = "day,hour,who,no,gone,rev,v\n0,1,Ana,1,no,1,1\n0,2,ANA,2,no,1,2\n0,3,ana,1,no,2,4\n,,ana,2,yes,2,x\n\
        0,4,ana,1,no,0,8\n0,5,bo,1,no,1,16\n";
    let flags = "--field t=day*24+hour --field who=lower(who) --field id=who||no --field r=rev*2 --field v=v*10 \
        --field op=case~when~gone~then~'delete'~end --id id --op op --revision r --where who=ana --filter v<100";
    window(flags, input).exits(0).prints(&total(1, "40")).says("stale 1");
}

#[test]
fn a_record_that_fails_the_filter_retracts_its_id_and_needs_no_other_field() {
    let input = "t,id,ok,a\n1,a,1,1\n1,b,1,2\n1,c,1,4\n1,a,0,x\n1,b,,x\n1,d,1,8\n";
    window("--id id --field v=a*1 --filter ok=1", input).exits(0).prints(&total(2, "12"));
    window("--field v=a*1 --filter ok=7", input).exits(0).says("no record passed --filter");
}

#[test]
fn a_bad_value_refuses_only_its_record() {
    for (flags, bad, message) in [
        ("--field v=a*2", "\"x\"", "\"a\" is \"x\", which is not a number"),
        ("--field v=a*2", "[1]", "\"a\" is not text, a number or a time"),
        ("--field v=a*2", "9e19", "\"v\" cannot be computed: a result must be under 10^20"),
        ("--field v=2 --filter a>0", "\"x\"", "\"a\" is \"x\""),
        ("--field v=2 --filter a", "\"x\"", "which is not true or false"),
        ("--field v=2 --filter a<'2026-01-05'~or~t=1", "5", "of another kind"),
        ("--field v=2 --field w=a*1 --where w!=0", "\"x\"", "\"a\" is \"x\""),
        ("--field v=substring('22',a,1)", "1.5", "must be a whole number"),
    ] {
        let good = "{\"t\":1,\"a\":1}\n".repeat(20);
        let ran = window(flags, &format!("{good}{{\"t\":2,\"a\":{bad}}}\n{good}"));
        ran.prints(&total(40, "80")).says("in:21: ").says(message).says("invalid 1;");
    }
}

#[test]
fn a_misspelt_field_is_reported_as_that_of_a_key_is() {
    for input in ["t,v,tokens\n1,1,1\n", "{\"t\":1,\"v\":1,\"tokens\":1}\n"] {
        let of_key = window("--key tokns", input).says("did you mean \"tokens\"");
        for flags in ["--field v=coalesce(tokns,0)", "--filter tokns>0", "--field unused=tokns", "--id t,tokns"] {
            window(flags, input).exits(of_key.code).prints("").says(&of_key.err);
        }
    }
    let desk = Desk::new().with("in", "{\"t\":1,\"tokens\":1}\n");
    desk.run(&format!("table create t {SUM} --field v=tokns+1"), "").exits(0);
    desk.run("table ingest t in", "").says("no record has a field \"tokns\"");
}

#[test]
fn arithmetic_reads_decimal_marks_as_a_measure_does() {
    for (numbers, flags) in [
        ("1,234 0,5 2", ""),
        ("1.234 1.000,5", ""),
        ("1.234 0.5", ""),
        ("1,234 2", ""),
        ("1,234 2", "--decimal comma"),
        ("0,5 0.5", ""),
        ("0,5 NA - -999 n/v", "--missing=-999,n/v"),
        ("0.1234567890123456789 1", ""),
    ] {
        let input =
            format!("t;v\n{}", numbers.split(' ').map(|number| format!("1;{number}\n")).collect::<String>().repeat(5));
        let measured = window(flags, &input);
        for field in ["v=v*1", "v=trim(v)+0", "v=coalesce(v,v)"] {
            let computed =
                window(&format!("{flags} --field {field}"), &input).exits(measured.code).prints(&measured.out);
            assert_eq!(computed.err.replace("TRIM(v)", "v"), measured.err);
        }
    }
    window("--filter a>b --field v=a", "t;a;b\n1;10,5;9,5\n1;2,5;11,5\n").exits(0).prints(&total(1, "10.5"));
}

#[test]
fn a_bad_expression_stops_the_job_before_it_reads() {
    let chain = |link: &str, count: usize| format!("1{}", link.repeat(count));
    let nested = |open: &str, count: usize| format!("{}1{}", open.repeat(count), ")".repeat(count));
    for (expression, message) in [
        ("a + * 2".into(), "at character 5, \"* 2\": expected an expression"),
        ("'é' || (a".into(), "at its end: expected )"),
        ("1 + sqrt(a)".into(), "at character 5, \"sqrt(a)\": there is no function \"sqrt\""),
        ("round(a, 1, 2)".into(), "as in round(a, 2)"),
        ("'a' + 1".into(), "a number is needed"),
        ("(a > 1) + 1".into(), "this is a condition"),
        ("a < b < c".into(), "cannot be chained"),
        ("a::int".into(), "at character 2"),
        ("(select 1)".into(), "at character 9"),
        ("1e20".into(), "under 10^20"),
        ("a like b".into(), "single quotes"),
        ("regexp_matches(a, '(')".into(), "at character 19"),
        ("regexp_matches(a, '(a{1000}){1000}')".into(), "more than 1 MiB"),
        (chain("+1", 65), "at most 64 levels"),
        (chain("+1", 4095), "at most 64 levels"),
        (chain(" is null", 1000), "at most 64 levels"),
        (nested("(", 4000), "at most 64 levels"),
        (nested("abs(", 1600), "at most 64 levels"),
        (nested("not(", 1600), "at most 64 levels"),
        (nested("trim(", 60).replace('1', "1 1"), "expected )"),
        (chain("+1", 4096), "at most 8 KiB"),
    ] {
        let ran = retide(&format!("window absent {SUM} --field v={}", spaced(&expression)), "");
        ran.exits(2).says("--field \"v\": ").says(message);
    }
    window("--field v", "").exits(2).says("NAME=EXPR");
    window("--field v=1 --field v=2", "").exits(2).says("given twice");
    window("--filter v+1", "").exits(2).says("a condition is needed");
    window(&"--filter true ".repeat(257), "").exits(2).says("at most 256 expressions");

    assert_eq!(value(&chain("+1", 64), "t\n1\n"), "65");
    assert_eq!(value(&nested("abs(", 64), "t\n1\n"), "1");
    // Each of these uses its first argument twice.
    assert_eq!(value(&nested("nullif(", 60).replace(')', ",0)"), "t\n1\n"), "1");
}

#[test]
fn text_cannot_double_without_end() {
    let doubling = |times: u32| (0..times).map(|n| format!("--field f{0}=f{n}||f{n} ", n + 1)).collect::<String>();
    window(&doubling(60), "").exits(2).says("--field \"f13\"").says("more than 4096 texts");
    let input = format!("t,v,f0\n1,1,a\n1,2,{}\n", "a".repeat(1000));
    window(&format!("{} --filter f12<>''", doubling(12)), &input).prints(&total(1, "1")).says("1 MiB of text");
}

#[test]
fn an_id_of_several_fields_is_a_tuple_unless_a_field_has_its_name() {
    let parts = "t,a,b,v\n1,\"x,y\",z,1\n1,x,\"y,z\",2\n1,x,1,4\n1,x,1,8\n1,x,,16\n";
    let ran = window("--id a,b --members", parts).says("\"b\" is empty, and --id needs it");
    assert!(ran.out.contains("0,10,3,11,"), "{ran:?}");
    window("--id a,b", "t,\"a,b\",v\n1,x,1\n1,x,2\n").exits(0).prints(&total(1, "2"));
    window("--id a,b", "t,a,b,\"a,b\",v\n1,1,1,x,1\n1,2,2,x,2\n1,3,3,,4\n")
        .prints(&total(1, "2"))
        .says("\"a,b\" is empty");
    window("--id a,b", "{\"t\":1,\"a,b\":1,\"v\":1}\n{\"t\":1,\"a,b\":1,\"v\":2}\n").exits(0).prints(&total(1, "2"));

    // Tables store this spelling.
    let ran = retide("window --time t --tumbling 10 --id a,b --members", r#"{"t":1,"a":"é\"\n","b":7}"#).exits(0);
    assert_eq!(json_lines(&ran.out)[0]["members"][0], r#"["é\"\n","7"]"#);
}

#[test]
fn a_table_takes_a_retraction_that_has_only_its_id() {
    let puts = "{\"s\":\"a\",\"id\":1,\"at\":100,\"x\":1.5}\n{\"s\":\"b\",\"id\":1,\"at\":200,\"x\":2}\n";
    let retractions =
        "{\"s\":\"a\",\"id\":1,\"op\":\"delete\"}\n{\"s\":\"a\",\"id\":1,\"op\":\"delete\",\"x\":\"?\"}\n";
    for stored in ["all", "used"] {
        let desk = Desk::new().with("puts", puts).with("retractions", retractions);
        let flags = "--id s,id --op op --field t=at/100 --field v=x*x --filter x>1";
        desk.run(&format!("table create t {SUM} {flags} --store-fields {stored}"), "").exits(0);
        desk.run("table ingest t puts", "").exits(0).says("applied 2");
        desk.run("table ingest t retractions", "").exits(0).says("applied 1");
        desk.run("table rows t --output-format csv", "").prints("start,end,count,sum_v,phase\n0,10,1,4,open\n");
        desk.run("table verify t", "").exits(0);
    }
}

#[test]
fn a_table_notices_another_decimal_mark_in_an_operand() {
    let desk = Desk::new().with("commas", "t;a\n1;0,5\n").with("points", "t,a\n1,0.5\n");
    desk.run(&format!("table create t {SUM} --field v=a*2"), "").exits(0);
    desk.run("table ingest t commas", "").exits(0);
    desk.run("table ingest t points", "").says("\"a\" reads as having a decimal point");
}

/// `--where` turns the fast path off.
#[test]
fn the_fast_path_agrees_with_the_general_one() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut input = String::from("t,s,id,op,k,a,b\n");
    for time in 0..3000 {
        let mut pick = |usual: &[&'static str], rare: &[&'static str]| {
            let choices = if random.u8(..20) == 0 { rare } else { usual };
            *random.choice(choices).unwrap()
        };
        let cells = [
            pick(&["x", "y"], &[""]),
            pick(&["1", "2", "3", "4", "5", "6", "7"], &[""]),
            pick(&[""], &["delete", "u"]),
            pick(&["Ana", "bo"], &["", "7"]),
            pick(&["1", "20", "-3", "0.5"], &["", "x", "NA", "9e19"]),
            pick(&["2", "0", "1.25"], &["", "y"]),
        ];
        input += &format!("{time},{}\n", cells.join(","));
    }
    let desk = Desk::new().with("in", input);
    let job = "window in --time at --session 3 --key key --agg count,sum:v,count:big --field at=t*2 \
        --field key=lower(k) --field v=a*b --field big=case~when~a>1~then~1~end --filter b<>0 --filter k<>'7' \
        --max-delay 5 --lateness 500 --emit changes";
    for ids in ["", "--id s,id --op op"] {
        let fast = desk.run(&format!("{job} {ids}"), "");
        assert!(fast.out.lines().count() > 500, "{}", fast.err);
        desk.run(&format!("{job} {ids} --where t!=never"), "").prints(&fast.out).says(&fast.err);
    }
}

#[test]
fn a_result_is_never_taken_for_a_missing_value() {
    window("--missing=-1 --field d=a-b --field v=coalesce(d,9)", "t,a,b\n1,4,5\n2,7,2\n").prints(&total(2, "4"));
    window("--missing=-1 --field v=a-b", "t,a,b\n1,4,5\n2,7,2\n3,-1,2\n").prints(&total(3, "4"));
}

#[test]
fn a_field_that_is_passed_on_keeps_its_decimal_mark() {
    let flags = format!("--filter a>0 --field {}", spaced("v=case when c = 2 then a end"));
    window(&flags, "t,a,c\n1,\"1,5\",1\n2,1.234,2\n").prints(&total(2, "1234"));
}

//! Each kind of input and output, and `retide inspect`.

use std::fs::File;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int32Type, Int64Type, TimestampMicrosecondType};
use arrow_array::*;
use arrow_schema::{DataType, Field, TimeUnit};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use serde_json::json;

use crate::*;

#[test]
fn json_in_any_layout() {
    let events =
        json!([{"e": {"t": 1, "v": "0.5"}, "k": "a\"b"}, {"k": "a\"b", "e.t": 2, "x": [{"e": 1}], "e": {"v": 2}}]);
    let (first, second) = (&events[0], &events[1]);
    for text in [
        events.to_string(),
        format!("{events:#}"),
        format!("{first:#}\n{second:#}"),
        format!("{first}\r\n\r\n {second} "),
        format!("[{first}]\n[{second}]"),
    ] {
        let ran = retide("window --time e.t --key k --tumbling 10 --agg sum:e.v --output-format csv", text);
        ran.exits(0).prints("k,start,end,sum_e.v\n\"a\"\"b\",0,10,2.5\n");
    }
    for cut in ["[{\"t\":1},\n{\"t\":2", "[{\"t\":1},\n"] {
        retide("window --time t --tumbling 10", cut)
            .exits(1)
            .says("stdin:2: the JSON stops before its closing bracket")
            .says("applied 1");
    }
}

#[test]
fn compressed_input_is_unpacked_and_a_cut_one_fails() {
    let text: String = (0..5000).map(|time| format!("{{\"t\":{time}}}\n")).collect();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(text.as_bytes()).unwrap();
    for packed in [gzip.finish().unwrap(), zstd::encode_all(text.as_bytes(), 0).unwrap()] {
        let flags = "window --time t --tumbling 5000 --output-format csv";
        retide(flags, packed.repeat(2)).exits(0).prints("start,end,count\n0,5000,10000\n");
        retide(flags, &packed[..packed.len() - 5]).exits(2).prints("").says("cannot read stdin");
    }
}

#[test]
fn debezium_changes_are_applied() {
    let row = |id, cents| json!({"id": id, "at": "2024-05-01T10:00:00Z", "cents": cents});
    let changes = [
        ("r", json!(null), row(1, 100)),
        ("c", json!(null), row(2, 20)),
        ("c", json!(null), row(3, 3)),
        ("u", json!(null), row(1, 500)),
        ("d", json!({"id": 2}), json!(null)),
        // The primary key changes, and then the old one is deleted again.
        ("u", row(3, 3), row(4, 4)),
        ("d", json!({"id": 3}), json!(null)),
        ("d", json!(null), json!(null)),
    ];
    for wrapped in [false, true] {
        let wrap =
            |payload: Value| if wrapped { json!({"schema": {"type": "struct"}, "payload": payload}) } else { payload };
        let line = |((op, before, after), lsn): (&(&str, Value, Value), u32)| {
            let change = wrap(json!({"before": before, "after": after, "op": op, "source": {"lsn": lsn}, "ts_ms": 1}));
            format!("{change}\n{}", if *op == "d" { format!("{}\n", wrap(json!(null))) } else { String::new() })
        };
        let mut lines: Vec<String> = changes.iter().zip(1..).map(line).collect();
        let flags = "window --time at --id id --tumbling 1y --agg sum:cents --members";
        let rows = "{\"start\":\"2024-01-01T00:00:00Z\",\"end\":\"2025-01-01T00:00:00Z\",\"sum_cents\":504,\"members\":[\"1\",\"4\"]}\n";
        retide(flags, lines.concat())
            .exits(1)
            .prints(rows)
            .says("stdin:10: \"id\" is missing")
            .says("read 8 = applied 6 + unchanged 1");
        retide("window --time at --tumbling 1y", lines.concat()).exits(2).says("need --id");
        lines.reverse();
        retide(&format!("{flags} --revision source.lsn"), lines.concat()).exits(1).prints(rows);
    }
}

#[test]
fn access_logs_have_named_fields() {
    let log = r#"10.0.0.1 - - [04/Mar/2026:10:00:00 +0100] "GET /a b HTTP/1.1" 200 512 "-" "Agent \"x\""
10.0.0.2 - jo [04/Mar/2026:09:00:01 +0000] "POST /c HTTP/2.0" 304 -
site.test:443 10.0.0.3 - - [04/Mar/2026:09:00:02 +0000] "-" 400 0 "http://site.test/" "cut short
not a log line
"#;
    let ran = retide(
        "window --time time --key client,method,path,status,referer,agent --tumbling 1h --agg sum:bytes --output-format csv",
        log,
    );
    let hour = "2026-03-04T09:00:00Z,2026-03-04T10:00:00Z";
    ran.exits(1).says("stdin:4: this is not a log line").prints(&format!(
        r#"client,method,path,status,referer,agent,start,end,sum_bytes
10.0.0.1,GET,/a b,200,,"Agent \""x\""",{hour},512
10.0.0.2,POST,/c,304,,,{hour},
10.0.0.3,,,400,http://site.test/,cut short,{hour},0
"#
    ));
}

fn parquet_events() -> Vec<u8> {
    let cents = Decimal128Array::from(vec![Some(150), None, Some(-25)]).with_precision_and_scale(9, 2).unwrap();
    let inner = Arc::new(Field::new("cents", cents.data_type().clone(), true));
    let columns: [(&str, ArrayRef); 5] = [
        ("at", Arc::new(TimestampNanosecondArray::from(vec![Some(1), Some(999_999_999), None]).with_timezone("UTC"))),
        ("site", Arc::new(DictionaryArray::<Int32Type>::from_iter(["a", "a", "b"]))),
        ("meter", Arc::new(UInt16Array::from(vec![7, 7, 7]))),
        ("watts", Arc::new(Float32Array::from(vec![0.1, 0.2, 1.0]))),
        ("bill", Arc::new(StructArray::from(vec![(inner, Arc::new(cents) as ArrayRef)]))),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn parquet_input_from_a_file_or_a_pipe() {
    let desk = Desk::new().with("in", parquet_events());
    for file in ["in", "-"] {
        let flags =
            "--time at --key site,meter --tumbling 1s --agg sum:watts,sum:bill.cents --output-format csv --rejects r";
        let ran = desk.run(&format!("window {file} {flags}"), parquet_events()).exits(1).says(":3: \"at\" is empty");
        assert_eq!(ran.out.lines().nth(1), Some("a,7,1970-01-01T00:00:00Z,1970-01-01T00:00:01Z,0.3,1.5"));
        assert!(json_lines(&desk.read("r"))[0]["record"].as_str().unwrap().contains(r#""bill.cents":"-0.25""#));
    }
}

#[test]
fn corrupt_parquet_is_an_error_and_never_a_crash() {
    let good = parquet_events();
    for at in (4..good.len()).step_by(23) {
        let mut bad = good.clone();
        bad[at] ^= 0xa5;
        let ran = retide("window --time at --key site --tumbling 1s --agg sum:bill.cents", bad);
        assert!(matches!(ran.code, 0..=2) && !ran.err.contains("panicked"), "byte {at}: {ran:?}");
    }
    retide("window --time at --tumbling 1s", &good[..good.len() - 1]).exits(2).says("cannot read stdin");
}

#[test]
fn parquet_output_has_real_types() {
    let desk = Desk::new();
    let flags = "window --time t --key k --tumbling 1d --timezone Asia/Tokyo --agg count,sum:v,last:k -o out.parquet";
    desk.run(flags, "t,k,v\n1970-01-02 12:00,a,0.1\n1970-01-02 13:00,a,0.2\n").exits(0);
    let file = File::open(desk.0.path().join("out.parquet")).unwrap();
    let batch = ParquetRecordBatchReader::try_new(file, 10).unwrap().next().unwrap().unwrap();
    assert_eq!(batch["start"].data_type(), &DataType::Timestamp(TimeUnit::Microsecond, Some("Asia/Tokyo".into())));
    assert_eq!(batch["start"].as_primitive::<TimestampMicrosecondType>().value(0), 15 * 3_600_000_000);
    assert_eq!(batch["count"].as_primitive::<Int64Type>().value(0), 2);
    assert_eq!(batch["sum_v"].as_primitive::<Decimal128Type>().value_as_string(0), "0.300000000000000000");
    assert_eq!(batch["last_k"].as_string::<i32>().value(0), "a");

    let desk = Desk::new();
    desk.run(flags, "t,k,v\n2024-01-01,a,9e19\n2024-01-01,a,9e19\n")
        .exits(2)
        .says("sum_v is 180000000000000000000, which does not fit");
    assert_eq!(desk.files(), [""; 0]);
}

#[test]
fn inspect_describes_a_file_and_its_command_runs() {
    let line = |n: u64| format!("2026-03-04T10:{:02}:00Z;user{};{n},5\n", if n == 31 { 27 } else { n }, n % 3);
    let desk =
        Desk::new().with("in.csv", format!("Report\nWhen;User;Amount\n{}", (0..50).map(line).collect::<String>()));
    let ran = desk.run("inspect in.csv", "").exits(0).prints(
        r#"in.csv: CSV separated by ';', 50 records

field   type             missing  distinct  example
When    time (ISO 8601)        0        49  2026-03-04T10:00:00Z
User    text                   0         3  user0
Amount  decimal                0        50  0,5

"When" spans 2026-03-04T10:00:00Z to 2026-03-04T10:49:00Z (49m)
Out of order by: median 0s, p99 3m, max 3m

Start from:
  retide window in.csv --time When --key User --tumbling 1m --agg count,sum:Amount --max-delay 3m
"#,
    );
    desk.run(ran.out.rsplit("retide").next().unwrap(), "").exits(0).says("applied 50");
    assert!(retide("inspect -", "t,v\n03/04/2026,1\n").exits(0).out.contains("March 4 or April 3"));
    assert!(retide("inspect -", parquet_events()).exits(0).out.contains("bill.cents"));
}

#[test]
fn a_lost_quote_in_a_json_array_costs_one_element() {
    let ran = retide("window --time t --tumbling 10", "[\n{\"t\":1},\n{\"t\":2,\"k\":\"x},\n{\"t\":3},\n{\"t\":4}\n]");
    ran.exits(1).says("stdin:3:").says("read 4 = applied 3");
}

#[test]
fn parquet_uuids_have_dashes_and_int96_times_are_instants() {
    use parquet::data_type::{FixedLenByteArrayType, Int96, Int96Type};
    let schema = "message m { required int96 t; required fixed_len_byte_array(16) u (UUID); }";
    let schema = Arc::new(parquet::schema::parser::parse_message_type(schema).unwrap());
    let mut writer = parquet::file::writer::SerializedFileWriter::new(Vec::new(), schema, Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let julian_day_of_1970 = Int96::from(vec![0, 0, 2_440_588]);
    column.typed::<Int96Type>().write_batch(&[julian_day_of_1970], None, None).unwrap();
    column.close().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<FixedLenByteArrayType>().write_batch(&[(0..16).collect::<Vec<u8>>().into()], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let flags = "window --time t --key u --tumbling 1h --timezone Asia/Tokyo --output-format csv";
    let ran = retide(flags, writer.into_inner().unwrap()).exits(0);
    assert!(ran.out.contains("\n00010203-0405-0607-0809-0a0b0c0d0e0f,1970-01-01T09:00:00+09:00,"), "{ran:?}");
}

#[test]
fn inspect_prefers_a_written_date_and_settles_what_it_must() {
    let desk = Desk::new().with("in", "phone,created,start\n1415555012,03/04/2026,a\n1415555013,03/05/2026,a\n");
    let command = desk.run("inspect in", "").exits(0).out.rsplit("retide").next().unwrap().replace('\'', "");
    assert!(command.contains("--time created --time-format %m/%d/%Y"), "{command}");
    desk.run(&command, "").exits(0);
}

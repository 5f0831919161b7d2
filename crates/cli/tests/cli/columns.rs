//! The corners of Parquet.

use std::sync::Arc;

use arrow_array::*;
use parquet::arrow::ArrowWriter;
use parquet::data_type::{Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use retide_formats::internal::{Data, Place, Reader, Wanted};

use crate::*;

const SUM: &str = "window --time t --tumbling 10 --agg count,sum:v --output-format csv";

fn parquet(values: impl Array + 'static) -> Vec<u8> {
    let times: ArrayRef = Arc::new(Int64Array::from(vec![1; values.len()]));
    let batch = RecordBatch::try_from_iter([("t", times), ("v", Arc::new(values) as ArrayRef)]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn position(bytes: &[u8], part: &[u8]) -> usize {
    bytes.windows(part.len()).position(|window| window == part).unwrap()
}

fn int96_times() -> Vec<u8> {
    let schema = Arc::new(parquet::schema::parser::parse_message_type("message m { required int96 t; }").unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    // The Julian days of 1600-01-01, 2999-12-31 and 9999-12-31.
    let days = [2_305_448, 2_816_787, 5_373_484].map(|day| Int96::from(vec![0, 0, day]));
    column.typed::<Int96Type>().write_batch(&days, None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn int96_times_are_digested_as_release_3677ad2_read_them() {
    let wanted = Wanted { names: vec!["t".into()], ..Wanted::default() };
    let mut reader = Reader::new(vec![Data::Bytes("in".into(), int96_times().into())], wanted, Default::default());
    let chunk = reader.next(Vec::new()).unwrap().unwrap();
    let mut place = Place::default();
    place.line = 2;
    assert_eq!(str::from_utf8(&chunk.raw_bytes(place)), Ok(r#"{"t":"1816-03-29T05:56:08.066277Z"}"#));
    assert!(chunk.raw(place).contains("9999-12-31"), "{}", chunk.raw(place));
}

#[test]
fn int96_times_far_from_1970_are_read_or_refused() {
    retide("window --time t --tumbling 1d --output-format csv", int96_times())
        .exits(1)
        .prints("start,end,count\n1600-01-01T00:00:00Z,1600-01-02T00:00:00Z,1\n2999-12-31T00:00:00Z,3000-01-01T00:00:00Z,1\n")
        .says("outside the years 1 to 9998");
}

#[test]
fn a_page_that_fails_its_checksum_is_an_error() {
    // PyArrow wrote this, with `write_page_checksum=True` and no compression.
    let mut file = include_bytes!("../cases/checksums.parquet").to_vec();
    retide(SUM, &file).exits(0).prints("start,end,count,sum_v\n0,10,2,1000003\n");
    let value = position(&file, &1_000_001_i64.to_le_bytes());
    file[value] ^= 2;
    retide(SUM, &file).exits(2).prints("").says("checksum");
}

#[test]
fn row_groups_count_though_the_footer_says_there_are_no_rows() {
    let mut file = parquet(Int64Array::from(vec![1, 2, 3, 4, 5, 6]));
    // In Thrift, the file's count of 6 rows, and then its list of one row group.
    let count = position(&file, &[0x16, 12, 0x19, 0x1c, 0x19]) + 1;
    file[count] = 0;
    retide(SUM, file).exits(0).prints("start,end,count,sum_v\n0,10,6,21\n");
}

#[test]
fn the_unit_of_a_duration_is_named_and_must_not_change() {
    let desk = Desk::new()
        .with("ms", parquet(DurationMillisecondArray::from(vec![1000])))
        .with("us", parquet(DurationMicrosecondArray::from(vec![1_000_000])));
    let ran = desk.run(&format!("{SUM} ms ms"), "").exits(0).prints("start,end,count,sum_v\n0,10,2,2000\n");
    assert_eq!(ran.err.matches("ms: \"v\" is a duration in milliseconds").count(), 1, "{ran:?}");
    desk.run(&format!("{SUM} ms us"), "").exits(2).prints("").says("in microseconds, but in ms it is in milliseconds");
}

#[test]
fn keys_in_maps_in_json_and_in_folder_names() {
    let cases = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases");
    let sums = |file: &str, flags: &str| {
        let args = [vec!["window".into(), format!("{cases}/{file}")], words(flags)].concat();
        let ran = finish(Desk::new().start(&args), b"").exits(0);
        let ends = |line: &str| format!("{} {}", line.split(',').next().unwrap(), line.rsplit(',').next().unwrap());
        ran.out.lines().skip(1).map(ends).collect::<Vec<_>>()
    };
    let by_team = "--time line_item_usage_start_date --agg sum:cost --key resource_tags.user_team --tumbling 1y --output-format csv";
    assert_eq!(sums("cur2-map.parquet", by_team), ["blue 2.25", "red 1.5"]);
    let by_customer = "--time ts --tumbling 1d --key customer --agg sum:v --output-format csv";
    assert_eq!(sums("hive", by_customer), ["acme 10", "globex 20"]);
    retide(&format!("window {}", by_team.replace("team", "taem")), include_bytes!("../cases/cur2-map.parquet"))
        .exits(2)
        .says("no record has a field \"resource_tags.user_taem\"");

    let file = parquet(StringArray::from(vec![Some(r#"{"usd": 1.5}"#), None, Some(r#"{"usd": "2"}"#)]));
    retide(&SUM.replace("sum:v", "sum:v.usd"), file).exits(0).prints("start,end,count,sum_v.usd\n0,10,3,3.5\n");
}

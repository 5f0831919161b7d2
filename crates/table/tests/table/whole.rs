//! Records are kept as they were written, in every format.

use retide_table::internal::StoredGroup;
use retide_table::{Ingest, InputOptions, Post, Query, Result, StoreFields, Table};

use crate::{code, job, new_table, open, post, rows};

const FLAGS: &str = "tumbling=10 id=id key=k where=k!=skipped agg=count";

fn texts(groups: &[StoredGroup]) -> Vec<String> {
    groups.iter().flat_map(|group| &group.records).map(|record| String::from_utf8_lossy(&record.text).into()).collect()
}

/// Posts the records, and checks that they come back, and that a new table makes the same of them.
async fn check(flags: &str, start: &str, records: &[&str], between: &str, end: &str) -> Result<()> {
    let table = new_table(flags).await;
    let receipt = table.post(Post::new([start, &records.join(between), end].concat())).await?;
    let groups = table.stored_groups(receipt.version).await?;
    assert_eq!(texts(&groups), records);

    let StoredGroup { options, header, .. } = &groups[0];
    let header = header.join(options.separator.as_deref().unwrap_or_default());
    let body = format!("{header}\n{}\n", texts(&groups).join("\n"));
    let again = new_table(flags).await;
    assert_eq!(again.post(Post::new(body).input(options.clone())).await?.summary, receipt.summary);
    assert_eq!(rows(&again, Query::new()).await?, rows(&table, Query::new()).await?);
    Ok(())
}

#[tokio::test]
async fn every_record_of_every_text_format_comes_back() -> Result<()> {
    let csv = ["first;key one;1;\"two\nlines\"", "second;skipped;2;x", "third;key one;soon;", "\"fo\"\"urth\";fo;3;é"];
    check(FLAGS, "a title\nid;k;t;more\r\n", &csv, "\r\n", "").await?;
    let json = [
        r#"{"id":"same","k":"same","t":1,"more":{"a":[1,2]}}"#,
        r#"{"more":"a long id","k":"skipped","t":1,"id":"a long id"}"#,
        r#"{"id":"esc\u0061ped","k":"key one","t":2}"#,
        r#"{"id":"unreadable","k":"key one","t":"soon"}"#,
    ];
    check(FLAGS, "", &[&json[..], &["{\"id\": oops"]].concat(), "\n", "\n").await?;
    check(FLAGS, "[", &json, ",\n", "]").await?;
    let debezium = [
        r#"{"op":"c","before":null,"after":{"id":"old id","k":"key one","t":1,"more":1},"source":{}}"#,
        r#"{"op":"u","before":{"id":"old id"},"after":{"id":"new id","k":"key one","t":2},"source":{}}"#,
        r#"{"op":"d","before":{"id":"new id"},"after":null,"source":{}}"#,
    ];
    check(FLAGS, "", &debezium, "\n", "\n").await?;
    let log = [r#"10.0.0.1 - - [10/Oct/2020:13:55:36 +0000] "GET /a HTTP/1.1" 200 5"#, "not a request"];
    check("time=time tumbling=1h key=status", "", &log, "\n", "\n").await
}

#[tokio::test]
async fn refused_records_and_the_options_of_their_input_are_kept() -> Result<()> {
    let table = new_table(FLAGS).await;
    table.advance(10).await?;
    let mut options = InputOptions::default();
    options.decimal = Some(retide_pipeline::DecimalMark::Comma);
    let refused = Post::new("id,k,t\nx,k,soon\nlate,k,1\ngood,k,11\n").atomic(true).input(options.clone());
    let groups = table.stored_groups(table.post(refused).await?.version).await?;
    assert_eq!(
        (texts(&groups).join(" ").as_str(), groups[0].options.decimal),
        ("x,k,soon late,k,1 good,k,11", options.decimal)
    );
    let addresses: Vec<_> = groups[0].records.iter().map(|record| (record.index, record.line)).collect();
    assert_eq!(addresses, [(2, 2), (0, 3), (1, 4)]);
    assert_eq!((rows(&table, Query::new()).await?.len(), table.verify().await?.fault), (0, None));
    Ok(())
}

#[tokio::test]
async fn stored_records_are_not_decoded_or_unwrapped_again() -> Result<()> {
    let flags = format!("{FLAGS} encoding=windows-1251 records=data");
    let (table, again) = (new_table(&flags).await, new_table(&flags).await);
    let receipt = table.post(Post::new(b"{\"data\":[{\"id\":1,\"k\":\"\xce\",\"t\":1}]}")).await?;
    let groups = table.stored_groups(receipt.version).await?;
    let replay = Post::new(texts(&groups).join("\n")).input(groups[0].options.clone());
    assert_eq!(again.post(replay).await?.summary.applied, 1);
    assert_eq!(rows(&again, Query::new()).await?, rows(&table, Query::new()).await?);
    Ok(())
}

#[tokio::test]
async fn the_formats_that_were_detected_are_kept() -> Result<()> {
    use retide_formats::internal::{NumberStyle, TimeFormat};

    let table = new_table("tumbling=1d agg=sum:v").await;
    let formats = table.stored_groups(post(&table, "t;v\n31/01/2026;1,5\n").await).await?.remove(0).formats;
    assert_eq!((formats.time, formats.numbers), (Some(TimeFormat::DayFirst), vec![Some(NumberStyle::Comma)]));
    Ok(())
}

#[tokio::test]
async fn a_file_that_grows_has_each_record_kept_once() -> Result<()> {
    let (table, file) = (new_table(FLAGS).await, tempfile::NamedTempFile::new().unwrap());
    for (body, new) in
        [("id,k,t\na,k,1\nb,k,x\n", ["a,k,1", "b,k,x"]), ("id,k,t\na,k,1\nb,k,x\nc,k,y\nd,k,2\n", ["c,k,y", "d,k,2"])]
    {
        std::fs::write(&file, body).unwrap();
        table.ingest(Ingest::new().file(&file)).await?;
        assert_eq!(texts(&table.stored_groups(table.version().await?).await?), new);
    }
    Ok(())
}

#[cfg(feature = "parquet")]
#[tokio::test]
async fn every_column_of_parquet_and_arrow_comes_back() -> Result<()> {
    use std::sync::Arc;

    use arrow_array::types::Int32Type;
    use arrow_array::*;

    let columns: [(&str, ArrayRef); 7] = [
        ("id", Arc::new(StringArray::from(vec!["first", "second"]))),
        ("k", Arc::new(StringArray::from(vec!["key one", "skipped"]))),
        ("t", Arc::new(Int64Array::from(vec![1, 2]))),
        ("x", Arc::new(Float64Array::from(vec![0.1, f64::NAN]))),
        ("ok", Arc::new(BooleanArray::from(vec![Some(true), None]))),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(1), None]), None]))),
        ("noon", Arc::new(Time64MicrosecondArray::from(vec![5, 6]))),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let frame = retide_formats::internal::Frame { schema: batch.schema(), batches: vec![batch] };
    let expected = [
        r#"{"id":"first","k":"key one","t":1,"x":0.1,"ok":true,"list":[1,null],"noon":5}"#,
        r#"{"id":"second","k":"skipped","t":2,"x":"NaN","ok":null,"list":null,"noon":6}"#,
    ];
    for post in [Post::new(frame.to_parquet()?), Post::frame(frame.clone(), frame)] {
        let table = new_table(FLAGS).await;
        assert_eq!(texts(&table.stored_groups(table.post(post).await?.version).await?), expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_table_can_store_only_the_fields_that_it_uses() -> Result<()> {
    let store = retide_table::Store::open("memory:").await?;
    let table = Table::create(&store, "t", &job(&format!("{FLAGS} store_fields=used"))).await?;
    let version = post(&table, "id,k,t,more\na,k,1,secret\n").await;
    assert_eq!(code(table.stored_groups(version).await), "not-kept");
    let entry = store.topic("table:t").read(1, 1).await?.remove(0).payload;
    assert!(!String::from_utf8_lossy(&entry).contains("secret"));
    assert_eq!(Table::create(&store, "t", &job(FLAGS)).await?.job().store_fields, Some(StoreFields::Used));
    assert_eq!(code(Table::create(&store, "t", &job(&format!("{FLAGS} store_fields=all"))).await), "exists");
    assert_eq!(*Table::create(&open("memory:").await, "t", &job(FLAGS)).await?.job(), job(FLAGS));
    Ok(())
}

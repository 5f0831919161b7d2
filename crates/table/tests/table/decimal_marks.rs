//! `1.234` after `1,5` is over a thousand, however the two are split among commits, runs and files.

use retide_table::{Ingest, InputOptions, Post, Query, Result, Table};

use crate::following::{Follower, append, eventually, ingest};
use crate::{code, new_table, rows};

const COMMA: &str = "{\"t\":1,\"v\":\"1,5\"}\n";
const EITHER: &str = "{\"t\":1,\"v\":\"1.234\"}\n";
const POINT: &str = "{\"t\":1,\"v\":\"2.5\"}\n";
const FLAGS: &str = "tumbling=10 agg=sum:v";

async fn sum(table: &Table) -> String {
    rows(table, Query::new()).await.unwrap().concat().rsplit(' ').next().unwrap().into()
}

fn piped(text: &'static str) -> Ingest<'static> {
    Ingest::new().stream("stdin", text.as_bytes())
}

fn with_commas() -> InputOptions {
    let mut options = InputOptions::default();
    options.decimal = Some(retide_pipeline::DecimalMark::Comma);
    options
}

#[tokio::test]
async fn another_input_whose_numbers_could_have_the_tables_mark_is_refused() -> Result<()> {
    let table = new_table(FLAGS).await;
    table.ingest(piped(COMMA)).await?;
    assert_eq!(code(table.ingest(piped(EITHER)).await), "ambiguous");
    assert_eq!(ingest(&table, piped(EITHER).input(with_commas())).await?.1, [""; 0]);
    assert_eq!(sum(&table).await, "1235.5");

    let (_, warnings) = ingest(&table, piped(POINT)).await?;
    assert!(warnings[0].starts_with("stdin: \"v\" reads as having a decimal point"), "{warnings:?}");
    assert_eq!(sum(&table).await, "1238");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_keeps_its_mark_through_restarts_and_rotation() -> Result<()> {
    let (table, directory) = (new_table(FLAGS).await, tempfile::tempdir().unwrap());
    let path = directory.path().join("app.log");
    append(&path, EITHER);
    table.ingest(Ingest::new().file(&path).input(with_commas())).await?;
    append(&path, EITHER);
    table.ingest(Ingest::new().file(&path)).await?;
    assert_eq!(sum(&table).await, "2468");

    std::fs::rename(&path, directory.path().join("app.log.1")).unwrap();
    append(&path, "{\"t\":2,\"v\":\"1.000\"}\n");
    let follower = Follower::start(table.clone(), Ingest::new().file(&path));
    eventually("the new file is read with commas", async || sum(&table).await == "3468").await;
    follower.stop().await;
    Ok(())
}

#[tokio::test]
async fn posts_that_disagree_get_a_warning() -> Result<()> {
    let table = new_table(FLAGS).await;
    for (body, warnings) in [(COMMA, 0), (EITHER, 1), (COMMA, 0), ("{\"t\":1,\"v\":1.234}", 0), (POINT, 1)] {
        assert_eq!(table.post(Post::new(body)).await?.warnings.len(), warnings, "{body}");
    }
    Ok(())
}

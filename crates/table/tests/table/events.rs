//! Events and retractions in tables that lack something, and records in each format.

use retide_core::{Key, Time};
use retide_table::{Explain, Ingest, Keep, Post, Query, Result, Selection, Store, Table};

use crate::{code, everything, job, new_table, open, post, rows};

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden");

async fn records(table: &Table, selection: Selection) -> Result<Vec<String>> {
    Ok(table.events(selection).await?.collect().await?.into_iter().map(|event| event.record).collect())
}

#[tokio::test]
async fn a_record_of_any_format_is_listed_and_filtered() -> Result<()> {
    let table = new_table("tumbling=10 id=id").await;
    post(&table, "id;t;model;cost\na;1;\"la;\nrge\";1,5\nb;1;small;2,5\n").await;
    post(&table, "id , t , model , cost\nc , 2 , small , 3\n").await;
    post(&table, "[{\n  \"id\": \"d\", \"t\": 3,\n  \"model\": \"small\", \"cost\": 1.10}]").await;
    post(&table, r#"{"op":"c","before":null,"after":{"id":"e","t":4,"model":"small","cost":9},"source":{}}"#).await;
    let expected = [
        r#"{"id":"a","t":"1","model":"la;\nrge","cost":"1,5"}"#,
        r#"{"id":"b","t":"1","model":"small","cost":"2,5"}"#,
        r#"{"id":"c","t":"2","model":"small","cost":"3"}"#,
        r#"{"id":"d","t":3,"model":"small","cost":1.10}"#,
        r#"{"op":"c","before":null,"after":{"id":"e","t":4,"model":"small","cost":9},"source":{}}"#,
    ];
    assert_eq!(records(&table, Selection::new()).await?, expected);
    assert_eq!(records(&table, Selection::new().filter("model = 'small'")).await?, expected[1..]);
    assert_eq!(records(&table, Selection::new().filter("cost > 2")).await?, [expected[1], expected[2], expected[4]]);
    assert_eq!(records(&table, Selection::new().filter("absent is not null")).await?, [""; 0]);
    assert_eq!(code(table.retract(Selection::new().filter("absent is null")).await), "missing-field");
    // A record that the filter cannot judge must not be passed over in silence.
    assert_eq!(code(table.retract(Selection::new().filter("model > 2")).await), "invalid");
    assert_eq!(code(table.events(Selection::new().filter("model =")).await), "usage");
    Ok(())
}

#[tokio::test]
async fn a_table_without_ids_lists_equal_events_and_retracts_none() -> Result<()> {
    let table = new_table("session=10").await;
    post(&table, &format!("t\n{}", "5\n".repeat(30))).await;
    assert_eq!(records(&table, Selection::new()).await?, [r#"{"t":"5"}"#; 30]);
    assert_eq!(code(table.events(Selection::new().id("a")).await), "invalid");
    assert_eq!(code(table.retract(Selection::new().from(0)).await), "invalid");
    Ok(())
}

#[tokio::test]
async fn a_table_that_stores_used_fields_says_that_its_records_are_partial() -> Result<()> {
    let table = new_table("tumbling=10 id=id key=k agg=sum:v store_fields=used").await;
    post(&table, "id,k,t,v,other\na,x,1,1.5,secret\nb,y,2,,secret\n").await;
    let events = table.events(Selection::new().key("x")).await?.collect().await?;
    assert_eq!((&*events[0].record, events[0].is_partial), (r#"{"id":"a","k":"x","t":1,"v":1.5}"#, true));
    assert_eq!(code(table.events(Selection::new().filter("other = 'secret'")).await), "not-kept");
    assert_eq!(code(table.id_history("a", 0).await), "not-kept");
    assert_eq!(table.retract(Selection::new().key("x")).await?.events, 1);
    assert_eq!(records(&table, Selection::new()).await?, [r#"{"id":"b","k":"y","t":2,"v":null}"#]);
    Ok(())
}

#[tokio::test]
async fn a_table_of_format_1_lists_all_its_events_unless_it_was_trimmed() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("released.db");
    std::fs::copy(format!("{GOLDEN}/tables-v1.db"), &path).unwrap();
    let store = open(path.to_str().unwrap()).await;
    let table = Table::open(&store, "whole").await?;
    for is_upgraded in [false, true] {
        let all = table.rows(Query::new()).await?.collect().await?;
        let mut members: Vec<_> = all.iter().flat_map(|row| row.members()).map(ToString::to_string).collect();
        let events = table.events(Selection::new()).await?.collect().await?;
        let mut ids: Vec<_> = events.iter().map(|event| event.id.clone()).collect();
        members.sort();
        ids.sort();
        assert_eq!(ids, members);
        assert!(events.len() > 10 && events.iter().all(|event| event.is_partial && event.version > 1));
        if !is_upgraded {
            post(&table, "id,r,k,j,s,t,v\nnew,1,k,j,s,2026-03-10T00:00:00Z,1\ntoo,1,k,i,s,2026-03-10T00:00:00Z,1\n")
                .await;
            assert_eq!(table.retract(Selection::new().id("new")).await?.events, 1);
        }
    }
    assert_eq!(table.verify().await?.fault, None);
    let trimmed = Table::open(&store, "trimmed").await?;
    assert_eq!(code(records(&trimmed, Selection::new()).await), "trimmed");
    Ok(())
}

#[tokio::test]
async fn a_trimmed_table_gives_the_whole_answer_or_an_error() -> Result<()> {
    for store in [open("memory:").await, Store::open("memory:").await?] {
        let table = Table::create(&store, "t", &job("tumbling=10 id=id key=k")).await?;
        post(&table, "id,k,t\na,x,1\nb,x,2\n").await;
        table.trim(Keep::Last(0)).await?;
        post(&table, "id,k,t\nc,x,30\nd,y,31\n").await;
        let before = everything(&table).await;
        assert_eq!(code(records(&table, Selection::new()).await), "trimmed");
        assert_eq!(code(records(&table, Selection::new().id("a")).await), "trimmed");
        assert_eq!(code(table.retract(Selection::new().key("x")).await), "trimmed");
        assert_eq!(code(table.id_history("c", 0).await), "trimmed");
        assert_eq!(everything(&table).await, before);
        assert_eq!(records(&table, Selection::new().from(20)).await?.len(), 2);
        assert_eq!(table.retract(Selection::new().id("c")).await?.events, 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_retraction_that_is_refused_changes_nothing() -> Result<()> {
    let table = new_table("tumbling=10 id=id key=k remember=0 max_delay=0").await;
    // The id of the first event has expired by the time it is used again.
    post(&table, "id,k,t\na,x,1\nb,x,20\nc,x,40\na,y,41\n").await;
    let before = everything(&table).await;
    assert_eq!(records(&table, Selection::new().id("a")).await?.len(), 2);
    for selection in [Selection::new().to(5), Selection::new().key("x"), Selection::new().id("a")] {
        assert_eq!(code(table.retract(selection).await), "refused");
    }
    for selection in [Selection::new(), Selection::new().from(5).to(1), Selection::new().key(Key::tuple(["x", "y"]))] {
        assert_eq!(code(table.retract(selection).await), "invalid");
    }
    assert_eq!(table.retract(Selection::new().key("nobody")).await?.events, 0);
    assert_eq!(everything(&table).await, before);
    Ok(())
}

#[tokio::test]
async fn a_retraction_outranks_the_highest_revision_so_far_and_no_later_one() -> Result<()> {
    let table = new_table("tumbling=10 id=id revision=r").await;
    post(&table, "id,r,t\na,1,1\na,7,1\n").await;
    let version = table.retract(Selection::new().id("a")).await?.version;
    let groups = table.stored_groups(version).await?;
    assert_eq!((groups[0].is_retraction, &*groups[0].records[0].text), (true, &b"a"[..]));
    assert_eq!(table.post(Post::new("id,r,t\na,7,1\n")).await?.summary.stale, 1);
    assert_eq!(table.post(Post::new("id,r,t\na,8,1\n")).await?.summary.applied, 1);
    Ok(())
}

#[tokio::test]
async fn the_history_of_an_id_has_transactions_renames_and_unreadable_records() -> Result<()> {
    let table = new_table("tumbling=10 id=id").await;
    for body in ["id,t\na,1\n", "id,t\na,1\nb,2\n", "id,t\na,3\nb,soon\n"] {
        table.post(Post::new(body).atomic(true)).await?;
    }
    post(&table, "id,t\na,soon\naa,soon\n").await;
    post(&table, r#"{"op":"u","before":{"id":"a","t":1},"after":{"id":"z","t":1},"source":{}}"#).await;
    let history = table.id_history("a", 0).await?.collect().await?;
    let story: Vec<_> =
        history.iter().map(|record| (record.version, record.op, record.outcome, record.reason.as_deref())).collect();
    let expected = [
        (2, Some("put"), "applied", None),
        (3, Some("put"), "unchanged", None),
        (4, Some("put"), "refused", Some("atomic")),
        (5, None, "unreadable", Some("bad-time")),
        (6, Some("retraction"), "applied", None),
    ];
    assert_eq!(story, expected);
    assert_eq!(history[3].record.as_deref(), Some(r#""a,soon""#));
    Ok(())
}

#[tokio::test]
async fn a_listing_stays_at_its_version_while_its_runs_are_replaced() -> Result<()> {
    let table = new_table("session=5 id=id").await;
    let body = |offset: i64| (0..40).fold("id,t\n".to_owned(), |body, nth| format!("{body}e{nth},{}\n", nth + offset));
    post(&table, &body(0)).await;
    let expected = table.events(Selection::new()).await?.collect().await?;
    let mut events = table.events(Selection::new()).await?;
    let first = events.next_page().await?.unwrap();
    for offset in 1..20 {
        post(&table, &body(offset)).await;
    }
    assert!(first.len() < 40);
    assert_eq!([first, events.collect().await?].concat(), expected);
    Ok(())
}

#[tokio::test]
async fn an_explanation_names_one_row_and_can_be_whole() -> Result<()> {
    let table = Table::create(&Store::open("memory:").await?, "t", &job("sliding=10 slide=5")).await?;
    let version = post(&table, "t\n1\n7\n12\n").await;
    let one = table.explain_rows(Explain::starting("", 5)).await?;
    assert_eq!(one.rows.iter().map(|row| (row.start, row.end)).collect::<Vec<_>>(), [(5, 15)]);
    assert_eq!(one.members.iter().map(|member| member.time).collect::<Vec<_>>(), [7, 12]);
    assert_eq!(one.steps.iter().map(|step| step.deltas.len()).collect::<Vec<_>>(), [1, 1]);
    assert_eq!(code(table.explain_rows(Explain::starting("", 6)).await), "not-found");

    post(&table, &format!("t\n{}", "8\n".repeat(10_000))).await;
    table.advance(100).await?;
    assert!(table.explain("", 8).await?.is_abridged);
    let whole = table.explain_rows(Explain::starting("", 5).in_full()).await?;
    assert_eq!((whole.is_abridged, whole.members.len(), whole.steps.len()), (false, 10_002, 10_003));
    assert_eq!(table.explain_rows(Explain::starting("", 5).as_of(version)).await?, one);
    Ok(())
}

#[tokio::test]
async fn a_preview_of_a_close_changes_nothing_and_notices_the_future() -> Result<()> {
    let table = new_table("tumbling=1mo key=k lateness=1d").await;
    post(&table, "k,t\na,2020-01-05\nb,2020-01-06\na,2020-02-05\n").await;
    let time = |text| table.parse_time("", text).unwrap();
    let before = rows(&table, Query::new()).await?;
    assert_eq!(table.preview_advance(time("2020-02-01")).await?.rows, 0);
    let january = table.preview_advance(time("2020-02-02")).await?;
    assert_eq!(
        (january.rows, january.times, january.is_past_clock),
        (2, Some(time("2020-01-01")..time("2020-02-01")), false)
    );
    let future = table.preview_advance(time("9020-02-02")).await?;
    assert_eq!((future.rows, future.is_past_clock), (3, true));
    assert_eq!(rows(&table, Query::new()).await?, before);
    table.advance(time("2020-02-02")).await?;
    assert_eq!(table.preview_advance(Time::MAX).await?.rows, 1);
    assert_eq!(code(table.preview_advance(0).await), "backwards");
    assert!(!new_table("tumbling=10").await.preview_advance(Time::MAX).await?.is_past_clock);
    Ok(())
}

#[tokio::test]
async fn an_id_of_several_fields_is_named_by_its_parts_or_as_it_is_listed() -> Result<()> {
    let table = new_table("tumbling=10 id=source,id").await;
    post(&table, "source,id,t\napi,1,1\n\"we\"\"b\",1,2\napi,1,soon\n").await;
    let web = table.events(Selection::new().id(Key::tuple(["we\"b", "1"]))).await?.collect().await?;
    assert_eq!(web.iter().map(|event| event.time).collect::<Vec<_>>(), [2]);
    assert_eq!(table.retract(Selection::new().id(web[0].id.as_str())).await?.events, 1);
    assert_eq!(table.id_history(Key::tuple(["api", "1"]), 0).await?.collect().await?.len(), 2);
    assert_eq!(records(&table, Selection::new().id(r#"[ "api", "1" ]"#)).await?.len(), 1);
    assert_eq!(code(table.retract(Selection::new().id("1")).await), "missing-field");
    assert_eq!(code(table.events(Selection::new().id(Key::tuple(["a", "b", "c"]))).await), "invalid");
    Ok(())
}

#[tokio::test]
async fn a_filter_reads_computed_fields_and_the_names_of_folders() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let mut job = job("tumbling=10 id=id key=customer agg=sum:total");
    job.computed_fields = vec!["total=a + b".into()];
    let table = Table::create(&open("memory:").await, "t", &job).await?;
    for customer in ["acme", "globex"] {
        let folder = directory.path().join(format!("customer={customer}"));
        std::fs::create_dir(&folder).unwrap();
        std::fs::write(folder.join("a.csv"), format!("id,t,a,b\n{customer}1,1,1,2\n{customer}2,1,10,20\n")).unwrap();
        table.ingest(Ingest::new().file(folder.join("a.csv"))).await?;
    }
    let found = records(&table, Selection::new().filter("total > 10 and customer = 'acme'")).await?;
    assert_eq!(found, [r#"{"id":"acme2","t":"1","a":"10","b":"20"}"#]);
    Ok(())
}

//! Creating, posting, advancing and explaining.

use retide_table::{Keep, Post, Query, Result, Table};

use crate::{code, job, new_table, open, post, rejects, rows};

#[tokio::test]
async fn a_table_is_created_once_and_dropped_whole() -> Result<()> {
    let store = open("memory:").await;
    let table = Table::create(&store, "t", &job("tumbling=10")).await?;
    post(&Table::create(&store, "t", &job("tumbling=10 emit=changes")).await?, "t\n1\n").await;
    assert_eq!(code(Table::create(&store, "t", &job("tumbling=20")).await), "exists");
    assert_eq!(code(Table::create(&store, "../t", &job("tumbling=20")).await), "invalid");
    assert_eq!(code(Table::create(&store, "u", &job("tumbling=10 key=phase")).await), "usage");
    table.advance(10).await?;
    assert_eq!(
        (Table::list(&store).await?, code(table.advance(9).await), table.advance(10).await?),
        (vec!["t".into()], "backwards", 3)
    );

    table.advance(i64::MAX).await?;
    assert!(table.post(Post::new("t\n50\n")).await?.rejects[0].message.contains("closed for good"));

    assert_eq!((Table::drop(&store, "t").await?, code(Table::open(&store, "t").await)), (true, "not-found"));
    assert_eq!(store.records("table:t").scan(b"", None, 9).await?, []);
    let namesake = Table::create(&store, "t", &job("tumbling=20")).await?;
    assert_eq!(
        (code(table.post(Post::new("t\n50\n")).await), rows(&namesake, Query::new()).await?),
        ("dropped", vec![])
    );
    Ok(())
}

#[tokio::test]
async fn a_retry_is_a_duplicate_however_much_later() -> Result<()> {
    let (table, keyed) = (new_table("tumbling=10").await, |body| Post::new(body).idempotency_key("k"));
    let (first, twin) = tokio::join!(table.post(keyed("t\n1\nx\n")), table.post(keyed("t\n1\nx\n")));
    let (first, twin) = (first?, twin?);
    assert_eq!((first.duplicate, twin.duplicate, twin.version, table.version().await?), (false, true, 2, 2));
    for _ in 0..9 {
        post(&table, "t\n11\n").await;
    }
    table.trim(Keep::Last(0)).await?;
    assert_eq!(table.post(keyed("t\n1\nx\n")).await?, twin);
    assert_eq!((twin.summary.applied, twin.rejects[0].line, &*twin.rejects[0].record), (1, 3, "x"));
    assert_eq!(code(table.post(keyed("t\n2\n")).await), "idempotency-conflict");
    assert_eq!(rows(&table, Query::new()).await?, [r#""" [0, 10) open: 1"#, r#""" [10, 20) open: 9"#]);
    Ok(())
}

#[tokio::test]
async fn a_retry_that_is_read_in_another_way_is_a_conflict() -> Result<()> {
    let table = new_table("tumbling=1d").await;
    let read_as = async |pattern: &str| {
        let mut input = retide_table::InputOptions::default();
        input.time_format = Some(pattern.into());
        table.post(Post::new("t\n25/12/2026\n").input(input).idempotency_key("k")).await
    };
    assert_eq!(read_as("%m/%d/%Y").await?.summary.refused(), 1);
    assert_eq!(code(read_as("%d/%m/%Y").await), "idempotency-conflict");
    assert!(read_as("%m/%d/%Y").await?.duplicate);
    Ok(())
}

#[tokio::test]
async fn a_key_is_still_known_by_its_former_spelling() -> Result<()> {
    let table = new_table("tumbling=10").await;
    table.post(Post::new("t\n1\n").idempotency_key("\"k\"")).await?;
    assert!(table.post(Post::new("t\n1\n").idempotency_key("k").former_idempotency_key("\"k\"")).await?.duplicate);
    Ok(())
}

#[tokio::test]
async fn an_atomic_post_is_taken_whole_or_not_at_all() -> Result<()> {
    let table = new_table("session=10 id=id op=op max_delay=20 max_jump=100").await;
    let atomic = async |body: &str| table.post(Post::new(format!("id,op,t\n{body}")).atomic(true)).await;
    assert_eq!(atomic("a,,50\nb,,0\n").await?.summary.applied, 2);
    for (body, reason) in [
        ("d,,1", "final"),
        ("c,,56", "repeated-id"),
        ("d,,x", "bad-time"),
        ("d,,500", "jump"),
        ("z,delete,", "unknown-id"),
    ] {
        let receipt = atomic(&format!("c,,55\n{body}\n")).await?;
        let found: Vec<_> = receipt.rejects.iter().map(|reject| (reject.line, &*reject.reason)).collect();
        assert_eq!((found, receipt.summary.refused()), (vec![(3, reason), (2, "atomic")], 2));
    }
    assert_eq!(rows(&table, Query::new()).await?, [r#""" [0, 10) final: 1"#, r#""" [50, 60) open: 1"#]);
    assert_eq!((rejects(&table).await.len(), table.verify().await?.fault), (10, None));
    Ok(())
}

#[tokio::test]
async fn explain_tells_of_a_merge_and_then_a_split() -> Result<()> {
    let table = new_table("session=10 id=id op=op key=k agg=sum:v").await;
    post(&table, "id,k,t,v\na,x,0,1\nb,x,16,2\nfar,x,90,0\nother,y,5,9\n").await;
    post(&table, "id,op,k,t,v\nbridge,,x,8,4\nbridge,,y,8,4\nc,,x,2,8\n").await;
    table.advance(12).await?;
    let explanation = table.explain("x", 5).await?;
    let story: Vec<_> = explanation
        .steps
        .iter()
        .map(|step| (step.version, step.effect, step.id.as_deref().unwrap_or(step.cause)))
        .collect();
    let expected = [
        (2, "made", "a"),
        (2, "made", "b"),
        (3, "merged", "bridge"),
        (3, "split", "bridge"),
        (3, "changed", "c"),
        (4, "closed", "watermark"),
    ];
    assert_eq!(story, expected);
    assert_eq!(
        explanation.members.iter().map(|member| (&*member.id, member.time)).collect::<Vec<_>>(),
        [("a", 0), ("c", 2)]
    );
    assert_eq!(explanation.rows[0].to_string(), r#""x" [0, 12) final: 9"#);
    assert_eq!(
        (table.explain("x", 50).await?.steps, code(table.explain(retide_core::Key::tuple(["x", "y"]), 5).await)),
        (vec![], "invalid")
    );
    Ok(())
}

#[tokio::test]
async fn a_time_names_the_version_that_was_last_then() -> Result<()> {
    let (table, mut times) = (new_table("tumbling=10").await, Vec::new());
    for _ in 0..7 {
        times.push(table.status().await?.committed_at);
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        post(&table, "t\n1\n").await;
    }
    for (version, time) in (1..).zip(times) {
        assert_eq!((table.version_at(time - 1).await?, table.version_at(time).await?), (version - 1, version));
    }
    assert_eq!(code(table.rows(Query::new().as_of(9)).await), "not-found");
    Ok(())
}

#[tokio::test]
async fn a_quiet_table_moves_with_the_wall_clock() -> Result<()> {
    let table = new_table("session=20ms max_delay=5ms quiet_after=10ms").await;
    post(&table, "t\n2026-01-01T00:00:00Z\n").await;
    tokio::time::sleep(std::time::Duration::from_millis(30)).await;
    table.advance_if_quiet().await?;
    table.advance_if_quiet().await?;
    let status = table.status().await?;
    assert_eq!((status.version, status.final_rows), (3, 1));
    Ok(())
}

#[tokio::test]
async fn a_row_and_a_reject_may_be_larger_than_a_record_of_the_store() -> Result<()> {
    let (table, key) = (new_table("tumbling=10 key=k,j agg=first:k").await, "x".repeat(9 << 20));
    for _ in 0..2 {
        post(&table, &format!("k,j,t\n{key},,1\nsmall,,1\n")).await;
        table.advance(10).await?;
    }
    table.trim(Keep::Last(0)).await?;
    let found = table.rows(Query::new().to(5)).await?.collect().await?;
    assert!(found.len() == 2 && found[1].values() == [key.into()]);
    assert_eq!((rejects(&table).await.len(), table.verify().await?.fault), (2, None));
    Ok(())
}

#[tokio::test]
async fn a_receipt_warns_of_what_looks_like_a_slip() -> Result<()> {
    let table = new_table("tumbling=10 agg=sum:amount").await;
    for (body, warning) in
        [(r#"{"t":1,"amuont":2}"#, "no record has a field \"amount\""), ("t,amount,x1,2,y", "there are no records")]
    {
        assert!(table.post(Post::new(body)).await?.warnings[0].starts_with(warning));
    }
    Ok(())
}

#[tokio::test]
async fn a_commit_in_too_many_windows_is_refused_at_its_line() -> Result<()> {
    let table = new_table("sliding=100000 slide=1").await;
    let body: String = (0..60).fold("t\n".into(), |body, nth| format!("{body}{}\n", nth * 100_000));
    let posted = table.post(Post::new(&body)).await.unwrap_err();
    assert_eq!(posted.code(), "too-large");
    assert!(posted.to_string().starts_with("post:52: by here one commit would be in more than 5,000,000 windows"));
    let ingest = retide_table::Ingest::new().stream("pipe", std::io::Cursor::new(body));
    assert_eq!((code(table.ingest(ingest).await), table.version().await?), ("too-large", 1));
    Ok(())
}

#[tokio::test]
async fn a_record_that_is_too_long_counts_towards_the_size_of_its_post() {
    let body = [b"t\n1\n".to_vec(), vec![b'x'; 64 << 20]].concat();
    assert_eq!(code(new_table("tumbling=10").await.post(Post::new(body)).await), "too-large");
}

#[tokio::test]
async fn totals_that_would_overflow_are_damage() -> Result<()> {
    let store = open("memory:").await;
    let (table, topic) = (Table::create(&store, "t", &job("tumbling=10")).await?, store.topic("table:t"));
    // In format 1, the version is followed by the time, three absent values, and the count of applied records.
    let entry = |version: u8, count: u64| {
        let count = postcard::to_stdvec(&count).unwrap();
        let content = [&b"RTC\x01"[..], &[version], &[0; 4], &count, &[0; 19]];
        [content.concat(), xxhash_rust::xxh3::xxh3_128(&content.concat()).to_le_bytes().into()].concat()
    };
    topic.append(&[entry(2, 7)]).await?;
    assert_eq!(table.status().await?.summary.applied, 7);
    topic.append(&[entry(3, u64::MAX)]).await?;
    assert_eq!(code(table.post(Post::new("t\n1\n")).await), "damaged");
    Ok(())
}

#[tokio::test]
async fn a_reader_that_panics_is_not_taken_to_have_ended() {
    struct Panicking;
    impl std::io::Read for Panicking {
        fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
            panic!("this reader is broken")
        }
    }
    let input = std::io::Read::chain(&b"t\n1\n2\n"[..], Panicking);
    let ingest = retide_table::Ingest::new().stream("pipe", input);
    assert_eq!(code(new_table("tumbling=10").await.ingest(ingest).await), "threads");
}

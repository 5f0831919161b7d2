//! Erasing a key: nothing of it is left, and every other key has what it had.

use std::cell::Cell;
use std::io::Read;
use std::path::Path;

use fastrand::Rng;
use retide_core::{Key, Row};
use retide_table::{
    AdjustmentQuery, Erase, Erasure, Ingest, Keep, Post, Query, Rebuild, Reject, Result, Schedule, Selection, Store,
    Table,
};
use retide_testbed::{self as testbed, faulty, fresh_url};

use crate::history::{History, Step};
use crate::moving::sql;
use crate::replays::child_of;
use crate::simulation::{persist, seeds};
use crate::{code, everything, job, open, post, rejects, rows};

/// One of the keys of a random history.
const LONG_KEY: &str = "a key that is rather long";

/// Whether some bytes have a text, either as they are or in any zstd frame among them.
pub fn has(bytes: &[u8], text: &str) -> bool {
    let has_in_frame = |start: usize| {
        let mut unpacked = Vec::new();
        // A frame that goes on in another page still gives what comes before that.
        let _ = zstd::Decoder::with_buffer(&bytes[start..]).unwrap().single_frame().read_to_end(&mut unpacked);
        has(&unpacked, text)
    };
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
        || memchr::memmem::find_iter(bytes, b"\x28\xb5\x2f\xfd").any(has_in_frame)
}

/// All that a store has of its tables, with the blocks of a value that has several one after another.
async fn contents(store: &Store, more_topics: &[&str]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for name in store.topics().await.unwrap().iter().map(String::as_str).chain(more_topics.iter().copied()) {
        let floor = store.topic(name).info().await.unwrap().map_or(0, |info| info.earliest_cursor());
        for entry in store.topic(name).read(floor, 99_999).await.unwrap() {
            bytes.extend(entry.payload);
        }
        for (key, value) in store.records(name).scan(b"", None, 99_999).await.unwrap() {
            bytes.extend([key, value].concat());
        }
    }
    bytes
}

pub fn files_under(path: &Path) -> Vec<u8> {
    if path.is_file() {
        return std::fs::read(path).unwrap();
    }
    path.read_dir().unwrap().flat_map(|entry| files_under(&entry.unwrap().path())).collect()
}

async fn backup_of(table: &Table) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    table.backup(&file).await.unwrap();
    let restored = Table::restore(&open("memory:").await, &file, None).await.unwrap();
    assert_eq!(everything(&restored).await, everything(table).await);
    files_under(file.path())
}

async fn erase(store: &Store, name: &str, key: &str) -> Result<(Table, Erasure)> {
    let erasure = Table::open(store, name).await?.erase(Erase::key(key)).await?;
    Ok((Table::open(store, name).await?, erasure))
}

/// All that the table says of the keys that do not start with `key`, but for versions that change none of them.
async fn of_others(table: &Table, key: &str) -> Vec<String> {
    let is_other = |own: &Key| own.parts().next().unwrap() != key;
    let is_other_row = |row: &Row| is_other(&row.key);
    let status = table.status().await.unwrap();
    assert_eq!(table.verify().await.unwrap().fault, None);
    let mut lines = vec![format!("{:?} {}", status.watermark, status.summary)];
    for query in [Query::new(), Query::new().restated(table.job().adjust.is_some())] {
        let found = table.rows(query).await.unwrap().collect().await.unwrap();
        lines.extend(found.into_iter().filter(is_other_row).map(|row| format!("{row} {:?}", row.members())));
    }
    let mut changes = table.changes(status.trimmed_through).await.unwrap();
    while let Some(outcome) = changes.next().await.unwrap() {
        let deltas = outcome.deltas.iter().filter(|delta| delta.before.iter().chain(&delta.after).all(is_other_row));
        lines.extend(deltas.map(|delta| format!("{} {:?} {delta:?}", outcome.version, outcome.watermark)));
    }
    if table.job().adjust.is_some() {
        let found = table.adjustments(AdjustmentQuery::new()).await.unwrap().collect().await.unwrap();
        lines.extend(found.iter().filter(|found| is_other(&found.id.key)).map(|found| format!("{found:?}")));
    }
    if status.trimmed_through == 0 {
        let events = table.events(Selection::new()).await.unwrap().collect().await.unwrap();
        lines.extend(events.iter().filter(|event| is_other(&event.key)).map(|event| format!("{event:?}")));
    }
    lines
}

async fn take(table: &Table, nth: usize, step: &Step) -> Result<()> {
    match step {
        Step::Post(body) => {
            table.post(Post::new(body).atomic(nth % 5 == 4).idempotency_key(nth.to_string())).await.map(drop)
        }
        Step::Advance(to) => match table.advance(*to).await {
            Err(error) if error.code() == "backwards" => Ok(()),
            result => result.map(drop),
        },
    }
}

/// The keys of a random history share their ids, so events move between them, and get each other's records refused.
async fn simulate(seed: u64, url: &str) -> Result<()> {
    println!("SEED={seed}");
    let (mut rng, store, archive) = (Rng::with_seed(seed), open(url).await, tempfile::tempdir().unwrap());
    let mut history = History::new(&mut rng, 30);
    if history.job.tumbling.is_some() && rng.bool() {
        history.job.adjust = Some(["forever", "10"][rng.usize(..2)].into());
    }
    let keeps_texts = rng.u8(..4) > 0;
    history.job.store_fields = (!keeps_texts).then_some(retide_table::StoreFields::Used);
    let table = Table::create(&store, "t", &history.job).await?;
    let twin = Table::create(&open("memory:").await, "t", &history.job).await?;
    let (trims_at, archives_at) = (rng.usize(..60), rng.usize(..60));
    for (nth, (step, ..)) in history.steps.iter().enumerate() {
        take(&table, nth, step).await?;
        take(&twin, nth, step).await?;
        if nth == trims_at {
            table.trim(Keep::Last(rng.u64(0..8))).await?;
        }
        if nth == archives_at {
            table.archive(archive.path().to_str().unwrap(), Keep::Last(rng.u64(0..8))).await?;
        }
    }
    let (before, status, rejects_before) =
        (of_others(&table, LONG_KEY).await, table.status().await?, rejects(&table).await);
    assert!(has(&contents(&store, &[]).await, LONG_KEY));

    let mut faults = rng.fork();
    let unreliable = faulty(&store, move || faults.u32(..1000) < 2);
    let (table, _) = persist(async || erase(&unreliable, "t", LONG_KEY).await).await;
    let table = Table::open(&store, table.name()).await?;
    assert_eq!(of_others(&table, LONG_KEY).await, before);
    assert_eq!(rows(&table, Query::new().key(LONG_KEY)).await?, [""; 0]);
    let after = table.status().await?;
    assert_eq!((after.trimmed_through, after.archive), (status.trimmed_through, status.archive));
    assert!(after.last_erasure > Some(status.version));
    let left = rejects(&table).await;
    let place = |reject: &Reject| (reject.version, reject.line, reject.record.clone());
    assert!(left.iter().all(|reject| rejects_before.iter().any(|old| place(old) == place(reject))));
    // A reject of another key goes only if its id was also the erased key's.
    let has_no_id = |reject: &&Reject| history.job.id.is_none() || reject.reason == "malformed";
    let expected = rejects_before.iter().filter(|reject| !reject.record.contains(LONG_KEY)).filter(has_no_id);
    assert!(left.iter().filter(has_no_id).map(place).eq(expected.map(place)));
    let everywhere = [contents(&store, &["table:t"]).await, files_under(archive.path()), backup_of(&table).await];
    assert_eq!(everywhere.map(|bytes| has(&bytes, LONG_KEY)), [false; 3]);

    // The table goes on as one does that still has the key.
    let now = history.steps.len() * 4;
    let later: String = (now - 40..now + 40)
        .step_by(7)
        .map(|t| format!("{{\"id\":\"n{t}\",\"r\":0,\"s\":\"s{}\",\"k\":\"a\",\"t\":{t},\"v\":1,\"ok\":1}}\n", t % 2))
        .collect();
    assert_eq!(table.post(Post::new(&later)).await?.summary, twin.post(Post::new(&later)).await?.summary);
    for key in ["a", "b"] {
        assert_eq!(rows(&table, Query::new().key(key)).await?, rows(&twin, Query::new().key(key)).await?);
    }
    // A replay reads what is left of each record. Only the watermark that the key's records moved is not replayed.
    let job = &history.job;
    if status.trimmed_through == 0 && job.max_delay.is_none() && job.remember.is_none() {
        let expected = rows(&table, Query::new()).await?;
        let rebuilt = table.rebuild(Rebuild::new(), "old").await?;
        let had_no_refused_transaction = rejects_before.iter().all(|reject| reject.reason != "atomic");
        assert!(rows(&rebuilt, Query::new()).await? == expected || !had_no_refused_transaction);
        assert_eq!(rebuilt.verify().await?.fault, None);
    }
    Ok(())
}

#[tokio::test]
async fn other_keys_keep_their_rows_changelog_adjustments_and_events_in_random_histories() -> Result<()> {
    for seed in seeds(45) {
        let url = match seed {
            0 => fresh_url(testbed::postgres()),
            1 => fresh_url(testbed::redis()),
            _ => "memory:".into(),
        };
        simulate(seed, &url).await?;
    }
    Ok(())
}

const BILLING: &str = "tumbling=10 key=customer,model id=id op=op adjust=forever where=model!=free agg=sum:v,last:note";
/// The key, and some values that only its records have.
const SECRETS: [&str; 9] = [
    "wonka",
    "id-of-theirs",
    "their-note",
    "filtered-note",
    "unreadable-note",
    "late-note",
    "their-row-before",
    "refused-note",
    "piped-note",
];

/// A table with every kind of thing that a key can leave behind, and two children.
async fn billing(store: &Store) -> Result<Table> {
    let table = Table::create(store, "t", &job(BILLING)).await?;
    Table::create(store, "models", &child_of("t", job("tumbling=10 key=model,customer id=id op=op"))).await?;
    Table::create(store, "final", &child_of("models", job("tumbling=10 key=customer id=id op=op"))).await?;
    table.update_schedule(&Schedule::bytes("customer,from,every\nwonka,40,5\nacme,40,20\n")).await?;
    let csv = |lines: &str| {
        Post::new(format!("id,op,customer,model,t,v,note\n{lines}")).idempotency_key(lines.len().to_string())
    };
    for t in 0..30 {
        let both = format!("id-of-theirs-{t},,wonka,small,{t},1,their-note\na{t},,acme,small,{t},2,note-{t}\n");
        table.post(Post::new(format!("id,op,customer,model,t,v,note\n{}", both.repeat(8)))).await?;
    }
    table.post(csv("id-of-theirs-3,delete,,,,,\nf,,wonka,free,1,1,filtered-note\ng,,acme,free,1,1,kept\n")).await?;
    table.post(csv("h,,wonka,small,soon,1,unreadable-note\ni,,acme,small,soon,1,kept\n")).await?;
    table.post(csv("j,,wonka,small,31,1,refused-note\nk,,acme,small,never,1,kept\n").atomic(true)).await?;
    table.advance(20).await?;
    table.post(csv("l,,wonka,large,5,1,late-note\nm,,acme,large,5,1,kept late\n")).await?;
    let moves = r#"{"op":"c","before":null,"after":{"id":"n","customer":"wonka","model":"small","t":25,"v":1,"note":"their-row-before"},"source":{}}
        {"op":"u","before":{"id":"n","customer":"wonka","note":"their-row-before"},"after":{"id":"n","customer":"acme","model":"small","t":25,"v":1,"note":"x"},"source":{}}
        {"op":"u","before":{"id":"a29"},"after":{"id":"a29","customer":"wonka","model":"small","t":25,"v":1,"note":"their-note"},"source":{}}"#;
    assert_eq!(table.post(Post::new(moves)).await?.summary.applied, 3);
    table.retract(Selection::new().id("id-of-theirs-22")).await?;
    table.catch_up().await?;
    Ok(table)
}

#[tokio::test(flavor = "multi_thread")]
async fn no_search_of_the_file_its_wal_the_archive_or_a_backup_finds_the_key() -> Result<()> {
    for (tuning_is_tiny, keep) in [(false, None), (true, None), (false, Some(0)), (true, Some(3))] {
        let (directory, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let path = |name: &str| directory.path().join(name).display().to_string();
        let store = if tuning_is_tiny { open(&path("store.db")).await } else { Store::open(&path("store.db")).await? };
        // Another process has the file open, so that its WAL stays.
        let _other = Store::open(&path("store.db")).await?;
        let table = billing(&store).await?;
        let piped = "id,customer,model,t,v,note\no,wonka,small,33,1,piped-note\n";
        table.ingest(Ingest::new().stream("wonka.csv", piped.as_bytes())).await?;
        let mirror = elsewhere.path().join("mirror.db").display().to_string();
        table.mirror(&mirror, "usage").await?.sync().await?;
        table.mirror_adjustments(&mirror, "credits").await?.sync().await?;
        let found = [files_under(directory.path()), contents(&store, &[]).await].concat();
        assert_eq!(SECRETS.map(|secret| has(&found, secret)), [true; SECRETS.len()]);
        match keep {
            Some(count) => drop(table.trim(Keep::Last(count)).await?),
            None => drop(table.archive(&path("archive"), Keep::Last(4)).await?),
        }
        let before = of_others(&table, "wonka").await;
        let child_before = of_others(&Table::open(&store, "final").await?, "wonka").await;

        let preview = table.preview_erasure(Erase::key("wonka")).await?;
        assert!(has(&contents(&store, &[]).await, "wonka"));
        let (table, erasure) = erase(&store, "t", "wonka").await?;
        let counts = |erasure: &Erasure| -> Vec<_> {
            erasure.tables.iter().map(|own| (own.table.clone(), own.rows, own.adjustments, own.rejects)).collect()
        };
        let expected = [("t".into(), 4, 1, 2), ("models".into(), 5, 0, 3), ("final".into(), 4, 0, 3)];
        assert_eq!((counts(&preview), counts(&erasure)), (expected.to_vec(), expected.to_vec()));
        assert_eq!(erasure.unreached_tables, [""; 0]);

        let mut left = [files_under(directory.path()), contents(&store, &["table:t"]).await].concat();
        for name in Table::list(&store).await? {
            left.extend(backup_of(&Table::open(&store, &name).await?).await);
        }
        assert_eq!(SECRETS.iter().filter(|secret| has(&left, secret)).collect::<Vec<_>>(), [&""; 0], "{keep:?}");
        // Only the record of the event that came from the key differs, which has lost its before-image.
        let without_images = |lines: Vec<String>| -> Vec<_> {
            lines.into_iter().filter(|line| !line.contains("\\\"before\\\"")).collect()
        };
        assert_eq!(without_images(of_others(&table, "wonka").await), without_images(before));
        assert_eq!(rows(&table, Query::new().restated(true)).await?.len(), 4);
        assert_eq!(
            without_images(of_others(&Table::open(&store, "final").await?, "wonka").await),
            without_images(child_before)
        );
        assert_eq!(rejects(&table).await.iter().map(|reject| &*reject.reason).collect::<Vec<_>>(), ["bad-time"; 2]);
        assert_eq!(table.schedule().await?.len(), 1);

        table.mirror(&mirror, "usage").await?.sync().await?;
        table.mirror_adjustments(&mirror, "credits").await?.sync().await?;
        assert_eq!(sql(&mirror, "SELECT customer FROM usage UNION SELECT customer FROM credits").await, ["acme"]);
        // The children go on reading their parent.
        post(&table, "id,customer,model,t,v,note\np,wonka,small,60,1,new\n").await;
        table.catch_up().await?;
        assert_eq!(rows(&Table::open(&store, "final").await?, Query::new().key("wonka")).await?.len(), 1);
    }
    Ok(())
}

async fn small(store: &Store) -> Result<Table> {
    let table = Table::create(store, "t", &job("tumbling=10 key=k id=id agg=sum:v max_delay=5")).await?;
    table.post(Post::new("id,k,t,v,region\na,wonka,1,5,eu\nb,acme,2,7,eu\nc,wonka,30,1,us\nd,acme,3,1,eu\n")).await?;
    Ok(table)
}

#[tokio::test]
async fn after_a_crash_at_any_write_there_is_one_whole_table_and_the_same_call_finishes() -> Result<()> {
    for is_trimmed in [false, true] {
        for crash_at in 0.. {
            let (store, archive, mut steps) = (open("memory:").await, tempfile::tempdir().unwrap(), 0..);
            let writer = small(&store).await?;
            if is_trimmed {
                writer.trim(Keep::Last(0)).await?;
            }
            post(&writer, "id,k,t,v\ne,wonka,31,1\n").await;
            post(&writer, "id,k,t,v\ne,wonka,31,2\n").await;
            assert!(writer.archive(archive.path().to_str().unwrap(), Keep::Last(1)).await? > 0);
            let crashing = faulty(&store, move || steps.next() >= Some(crash_at));
            let has_finished = erase(&crashing, "t", "wonka").await.is_ok();

            assert_eq!(Table::list(&store).await?, ["t"]);
            let table = Table::open(&store, "t").await?;
            assert!([0, 2].contains(&rows(&table, Query::new().key("wonka")).await?.len()));
            assert_eq!(table.verify().await?.fault, None, "step {crash_at}");
            post(&writer, "id,k,t,v\nf,acme,32,2\n").await;

            let (table, _) = erase(&store, "t", "wonka").await?;
            let expected = ["\"acme\" [0, 10) final: 7", "\"acme\" [30, 40) open: 2"];
            assert_eq!(rows(&table, Query::new()).await?, expected, "step {crash_at}");
            assert_eq!((table.verify().await?.fault, table.status().await?.rebuilding), (None, None));
            assert!(!has(&[contents(&store, &["table:t"]).await, files_under(archive.path())].concat(), "wonka"));
            let folders = archive.path().read_dir().unwrap().count();
            assert_eq!((store.topics().await?.len(), folders), (2, 1), "step {crash_at}");
            if has_finished {
                assert!(crash_at > 20);
                break;
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn posts_that_arrive_meanwhile_are_kept_and_a_rival_erasure_does_no_harm() -> Result<()> {
    for delay in (0..400).step_by(13) {
        let store = open("memory:").await;
        small(&store).await?;
        // Every call to these stores yields, so that the tasks interleave.
        let [writing, erasing, rebuilding] = [(); 3].map(|()| faulty(&store, || false));
        let (is_done, mut posted) = (Cell::new(false), 0);
        let write = async {
            let table = Table::open(&writing, "t").await?;
            while !is_done.get() && posted < 40 {
                table.post(Post::new(format!("id,k,t,v\nn{posted},acme,35,1\n"))).await?;
                posted += 1;
            }
            Ok(())
        };
        let erase_first = async {
            let first = erase(&erasing, "t", "wonka").await;
            assert!(
                first.as_ref().err().is_none_or(|error| ["conflict", "rebuilt"].contains(&error.code())),
                "{first:?}"
            );
            is_done.set(true);
            Ok(())
        };
        // A rebuild gives an erasure up just as another process's erasure would.
        let rival = async {
            for _ in 0..delay {
                tokio::task::yield_now().await;
            }
            let _ = async { Table::open(&rebuilding, "t").await?.rebuild(Rebuild::new(), "old").await }.await;
            Ok::<_, retide_table::Error>(())
        };
        tokio::try_join!(write, erase_first, rival)?;
        Table::drop(&store, "old").await?;
        let (table, _) = erase(&store, "t", "wonka").await?;
        let live = rows(&table, Query::new().from(30)).await?;
        assert_eq!((live, table.verify().await?.fault), (vec![format!("\"acme\" [30, 40) open: {posted}")], None));
        assert!(!has(&contents(&store, &["table:t"]).await, "wonka"), "{delay}");
    }
    Ok(())
}

#[tokio::test]
async fn a_child_with_another_key_needs_force_and_then_lacks_the_records() -> Result<()> {
    let store = open("memory:").await;
    let table = small(&store).await?;
    let regions = child_of("t", job("tumbling=10 key=region id=id agg=sum:v,distinct:k"));
    let child = Table::create(&store, "regions", &regions).await?;
    Table::create(&store, "lean", &child_of("t", job("tumbling=10 store_fields=used"))).await?;
    table.advance(40).await?;
    let before = [everything(&table).await, everything(&child).await];
    assert_eq!(code(table.erase(Erase::key("wonka")).await), "needs-force");
    assert_eq!([everything(&table).await, everything(&child).await], before);

    let erasure = table.erase(Erase::key("wonka").force(true)).await?;
    let shares: Vec<_> = erasure.tables.iter().map(|erased| (erased.records, erased.shares_rows)).collect();
    assert_eq!(shares, [(2, false), (2, true)]);
    assert!(matches!(&erasure.unreached_tables[..], [lean] if lean.contains("\"lean\"")));
    let child = Table::open(&store, "regions").await?;
    assert_eq!(
        (rows(&child, Query::new()).await?, child.verify().await?.fault),
        (vec!["\"eu\" [0, 10) final: 8, 1".into()], None)
    );
    assert!(!has(&contents(&store, &[]).await, "wonka"));
    Ok(())
}

#[tokio::test]
async fn what_it_cannot_reach_is_named_and_what_it_refuses_is_unchanged() -> Result<()> {
    let store = open("memory:").await;
    let table = small(&store).await?.rebuild(Rebuild::new(), "old").await?;
    let child = Table::create(&store, "child", &child_of("t", job("tumbling=10 key=k id=id"))).await?;
    let keyless = Table::create(&store, "keyless", &job("tumbling=10")).await?;
    let before = everything(&table).await;
    assert_eq!(code(table.erase(Erase::key(Key::tuple(["wonka", "x"]))).await), "invalid");
    assert_eq!(code(keyless.erase(Erase::key("")).await), "invalid");
    assert_eq!(code(erase(&store, "old", "wonka").await), "read-only");
    let absent = table.erase(Erase::key("wonk")).await?;
    assert_eq!((absent.tables[0].version, absent.tables[0].records, everything(&table).await), (None, 0, before));

    assert!(child.preview_erasure(Erase::key("wonka")).await?.unreached_tables[0].contains("parent \"t\""));
    let mut follower = table.changes(2).await?;
    let bookmark = table.bookmark(2).await?;
    let erasure = table.erase(Erase::key("wonka")).await?;
    assert!(matches!(&erasure.unreached_tables[..], [old] if old.contains("\"old\"")));
    assert_eq!(code(follower.wait().await), "dropped");
    assert_eq!(code(Table::open(&store, "t").await?.changes_after(bookmark).await), "rebuilt");
    Ok(())
}

#[tokio::test]
async fn a_former_child_and_the_old_table_of_its_rebuild_are_named() -> Result<()> {
    let store = open("memory:").await;
    let table = small(&store).await?;
    Table::create(&store, "unrelated", &job("tumbling=10 key=k")).await?;
    let child = Table::create(&store, "former", &child_of("t", job("tumbling=10 key=k id=id"))).await?;
    child.rebuild(Rebuild::new().job(job("tumbling=10 key=k id=id")), "kept").await?;
    let unreached = table.erase(Erase::key("wonka")).await?.unreached_tables;
    assert_eq!(unreached.len(), 2, "{unreached:?}");
    assert!(unreached[0].contains("\"former\", which has read these records as a child"), "{unreached:?}");
    assert!(unreached[1].contains("\"kept\", which a rebuild kept"), "{unreached:?}");
    Ok(())
}

#[tokio::test]
async fn a_short_key_takes_no_record_that_only_has_it_in_another_field() -> Result<()> {
    for trims in [false, true] {
        let store = open("memory:").await;
        let table = Table::create(&store, "t", &job("tumbling=10 key=k id=id op=op where=v!=7 agg=sum:v")).await?;
        let lines = [
            r#"{"id":1,"k":7,"t":1,"v":1}"#,
            r#"{"id":7,"k":8,"t":7,"v":2}"#,
            r#"{"id":2,"k":8,"t":1,"v":7}"#,
            r#"{"id":3,"k":8,"t":"x","v":1,"n":7}"#,
            r#"{"id":4,"k":7,"t":"x","v":1}"#,
            r#"{"wrapped":{"id":6,"k":7}}"#,
            r#"{"id":5,"k":8,"t":2,"v":4}"#,
            r#"{"id":7,"op":"delete"}"#,
        ];
        post(&table, &lines.join("\n")).await;
        if trims {
            post(&table, "id,k,t,v\n6,9,1,1\n").await;
            assert!(table.trim(Keep::Last(0)).await? >= 2);
        }
        let (table, _) = erase(&store, "t", "7").await?;
        assert_eq!(rejects(&table).await.iter().map(|reject| &*reject.record).collect::<Vec<_>>(), [lines[3]]);
        if !trims {
            let rebuilt =
                table.rebuild(Rebuild::new().job(job("tumbling=10 key=k id=id op=op agg=sum:v")), "old").await?;
            assert_eq!(rows(&rebuilt, Query::new()).await?, ["\"8\" [0, 10) open: 11"]);
        }
    }
    Ok(())
}

/// The rows that a child which is created after the erasure of key 7 has, and whether the store still has a secret.
async fn later_child(parent: &str, child: &str, bodies: &[&str]) -> Result<(Vec<String>, bool)> {
    let store = open("memory:").await;
    let table = Table::create(&store, "t", &job(&format!("tumbling=10 key=k {parent}"))).await?;
    for body in bodies {
        post(&table, body).await;
    }
    erase(&store, "t", "7").await?;
    let child = child_of("t", job(&format!("tumbling=10 key=k agg=sum:v {child}")));
    let found = rows(&Table::create(&store, "child", &child).await?, Query::new()).await?;
    Ok((found, has(&contents(&store, &[]).await, "secret")))
}

#[tokio::test]
async fn a_later_child_gives_other_keys_what_an_earlier_one_would() -> Result<()> {
    let row_of_8 = |sum: u8| (vec![format!("\"8\" [0, 10) open: {sum}")], false);
    let changes = r#"{"op":"c","before":null,"after":{"id":1,"u":"a","k":8,"t":1,"v":7},"source":{}}
        {"op":"d","before":{"id":1,"u":"a","k":8,"t":1,"v":7},"source":{}}
        {"op":"u","before":{"id":2,"u":"secret","k":7},"after":{"id":2,"u":"b","k":8,"t":1,"v":1},"source":{}}
        {"op":"d","before":{"id":3,"u":"secret","k":7},"source":{}}"#;
    assert_eq!(later_child("id=id", "id=u", &[changes]).await?, row_of_8(1));
    let corrected = "id,k,t,v,plan\na,7,1,1,pro\na,8,1,2,free\nb,8,1,4,free\nb,7,1,8,free\n";
    assert_eq!(later_child("id=id where=plan=pro", "id=id", &[corrected]).await?, row_of_8(2));
    let moved = "id,k,t,v,r\na,8,1,1,1\na,7,1,2,2\nb,8,1,4,1\n";
    assert_eq!(later_child("id=id", "id=id revision=r", &[moved]).await?, row_of_8(4));
    Ok(())
}

#[tokio::test]
async fn a_filtered_record_without_its_text_is_known_by_its_id() -> Result<()> {
    let store = open("memory:").await;
    let table = Table::create(&store, "t", &job("tumbling=10 key=k id=k,n where=plan=pro store_fields=used")).await?;
    post(&table, "k,n,t,plan\nwonka,1,1,free\nacme,1,1,pro\n").await;
    assert_eq!(erase(&store, "t", "wonka").await?.1.tables[0].records, 1);
    assert!(!has(&contents(&store, &[]).await, "wonka"));
    Ok(())
}

#[tokio::test]
async fn a_key_that_is_also_a_source_holds_the_watermark_under_another_name() -> Result<()> {
    for trims in [false, true] {
        let store = open("memory:").await;
        let table = Table::create(&store, "t", &job("tumbling=10 key=k source=k max_delay=0 idle=100")).await?;
        post(&table, "k,t\nwonka,5\nacme,50\n").await;
        if trims {
            table.trim(Keep::Last(0)).await?;
        }
        let (table, _) = erase(&store, "t", "wonka").await?;
        let status = table.status().await?;
        assert_eq!((status.watermark, status.held_by.unwrap().starts_with("erased-")), (Some(5), true));
        assert!(!has(&contents(&store, &[]).await, "wonka"));
    }
    Ok(())
}

#[tokio::test]
async fn an_archive_on_s3_is_replaced() -> Result<()> {
    let (key, secret) = testbed::S3_KEY;
    let store = retide_store::Options::new().s3_credentials(key, secret).open("memory:").await?;
    let (table, location) = (small(&store).await?, testbed::s3());
    table.advance(50).await?;
    table.archive(&location, Keep::Last(1)).await?;
    let before = of_others(&table, "wonka").await;
    let folders = testbed::s3_folders(&location);
    let (table, _) = erase(&store, "t", "wonka").await?;
    assert_eq!(of_others(&table, "wonka").await, before);
    assert!(matches!(&testbed::s3_folders(&location)[..], [new] if folders.len() == 1 && *new != folders[0]));
    assert!(!has(&contents(&store, &[]).await, "wonka"));
    Ok(())
}

//! `events`, the history of an id and `retract`, against the oracle. The tables have a few hundred bytes of memory.

use fastrand::Rng;
use retide_core::Key;
use retide_oracle::{self as oracle, Change, Event, Record, Stream};
use retide_table::{Job, Keep, Query, Result, Selection, Table};
use retide_testbed::{self as testbed, faulty, fresh_url};
use serde_json::{Value, json};

use crate::history::{as_oracle, by_end, setting};
use crate::simulation::seeds;
use crate::{open, post};

/// The first parts of keys. One starts with another, and must not be taken for it.
const CUSTOMERS: [&str; 3] = ["a", "ab", "a key that is rather long"];

/// A record, and its line.
type Written = (Record, Value);

/// An event that counts, with the commit and the line that put it.
struct Survivor {
    event: Event,
    version: u64,
    line: Value,
}

/// A selection, in a form that the test can apply itself.
#[derive(Debug)]
struct Wanted {
    key: Vec<String>,
    from: Option<i64>,
    to: Option<i64>,
    tag: Option<u8>,
    id: Option<String>,
}

/// What a table should hold.
struct Ledger {
    job: Job,
    stream: Stream,
    /// In the order of their arrival.
    survivors: Vec<Survivor>,
    /// Each record's id, version, and outcome or reason.
    verdicts: Vec<(String, u64, &'static str)>,
    now: i64,
    has_uuids: bool,
}

impl Wanted {
    fn selection(&self) -> Selection {
        let mut selection = Selection::new();
        if !self.key.is_empty() {
            selection = selection.key(Key::tuple(&self.key));
        }
        if let Some(from) = self.from {
            selection = selection.from(from);
        }
        if let Some(to) = self.to {
            selection = selection.to(to);
        }
        if let Some(tag) = self.tag {
            selection = selection.filter(format!("tag = {tag}"));
        }
        if let Some(id) = &self.id {
            selection = selection.id(id.as_str());
        }
        selection
    }

    fn matches(&self, Survivor { event, line, .. }: &Survivor) -> bool {
        event.key.starts_with(&self.key)
            && (self.from.unwrap_or(i64::MIN)..self.to.unwrap_or(i64::MAX)).contains(&event.time)
            && self.tag.is_none_or(|tag| line["tag"] == tag)
            && self.id.as_ref().is_none_or(|id| *id == event.id)
    }
}

impl Ledger {
    fn new(rng: &mut Rng) -> Self {
        let (mut job, stream) = setting(rng);
        job.key.push("j".into());
        Self { job, stream, survivors: Vec::new(), verdicts: Vec::new(), now: 0, has_uuids: rng.bool() }
    }

    fn id(&self, number: i64) -> String {
        match &self.job.id {
            None => String::new(),
            Some(_) if self.has_uuids => format!("00000000-0000-0000-0000-{number:012}"),
            Some(_) => format!("e{number}"),
        }
    }

    fn records(&mut self, rng: &mut Rng) -> Vec<Written> {
        let mut records = Vec::new();
        for _ in 0..[1, 2, 12][rng.usize(..3)] {
            self.now += 1;
            let id = self.id(self.now / 2 + rng.i64(0..12));
            let key = vec![CUSTOMERS[rng.usize(..3)].to_owned(), rng.u8(..2).to_string()];
            let (time, value) = (self.now + rng.i64(-12..6), rng.i128(0..3));
            let removes = self.job.id.is_some() && rng.u8(..6) == 0;
            let revision = self.job.revision.as_ref().map(|_| rng.i64(0..5));
            let source = self.job.source.as_ref().map_or(String::new(), |_| format!("s{}", rng.u8(..2)));
            let passes_filter = rng.u8(..10) > 0;
            let line = json!({
                "id": id, "op": if removes { "delete" } else { "put" }, "r": revision, "s": source, "k": key[0],
                "j": key[1], "t": time, "ok": if passes_filter { "yes" } else { "no" }, "v": value as i64,
                "tag": rng.u8(..2), "serial": self.now,
            });
            let put = (!removes).then(|| Event { id: id.clone(), key, time, value: Some(value * 10_i128.pow(18)) });
            let record = (Record { change: Change { id, put, revision }, source, passes_filter }, line);
            if rng.u8(..8) == 0 {
                records.push((
                    Record { change: record.0.change.clone(), source: record.0.source.clone(), passes_filter },
                    record.1.clone(),
                ));
            }
            records.push(record);
        }
        records
    }

    fn wanted(&self, rng: &mut Rng) -> Wanted {
        let mut key = vec![CUSTOMERS[rng.usize(..3)].to_owned(), rng.u8(..2).to_string()];
        key.truncate(rng.usize(..3));
        let from = rng.bool().then(|| self.now - rng.i64(0..20));
        Wanted {
            key,
            from,
            to: (rng.u8(..3) == 0).then(|| from.unwrap_or(0) + rng.i64(0..30)),
            tag: (rng.u8(..3) == 0).then(|| rng.u8(..2)),
            id: (self.job.id.is_some() && rng.u8(..4) == 0).then(|| self.id(rng.i64(0..self.now / 2 + 12))),
        }
    }

    /// Forgets the newest event with an id. An older one is in a final row, and its id has expired.
    fn remove(&mut self, id: &str) {
        let index = self.survivors.iter().rposition(|survivor| survivor.event.id == id).unwrap();
        self.survivors.remove(index);
    }

    fn feed(&mut self, records: Vec<Written>, version: u64) {
        for (record, line) in records {
            let Change { id, put, .. } = &record.change;
            let was_live = self.stream.model.live_events().any(|event| event.id == *id);
            let removal = Change { put: None, ..record.change.clone() };
            let would_remove = was_live && self.stream.model.clone().transact(&[removal]) == Ok(vec!["applied"]);
            let verdict = self.stream.feed(&record).unwrap_or_else(|reason| reason);
            if (verdict == "applied" && was_live) || (verdict == "filtered" && would_remove) {
                self.remove(id);
            }
            if let ("applied", Some(event)) = (verdict, put) {
                self.survivors.push(Survivor { event: event.clone(), version, line });
            }
            self.verdicts.push((id.clone(), version, verdict));
        }
    }

    /// The removals that a retraction would make. `None` if it would be refused.
    fn removals(&self, wanted: &Wanted) -> Option<Vec<Change>> {
        let mut removals = Vec::new();
        for Survivor { event, .. } in self.survivors.iter().filter(|survivor| wanted.matches(survivor)) {
            self.stream.model.live_events().find(|live| *live == event)?;
            removals.push(Change { id: event.id.clone(), put: None, revision: None });
        }
        self.stream.model.clone().transact(&removals).ok().map(|_| removals)
    }

    fn retract(&mut self, removals: &[Change], version: u64) {
        self.stream.model.transact(removals).unwrap();
        for Change { id, .. } in removals {
            self.remove(id);
            self.verdicts.push((id.clone(), version, "applied"));
        }
    }

    async fn check_events(&self, table: &Table, wanted: &Wanted) -> Result<()> {
        let rows = self.stream.model.rows();
        let mut expected: Vec<_> = self.survivors.iter().filter(|survivor| wanted.matches(survivor)).collect();
        expected.sort_by_key(|survivor| survivor.event.time);
        let events = table.events(wanted.selection()).await?.collect().await?;
        assert_eq!(events.len(), expected.len(), "{wanted:?}");
        for (found, Survivor { event, version, line }) in events.iter().zip(expected) {
            let holds_it = |row: &&oracle::Row| row.key == event.key && (row.start..row.end).contains(&event.time);
            let row = rows.iter().find(holds_it).filter(|_| self.job.sliding.is_none()).map(|row| row.start..row.end);
            assert_eq!(serde_json::from_str::<Value>(&found.record).unwrap(), *line, "{wanted:?}");
            assert_eq!((&found.id, found.version, found.time, &found.row), (&event.id, *version, event.time, &row));
            assert_eq!(found.key, Key::tuple(&event.key));
        }
        Ok(())
    }

    async fn check_rows(&self, table: &Table, key: &[String]) -> Result<()> {
        let query = if key.is_empty() { Query::new() } else { Query::new().key(Key::tuple(key)) };
        let rows = table.rows(query).await?.collect().await?;
        let mut expected = by_end(self.stream.model.rows());
        expected.retain(|row| row.key.starts_with(key));
        assert_eq!(rows.iter().map(as_oracle).collect::<Vec<_>>(), expected);
        Ok(())
    }

    async fn check_history(&self, table: &Table, id: &str) -> Result<()> {
        let records = table.id_history(id, 0).await?.collect().await?;
        let found = records.iter().map(|record| (record.version, record.reason.as_deref().unwrap_or(record.outcome)));
        let expected = self.verdicts.iter().filter(|(named, ..)| named == id).map(|(_, at, verdict)| (*at, *verdict));
        assert_eq!(found.collect::<Vec<_>>(), expected.collect::<Vec<_>>(), "{id}");
        Ok(())
    }
}

fn body_of(records: &[Written]) -> String {
    records.iter().map(|(_, line)| format!("{line}\n")).collect()
}

/// Retracts while another writer posts. It must do what it would have done alone, at the version that it got.
/// It returns how many posts came first, if it retracted anything.
async fn retract_among_posts(rng: &mut Rng, ledger: &mut Ledger, table: &Table, other: &Table) -> Result<usize> {
    let mut wanted = ledger.wanted(rng);
    wanted.from.get_or_insert(ledger.now - 10);
    wanted.to = wanted.to.filter(|to| Some(*to) >= wanted.from);
    let before = table.version().await?;
    let preview = table.preview_retraction(wanted.selection()).await;
    assert_eq!(table.version().await?, before);
    match ledger.removals(&wanted) {
        None => assert_eq!(crate::code(preview), "refused"),
        Some(removals) => {
            let (preview, mut after) = (preview?, ledger.stream.model.clone());
            after.transact(&removals).unwrap();
            let images = |delta: &retide_core::Delta| {
                (delta.before.as_ref().map(as_oracle), delta.after.as_ref().map(as_oracle))
            };
            assert_eq!(preview.events, removals.len() as u64);
            assert_eq!(
                preview.deltas.iter().map(images).collect::<Vec<_>>(),
                oracle::deltas(&ledger.stream.model.rows(), &after.rows())
            );
        }
    }

    let posts: Vec<_> = (0..rng.usize(..4)).map(|_| ledger.records(rng)).collect();
    let posting = async {
        let mut versions = Vec::new();
        for records in &posts {
            versions.push(post(other, &body_of(records)).await);
        }
        versions
    };
    let (retracted, versions) = tokio::join!(table.retract(wanted.selection()), posting);
    let mut posts = posts.into_iter().zip(versions).peekable();
    let mut overtaking_posts = 0;
    match retracted {
        Ok(retracted) => {
            while let Some((records, version)) = posts.next_if(|(_, version)| *version <= retracted.version) {
                ledger.feed(records, version);
                overtaking_posts += usize::from(retracted.events > 0);
            }
            let removals = ledger.removals(&wanted).unwrap();
            assert_eq!(retracted.events, removals.len() as u64, "{wanted:?}");
            ledger.retract(&removals, retracted.version);
        }
        Err(error) => {
            assert_eq!(error.code(), "refused", "{error}");
            assert_eq!(table.version().await?, before + posts.len() as u64);
            while ledger.removals(&wanted).is_some() {
                let (records, version) = posts.next().expect("it was refused at no version");
                ledger.feed(records, version);
            }
        }
    }
    for (records, version) in posts {
        ledger.feed(records, version);
    }
    Ok(overtaking_posts)
}

/// It returns how many posts overtook a retraction.
async fn audit(url: &str, seed: u64) -> Result<usize> {
    println!("SEED={seed} {url}");
    let (mut rng, archive) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
    let mut ledger = Ledger::new(&mut rng);
    // This store never fails, but it lets the other task run between calls.
    let store = faulty(&open(url).await, || false);
    let name = format!("t{seed}");
    let table = Table::create(&store, &name, &ledger.job).await?;
    let other = if rng.bool() { table.clone() } else { Table::open(&store, &name).await? };
    let mut overtaking_posts = 0;
    for step in 0..16 {
        let to = ledger.now - rng.i64(10..30);
        if rng.u8(..8) == 0 && Some(to) > ledger.stream.model.watermark {
            let finals = |ledger: &Ledger| ledger.stream.model.rows().iter().filter(|row| row.phase == "final").count();
            let (before, preview) = (finals(&ledger), table.preview_advance(to).await?);
            ledger.stream.model.advance(to, true);
            table.advance(to).await?;
            assert_eq!(preview.rows as usize, finals(&ledger) - before);
        } else if step % 4 == 3 && ledger.job.id.is_some() {
            overtaking_posts += retract_among_posts(&mut rng, &mut ledger, &table, &other).await?;
        } else {
            let records = ledger.records(&mut rng);
            let version = post(&table, &body_of(&records)).await;
            ledger.feed(records, version);
        }
        if step == 9 && seed % 3 == 2 {
            table.archive(archive.path().to_str().unwrap(), Keep::Last(2)).await?;
        }
        let wanted = ledger.wanted(&mut rng);
        ledger.check_events(&table, &wanted).await?;
        ledger.check_rows(&table, &wanted.key).await?;
    }
    ledger.check_events(&table, &Wanted { key: Vec::new(), from: None, to: None, tag: None, id: None }).await?;
    for _ in 0..3 * usize::from(ledger.job.id.is_some()) {
        let id = ledger.verdicts[rng.usize(..ledger.verdicts.len())].0.clone();
        ledger.check_history(&table, &id).await?;
        ledger.check_events(&table, &Wanted { key: Vec::new(), from: None, to: None, tag: None, id: Some(id) }).await?;
    }
    assert_eq!(table.verify().await?.fault, None);
    Ok(overtaking_posts)
}

#[tokio::test]
async fn events_and_retractions_agree_with_the_oracle() -> Result<()> {
    let (seeds, mut overtaking_posts) = (seeds(40), 0);
    for seed in &seeds {
        overtaking_posts += audit("memory:", *seed).await?;
    }
    assert!(overtaking_posts > 10 || seeds.len() == 1, "too few posts came during a retraction");
    Ok(())
}

#[tokio::test]
async fn events_and_retractions_agree_with_the_oracle_on_each_backend() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let sqlite = directory.path().join("tables.db").display().to_string();
    for url in [sqlite, fresh_url(testbed::postgres()), fresh_url(testbed::redis())] {
        for seed in seeds(3) {
            audit(&url, seed).await?;
        }
    }
    Ok(())
}

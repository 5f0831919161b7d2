//! One conformance suite for every source: growth, kill and resume, rotation or trimming, and a store outage.

use std::fs;
use std::io::{PipeReader, PipeWriter, Write};
use std::ops::Range;
use std::path::PathBuf;

use retide_table::Ingest;
use retide_testbed::{self as testbed, Server, redis_cli};

use crate::following::{Follower, Ledger, append, eventually, gzip, numbered};
use crate::kafka::Topic;
use crate::open;

/// The writing end of a source.
trait Producer: Default {
    fn source(&mut self) -> Ingest<'static>;

    fn write(&mut self, numbers: Range<i64>);
}

/// One whose source has a position.
trait Resumable: Producer {
    /// Rotates or trims as an operator would, keeping what may be unread.
    fn tidy(&mut self);

    /// Removes all that has been written, for good.
    fn discard(&mut self);
}

struct LogFile {
    directory: tempfile::TempDir,
    rotations: u32,
}

impl Default for LogFile {
    fn default() -> Self {
        let file = Self { directory: tempfile::tempdir().unwrap(), rotations: 0 };
        append(&file.path(), "");
        file
    }
}

impl LogFile {
    fn path(&self) -> PathBuf {
        self.directory.path().join("app.log")
    }
}

impl Producer for LogFile {
    fn source(&mut self) -> Ingest<'static> {
        Ingest::new().file(self.path())
    }

    fn write(&mut self, numbers: Range<i64>) {
        append(&self.path(), &numbered(numbers));
    }
}

impl Resumable for LogFile {
    /// It takes turns at renaming, copying and truncating, and renaming with compression.
    fn tidy(&mut self) {
        self.rotations += 1;
        let rotated = self.directory.path().join(format!("app.log-{}", self.rotations));
        if self.rotations % 3 == 2 {
            fs::copy(self.path(), &rotated).unwrap();
        } else {
            fs::rename(self.path(), &rotated).unwrap();
        }
        self.discard();
        if self.rotations.is_multiple_of(3) {
            gzip(&rotated);
        }
    }

    fn discard(&mut self) {
        fs::write(self.path(), "").unwrap();
    }
}

struct RedisStream {
    key: String,
    last_written: usize,
}

impl Default for RedisStream {
    fn default() -> Self {
        Self { key: testbed::fresh_name(), last_written: 0 }
    }
}

impl RedisStream {
    fn trim_to(&self, length: usize) {
        redis_cli(testbed::redis().port, &["XTRIM", &self.key, "MAXLEN", &length.to_string()]);
    }
}

impl Producer for RedisStream {
    fn source(&mut self) -> Ingest<'static> {
        Ingest::new().redis(format!("{}/?stream={}", testbed::redis().url, self.key), None, None)
    }

    fn write(&mut self, numbers: Range<i64>) {
        let Range { start, end } = numbers;
        let script = format!("for n = {start}, {end} - 1 do redis.call('XADD', KEYS[1], '*', 't', n) end");
        redis_cli(testbed::redis().port, &["EVAL", &script, "1", &self.key]);
        self.last_written = numbers.count();
    }
}

impl Resumable for RedisStream {
    fn tidy(&mut self) {
        self.trim_to(self.last_written);
    }

    fn discard(&mut self) {
        self.trim_to(0);
    }
}

/// Each write goes to the next of three partitions.
struct KafkaTopic {
    topic: Topic,
    writes: i32,
    /// Its ends when it was last tidied.
    expiring: Vec<i64>,
}

impl Default for KafkaTopic {
    fn default() -> Self {
        Self { topic: Topic::new(3), writes: 0, expiring: Vec::new() }
    }
}

impl Producer for KafkaTopic {
    fn source(&mut self) -> Ingest<'static> {
        self.topic.source()
    }

    fn write(&mut self, numbers: Range<i64>) {
        self.topic.write(self.writes % 3, numbers);
        self.writes += 1;
    }
}

impl Resumable for KafkaTopic {
    fn tidy(&mut self) {
        self.topic.expire(&std::mem::replace(&mut self.expiring, self.topic.ends()));
    }

    fn discard(&mut self) {
        self.topic.expire(&self.topic.ends());
    }
}

struct Pipe(Option<PipeReader>, PipeWriter);

impl Default for Pipe {
    fn default() -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        Self(Some(reader), writer)
    }
}

impl Producer for Pipe {
    fn source(&mut self) -> Ingest<'static> {
        Ingest::new().stream("pipe", self.0.take().unwrap())
    }

    fn write(&mut self, numbers: Range<i64>) {
        self.1.write_all(numbered(numbers).as_bytes()).unwrap();
    }
}

async fn a_follower_keeps_up_with_growth<P: Producer>() {
    let (ledger, mut producer) = (Ledger::new().await, P::default());
    let follower = ledger.follow(producer.source()).await;
    for end in [10, 20, 30] {
        producer.write(end - 10..end);
        ledger.reaches(end).await;
    }
    follower.stop().await;
    assert_eq!(ledger.reasons().await, [""; 0]);
}

async fn a_follower_waits_out_an_outage<P: Producer>() {
    // The outage starts before the first commit lands, or after it has landed but before it is answered.
    for failing in [0..2, 1..3] {
        let (ledger, mut producer, mut steps) = (Ledger::new().await, P::default(), 0..);
        let table = ledger.writer(move || failing.contains(&steps.next().unwrap())).await;
        let follower = Follower::start(table, producer.source());
        producer.write(0..10);
        ledger.holds_up_a_writer().await;
        producer.write(10..20);
        ledger.reaches(20).await;
        follower.stop().await;
        assert_eq!((ledger.counted().await.len(), ledger.reasons().await.len()), (20, 0));
    }
}

async fn a_follower_waits_while_the_store_is_full<P: Producer>() {
    let server = Server::redis("--maxmemory-policy noeviction");
    let (ledger, mut producer) = (Ledger::in_store(open(&server.url).await).await, P::default());
    let follower = Follower::start(ledger.table.clone(), producer.source());
    redis_cli(server.port, &["CONFIG", "SET", "maxmemory", "1"]);
    producer.write(0..10);
    let has_warned = async || follower.warnings.lock().unwrap().iter().any(|warning| warning.contains("maxmemory"));
    eventually("it says why it waits", has_warned).await;
    redis_cli(server.port, &["CONFIG", "SET", "maxmemory", "0"]);
    ledger.reaches(10).await;
    follower.stop().await;
}

async fn a_run_that_is_killed_at_any_write_is_resumed<P: Resumable>() {
    for first_failure in 0.. {
        let (ledger, mut producer, mut steps) = (Ledger::new().await, P::default(), 0..);
        producer.write(0..10);
        ledger.table.ingest(producer.source()).await.unwrap();
        producer.write(10..20);
        producer.tidy();
        producer.write(20..30);
        let doomed = ledger.writer(move || steps.next() >= Some(first_failure)).await;
        let result = doomed.ingest(producer.source()).await;
        ledger.writer(|| false).await.ingest(producer.source()).await.unwrap();
        assert!(ledger.counted().await.into_iter().eq(0..30), "step {first_failure}");
        assert_eq!(ledger.reasons().await, [""; 0], "step {first_failure}");
        if result.is_ok() {
            assert!(first_failure > 1);
            break;
        }
    }
}

async fn a_follower_that_is_killed_is_resumed_after_rotation<P: Resumable>() {
    let (ledger, mut producer) = (Ledger::new().await, P::default());
    for start in [0, 20, 40, 60] {
        producer.write(start..start + 10);
        let follower = ledger.follow(producer.source()).await;
        ledger.reaches(start + 10).await;
        follower.kill().await;
        producer.write(start + 10..start + 20);
        producer.tidy();
    }
    assert_eq!(ledger.reasons().await, [""; 0]);
}

async fn rotation_during_an_outage_loses_nothing<P: Resumable>() {
    // This store takes no checkpoint so soon, whose write could meet the outage before the records have been read.
    let store = retide_table::Store::open("memory:").await.unwrap();
    let (ledger, mut producer) = (Ledger::in_store(store).await, P::default());
    let follower = ledger.follow(producer.source()).await;
    for start in [0, 30, 60] {
        ledger.set_down(true);
        producer.write(start..start + 10);
        ledger.holds_up_a_writer().await;
        producer.write(start + 10..start + 20);
        producer.tidy();
        producer.write(start + 20..start + 30);
        ledger.set_down(false);
        ledger.reaches(start + 30).await;
    }
    follower.stop().await;
    assert_eq!(ledger.reasons().await, [""; 0]);
}

async fn what_is_gone_unread_is_reported_once<P: Resumable>() {
    let (ledger, mut producer) = (Ledger::new().await, P::default());
    producer.write(0..10);
    ledger.table.ingest(producer.source()).await.unwrap();
    producer.write(10..20);
    producer.discard();
    for start in [20, 30] {
        producer.write(start..start + 10);
        let follower = ledger.follow(producer.source()).await;
        ledger.gets(start + 9).await;
        follower.stop().await;
    }
    assert!(ledger.counted().await.into_iter().eq((0..10).chain(20..40)));
    let reasons = ledger.reasons().await;
    assert!(reasons == ["truncated"] || reasons == ["trimmed"], "{reasons:?}");
}

macro_rules! cases {
    ($producer:ident: $($case:ident),+) => {$(
        #[tokio::test(flavor = "multi_thread")]
        async fn $case() {
            super::$case::<super::$producer>().await;
        }
    )+};
}

macro_rules! every_source {
    ($producer:ident) => {
        cases!($producer:
            a_follower_keeps_up_with_growth,
            a_follower_waits_out_an_outage,
            a_follower_waits_while_the_store_is_full
        );
    };
}

macro_rules! source_with_a_position {
    ($producer:ident) => {
        every_source!($producer);
        cases!($producer:
            a_run_that_is_killed_at_any_write_is_resumed,
            a_follower_that_is_killed_is_resumed_after_rotation,
            rotation_during_an_outage_loses_nothing,
            what_is_gone_unread_is_reported_once
        );
    };
}

mod file {
    source_with_a_position!(LogFile);
}

mod redis_stream {
    source_with_a_position!(RedisStream);
}

mod kafka_topic {
    source_with_a_position!(KafkaTopic);
}

mod pipe {
    every_source!(Pipe);
}

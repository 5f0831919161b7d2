//! Records that a program hands over. Posts that wait at the same time share a commit.

use std::sync::Arc;

use retide_core::internal::MAX_FAN_OUT;
use retide_formats::internal::unpacks_past;
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use crate::ingest::{Origin, Parser};
use crate::writer::{Request, Submission};
use crate::{Error, InputOptions, Reject, Result, Summary, Table, busy};

const MAX_POST_BYTES: usize = 64 << 20;
const MAX_POST_RECORDS: usize = 1_000_000;
/// What the posts of a process may take of its memory, from parsing to commit. A packed body says little of that.
static MEMORY: Semaphore = Semaphore::const_new(512 << 20);
const BYTES_PER_RECORD: usize = 200;
/// Posts stop joining a commit once it has this many records.
const COMMIT_RECORDS: usize = 200_000;

/// Records in any format that `retide window` reads: at most 64 MiB and 1,000,000 of them.
#[derive(Clone, Debug)]
#[must_use]
pub struct Post {
    body: Arc<[u8]>,
    name: String,
    idempotency_key: Option<Vec<u8>>,
    is_atomic: bool,
    input: InputOptions,
}

/// What became of a [`Post`]. It is given only once that is durable.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The commit that has it.
    pub version: u64,
    /// Whether it had been posted before. The rest is then as it was the first time.
    pub duplicate: bool,
    /// What became of each record.
    pub summary: Summary,
    /// The first 100 refusals, with the first 200 characters of their records. The table keeps them all.
    pub rejects: Vec<Reject>,
    /// What may not be as its author meant, such as a field that no record has.
    pub warnings: Vec<String>,
    /// For metrics: how many were refused for each reason. A duplicate has none.
    #[doc(hidden)]
    pub reasons: std::collections::BTreeMap<String, u64>,
}

type Held = Vec<SemaphorePermit<'static>>;
pub(crate) type Waiting = (Submission, Held, oneshot::Sender<Result<Receipt>>);

impl Post {
    /// Each of its records is judged alone.
    pub fn new(body: impl AsRef<[u8]>) -> Self {
        let (idempotency_key, is_atomic, input) = Default::default();
        Self { body: body.as_ref().into(), name: "post".into(), idempotency_key, is_atomic, input }
    }

    /// Makes a retry a duplicate, and other content under the same key an error. Keys are kept for good.
    pub fn idempotency_key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.name = format!("post {}", String::from_utf8_lossy(key.as_ref()).chars().take(200).collect::<String>());
        Self { idempotency_key: Some(key.as_ref().into()), ..self }
    }

    /// Makes its records one transaction: if any is refused, all are.
    pub fn atomic(self, is_atomic: bool) -> Self {
        Self { is_atomic, ..self }
    }

    /// How to read it.
    pub fn input(self, input: InputOptions) -> Self {
        Self { input, ..self }
    }

    fn parse(self, table: &Table, is_small_text: bool) -> Result<(Submission, Held, Vec<String>)> {
        let too_large =
            || Error::new("too-large", "a post is at most 64 MiB and 1,000,000 records, unpacked; split it");
        // The parser reads past a record that is too long without counting it, however long that takes.
        if !is_small_text && unpacks_past(Arc::clone(&self.body), MAX_POST_BYTES as u64) {
            return Err(too_large());
        }
        let identity = self.idempotency_key.map(|key| {
            let content = xxh3_128_with_seed(&self.body, self.is_atomic.into());
            (xxh3_128(&[b"post\0", &key[..]].concat()).to_le_bytes(), content.to_le_bytes())
        });
        let mut submission = Submission { is_atomic: self.is_atomic, identity, ..Submission::default() };
        let (mut parser, mut bytes) = (Parser::new(table, &self.input, Origin::Bytes(self.name, self.body))?, 0);
        let (mut held, overloaded) =
            (Vec::new(), |_| Error::new("overloaded", "too many posted records are waiting; try again shortly"));
        while let Some(piece) = parser.next()? {
            bytes += piece.chunk.text_bytes();
            let weight = (piece.chunk.text_bytes() + BYTES_PER_RECORD * piece.len()).min(u32::MAX as usize);
            held.push(MEMORY.try_acquire_many(weight as u32).map_err(overloaded)?);
            submission.pieces.push(piece.encoded());
            if bytes > MAX_POST_BYTES || submission.len() > MAX_POST_RECORDS {
                return Err(too_large());
            }
            submission.has_room_for_windows(table)?;
        }
        let is_empty = submission.len() == 0 && !submission.pieces.is_empty();
        parser.warnings.extend(is_empty.then(|| "there are no records; were its line breaks lost?".into()));
        Ok((submission, held, parser.warnings))
    }
}

impl Table {
    /// Commits some records. Refused records are no error: they are in the receipt, and in the table's rejects.
    ///
    /// After an error, or if the call is cancelled, they may have been committed. Give an idempotency key to
    /// make a retry safe.
    pub async fn post(&self, post: Post) -> Result<Receipt> {
        let (sender, receipt) = oneshot::channel();
        let is_small_text = post.body.len() < 1 << 16 && str::from_utf8(&post.body).is_ok();
        let (submission, held, warnings) = busy(!is_small_text, || post.parse(self, is_small_text))?;
        let is_first = {
            let mut posts = self.0.posts.lock();
            posts.push((submission, held, sender));
            posts.len() == 1
        };
        // In a task of its own, so that a caller who leaves takes no other's post along.
        if is_first {
            tokio::spawn(self.clone().commit_posts());
        }
        let stopped = |_| Error::new("unavailable", "the runtime stopped; the post may have been committed");
        Ok(Receipt { warnings, ..receipt.await.map_err(stopped)?? })
    }

    async fn commit_posts(self) {
        let mut turn = self.0.turn.lock().await;
        let mut posts = std::mem::take(&mut *self.0.posts.lock()).into_iter().peekable();
        while posts.peek().is_some() {
            let (mut submissions, mut senders, mut memory, mut records) = (Vec::new(), Vec::new(), Vec::new(), 0);
            let (overlap, mut windows) = (self.0.compiled.fan_out.overlap(), 0);
            while let Some((submission, held, sender)) =
                posts.next_if(|_| records < COMMIT_RECORDS && windows < MAX_FAN_OUT / 2)
            {
                windows += submission.len() as u64 * overlap;
                records +=
                    submission.len().max(submission.pieces.iter().map(|piece| piece.chunk.text_bytes() / 100).sum());
                submissions.push(submission);
                senders.push(sender);
                memory.extend(held);
            }
            let request = Request { submissions: &submissions, is_hurried: records > 1000, ..Request::default() };
            match self.commit_in(&mut turn, &request).await {
                Ok((_, receipts)) => {
                    senders.into_iter().zip(receipts).for_each(|(sender, receipt)| drop(sender.send(receipt)))
                }
                Err(error) => senders.into_iter().for_each(|sender| drop(sender.send(Err(error.clone())))),
            }
        }
    }
}

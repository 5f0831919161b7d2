//! Records that a program hands over. Posts that wait at the same time share a commit.

use std::sync::Arc;

use retide_core::internal::MAX_FAN_OUT;
#[cfg(feature = "parquet")]
use retide_formats::internal::Frame;
use retide_formats::internal::{Data, unpacks_past};
use retide_pipeline::internal::RecordReader;
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use crate::commit::MetadataKey;
use crate::writer::{GroupEncoder, Idempotency, RecordSlice, Request, Submission};
use crate::{Error, InputOptions, Reject, Result, Summary, Table, busy};

const MAX_POST_BYTES: usize = 64 << 20;
const MAX_POST_RECORDS: usize = 1_000_000;
/// How much memory the posts of a process may hold between parsing and commit. It is counted after parsing, since the
/// size of a compressed body says little about it.
static MEMORY: Semaphore = Semaphore::const_new(512 << 20);
const BYTES_PER_RECORD: usize = 200;
/// Posts stop joining a commit once it has this many records.
const COMMIT_RECORDS: usize = 200_000;

#[derive(Clone, Debug)]
enum Body {
    Bytes(Arc<[u8]>),
    #[cfg(feature = "parquet")]
    Frame {
        records: Frame,
        storable: Frame,
    },
}

/// Records in any format that `retide window` reads: at most 64 MiB and 1,000,000 of them.
#[derive(Clone, Debug)]
#[must_use]
pub struct Post {
    body: Body,
    name: String,
    idempotency_key: Option<MetadataKey>,
    former_key: Option<MetadataKey>,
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

/// A post that has been parsed, and waits for its commit.
pub(crate) struct WaitingPost {
    submission: Submission,
    memory: Vec<SemaphorePermit<'static>>,
    answer: oneshot::Sender<Result<Receipt>>,
}

fn too_large() -> Error {
    Error::new("too-large", "a post is at most 64 MiB and 1,000,000 records, unpacked; split it")
}

/// The key under which the receipt for an idempotency key is stored.
fn receipt_key(idempotency_key: &[u8]) -> MetadataKey {
    xxh3_128(&[b"post\0", idempotency_key].concat()).to_le_bytes()
}

impl Body {
    /// Whether it is so quick to parse that the parsing can stay on the runtime's thread.
    fn is_small_text(&self) -> bool {
        matches!(self, Self::Bytes(bytes) if bytes.len() < 1 << 16 && str::from_utf8(bytes).is_ok())
    }

    fn check_size(&self) -> Result<()> {
        let is_too_large = match self {
            // The parser reads past a record that is too long without counting it, however long that takes.
            Self::Bytes(bytes) => !self.is_small_text() && unpacks_past(Arc::clone(bytes), MAX_POST_BYTES as u64),
            // A frame may be that large in memory and still be within the limit, since Parquet packs repeated values.
            #[cfg(feature = "parquet")]
            Self::Frame { storable: frame, .. } => {
                frame.memory_bytes() > MAX_POST_BYTES && frame.to_parquet()?.len() > MAX_POST_BYTES
            }
        };
        if is_too_large { Err(too_large()) } else { Ok(()) }
    }

    /// The digest by which a retry is recognised. Stored receipts have it, so it must not change.
    fn digest(&self, is_atomic: bool) -> Result<[u8; 16]> {
        let digest = |bytes: &[u8]| xxh3_128_with_seed(bytes, is_atomic.into()).to_le_bytes();
        match self {
            Self::Bytes(bytes) => Ok(digest(bytes)),
            // Equal frames can differ in memory, in padding and behind nulls. Their Parquet encodings do not.
            #[cfg(feature = "parquet")]
            Self::Frame { storable, .. } => Ok(digest(&storable.to_parquet()?)),
        }
    }

    fn into_data(self, name: String) -> Data {
        match self {
            Self::Bytes(bytes) => Data::Bytes(name, bytes),
            #[cfg(feature = "parquet")]
            Self::Frame { records, .. } => Data::Frame(name, records),
        }
    }
}

// Arrow's arrays are trait objects that lack these traits, but a post never changes its frame.
impl std::panic::UnwindSafe for Post {}
impl std::panic::RefUnwindSafe for Post {}

impl Post {
    /// Each of its records is judged alone.
    pub fn new(body: impl AsRef<[u8]>) -> Self {
        Self::with_body(Body::Bytes(body.as_ref().into()))
    }

    /// For the Python package: a post of Arrow batches.
    ///
    /// `storable` has the same records in types that Parquet can hold. The size and the idempotency digest of such a
    /// post are those of that Parquet file, which is made in memory, and only if one of the two is needed.
    #[cfg(feature = "parquet")]
    #[doc(hidden)]
    pub fn frame(records: Frame, storable: Frame) -> Self {
        Self::with_body(Body::Frame { records, storable })
    }

    fn with_body(body: Body) -> Self {
        Self {
            body,
            name: "post".into(),
            idempotency_key: None,
            former_key: None,
            is_atomic: false,
            input: InputOptions::default(),
        }
    }

    /// Makes a retry a duplicate, and other content or input options under the same key an error.
    /// Keys are kept for good.
    pub fn idempotency_key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.name = format!("post {}", String::from_utf8_lossy(key.as_ref()).chars().take(200).collect::<String>());
        Self { idempotency_key: Some(receipt_key(key.as_ref())), ..self }
    }

    /// For the server: how an older release spelled the idempotency key, so that a retry is known after an upgrade.
    #[doc(hidden)]
    pub fn former_idempotency_key(self, key: impl AsRef<[u8]>) -> Self {
        Self { former_key: Some(receipt_key(key.as_ref())), ..self }
    }

    /// Makes its records one transaction: if any is refused, all are.
    pub fn atomic(self, is_atomic: bool) -> Self {
        Self { is_atomic, ..self }
    }

    /// How to read it.
    pub fn input(self, input: InputOptions) -> Self {
        Self { input, ..self }
    }

    /// Parses it, and also returns its warnings.
    fn parse(self, table: &Table, answer: oneshot::Sender<Result<Receipt>>) -> Result<(WaitingPost, Vec<String>)> {
        self.body.check_size()?;
        let mut submission = Submission::default();
        submission.is_atomic = self.is_atomic;
        if let Some(key) = self.idempotency_key {
            let body = self.body.digest(self.is_atomic)?;
            // The same bytes are other records if they are read in another way, as with another time format.
            let content = xxh3_128(&[&body[..], self.input.to_json().as_bytes()].concat()).to_le_bytes();
            submission.idempotency =
                Some(Idempotency { key, former_key: self.former_key, content, former_content: body });
        }
        let mut reader = RecordReader::new(table.0.compiled.plan_for(&self.input)?, self.body.into_data(self.name));
        let encoder = GroupEncoder::new(table, &self.input);
        let mut memory = Vec::new();
        while let Some(chunk) = reader.next_chunk()? {
            let encoded = encoder.encode(RecordSlice::new(chunk));
            let kept_bytes = encoded.group.texts.as_ref().map_or(0, |texts| texts.stored_length());
            let bytes = encoded.slice.chunk.raw.text_bytes() + kept_bytes + BYTES_PER_RECORD * encoded.slice.len();
            let permit = MEMORY
                .try_acquire_many(u32::try_from(bytes).unwrap_or(u32::MAX))
                .map_err(|_| Error::new("overloaded", "too many posted records are waiting; try again shortly"))?;
            memory.push(permit);
            submission.slices.push(encoded);
            if submission.text_bytes() > MAX_POST_BYTES || submission.len() > MAX_POST_RECORDS {
                return Err(too_large());
            }
            submission.has_room_for_windows(table)?;
        }
        let mut warnings = reader.take_warnings();
        if submission.len() == 0 && !submission.slices.is_empty() {
            warnings.push("there are no records; were its line breaks lost?".into());
        }
        Ok((WaitingPost { submission, memory, answer }, warnings))
    }
}

impl Table {
    /// Commits some records. Refused records are no error: they are in the receipt, and in the table's rejects.
    ///
    /// After an error, or if the call is cancelled, they may have been committed. Give an idempotency key to
    /// make a retry safe.
    ///
    /// The table's children read them in the background. If it has been rebuilt, they go to the new table.
    pub async fn post(&self, post: Post) -> Result<Receipt> {
        let post = &post;
        self.through_rebuilds(|table| async move {
            let mut receipt = table.post_here(post.clone()).await?;
            // The caller would show a row of the new table with the columns of this one.
            if table.job() != self.job() {
                for reject in &mut receipt.rejects {
                    reject.row.clear();
                }
            }
            Ok(receipt)
        })
        .await
    }

    async fn post_here(&self, post: Post) -> Result<Receipt> {
        let (answer, receipt) = oneshot::channel();
        let input = post.input.clone();
        let (mut waiting, mut warnings) = busy(!post.body.is_small_text(), || post.parse(self, answer))?;
        let disagreements = self.compare_decimal_marks(&mut waiting.submission, &input, &[]).await?;
        warnings.extend(disagreements.into_iter().map(|disagreement| disagreement.message));
        let is_first = {
            let mut posts = self.0.posts.lock();
            posts.push(waiting);
            posts.len() == 1
        };
        // The commit is a task of its own, so that a caller who gives up does not take the posts of others along.
        if is_first {
            tokio::spawn(self.clone().commit_posts());
        }
        let stopped = |_| Error::new("unavailable", "the runtime stopped; the post may have been committed");
        Ok(Receipt { warnings, ..receipt.await.map_err(stopped)?? })
    }

    /// Commits all the posts that are waiting once the writer is free, in as few commits as their size allows.
    async fn commit_posts(self) {
        let mut writer = self.0.writer.lock().await;
        let mut posts = std::mem::take(&mut *self.0.posts.lock()).into_iter().peekable();
        while posts.peek().is_some() {
            let mut submissions = Vec::new();
            let mut answers = Vec::new();
            let mut memory = Vec::new();
            let mut records = 0;
            let mut windows = 0;
            while let Some(post) = posts.next_if(|_| records < COMMIT_RECORDS && windows < MAX_FAN_OUT / 2) {
                windows += post.submission.len() as u64 * self.0.compiled.fan_out.overlap();
                // Long records count as several, which keeps the commit's size down too.
                records += post.submission.len().max(post.submission.text_bytes() / 100);
                submissions.push(post.submission);
                answers.push(post.answer);
                memory.extend(post.memory);
            }
            let request = Request { submissions: &submissions, has_backlog: records > 1000, ..Request::default() };
            let receipts = match writer.commit(&self, &request).await {
                Ok(committed) => committed.receipts,
                Err(error) => vec![Err(error); answers.len()],
            };
            for (answer, receipt) in answers.into_iter().zip(receipts) {
                if let Err(Err(error)) = answer.send(receipt) {
                    tracing::debug!(table = self.name(), %error, "a post failed after its caller had gone");
                }
            }
        }
    }
}

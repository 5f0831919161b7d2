//! Records laid out for the feed. Any thread can fill a batch, so hashing happens off the engine's thread.

use crate::aggregate::Input;
use crate::key::{Head, KeyRef};
use crate::state::{Digest, Edit, Put};
use crate::{Decimal, Time, Value};

/// What a feed needs in its batches.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The fields that aggregates read. Every record has one value for each.
    pub inputs: Vec<Input>,
    pub(crate) seed: u64,
    pub(crate) ids: bool,
    pub(crate) id_text: bool,
    pub(crate) sources: bool,
}

/// What a record asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// Insert or replace.
    Put,
    /// Retract.
    Remove,
    /// A put that failed the filter. It retracts its id, and moves the watermark if it has a time.
    Filtered {
        /// Whether its time could be read.
        timed: bool,
    },
    /// Retract, in one transaction with the record that follows: the old id of a row whose id changed.
    Rename,
}

/// One record on its way into a batch.
#[derive(Clone, Copy, Debug)]
pub struct Draft<'a> {
    /// What it asks for.
    pub op: Op,
    /// Its time, if its op has one.
    pub time: Time,
    /// The encoding of its key.
    pub key: &'a str,
    /// Its id, if the layout has ids.
    pub id: &'a str,
    /// Its revision, in every record of a batch or in none.
    pub revision: Option<Decimal>,
    /// Its source, if the layout has sources.
    pub source: &'a str,
}

#[derive(Clone, Copy)]
struct Extent {
    start: u32,
    end: u32,
}

pub(crate) struct Record {
    head: Head,
    hash: u64,
    pub time: Time,
    long_key: Extent,
    pub op: Op,
}

/// A run of records, in columns. Its text must stay under 4 GiB.
pub struct Batch {
    layout: Layout,
    pub(crate) records: Vec<Record>,
    /// Push a record's values here before the record, or none for nulls.
    pub values: Vec<Value>,
    pub(crate) digests: Vec<Digest>,
    ids: Vec<Extent>,
    sources: Vec<Extent>,
    revisions: Vec<Decimal>,
    text: String,
}

impl Batch {
    /// An empty batch.
    pub fn new(layout: &Layout) -> Self {
        let (records, values, digests, ids, sources, revisions, text) = Default::default();
        Self { layout: layout.clone(), records, values, digests, ids, sources, revisions, text }
    }

    /// Empties it, keeping its memory.
    pub fn clear(&mut self) {
        self.records.clear();
        self.values.clear();
        self.digests.clear();
        self.ids.clear();
        self.sources.clear();
        self.revisions.clear();
        self.text.clear();
    }

    /// How many records it has.
    #[inline]
    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// Whether it has no records.
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// The time of a record, if it has one.
    pub fn time(&self, index: usize) -> Option<Time> {
        let Record { op, time, .. } = self.records[index];
        matches!(op, Op::Put | Op::Filtered { timed: true }).then_some(time)
    }

    /// Drops the values of a record that will not be pushed after all.
    #[inline]
    pub fn discard_values(&mut self) {
        self.values.truncate(self.records.len() * self.layout.inputs.len());
    }

    #[inline]
    fn keep(&mut self, text: &str) -> Extent {
        let start = self.text.len() as u32;
        self.text.push_str(text);
        Extent { start, end: self.text.len() as u32 }
    }

    /// Adds a record.
    #[inline(always)]
    pub fn push(&mut self, draft: Draft<'_>) {
        let head = Head::of(draft.key.as_bytes());
        let long_key = if head.is_whole() { Extent { start: 0, end: 0 } } else { self.keep(draft.key) };
        let hash = KeyRef::new(head, draft.key, self.layout.seed).hash;
        self.records.push(Record { head, hash, time: draft.time, long_key, op: draft.op });
        if self.values.len() != self.records.len() * self.layout.inputs.len() {
            self.values.resize(self.records.len() * self.layout.inputs.len(), Value::Null);
        }
        if self.layout.ids {
            self.digests.push(Digest::of(draft.id));
            self.revisions.extend(draft.revision);
            if self.layout.id_text {
                let id = self.keep(draft.id);
                self.ids.push(id);
            }
        }
        if self.layout.sources {
            let source = self.keep(draft.source);
            self.sources.push(source);
        }
    }

    #[inline]
    fn text(&self, extent: Option<&Extent>) -> &str {
        extent.map_or("", |extent| &self.text[extent.start as usize..extent.end as usize])
    }

    #[inline]
    pub(crate) fn source(&self, index: usize) -> &str {
        self.text(self.sources.get(index))
    }

    #[inline]
    pub(crate) fn put(&self, index: usize) -> Put<'_> {
        let (record, width) = (&self.records[index], self.layout.inputs.len());
        let long = self.text(Some(&record.long_key).filter(|_| !record.head.is_whole()));
        let key = KeyRef { head: record.head, long, hash: record.hash };
        Put { key, time: record.time, values: &self.values[index * width..][..width], fields: &[] }
    }

    #[inline]
    pub(crate) fn edit(&self, index: usize) -> Edit<'_> {
        Edit {
            digest: self.digests.get(index).copied().unwrap_or_default(),
            id: self.text(self.ids.get(index)),
            revision: self.revisions.get(index).copied(),
            put: (self.records[index].op == Op::Put).then(|| self.put(index)),
        }
    }
}

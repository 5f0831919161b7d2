//! Records laid out for an operator. Any thread can fill a batch, so hashing does not take a shard's time.

use crate::digest::Digest;
use crate::edit::{Edit, Put};
use crate::key::{Head, KeyRef, widen_hash};
use crate::prefetch::prefetch_at;
use crate::{Decimal, Key, Time, Value};

/// A field that some aggregate reads. The engine keeps one value per input for each event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// The field's name.
    pub field: String,
    /// Whether it must hold numbers.
    pub numeric: bool,
}

/// What an operator needs in its batches.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The fields that aggregates read. Every record has one value for each.
    pub inputs: Vec<Input>,
    /// The seed with which keys are hashed.
    pub(crate) seed: u64,
    /// Whether records have ids.
    pub(crate) ids: bool,
    /// Whether ids are kept as text, and not just as digests.
    pub(crate) id_text: bool,
    /// Whether records name their source.
    pub(crate) sources: bool,
}

/// What a record asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// Insert or replace.
    Put,
    /// Retract.
    Remove,
    /// A put that failed the filter. If an earlier record with its id is being counted, that one is retracted.
    /// It still moves the watermark if it has a time.
    Filtered {
        /// Whether its time could be read.
        timed: bool,
    },
    /// Retract the old id of a source row whose id has changed. It is one transaction with the record after it.
    Rename,
    /// Stands for a put that was applied and has since been erased. It acts as a filtered record does, but it is never
    /// stale, and its time also dates later tombstones, as the put's did.
    Erased {
        /// Whether its time was kept.
        timed: bool,
    },
}

impl Op {
    #[inline(always)]
    /// Whether such a record has a time.
    pub fn has_time(self) -> bool {
        matches!(self, Self::Put | Self::Filtered { timed: true } | Self::Erased { timed: true })
    }

    pub(crate) fn is_filtered(self) -> bool {
        matches!(self, Self::Filtered { .. } | Self::Erased { .. })
    }
}

/// An id that no event has. A filtered record retracts its id, so one that must touch no event is given this one.
pub const ID_OF_NO_EVENT: &str = "\0no event";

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

#[derive(Clone, Copy, Default)]
struct Extent {
    start: u32,
    end: u32,
}

pub(crate) struct Record {
    head: Head,
    short_hash: u32,
    pub time: Time,
    pub op: Op,
}

const _: () = assert!(size_of::<Record>() == 32, "records pass between cores, so two must fit a cache line");

impl Extent {
    #[inline]
    fn keep(text: &str, all: &mut String) -> Self {
        let start = all.len() as u32;
        all.push_str(text);
        Self { start, end: all.len() as u32 }
    }
}

impl Record {
    #[inline(always)]
    fn new(op: Op, time: Time, key: &str, seed: u64) -> Self {
        let head = Head::of(key.as_bytes());
        Self { head, short_hash: head.short_hash(key, seed), time, op }
    }

    /// The hash of its key.
    #[inline(always)]
    pub fn hash(&self) -> u64 {
        widen_hash(self.short_hash)
    }

    /// Bits of its key's hash that say nothing of its place in a table of keys.
    #[inline(always)]
    pub fn route(&self) -> usize {
        (self.hash() >> 40) as usize
    }
}

/// A run of records, in columns. Its text must stay under 4 GiB.
pub struct Batch {
    layout: Layout,
    pub(crate) records: Vec<Record>,
    /// The values of each record, side by side. Old values stay after the last record, since overwriting a number in
    /// place is quicker than making a new value.
    pub(crate) values: Vec<Value>,
    pub(crate) digests: Vec<Digest>,
    /// The keys that are too long for their heads, by record. It ends at the last such key.
    long_keys: Vec<Extent>,
    ids: Vec<Extent>,
    sources: Vec<Extent>,
    revisions: Vec<Decimal>,
    text: String,
    has_renames: bool,
    /// The records whose ids an [`IdNumbering`](crate::numbering::IdNumbering) has yet to number.
    pub(crate) unnumbered: Vec<u32>,
    /// Whether numbering found a put whose id belongs to one shard and whose key belongs to another.
    pub(crate) crosses_shards: bool,
}

impl Batch {
    /// An empty batch.
    pub fn new(layout: &Layout) -> Self {
        Self {
            layout: layout.clone(),
            records: Vec::new(),
            values: Vec::new(),
            digests: Vec::new(),
            long_keys: Vec::new(),
            ids: Vec::new(),
            sources: Vec::new(),
            revisions: Vec::new(),
            text: String::new(),
            has_renames: false,
            unnumbered: Vec::new(),
            crosses_shards: false,
        }
    }

    /// Makes room for about so many records, which saves growing step by step.
    pub fn reserve(&mut self, records: usize) {
        self.records.reserve(records);
        self.values.reserve(records * self.width());
        if self.layout.ids {
            self.digests.reserve(records);
        }
        if self.layout.ids && self.layout.id_text {
            self.ids.reserve(records);
        }
    }

    /// Empties it, keeping its memory.
    pub fn clear(&mut self) {
        self.records.clear();
        self.digests.clear();
        self.long_keys.clear();
        self.ids.clear();
        self.sources.clear();
        self.revisions.clear();
        self.text.clear();
        self.unnumbered.clear();
        self.has_renames = false;
        self.crosses_shards = false;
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
    #[inline]
    pub fn time(&self, index: usize) -> Option<Time> {
        let Record { op, time, .. } = self.records[index];
        op.has_time().then_some(time)
    }

    #[inline(always)]
    fn next_value(&mut self, input: usize) -> &mut Value {
        let at = self.records.len() * self.layout.inputs.len() + input;
        if at >= self.values.len() {
            self.values.resize(at + 64, Value::Null);
        }
        &mut self.values[at]
    }

    /// Sets a value of the next record. A put needs one for each input.
    pub fn set_value(&mut self, input: usize, value: Value) {
        *self.next_value(input) = value;
    }

    /// [`Self::set_value`] for a number.
    #[inline(always)]
    pub fn set_number(&mut self, input: usize, number: Decimal) {
        self.next_value(input).set_number(number);
    }

    /// Adds a rename before the record whose values are set.
    pub fn push_rename(&mut self, draft: Draft<'_>) {
        let values: Vec<Value> = (0..self.layout.inputs.len()).map(|input| self.next_value(input).clone()).collect();
        self.push(Draft { op: Op::Rename, ..draft });
        self.has_renames = true;
        for (input, value) in values.into_iter().enumerate() {
            self.set_value(input, value);
        }
    }

    /// Adds puts with no revision or source, a column at a time. An absent key or id is empty.
    #[inline(never)]
    pub fn push_puts<'a>(
        &mut self,
        times: &[Time],
        keys: &[Option<&str>],
        ids: &[Option<&str>],
        inputs: impl Iterator<Item = &'a [Option<Decimal>]>,
    ) {
        let width = self.width();
        let first = self.len() * width;
        let seed = self.layout.seed;
        if self.values.len() < first + times.len() * width {
            self.values.resize(first + times.len() * width, Value::Null);
        }
        for (input, numbers) in inputs.enumerate() {
            let values = &mut self.values[first + input..];
            for (row, number) in numbers.iter().enumerate() {
                match number {
                    Some(number) => values[row * width].set_number(*number),
                    None => values[row * width] = Value::Null,
                }
            }
        }
        let first_record = self.len();
        let mut has_long_keys = false;
        self.records.extend(times.iter().zip(keys).map(|(time, key)| {
            let record = Record::new(Op::Put, *time, key.unwrap_or(""), seed);
            has_long_keys |= !record.head.is_whole();
            record
        }));
        if has_long_keys {
            for (index, key) in (first_record..).zip(keys) {
                self.keep_if_long(index, key.unwrap_or(""));
            }
        }
        if self.layout.ids {
            self.digests.extend(ids.iter().map(|id| Digest::of(id.unwrap_or(""))));
        }
        if self.layout.ids && self.layout.id_text {
            self.ids.extend(ids.iter().map(|id| Extent::keep(id.unwrap_or(""), &mut self.text)));
        }
    }

    /// Applies a filter to the last puts, with one item of `are_kept` for each. A put that is not kept becomes a
    /// filtered record, whose time still moves the watermark.
    pub fn filter_last(&mut self, are_kept: impl ExactSizeIterator<Item = bool>) {
        let first = self.records.len() - are_kept.len();
        for (record, is_kept) in self.records[first..].iter_mut().zip(are_kept) {
            record.op = if is_kept { Op::Put } else { Op::Filtered { timed: true } };
        }
    }

    /// Adds a record.
    #[inline(always)]
    pub fn push(&mut self, draft: Draft<'_>) {
        self.records.push(Record::new(draft.op, draft.time, draft.key, self.layout.seed));
        self.keep_if_long(self.len() - 1, draft.key);
        if self.layout.ids {
            self.digests.push(Digest::of(draft.id));
            if let Some(revision) = draft.revision {
                self.revisions.push(revision);
            }
            if self.layout.id_text {
                self.ids.push(Extent::keep(draft.id, &mut self.text));
            }
        }
        if self.layout.sources {
            self.sources.push(Extent::keep(draft.source, &mut self.text));
        }
    }

    /// Keeps the key of the record at `index`, unless its head holds it.
    #[inline(always)]
    fn keep_if_long(&mut self, index: usize, key: &str) {
        if !self.records[index].head.is_whole() {
            self.long_keys.resize(index, Extent::default());
            self.long_keys.push(Extent::keep(key, &mut self.text));
        }
    }

    /// Makes the last record name the event with this number, whatever its id. Aggregates still read its id.
    pub fn number_last_event(&mut self, number: u64) {
        if let Some(digest) = self.digests.last_mut() {
            *digest = Digest::of(itoa::Buffer::new().format(number));
        }
    }

    #[inline(always)]
    fn text(&self, extent: Option<&Extent>) -> &str {
        match extent {
            Some(extent) => &self.text[extent.start as usize..extent.end as usize],
            None => "",
        }
    }

    /// Prefetches a record's values. Another core wrote the batch, so even reading it in order is slow without this.
    #[inline(always)]
    pub(crate) fn prefetch(&self, index: usize) {
        // The start of the next record's values stands for the end of these, which may be in another cache line.
        let first = index * self.width();
        prefetch_at(&self.values, first);
        prefetch_at(&self.values, first + self.width());
        prefetch_at(&self.digests, index);
    }

    /// Whether one transaction may touch the keys of two shards.
    pub fn may_cross_shards(&self) -> bool {
        self.crosses_shards || self.has_renames
    }

    /// The index of the rename that forms one transaction with this record, if there is one.
    pub(crate) fn rename_before(&self, index: usize) -> Option<usize> {
        index.checked_sub(1).filter(|&old| self.is(old, Op::Rename))
    }

    /// Whether each record stands alone, and has no revision.
    #[inline(always)]
    pub(crate) fn is_plain(&self) -> bool {
        self.revisions.is_empty() & !self.has_renames
    }

    #[inline(always)]
    pub(crate) fn digest(&self, index: usize) -> Digest {
        self.digests.get(index).copied().unwrap_or_default()
    }

    /// A record's id. It is empty unless the layout keeps ids as text.
    #[inline(always)]
    pub fn id(&self, index: usize) -> &str {
        self.text(self.ids.get(index))
    }

    /// Whether a record has an [id](Self::id) that an event can have.
    #[inline]
    pub fn names_an_event(&self, index: usize) -> bool {
        !matches!(self.id(index), "" | ID_OF_NO_EVENT)
    }

    #[inline]
    pub(crate) fn source(&self, index: usize) -> &str {
        self.text(self.sources.get(index))
    }

    /// The digest of a record's id, in a batch that has ids.
    #[inline]
    pub fn id_digest(&self, index: usize) -> [u8; 16] {
        self.digests[index].into()
    }

    /// Whether its records have ids.
    pub fn has_ids(&self) -> bool {
        self.layout.ids
    }

    /// How many values each put has.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.layout.inputs.len()
    }

    /// Whether a record asks for `op`.
    #[inline]
    pub fn is(&self, index: usize, op: Op) -> bool {
        self.records[index].op == op
    }

    /// A record as it was added.
    #[inline]
    pub fn draft(&self, index: usize) -> Draft<'_> {
        let Record { head, time, op, .. } = &self.records[index];
        let key = if head.is_whole() { head.text() } else { self.text(self.long_keys.get(index)) };
        let revision = self.revisions.get(index).copied();
        Draft { op: *op, time: *time, key, id: self.id(index), revision, source: self.source(index) }
    }

    /// The encoding of a record's key. It is quicker to get as bytes than as text.
    #[inline]
    pub fn encoded_key(&self, index: usize) -> &[u8] {
        let Record { head, .. } = &self.records[index];
        if head.is_whole() { head.bytes() } else { self.text(self.long_keys.get(index)).as_bytes() }
    }

    /// The key and the values of a put.
    pub fn content(&self, index: usize) -> Option<(Key, &[Value])> {
        self.edit(index).put.map(|put| (put.key.to_key(), put.values))
    }

    #[inline(always)]
    pub(crate) fn key(&self, index: usize) -> KeyRef<'_> {
        let record = &self.records[index];
        let long = if record.head.is_whole() { "" } else { self.text(self.long_keys.get(index)) };
        KeyRef { head: record.head, long, hash: record.hash() }
    }

    /// The values of a put, one for each input.
    #[inline(always)]
    pub fn values(&self, index: usize) -> &[Value] {
        &self.values[index * self.width()..][..self.width()]
    }

    #[inline]
    pub(crate) fn edit(&self, index: usize) -> Edit<'_> {
        let put =
            || Put { key: self.key(index), time: self.records[index].time, values: self.values(index), fields: &[] };
        Edit {
            digest: self.digest(index),
            id: self.id(index),
            revision: self.revisions.get(index).copied(),
            is_never_stale: matches!(self.records[index].op, Op::Erased { .. }),
            put: self.is(index, Op::Put).then(put),
        }
    }
}

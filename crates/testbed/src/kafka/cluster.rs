//! What a broker holds: logs of record batches, transactions, and the offsets of consumer groups.

use std::collections::{BTreeMap, BTreeSet};

use super::wire::{Reader, Writer};

pub const UNKNOWN_TOPIC: i16 = 3;
const INVALID_PRODUCER_EPOCH: i16 = 47;
const INVALID_TXN_STATE: i16 = 48;

const TRANSACTIONAL: i16 = 0x10;
const CONTROL: i16 = 0x20;
/// Where a batch's attributes start. Its checksum covers all from there on.
const ATTRIBUTES_AT: usize = 21;

/// A record batch as its producer sent it, but for its first offset. Its records are never looked at.
pub struct Batch {
    pub first: i64,
    /// The offset after its last record.
    pub end: i64,
    pub max_timestamp: i64,
    pub bytes: Vec<u8>,
}

/// An aborted transaction's part of one partition.
pub struct Aborted {
    pub producer: i64,
    pub first: i64,
    pub marker: i64,
}

#[derive(Default)]
pub struct Log {
    pub batches: Vec<Batch>,
    pub start: i64,
    pub end: i64,
    /// The first offset of each open transaction, by producer.
    open: BTreeMap<i64, i64>,
    pub aborted: Vec<Aborted>,
    /// The offset that each batch was given, by producer, epoch and sequence number, so that a retry adds nothing.
    offsets: BTreeMap<(i64, i16, i32), i64>,
}

struct Transaction {
    producer: i64,
    epoch: i16,
    partitions: BTreeSet<(String, i32)>,
}

#[derive(Default)]
pub struct Cluster {
    pub topics: BTreeMap<String, Vec<Log>>,
    /// By group, topic and partition.
    pub offsets: BTreeMap<(String, String, i32), i64>,
    /// By transactional id.
    transactions: BTreeMap<String, Transaction>,
    producers: i64,
}

fn crc32c(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ (0x82f6_3b78 * (crc & 1));
    !bytes.iter().fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), shift))
}

/// The batch that ends a transaction in a partition.
fn marker(producer: i64, epoch: i16, commits: bool) -> Vec<u8> {
    let mut checked = Writer::default();
    // The last offset's delta, the first and the last timestamp, and then no sequence number and one record.
    checked.i16(TRANSACTIONAL | CONTROL).i32(0).i64(0).i64(0).i64(producer).i16(epoch).i32(-1).i32(1);
    // The record's lengths are zigzag varints. Its key is a version and the outcome, and its value is all zero.
    checked.raw(&[32, 0, 0, 0, 8]).i16(0).i16(commits.into()).raw(&[12]).i16(0).i32(0).raw(&[0]);
    let mut batch = Writer::default();
    batch.i64(0).i32(checked.0.len() as i32 + 9).i32(0).raw(&[2]).i32(crc32c(&checked.0) as i32).raw(&checked.0);
    batch.0
}

impl Log {
    /// Where it ends for a consumer. One of committed records stops at the first open transaction.
    pub fn visible_end(&self, is_committed_only: bool) -> i64 {
        self.open.values().copied().min().filter(|_| is_committed_only).unwrap_or(self.end)
    }

    fn append(&mut self, mut bytes: Vec<u8>) -> i64 {
        let first = self.end;
        bytes[..8].copy_from_slice(&first.to_be_bytes());
        let mut header = Reader(&bytes[ATTRIBUTES_AT + 2..]);
        self.end += i64::from(header.i32()) + 1;
        let (_first_timestamp, max_timestamp) = (header.i64(), header.i64());
        self.batches.push(Batch { first, end: self.end, max_timestamp, bytes });
        first
    }
}

impl Cluster {
    pub fn log(&mut self, topic: &str, partition: i32) -> Option<&mut Log> {
        self.topics.get_mut(topic)?.get_mut(usize::try_from(partition).ok()?)
    }

    /// Returns the batch's first offset, or an error code.
    pub fn produce(&mut self, topic: &str, partition: i32, batch: &[u8]) -> Result<i64, i16> {
        let is_transactional = Reader(&batch[ATTRIBUTES_AT..]).i16() & TRANSACTIONAL != 0;
        let mut header = Reader(&batch[ATTRIBUTES_AT + 22..]);
        let (producer, epoch, sequence) = (header.i64(), header.i16(), header.i32());
        if is_transactional {
            match self.transactions.values().find(|known| (known.producer, known.epoch) == (producer, epoch)) {
                None => return Err(INVALID_PRODUCER_EPOCH),
                Some(known) if !known.partitions.contains(&(topic.into(), partition)) => return Err(INVALID_TXN_STATE),
                Some(_) => {}
            }
        }
        let log = self.log(topic, partition).ok_or(UNKNOWN_TOPIC)?;
        if let Some(offset) = log.offsets.get(&(producer, epoch, sequence)).filter(|_| producer >= 0) {
            return Ok(*offset);
        }
        let first = log.append(batch.into());
        log.offsets.insert((producer, epoch, sequence), first);
        if is_transactional {
            log.open.entry(producer).or_insert(first);
        }
        Ok(first)
    }

    /// Gives a producer its id and epoch. It aborts what an earlier one with the same transactional id left open.
    pub fn start_producer(&mut self, id: &str) -> (i64, i16) {
        self.producers += 1;
        if id.is_empty() {
            return (self.producers, 0);
        }
        self.end_transaction(id, false);
        let new = Transaction { producer: self.producers, epoch: -1, partitions: BTreeSet::new() };
        let transaction = self.transactions.entry(id.into()).or_insert(new);
        transaction.epoch += 1;
        (transaction.producer, transaction.epoch)
    }

    /// The error code for a request of a transactional producer, which is 0 unless that has been fenced off.
    pub fn check_producer(&self, id: &str, producer: i64, epoch: i16) -> i16 {
        let is_current =
            self.transactions.get(id).is_some_and(|known| (known.producer, known.epoch) == (producer, epoch));
        if is_current { 0 } else { INVALID_PRODUCER_EPOCH }
    }

    pub fn add_to_transaction(&mut self, id: &str, topic: &str, partition: i32) {
        self.transactions.get_mut(id).unwrap().partitions.insert((topic.into(), partition));
    }

    pub fn end_transaction(&mut self, id: &str, commits: bool) {
        let Some(transaction) = self.transactions.get_mut(id) else { return };
        let (producer, epoch) = (transaction.producer, transaction.epoch);
        for (topic, partition) in std::mem::take(&mut transaction.partitions) {
            let Some(log) = self.log(&topic, partition) else { continue };
            let marker = log.append(marker(producer, epoch, commits));
            if let Some(first) = log.open.remove(&producer).filter(|_| !commits) {
                log.aborted.push(Aborted { producer, first, marker });
            }
        }
    }
}

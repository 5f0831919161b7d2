//! The write stage: it encodes batches of rows on any thread, and writes them in order.

use std::collections::{BTreeMap, VecDeque};

use retide_core::{Outcome, Row};
use retide_formats::internal::{OutputBatch, Writer};

use super::buffer_pool::BufferPool;
use super::{Attempt, Guard, MAX_SPARE_BYTES, Scheduler};
use crate::Error;

struct Unencoded {
    number: u64,
    batch: OutputBatch,
    /// The shard that each of its runs of rows came from, which gets the buffer back.
    shards: Vec<usize>,
}

#[derive(Default)]
pub(super) struct WriteStage {
    to_encode: VecDeque<Unencoded>,
    encoded: BTreeMap<u64, OutputBatch>,
    /// It is absent while a thread is writing.
    writer: Option<Writer>,
    batches_submitted: u64,
    batches_written: u64,
    /// How many rows, or versions of a changelog, have been submitted.
    items: u64,
    spare_batches: Vec<OutputBatch>,
    pub spare_rows: BufferPool<Vec<Row>>,
}

impl WriteStage {
    pub fn new(writer: Writer) -> Self {
        Self { writer: Some(writer), ..Self::default() }
    }

    /// Drops the writer, which removes an unfinished file.
    pub fn discard_writer(&mut self) {
        self.writer = None;
    }

    pub fn under_way(&self) -> u64 {
        self.batches_submitted - self.batches_written
    }

    /// Queues some output. Each run of rows is paired with the number of its shard.
    pub fn submit(&mut self, runs: Vec<(usize, Vec<Row>)>, outcomes: Vec<Outcome>) {
        let (shards, runs): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
        if runs.is_empty() && outcomes.is_empty() {
            return;
        }
        self.items += (runs.iter().map(Vec::len).sum::<usize>() + outcomes.len()) as u64;
        let mut batch = self.spare_batches.pop().unwrap_or_default();
        batch.runs = runs;
        batch.outcomes = outcomes;
        self.to_encode.push_back(Unencoded { number: self.batches_submitted, batch, shards });
        self.batches_submitted += 1;
    }
}

impl Scheduler {
    pub(super) fn encode<'a>(&'a self, mut tasks: Guard<'a>) -> Attempt<'a> {
        let Some(Unencoded { number, mut batch, shards }) = tasks.write_stage.to_encode.pop_front() else {
            return Err(tasks);
        };
        drop(tasks);
        let emptied = self.encoder.encode(&mut batch);
        let mut tasks = self.lock();
        for (shard, run) in shards.into_iter().zip(emptied) {
            if run.capacity() * size_of::<Row>() <= MAX_SPARE_BYTES
                && tasks.write_stage.spare_rows.len() < 2 * self.max_in_flight as usize
            {
                tasks.write_stage.spare_rows.put(shard, run);
            }
        }
        tasks.write_stage.encoded.insert(number, batch);
        Ok(tasks)
    }

    pub(super) fn write<'a>(&'a self, mut tasks: Guard<'a>) -> Attempt<'a> {
        let write_stage = &mut tasks.write_stage;
        let Some(mut writer) =
            write_stage.writer.take_if(|_| write_stage.encoded.contains_key(&write_stage.batches_written))
        else {
            return Err(tasks);
        };
        let mut batch = write_stage.encoded.remove(&write_stage.batches_written).unwrap_or_default();
        drop(tasks);
        let result = writer.write(&batch);
        batch.clear(MAX_SPARE_BYTES);
        let mut tasks = self.lock();
        tasks.write_stage.batches_written += 1;
        tasks.write_stage.spare_batches.push(batch);
        match result {
            Ok(()) => tasks.write_stage.writer = Some(writer),
            Err(error) => tasks.failure = Some(error),
        }
        Ok(tasks)
    }

    /// Writes all that was submitted, and hands over the writer, with the number of rows or versions.
    pub fn drain(&self) -> Result<(Writer, u64), Error> {
        let mut tasks = self.lock();
        while tasks.failure.is_none() && tasks.write_stage.under_way() > 0 {
            tasks = match self.write(tasks).or_else(|tasks| self.encode(tasks)) {
                Ok(tasks) => {
                    self.notify_sleepers(&tasks);
                    tasks
                }
                Err(tasks) => self.sleep(tasks),
            };
        }
        tasks.check()?;
        let writer = tasks.write_stage.writer.take().ok_or_else(|| Error::new("internal", "the output is closed"))?;
        Ok((writer, tasks.write_stage.items))
    }
}

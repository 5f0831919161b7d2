//! Encoding and writing.

use std::collections::{BTreeMap, VecDeque};

use retide_core::{Outcome, Row};
use retide_formats::internal::{Load, Writer};

use super::spares::Spares;
use super::{Board, Guard, MAX_SPARE_BYTES, Turn};
use crate::Error;

#[derive(Default)]
pub(super) struct Outlet {
    to_encode: VecDeque<(u64, Load, Vec<usize>)>,
    encoded: BTreeMap<u64, Load>,
    /// Absent while a thread is writing.
    pub writer: Option<Writer>,
    loads_submitted: u64,
    loads_written: u64,
    /// The rows, or versions of a changelog, in all loads so far.
    items: u64,
    spare_loads: Vec<Load>,
    pub spare_rows: Spares<Vec<Row>>,
}

impl Outlet {
    pub fn new(writer: Writer) -> Self {
        Self { writer: Some(writer), ..Self::default() }
    }

    pub fn under_way(&self) -> u64 {
        self.loads_submitted - self.loads_written
    }

    /// Each run comes with its shard.
    pub fn submit(&mut self, runs: Vec<(usize, Vec<Row>)>, outcomes: Vec<Outcome>) {
        let (shards, runs): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
        if runs.is_empty() && outcomes.is_empty() {
            return;
        }
        self.items += (runs.iter().map(Vec::len).sum::<usize>() + outcomes.len()) as u64;
        let mut load = self.spare_loads.pop().unwrap_or_default();
        (load.runs, load.outcomes) = (runs, outcomes);
        self.to_encode.push_back((self.loads_submitted, load, shards));
        self.loads_submitted += 1;
    }
}

impl Board {
    pub(super) fn encode<'a>(&'a self, mut tasks: Guard<'a>) -> Turn<'a> {
        let Some((number, mut load, shards)) = tasks.outlet.to_encode.pop_front() else { return Err(tasks) };
        drop(tasks);
        let emptied = self.encoder.encode(&mut load);
        let mut tasks = self.lock();
        for (shard, run) in shards.into_iter().zip(emptied) {
            if run.capacity() * size_of::<Row>() <= MAX_SPARE_BYTES
                && tasks.outlet.spare_rows.len() < 2 * self.in_flight as usize
            {
                tasks.outlet.spare_rows.put(shard, run);
            }
        }
        tasks.outlet.encoded.insert(number, load);
        Ok(tasks)
    }

    pub(super) fn write<'a>(&'a self, mut tasks: Guard<'a>) -> Turn<'a> {
        let outlet = &mut tasks.outlet;
        let Some(mut writer) = outlet.writer.take_if(|_| outlet.encoded.contains_key(&outlet.loads_written)) else {
            return Err(tasks);
        };
        let mut load = outlet.encoded.remove(&outlet.loads_written).unwrap_or_default();
        drop(tasks);
        let result = writer.write(&load);
        load.clear(MAX_SPARE_BYTES);
        let mut tasks = self.lock();
        tasks.outlet.loads_written += 1;
        tasks.outlet.spare_loads.push(load);
        match result {
            Ok(()) => tasks.outlet.writer = Some(writer),
            Err(error) => tasks.failure = Some(error),
        }
        Ok(tasks)
    }

    /// Writes all that was submitted, and hands over the writer, with the number of rows or versions.
    pub fn drain(&self) -> Result<(Writer, u64), Error> {
        let mut tasks = self.lock();
        while tasks.failure.is_none() && tasks.outlet.under_way() > 0 {
            let turn = self.write(tasks).or_else(|tasks| self.encode(tasks));
            tasks = turn.inspect(|tasks| self.announce(tasks)).unwrap_or_else(|tasks| self.sleep(tasks));
        }
        tasks.failure.clone().map_or(Ok(()), Err)?;
        let writer = tasks.outlet.writer.take().ok_or_else(|| Error::new("internal", "the output is closed"))?;
        Ok((writer, tasks.outlet.items))
    }
}

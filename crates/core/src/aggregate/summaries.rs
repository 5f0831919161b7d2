//! An arena of summaries: the state of every aggregate over some events, in a numbered slot.

use serde::{Deserialize, Serialize};

use super::builtin::{Distinct, Edge, Percentile, Spread};
use super::column::{Column, States, sampled};
use super::stats::{Stat, Stats};
use super::times::{TimeExtreme, TimeSpan};
use super::{Agg, Function, Sample, Tally};
use crate::batch::{Batch, Input};
use crate::event_slots::EventSlots;
use crate::occupancy::Occupancy;
use crate::prefetch::prefetch_at;
use crate::row::Values;
use crate::spilled::SpilledEvent;
use crate::{Decimal, Time, Value};

/// The summaries and single events that together make up a row.
#[derive(Default)]
pub(crate) struct Parts {
    pub summaries: Vec<u32>,
    pub events: Vec<u32>,
}

impl Parts {
    #[inline]
    pub fn clear(&mut self) {
        self.summaries.clear();
        self.events.clear();
    }
}

#[derive(Clone, Copy)]
struct Extent {
    count: u64,
    /// The time of the last event. Only a session without ids, and a slice, need it.
    last: Time,
}

const ZERO: Value = Value::Number(Decimal::ZERO);
const NO_EVENTS: Extent = Extent { count: 0, last: Time::MIN };

/// A summary as a snapshot stores it. Any change to this type, or to [`Stats`], is a new format.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredSummary {
    pub count: u64,
    pub last: Time,
    stats: Vec<Stats>,
    columns: Vec<Vec<u8>>,
}

enum Output {
    Count,
    Stat(usize, Stat),
    Column(usize),
    /// The value comes from the key's samples, and not from a summary.
    LookBack,
}

pub(crate) struct Summaries {
    inputs: Vec<Input>,
    /// The positions in `columns` of the aggregates whose states grow with their events.
    holistic_columns: Vec<usize>,
    empty_tally: Tally,
    reads_ids: bool,
    outputs: Vec<Output>,
    /// The inputs that have [`Stats`]. Each slot has this many, side by side.
    stat_inputs: Vec<usize>,
    extents: Vec<Extent>,
    stats: Vec<Stats>,
    /// The states of the other aggregates, each paired with the input that it reads, if it reads one.
    columns: Vec<(Option<usize>, Box<dyn Column>)>,
    free: Vec<u32>,
}

fn position_or_push<T>(items: &mut Vec<T>, is_it: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> usize {
    items.iter().position(is_it).unwrap_or_else(|| {
        items.push(new());
        items.len() - 1
    })
}

impl Summaries {
    /// `per` is the unit of time, in ticks.
    pub fn new(aggregates: &[Agg], per: u64) -> Self {
        let (mut inputs, mut stat_inputs, mut columns) = (Vec::<Input>::new(), Vec::new(), Vec::new());
        let mut holistic_columns = Vec::new();
        let mut empty_tally = Tally::default();
        let mut plan = |agg: &Agg| {
            let Some(field) = agg.field() else {
                let span = match agg.function {
                    Function::Duration => TimeSpan::Duration { per },
                    Function::LastTime => TimeSpan::Last,
                    _ => return Output::Count,
                };
                columns.push((None, States::built_in(span)));
                return Output::Column(columns.len() - 1);
            };
            let new_input = || Input { field: field.to_owned(), numeric: false };
            let input = position_or_push(&mut inputs, |input| input.field == field, new_input);
            inputs[input].numeric |= agg.is_numeric();
            let mut stat = |stat| Output::Stat(position_or_push(&mut stat_inputs, |&at| at == input, || input), stat);
            let column = match &agg.function {
                Function::Count => return stat(Stat::Count),
                Function::Sum => return stat(Stat::Sum),
                Function::Min => return stat(Stat::Min),
                Function::Max => return stat(Stat::Max),
                Function::Avg => return stat(Stat::Avg),
                Function::Variance => States::built_in(Spread { root: false }),
                Function::Stddev => States::built_in(Spread { root: true }),
                Function::First => States::built_in(Edge { last: false }),
                Function::Last => States::built_in(Edge { last: true }),
                Function::Distinct => States::built_in(Distinct),
                Function::Median => States::built_in(Percentile { percent: 50.into() }),
                Function::Percentile(percent) => States::built_in(Percentile { percent: *percent }),
                Function::Earliest => States::built_in(TimeExtreme { is_latest: false }),
                Function::Latest => States::built_in(TimeExtreme { is_latest: true }),
                Function::Custom { column, .. } => column(),
                Function::LookBack(_) => return Output::LookBack,
                Function::Duration | Function::LastTime | Function::Derived(..) | Function::Version => {
                    unreachable!("no engine has {agg} of a field")
                }
            };
            if matches!(agg.function, Function::Distinct | Function::Median | Function::Percentile(_)) {
                holistic_columns.push(columns.len());
                empty_tally.cover(&agg.function, input, columns.len());
            }
            columns.push((Some(input), column));
            Output::Column(columns.len() - 1)
        };
        let outputs = aggregates.iter().map(&mut plan).collect();
        let any = |test: fn(&Function) -> bool| aggregates.iter().any(|agg| test(&agg.function));
        Self {
            inputs,
            holistic_columns,
            empty_tally,
            reads_ids: any(|f| matches!(f, Function::First | Function::Last | Function::Custom { .. })),
            outputs,
            stat_inputs,
            extents: Vec::new(),
            stats: Vec::new(),
            columns,
            free: Vec::new(),
        }
    }

    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// Whether some aggregate's state grows with its events, so that caching it would only multiply memory.
    #[inline]
    pub fn is_holistic(&self) -> bool {
        !self.holistic_columns.is_empty()
    }

    /// A tally of no events, for all the holistic aggregates.
    pub fn empty_tally(&self) -> Tally {
        self.empty_tally.clone()
    }

    /// Adds the events of `parts`, none of which may be a cache, to a tally.
    pub fn add_to_tally(&self, tally: &mut Tally, parts: &Parts, events: &EventSlots) {
        for &slot in &parts.summaries {
            tally.add_summary(|column| self.columns[column].1.state(slot as usize));
        }
        for &slot in &parts.events {
            tally.add(events.values(slot));
        }
    }

    /// Whether the summary of some aggregate looks at the ids of events.
    pub fn reads_ids(&self) -> bool {
        self.reads_ids
    }

    #[inline]
    pub fn occupancy(&self) -> Occupancy {
        Occupancy::of(self.extents.len(), &self.free)
    }

    #[inline]
    fn stats_mut(&mut self, slot: u32) -> &mut [Stats] {
        let width = self.stat_inputs.len();
        &mut self.stats[slot as usize * width..][..width]
    }

    /// A slot that holds no events.
    #[inline]
    pub fn allocate(&mut self) -> u32 {
        if let Some(slot) = self.free.pop() {
            self.extents[slot as usize] = NO_EVENTS;
            self.stats_mut(slot).fill(Stats::EMPTY);
            return slot;
        }
        let slot = self.extents.len();
        self.extents.push(NO_EVENTS);
        self.stats.extend(self.stat_inputs.iter().map(|_| Stats::EMPTY));
        self.columns.iter_mut().for_each(|(_, column)| column.clear(slot));
        slot as u32
    }

    #[inline]
    pub fn release(&mut self, slot: u32) {
        self.columns.iter_mut().for_each(|(_, column)| column.clear(slot as usize));
        self.free.push(slot);
    }

    #[inline(always)]
    pub fn prefetch(&self, slot: u32) {
        prefetch_at(&self.extents, slot as usize);
        let first = slot as usize * self.stat_inputs.len();
        prefetch_at(&self.stats, first);
        for nth in 1..self.stat_inputs.len() {
            prefetch_at(&self.stats, first + nth);
        }
    }

    /// Prefetches the slots that the next so many allocations will take.
    #[inline(always)]
    pub fn prefetch_allocations(&self, slots: usize) {
        for &slot in self.free.iter().rev().take(slots) {
            self.prefetch(slot);
        }
    }

    #[inline]
    pub fn count(&self, slot: u32) -> u64 {
        self.extents[slot as usize].count
    }

    #[inline]
    pub fn last(&self, slot: u32) -> Time {
        self.extents[slot as usize].last
    }

    #[inline(always)]
    pub fn add(&mut self, slot: u32, time: Time, values: &[Value], id: &str, arrival: u64) {
        let extent = &mut self.extents[slot as usize];
        *extent = Extent { count: extent.count + 1, last: extent.last.max(time) };
        let first = slot as usize * self.stat_inputs.len();
        for (i, &input) in self.stat_inputs.iter().enumerate() {
            self.stats[first + i].add(&values[input]);
        }
        for (input, column) in &mut self.columns {
            if let Some(value) = sampled(values, *input) {
                column.add(slot as usize, Sample { value, time, id, arrival });
            }
        }
    }

    /// Takes events out of a summary that has them. For each, it returns false if some aggregate may still show it, as
    /// a minimum does. The summary then gives the right row only together with that event.
    pub fn subtract(&mut self, slot: u32, events: &[&SpilledEvent]) -> Vec<bool> {
        self.extents[slot as usize].count -= events.len() as u64;
        let mut are_columns_exact = true;
        for (input, column) in &mut self.columns {
            let mut samples = Vec::new();
            for SpilledEvent { time, values, id } in events {
                samples.extend(sampled(values, *input).map(|value| Sample { value, time: *time, id, arrival: 0 }));
            }
            are_columns_exact &= samples.is_empty() || column.subtract(slot as usize, &samples);
        }
        let stats = &mut self.stats[slot as usize * self.stat_inputs.len()..];
        let mut are_exact = Vec::new();
        for SpilledEvent { values, .. } in events {
            let are_stats_exact = self.outputs.iter().all(|output| match *output {
                Output::Stat(nth, stat) => !stats[nth].may_depend_on(stat, &values[self.stat_inputs[nth]]),
                Output::Count | Output::Column(_) | Output::LookBack => true,
            });
            for (stats, &input) in stats.iter_mut().zip(&self.stat_inputs) {
                stats.subtract(&values[input]);
            }
            are_exact.push(are_columns_exact && are_stats_exact);
        }
        are_exact
    }

    pub fn has_only_stats(&self) -> bool {
        self.columns.is_empty()
    }

    /// Adds records of `batch` to summaries that have only stats, and returns their highest time. Each item of
    /// `records` is a record's index and a summary's slot.
    #[inline(never)]
    pub fn add_all(&mut self, batch: &Batch, records: &[(u32, u32)]) -> Time {
        debug_assert!(records.is_empty() || self.has_only_stats());
        let extents = &mut self.extents[..];
        let mut highest = Time::MIN;
        for &(index, slot) in records {
            let time = batch.records[index as usize].time;
            let extent = &mut extents[slot as usize];
            *extent = Extent { count: extent.count + 1, last: extent.last.max(time) };
            highest = highest.max(time);
        }
        let stats_per_slot = self.stat_inputs.len();
        let values_per_record = self.inputs.len();
        for (nth, &input) in self.stat_inputs.iter().enumerate() {
            let stats = self.stats.get_mut(nth..).unwrap_or_default();
            let values = batch.values.get(input..).unwrap_or_default();
            for &(index, slot) in records {
                stats[slot as usize * stats_per_slot].add(&values[index as usize * values_per_record]);
            }
        }
        highest
    }

    /// Merges two slots, and gives the one that remains: the larger, so that merging stays cheap.
    pub fn merge(&mut self, a: u32, b: u32) -> u32 {
        let (into, from) = if self.count(a) >= self.count(b) { (a, b) } else { (b, a) };
        self.extents[into as usize] =
            Extent { count: self.count(a) + self.count(b), last: self.last(a).max(self.last(b)) };
        for i in 0..self.stat_inputs.len() {
            let other = self.stats_mut(from)[i];
            self.stats_mut(into)[i].merge(&other);
        }
        self.columns.iter_mut().for_each(|(_, column)| column.absorb(into as usize, from as usize));
        self.free.push(from);
        into
    }

    #[inline]
    pub fn total_count(&self, parts: &Parts) -> u64 {
        parts.summaries.iter().map(|&slot| self.count(slot)).sum::<u64>() + parts.events.len() as u64
    }

    #[inline(always)]
    fn total_stats(&self, nth: usize, parts: &Parts, events: &EventSlots) -> Stats {
        let mut all = parts.summaries.iter().map(|&slot| &self.stats[slot as usize * self.stat_inputs.len() + nth]);
        let mut total = *all.next().unwrap_or(&Stats::EMPTY);
        for stats in all {
            total.merge(stats);
        }
        for &slot in &parts.events {
            total.add(&events.values(slot)[self.stat_inputs[nth]]);
        }
        total
    }

    /// Makes `slot` a cache of `parts`. A cache is their summary, except that its holistic states stay empty.
    pub fn rebuild(&mut self, slot: u32, parts: &Parts, events: &EventSlots) {
        self.extents[slot as usize].count = self.total_count(parts);
        for nth in 0..self.stat_inputs.len() {
            self.stats_mut(slot)[nth] = self.total_stats(nth, parts, events);
        }
        for (nth, (input, column)) in self.columns.iter_mut().enumerate() {
            if !self.holistic_columns.contains(&nth) {
                column.rebuild(slot as usize, parts, events, *input);
            }
        }
    }

    /// Fills in the values of the row that `parts`, with `count` events, make up.
    ///
    /// If any part is a cache, the holistic values must come from the row's `tally`.
    #[inline(always)]
    pub fn finish(
        &self,
        parts: &Parts,
        count: u64,
        events: &EventSlots,
        mut tally: Option<&mut Tally>,
        values: &mut Values,
    ) {
        if self.outputs.len() > values.len() {
            values.resize(self.outputs.len(), ZERO);
        }
        values.truncate(self.outputs.len());
        let mut held = (usize::MAX, Stats::EMPTY);
        for (output, value) in self.outputs.iter().zip(values) {
            match *output {
                Output::Count => value.set_number(count.into()),
                Output::Stat(nth, stat) => {
                    if held.0 != nth {
                        held = (nth, self.total_stats(nth, parts, events));
                    }
                    match held.1.plain(stat) {
                        Some(number) => value.set_number(number),
                        None => *value = held.1.finish(stat),
                    }
                }
                Output::Column(nth) => {
                    let (input, column) = &self.columns[nth];
                    let tallied = tally.as_mut().and_then(|tally| tally.value_of(nth));
                    *value = tallied.unwrap_or_else(|| column.finish(parts, events, *input));
                }
                Output::LookBack => {}
            }
        }
    }

    pub fn save(&self, slot: u32) -> postcard::Result<StoredSummary> {
        let width = self.stat_inputs.len();
        Ok(StoredSummary {
            count: self.count(slot),
            last: self.last(slot),
            stats: self.stats[slot as usize * width..][..width].to_vec(),
            columns: self.columns.iter().map(|(_, column)| column.save(slot as usize)).collect::<Result<_, _>>()?,
        })
    }

    /// Puts a stored summary into a new slot. `None` if it is not a summary of these aggregates.
    pub fn load(&mut self, stored: &StoredSummary) -> Option<u32> {
        let fits = (stored.stats.len(), stored.columns.len()) == (self.stat_inputs.len(), self.columns.len());
        if !fits || stored.count == 0 || stored.stats.iter().any(|stats| stats.count > stored.count) {
            return None;
        }
        let slot = self.allocate();
        self.extents[slot as usize] = Extent { count: stored.count, last: stored.last };
        self.stats_mut(slot).copy_from_slice(&stored.stats);
        for ((_, column), bytes) in self.columns.iter_mut().zip(&stored.columns) {
            column.load(slot as usize, bytes).ok()?;
        }
        Some(slot)
    }
}

//! The samples of every key, for the aggregates that look back across the start of their window.
//!
//! They are kept apart from the timelines, since their summaries cannot be merged in any order: a late sample changes
//! the span of the one before it. Forgetting leaves each key its last sample. `spilled_samples` bounds their memory.

use std::ops::Range;

use super::keys::Keys;
use crate::aggregate::{LookBack, Outline, Reading, Series};
use crate::batch::Input;
use crate::spilled::SpilledEvent;
use crate::{Config, Time, Value};

pub(super) struct Samples {
    /// The inputs that have a series. It is empty unless some aggregate looks back.
    inputs: Vec<usize>,
    outputs: Vec<SeriesOutput>,
    /// For each key's slot, one series for each of `inputs`.
    series: Vec<Series>,
    count: usize,
    per: u64,
    hold: u64,
    chunk_samples: usize,
}

struct SeriesOutput {
    /// Its position among a row's values.
    position: usize,
    /// Which of a key's series it reads.
    series: usize,
    function: LookBack,
}

impl Samples {
    pub fn new(config: &Config, all_inputs: &[Input]) -> Self {
        let mut inputs = Vec::new();
        let mut outputs = Vec::new();
        for (position, agg) in config.aggregates.iter().enumerate() {
            let input = all_inputs.iter().position(|input| Some(&*input.field) == agg.field());
            let Some((function, input)) = agg.look_back().zip(input) else { continue };
            let series = inputs.iter().position(|known| *known == input).unwrap_or(inputs.len());
            if series == inputs.len() {
                inputs.push(input);
            }
            outputs.push(SeriesOutput { position, series, function });
        }
        outputs.sort_by_key(|output| output.series);
        Self {
            inputs,
            outputs,
            series: Vec::new(),
            count: 0,
            per: config.settings.per(),
            hold: config.settings.hold.unwrap_or(u64::MAX),
            chunk_samples: config.tuning.chunk_samples,
        }
    }

    /// Whether any aggregate looks back.
    #[inline(always)]
    pub fn are_kept(&self) -> bool {
        !self.inputs.is_empty()
    }

    /// How many samples it holds.
    pub fn count(&self) -> usize {
        self.count
    }

    /// How many series each key has.
    pub fn width(&self) -> usize {
        self.inputs.len()
    }

    fn positions(&self, key: u32) -> Range<usize> {
        key as usize * self.width()..(key as usize + 1) * self.width()
    }

    /// The series of a key. There may be none, if it has never had a sample.
    pub fn of(&self, key: u32) -> &[Series] {
        self.series.get(self.positions(key)).unwrap_or_default()
    }

    /// Prefetches where the next samples of some keys go. The second pass reads what the first asked for.
    #[inline(never)]
    pub fn prefetch_ends(&self, keys: impl Iterator<Item = u32> + Clone) {
        for series in keys.clone().flat_map(|key| self.of(key)) {
            series.prefetch();
        }
        for series in keys.flat_map(|key| self.of(key)) {
            series.prefetch_end();
        }
    }

    /// Adds a sample to one of a key's series.
    #[inline]
    pub fn insert(&mut self, keys: &mut Keys, key: u32, series: usize, reading: Reading<'_>) {
        let max_samples = self.chunk_samples;
        self.series_to_grow(keys, key, series).insert(reading, max_samples);
        self.count += 1;
    }

    /// Appends spilled samples to one of a key's series.
    pub fn push_spilled(&mut self, keys: &mut Keys, key: u32, series: usize, outline: Outline) {
        self.series_to_grow(keys, key, series).push_spilled(outline);
        self.count += 2;
    }

    #[inline]
    fn series_to_grow(&mut self, keys: &mut Keys, key: u32, series: usize) -> &mut Series {
        let positions = self.positions(key);
        if self.series.len() < positions.end {
            self.series.resize_with(positions.end, Series::default);
        }
        keys[key].has_samples = true;
        &mut self.series[positions.start + series]
    }

    #[inline(never)]
    pub fn add_event(&mut self, keys: &mut Keys, key: u32, time: Time, values: &[Value], id: &str) {
        for series in 0..self.width() {
            if let Some(value) = values[self.inputs[series]].as_number() {
                self.insert(keys, key, series, Reading { time, id, value });
            }
        }
    }

    #[inline(never)]
    pub fn remove_event(&mut self, keys: &mut Keys, key: u32, time: Time, id: &str) {
        let positions = self.positions(key);
        for series in self.series.get_mut(positions).unwrap_or_default() {
            self.count -= usize::from(series.remove(time, id));
        }
        keys[key].has_samples = !self.of(key).iter().all(Series::is_empty);
    }

    /// Frees a key's samples before `time`, all but the last of each series.
    #[inline(never)]
    pub fn forget_before(&mut self, key: u32, time: Time) {
        let positions = self.positions(key);
        for series in self.series.get_mut(positions).unwrap_or_default() {
            self.count -= series.forget_before(time);
        }
    }

    /// See [`Series::spill`].
    pub fn spill(&mut self, key: u32, from: Time, mut window_end: impl FnMut(Time) -> Time) {
        let positions = self.positions(key);
        for series in self.series.get_mut(positions).unwrap_or_default() {
            self.count -= series.held_samples();
            series.spill(from, self.hold, self.chunk_samples, &mut window_end);
            self.count += series.held_samples();
        }
    }

    /// Holds a key's spilled samples over exactly these times again. `events` are all its events there, in order.
    /// It returns false if they are not those that were spilled.
    pub fn load(&mut self, key: u32, times: &Range<Time>, events: &[SpilledEvent]) -> bool {
        let positions = self.positions(key);
        for (series, &input) in self.series.get_mut(positions).unwrap_or_default().iter_mut().zip(&self.inputs) {
            let Some(outline) = series.spilled_at(times.start).filter(|outline| outline.times() == *times) else {
                continue;
            };
            let mut readings = Vec::new();
            for SpilledEvent { time, values, id } in events {
                readings.extend(values[input].as_number().map(|value| Reading { time: *time, id, value }));
            }
            let bounds = readings.first().zip(readings.last()).map(|(first, last)| first.time..last.time + 1);
            if readings.len() as u64 != outline.samples || bounds.as_ref() != Some(times) {
                return false;
            }
            series.load(&readings, self.chunk_samples);
            self.count = self.count + readings.len() - 2;
        }
        true
    }

    /// The latest time whose row a change to the key's samples at `time` can alter.
    pub fn reach(&self, key: u32, time: Time) -> Time {
        let next_times = self.of(key).iter().map(|series| series.next_time_after(time).unwrap_or(Time::MAX));
        next_times.max().unwrap_or(Time::MAX)
    }

    /// Fills in the values of a key's row that come from its samples.
    #[inline(never)]
    pub fn finish(&self, key: u32, times: Range<Time>, values: &mut [Value]) {
        for outputs in self.outputs.chunk_by(|a, b| a.series == b.series) {
            let series = self.of(key).get(outputs[0].series);
            let (totals, level) = series.map(|series| series.measure(times.clone(), self.hold)).unwrap_or_default();
            for output in outputs {
                values[output.position] = output.function.finish(&totals, level, self.per);
            }
        }
    }
}

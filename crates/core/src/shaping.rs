//! Shapes rows for output: it adds rows for empty windows, appends running totals, and keeps to a range of time.
//!
//! An empty window's `integral` and `twa` need the level that the key's last row left, which that row's own values do
//! not show. So the engine computes that too, as **hidden** aggregates after the visible ones.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use num_bigint::BigInt;

use crate::aggregate::{Level, LookBack, Totals};
use crate::sum::{scaled_of, scaled_value};
use crate::window::{Grid, Shape};
use crate::{Agg, Config, Decimal, Error, Key, Period, Phase, Row, RowId, Time, Value};

/// A longer run of empty windows is most likely due to one wrong time.
const MAX_EMPTY_WINDOWS: u32 = 100_000;

/// How rows are shaped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shaping {
    /// Whether empty windows get rows.
    pub fill: bool,
    /// The size of the windows at whose boundaries running totals start again.
    pub running: Option<Period>,
    /// Only the rows that end after this time are wanted.
    pub from: Option<Time>,
    /// Only the rows that start before this time are wanted.
    pub to: Option<Time>,
}

impl Shaping {
    /// The aggregates of shaped rows, given the visible ones of the engine.
    pub fn aggregates(&self, visible: &[Agg]) -> Vec<Agg> {
        let totalled = visible.iter().filter(|agg| self.running.is_some() && agg.is_additive());
        visible.iter().cloned().chain(totalled.map(|agg| agg.derived("running"))).collect()
    }
}

impl Config {
    /// Adds the hidden aggregates that hand each row's levels on to the empty windows after it.
    #[doc(hidden)]
    #[must_use]
    pub fn with_carried_levels(mut self) -> Self {
        let needing = self.aggregates.iter().filter(|agg| agg.needs_level());
        let fields: BTreeSet<String> = needing.filter_map(|agg| agg.field().map(Into::into)).collect();
        for field in fields {
            self.aggregates.push(Agg::looking_back(LookBack::Level, &field));
            if self.settings.hold.is_some() {
                self.aggregates.push(Agg::looking_back(LookBack::LevelUntil, &field));
            }
        }
        self
    }

    /// Adds a hidden aggregate for the time of a row's last event. With a schedule, no row's bounds show how far the
    /// windows of other keys must be filled.
    #[doc(hidden)]
    #[must_use]
    pub fn with_last_time(mut self) -> Self {
        self.aggregates.push(Agg::last_time());
        self
    }
}

/// What is known of a key from its rows so far.
#[derive(Default)]
struct KeyProgress {
    /// Its own windows, if a schedule names it.
    grid: Option<Box<Grid>>,
    /// The next window that may be empty.
    next: Range<Time>,
    empty_in_a_row: u32,
    /// The hidden values of its last row.
    hidden: Vec<Value>,
    /// The period that the running totals are of, and those totals, scaled as decimals are.
    running_period: Range<Time>,
    running_totals: Vec<BigInt>,
}

/// The hidden values that a row has had, oldest first. Each is paired with the horizon at which it took effect, and is
/// `None` while the row did not exist.
type LevelHistory = Vec<(Time, Option<Vec<Value>>)>;

/// The history of each row of one key, by the row's end.
#[derive(Default)]
struct CarriedLevels(BTreeMap<Time, LevelHistory>);

impl CarriedLevels {
    /// The values that were carried into an empty window when it became final, or are now if it is live.
    fn for_window(&self, window: &Range<Time>) -> &[Value] {
        let mut earlier_rows = self.0.range(..=window.start).rev();
        let found = earlier_rows
            .find_map(|(_, values)| values.iter().rfind(|(horizon, _)| *horizon < window.end)?.1.as_deref());
        found.unwrap_or_default()
    }
}

/// Takes an engine's rows in the order `(end, key, start)`, and gives shaped rows in the same order.
pub struct RowShaper {
    shaping: Shaping,
    config: Config,
    /// How many of the config's aggregates are visible.
    visible: usize,
    /// The job's windows, if they are filled.
    grid: Option<Grid>,
    running_grid: Option<Grid>,
    watermark: Time,
    /// Some key has an event at this time or later.
    latest: Time,
    waiting: VecDeque<Row>,
    has_ended: bool,
    keys: BTreeMap<Key, KeyProgress>,
    /// The end and the key of each key's next window that may be empty.
    due: BTreeSet<(Time, Key)>,
    /// For the keys that have adjustments which their rows do not show.
    adjusted: BTreeMap<Key, CarriedLevels>,
}

impl RowShaper {
    /// A shaper for the rows of a config, all of which are final.
    pub fn new(config: &Config, shaping: Shaping) -> Result<Self, Error> {
        let shape = Shape::new(&config.settings.window)?;
        let grid = match &shape {
            Shape::Session(_) if shaping.fill => {
                return Err(Error::config("sessions cannot be filled, since there is no session without events"));
            }
            Shape::Grid(grid) if shaping.running.is_some() && grid.overlap() != Some(1) => {
                return Err(Error::config("running totals of sliding windows would count each event several times"));
            }
            Shape::Grid(grid) if shaping.fill => Some(grid.clone()),
            _ => None,
        };
        if shaping.running.is_some() && !config.aggregates.iter().any(Agg::is_additive) {
            return Err(Error::config("running totals need a count, a sum, an integral or an increase to add up"));
        }
        let running_grid = shaping.running.map(|size| Grid::new(size, size, &config.settings.window)).transpose()?;
        Ok(Self {
            shaping,
            visible: config.aggregates.iter().filter(|agg| !agg.is_hidden()).count(),
            config: config.clone(),
            grid,
            running_grid,
            watermark: Time::MAX,
            latest: Time::MIN,
            waiting: VecDeque::new(),
            has_ended: false,
            keys: BTreeMap::new(),
            due: BTreeSet::new(),
            adjusted: BTreeMap::new(),
        })
    }

    /// For a table: sets the watermark, which decides the phase of empty windows.
    pub fn set_watermark(&mut self, watermark: Option<Time>) {
        self.watermark = watermark.unwrap_or(Time::MIN);
    }

    /// Takes note that some key has an event at this time or later.
    pub fn observe(&mut self, time: Time) {
        self.latest = self.latest.max(time);
    }

    /// Makes a key known, so that its windows in the wanted range are filled even if it has no row.
    pub fn add_key(&mut self, key: &Key) {
        if self.keys.contains_key(key) {
            return;
        }
        let grid = self.grid.as_ref().and_then(|default| self.config.schedule.grid_of(key, default));
        self.keys.insert(key.clone(), KeyProgress { grid: grid.map(Box::new), ..KeyProgress::default() });
        if let Some(from) = self.shaping.from {
            self.fill_after(key, from);
        }
    }

    /// Takes an adjustment that the rows will not show, with the watermark before its commit. They must all come in
    /// order, and before any row. An empty window that was not final by then carries the level that it left.
    pub fn add_adjustment(&mut self, id: &RowId, after: Option<&Row>, watermark: Option<Time>) {
        if self.shaping.to.is_some_and(|to| id.start >= to) {
            return;
        }
        let horizon = watermark.unwrap_or(Time::MIN).saturating_sub_unsigned(self.config.settings.lateness);
        let hidden = after.and_then(|row| Some(row.values.get(self.visible..)?.to_vec()));
        self.adjusted.entry(id.key.clone()).or_default().0.entry(id.end).or_default().push((horizon, hidden));
        // The adjustment may have made the key's only row.
        if !self.keys.contains_key(&id.key) {
            self.add_key(&id.key);
            if self.shaping.from.is_none() {
                self.fill_after(&id.key, horizon.max(id.end));
            }
        }
    }

    /// Takes the next row.
    pub fn push(&mut self, row: Row) {
        let last_time = self.config.aggregates.last().filter(|agg| agg.is_last_time());
        let last_time = last_time.and_then(|_| row.values.last()?.as_number()?.to_i64());
        self.observe(last_time.unwrap_or(row.start));
        if self.shaping.to.is_some_and(|to| row.start >= to) {
            return;
        }
        if self.shaping.fill || self.shaping.running.is_some() {
            self.add_key(&row.key);
        }
        self.waiting.push_back(row);
    }

    /// Says that no more rows will come.
    pub fn end(&mut self) {
        self.has_ended = true;
    }

    /// Whether it has been told that no more rows will come.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Up to `limit` shaped rows. There are none if the next depends on rows that have yet to come.
    pub fn take(&mut self, limit: usize) -> Result<Vec<Row>, Error> {
        let mut rows = Vec::new();
        while rows.len() < limit {
            let Some(mut row) = self.next_row()? else { break };
            row.values.truncate(self.visible);
            self.append_running_totals(&mut row);
            self.fill_after(&row.key, row.end);
            if self.shaping.from.is_none_or(|from| row.end > from) {
                rows.push(row);
            }
        }
        Ok(rows)
    }

    /// The next row, which may be that of an empty window, if it is known yet.
    fn next_row(&mut self) -> Result<Option<Row>, Error> {
        // A key that has yet to show up would have empty windows from the start of the range.
        let Shaping { fill, from, to, .. } = self.shaping;
        let awaits_keys = |end: Time| fill && from.is_some_and(|from| end > from);
        loop {
            let front = self.waiting.front().map(|row| (row.end, &row.key));
            if !self.has_ended && front.is_none_or(|(end, _)| awaits_keys(end)) {
                return Ok(None);
            }
            let first_due = self.due.first().filter(|(end, key)| front.is_none_or(|front| (*end, key) < front));
            let Some((_, key)) = first_due else { return Ok(self.next_waiting_row()) };
            let start = self.keys[key].next.start;
            if to.map_or(start <= self.latest, |to| start < to) {
                return self.empty_row(key.clone()).map(Some);
            }
            if !self.has_ended && to.is_none() {
                // A row that has yet to come may have a later event.
                return Ok(None);
            }
            self.due.pop_first();
        }
    }

    fn next_waiting_row(&mut self) -> Option<Row> {
        let row = self.waiting.pop_front()?;
        if let Some(progress) = self.keys.get_mut(&row.key) {
            progress.empty_in_a_row = 0;
            progress.hidden = row.values[self.visible..].to_vec();
            if let Some(levels) = self.adjusted.get_mut(&row.key) {
                levels.0.entry(row.end).or_default().insert(0, (Time::MIN, Some(progress.hidden.clone())));
            }
        }
        Some(row)
    }

    /// The row of a key's next window, which is empty.
    fn empty_row(&mut self, key: Key) -> Result<Row, Error> {
        let progress = self.keys.get_mut(&key).expect("only a known key is due");
        progress.empty_in_a_row += 1;
        if progress.empty_in_a_row > MAX_EMPTY_WINDOWS {
            let remedy = "look for a wrong time, or use longer windows or a shorter range";
            let message = format!("the key {key:?} has more than 100,000 empty windows in a row; {remedy}");
            return Err(Error::new("too-many-windows", message));
        }
        let Range { start, end } = progress.next;
        let levels = self.adjusted.get(&key).map_or(&progress.hidden[..], |levels| levels.for_window(&progress.next));
        let (visible, hidden) = self.config.aggregates.split_at(self.visible);
        let value_of = |agg: &Agg| match agg.look_back() {
            Some(function) => {
                let carried = |wanted: LookBack| {
                    let is_it = |other: &Agg| other.look_back() == Some(wanted) && other.field() == agg.field();
                    levels.get(hidden.iter().position(is_it)?)?.as_number()
                };
                let mut totals = Totals::default();
                if let Some(value) = carried(LookBack::Level) {
                    let until = carried(LookBack::LevelUntil).and_then(Decimal::to_i64).unwrap_or(Time::MAX);
                    totals.hold(Level { value, until }, start..end);
                }
                function.finish(&totals, None, self.config.settings.per())
            }
            None if agg.is_count() || agg.is_additive() => 0.into(),
            None => Value::Null,
        };
        let values: Vec<Value> = visible.iter().map(value_of).collect();
        Ok(Row::new(RowId { key, start, end }, self.phase_of_empty(end), values))
    }

    /// Makes the key's first window that ends after `time` the next that may be empty.
    fn fill_after(&mut self, key: &Key, mut time: Time) {
        let (Some(default), Some(progress)) = (&self.grid, self.keys.get_mut(key)) else { return };
        let grid = progress.grid.as_deref().unwrap_or(default);
        let (first_time, last_time) = grid.times().into_inner();
        if let Some(from) = self.shaping.from.map(|from| from.clamp(first_time, last_time)) {
            // Empty windows before the wanted range matter only to the running totals of its first row.
            let running_start = |running: &Grid| period_of(running, grid.start(grid.first_unended(from))).start;
            time = time.max(self.running_grid.as_ref().map_or(from, running_start));
        }
        self.due.remove(&(progress.next.end, key.clone()));
        if time <= last_time {
            let index = grid.first_unended(time.max(first_time));
            progress.next = grid.start(index)..grid.end(index);
            self.due.insert((progress.next.end, key.clone()));
        }
    }

    fn append_running_totals(&mut self, row: &mut Row) {
        let (Some(running), Some(progress)) = (&self.running_grid, self.keys.get_mut(&row.key)) else { return };
        if !progress.running_period.contains(&row.start) {
            progress.running_period = period_of(running, row.start);
            progress.running_totals.clear();
        }
        let additive = self.config.aggregates[..self.visible].iter().enumerate().filter(|(_, agg)| agg.is_additive());
        progress.running_totals.resize(additive.clone().count(), BigInt::ZERO);
        for ((position, _), total) in additive.zip(&mut progress.running_totals) {
            *total += scaled_of(&row.values[position]);
            row.values.push(scaled_value(total));
        }
    }

    fn phase_of_empty(&self, end: Time) -> Phase {
        if self.watermark == Time::MAX || end <= self.watermark.saturating_sub_unsigned(self.config.settings.lateness) {
            Phase::Final
        } else if end <= self.watermark {
            Phase::Closing
        } else {
            Phase::Open
        }
    }
}

/// The window of a tumbling grid that holds `time`, or the nearest one that can be computed.
fn period_of(grid: &Grid, time: Time) -> Range<Time> {
    let index = grid.last_started(time.clamp(*grid.times().start(), *grid.times().end()));
    grid.start(index)..grid.end(index)
}

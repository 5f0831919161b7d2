//! Schedules, which give keys tumbling windows of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::SignedDuration;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::timetable::Timetable;
use super::{DAY, FIRST_CIVIL, Grid, LAST_CIVIL, Period, Window, Zone};
use crate::{Error, Key, Time};

/// Windows shorter than a day need a list of all their zone's clock changes, which takes about half a megabyte.
const MAX_CLOCKS: usize = 256;

/// From one time on, the windows of the keys that start with some parts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScheduleLine {
    /// A whole key, or its first parts.
    pub key: Key,
    /// When the first window starts.
    pub from: Time,
    /// The size of the windows.
    pub every: Period,
    /// The zone of their boundaries.
    pub zone: Zone,
    /// The local time that boundaries are counted from. It is what the clock shows at `from`, unless a clock change
    /// skips it.
    pub anchor: i64,
}

/// Tells apart the lines whose windows are shorter than a day: by their zone, their size, and the shift of their
/// boundaries.
type ClockId = (String, i64, i64);

impl ScheduleLine {
    /// A line that starts at an instant.
    pub fn at_instant(key: Key, from: Time, every: Period, zone: Zone) -> Self {
        Self { key, from, every, anchor: from.saturating_add(zone.offset_at(from)), zone }
    }

    /// A line that starts when the clock of its zone first reaches the time `local`.
    pub fn at_local_time(key: Key, local: i64, every: Period, zone: Zone) -> Self {
        Self { key, from: zone.first_reaching(local), every, anchor: local, zone }
    }

    fn identity(&self) -> (&Key, Time) {
        (&self.key, self.from)
    }

    fn clock_id(&self) -> Option<ClockId> {
        match self.every {
            Period::Ticks(size @ 1..DAY) if !self.zone.is_fixed() => {
                Some((self.zone.name().into(), size, self.anchor.rem_euclid(size)))
            }
            _ => None,
        }
    }

    /// Its windows. `clocks` are those that are slow to make, and have been made already.
    fn grid(&self, clocks: &BTreeMap<ClockId, Grid>) -> Result<Grid, Error> {
        let out_of_range = || Error::config("it starts at a time so extreme that its windows would overflow");
        let mut window = Window::tumbling(self.every);
        if matches!(self.every, Period::Ticks(_)) && self.zone.is_fixed() {
            window = window.offset(self.from);
        } else if (FIRST_CIVIL..=LAST_CIVIL).contains(&self.anchor) {
            let days = SignedDuration::from_hours(self.anchor.div_euclid(DAY) * 24);
            let date = Date::constant(1970, 1, 1).saturating_add(days);
            window = window.zone(self.zone.clone()).anchor(date.year(), date.month(), date.day());
            window = window.offset(self.anchor.rem_euclid(DAY));
        } else {
            return Err(out_of_range());
        }
        let grid = match self.clock_id().and_then(|id| clocks.get(&id)) {
            Some(clock) => clock.clone(),
            None => Grid::new(self.every, self.every, &window.0)?,
        };
        if !Timetable::TIMES.contains(&self.from) || !grid.times().contains(&self.from) {
            return Err(out_of_range());
        }
        Ok(grid)
    }
}

/// Some [lines](ScheduleLine). Clones are cheap.
///
/// A key's next line cuts the running window short. A line for more parts of a key takes over from those for fewer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "StoredSchedule", into = "StoredSchedule")]
pub struct Schedule(Arc<Lines>);

#[derive(Debug, Default)]
struct Lines {
    /// Sorted by key and then by start, with no two alike in both.
    sorted: Vec<ScheduleLine>,
    /// The numbers of parts that their keys have.
    key_lengths: BTreeSet<usize>,
    clocks: BTreeMap<ClockId, Grid>,
}

impl Schedule {
    /// Checks some lines. An error comes with the index of the line that is at fault.
    pub fn new(lines: Vec<ScheduleLine>) -> Result<Self, (usize, Error)> {
        let mut clocks = BTreeMap::new();
        for (index, line) in lines.iter().enumerate() {
            let grid = line.grid(&clocks).map_err(|error| (index, error))?;
            clocks.extend(line.clock_id().map(|id| (id, grid)));
            if clocks.len() > MAX_CLOCKS {
                let cause = format!(
                    "a schedule may have {MAX_CLOCKS} kinds of windows that are shorter than a day and in a named zone; \
                     give the others a fixed offset as their zone, such as +01:00"
                );
                return Err((index, Error::config(cause)));
            }
        }
        let mut numbered: Vec<(usize, ScheduleLine)> = lines.into_iter().enumerate().collect();
        numbered.sort_by(|(_, a), (_, b)| a.identity().cmp(&b.identity()));
        numbered.dedup_by(|(_, later), (_, earlier)| later == earlier);
        if let Some([_, (index, _)]) = numbered.array_windows().find(|[(_, a), (_, b)]| a.identity() == b.identity()) {
            let cause = "an earlier line has the same key and start, but other windows; remove one of them";
            return Err((*index, Error::config(cause)));
        }
        let sorted: Vec<ScheduleLine> = numbered.into_iter().map(|(_, line)| line).collect();
        let key_lengths = sorted.iter().map(|line| line.key.parts().count()).collect();
        Ok(Self(Arc::new(Lines { sorted, key_lengths, clocks })))
    }

    /// Its lines, by key and then by start.
    pub fn lines(&self) -> &[ScheduleLine] {
        &self.0.sorted
    }

    /// Whether it has no line.
    pub fn is_empty(&self) -> bool {
        self.lines().is_empty()
    }

    fn line_like(&self, other: &ScheduleLine) -> Option<&ScheduleLine> {
        let index = self.lines().binary_search_by(|line| line.identity().cmp(&other.identity())).ok()?;
        self.lines().get(index)
    }

    /// Its lines that `current` does not have as they are.
    pub fn without(&self, current: &Self) -> Result<Self, Error> {
        let is_new = |line: &&ScheduleLine| current.line_like(line) != Some(line);
        Self::new(self.lines().iter().filter(is_new).cloned().collect()).map_err(|(_, error)| error)
    }

    /// Its lines but for those of some keys.
    pub fn without_keys(&self, is_dropped: &dyn Fn(&Key) -> bool) -> Result<Self, Error> {
        let kept = self.lines().iter().filter(|line| !is_dropped(&line.key));
        Self::new(kept.cloned().collect()).map_err(|(_, error)| error)
    }

    /// This schedule with the lines of `changes`, each of which replaces any line with the same key and start.
    pub fn with(&self, changes: &Self) -> Result<Self, Error> {
        if self.is_empty() {
            return Ok(changes.clone());
        }
        let kept = self.lines().iter().filter(|line| changes.line_like(line).is_none());
        let mut sorted: Vec<ScheduleLine> = kept.chain(changes.lines()).cloned().collect();
        let mut clocks = self.0.clocks.clone();
        clocks.extend(changes.0.clocks.clone());
        if clocks.len() > MAX_CLOCKS {
            // Some of them may be those of lines that were replaced.
            return Self::new(sorted).map_err(|(_, error)| error);
        }
        // Every line has been checked, and this sort only merges the two runs.
        sorted.sort_by(|a, b| a.identity().cmp(&b.identity()));
        let key_lengths = &self.0.key_lengths | &changes.0.key_lengths;
        Ok(Self(Arc::new(Lines { sorted, key_lengths, clocks })))
    }

    /// The lines that apply to a key, in the order of their starts.
    fn lines_of(&self, key: &Key) -> Vec<&ScheduleLine> {
        let mut lines: Vec<&ScheduleLine> = Vec::new();
        for &length in &self.0.key_lengths {
            let prefix = Key::tuple(key.parts().take(length));
            let first = self.lines().partition_point(|line| line.key < prefix);
            let mut own = self.lines()[first..].iter().take_while(|line| line.key == prefix).peekable();
            if let Some(first) = own.peek() {
                lines.retain(|line| line.from < first.from);
            }
            lines.extend(own);
        }
        lines
    }

    /// Whether some line applies to a key.
    pub fn covers(&self, key: &Key) -> bool {
        !self.lines_of(key).is_empty()
    }

    /// The windows of a key that some line applies to. Before its first line, they are those of `default`.
    pub(crate) fn grid_of(&self, key: &Key, default: &Grid) -> Option<Grid> {
        let lines = self.lines_of(key);
        if lines.is_empty() {
            return None;
        }
        let grid_of_line = |line: &ScheduleLine| line.grid(&self.0.clocks).expect("every line has been checked");
        let stages = lines.into_iter().map(|line| (line.from, grid_of_line(line)));
        Some(Grid::Scheduled(Timetable::new(default, stages)))
    }
}

/// A schedule as snapshots and a table's log store it. Any change to these types is a new format.
#[derive(Serialize, Deserialize)]
struct StoredSchedule {
    zones: Vec<Zone>,
    lines: Vec<StoredLine>,
}

#[derive(Serialize, Deserialize)]
struct StoredLine {
    /// The key's encoding.
    key: String,
    from: Time,
    every: Period,
    /// An index into the schedule's zones.
    zone: usize,
    /// The anchor minus `from`.
    anchor_offset: i64,
}

impl From<Schedule> for StoredSchedule {
    fn from(schedule: Schedule) -> Self {
        let mut zones = Vec::new();
        let mut lines = Vec::new();
        // Lines that were added at different times may have different editions of one zone's rules.
        let mut indexes: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for line in schedule.lines() {
            let editions = indexes.entry(line.zone.name()).or_default();
            let known = editions.iter().copied().find(|&index| line.zone.has_rules_of(&zones[index]));
            let zone = known.unwrap_or_else(|| {
                editions.push(zones.len());
                zones.push(line.zone.clone());
                zones.len() - 1
            });
            let anchor_offset = line.anchor.wrapping_sub(line.from);
            lines.push(StoredLine {
                key: line.key.encoded().into(),
                from: line.from,
                every: line.every,
                zone,
                anchor_offset,
            });
        }
        Self { zones, lines }
    }
}

impl TryFrom<StoredSchedule> for Schedule {
    type Error = Error;

    fn try_from(StoredSchedule { zones, lines }: StoredSchedule) -> Result<Self, Error> {
        let line = |StoredLine { key, from, every, zone, anchor_offset }| {
            let anchor = from.wrapping_add(anchor_offset);
            Some(ScheduleLine { key: Key::decode(&key)?, from, every, zone: zones.get(zone)?.clone(), anchor })
        };
        let lines = lines.into_iter().map(line).collect::<Option<_>>();
        Self::new(lines.ok_or_else(|| Error::config("a line of the schedule is malformed"))?)
            .map_err(|(_, error)| error)
    }
}

//! Transactions, phases and forgetting.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Line, METERS, Windows, aggregates, series};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// Empty for none.
    pub id: String,
    pub key: Vec<String>,
    pub time: i64,
    /// The field `v`, scaled by 10^18.
    pub value: Option<i128>,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub id: String,
    pub put: Option<Event>,
    pub revision: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub key: Vec<String>,
    pub start: i64,
    pub end: i64,
    pub phase: &'static str,
    pub values: Vec<String>,
    pub members: Vec<String>,
}

/// Before and after.
pub type Delta = (Option<Row>, Option<Row>);

#[derive(Clone, Debug)]
enum Id {
    Live { event: Event, revision: Option<i64> },
    Removed { date: i64, revision: Option<i64> },
    Sealed { date: i64 },
}

#[derive(Clone, Debug)]
pub struct Model {
    pub windows: Windows,
    pub aggregates: Vec<&'static str>,
    pub lateness: i64,
    pub remember: Option<i64>,
    pub trigger: Option<usize>,
    pub members: bool,
    pub per: i64,
    pub hold: Option<i64>,
    /// For how long the events of a final row can still change.
    pub adjust: i64,
    /// Each final row, as it was when it became final.
    closed: Vec<Row>,
    pub watermark: Option<i64>,
    highest: Option<i64>,
    ids: BTreeMap<String, Id>,
    /// Events that are sealed or have no id, in the order they came.
    fixed: Vec<Event>,
}

impl Model {
    pub fn new(windows: Windows, aggregates: Vec<&'static str>) -> Self {
        let (lateness, remember, trigger, members, hold, watermark, highest, ids, fixed) = Default::default();
        let (adjust, closed) = Default::default();
        Self {
            windows,
            aggregates,
            lateness,
            remember,
            trigger,
            members,
            per: 1,
            hold,
            adjust,
            closed,
            watermark,
            highest,
            ids,
            fixed,
        }
    }

    pub fn live_events(&self) -> impl Iterator<Item = &Event> {
        self.ids.values().filter_map(|id| if let Id::Live { event, .. } = id { Some(event) } else { None })
    }

    /// Every event that stands, sealed or not.
    pub(crate) fn events(&self) -> impl Iterator<Item = &Event> {
        self.fixed.iter().chain(self.live_events())
    }

    fn groups(&self) -> crate::windows::Groups<'_> {
        self.windows.group(self.events())
    }

    /// The windows that have been final for at least `ticks`, with their events.
    fn final_groups(&self, ticks: i64) -> crate::windows::Groups<'_> {
        self.groups().into_iter().filter(|((.., end), _)| self.is_final(end + ticks)).collect()
    }

    /// The live rows, and the final ones as they were when they became final, by identity.
    pub fn rows_as_closed(&self) -> Vec<Row> {
        if self.adjust == 0 {
            return self.rows();
        }
        let mut rows = self.closed.clone();
        rows.extend(self.rows().into_iter().filter(|row| !self.is_final(row.end)));
        rows.sort_by_key(|row| (row.key.clone(), row.start, row.end));
        rows
    }

    /// Adds or replaces lines of the schedule, unless that would alter a final row. It says whether it did.
    pub fn reschedule(&mut self, changes: &[Line]) -> bool {
        let mut next = self.clone();
        let Windows::Scheduled { lines, .. } = &mut next.windows else { panic!("these windows have no schedule") };
        lines.retain(|line| !changes.iter().any(|change| (&change.key, change.from) == (&line.key, line.from)));
        lines.extend_from_slice(changes);
        let keeps_bounds = |row: &Row| next.windows.containing(&row.key, row.start) == [(row.start, row.end)];
        let is_accepted = next.final_groups(0) == self.final_groups(0) && self.closed.iter().all(keeps_bounds);
        if is_accepted {
            *self = next;
        }
        is_accepted
    }

    pub fn is_final(&self, end: i64) -> bool {
        self.watermark.is_some_and(|watermark| watermark >= end + self.lateness)
    }

    /// Every row there has ever been that still stands, as its events give it now, by identity.
    pub fn rows(&self) -> Vec<Row> {
        self.groups().into_iter().map(|((key, start, end), events)| self.row(key, start, end, &events)).collect()
    }

    pub(crate) fn row(&self, key: Vec<String>, start: i64, end: i64, events: &[&Event]) -> Row {
        let closing = self.watermark >= Some(end) || self.trigger.is_some_and(|count| events.len() >= count);
        let mut members: Vec<String> = events.iter().filter(|_| self.members).map(|event| event.id.clone()).collect();
        members.sort();
        let phase = [(self.is_final(end), "final"), (closing, "closing")]
            .iter()
            .find(|(is, _)| *is)
            .map_or("open", |(_, name)| name);
        let compute = |name: &&str| {
            if !METERS.contains(name) {
                return aggregates::compute(name, events);
            }
            let mut of_key: Vec<&Event> = self.events().filter(|event| event.key == key).collect();
            of_key.sort_by_key(|event| (event.time, &event.id));
            series::compute(name, self, &of_key, start..end)
        };
        Row { values: self.aggregates.iter().map(compute).collect(), key, start, end, phase, members }
    }

    fn date(&self) -> i64 {
        self.watermark.max(self.highest).unwrap_or(i64::MIN)
    }

    fn lapse(&mut self) {
        let (Some(watermark), Some(remember)) = (self.watermark, self.remember) else { return };
        self.ids.retain(|_, id| match id {
            Id::Live { .. } => true,
            Id::Removed { date, .. } | Id::Sealed { date } => watermark < *date + remember,
        });
    }

    /// What became of each change, or every reason that the transaction could be refused for.
    pub fn transact(&mut self, changes: &[Change]) -> Result<Vec<&'static str>, BTreeSet<&'static str>> {
        let verdicts: Vec<_> = changes.iter().map(|change| self.verdict(change)).collect();
        let faults: BTreeSet<_> = verdicts.iter().filter_map(|verdict| verdict.err()).collect();
        if !faults.is_empty() {
            return Err(faults);
        }
        let verdicts: Vec<&str> = verdicts.into_iter().flatten().collect();
        let applied = changes.iter().zip(&verdicts).filter(|(_, verdict)| **verdict == "applied");
        let puts: Vec<&Event> = applied.filter_map(|(change, _)| change.put.as_ref()).collect();
        if puts.iter().any(|event| self.is_forgotten(event)) {
            return Err(["forgotten"].into());
        }
        let mut next = self.clone();
        next.highest = puts.iter().map(|event| event.time).max().max(self.highest);
        for (change, _) in changes.iter().zip(&verdicts).filter(|(_, verdict)| **verdict != "stale") {
            next.write(change);
        }
        if self.final_groups(self.adjust) != next.final_groups(self.adjust) {
            return Err(["final"].into());
        }
        next.lapse();
        *self = next;
        Ok(verdicts)
    }

    fn verdict(&self, change: &Change) -> Result<&'static str, &'static str> {
        let both = |held: &Option<i64>| change.revision.zip(*held);
        match (self.ids.get(&change.id), &change.put) {
            (Some(Id::Sealed { .. }), _) => Err("sealed"),
            (None, None) if change.revision.is_none() => Err("unknown-id"),
            (None, None) => Ok("unchanged"),
            (Some(Id::Live { revision, .. } | Id::Removed { revision, .. }), _)
                if both(revision).is_some_and(|(new, held)| new < held) =>
            {
                Ok("stale")
            }
            (Some(Id::Removed { revision, .. }), Some(_)) if both(revision).is_some_and(|(new, held)| new == held) => {
                Ok("stale")
            }
            (Some(Id::Removed { .. }), None) => Ok("unchanged"),
            (Some(Id::Live { event, .. }), Some(put)) if event == put => Ok("unchanged"),
            _ => Ok("applied"),
        }
    }

    fn write(&mut self, change: &Change) {
        let held = match self.ids.get(&change.id) {
            Some(Id::Live { revision, .. } | Id::Removed { revision, .. }) => *revision,
            _ => None,
        };
        let revision = change.revision.or(held);
        match (&change.put, self.ids.get(&change.id)) {
            (Some(event), _) if event.id.is_empty() => self.fixed.push(event.clone()),
            (Some(event), _) => drop(self.ids.insert(change.id.clone(), Id::Live { event: event.clone(), revision })),
            (None, Some(Id::Removed { .. })) if revision == held => {}
            (None, _) => drop(self.ids.insert(change.id.clone(), Id::Removed { date: self.date(), revision })),
        }
    }

    fn is_forgotten(&self, put: &Event) -> bool {
        let (Windows::Session { .. }, Some(watermark), Some(remember)) = (&self.windows, self.watermark, self.remember)
        else {
            return false;
        };
        let holds_it = |(key, start, end): &(Vec<String>, i64, i64)| {
            *key == put.key && (*start..*end).contains(&put.time) && !self.is_final(*end)
        };
        put.time < watermark - self.lateness - remember && !self.groups().keys().any(holds_it)
    }

    /// Whether the id has a live event that is in no final row.
    pub fn is_correctable(&self, id: &str) -> bool {
        let Some(Id::Live { event, .. }) = self.ids.get(id) else { return false };
        let holds_it = |events: &[&Event]| events.iter().any(|member| std::ptr::eq(*member, event));
        !self.groups().iter().any(|((.., end), events)| self.is_final(*end) && holds_it(events))
    }

    pub fn advance(&mut self, to: i64, forget: bool) {
        let previous = self.watermark.replace(to);
        if self.adjust > 0 {
            let was_live = |row: &Row| previous < Some(row.end + self.lateness);
            let closing: Vec<Row> =
                self.rows().into_iter().filter(|row| self.is_final(row.end) && was_live(row)).collect();
            self.closed.extend(closing);
        }
        if forget {
            let unsettled = self.groups().into_iter().filter(|((.., end), _)| !self.is_final(end + self.adjust));
            let unsettled: BTreeSet<String> =
                unsettled.flat_map(|(_, events)| events).map(|event| event.id.clone()).collect();
            let settled: Vec<Event> =
                self.live_events().filter(|event| !unsettled.contains(&event.id)).cloned().collect();
            for event in settled {
                self.ids.insert(event.id.clone(), Id::Sealed { date: self.date() });
                self.fixed.push(event);
            }
        }
        self.lapse();
    }
}

/// The difference between two lists of rows: the deletes, then the upserts, each by identity.
pub fn deltas(before: &[Row], after: &[Row]) -> Vec<Delta> {
    let twin = |rows: &[Row], of: &Row| {
        rows.iter().find(|row| (&row.key, row.start, row.end) == (&of.key, of.start, of.end)).cloned()
    };
    let deletes = before.iter().filter(|row| twin(after, row).is_none()).map(|row| (Some(row.clone()), None));
    let upserts = after.iter().map(|row| (twin(before, row), Some(row.clone())));
    deletes.chain(upserts.filter(|(before, after)| before != after)).collect()
}

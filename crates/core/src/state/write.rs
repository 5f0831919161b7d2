//! Makes changes that were judged safe, and reports their deltas.

use std::ops::Range;

use super::events::Stored;
use super::ids::Standing;
use super::judge::{Plan, Touch};
use super::recents::Recent;
use super::timeline::{Entry, Holds};
use super::{Edit, Effect, Frontier, State};
use crate::window::{Cell, Shape};
use crate::{Delta, Reason, Refusal, Row, Text, Time, Value};

impl State {
    /// Applies a transaction, whole or not at all. Its ids must differ. Deltas are appended, not netted.
    pub fn transact(&mut self, edits: &[Edit<'_>], deltas: Option<&mut Vec<Delta>>) -> Result<Vec<Effect>, Refusal> {
        let plan = |edit: &Edit<'_>| self.plan(edit).map_err(|refusal| refusal.of(edit.id));
        let plans = edits.iter().map(plan).collect::<Result<Vec<Plan>, _>>()?;
        let mut touches = Vec::with_capacity(edits.len() + 1);
        edits.iter().zip(&plans).for_each(|(edit, plan)| self.touches(edit, plan, &mut touches));
        self.judge(&mut touches)?;
        let removed = touches.iter().filter(|touch| touch.removed.is_some()).count();
        if !self.has_room((touches.len() - removed) as u64, removed as u64) {
            return Err(Reason::Capacity.into());
        }

        let mut deltas = deltas;
        if let Some(deltas) = &mut deltas {
            self.rows_near(&touches, |row| deltas.push(Delta { before: Some(row), after: None }));
        }
        // Marks are dated by the state after the whole transaction, whatever the order within it.
        let times = touches.iter().filter(|touch| touch.removed.is_none()).map(|touch| touch.time);
        self.highest = times.fold(self.highest, Time::max);
        edits.iter().zip(&plans).for_each(|(edit, plan)| self.write(edit, plan));
        self.lapse();
        if let Some(deltas) = deltas {
            self.rows_near(&touches, |row| deltas.push(Delta { before: None, after: Some(row) }));
        }
        Ok(plans.iter().map(|plan| plan.effect).collect())
    }

    /// [`Self::transact`] for one edit and no deltas, which in the usual case allocates nothing.
    #[inline]
    pub fn apply(&mut self, edit: &Edit<'_>) -> Result<Effect, Refusal> {
        let plan = self.plan(edit)?;
        let is_safe = || {
            self.is_clear(edit, &plan) && self.has_room(edit.put.is_some().into(), plan.displaced().is_some().into())
        };
        if plan.effect == Effect::Applied && !is_safe() {
            return self.transact(&[*edit], None).map(|effects| effects[0]);
        }
        self.write(edit, &plan);
        if edit.put.is_none() {
            self.lapse();
        }
        Ok(plan.effect)
    }

    fn rows_near(&mut self, touches: &[Touch<'_>], mut each: impl FnMut(Row)) {
        let mut spans = Vec::with_capacity(2);
        for touches in touches.chunk_by(|a, b| a.key == b.key) {
            let Some(key) = self.find_key(&touches[0].key) else { continue };
            touches.iter().for_each(|touch| self.spans_near(key, touch.time, &mut spans));
        }
        spans.sort_unstable();
        spans.dedup();
        self.each_row(spans, &mut each);
    }

    fn write(&mut self, edit: &Edit<'_>, plan: &Plan) {
        if let (Holds::Summaries, Some(put)) = (self.holds, &edit.put) {
            let key = self.keys.find_or_insert(put.key);
            return self.append((key, put.key.hash), put.time, put.values, edit.id);
        }
        let held = plan.known.and_then(|(record, _)| self.ids.revision(record));
        let revision = edit.revision.or(held);
        let record = match (plan.effect, &edit.put, plan.known) {
            (Effect::Stale, ..) => return,
            (Effect::Unchanged, Some(_), Some((record, _))) => record,
            // A repeated removal does not prolong the mark.
            (Effect::Unchanged, None, Some(_)) if revision == held => return,
            (_, put, known) => {
                if let Some(slot) = plan.displaced() {
                    self.take_event(slot);
                }
                let standing = put.map_or(Standing::Removed, |_| Standing::Live(self.events.next_slot()));
                let record = self.ids.set(edit.digest, known, standing, self.mark_date());
                if let Some(put) = put {
                    let key = self.keys.find_or_insert(put.key);
                    self.add_event(key, put.time, (put.values, put.fields), edit.id, record);
                }
                record
            }
        };
        self.ids.set_revision(record, revision);
    }

    #[inline(always)]
    pub(super) fn add_event(
        &mut self,
        key: u32,
        time: Time,
        content: (&[Value], &[(Text, Value)]),
        id: &str,
        record: u32,
    ) {
        let slot = self.events.next_slot();
        self.events.insert(Stored { time, key, record }, content.0, id, content.1);
        self.keys[key].timeline.insert(Entry { time, slot }, self.walk_gap);
        self.keys[key].listed = None;
        self.live += 1;
        self.highest = self.highest.max(time);
        let least_end = match &self.shape {
            Shape::Session(session) => session.reach(time),
            Shape::Grid(_) => self.cell(time).first_end,
        };
        self.arm_both(key, least_end);
    }

    fn take_event(&mut self, slot: u32) {
        let Stored { time, key, .. } = self.events.remove(slot);
        self.keys[key].timeline.remove(Entry { time, slot }, self.walk_gap, &mut self.summaries);
        self.keys[key].listed = None;
        self.live -= 1;
        if self.keys[key].timeline.first().is_none() {
            self.drop_if_idle(key);
        } else if self.walk_gap > 0 {
            // What came before it may now be a session of its own.
            self.arm_both(key, time + 1);
        }
    }

    #[inline(always)]
    fn cell(&mut self, time: Time) -> Cell {
        let [newer, older] = &self.recent_cells;
        let cell = if newer.contains(time) { *newer } else { *older };
        match &self.shape {
            Shape::Grid(grid) if !cell.contains(time) => {
                self.recent_cells = [grid.cell(time), *newer];
                self.recent_cells[0]
            }
            _ => cell,
        }
    }

    /// Adds an event to its pane or session, in an append-only state.
    #[inline(never)]
    pub(super) fn append(&mut self, (key, hash): (u32, u64), time: Time, values: &[Value], id: &str) {
        let summary = self.summary_for(key, time);
        self.summaries.add(summary, time, values, id, self.arrivals);
        self.arrivals += 1;
        self.live += 1;
        self.highest = self.highest.max(time);
        if !self.keeps_recents {
            return;
        }
        let (from, until) = match (&self.shape, self.keys[key].timeline.last()) {
            (Shape::Grid(_), _) => {
                let cell = self.cell(time);
                (cell.from, cell.until)
            }
            (Shape::Session(session), Some(last)) if last.slot == summary => {
                (last.time, session.reach(self.summaries.last(summary)))
            }
            // An earlier session could grow into the next.
            (Shape::Session(_), _) => return,
        };
        *self.recents.at(hash) = Recent { head: self.keys[key].key.head(), key, summary, from, until };
    }

    #[inline(always)]
    fn pane_for(&mut self, key: u32, time: Time) -> u32 {
        let cell = self.cell(time);
        let timeline = &mut self.keys[key].timeline;
        if let Some(pane) = timeline.floor(cell.from).filter(|pane| pane.time == cell.from) {
            if self.caches {
                timeline.invalidate(pane);
            }
            return pane.slot;
        }
        let slot = self.summaries.allocate();
        timeline.insert(Entry { time: cell.from, slot }, 0);
        self.arm_both(key, cell.first_end);
        slot
    }

    #[inline(always)]
    fn summary_for(&mut self, key: u32, time: Time) -> u32 {
        let Shape::Session(session) = &self.shape else { return self.pane_for(key, time) };
        let timeline = &self.keys[key].timeline;
        let reach = session.reach(time);
        let within = self.entry_reaching(session, timeline, time);
        let is_last = timeline.last().is_none_or(|last| last.time <= time);
        let ahead = if is_last { None } else { timeline.ceiling(time + 1).filter(|entry| entry.time < reach) };
        if let (Some(within), None) = (within, ahead) {
            // A session that was closing may be open again.
            if self.tracks_closing() {
                self.arm_both(key, reach);
            }
            return within.slot;
        }
        self.reshape_sessions(key, time..reach, within, ahead)
    }

    /// Starts a session for an event that reaches over `times`, or moves the start of the one `ahead` back to it.
    fn reshape_sessions(&mut self, key: u32, times: Range<Time>, within: Option<Entry>, ahead: Option<Entry>) -> u32 {
        let (time, reach) = (times.start, times.end);
        let timeline = &mut self.keys[key].timeline;
        within.iter().chain(&ahead).for_each(|entry| timeline.remove(*entry, 0, &mut self.summaries));
        let entry = match (within, ahead) {
            (Some(within), Some(ahead)) => Entry { slot: self.summaries.unite(within.slot, ahead.slot), ..within },
            (_, Some(ahead)) => Entry { time, ..ahead },
            _ => Entry { time, slot: self.summaries.allocate() },
        };
        timeline.insert(entry, 0);
        if ahead.is_none() {
            self.arm_both(key, reach);
        }
        entry.slot
    }

    /// Notes that `key` may have a row that ends at `end` or later.
    #[inline(always)]
    pub(super) fn arm_both(&mut self, key: u32, end: Time) {
        self.arm(Frontier::Final, key, end.max(self.horizon.saturating_add(1)));
        if self.tracks_closing() {
            self.arm(Frontier::Closing, key, end.max(self.watermark.saturating_add(1)));
        }
    }
}

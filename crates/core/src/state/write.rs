//! Makes the changes that passed validation, and reports their deltas.

use std::ops::Range;

use super::State;
use super::ids::IdState;
use super::pane_cache::CachedPane;
use super::rows::Span;
use super::timeline::{Entry, Holds};
use super::validate::{Plan, Touch};
use crate::edit::{Edit, Effect};
use crate::event_slots::StoredEvent;
use crate::window::Shape;
use crate::{Delta, Reason, Refusal, Text, Time, Value};

/// An event whose key and id have their slots already.
#[derive(Clone, Copy)]
pub(super) struct NewEvent<'a> {
    pub time: Time,
    pub values: &'a [Value],
    pub fields: &'a [(Text, Value)],
    pub id: &'a str,
}

impl State {
    /// Applies a transaction, whole or not at all. Its ids must all differ.
    ///
    /// It appends a delete for each nearby row as it was, and an insert for each as it is. The caller nets them.
    /// While after-images are [deferred](Self::defer_after_images), it appends only each row's first delete.
    pub fn transact(
        &mut self,
        edits: &[Edit<'_>],
        mut deltas: Option<&mut Vec<Delta>>,
    ) -> Result<Vec<Effect>, Refusal> {
        let mut plans = Vec::with_capacity(edits.len());
        let mut touches = Vec::with_capacity(edits.len() + 1);
        for edit in edits {
            let plan = self.plan(edit).map_err(|refusal| refusal.of(edit.id))?;
            self.push_touches(edit, &plan, &mut touches);
            plans.push(plan);
        }
        self.validate(&mut touches)?;
        let removed = touches.iter().filter(|touch| touch.removed.is_some()).count();
        if !self.has_room((touches.len() - removed) as u64, removed as u64) {
            return Err(Reason::Capacity.into());
        }

        let may_adjust = self.config.settings.adjust.is_some();
        let needs_rows = deltas.is_some() || may_adjust;
        let reaches = if needs_rows { self.reaches(&touches) } else { Vec::new() };
        let mut spans = if needs_rows { self.spans_touched(&touches, &reaches) } else { Vec::new() };
        if may_adjust {
            self.begin_adjustments(&mut spans);
        }
        if let Some(deltas) = &mut deltas {
            if let Some(pending) = &mut self.pending_rows {
                // A pending row needs no before-image. It becomes pending again below, unless its bounds change.
                spans.retain(|&(key, span)| !pending.remove(key, span));
            }
            self.each_row(spans, &mut |row| deltas.push(Delta { before: Some(row), after: None }));
        }
        // Tombstones are dated by the state after the whole transaction, whatever the order within it.
        for touch in touches.iter().filter(|touch| touch.removed.is_none()) {
            self.progress.observe(touch.time);
        }
        for (edit, plan) in edits.iter().zip(&plans) {
            self.write(edit, plan);
        }
        self.expire_tombstones();
        let mut spans = if needs_rows { self.spans_touched(&touches, &reaches) } else { Vec::new() };
        if may_adjust {
            self.note_adjusted_rows(&mut spans);
        }
        if let Some(deltas) = deltas {
            if let Some(pending) = &mut self.pending_rows {
                for (key, span) in spans {
                    pending.insert(key, span);
                }
            } else {
                self.each_row(spans, &mut |row| deltas.push(Delta { before: None, after: Some(row) }));
            }
        }
        Ok(plans.iter().map(|plan| plan.effect).collect())
    }

    /// [`Self::transact`] for one edit and no deltas. It allocates nothing if the edit is on time.
    #[inline]
    pub fn apply(&mut self, edit: &Edit<'_>) -> Result<Effect, Refusal> {
        let plan = self.plan(edit)?;
        if plan.effect == Effect::Applied {
            let added = u64::from(edit.put.is_some());
            let removed = u64::from(plan.displaced().is_some());
            if !self.is_on_time(edit, &plan) || !self.has_room(added, removed) {
                return self.transact(&[*edit], None).map(|effects| effects[0]);
            }
        }
        self.write(edit, &plan);
        if edit.put.is_none() {
            self.expire_tombstones();
        }
        Ok(plan.effect)
    }

    /// Takes note of the time of an event that was written once, and has since been erased.
    pub fn observe_erased(&mut self, time: Time) {
        if self.windows.is_valid_time(time) {
            self.progress.observe(time);
        }
    }

    /// For each touch, the latest time whose rows it can change. It is empty unless an aggregate looks back.
    ///
    /// The rows that get after-images must be those that got before-images, so this is found once, before the change.
    /// That misses nothing: a new sample only shortens the reach of another, and a removed one is a touch of its own.
    fn reaches(&self, touches: &[Touch<'_>]) -> Vec<Time> {
        if !self.samples.are_kept() {
            return Vec::new();
        }
        let reach = |touch: &Touch<'_>| Some(self.samples.reach(self.keys.lookup(&touch.key)?, touch.time));
        touches.iter().map(|touch| reach(touch).unwrap_or(Time::MAX)).collect()
    }

    /// The key and span of every row that the touches can change, once each. The touches must be sorted.
    fn spans_touched(&self, touches: &[Touch<'_>], reaches: &[Time]) -> Vec<(u32, Span)> {
        let mut spans = Vec::with_capacity(2);
        let mut reaches = reaches.iter().copied();
        for touches in touches.chunk_by(|a, b| a.key == b.key) {
            let key = self.keys.lookup(&touches[0].key);
            for touch in touches {
                let reach = reaches.next().unwrap_or(touch.time);
                if let Some(key) = key {
                    self.spans_near(key, touch.time, reach, &mut spans);
                }
            }
        }
        spans.sort_unstable();
        spans.dedup_by_key(|(key, span)| (*key, span.start, span.end));
        spans
    }

    fn write(&mut self, edit: &Edit<'_>, plan: &Plan) {
        if let (Holds::Summaries, Some(put)) = (self.mode.holds, &edit.put) {
            let key = self.keys.find_or_insert(put.key);
            self.append(key, put.key.hash, put.time, put.values, edit.id);
            return;
        }
        let held_revision = plan.known.and_then(|known| self.ids.revision(known.record));
        let revision = edit.revision.or(held_revision);
        let id_record = match (plan.effect, &edit.put, plan.known) {
            (Effect::Stale, ..) => return,
            // An identical put changes only the id's revision.
            (Effect::Unchanged, Some(_), Some(known)) => known.record,
            // A repeated retraction does not renew the tombstone.
            (Effect::Unchanged, None, Some(_)) if revision == held_revision => return,
            _ => self.replace_event(edit, plan),
        };
        self.ids.set_revision(id_record, revision);
    }

    /// Replaces the id's event, if it has one, with the edit's event or with a tombstone. It returns the id's record.
    #[inline(always)]
    fn replace_event(&mut self, edit: &Edit<'_>, plan: &Plan) -> u32 {
        if let Some(slot) = plan.displaced() {
            self.remove_event(slot, edit.id);
        }
        let state = if edit.put.is_some() { IdState::Live(self.events.next_slot()) } else { IdState::Removed };
        let id_record = self.ids.set(edit.digest, plan.known, state, self.progress.tombstone_date());
        if let Some(put) = &edit.put {
            let key = self.keys.find_or_insert(put.key);
            self.add_event(
                key,
                id_record,
                NewEvent { time: put.time, values: put.values, fields: put.fields, id: edit.id },
            );
            if !self.large_rows.is_empty() {
                self.large_rows.add_event(key, put.time, put.values);
            }
        }
        id_record
    }

    /// Puts an event into the next free slot, and into its key's timeline unless that is deferred.
    #[inline(always)]
    pub(super) fn insert_event(&mut self, key: u32, id_record: u32, event: NewEvent<'_>) {
        let NewEvent { time, values, fields, id } = event;
        let slot = self.events.next_slot();
        self.events.insert(StoredEvent { time, key, id_record }, values, id, fields);
        self.progress.count_added(1);
        if let Some(deferral) = &mut self.deferral {
            deferral.observe(time);
            return;
        }
        self.keys[key].timeline.insert(Entry { time, slot }, &self.mode.tree);
        self.keys[key].member_list = None;
    }

    /// [`Self::insert_event`], and sets the key's timers for the event's rows.
    ///
    /// The caller must add the event to the large rows too. That is left to it so that the fast path can ask just once
    /// for each run whether there are any.
    #[inline(always)]
    pub(super) fn add_event(&mut self, key: u32, id_record: u32, event: NewEvent<'_>) {
        self.insert_event(key, id_record, event);
        self.progress.observe(event.time);
        if self.samples.are_kept() {
            self.samples.add_event(&mut self.keys, key, event.time, event.values, event.id);
        }
        if self.deferral.is_none() {
            self.arm_timers_for_event(key, event.time);
        }
    }

    #[inline(always)]
    pub(super) fn arm_timers_for_event(&mut self, key: u32, time: Time) {
        let earliest_end = match self.windows.shape() {
            Shape::Session(session) => session.reach(time),
            Shape::Grid(_) => self.pane(key, time).first_end,
        };
        self.arm_timers(key, earliest_end);
    }

    fn remove_event(&mut self, slot: u32, id: &str) {
        let StoredEvent { time, key, .. } = self.events[slot];
        if !self.large_rows.is_empty() {
            self.large_rows.remove_event(key, time, self.events.values(slot));
        }
        if self.samples.are_kept() {
            self.samples.remove_event(&mut self.keys, key, time, id);
        }
        self.events.remove(slot);
        self.progress.count_removed(1);
        if self.deferral.is_some() {
            return;
        }
        self.keys[key].timeline.remove(Entry { time, slot }, &self.mode.tree, &mut self.summaries);
        self.keys[key].member_list = None;
        if self.keys[key].timeline.first().is_none() {
            self.drop_if_idle(key);
        } else if self.windows.are_sessions() {
            // The events before this one may now be a session of their own, which ends earlier.
            self.arm_timers(key, time + 1);
        }
    }

    /// Adds an event to the summary of its pane or session, in a state without ids. `hash` is that of the key.
    #[inline(never)]
    pub(super) fn append(&mut self, key: u32, hash: u64, time: Time, values: &[Value], id: &str) {
        let summary = self.summary_for(key, time);
        self.summaries.add(summary, time, values, id, self.progress.arrivals());
        self.progress.count_arrivals(1);
        self.progress.observe(time);
        if !self.mode.caches_panes {
            // A job that has tallies or samples never caches panes, so each of its events comes this way.
            if self.samples.are_kept() {
                self.samples.add_event(&mut self.keys, key, time, values, id);
            }
            if !self.large_rows.is_empty() {
                self.tally_append(key, time, values);
            }
            return;
        }
        let (from, until) = match (self.windows.shape(), self.keys[key].timeline.last()) {
            (Shape::Grid(_), _) => {
                let pane = self.pane(key, time);
                (pane.from, pane.until)
            }
            (Shape::Session(session), Some(last)) if last.slot == summary => {
                (last.time, session.reach(self.summaries.last(summary)))
            }
            // Only a key's last session is cached, since an earlier one could grow into the next.
            (Shape::Session(_), _) => return,
        };
        *self.pane_cache.slot(hash) =
            CachedPane { summary, from, until, ..CachedPane::of_key(self.keys[key].key.head(), key) };
    }

    /// The slot of the summary that an event at `time` belongs in. It is made if there is none.
    #[inline(always)]
    pub(super) fn summary_for(&mut self, key: u32, time: Time) -> u32 {
        let Shape::Session(session) = self.windows.shape() else { return self.pane_summary_for(key, time) };
        let timeline = &self.keys[key].timeline;
        let reach = session.reach(time);
        let within = self.entry_reaching(session, timeline, time);
        let is_last = timeline.last().is_none_or(|last| last.time <= time);
        let ahead = if is_last { None } else { timeline.ceiling(time + 1).filter(|entry| entry.time < reach) };
        if let (Some(within), None) = (within, ahead) {
            // A session that was closing may be open again.
            if self.mode.tracks_closing {
                self.arm_timers(key, reach);
            }
            return within.slot;
        }
        self.reshape_sessions(key, time..reach, within, ahead)
    }

    #[inline(always)]
    fn pane_summary_for(&mut self, key: u32, time: Time) -> u32 {
        let pane = self.pane(key, time);
        let timeline = &mut self.keys[key].timeline;
        if let Some(entry) = timeline.floor(pane.from).filter(|entry| entry.time == pane.from) {
            if self.mode.caches_summaries {
                timeline.invalidate(entry);
            }
            return entry.slot;
        }
        let slot = self.summaries.allocate();
        timeline.insert(Entry { time: pane.from, slot }, &self.mode.tree);
        self.arm_timers(key, pane.first_end);
        slot
    }

    /// Changes the key's sessions for an event that reaches over `times`, and returns the slot of its session.
    ///
    /// The event starts a new session, or moves the start of the session `ahead` back to itself, or merges that
    /// session with the one that it falls `within`.
    fn reshape_sessions(&mut self, key: u32, times: Range<Time>, within: Option<Entry>, ahead: Option<Entry>) -> u32 {
        if let Some(ahead) = ahead
            && !self.large_rows.is_empty()
        {
            self.tally_merge(key, within.map_or(times.start, |within| within.time), ahead);
        }
        let timeline = &mut self.keys[key].timeline;
        for entry in [within, ahead].into_iter().flatten() {
            timeline.remove(entry, &self.mode.tree, &mut self.summaries);
        }
        let entry = match (within, ahead) {
            (Some(within), Some(ahead)) => Entry { slot: self.summaries.merge(within.slot, ahead.slot), ..within },
            (None, Some(ahead)) => Entry { time: times.start, ..ahead },
            (_, None) => Entry { time: times.start, slot: self.summaries.allocate() },
        };
        timeline.insert(entry, &self.mode.tree);
        if ahead.is_none() {
            self.arm_timers(key, times.end);
        }
        entry.slot
    }
}

//! Builds a state from an image. An image may be forged or damaged, so nothing in it is trusted.

use super::v1::{self, EventImage, KeyImage, StoredId, Tombstone};
use super::v2::{Image, KeySamples, Meters, PieceImage};
use super::{corrupt, ensure};
use crate::aggregate::{Reading, Series, StoredSummary};
use crate::config::Settings;
use crate::digest::Digest;
use crate::state::State;
use crate::state::ids::IdState;
use crate::state::progress::{Counters, Progress};
use crate::state::timeline::{Entry, Holds};
use crate::state::timers::Frontier;
use crate::state::write::NewEvent;
use crate::window::Shape;
use crate::{Agg, Config, Error, Key, Text, Time};

/// Far beyond any real count, and low enough that adding to one cannot overflow.
const MAX_COUNT: u64 = 1 << 62;

fn stored_settings(stored: v1::Settings, meters: &Meters) -> Settings {
    let v1::Settings { window, lateness, remember, trigger_count, members, append_only, required, lean } = stored;
    let Meters { per, hold, adjust, .. } = *meters;
    Settings { window, lateness, remember, trigger_count, members, append_only, required, lean, per, hold, adjust }
}

impl State {
    pub(in crate::state) fn from_image(mut config: Config, tracks_deltas: bool, image: Image) -> Result<Self, Error> {
        config.check()?;
        let Image { base: image, meters } = image;
        let settings = stored_settings(image.settings, &meters);
        check_same_config(&config, &settings, &image.aggregates)?;
        // The stored zone rules take over, so that an upgrade never moves a boundary.
        config.settings = settings;
        config.schedule = meters.schedule;
        let mut state = Self::new(config, tracks_deltas)?;

        let v1::Image { version, watermark, forgotten_through, highest, arrivals, sealed, .. } = image;
        ensure([version, arrivals, sealed].iter().all(|&count| count < MAX_COUNT), "a count is wild")?;
        ensure(highest == Time::MIN || state.windows.is_valid_time(highest), "a time is out of range")?;
        let counters = Counters { version, watermark, forgotten_through, highest, arrivals, sealed };
        state.progress =
            Progress::restore(&state.config.settings, counters).ok_or_else(|| corrupt("live rows are forgotten"))?;

        for key in image.keys {
            state.load_key(key)?;
        }
        for samples in meters.samples {
            state.load_key_samples(samples)?;
        }
        ensure(image.tombstones.is_sorted(), "its marks are out of order")?;
        for Tombstone { date, digest, sealed, revision } in image.tombstones {
            ensure(state.ids.find(digest).is_none(), "an id occurs twice")?;
            let id_state = if sealed { IdState::Sealed } else { IdState::Removed };
            let record = state.ids.set(digest, None, id_state, date.unwrap_or_default());
            state.ids.set_revision(record, revision);
        }
        Ok(state)
    }

    fn load_key(&mut self, image: KeyImage) -> Result<(), Error> {
        let name = Key::tuple(&image.key);
        ensure(self.keys.lookup(&name).is_none(), "a key occurs twice")?;
        ensure(self.mode.holds == Holds::Events || image.events.is_empty(), "it mixes events and summaries")?;
        let key = self.keys.find_or_insert(name.hashed(self.config.hash_seed));
        for event in image.events {
            self.load_event(key, event)?;
        }
        let mut previous_end = Time::MIN;
        for (start, summary) in &image.summaries {
            ensure(*start >= previous_end, "a summary is out of place")?;
            previous_end = self.load_summary(key, *start, summary)?;
        }
        self.resume_key(key, image.last_final_session)
    }

    fn load_key_samples(&mut self, KeySamples { key, series }: KeySamples) -> Result<(), Error> {
        let fits = series.len() == self.samples.width() && series.iter().any(|samples| !samples.is_empty());
        ensure(fits, "its samples do not fit its aggregates")?;
        let key = self.keys.find_or_insert(Key::tuple(key).hashed(self.config.hash_seed));
        ensure(!self.keys[key].has_samples, "a key occurs twice")?;
        for (nth, pieces) in series.iter().enumerate() {
            // Samples may share a time, unless some of them were spilled.
            let mut earliest = Time::MIN;
            for piece in pieces {
                match *piece {
                    PieceImage::Held { time, ref id, value } => {
                        ensure(self.is_written_time(time) && time >= earliest, "a sample is out of place")?;
                        self.samples.insert(&mut self.keys, key, nth, Reading { time, id, value });
                        earliest = time;
                    }
                    PieceImage::Spilled(outline) => {
                        let [first, last] = [outline.first.time, outline.last.time];
                        let previous = self.samples.of(key).get(nth).and_then(Series::last_time);
                        let is_in_place = previous < Some(first) && first <= last && outline.samples > 0;
                        ensure(
                            is_in_place && self.is_written_time(first) && self.is_written_time(last),
                            "a sample is out of place",
                        )?;
                        self.samples.push_spilled(&mut self.keys, key, nth, outline);
                        earliest = last + 1;
                    }
                }
            }
        }
        Ok(())
    }

    /// Whether an event at `time` could have been written.
    pub(in crate::state) fn is_written_time(&self, time: Time) -> bool {
        self.windows.is_valid_time(time) && time <= self.progress.counters().highest
    }

    fn load_event(&mut self, key: u32, image: EventImage) -> Result<(), Error> {
        let EventImage { time, id, revision, fields, mut values } = image;
        let (digest, id) = match (id, self.events.has_details(), self.config.numbered_ids) {
            (StoredId::Text(id), true, false) => (Digest::of(&id), id),
            (StoredId::Digest(digest), false, _) => (digest, Text::default()),
            (StoredId::Numbered(number, id), true, true) => (number, id),
            _ => return Err(corrupt("an event's id is not in the form that its config keeps")),
        };
        if !self.config.settings.lean {
            values.clear();
            self.read_inputs(&fields, &mut values).map_err(|_| corrupt("a measure is not a number"))?;
        }
        ensure(values.len() == self.inputs().len(), "an event does not fit its aggregates")?;
        ensure(self.is_written_time(time), "a time is out of range")?;
        ensure(self.ids.find(digest).is_none(), "an id occurs twice")?;
        let id_record = self.ids.set(digest, None, IdState::Live(self.events.next_slot()), 0);
        self.ids.set_revision(id_record, revision);
        self.insert_event(key, id_record, NewEvent { time, values: &values, fields: &fields, id: &id });
        Ok(())
    }

    /// Adds the summary of the pane, session or slice that begins at `start`, and returns its end.
    fn load_summary(&mut self, key: u32, start: Time, stored: &StoredSummary) -> Result<Time, Error> {
        ensure(self.is_written_time(stored.last) && start <= stored.last, "a summary is out of place")?;
        let slice = self.slice(key, stored.last);
        let (is_in_place, end) = match self.windows.shape() {
            Shape::Session(_) if self.mode.holds == Holds::Events => {
                (start >= slice.start && self.windows.is_valid_time(start), slice.end)
            }
            Shape::Grid(_) => (start == slice.start, slice.end),
            Shape::Session(session) => {
                let (earliest_start, _) = session.cut_bounds(stored.last);
                (start >= earliest_start && self.windows.is_valid_time(start), session.reach(stored.last))
            }
        };
        ensure(is_in_place, "a summary is out of place")?;
        ensure(self.progress.live_events().saturating_add(stored.count) < MAX_COUNT, "a count is wild")?;
        let slot = self.summaries.load(stored).ok_or_else(|| corrupt("a summary does not fit its aggregates"))?;
        match self.mode.holds {
            Holds::Summaries => self.keys[key].timeline.insert(Entry { time: start, slot }, &self.mode.tree),
            Holds::Events => self.restore_slice(key, start, slot),
        }
        self.progress.count_added(stored.count);
        Ok(end)
    }

    /// Works out what an image does not store of a key whose entries are loaded: where its final rows end, and its
    /// timers.
    fn resume_key(&mut self, key: u32, last_final_session: Option<(Time, Time)>) -> Result<(), Error> {
        let horizon = self.progress.horizon();
        let first = self.keys[key].timeline.first();
        // Most keys have only open windows, and the same ones. A calendar is slow to compute those again for each.
        if self.keys[key].periods.is_none()
            && let Some(window) = first.and_then(|first| self.windows.first_window(first.time))
            && window.end > self.progress.watermark()
        {
            self.keys[key].final_until = window.start.min(horizon);
            self.arm_timers(key, window.end);
            return Ok(());
        }
        let timeline = &self.keys[key].timeline;
        let next_final = self.span_ending_after(key, horizon);
        let next_closing = self.span_ending_after(key, self.progress.watermark());
        let (final_start, final_until) = match (self.windows.shape(), first) {
            (Shape::Grid(default), Some(first)) => {
                let grid = self.keys[key].grid(default);
                let retained_from = self.progress.retention_horizon();
                let first_window = grid.first_unended(retained_from.clamp(first.time, self.windows.last_end()));
                (Time::MIN, grid.start(first_window).min(retained_from))
            }
            (Shape::Grid(_), None) => (Time::MIN, Time::MIN),
            (Shape::Session(_), _) => last_final_session.unwrap_or((Time::MIN, Time::MIN)),
        };
        let first_live_time = timeline.ceiling(final_until).map(|entry| entry.time);
        let agrees = !self.windows.are_sessions() || first_live_time == next_final.map(|span| span.start);
        ensure(agrees && final_until <= horizon, "its final sessions disagree with its events")?;

        self.keys[key].final_start = final_start;
        self.keys[key].final_until = final_until;
        if first.is_some_and(|entry| entry.time < final_until) {
            self.keys.queue_to_forget(key);
        }
        if self.config.settings.adjust.is_some() {
            self.retain_loaded_rows(key);
        }
        if let Some(span) = next_final {
            self.timers.arm(Frontier::Final, &mut self.keys, key, span.end);
        }
        if let Some(span) = next_closing.filter(|_| self.mode.tracks_closing) {
            self.timers.arm(Frontier::Closing, &mut self.keys, key, span.end);
        }
        self.drop_if_idle(key);
        Ok(())
    }
}

fn check_same_config(config: &Config, settings: &Settings, stored_aggregates: &[String]) -> Result<(), Error> {
    let describe = |settings: &Settings, aggregates: &[String]| {
        let Settings {
            window,
            lateness,
            remember,
            trigger_count,
            members,
            append_only,
            required,
            lean,
            per,
            hold,
            adjust,
        } = settings;
        [
            ("window", format!("{window:?}")),
            ("aggregates", format!("{aggregates:?}")),
            ("lateness", lateness.to_string()),
            ("remember", format!("{remember:?}")),
            ("trigger count", format!("{trigger_count:?}")),
            ("members", members.to_string()),
            ("append-only", append_only.to_string()),
            ("required fields", format!("{required:?}")),
            ("lean events", lean.to_string()),
            ("unit of time", format!("{per:?}")),
            ("hold", format!("{hold:?}")),
            ("adjust", format!("{adjust:?}")),
        ]
    };
    let aggregates: Vec<String> = config.aggregates.iter().map(Agg::stored_name).collect();
    let given = describe(&config.settings, &aggregates);
    let stored = describe(settings, stored_aggregates);
    match given.iter().zip(&stored).find(|(given, stored)| given != stored) {
        None => Ok(()),
        Some(((what, given), (_, stored))) => Err(Error::new(
            "snapshot-config",
            format!("the snapshot is from another config: its {what} is {stored}, and the one given has {given}"),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_must_be_in_the_form_that_its_config_keeps() {
        let opens = |id| {
            let config = Config::new(crate::Window::tumbling(10));
            let event = EventImage { time: 0, id, revision: None, fields: Vec::new(), values: Vec::new() };
            let key = KeyImage {
                key: vec!["k".into()],
                last_final_session: None,
                events: vec![event],
                summaries: Vec::new(),
            };
            let Image { base, meters } = State::new(config.clone(), true).unwrap().image().unwrap();
            let base = v1::Image { highest: 0, keys: vec![key], ..base };
            State::from_image(config, true, Image { base, meters }).is_ok()
        };
        let ids = [
            StoredId::Text("a".into()),
            StoredId::Digest(Digest::of("a")),
            StoredId::Numbered(Digest::of("b"), "a".into()),
        ];
        assert_eq!(ids.map(opens), [true, false, false]);
    }
}

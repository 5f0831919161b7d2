//! Snapshots: `MAGIC`, a format version, a postcard [`Image`], then the XXH3-128 of all that.
//!
//! An image depends only on what the state means, never on slots, hashes or the order of past
//! changes, so equal states give equal bytes.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::events::Stored;
use super::ids::Standing;
use super::timeline::{Entry, Holds};
use super::{Digest, Frontier, State};
use crate::aggregate::StoredSummary;
use crate::config::Settings;
use crate::journal::Append;
use crate::window::Shape;
use crate::{Agg, Config, Decimal, Error, Key, Text, Time, Value};

const MAGIC: &[u8; 8] = b"retide\0S";
const FORMAT: u32 = 1;
/// Far beyond any real count, and low enough that adding to one cannot overflow.
const MAX_COUNT: u64 = 1 << 62;

#[derive(Serialize, Deserialize)]
pub(super) struct Image {
    settings: Settings,
    aggregates: Vec<String>,
    version: u64,
    watermark: Time,
    forgotten_through: Time,
    highest: Time,
    arrivals: u64,
    sealed: u64,
    /// By key.
    keys: Vec<KeyImage>,
    /// By date, then digest.
    marks: Vec<Mark>,
}

#[derive(Serialize, Deserialize)]
struct KeyImage {
    key: Vec<String>,
    last_final_session: Option<(Time, Time)>,
    /// By time, then digest.
    events: Vec<EventImage>,
    /// By time.
    summaries: Vec<(Time, StoredSummary)>,
}

#[derive(Serialize, Deserialize)]
struct EventImage {
    time: Time,
    name: Name,
    revision: Option<Decimal>,
    fields: Vec<(Text, Value)>,
    /// Only if the state is lean. Otherwise they are among the fields.
    values: Vec<Value>,
}

#[derive(Serialize, Deserialize)]
enum Name {
    Id(Text),
    Digest(Digest),
    /// An id whose number cannot be worked out from its text. Only compaction makes these.
    Numbered(Digest, Text),
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Mark {
    date: Option<Time>,
    digest: Digest,
    sealed: bool,
    revision: Option<Decimal>,
}

impl Image {
    /// Adds the image of another shard at the same watermark.
    pub fn absorb(&mut self, other: Self) {
        self.keys.extend(other.keys);
        self.marks.extend(other.marks);
        self.marks.sort();
        (self.highest, self.sealed) = (self.highest.max(other.highest), self.sealed + other.sealed);
    }
}

fn corrupt(what: &str) -> Error {
    Error::new(
        "snapshot-corrupt",
        format!("the snapshot is corrupt ({what}); restore an earlier one, or replay the input"),
    )
}

pub(super) fn unstorable(error: postcard::Error) -> Error {
    Error::new("snapshot-state", format!("an aggregate's state cannot be stored: {error}"))
}

fn ensure(holds: bool, what: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(corrupt(what)) }
}

impl State {
    pub fn snapshot(&self) -> Result<Vec<u8>, Error> {
        let mut bytes = [&MAGIC[..], &FORMAT.to_le_bytes()].concat();
        self.image()
            .and_then(|image| postcard::serialize_with_flavor(&image, Append(&mut bytes)))
            .map_err(unstorable)?;
        bytes.extend(xxh3_128(&bytes).to_le_bytes());
        Ok(bytes)
    }

    pub fn restore(config: Config, tracks_deltas: bool, bytes: &[u8]) -> Result<Self, Error> {
        if !bytes.starts_with(MAGIC) {
            return Err(Error::new("snapshot-corrupt", "this is not a retide snapshot, or its start is corrupt"));
        }
        let (content, checksum) = bytes.split_last_chunk::<16>().ok_or_else(|| corrupt("it is cut short"))?;
        ensure(xxh3_128(content).to_le_bytes() == *checksum, "its checksum does not match")?;
        let after_magic = content.get(MAGIC.len()..).unwrap_or_default();
        let (format, body) = after_magic.split_first_chunk().ok_or_else(|| corrupt("it is cut short"))?;
        let format = u32::from_le_bytes(*format);
        if format > FORMAT {
            let message = format!("the snapshot has format {format}, and this retide reads up to {FORMAT}; upgrade it");
            return Err(Error::new("snapshot-newer", message));
        }
        let (image, rest) = postcard::take_from_bytes(body).map_err(|error| corrupt(&error.to_string()))?;
        ensure(format == FORMAT && rest.is_empty(), "it has an unknown layout")?;
        Self::from_image(config, tracks_deltas, image)
    }

    pub(super) fn image(&self) -> postcard::Result<Image> {
        let worth_storing = |&key: &u32| self.keys[key].timeline.first().is_some() || self.has_mark(key);
        let keys = self.keys.sorted().into_iter().filter(worth_storing).map(|key| self.key_image(key));
        let mark = |(record, sealed, date)| Mark {
            date,
            digest: self.ids.digest(record),
            sealed,
            revision: self.ids.revision(record),
        };
        let mut marks: Vec<Mark> = self.ids.marks().into_iter().map(mark).collect();
        marks.sort_unstable_by_key(|mark| (mark.date, mark.digest.rank()));
        Ok(Image {
            settings: self.config.settings.clone(),
            aggregates: self.config.aggregates.iter().map(Agg::stored_name).collect(),
            version: self.version,
            watermark: self.watermark,
            forgotten_through: self.forgotten_through,
            highest: self.highest,
            arrivals: self.arrivals,
            sealed: self.sealed,
            keys: keys.collect::<Result<_, _>>()?,
            marks,
        })
    }

    fn key_image(&self, key: u32) -> postcard::Result<KeyImage> {
        let state = &self.keys[key];
        let holds_final_session = self.has_mark(key)
            || matches!(self.shape, Shape::Session(_))
                && state.timeline.first().is_some_and(|entry| entry.time < state.final_until);
        let mut image = KeyImage {
            key: state.key.parts().map(String::from).collect(),
            last_final_session: holds_final_session.then_some((state.final_start, state.final_until)),
            events: Vec::new(),
            summaries: Vec::new(),
        };
        let mut entries: Vec<Entry> = state.timeline.entries().collect();
        if self.holds == Holds::Events {
            entries.sort_by_key(|entry| (entry.time, self.ids.digest(self.events[entry.slot].record)));
            image.events = entries.iter().map(|entry| self.event_image(entry.slot)).collect();
        } else {
            let summary = |entry: &Entry| Ok((entry.time, self.summaries.save(entry.slot)?));
            image.summaries = entries.iter().map(summary).collect::<postcard::Result<_>>()?;
        }
        Ok(image)
    }

    fn event_image(&self, slot: u32) -> EventImage {
        let Stored { time, record, .. } = self.events[slot];
        EventImage {
            time,
            name: match self.events.is_detailed() {
                true if self.config.numbered_ids => {
                    Name::Numbered(self.ids.digest(record), self.events.id(slot).into())
                }
                true => Name::Id(self.events.id(slot).into()),
                false => Name::Digest(self.ids.digest(record)),
            },
            revision: self.ids.revision(record),
            fields: self.events.fields(slot).into(),
            values: if self.config.settings.lean { self.events.values(slot).into() } else { Vec::new() },
        }
    }

    pub(super) fn from_image(mut config: Config, tracks_deltas: bool, image: Image) -> Result<Self, Error> {
        config.check()?;
        check_same_config(&config, &image)?;
        // The stored zone rules take over, so that an upgrade never moves a boundary.
        config.settings = image.settings;
        let mut state = Self::new(config, tracks_deltas)?;
        state.set_watermark(image.watermark);
        (state.version, state.forgotten_through) = (image.version, image.forgotten_through);
        (state.highest, state.arrivals, state.sealed) = (image.highest, image.arrivals, image.sealed);
        ensure(
            [state.version, state.arrivals, state.sealed].iter().all(|&count| count < MAX_COUNT),
            "a count is wild",
        )?;
        ensure(state.highest == Time::MIN || state.is_valid_time(state.highest), "a time is out of range")?;
        ensure(state.forgotten_through <= state.horizon, "live rows are forgotten")?;
        image.keys.into_iter().try_for_each(|key| state.load_key(key))?;
        ensure(image.marks.is_sorted(), "its marks are out of order")?;
        for Mark { date, digest, sealed, revision } in image.marks {
            ensure(state.ids.find(digest).is_none(), "an id occurs twice")?;
            let standing = if sealed { Standing::Sealed } else { Standing::Removed };
            let record = state.ids.set(digest, None, standing, date.unwrap_or_default());
            state.ids.set_revision(record, revision);
        }
        Ok(state)
    }

    fn load_key(&mut self, image: KeyImage) -> Result<(), Error> {
        let name = Key::tuple(&image.key);
        ensure(self.find_key(&name).is_none(), "a key occurs twice")?;
        let wrong_entries = if self.holds == Holds::Events { image.summaries.len() } else { image.events.len() };
        ensure(wrong_entries == 0, "it mixes events and summaries")?;
        let key = self.keys.find_or_insert(name.hashed(self.config.hash_seed));
        image.events.into_iter().try_for_each(|event| self.load_event(key, event))?;
        let mut free_from = Time::MIN;
        for (time, stored) in image.summaries {
            let in_range = self.is_valid_time(stored.last) && stored.last <= self.highest;
            ensure(in_range && (free_from..=stored.last).contains(&time), "a summary is out of place")?;
            let (from, until) = match &self.shape {
                Shape::Grid(grid) => (grid.cell(stored.last).from, grid.cell(stored.last).until),
                Shape::Session(session) => (time.max(session.room(stored.last).0), session.reach(stored.last)),
            };
            self.live = self.live.saturating_add(stored.count);
            let is_session = matches!(self.shape, Shape::Session(_));
            ensure(from == time && (!is_session || self.is_valid_time(time)), "a summary is out of place")?;
            ensure(self.live < MAX_COUNT, "a count is wild")?;
            let slot = self.summaries.load(&stored).ok_or_else(|| corrupt("a summary does not fit its aggregates"))?;
            self.keys[key].timeline.insert(Entry { time, slot }, 0);
            free_from = until;
        }

        let timeline = &self.keys[key].timeline;
        let (next_final, first) = (self.span_ending_after(timeline, self.horizon), timeline.first());
        let next_closing = self.span_ending_after(timeline, self.watermark).filter(|_| self.tracks_closing());
        let (final_start, final_until) = match &self.shape {
            Shape::Grid(grid) => {
                let first_live = |first: Entry| grid.first_unended(self.horizon.clamp(first.time, self.last_end));
                (Time::MIN, first.map_or(Time::MIN, |first| grid.start(first_live(first)).min(self.horizon)))
            }
            Shape::Session(_) => image.last_final_session.unwrap_or((Time::MIN, Time::MIN)),
        };
        let first_live = timeline.ceiling(final_until).map(|entry| entry.time);
        let agrees = matches!(self.shape, Shape::Grid(_)) || first_live == next_final.map(|span| span.start);
        ensure(agrees && final_until <= self.horizon, "its final sessions disagree with its events")?;
        let state = &mut self.keys[key];
        (state.final_start, state.final_until) = (final_start, final_until);
        state.unswept = first.is_some_and(|entry| entry.time < final_until);
        self.unswept.extend(state.unswept.then_some(key));
        next_final.into_iter().for_each(|span| self.arm(Frontier::Final, key, span.end));
        next_closing.into_iter().for_each(|span| self.arm(Frontier::Closing, key, span.end));
        self.drop_if_idle(key);
        Ok(())
    }

    fn load_event(&mut self, key: u32, image: EventImage) -> Result<(), Error> {
        let EventImage { time, name, revision, fields, mut values } = image;
        let (digest, id) = match (name, self.events.is_detailed(), self.config.numbered_ids) {
            (Name::Id(id), true, false) => (Digest::of(&id), id),
            (Name::Digest(digest), false, _) => (digest, Text::default()),
            (Name::Numbered(number, id), true, true) => (number, id),
            _ => return Err(corrupt("an event's id is not in the form that its config keeps")),
        };
        if !self.config.settings.lean {
            values.clear();
            self.read_inputs(&fields, &mut values).map_err(|_| corrupt("a measure is not a number"))?;
        }
        ensure(values.len() == self.inputs().len(), "an event does not fit its aggregates")?;
        ensure(self.is_valid_time(time) && time <= self.highest, "a time is out of range")?;
        ensure(self.ids.find(digest).is_none(), "an id occurs twice")?;
        let slot = self.events.next_slot();
        let record = self.ids.set(digest, None, Standing::Live(slot), 0);
        self.ids.set_revision(record, revision);
        self.events.insert(Stored { time, key, record }, &values, &id, &fields);
        self.keys[key].timeline.insert(Entry { time, slot }, self.walk_gap);
        self.live += 1;
        Ok(())
    }
}

fn check_same_config(config: &Config, image: &Image) -> Result<(), Error> {
    let describe = |settings: &Settings, aggregates: &[String]| {
        let Settings { window, lateness, remember, trigger_count, members, append_only, required, lean } = settings;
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
        ]
    };
    let aggregates: Vec<String> = config.aggregates.iter().map(Agg::stored_name).collect();
    let (given, stored) = (describe(&config.settings, &aggregates), describe(&image.settings, &image.aggregates));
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
        let opens = |name| {
            let config = Config::new(crate::Window::tumbling(10));
            let event = EventImage { time: 0, name, revision: None, fields: Vec::new(), values: Vec::new() };
            let key = KeyImage {
                key: vec!["k".into()],
                last_final_session: None,
                events: vec![event],
                summaries: Vec::new(),
            };
            let empty = State::new(config.clone(), true).unwrap().image().unwrap();
            State::from_image(config, true, Image { highest: 0, keys: vec![key], ..empty }).is_ok()
        };
        let names = [Name::Id("a".into()), Name::Digest(Digest::of("a")), Name::Numbered(Digest::of("b"), "a".into())];
        assert_eq!(names.map(opens), [true, false, false]);
    }
}

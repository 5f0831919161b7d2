//! Makes the image of a state.

use super::unstorable;
use super::v1::{self, EventImage, KeyImage, StoredId, Tombstone};
use super::v2::{Image, KeySamples, Meters, PieceImage};
use crate::aggregate::{Piece, Reading, Series};
use crate::config::Settings;
use crate::event_slots::StoredEvent;
use crate::state::State;
use crate::state::progress::Counters;
use crate::state::timeline::{Entry, EntryKind, Holds};
use crate::{Agg, Error};

impl From<Settings> for v1::Settings {
    fn from(settings: Settings) -> Self {
        let Settings { window, lateness, remember, trigger_count, members, append_only, required, lean, .. } = settings;
        Self { window, lateness, remember, trigger_count, members, append_only, required, lean }
    }
}

fn sort_tombstones(tombstones: &mut [Tombstone]) {
    tombstones.sort_unstable_by_key(|tombstone| (tombstone.date, tombstone.digest.rank()));
}

impl Image {
    /// One image with the keys and tombstones of several shards that are at the same watermark.
    pub fn merge(images: Vec<Self>) -> Option<Self> {
        let mut images = images.into_iter();
        let mut merged = images.next()?;
        for Self { base, meters } in images {
            debug_assert_eq!(merged.base.watermark, base.watermark);
            merged.base.keys.extend(base.keys);
            merged.base.tombstones.extend(base.tombstones);
            merged.base.highest = merged.base.highest.max(base.highest);
            merged.base.sealed += base.sealed;
            merged.meters.samples.extend(meters.samples);
        }
        sort_tombstones(&mut merged.base.tombstones);
        Some(merged)
    }
}

impl State {
    pub(in crate::state) fn image(&self) -> Result<Image, Error> {
        let mut keys = Vec::new();
        let mut samples = Vec::new();
        for key in self.keys.sorted() {
            if self.keys[key].has_samples {
                samples.push(self.samples_image(key));
            }
            if self.keys[key].timeline.first().is_some() || self.remembers_session(key) {
                keys.push(self.key_image(key).map_err(unstorable)?);
            }
        }
        let mut tombstones = Vec::new();
        self.ids.each_tombstone(|record, sealed, date| {
            let (digest, revision) = (self.ids.digest(record), self.ids.revision(record));
            tombstones.push(Tombstone { date, digest, sealed, revision });
        });
        sort_tombstones(&mut tombstones);
        let Counters { version, watermark, forgotten_through, highest, arrivals, sealed } = self.progress.counters();
        let base = v1::Image {
            settings: self.config.settings.clone().into(),
            aggregates: self.config.aggregates.iter().map(Agg::stored_name).collect(),
            version,
            watermark,
            forgotten_through,
            highest,
            arrivals,
            sealed,
            keys,
            tombstones,
        };
        let Settings { per, hold, adjust, .. } = self.config.settings;
        Ok(Image { base, meters: Meters { per, hold, adjust, schedule: self.schedule().clone(), samples } })
    }

    fn samples_image(&self, key: u32) -> KeySamples {
        let image = |piece| match piece {
            Piece::Held(Reading { time, id, value }) => PieceImage::Held { time, id: id.into(), value },
            Piece::Spilled(outline) => PieceImage::Spilled(outline),
        };
        let series = self.samples.of(key).iter().map(|series: &Series| series.pieces().map(image).collect());
        KeySamples { key: self.keys[key].key.parts().map(String::from).collect(), series: series.collect() }
    }

    fn key_image(&self, key: u32) -> postcard::Result<KeyImage> {
        let state = &self.keys[key];
        let has_final_entries = state.timeline.first().is_some_and(|entry| entry.time < state.final_until);
        let needs_final_session = self.remembers_session(key) || (self.windows.are_sessions() && has_final_entries);
        let mut image = KeyImage {
            key: state.key.parts().map(String::from).collect(),
            last_final_session: needs_final_session.then_some((state.final_start, state.final_until)),
            events: Vec::new(),
            summaries: Vec::new(),
        };
        let mut entries: Vec<Entry> = state.timeline.entries().collect();
        if self.mode.holds == Holds::Events {
            for entry in &entries {
                if let Some(summary) = entry.slice_summary() {
                    image.summaries.push((entry.time, self.summaries.save(summary)?));
                }
            }
            entries.retain(|entry| matches!(entry.kind(), EntryKind::Event(_)));
            entries.sort_by_key(|entry| (entry.time, self.ids.digest(self.events[entry.slot].id_record)));
            image.events = entries.iter().map(|entry| self.event_image(entry.slot)).collect();
        } else {
            let summary = |entry: &Entry| Ok((entry.time, self.summaries.save(entry.slot)?));
            image.summaries = entries.iter().map(summary).collect::<postcard::Result<_>>()?;
        }
        Ok(image)
    }

    fn event_image(&self, slot: u32) -> EventImage {
        let StoredEvent { time, id_record, .. } = self.events[slot];
        let id = if !self.events.has_details() {
            StoredId::Digest(self.ids.digest(id_record))
        } else if self.config.numbered_ids {
            StoredId::Numbered(self.ids.digest(id_record), self.events.id(slot).into())
        } else {
            StoredId::Text(self.events.id(slot).into())
        };
        EventImage {
            time,
            id,
            revision: self.ids.revision(id_record),
            fields: self.events.fields(slot).into(),
            values: if self.config.settings.lean { self.events.values(slot).into() } else { Vec::new() },
        }
    }
}

//! Reads the records of events from the log. Each commit is read once, and several are read and unpacked at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use retide_core::Value;
use retide_formats::internal::StoredTexts;

use super::StoredEvent;
use super::groups::{GroupReader, Identity, LineAndText, as_json};
use super::index::records_trimmed;
use super::selection::Conditions;
use crate::background::Background;
use crate::commit::Commit;
use crate::json::{to_string, value_json};
use crate::spill::EventPlace;
use crate::{Result, Table, busy};

/// How many stretches of the log are read at once.
pub(super) const LANES: usize = 3;
/// A stretch takes no further commit once it may have this many bytes of entries, or has this many wanted records.
pub(super) const STRETCH_BYTES: u64 = 1 << 20;
const STRETCH_RECORDS: usize = 1000;
/// What the allocator adds to an event's id and record.
const ALLOCATION_BYTES: usize = 32;

/// Reads the events that meet some conditions.
#[derive(Clone)]
pub(crate) struct Fetcher {
    pub table: Table,
    pub conditions: Arc<Conditions>,
    /// Whether each event gets its record. Otherwise it has only its id, key and time.
    pub wants_records: bool,
}

/// The events that have been read so far, or as many of the first as fit in memory.
pub(crate) struct Fetched {
    pub events: Vec<StoredEvent>,
    /// The first place that was left out for lack of room.
    pub cutoff: Option<EventPlace>,
    bytes: usize,
    max_bytes: usize,
}

fn memory_of(event: &StoredEvent) -> usize {
    size_of::<StoredEvent>() + event.id.len() + event.key.encoded_bytes().len() + event.record.len() + ALLOCATION_BYTES
}

impl Fetched {
    fn has_room_for(&self, place: EventPlace) -> bool {
        self.cutoff.is_none_or(|cutoff| place < cutoff)
    }

    fn add(&mut self, events: Vec<StoredEvent>) {
        for event in events {
            if self.has_room_for(event.place()) {
                self.bytes += memory_of(&event);
                self.events.push(event);
            }
        }
        if self.bytes > self.max_bytes {
            self.events.sort_unstable_by_key(StoredEvent::place);
            // A quarter is freed at once, so that sorting stays rare. One event is kept, however large it is.
            while self.bytes > self.max_bytes / 4 * 3 && self.events.len() > 1 {
                let Some(last) = self.events.pop() else { break };
                self.bytes -= memory_of(&last);
                self.cutoff = Some(last.place());
            }
        }
    }
}

fn joined(texts: &[LineAndText]) -> Option<StoredTexts> {
    let mut stored = StoredTexts::with_capacity(texts.iter().map(|(_, text)| text.len() + 1).sum());
    for (line, text) in texts {
        stored.push_with(|out| {
            out.extend_from_slice(text);
            Some(*line)
        })?;
    }
    Some(stored)
}

/// How many of some places, which come in the order of the log, are in its first stretch of consecutive commits.
fn stretch_length(places: &[EventPlace], max_commits: u64) -> usize {
    let goes_on = |(nth, [previous, next]): &(usize, &[EventPlace; 2])| {
        let has_room = *nth < STRETCH_RECORDS && next.version - places[0].version < max_commits;
        next.version == previous.version || (next.version == previous.version + 1 && has_room)
    };
    1 + places.array_windows().enumerate().take_while(goes_on).count()
}

impl Fetcher {
    /// The events at these places that meet the conditions, in order. They take about `max_bytes` at most.
    pub async fn fetch(&self, mut places: Vec<EventPlace>, max_bytes: usize) -> Result<Fetched> {
        places.sort_unstable_by_key(|place| (place.version, place.record));
        let mut fetched = Fetched { events: Vec::new(), cutoff: None, bytes: 0, max_bytes };
        let max_commits = STRETCH_BYTES / self.table.info().await?.largest_entry.max(1);
        let mut reads: VecDeque<Background<Vec<StoredEvent>>> = VecDeque::new();
        let mut rest = places.as_slice();
        while !rest.is_empty() {
            if reads.len() == LANES
                && let Some(oldest) = reads.pop_front()
            {
                fetched.add(oldest.result().await?);
            }
            let (stretch, later) = rest.split_at(stretch_length(rest, max_commits));
            let wanted = stretch.iter().copied().filter(|place| fetched.has_room_for(*place)).collect();
            reads.push_back(Background::start(self.clone().read_stretch(wanted)).await);
            rest = later;
        }
        for read in reads {
            fetched.add(read.result().await?);
        }
        fetched.events.sort_unstable_by_key(StoredEvent::place);
        Ok(fetched)
    }

    async fn read_stretch(self, places: Vec<EventPlace>) -> Result<Vec<StoredEvent>> {
        let mut events = Vec::new();
        let (Some(first), Some(last)) = (places.first(), places.last()) else { return Ok(events) };
        let mut commits = self.table.commits(first.version.saturating_sub(1), last.version);
        let mut rest = places.as_slice();
        while !rest.is_empty() {
            let commit = match commits.next().await {
                Err(error) if error.code() == "trimmed" => return Err(records_trimmed(&error)),
                commit => commit?.ok_or_else(|| self.table.malformed(rest[0].version))?,
            };
            let (within, later) = rest.split_at(rest.partition_point(|place| place.version <= commit.header.version));
            events.append(&mut busy(commit.all_groups().count() > 1, || self.read_commit(&commit, within))?);
            rest = later;
        }
        Ok(events)
    }

    /// The places come in the order of their records.
    fn read_commit(&self, commit: &Commit, mut places: &[EventPlace]) -> Result<Vec<StoredEvent>> {
        let malformed = || self.table.malformed(commit.header.version);
        let mut groups = commit.parts.iter().flat_map(|part| &part.groups);
        let mut events = Vec::new();
        let mut first_record = 0;
        while !places.is_empty() {
            let mut reader = GroupReader::new(&self.table, groups.next().ok_or_else(malformed)?);
            let end = first_record + reader.count().ok_or_else(malformed)? as u64;
            let (within, later) = places.split_at(places.partition_point(|place| place.record < end));
            if !within.is_empty() {
                self.read_group(&mut reader, first_record, within, &mut events)?;
            }
            places = later;
            first_record = end;
        }
        Ok(events)
    }

    fn read_group(
        &self,
        reader: &mut GroupReader<'_>,
        first_record: u64,
        places: &[EventPlace],
        events: &mut Vec<StoredEvent>,
    ) -> Result<()> {
        let malformed = || self.table.malformed(places[0].version);
        let mut identities = Vec::new();
        let mut wanted_places = Vec::new();
        for place in places {
            let index = (place.record - first_record) as usize;
            let identity = reader.identity(index, self.conditions.whole_key()).ok_or_else(malformed)?;
            if self.conditions.wants_key(&identity.key) {
                identities.push(identity);
                wanted_places.push(*place);
            }
        }
        if identities.is_empty() {
            return Ok(());
        }
        self.conditions.count_examined(identities.len());
        let filter = self.conditions.filter.as_ref();
        let needs_texts = filter.is_some() || (self.wants_records && reader.has_texts());
        let written = if needs_texts { Some(reader.texts(&identities).ok_or_else(malformed)?) } else { None };
        let passes = match (filter, &written) {
            (Some(filter), Some((origin, texts))) => {
                filter.passes(origin, joined(texts).ok_or_else(malformed)?, places[0].version)?
            }
            _ => vec![true; identities.len()],
        };
        for (nth, (identity, place)) in identities.into_iter().zip(wanted_places).enumerate() {
            if !passes[nth] {
                continue;
            }
            let record = match &written {
                _ if !self.wants_records => Some(String::new()),
                Some((origin, texts)) => as_json(&texts[nth].1, origin),
                None => self.used_fields(reader, &identity, place),
            };
            events.push(StoredEvent {
                id: identity.id,
                version: place.version,
                key: identity.key,
                time: place.time,
                row: None,
                record: record.ok_or_else(malformed)?,
                is_partial: !reader.has_texts(),
                number: place.record,
            });
        }
        Ok(())
    }

    /// As much of a record as a table has that stores only the fields that it uses, as a JSON object.
    fn used_fields(&self, reader: &mut GroupReader<'_>, identity: &Identity, place: EventPlace) -> Option<String> {
        let (job, schema) = (self.table.job(), self.table.schema());
        let batch = reader.batch()?;
        let draft = batch.draft(identity.index);
        let mut time = Vec::new();
        schema.time_formatter.clone().write_json(place.time, &mut time);

        let mut fields = vec![(&job.time, String::from_utf8(time).ok()?)];
        let inputs = self.table.0.compiled.plan.layout.inputs.iter().map(|input| &input.field);
        fields.extend(inputs.zip(batch.content(identity.index)?.1.iter().map(value_json)));
        fields.extend(schema.keys.iter().zip(identity.key.parts().map(|part| to_string(&part))));
        fields.extend(job.id.as_ref().map(|name| (name, to_string(&draft.id))));
        fields.extend(job.revision.as_ref().map(|name| (name, value_json(&Value::from(draft.revision)))));
        fields.extend(job.source.as_ref().map(|name| (name, to_string(&draft.source))));
        // One field may serve twice, as a key and in an aggregate.
        fields.sort_by_key(|(name, _)| *name);
        fields.dedup_by_key(|(name, _)| *name);
        let members: Vec<_> = fields.iter().map(|(name, value)| format!("{}:{value}", to_string(name))).collect();
        Some(format!("{{{}}}", members.join(",")))
    }
}

//! Checks that a topic is still the one that was read, and that it still has all that was not.
//!
//! An offset alone proves nothing, since a topic that is made anew counts from 0 again. So a position has two
//! **landmarks** for each partition, which are its first and last message that were read. They are fetched again, and
//! compared. Retention and compaction may have removed either, and then it shows nothing.

use std::ops::ControlFlow;

use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::format::v2::kafka::{Landmark, PartitionPosition, TopicPosition};
use crate::kafka::{Connection, KafkaTopic};
use crate::{Error, Reject, Result};

pub(super) fn landmark_of(message: &BorrowedMessage<'_>) -> Landmark {
    let timestamp = message.timestamp().to_millis().unwrap_or(-1);
    let key = xxh3_64_with_seed(message.key().unwrap_or_default(), timestamp as u64);
    Landmark { offset: message.offset(), digest: xxh3_64_with_seed(message.payload().unwrap_or_default(), key) }
}

/// What a partition has at a landmark's offset.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sighting {
    Same,
    /// Another message, or the partition is too short to have that offset.
    Different,
    Nothing,
}

/// The offsets that the partitions have now.
pub(super) struct Extent {
    starts: Vec<i64>,
    pub ends: Vec<i64>,
}

impl Extent {
    pub fn of(connection: &Connection, topic: &KafkaTopic, count: usize) -> Result<Self> {
        // The starts come first, so that none is past its end.
        let starts = connection.offsets(topic, count, Offset::Beginning)?;
        Ok(Self { starts, ends: connection.offsets(topic, count, Offset::End)? })
    }

    /// Where a first read starts in each partition.
    fn first_offsets(&self, connection: &Connection, topic: &KafkaTopic, since: Option<u64>) -> Result<Vec<i64>> {
        let Some(since) = since else { return Ok(self.starts.clone()) };
        let found = connection.offsets(topic, self.ends.len(), Offset::Offset(since.min(i64::MAX as u64) as i64))?;
        Ok(found.iter().zip(&self.ends).map(|(found, end)| if *found < 0 { *end } else { *found.min(end) }).collect())
    }

    /// Looks for one landmark of each partition.
    fn look_for(
        &self,
        connection: &Connection,
        topic: &KafkaTopic,
        landmarks: &[Option<Landmark>],
    ) -> Result<Vec<Sighting>> {
        let mut sightings = vec![Sighting::Nothing; landmarks.len()];
        let mut starts = Vec::new();
        for (partition, landmark) in landmarks.iter().enumerate() {
            match landmark {
                Some(landmark) if landmark.offset >= self.ends[partition] => sightings[partition] = Sighting::Different,
                Some(landmark) if landmark.offset >= self.starts[partition] => {
                    starts.push((partition, Offset::Offset(landmark.offset)));
                }
                _ => {}
            }
        }
        connection.scan(topic, &starts, |message| {
            let (partition, found) = (message.partition() as usize, landmark_of(message));
            if let Some(landmark) = landmarks[partition].filter(|landmark| landmark.offset == found.offset) {
                sightings[partition] = if found == landmark { Sighting::Same } else { Sighting::Different };
            }
            ControlFlow::Break(())
        })?;
        Ok(sightings)
    }
}

/// Fits a position to the topic as it is now, and returns a reject for each loss.
pub(super) fn reconcile(
    connection: &Connection,
    topic: &KafkaTopic,
    extent: &Extent,
    position: &mut TopicPosition,
) -> Result<Vec<Reject>> {
    let count = extent.ends.len();
    let at = |next: i64| PartitionPosition { next, first: None, last: None };
    if position.partitions.is_empty() {
        position.partitions = extent.first_offsets(connection, topic, position.since)?.into_iter().map(at).collect();
        return Ok(Vec::new());
    }

    let mut losses = Vec::new();
    let mut report = |partition: usize, message: String| {
        losses.push(Reject::lost(format!("{topic} partition {partition}"), "trimmed", message));
    };
    let made_anew =
        |next: i64| format!("the topic was made anew, so any messages that it had from offset {next} on are lost");
    // A topic can gain partitions, but never lose any.
    let known_count = position.partitions.len();
    let has_lost_partitions = count < known_count;
    for (partition, gone) in position.partitions.iter().enumerate().skip(count) {
        report(partition, made_anew(gone.next));
    }
    position.partitions.resize(count, at(0));

    let partitions = &mut position.partitions;
    let firsts = extent.look_for(connection, topic, &partitions.iter().map(|read| read.first).collect::<Vec<_>>())?;
    let lasts = extent.look_for(connection, topic, &partitions.iter().map(|read| read.last).collect::<Vec<_>>())?;
    let has_sighted = |sighting: Sighting| firsts.contains(&sighting) || lasts.contains(&sighting);
    if has_lost_partitions && has_sighted(Sighting::Same) && !has_sighted(Sighting::Different) {
        // It is the same topic, so a broker has yet to hear of its newest partitions. If their offsets were forgotten,
        // they would be read again from their starts.
        let cause = format!("a broker knows only {count} of the {known_count} partitions of {topic}");
        let remedy = format!("if that lasts, give the topic {known_count} partitions again");
        return Err(Error::new("unavailable", format!("{cause}; {remedy}")));
    }
    let is_new_topic = has_lost_partitions || firsts.contains(&Sighting::Different);
    for (partition, read) in partitions.iter_mut().enumerate() {
        let (start, end, next) = (extent.starts[partition], extent.ends[partition], read.next);
        let has_lost_its_end = lasts[partition] == Sighting::Different || end < next;
        let is_recognised = firsts[partition] == Sighting::Same || lasts[partition] == Sighting::Same;
        let has_nothing_that_was_read = is_new_topic || (read.first.is_none() && has_lost_its_end);
        if has_nothing_that_was_read && !is_recognised {
            if next > 0 {
                report(partition, made_anew(next));
            }
            *read = at(0);
        } else if firsts[partition] == Sighting::Different {
            let cause = "the topic was made anew while it was being read";
            report(partition, format!("{cause}, so some of its messages before offset {next} may not have been read"));
            read.first = read.last;
        } else if has_lost_its_end {
            // Reading it again from its start would count what it has kept a second time.
            read.next = next.min(end);
            read.last = None;
            let cause = "the partition was rolled back or made anew, so it has lost messages";
            report(
                partition,
                format!("{cause}; those that it has before offset {} are taken to have been read", read.next),
            );
        }
        if read.next < start {
            report(partition, format!("offsets {} to {} were deleted before they were read", read.next, start - 1));
            read.next = start;
        }
    }
    Ok(losses)
}

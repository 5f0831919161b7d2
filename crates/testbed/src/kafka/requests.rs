//! Answers requests. Each has one version, and the comments name the fields that are passed over or constant.

use std::time::Duration;

use super::Shared;
use super::cluster::{Cluster, Log, UNKNOWN_TOPIC};
use super::wire::{Reader, Writer};
use crate::PASSWORD;

const OFFSET_OUT_OF_RANGE: i16 = 1;
const UNSUPPORTED_VERSION: i16 = 35;
const TOPIC_ALREADY_EXISTS: i16 = 36;
const SASL_AUTHENTICATION_FAILED: i16 = 58;
const NODE: i32 = 1;
/// The partitions of a topic that is created with the cluster's default.
const DEFAULT_PARTITIONS: i32 = 3;

const API_VERSIONS: i16 = 18;
const SASL_HANDSHAKE: i16 = 17;
const SASL_AUTHENTICATE: i16 = 36;

type Handler = fn(&Shared, &mut Reader<'_>, &mut Writer);

/// The key and the version of each kind of request that needs a login.
const HANDLERS: [(i16, i16, Handler); 11] = [
    (0, 7, produce),
    (1, 10, fetch),
    (2, 2, list_offsets),
    (3, 4, metadata),
    (8, 7, commit_offsets),
    (9, 3, fetch_offsets),
    (10, 2, find_coordinator),
    (19, 4, create_topics),
    (22, 1, init_producer_id),
    (24, 0, add_partitions_to_transaction),
    (26, 1, end_transaction),
];

/// The answer to a request, after its length. `None` if the connection is to be closed.
pub fn answer(shared: &Shared, request: &[u8], is_logged_in: &mut bool) -> Option<Vec<u8>> {
    let (request, mut out) = (&mut Reader(request), Writer::default());
    let (key, version, correlation, _client) = (request.i16(), request.i16(), request.i32(), request.string());
    out.i32(correlation);
    match key {
        API_VERSIONS => {
            let mut versions = vec![(API_VERSIONS, 0), (SASL_HANDSHAKE, 1), (SASL_AUTHENTICATE, 0)];
            versions.extend(HANDLERS.map(|(key, version, _)| (key, version)));
            out.i16(if version == 0 { 0 } else { UNSUPPORTED_VERSION });
            out.list(&versions, |out, (key, version)| _ = out.i16(*key).i16(0).i16(*version));
        }
        SASL_HANDSHAKE => _ = out.i16(0).i32(1).string("PLAIN"),
        SASL_AUTHENTICATE => {
            *is_logged_in = request.bytes() == format!("\0retide\0{PASSWORD}").as_bytes();
            out.i16(if *is_logged_in { 0 } else { SASL_AUTHENTICATION_FAILED }).string("wrong password").i32(0);
        }
        _ => {
            let (.., handler) = HANDLERS.iter().find(|known| (known.0, known.1) == (key, version) && *is_logged_in)?;
            handler(shared, request, &mut out);
        }
    }
    Some(out.0)
}

fn metadata(shared: &Shared, request: &mut Reader<'_>, out: &mut Writer) {
    let cluster = shared.cluster();
    let wants_all = Reader(request.0).i32() < 0;
    let topics = if wants_all { cluster.topics.keys().cloned().collect() } else { request.list(Reader::string) };
    // The throttle time, and one broker with no rack.
    out.i32(0).i32(1).i32(NODE).string("127.0.0.1").i32(shared.port.into()).i16(-1);
    out.string(&format!("cluster-{}", shared.port)).i32(NODE);
    out.list(&topics, |out, topic| {
        let partitions: Vec<i32> = (0..cluster.topics.get(topic).map_or(0, Vec::len) as i32).collect();
        out.i16(if partitions.is_empty() { UNKNOWN_TOPIC } else { 0 }).string(topic).raw(&[0]);
        // The leader, the replicas, and those in sync.
        out.list(&partitions, |out, number| _ = out.i16(0).i32(*number).i32(NODE).i32(1).i32(NODE).i32(1).i32(NODE));
    });
}

fn find_coordinator(shared: &Shared, _: &mut Reader<'_>, out: &mut Writer) {
    out.i32(0).i16(0).i16(-1).i32(NODE).string("127.0.0.1").i32(shared.port.into());
}

fn create_topics(shared: &Shared, request: &mut Reader<'_>, out: &mut Writer) {
    let topics = request.list(|topic| {
        let (name, partitions, _replicas) = (topic.string(), topic.i32(), topic.i16());
        let _assignments = topic.list(|assignment| (assignment.i32(), assignment.list(Reader::i32)));
        let _settings = topic.list(|setting| (setting.string(), setting.string()));
        (name, if partitions < 0 { DEFAULT_PARTITIONS } else { partitions })
    });
    let mut cluster = shared.cluster();
    out.i32(0).list(&topics, |out, (name, partitions)| {
        out.string(name).i16(if cluster.topics.contains_key(name) { TOPIC_ALREADY_EXISTS } else { 0 }).i16(-1);
        cluster.topics.entry(name.clone()).or_insert_with(|| (0..*partitions).map(|_| Log::default()).collect());
    });
}

fn produce(shared: &Shared, request: &mut Reader<'_>, out: &mut Writer) {
    let (_transactional_id, _acks, _timeout) = (request.string(), request.i16(), request.i32());
    let mut cluster = shared.cluster();
    out.partitions(&request.partitions(Reader::bytes), |out, topic, partition, batch| {
        let offset = cluster.produce(topic, partition, batch);
        // The time of the append, and the log's start.
        out.i16(offset.err().unwrap_or(0)).i64(offset.unwrap_or(-1)).i64(-1).i64(0);
    });
    out.i32(0);
    shared.has_grown.notify_all();
}

fn fetch(shared: &Shared, request: &mut Reader<'_>, out: &mut Writer) {
    let (_replica, wait, _min_bytes, mut room) = (request.i32(), request.i32(), request.i32(), request.i32());
    let (is_committed_only, _session, _session_epoch) = (request.i8() == 1, request.i32(), request.i32());
    let asked = request.partitions(|partition| {
        let (_leader_epoch, offset, _log_start) = (partition.i32(), partition.i64(), partition.i64());
        (offset, partition.i32())
    });
    let has_nothing = |cluster: &mut Cluster| {
        asked.iter().all(|(topic, partitions)| {
            partitions.iter().all(|(number, (offset, _))| {
                cluster.log(topic, *number).is_some_and(|log| log.visible_end(is_committed_only) == *offset)
            })
        })
    };
    let wait = Duration::from_millis(wait as u64);
    let (mut cluster, _) = shared.has_grown.wait_timeout_while(shared.cluster(), wait, has_nothing).unwrap();

    // The throttle time, the error, and the session.
    out.i32(0).i16(0).i32(0).partitions(&asked, |out, topic, number, &(offset, mut own_room)| {
        let log = match cluster.log(topic, number) {
            Some(log) if (log.start..=log.end).contains(&offset) => log,
            found => {
                out.i16(if found.is_some() { OFFSET_OUT_OF_RANGE } else { UNKNOWN_TOPIC });
                out.i64(-1).i64(-1).i64(-1).i32(0).i32(0);
                return;
            }
        };
        let end = log.visible_end(is_committed_only);
        let mut batches = Vec::new();
        for batch in &log.batches[log.batches.partition_point(|batch| batch.end <= offset)..] {
            if batch.end > end || own_room <= 0 || room <= 0 {
                break;
            }
            own_room -= batch.bytes.len() as i32;
            room -= batch.bytes.len() as i32;
            batches.push(&batch.bytes);
        }
        let aborted: Vec<_> =
            log.aborted.iter().filter(|aborted| is_committed_only && aborted.marker >= offset).collect();
        out.i16(0).i64(log.end).i64(log.visible_end(true)).i64(log.start);
        out.list(&aborted, |out, aborted| _ = out.i64(aborted.producer).i64(aborted.first));
        out.i32(batches.iter().map(|bytes| bytes.len() as i32).sum());
        for bytes in batches {
            out.raw(bytes);
        }
    });
}

/// Kafka finds a timestamp's own record. This finds the start of its batch.
fn list_offsets(shared: &Shared, request: &mut Reader<'_>, out: &mut Writer) {
    let (_replica, is_committed_only) = (request.i32(), request.i8() == 1);
    let mut cluster = shared.cluster();
    out.i32(0).partitions(&request.partitions(Reader::i64), |out, topic, number, timestamp| {
        let offset = cluster.log(topic, number).map(|log| match timestamp {
            -1 => log.visible_end(is_committed_only),
            -2 => log.start,
            _ => {
                let found = log.batches.iter().find(|batch| batch.end > log.start && batch.max_timestamp >= *timestamp);
                found.map_or(-1, |batch| batch.first.max(log.start))
            }
        });
        out.i16(if offset.is_some() { 0 } else { UNKNOWN_TOPIC }).i64(-1).i64(offset.unwrap_or(-1));
    });
}

fn commit_offsets(shared: &Shared, request: &mut Reader<'_>, out: &mut Writer) {
    let (group, _generation, _member, _instance) =
        (request.string(), request.i32(), request.string(), request.string());
    // An offset comes with a leader's epoch and a note.
    let offsets = request.partitions(|partition| (partition.i64(), partition.i32(), partition.string()));
    out.i32(0).partitions(&offsets, |out, topic, number, (offset, ..)| {
        shared.cluster().offsets.insert((group.clone(), topic.into(), number), *offset);
        out.i16(0);
    });
}

fn fetch_offsets(shared: &Shared, request: &mut Reader<'_>, out: &mut Writer) {
    let group = request.string();
    out.i32(0).partitions(&request.partitions(|_| ()), |out, topic, number, ()| {
        let offset = shared.cluster().offsets.get(&(group.clone(), topic.into(), number)).copied();
        out.i64(offset.unwrap_or(-1)).string("").i16(0);
    });
    out.i16(0);
}

fn init_producer_id(shared: &Shared, request: &mut Reader<'_>, out: &mut Writer) {
    let (producer, epoch) = shared.cluster().start_producer(&request.string());
    out.i32(0).i16(0).i64(producer).i16(epoch);
    shared.has_grown.notify_all();
}

fn add_partitions_to_transaction(shared: &Shared, request: &mut Reader<'_>, out: &mut Writer) {
    let (mut cluster, id) = (shared.cluster(), request.string());
    let error = cluster.check_producer(&id, request.i64(), request.i16());
    out.i32(0).partitions(&request.partitions(|_| ()), |out, topic, number, ()| {
        if error == 0 {
            cluster.add_to_transaction(&id, topic, number);
        }
        out.i16(error);
    });
}

fn end_transaction(shared: &Shared, request: &mut Reader<'_>, out: &mut Writer) {
    let (mut cluster, id) = (shared.cluster(), request.string());
    let error = cluster.check_producer(&id, request.i64(), request.i16());
    if error == 0 {
        cluster.end_transaction(&id, request.i8() == 1);
    }
    out.i32(0).i16(error);
    shared.has_grown.notify_all();
}

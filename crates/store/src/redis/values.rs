//! Latest state, values by key and ordered records on Redis.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use redis::cmd;

use super::Redis;
use super::reply::Fields;
use super::script::{Call, Script, script};
use crate::backend::{KvBackend, LatestBackend, RecordsBackend, Reply, rules};
use crate::latest::stored::{corrupt_record, kind_name, parse_mark};
use crate::latest::{EventTime, Outcome, Status, Stored};
use crate::records::BESIDE_TOPIC;
use crate::{Record, Result};

/// The fields of a record's hash. They are those of `event-watermark-store`, so each can read the other's records.
const FIELDS: [&str; 11] = [
    "schema",
    "kind",
    "event_time",
    "received_at",
    "operation_present",
    "operation_id",
    "operation_fingerprint",
    "value_present",
    "value",
    "reason_present",
    "reason",
];

fn without_flags(fields: Vec<Option<Vec<u8>>>) -> Result<[Option<Vec<u8>>; 7], &'static str> {
    let fields = <[_; FIELDS.len()]>::try_from(fields).ok().filter(|fields| fields[0].as_deref() == Some(b"2"));
    let [_, kind, event_time, received_at, has_operation, id, fingerprint, has_value, value, has_reason, reason] =
        fields.ok_or("its schema is not 2")?;
    let flagged = |flag: &Option<Vec<u8>>, text: Option<Vec<u8>>| match (flag.as_deref(), text.unwrap_or_default()) {
        (Some(b"1"), text) => Ok(Some(text)),
        (Some(b"0"), text) if text.is_empty() => Ok(None),
        _ => Err("a field disagrees with its flag"),
    };
    let (id, fingerprint) = (flagged(&has_operation, id)?, flagged(&has_operation, fingerprint)?);
    Ok([kind, event_time, received_at, id, fingerprint, flagged(&has_value, value)?, flagged(&has_reason, reason)?])
}

impl Redis {
    fn latest_key(&self, key: &str) -> String {
        let mut name = String::with_capacity(self.latest_prefix.len() + key.len() * 4 / 3 + 12);
        name.extend([&*self.latest_prefix, "{"]);
        URL_SAFE_NO_PAD.encode_string(key, &mut name);
        name + "}:record"
    }
}

fn with_time(call: Call<'_>, time: EventTime) -> Call<'_> {
    if let Some(integer) = time.as_i64() { call.arg(integer) } else { call.arg(time.to_string()) }
}

impl LatestBackend for Redis {
    fn transition<'a>(&'a self, key: &'a str, incoming: Stored, ttl: Option<i64>) -> Reply<'a, Outcome> {
        Reply::later(async move {
            let (name, operation) = (self.latest_key(key), incoming.operation.as_deref());
            let call = script!("latest").on(&name, &[]).arg(kind_name(incoming.kind));
            let mut call = with_time(with_time(call, incoming.event_time), incoming.received_at)
                .optional(operation.map(|operation| &*operation.id))
                .optional(operation.map(|operation| &operation.fingerprint[..]));
            for text in [incoming.value.as_deref(), incoming.reason.as_deref()] {
                call = call.arg(u8::from(text.is_some())).optional(text);
            }
            // `<status> <kind> <time>`, since one text costs the server less than a list.
            let reply = call.optional(ttl).run(self).await?.text()?;
            let (status, previous) = reply.split_once(' ').unwrap_or((&reply, ""));
            let known =
                [Status::Applied, Status::Refreshed, Status::Replayed, Status::Stale, Status::BlockedByTerminal];
            let Some(status) = known.into_iter().find(|known| known.name() == status) else {
                let conflict = operation.filter(|_| status == "conflict");
                return Err(conflict
                    .map_or_else(|| corrupt_record(key, previous), |held| rules::operation_conflict(key, &held.id)));
            };
            let previous = previous.split_once(' ').map(|(kind, time)| parse_mark(kind.as_bytes(), time.as_bytes()));
            Ok(Outcome::new(status, previous.transpose().map_err(|fault| corrupt_record(key, fault))?, incoming.mark()))
        })
    }

    fn record<'a>(&'a self, key: &'a str) -> Reply<'a, Option<Stored>> {
        Reply::later(async move {
            let name = self.latest_key(key);
            let reply = self.send(&name, cmd("HMGET").arg(&name).arg(&FIELDS)).await?.list()?;
            let mut fields = reply.each(Fields::optional_bytes)?;
            // Absent, or a hash with none of the fields. Only a second look, in one piece, tells which.
            if fields.iter().all(Option::is_none) {
                let pairs = self
                    .send(&name, cmd("HGETALL").arg(&name))
                    .await?
                    .list()?
                    .each(|pair| Ok((pair.bytes()?, pair.bytes()?)))?;
                if pairs.is_empty() {
                    return Ok(None);
                }
                fields = FIELDS
                    .map(|field| pairs.iter().find(|pair| pair.0 == field.as_bytes()).map(|pair| pair.1.clone()))
                    .into();
            }
            Stored::from_fields(key, without_flags(fields).map_err(|fault| corrupt_record(key, fault))?).map(Some)
        })
    }
}

impl KvBackend for Redis {
    fn get<'a>(&'a self, key: &'a str) -> Reply<'a, Option<Vec<u8>>> {
        let key = self.key("kv", key);
        Reply::later(async move { self.send(&key, cmd("GET").arg(&key)).await?.optional_bytes() })
    }

    fn set<'a>(&'a self, key: &'a str, value: &'a [u8], ttl: Option<i64>) -> Reply<'a, ()> {
        let (key, expiry) = (self.key("kv", key), ttl.map(|ttl| ("PX", ttl)));
        Reply::later(async move { self.send(&key, cmd("SET").arg(&key).arg(value).arg(expiry)).await.map(drop) })
    }

    fn delete<'a>(&'a self, key: &'a str) -> Reply<'a, bool> {
        let key = self.key("kv", key);
        Reply::later(async move { self.send(&key, cmd("DEL").arg(&key)).await?.flag() })
    }

    fn ttl<'a>(&'a self, key: &'a str) -> Reply<'a, Option<i64>> {
        let key = self.key("kv", key);
        Reply::later(async move {
            Ok(Some(self.send(&key, cmd("PTTL").arg(&key)).await?.integer()?).filter(|left| *left > 0))
        })
    }
}

fn with_range<'a>(call: Call<'a>, from: &[u8], to: Option<&[u8]>) -> Call<'a> {
    call.arg([b"[", from].concat()).arg(to.map_or(b"+".into(), |to| [b"(", to].concat()))
}

impl Redis {
    /// A call with the keys that `records.lua` lists. `key` is the first of them.
    fn on_records<'a>(&self, script: &Script, key: &'a str, name: &str) -> Call<'a> {
        script.on_keys(key, [format!("{key}:order"), self.key("topic", name)].into_iter())
    }
}

impl RecordsBackend for Redis {
    fn put<'a>(&'a self, name: &'a str, records: &'a [(&'a [u8], &'a [u8])]) -> Reply<'a, ()> {
        Reply::later(async move {
            let key = self.key("records", name);
            // The log's own records are a few bytes each, and archiving needs them in order to free memory.
            let may_pass_maxmemory = name.starts_with(BESIDE_TOPIC);
            let call = self.on_records(script!("common", "records", "records_put"), &key, name);
            let call = call.arg(u8::from(may_pass_maxmemory));
            records.iter().fold(call, |call, (key, value)| call.arg(key).arg(value)).run(self).await.map(drop)
        })
    }

    fn scan<'a>(&'a self, name: &'a str, from: &'a [u8], to: Option<&'a [u8]>, limit: usize) -> Reply<'a, Vec<Record>> {
        Reply::later(async move {
            let key = self.key("records", name);
            let call = self.on_records(script!("common", "records", "records_scan"), &key, name);
            let call = with_range(call, from, to).arg(limit);
            call.run(self).await?.list()?.each(|fields| -> Result<Record> { Ok((fields.bytes()?, fields.bytes()?)) })
        })
    }

    fn delete_some<'a>(&'a self, name: &'a str, from: &'a [u8], to: Option<&'a [u8]>) -> Reply<'a, bool> {
        Reply::later(async move {
            let key = self.key("records", name);
            let call = self.on_records(script!("common", "records", "records_delete"), &key, name);
            with_range(call, from, to).run(self).await?.flag()
        })
    }
}

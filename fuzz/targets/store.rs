//! The store's decoders: archive segments, records of latest state, exact JSON, event times and URLs.
#![no_main]

use retide_fuzz::{block_on, sealed, seeds, unsealed};
use retide_store::Store;
use retide_store::internal::{file_of, parse_exact_json, without_secrets};
use retide_store::latest::{Codec, EventTime, Json, Stored};
use serde_json::Value;

fn samples() -> Vec<Vec<u8>> {
    let segment =
        seeds::file("crates/store/tests/golden/archive-v1/topic-6125d6afb39c081e/00000000000000000002.segment");
    let record = format!("upsert|12.5|1772614800000|op-1|{}|\"é\"|why", "0a".repeat(32));
    let texts = [
        &record,
        "terminal|1e21|-5",
        r#"{"b":[1.5e300,-0,"\u00e9\"7"],"10":null,"2":{"a":true,"n":18446744073709551615}}"#,
        "9223372036854775807|9223372036854775808",
        "redis://user:pass@host:1/2?namespace=a%20b",
        "memory:?namespace=x&timeout_ms=5",
    ];
    texts.map(Vec::from).into_iter().chain([unsealed(&segment).to_vec()]).collect()
}

fn segment(bytes: &[u8]) {
    let number = |at: usize| bytes.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |word| u64::from_le_bytes(*word));
    let segment = sealed(bytes);
    if let Ok(again) = retide_store::log::recode_segment(&segment, number(10), number(18)) {
        assert_eq!(again, segment);
    }
}

fn record(bytes: &[u8]) {
    let mut fields = bytes.split(|byte| *byte == b'|');
    let fields = [(); 7].map(|()| fields.next().filter(|field| field != b"-").map(Vec::from));
    if let Ok(stored) = Stored::from_fields("key", fields) {
        assert_eq!(Stored::from_fields("key", stored.to_fields()).unwrap(), stored);
    }
}

fn json(text: &str) {
    let Ok(value) = parse_exact_json(text) else { return };
    let codec = Json::default();
    let stored = codec.encode(&value).unwrap();
    let decoded: Value = codec.decode(&stored).unwrap();
    assert_eq!(codec.encode(&decoded).unwrap(), stored);
    assert_eq!(codec.encode(&parse_exact_json(&stored).unwrap()).unwrap(), stored);
}

fn times(text: &str) {
    let times: Vec<EventTime> = text.split('|').take(2).flat_map(str::parse).collect();
    times.iter().for_each(|time| assert_eq!(time.to_string().parse::<EventTime>().unwrap(), *time));
    if let [a, b] = times[..] {
        assert_eq!((a.cmp(&b).is_eq(), a.cmp(&b).reverse()), (a == b, b.cmp(&a)));
        assert!(a.to_f64() >= b.to_f64() || a < b);
    }
}

/// Only a store in memory is opened, so no input can name a file or a host.
fn url(text: &str) {
    let _ = (file_of(text), without_secrets(text));
    let shown = without_secrets(&format!("redis://user:\u{1f511}{text}\u{1f511}@host/0"));
    assert!(!shown.contains('\u{1f511}'), "{shown}");
    if let Some(parameters) = text.strip_prefix("memory:") {
        let _ = block_on(Store::open(&format!("memory:{parameters}")));
    }
}

libfuzzer_sys::fuzz_target!(init: seeds::plant(samples), |bytes: &[u8]| {
    segment(bytes);
    record(bytes);
    if let Ok(text) = str::from_utf8(bytes) {
        json(text);
        times(text);
        url(text);
    }
});

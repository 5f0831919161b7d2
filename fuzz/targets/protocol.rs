//! The command protocol and the changelog verifier.
#![no_main]

use retide_formats::changelog::{Baseline, verify};
use retide_formats::protocol::{self, Stream};
use retide_fuzz::seeds;

/// The steps that a stream answers to `lines`.
fn steps(lines: &[u8]) -> Option<Vec<u8>> {
    let mut answers = Vec::new();
    Stream::new().serve(lines, &mut answers).ok().map(|()| answers)
}

/// The first commands of each case: as a request, as a stream, and as the changelog that they give.
fn from_cases() -> Vec<Vec<u8>> {
    let mut all = vec![seeds::file("crates/cli/tests/cases/checkpoint-v1.json")];
    for mut case in seeds::cases("protocol") {
        let request = &mut case["request"];
        let Some(commands) = request["commands"].as_array_mut() else { continue };
        commands.truncate(6);
        let commands: String = commands.iter().map(|command| format!("{command}\n")).collect();
        let lines = format!("{{\"config\":{}}}\n{commands}", request["config"]).into_bytes();
        all.extend(steps(&lines).into_iter().chain([lines, request.to_string().into()]));
    }
    all
}

/// Whether a sliding window is so wide that one input would take the fuzzer seconds. `limits.py` tries those.
fn is_wide(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let Some(Ok(first)) = serde_json::Deserializer::from_str(&text).into_iter::<serde_json::Value>().next() else {
        return false;
    };
    let window = &first.get("checkpoint").unwrap_or(&first)["config"]["window"];
    let overlap = window["size"].as_f64().zip(window["slide"].as_f64()).map(|(size, slide)| size / slide);
    overlap.is_some_and(|overlap| (50.0..=100_000.0).contains(&overlap))
}

libfuzzer_sys::fuzz_target!(init: seeds::plant(from_cases), |bytes: &[u8]| {
    if is_wide(bytes) {
        return;
    }
    if let Ok(report) = protocol::run(bytes).or_else(|_| protocol::resume(bytes)) {
        assert_eq!(protocol::resume(report.checkpoint()).unwrap().checkpoint(), report.checkpoint());
        Baseline::parse(report.json()).unwrap();
    }
    if let Some(steps) = steps(bytes) {
        assert_eq!(verify(&steps[..], None).unwrap().fault, None);
    }
    let _ = verify(bytes, None);
    let (first, rest) = bytes.split_at(bytes.iter().position(|byte| *byte == b'\n').unwrap_or(bytes.len()));
    let _ = Baseline::parse(first).map(|baseline| verify(rest, Some(baseline)));
});

//! The quick NDJSON scanner against the full JSON parser.
#![no_main]

use retide_formats::internal::Format;
use retide_fuzz::{scanners, seeds};

libfuzzer_sys::fuzz_target!(
    init: seeds::plant(|| seeds::inputs().into_iter().filter(|input| input.starts_with(b"{"))),
    |bytes: &[u8]| {
        // The scanner expects each line to be shaped like the last, which a copy is.
        for names in [&["t", "k", "n.v", "é"][..], &["v"]] {
            scanners::compare(&bytes.repeat(2), Format::Ndjson, names);
        }
    }
);

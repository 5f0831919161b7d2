//! The quick CSV scanner against the general one.
#![no_main]

use retide_formats::internal::Format;
use retide_fuzz::{scanners, seeds};

libfuzzer_sys::fuzz_target!(init: seeds::plant(seeds::inputs), |bytes: &[u8]| {
    for names in [&["v", "t", "k"][..], &["t"]] {
        scanners::compare(bytes, Format::Csv, names);
    }
});

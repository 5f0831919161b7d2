//! Any bytes through a whole job, which must give the same for two sizes of chunk, and on one thread or two.
//!
//! The first byte chooses the job, and whether the input is inspected too. The second is the smaller size.
//! An odd size runs on two threads.
#![no_main]

use std::io::Write;
use std::sync::{Arc, LazyLock, Mutex};

use retide_core::internal::Tuning;
use retide_fuzz::{jobs, seeds};
use retide_pipeline::{Job, Run, Summary};
use tempfile::TempDir;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

#[derive(Clone, Default)]
struct Output(Arc<Mutex<Vec<u8>>>);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn run(job: Job, chunk_bytes: usize) -> Result<(Summary, String), String> {
    let output = Output::default();
    let run = Run::new(job).input_file(FOLDER.path().join("input")).output_stream(output.clone());
    let tuning = Tuning { chunk_bytes, always_compacts: chunk_bytes < 256, ..Tuning::TINY };
    let summary = run.threads(1 + chunk_bytes % 2).tuning(tuning).execute().map_err(|error| error.to_string())?;
    Ok((summary, String::from_utf8(std::mem::take(&mut output.0.lock().unwrap())).unwrap()))
}

fn for_each_job() -> Vec<Vec<u8>> {
    seeds::inputs().iter().flat_map(|input| (0..jobs::COUNT).map(|job| [&[job, 7], &input[..]].concat())).collect()
}

libfuzzer_sys::fuzz_target!(init: seeds::plant(for_each_job), |bytes: &[u8]| {
    let [job, size, input @ ..] = bytes else { return };
    let path = FOLDER.path().join("input");
    std::fs::write(&path, input).unwrap();
    // encoding_rs_io loses the end of a last character if it is read into fewer than 4 bytes. No release reads so few.
    let small_size = usize::from(*size).max(4);
    assert_eq!(run(jobs::job(*job), 1 << 14), run(jobs::job(*job), small_size));
    if *job >= 0xf0 {
        let _ = retide_pipeline::Inspect::new(path).execute();
    }
});

//! Progress, warnings and refusals, while input is read.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use retide_pipeline::Notice;

use crate::console::say;

/// Shows notices on standard error, with a bar once the run has gone on for a moment.
pub struct Display {
    began: Instant,
    wants_bar: bool,
    bar: Option<ProgressBar>,
}

impl Display {
    pub fn new(may_draw: bool) -> Self {
        Self { began: Instant::now(), wants_bar: may_draw && std::io::stderr().is_terminal(), bar: None }
    }

    pub fn finish(&self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }

    pub fn show(&mut self, notice: Notice<'_>) {
        let line = match notice {
            Notice::Refused(message) => message.to_owned(),
            Notice::Warning(message) => format!("warning: {message}"),
            Notice::Progress { records, bytes, total_bytes, .. } => return self.progress(records, bytes, total_bytes),
            _ => return,
        };
        match &self.bar {
            Some(bar) => bar.suspend(|| say(&line)),
            None => say(&line),
        }
    }

    fn progress(&mut self, records: u64, bytes: u64, total_bytes: Option<u64>) {
        if !self.wants_bar || self.began.elapsed() < Duration::from_millis(200) {
            return;
        }
        let bar = self.bar.get_or_insert_with(|| {
            let template = if total_bytes.is_some() {
                "{bar:30} {percent}% {msg} {bytes_per_sec}"
            } else {
                "{spinner} {msg} {bytes}"
            };
            // Both templates are valid.
            let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
            total_bytes.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style)
        });
        bar.set_position(bytes);
        bar.set_message(format!("{records} records,"));
    }
}

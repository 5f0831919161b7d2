//! `retide window`.

use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use retide_pipeline::{Emit, Error, Job, Notice, Run};

use crate::console::say;
use crate::{Ending, interrupt};

pub const EXAMPLES: &str = "\
Examples:
  retide window usage.csv --time ts --key customer --tumbling 1mo --timezone Europe/Paris --agg sum:amount
  tail -F clicks.ndjson | retide window --time ts --key user --id id --op op --session 30m --max-delay 5s";

#[derive(clap::Args)]
pub struct Args {
    /// The files to read, in order. The default, or -, is standard input.
    files: Vec<PathBuf>,
    /// Use at most this many threads. The default is all cores; the output is the same for any number.
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    #[command(flatten)]
    job: Job,
    /// Write to this file, which appears whole or not at all.
    #[arg(long, short, value_name = "FILE", help_heading = "Output")]
    output: Option<PathBuf>,
    /// Write every refused record to this file, as NDJSON.
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    rejects: Option<PathBuf>,
}

/// Shows notices on standard error, with a bar once the run has gone on for a moment.
struct Display {
    began: Instant,
    wants_bar: bool,
    bar: Option<ProgressBar>,
}

impl Display {
    fn show(&mut self, notice: Notice<'_>) {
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
            let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
            total_bytes.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style)
        });
        bar.set_position(bytes);
        bar.set_message(format!("{records} records,"));
    }
}

pub fn execute(args: Args) -> Result<Ending, Error> {
    let output = args.output.filter(|path| path != "-");
    // A bar would garble rows that go to the same terminal while it runs.
    let shares_terminal = output.is_none() && std::io::stdout().is_terminal();
    let mut display =
        Display { began: Instant::now(), wants_bar: std::io::stderr().is_terminal() && !shares_terminal, bar: None };
    if args.files.is_empty() && std::io::stdin().is_terminal() {
        say("reading standard input; name a file, or end the input with Ctrl-D");
    }
    let unit = if args.job.emit == Emit::Final { "row" } else { "version" };

    let mut run = Run::new(args.job).interrupt_on(interrupt::flag()).on_notice(|notice| display.show(notice));
    for file in args.files {
        run = if file == *"-" { run.input_stream("stdin", std::io::stdin()) } else { run.input_file(file) };
    }
    let run = args.rejects.into_iter().fold(output.iter().fold(run, Run::output_file), Run::rejects_file);
    let result = args.threads.map(usize::from).into_iter().fold(run, Run::threads).execute();
    display.bar.iter().for_each(ProgressBar::finish_and_clear);

    let summary = result?;
    if summary.interrupted {
        let discarded = output.map_or(String::new(), |path| format!(", and {} was not written", path.display()));
        say(&format!("interrupted: open rows were not made final{discarded}"));
        say(&summary.to_string());
        return Ok(Ending::Interrupted);
    }
    say(&format!("{summary}; wrote {} {unit}{}", summary.written, if summary.written == 1 { "" } else { "s" }));
    Ok(Ending::clean_if(summary.refused() == 0))
}

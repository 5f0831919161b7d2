//! `retide window`.

use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use retide_pipeline::{Emit, Error, Job, Run};

use crate::console::say;
use crate::progress::Display;
use crate::{Ending, interrupt};

pub const EXAMPLES: &str = "\
Examples:
  retide window usage.csv --time ts --key customer --tumbling 1mo --timezone Europe/Paris --agg sum:amount
  tail -F clicks.ndjson | retide window --time ts --key user --id id --op op --session 30m --max-delay 5s";

#[derive(clap::Args)]
pub struct Args {
    /// The files or folders to read, in order. The default, or -, is standard input.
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

pub fn execute(args: Args) -> Result<Ending, Error> {
    let output = args.output.filter(|path| path != "-");
    // A bar would garble rows that go to the same terminal while it runs.
    let shares_terminal = output.is_none() && std::io::stdout().is_terminal();
    let mut display = Display::new(!shares_terminal);
    if args.files.is_empty() && std::io::stdin().is_terminal() {
        say("reading standard input; name a file, or end the input with Ctrl-D");
    }
    let unit = if args.job.emit == Emit::Final { "row" } else { "version" };

    let mut run = Run::new(args.job).interrupt_on(interrupt::flag()).on_notice(|notice| display.show(notice));
    for file in args.files {
        run = if file == *"-" { run.input_stream("stdin", std::io::stdin()) } else { run.input_file(file) };
    }
    if let Some(path) = &output {
        run = run.output_file(path);
    }
    if let Some(path) = args.rejects {
        run = run.rejects_file(path);
    }
    if let Some(threads) = args.threads {
        run = run.threads(threads.into());
    }
    let result = run.execute();
    display.finish();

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

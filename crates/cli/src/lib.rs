//! The `retide` command: flags in, one call, output.
//!
//! It is a library only so that the Python package can include it, and is no part of the public API.

mod console;
mod demo;
mod inspect;
mod interrupt;
mod latest;
mod log;
mod logging;
mod memory;
mod progress;
mod protocol;
mod serve;
mod store;
mod supervisor;
mod table;
mod verify;
mod window;

use std::ffi::OsString;

use clap::{CommandFactory, Parser};
use retide_pipeline::Error;

pub use crate::logging::log_to_stderr;

/// Event-time windows that you can correct.
///
/// Exit status: 0 if all went well; 1 if some records or commands were refused, or a changelog is
/// wrong; 2 if the command could not run.
#[derive(Parser)]
#[command(name = "retide", version, max_term_width = 110)]
enum Command {
    /// Compute tumbling, sliding, calendar or session windows over files or a pipe.
    #[command(after_help = window::EXAMPLES)]
    Window(Box<window::Args>),
    /// Show a file's fields, its time span, how far out of order it is, and a command to start from.
    Inspect(inspect::Args),
    /// Fold a changelog, and name its first gap, stale before-image or altered final row.
    Verify(verify::Args),
    /// Run a JSON request of commands, and write its report.
    Run(protocol::Request),
    /// Go on from a checkpoint, with or without new commands.
    Resume(protocol::Request),
    /// Answer JSON commands a line at a time.
    Stream(protocol::Lines),
    /// Keep windows in a store: exactly once through any crash, with time travel.
    Table(Box<table::Args>),
    /// Serve tables and stores over HTTP, with a laboratory for the browser.
    Serve(Box<serve::Args>),
    /// Keep the newest value of each key, whatever order its changes arrive in.
    Latest(store::Args<latest::Command>),
    /// Append to, read, trim and archive the event log.
    Log(store::Args<log::Command>),
    /// Show a late merge, a retraction split, finality and a refusal, on one screen.
    Demo,
    /// Write a script that completes retide's commands and flags.
    Completions {
        /// The shell to write it for.
        shell: clap_complete::Shell,
    },
}

/// How a command that ran ended.
#[derive(Clone, Copy)]
enum Ending {
    Clean = 0,
    Refusals = 1,
    Interrupted = 130,
}

impl Ending {
    fn clean_if(is_clean: bool) -> Self {
        if is_clean { Self::Clean } else { Self::Refusals }
    }
}

fn execute(command: Command) -> Result<Ending, Error> {
    let text = match command {
        Command::Window(args) => return window::execute(*args),
        Command::Verify(args) => return verify::execute(&args),
        Command::Table(args) => return store::block_on(table::execute(*args)),
        Command::Serve(args) => return store::block_on(serve::execute(*args)),
        Command::Latest(args) => return store::block_on(latest::execute(args.command, &args.store)),
        Command::Log(args) => return store::block_on(log::execute(args.command, &args.store)),
        Command::Run(request) => return request.run(),
        Command::Resume(request) => return request.resume(),
        Command::Stream(lines) => return lines.serve(),
        Command::Inspect(args) => inspect::execute(args)?.into_bytes(),
        Command::Demo => demo::screen()?.into_bytes(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "retide", &mut script);
            script
        }
    };
    console::write(&[&text]).map(|()| Ending::Clean)
}

/// Runs the command with these arguments, of which the first is its name, and gives its exit status.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    console::quieten_decoder_panics();
    let command = Command::parse_from(arguments);
    logging::log_to_stderr();
    if matches!(command, Command::Serve(_)) {
        logging::use_json();
    }
    logging::warn_of_unknown_level();
    let result = execute(command);
    logging::flush();
    match result {
        Ok(ending) => ending as u8,
        Err(error) if error.code() == "closed-pipe" => 0,
        Err(error) => {
            console::say(&format!("retide: {error}"));
            2
        }
    }
}

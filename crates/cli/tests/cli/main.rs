//! The `retide` binary, as a user runs it.

mod adjustments;
mod auditing;
mod cloudevents;
mod columns;
mod databases;
mod debezium;
mod erasing;
mod expressions;
mod failover;
mod formats;
mod inputs;
mod kills;
mod live;
mod logging;
mod messy;
mod meters;
mod protocol;
mod redefining;
mod serve;
mod stores;
mod table;
mod verify;
mod window;
mod workbook;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

/// A folder to run in.
struct Desk(TempDir);

#[derive(Debug)]
struct Ran {
    code: i32,
    out: String,
    err: String,
}

/// Arguments are split at spaces. A `~` stands for a space inside one.
fn words(args: &str) -> Vec<String> {
    args.split_whitespace().map(|word| word.replace('~', " ")).collect()
}

impl Desk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.0.path().join(name), content).unwrap();
        self
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn files(&self) -> Vec<String> {
        let mut names: Vec<_> =
            self.0.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn spawn(&self, program: &str, args: &[String]) -> Child {
        let mut command = Command::new(program);
        command
            .args(args)
            .current_dir(&self.0)
            .env("RETIDE", env!("CARGO_BIN_EXE_retide"))
            .env_remove("RETIDE_LOG")
            .env_remove("RETIDE_STORE")
            .env_remove("RETIDE_TOKEN");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    fn start(&self, args: &[String]) -> Child {
        self.spawn(env!("CARGO_BIN_EXE_retide"), args)
    }

    fn run(&self, args: &str, input: impl AsRef<[u8]>) -> Ran {
        finish(self.start(&words(args)), input.as_ref())
    }

    /// Runs a script, in which `$RETIDE` is the binary.
    #[cfg(unix)]
    fn shell(&self, script: &str) -> Ran {
        finish(self.spawn("bash", &["-c".into(), script.into()]), b"")
    }
}

fn finish(mut child: Child, input: &[u8]) -> Ran {
    let stdin = child.stdin.take();
    let output = std::thread::scope(|scope| {
        // The command may rightly stop before it has read everything.
        scope.spawn(move || stdin.map(|mut stdin| stdin.write_all(input)));
        child.wait_with_output().unwrap()
    });
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code().unwrap(), out, err }
}

fn retide(args: &str, input: impl AsRef<[u8]>) -> Ran {
    Desk::new().run(args, input)
}

#[cfg(unix)]
fn signal(child: &Child, name: &str) {
    assert!(Command::new("bash").args(["-c", &format!("kill -{name} {}", child.id())]).status().unwrap().success());
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

impl Ran {
    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{self:#?}");
        self
    }

    #[track_caller]
    fn prints(self, out: &str) -> Self {
        assert_eq!(self.out, out, "{}", self.err);
        self
    }

    #[track_caller]
    fn says(self, part: &str) -> Self {
        assert!(self.err.contains(part), "{part:?} is not in {self:#?}");
        self
    }
}

/// A command whose input stays open.
struct Live {
    child: Child,
    stdin: ChildStdin,
    lines: Receiver<String>,
}

impl Live {
    fn start(desk: &Desk, args: &str) -> Self {
        let mut child = desk.start(&words(args));
        let (stdin, stdout, (sender, lines)) = (child.stdin.take().unwrap(), child.stdout.take().unwrap(), channel());
        std::thread::spawn(move || BufReader::new(stdout).lines().try_for_each(|line| sender.send(line.unwrap())));
        Self { child, stdin, lines }
    }

    fn send(&mut self, text: &str) {
        self.stdin.write_all(text.as_bytes()).unwrap();
    }

    /// The limit only keeps a failing test from hanging.
    fn line(&self) -> String {
        self.lines.recv_timeout(Duration::from_secs(60)).unwrap()
    }

    #[cfg(unix)]
    fn interrupt(&self) {
        signal(&self.child, "INT");
    }

    /// Ends the input, and gives what is written from here on.
    fn end(self) -> Ran {
        drop(self.stdin);
        Ran { out: self.lines.iter().map(|line| line + "\n").collect(), ..finish(self.child, b"") }
    }
}

//! A server's process.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

/// A shell script that runs a server, and sends it each signal whose name it reads. Its input ends when the tests do,
/// even if they are killed, and it then stops the server and removes its directory.
const KEEPER: &str = r#""$@" </dev/null & pid=$!
while read -r signal; do kill -s "$signal" $pid; [ "$signal" = KILL ] && { wait $pid; exit; }; done
kill -s CONT $pid; case $1 in *postgres) kill -s QUIT $pid ;; *) kill -s KILL $pid ;; esac
wait $pid; rm -rf "$PWD""#;

/// A server with a port and a directory of its own.
pub struct Server {
    /// For a store.
    pub url: String,
    /// On 127.0.0.1.
    pub port: u16,
    /// It goes when the server does.
    pub directory: PathBuf,
    user: Option<u32>,
    command: Vec<String>,
    /// What it logs once it serves.
    greeting: &'static str,
    keeper: Option<Child>,
}

/// Runs a command that must succeed, and gives what it printed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}

pub(crate) fn find(name: &str) -> Option<PathBuf> {
    static PATH: LazyLock<String> =
        LazyLock::new(|| output(&mut Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/servers"))));
    std::env::split_paths(&*PATH).map(|directory| directory.join(name)).find(|path| path.is_file())
}

/// Where a program is. `scripts/servers` installs it if need be.
pub fn program(name: &str) -> PathBuf {
    find(name).unwrap_or_else(|| panic!("the tests need {name}"))
}

/// A port that is free, and below those that the system gives to outgoing connections.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<Mutex<u16>> = LazyLock::new(|| Mutex::new(10_000 + (std::process::id() % 100) as u16 * 200));
    let mut next = NEXT.lock().unwrap();
    *next = (*next + 1..).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap();
    *next
}

/// The limit only keeps a failing test from hanging.
#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(90), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

impl Server {
    pub(crate) fn new(user: Option<u32>) -> Self {
        let directory = tempfile::Builder::new().prefix("retide-server-").tempdir().unwrap().keep();
        std::os::unix::fs::chown(&directory, user, user).unwrap();
        Self { url: String::new(), port: free_port(), directory, user, command: Vec::new(), greeting: "", keeper: None }
    }

    pub(crate) fn run(mut self, program: PathBuf, args: &str, greeting: &'static str) -> Self {
        self.command =
            [program.display().to_string()].into_iter().chain(args.split_whitespace().map(Into::into)).collect();
        self.greeting = greeting;
        self.start();
        self
    }

    /// Starts it again after [`Server::kill`], on the same port and data.
    pub fn start(&mut self) {
        let path = self.directory.join("log");
        loop {
            let (log, mut command) = (File::create(&path).unwrap(), Command::new("sh"));
            command.args(["-c", KEEPER, "keeper"]).args(&self.command).current_dir(&self.directory).process_group(0);
            command.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
            if let Some(user) = self.user {
                command.uid(user).gid(user);
            }
            self.keeper = Some(command.spawn().unwrap());
            // The workers of a PostgreSQL that was killed take a moment to notice.
            let (logged, too_soon) = (|text| fs::read_to_string(&path).unwrap().contains(text), "is still in use");
            wait_until(&format!("{} says {:?}", path.display(), self.greeting), || {
                logged(self.greeting) || logged(too_soon)
            });
            if !logged(too_soon) {
                return;
            }
            self.kill();
        }
    }

    /// Sends a signal by its name, such as `STOP`.
    pub fn signal(&self, name: &str) {
        writeln!(self.keeper.as_ref().unwrap().stdin.as_ref().unwrap(), "{name}").unwrap();
    }

    /// Kills it with no warning.
    pub fn kill(&mut self) {
        self.signal("KILL");
        self.keeper.take().unwrap().wait().unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(mut keeper) = self.keeper.take() {
            // Waiting closes the keeper's input, which makes it stop the server.
            let _ = keeper.wait();
        }
        let _ = fs::remove_dir_all(&self.directory);
    }
}

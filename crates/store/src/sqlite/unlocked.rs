//! Reads a store that cannot be opened in the usual way, because its directory is read-only or its disk is full.
//!
//! Even a reader of a file in WAL mode has to create two files beside it, through which it takes its locks. Where it
//! cannot, SQLite can still read the file as *immutable*. That is right only while the file is complete in itself and
//! nobody changes it, which SQLite takes on trust. So it is checked here, before and after every read.

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rusqlite::{Connection, OpenFlags};
use tokio::sync::Mutex;

use super::{Mode, Sqlite};
use crate::hub::{Hub, Listener};
use crate::sql::{Access, Dialect, Driver, Job};
use crate::{Error, Options, Result};

/// A store that is read without locks until it can be opened in the usual way. That is tried for every write.
pub(crate) struct Unlocked {
    path: String,
    options: Options,
    opened: Mutex<Opened>,
    /// Nothing notifies these, so followers poll.
    listeners: Arc<Hub>,
}

#[derive(Clone)]
struct Opened {
    sqlite: Arc<Sqlite>,
    /// The file as it was when it was opened. `None` once it is open in the usual way.
    stamp: Option<Stamp>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    length: u64,
    modified: SystemTime,
}

impl Stamp {
    /// `None` if the file is missing or empty, or if some of its contents are in a journal beside it.
    fn of(path: &str) -> Option<Self> {
        // SQLite keeps the journals beside the file that a link leads to.
        let path = std::fs::canonicalize(path).ok()?;
        for suffix in ["-wal", "-journal"] {
            let mut journal = path.clone().into_os_string();
            journal.push(suffix);
            if std::fs::metadata(journal).is_ok_and(|journal| journal.len() > 0) {
                return None;
            }
        }
        let file = std::fs::metadata(path).ok().filter(|file| file.is_file() && file.len() > 0)?;
        Some(Self { length: file.len(), modified: file.modified().ok()? })
    }
}

pub(super) fn connect(path: &str) -> rusqlite::Result<Connection> {
    let uri = format!("file:{}?immutable=1", utf8_percent_encode(path, NON_ALPHANUMERIC));
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    Connection::open_with_flags(uri, flags)
}

impl Opened {
    /// `cause` is why the usual way failed. It is the error if this way fails too.
    async fn without_locks(path: &str, options: &Options, cause: Error) -> Result<Self> {
        // After a timeout, another process is known to be using the file.
        let Some(stamp) = Stamp::of(path).filter(|_| cause.code() != "timeout") else { return Err(cause) };
        tracing::debug!(error = %cause, "reading a SQLite store without locks");
        let sqlite = Sqlite::open(path, Mode::Unlocked, options).await.map_err(|_| cause)?;
        Ok(Self { sqlite: Arc::new(sqlite), stamp: Some(stamp) })
    }

    fn is_outdated(&self, path: &str) -> bool {
        self.stamp.is_some() && self.stamp != Stamp::of(path)
    }
}

impl Unlocked {
    /// Opens a store that could not be opened in the usual way, for the reason `cause`.
    pub async fn open(path: String, options: &Options, cause: Error) -> Result<Self> {
        let opened = Opened::without_locks(&path, options, cause).await?.into();
        Ok(Self { path, options: options.clone(), opened, listeners: Arc::default() })
    }

    async fn opened_for(&self, access: Access) -> Result<Opened> {
        let writes = matches!(access, Access::Write { .. });
        let mut opened = self.opened.lock().await;
        if opened.is_outdated(&self.path) || (writes && opened.stamp.is_some()) {
            *opened = match Sqlite::open(&self.path, Mode::Store, &self.options).await {
                Ok(sqlite) => Opened { sqlite: Arc::new(sqlite), stamp: None },
                Err(error) if writes => return Err(error),
                Err(error) => Opened::without_locks(&self.path, &self.options, error).await?,
            };
        }
        Ok(opened.clone())
    }

    async fn transact(&self, access: Access, job: Job) -> Result<()> {
        let opened = self.opened_for(access).await?;
        let result = opened.sqlite.run(access, job).await;
        if opened.is_outdated(&self.path) {
            let cause = "was written while it was read without locks, since its directory is read-only or full";
            return Err(Error::new("unavailable", format!("{} {cause}; try again", self.path)));
        }
        result
    }
}

impl Driver for Unlocked {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn run(&self, access: Access, job: Job) -> BoxFuture<'_, Result<()>> {
        self.transact(access, job).boxed()
    }

    fn listen(&self, key: &str) -> Listener {
        self.listeners.listen(key, 1)
    }
}

//! A connection to a SQLite file.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags, Statement};

use super::{Mode, unlocked};
use crate::sql::{Cell, Param, Row, Session};
use crate::{Error, Result};

/// A WAL of this many pages is copied into the file. It is SQLite's own default.
const CHECKPOINT_PAGES: i64 = 1000;

pub(super) struct File {
    connection: Mutex<Connection>,
    path: String,
    /// How long to wait for another process's lock.
    busy_timeout: Duration,
    /// The keys to notify when the transaction ends.
    pub notifications: Mutex<Vec<String>>,
}

/// SQLite's own handler backs off to 100 ms, which starves a process beside a busy one.
fn wait_briefly(tries: i32) -> bool {
    std::thread::sleep(Duration::from_micros(500));
    tries < 100
}

fn failure(path: &str, error: &rusqlite::Error) -> Error {
    let (code, remedy) = match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
            ("timeout", "; another process holds it, so try again")
        }
        Some(ErrorCode::NotADatabase) => ("invalid", "; give a SQLite file, or the path of a new one"),
        Some(ErrorCode::CannotOpen) => ("invalid", "; check that its directory exists and can be written"),
        Some(ErrorCode::DatabaseCorrupt) => ("corrupt-state", "; restore it from a backup"),
        Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
            ("denied", "; it and its directory must be writable")
        }
        Some(ErrorCode::DiskFull) => ("full", "; its disk is full or nearly so, so free some space, or trim a table"),
        // The `-shm` file could not grow.
        _ if error.sqlite_extended_error_code() == Some(rusqlite::ffi::SQLITE_IOERR_SHMSIZE) => {
            ("full", "; free some space on its disk")
        }
        Some(ErrorCode::SystemIoFailure) => ("backend", "; check the disk's free space, and try again"),
        _ => ("backend", ""),
    };
    let is_about_values = matches!(
        error.sqlite_error_code(),
        Some(ErrorCode::ConstraintViolation | ErrorCode::TooBig | ErrorCode::TypeMismatch)
    );
    Error::new(code, format!("{path}: {error}{remedy}")).about_values_if(is_about_values)
}

/// `$2` may come before `$1`, and SQLite numbers names as it meets them.
fn bind(statement: &mut Statement<'_>, params: &[Param<'_>]) -> rusqlite::Result<()> {
    for index in 1..=statement.parameter_count() {
        let number = statement.parameter_name(index).and_then(|name| name[1..].parse::<usize>().ok());
        let value = match number.and_then(|number| params.get(number - 1)) {
            Some(Param::Null) => ValueRef::Null,
            Some(Param::Integer(integer)) => ValueRef::Integer(*integer),
            Some(Param::Text(text)) => ValueRef::Text(text.as_bytes()),
            Some(Param::Bytes(bytes)) => ValueRef::Blob(bytes),
            None => return Err(rusqlite::Error::InvalidParameterCount(params.len(), index)),
        };
        statement.raw_bind_parameter(index, value)?;
    }
    Ok(())
}

fn cell(value: ValueRef<'_>) -> Cell {
    match value {
        ValueRef::Null => Cell::Null,
        ValueRef::Integer(integer) => Cell::Integer(integer),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Cell::Bytes(bytes.into()),
        ValueRef::Real(_) => Cell::Other,
    }
}

impl File {
    pub fn open(path: String, mode: Mode, busy_timeout: Duration) -> Result<Self> {
        // The bundled SQLite reads a name that starts with `file:` as a URI, whatever the flags say.
        let plain = std::path::Path::new(".").join(&path);
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection =
            if mode == Mode::Unlocked { unlocked::connect(&path) } else { Connection::open_with_flags(plain, flags) };
        let connection = connection.map_err(|error| failure(&path, &error))?;
        connection.set_prepared_statement_cache_capacity(64);
        let file = Self { connection: connection.into(), path, busy_timeout, notifications: Mutex::default() };
        file.with(|connection| connection.busy_handler(Some(wait_briefly)))?;
        // Otherwise SQLite parses a statement again each time that its LIMIT is bound.
        file.with(|connection| connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true))?;
        if mode != Mode::Store {
            // These settings last only as long as the connection.
            let settings = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON";
            return file
                .retry_while_busy(|| true, || file.with(|connection| connection.execute_batch(settings)))
                .map(|()| file);
        }
        // This lets the file shrink. Only a new file can take it, and on any other it would wait for the write lock.
        if std::fs::metadata(&file.path).is_ok_and(|metadata| metadata.len() == 0) {
            let settings = "PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL";
            file.retry_while_busy(|| true, || file.with(|connection| connection.execute_batch(settings)))?;
        }
        // Large pages halve the cost of large entries. A file keeps the size that it was made with.
        // Checkpoints are left to `checkpoint_if_due`.
        let settings =
            "PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
            PRAGMA journal_size_limit = 67108864; PRAGMA wal_autocheckpoint = 0";
        file.retry_while_busy(|| true, || file.with(|connection| connection.execute_batch(settings))).map(|()| file)
    }

    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        work(&mut self.connection.lock()).map_err(|error| failure(&self.path, &error))
    }

    /// Repeats `attempt` while another process holds a lock, until the busy timeout or until `is_wanted` is false.
    pub fn retry_while_busy(&self, is_wanted: impl Fn() -> bool, attempt: impl Fn() -> Result<()>) -> Result<()> {
        let start = Instant::now();
        loop {
            match attempt() {
                Err(error) if error.code() == "timeout" && start.elapsed() < self.busy_timeout && is_wanted() => {
                    wait_briefly(0)
                }
                result => return result,
            };
        }
    }

    pub fn command(&self, sql: &str) -> Result<()> {
        self.with(|connection| connection.prepare_cached(sql)?.raw_execute().map(drop))
    }

    /// A failure to write or sync the commit record leaves it unknown whether that reached the disk.
    pub fn commit(&self) -> Result<()> {
        let result = self.connection.lock().prepare_cached("COMMIT").and_then(|mut commit| commit.raw_execute());
        let is_in_doubt = |error: &rusqlite::Error| error.sqlite_error_code() == Some(ErrorCode::SystemIoFailure);
        result.map(drop).map_err(|error| failure(&self.path, &error).in_doubt_if(is_in_doubt(&error)))
    }

    /// Copies the WAL into the file once it is long. SQLite would do that within a commit, while its callers wait.
    pub fn checkpoint_if_due(&self) -> Result<()> {
        let count_pages = |connection: &mut Connection| {
            connection.prepare_cached("PRAGMA wal_checkpoint(NOOP)")?.query_row([], |row| row.get::<_, i64>(1))
        };
        if self.with(count_pages)? >= CHECKPOINT_PAGES {
            self.pragma("wal_checkpoint(PASSIVE)")?;
        }
        Ok(())
    }

    pub fn is_in_transaction(&self) -> bool {
        !self.connection.lock().is_autocommit()
    }

    /// Runs a pragma that answers with a number.
    pub fn pragma(&self, pragma: &str) -> Result<i64> {
        self.with(|connection| connection.query_row(&format!("PRAGMA {pragma}"), [], |row| row.get(0)))
    }

    /// Writes the file anew, and empties its WAL.
    ///
    /// Deleted bytes stay in free pages, and also in the unused parts of pages that are in use. Only a vacuum finds both.
    pub fn purge(&self) -> Result<()> {
        self.retry_while_busy(|| true, || self.with(|connection| connection.execute_batch("VACUUM")))?;
        let empty_log = || {
            // The first column says whether another connection kept the checkpoint from finishing.
            if self.pragma("wal_checkpoint(TRUNCATE)")? == 0 {
                return Ok(());
            }
            let cause = "another process is still using it, so its WAL could not be emptied; try again";
            Err(Error::new("timeout", format!("{}: {cause}", self.path)))
        };
        self.retry_while_busy(|| true, empty_log)
    }

    /// A number that changes when another connection commits.
    pub fn data_version(&self) -> Result<i64> {
        self.with(|connection| connection.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0)))
    }
}

impl Session for File {
    fn query<'a>(&'a self, sql: &'a str, params: &'a [Param<'a>]) -> BoxFuture<'a, Result<Vec<Row>>> {
        let rows = self.with(|connection| {
            let mut statement = connection.prepare_cached(sql)?;
            bind(&mut statement, params)?;
            let columns = 0..statement.column_count();
            let cells = |row: &rusqlite::Row<'_>| columns.clone().map(|column| row.get_ref(column).map(cell)).collect();
            statement.raw_query().mapped(cells).map(|cells| cells.map(Row::new)).collect()
        });
        ready(rows).boxed()
    }

    fn execute_all<'a>(&'a self, sql: &'a str, width: usize, params: &'a [Param<'a>]) -> BoxFuture<'a, Result<u64>> {
        let changed = self.with(|connection| {
            let mut statement = connection.prepare_cached(sql)?;
            params
                .chunks(width)
                .map(|row| bind(&mut statement, row).and_then(|()| Ok(statement.raw_execute()? as u64)))
                .sum()
        });
        ready(changed).boxed()
    }

    fn script<'a>(&'a self, sql: &'a str) -> BoxFuture<'a, Result<()>> {
        ready(self.with(|connection| connection.execute_batch(sql))).boxed()
    }

    fn notify(&self, key: String) {
        self.notifications.lock().push(key);
    }
}

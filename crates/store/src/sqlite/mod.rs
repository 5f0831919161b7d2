//! SQLite: one thread writes and one reads, so that a sync holds up no reader.

mod headroom;
mod session;
mod unlocked;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::hub::{Hub, Listener};
use crate::sql::{Access, Dialect, Driver, Job};
use crate::url::Url;
use crate::{Error, Options, Result};
pub(crate) use unlocked::Unlocked;
use worker::{Role, Worker};

/// How a file is opened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// A store, whose file retide sets up.
    Store,
    /// A database of the user's. Nothing is set that stays in the file, such as its journal mode.
    Foreign,
    /// A store that is only read, and with no locks. See [`Unlocked`].
    Unlocked,
}

/// The file that a URL names.
pub(crate) fn path_of(url: &Url) -> Result<String> {
    url.finish("namespace and timeout_ms")?;
    let path = url.path().filter(|path| !path.is_empty() && path != ":memory:");
    path.ok_or_else(|| Error::invalid("the store's path is empty; give a file such as retide.db, or memory:"))
}

pub(crate) struct Sqlite {
    // Fields are dropped in order. The writer must close last, since the last connection checkpoints the WAL.
    reader: Worker,
    writer: Worker,
    listeners: Arc<Hub>,
    path: String,
    timeout: Duration,
}

impl Sqlite {
    pub async fn open(path: &str, mode: Mode, options: &Options) -> Result<Self> {
        let listeners = Arc::<Hub>::default();
        let writer = Worker::start(Role::Writer, path, mode, options, &listeners).await?;
        let reader = Worker::start(Role::Reader, path, mode, options, &listeners).await?;
        Ok(Self { reader, writer, listeners, path: path.into(), timeout: options.timeout })
    }
}

impl Driver for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn run(&self, access: Access, job: Job) -> BoxFuture<'_, Result<()>> {
        if matches!(access, Access::Read) { &self.reader } else { &self.writer }.run(job).boxed()
    }

    fn listen(&self, key: &str) -> Listener {
        let listener = self.listeners.listen(key, 1);
        // An empty job makes the reader look at whether anybody listens.
        self.reader.submit(Box::new(|_, _| async { Ok(()) }.boxed()));
        listener
    }

    /// It takes a connection of its own, since all that the workers run is inside a transaction.
    fn purge(&self) -> BoxFuture<'_, Result<()>> {
        let (path, busy_timeout) = (self.path.clone(), self.timeout);
        let work = tokio::task::spawn_blocking(move || session::File::open(path, Mode::Store, busy_timeout)?.purge());
        let stopped = |error| Error::new("backend", format!("rewriting the SQLite file was stopped: {error}"));
        work.map(move |result| result.map_err(stopped)?).boxed()
    }
}

//! SQLite: one thread writes and one reads, so that a sync holds up no reader.

mod session;
mod worker;

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::hub::{Hub, Listener};
use crate::sql::{Access, Dialect, Driver, Job};
use crate::url::Url;
use crate::{Error, Options, Result};
use worker::{Role, Worker};

pub(crate) struct Sqlite {
    // The last connection to close folds the write-ahead log into the file, so that is the writer.
    reader: Worker,
    writer: Worker,
    bells: Arc<Hub>,
}

impl Sqlite {
    pub async fn open(url: Url, options: &Options) -> Result<Self> {
        url.finish("namespace and timeout_ms")?;
        let path = url.path().filter(|path| !path.is_empty() && path != ":memory:");
        let path =
            path.ok_or_else(|| Error::invalid("the store's path is empty; give a file such as retide.db, or memory:"))?;
        let bells = Arc::<Hub>::default();
        let writer = Worker::start(Role::Writer, &path, options, &bells).await?;
        Ok(Self { reader: Worker::start(Role::Reader, &path, options, &bells).await?, writer, bells })
    }
}

impl Driver for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn run(&self, access: Access, job: Job) -> BoxFuture<'_, Result<()>> {
        if matches!(access, Access::Read) { &self.reader } else { &self.writer }.run(job).boxed()
    }

    fn listen(&self, bell: &str) -> Listener {
        let listener = self.bells.listen(bell, 1);
        // An empty job makes the reader look at whether anybody listens.
        self.reader.submit(Box::new(|_, _| async { Ok(()) }.boxed()));
        listener
    }
}

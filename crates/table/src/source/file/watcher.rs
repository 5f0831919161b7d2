//! Opens each file that takes a followed path.
//!
//! It has a thread of its own, so that it goes on while the reader is behind or the store is down. A file that it has
//! opened can be read later, even if it has been deleted by then.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::mpsc;

use super::{Look, OpenFile, unreadable};
use crate::source::POLL;
use crate::{Error, Result};

/// How many files are held open for the reader. Later ones must be found by their rotated names.
const MAX_WAITING: usize = 256;
/// How many looks in a row may fail. A new file is often unreadable until the rotation has set its owner.
const MAX_FAILURES: u32 = 40;

pub(crate) struct Watcher(mpsc::Receiver<Result<Arc<OpenFile>>>);

impl Watcher {
    pub fn start(path: PathBuf) -> Result<Self> {
        let (sender, receiver) = mpsc::channel(MAX_WAITING);
        std::thread::Builder::new()
            .spawn(move || watch(&path, &sender))
            .map_err(|error| Error::new("threads", format!("cannot start a thread: {error}")))?;
        Ok(Self(receiver))
    }

    /// The oldest file that has not been taken. `None` if none comes within [`POLL`].
    pub async fn next(&mut self) -> Result<Option<Arc<OpenFile>>> {
        match tokio::time::timeout(POLL, self.0.recv()).await {
            Ok(Some(file)) => file.map(Some),
            Ok(None) => Err(Error::new("threads", "the thread that watches a followed file has stopped")),
            Err(_elapsed) => Ok(None),
        }
    }
}

fn watch(path: &Path, sender: &mpsc::Sender<Result<Arc<OpenFile>>>) {
    let mut newest: Option<Arc<OpenFile>> = None;
    let mut failures = 0;
    while !sender.is_closed() {
        let found = match successor(path, newest.as_deref()) {
            Err(error) if failures < MAX_FAILURES => {
                tracing::debug!(path = %path.display(), %error, "a followed file cannot be opened yet");
                failures += 1;
                None
            }
            result => {
                failures = 0;
                result.map_err(|error| unreadable(path, error)).transpose()
            }
        };
        if let Some(found) = found {
            if let Ok(file) = &found
                && let Some(before) = newest.replace(Arc::clone(file))
            {
                before.set_superseded();
            }
            if sender.blocking_send(found).is_err() {
                return;
            }
        }
        std::thread::sleep(POLL);
    }
}

/// What has taken the place of the `newest` file, if anything has.
fn successor(path: &Path, newest: Option<&OpenFile>) -> io::Result<Option<Arc<OpenFile>>> {
    if let Some(newest) = newest
        && !newest.is_intact()?
    {
        return Ok(Some(Arc::new(newest.next_content()?)));
    }
    let opened = path.metadata().and_then(|metadata| {
        let named = Look::of(&metadata);
        // A writer goes on in the old file until it is told of the new one, so an empty new file proves nothing.
        let is_new = newest.is_none_or(|newest| named.length > 0 && named.inode != newest.inode);
        is_new.then(|| OpenFile::open(path).map(Arc::new)).transpose()
    });
    match opened {
        // The path is missing for a moment in most rotations.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened,
    }
}

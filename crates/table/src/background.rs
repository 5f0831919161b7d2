//! Work that goes on beside a table's commits.

use tokio::task::JoinHandle;

use crate::{Error, Result, has_threads};

/// A task that runs in the background. Dropping this aborts the task, so the work must be safe to stop at any await.
pub(crate) struct Background<T>(Stage<T>);

enum Stage<T> {
    Running(JoinHandle<Result<T>>),
    Ended(Option<Result<T>>),
}

impl<T: Send + 'static> Background<T> {
    /// Starts the work. A runtime with one thread may not run between calls, so there the work is done at once.
    pub async fn start(work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(if has_threads() { Stage::Running(tokio::spawn(work)) } else { Stage::Ended(Some(work.await)) })
    }

    pub fn has_ended(&self) -> bool {
        match &self.0 {
            Stage::Running(task) => task.is_finished(),
            Stage::Ended(_) => true,
        }
    }

    /// Waits for its end.
    pub async fn result(mut self) -> Result<T> {
        let result = match &mut self.0 {
            Stage::Running(task) => match task.await {
                // As `unavailable`, a follower would try it again for ever.
                Err(error) if error.is_panic() => Some(Err(Error::new("threads", error.to_string()))),
                result => result.ok(),
            },
            Stage::Ended(result) => result.take(),
        };
        result.unwrap_or_else(|| Err(Error::new("unavailable", "work in the background was stopped")))
    }
}

impl<T> Drop for Background<T> {
    fn drop(&mut self) {
        if let Stage::Running(task) = &self.0 {
            task.abort();
        }
    }
}

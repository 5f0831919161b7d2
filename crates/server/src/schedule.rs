//! What the server does unasked: retention, archiving, and the watermarks of quiet tables.

use std::sync::Arc;
use std::time::Duration;

use retide_table::Table;

use crate::app::App;
use crate::log;
use crate::problem::Result;

const QUIET_TICK: Duration = Duration::from_millis(500);

/// Servers that share a store may all do this at once, which is safe.
async fn retain(app: Arc<App>) -> Result<()> {
    let (keep, archive_to) = (app.settings.keep, &app.settings.archive_to);
    let one = |table: Table| async move {
        Ok(match (keep, archive_to) {
            (Some(keep), Some(location)) => table.archive(location, keep).await?,
            (Some(keep), None) => table.trim(keep).await?,
            (None, _) => 0,
        })
    };
    app.on_tables(one).await?;
    let Some(keep) = keep else { return Ok(()) };
    for topic in retide_table::internal::users_topics(&app.store).await?.iter().map(|name| app.store.topic(name)) {
        let result = if let Some(location) = archive_to {
            topic.archive(location, keep).await.map(drop)
        } else {
            topic.trim(keep).await.map(drop)
        };
        result.unwrap_or_else(|error| log::problem("topic-skipped", &error.into()));
    }
    Ok(())
}

pub(crate) async fn run(app: &Arc<App>) {
    let retention = async {
        loop {
            // In a task of its own, since a snapshot would hold up the one that accepts connections.
            if let Ok(Err(problem)) = tokio::spawn(retain(Arc::clone(app))).await {
                log::problem("retention-failed", &problem);
            }
            tokio::time::sleep(app.settings.every).await;
        }
    };
    let quiet = async {
        loop {
            tokio::time::sleep(QUIET_TICK).await;
            for table in app.known_tables().into_iter().filter(|table| table.job().quiet_after.is_some()) {
                // A failure shows in the next round of retention.
                let _ = tokio::spawn(async move { table.advance_if_quiet().await }).await;
            }
        }
    };
    tokio::join!(retention, quiet);
}

//! What the server does unasked: children that lag, retention, archiving, the watermarks of quiet tables, and unloading
//! idle ones.

use std::sync::Arc;
use std::time::Duration;

use retide_table::Table;

use crate::app::App;
use crate::log;
use crate::problem::Result;

const QUIET_TICK: Duration = Duration::from_millis(500);
/// A table that has had no write for this long gives up its memory.
const IDLE: Duration = Duration::from_secs(600);

/// Servers that share a store may all do this at once, which is safe.
async fn retain(app: Arc<App>) -> Result<()> {
    let (keep, archive_to) = (app.settings.keep, &app.settings.archive_to);
    let one = |table: Table| async move {
        // A process may have died between a commit and the children's.
        if let Err(error) = table.update_children().await {
            log::problem("child-skipped", &error.into());
        }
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
        if let Err(error) = result {
            log::problem("topic-skipped", &error.into());
        }
    }
    Ok(())
}

async fn advance_if_quiet(table: Table) {
    let name = table.name().to_owned();
    match tokio::spawn(async move { table.advance_if_quiet().await }).await {
        Ok(Ok(_)) => {}
        // The next tick tries again, and a failure that lasts is logged by the next round of retention.
        Ok(Err(error)) => tracing::debug!(table = name, %error, "cannot advance a quiet table's watermark"),
        Err(error) => tracing::warn!(table = name, %error, "advancing a quiet table's watermark did not finish"),
    }
}

pub(crate) async fn run(app: &Arc<App>) {
    let retention = async {
        loop {
            // In a task of its own, since a snapshot would hold up the one that accepts connections.
            match tokio::spawn(retain(Arc::clone(app))).await {
                Ok(Ok(())) => {}
                Ok(Err(problem)) => log::problem("retention-failed", &problem),
                Err(error) => tracing::warn!(%error, "a round of retention did not finish"),
            }
            tokio::time::sleep(app.settings.every).await;
        }
    };
    let quiet = async {
        loop {
            tokio::time::sleep(QUIET_TICK).await;
            for table in app.known_tables() {
                let has_source = app.settings.tables_with_sources.iter().any(|name| name == table.name());
                if table.job().quiet_after.is_some() && !has_source {
                    advance_if_quiet(table).await;
                } else {
                    table.unload_if_idle(IDLE);
                }
            }
        }
    };
    tokio::join!(retention, quiet);
}

//! The connection that hears NOTIFY. It only wakes followers, who also poll.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::poll_fn;
use tokio::time::sleep;
use tokio_postgres::AsyncMessage;

use super::connect::Target;
use super::pooler;
use super::session::failure;
use crate::hub::{Hub, UNNUMBERED};
use crate::store::within;
use crate::{Error, Result};

const NAME: &str = "PostgreSQL";
const RETRY: Duration = Duration::from_millis(500);
const PING: Duration = Duration::from_secs(10);

pub(super) async fn forever(target: Target, channel: Arc<str>, listeners: Arc<Hub>, timeout: Duration) {
    while let Err(error) = listen(&target, &channel, &listeners, timeout).await {
        tracing::debug!(%error, "cannot listen for notifications; followers poll until it connects again");
        sleep(RETRY).await;
    }
}

async fn in_time<T>(timeout: Duration, call: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
    let call = async { call.await.map_err(|error| failure(NAME, &error)) };
    within(timeout, NAME, call).await.map_err(|error| error.in_doubt_if(false))
}

/// Listens until the connection is lost, and gives the reason. Behind a pooler, where it cannot, it returns `Ok`.
async fn listen(target: &Target, channel: &str, listeners: &Hub, timeout: Duration) -> Result<()> {
    let (client, mut connection) = in_time(timeout, target.open()).await?;
    let receive = async {
        while let Some(message) = poll_fn(|cx| connection.poll_message(cx)).await {
            if let AsyncMessage::Notification(notification) = message.map_err(|error| failure(NAME, &error))? {
                listeners.send(notification.payload(), UNNUMBERED, &[]);
            }
        }
        Err(Error::new("unavailable", format!("{NAME} closed the connection")))
    };
    let subscribe_and_ping = async {
        if in_time(timeout, pooler::is_pooled(&client)).await? {
            return Ok(());
        }
        in_time(timeout, client.batch_execute(&format!("LISTEN {channel}"))).await?;
        listeners.send_missed();
        loop {
            sleep(PING).await;
            in_time(timeout, client.batch_execute("")).await?;
        }
    };
    tokio::select! { lost = receive => lost, lost = subscribe_and_ping => lost }
}

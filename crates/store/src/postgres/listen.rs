//! The connection that hears NOTIFY. It only wakes followers, who also poll.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::poll_fn;
use tokio::time::{sleep, timeout};
use tokio_postgres::AsyncMessage;

use super::connect::Target;
use crate::hub::{Hub, UNNUMBERED};

const RETRY: Duration = Duration::from_millis(500);
const PING: Duration = Duration::from_secs(10);

pub(super) async fn forever(target: Target, channel: Arc<str>, bells: Arc<Hub>, patience: Duration) {
    loop {
        listen(&target, &channel, &bells, patience).await;
        sleep(RETRY).await;
    }
}

/// Returns when the connection is lost.
async fn listen(target: &Target, channel: &str, bells: &Hub, patience: Duration) -> Option<()> {
    let (client, mut connection) = timeout(patience, target.config.connect(target.tls.clone())).await.ok()?.ok()?;
    let hear = async {
        loop {
            if let AsyncMessage::Notification(ring) = poll_fn(|cx| connection.poll_message(cx)).await?.ok()? {
                bells.send(ring.payload(), UNNUMBERED, &[]);
            }
        }
    };
    let ask = async {
        timeout(patience, client.batch_execute(&format!("LISTEN {channel}"))).await.ok()?.ok()?;
        bells.send_missed();
        loop {
            sleep(PING).await;
            timeout(patience, client.batch_execute("")).await.ok()?.ok()?;
        }
    };
    tokio::select! { lost = hear => lost, lost = ask => lost }
}

//! Tells a pooler, such as PgBouncer, from PostgreSQL itself.
//!
//! A pooler may run each transaction on another of its own connections, which it shares with other clients. So nothing
//! can be left on a connection between transactions: no prepared statement, and no `LISTEN`.

use tokio_postgres::{Client, SimpleQueryMessage};

/// The client sends its encoding when it connects, and PostgreSQL records where each setting came from. A pooler has
/// connected on its own account, and applies the settings of its clients with `SET`, if at all.
const IS_POOLED: &str = "SELECT 1 FROM pg_catalog.pg_settings
    WHERE (name = 'client_encoding' AND source <> 'client') OR (name = 'application_name' AND source = 'session')";

/// A direct connection that is mistaken for a pooled one still works, and is only slower.
pub(super) async fn is_pooled(client: &Client) -> Result<bool, tokio_postgres::Error> {
    Ok(client.simple_query(IS_POOLED).await?.iter().any(|message| matches!(message, SimpleQueryMessage::Row(_))))
}

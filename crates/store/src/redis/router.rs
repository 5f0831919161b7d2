//! Connections, and which server has which slot.
//!
//! The client library's own cluster and reconnection layers send a command again after a lost
//! connection, so a write could happen twice. Here a command is sent again only if the server refused it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ConnectionInfo, ProtocolVersion};
use redis::{PushInfo, PushKind, RedisError, RedisResult, Value, cmd};

use super::connect::address;
use super::reply::{Fields, failure};
use crate::store::within;
use crate::{Error, Result};

pub(super) type Address = (String, u16);

const MAX_REDIRECTS: usize = 16;
const PAUSE_WHILE_MIGRATING: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(super) struct Connection {
    pub link: MultiplexedConnection,
    is_dead: Arc<AtomicBool>,
}

impl Connection {
    pub fn is_alive(&self) -> bool {
        !self.is_dead.load(Ordering::Relaxed)
    }
}

pub(super) struct Node {
    address: Address,
    client: Client,
    connection: Mutex<Option<Connection>>,
    connecting: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Map {
    nodes: Vec<Arc<Node>>,
    /// By the last slot of each range. It is empty unless the server is a cluster.
    owners: BTreeMap<u16, Arc<Node>>,
}

pub(super) struct Router {
    pub name: String,
    pub timeout: Duration,
    info: ConnectionInfo,
    map: Mutex<Map>,
    refreshing_slots: tokio::sync::Mutex<()>,
}

/// Gives up on a connection whose answer never came, since a peer that vanished sends no reset.
struct Watchdog<'a> {
    connection: &'a AtomicBool,
    deadline: Option<Instant>,
}

impl Drop for Watchdog<'_> {
    fn drop(&mut self) {
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            self.connection.store(true, Ordering::Relaxed);
        }
    }
}

fn slot(key: &str) -> u16 {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    crc16::State::<crc16::XMODEM>::calculate(tag.filter(|tag| !tag.is_empty()).unwrap_or(key).as_bytes()) % 16_384
}

impl Router {
    pub fn new(info: &ConnectionInfo, seeds: Vec<Address>, name: &str, timeout: Duration) -> Result<Self> {
        // With RESP3 the client tells of a closed connection before the next command is lost on it.
        let info = info.clone().set_redis_settings(info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3));
        let first = match info.addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => (host.clone(), *port),
            _ => Address::default(),
        };
        let router =
            Self { name: name.into(), timeout, info, map: Mutex::default(), refreshing_slots: Default::default() };
        [first].into_iter().chain(seeds).try_for_each(|address| router.node(address).map(drop))?;
        Ok(router)
    }

    pub fn database(&self) -> i64 {
        self.info.redis_settings().db()
    }

    fn node(&self, address: Address) -> Result<Arc<Node>> {
        let mut map = self.map.lock();
        if let Some(known) = map.nodes.iter().find(|node| node.address == address) {
            return Ok(Arc::clone(known));
        }
        let mut place = self.info.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } = &mut place {
            (*host, *port) = address.clone();
        }
        let client =
            Client::open(self.info.clone().set_addr(place)).map_err(|error| failure(&self.name, "", &error))?;
        let node = Arc::new(Node { address, client, connection: Mutex::default(), connecting: Default::default() });
        map.nodes.push(Arc::clone(&node));
        Ok(node)
    }

    pub fn owner(&self, key: &str) -> Arc<Node> {
        let map = self.map.lock();
        let owner = if map.owners.is_empty() { None } else { map.owners.range(slot(key)..).next() };
        Arc::clone(owner.map_or(&map.nodes[0], |(_, node)| node))
    }

    /// A new connection, which hands `on_push` what the server sends unasked.
    pub async fn dial(&self, node: &Node, on_push: impl Fn(PushInfo) + Send + Sync + 'static) -> Result<Connection> {
        let is_dead = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&is_dead);
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_pipeline_buffer_size(1024)
            .set_push_sender(move |push: PushInfo| {
                flag.fetch_or(push.kind == PushKind::Disconnection, Ordering::Relaxed);
                on_push(push);
                Ok::<(), ()>(())
            });
        let link = node.client.get_multiplexed_async_connection_with_config(&config).await;
        link.map(|link| Connection { link, is_dead })
            .map_err(|error| failure(&self.name, "", &error).in_doubt_if(false))
    }

    async fn connection(&self, node: &Node) -> Result<Connection> {
        let alive = || node.connection.lock().clone().filter(Connection::is_alive);
        if let Some(connection) = alive() {
            return Ok(connection);
        }
        let connect = async {
            let _alone = node.connecting.lock().await;
            let connection = if let Some(connection) = alive() { connection } else { self.dial(node, drop).await? };
            Ok(node.connection.lock().insert(connection).clone())
        };
        // Less than the whole timeout, so that the caller learns that nothing was sent.
        Box::pin(within(self.timeout / 2, &self.name, connect)).await.map_err(|error| error.in_doubt_if(false))
    }

    async fn exchange(&self, mut connection: Connection, command: &Cmd, is_asking: bool) -> RedisResult<Value> {
        let mut watchdog =
            Watchdog { connection: &connection.is_dead, deadline: Some(Instant::now() + self.timeout / 2) };
        let reply = if is_asking {
            let mut both = redis::pipe();
            both.cmd("ASKING").add_command(command.clone());
            let replies = Box::pin(connection.link.send_packed_commands(&both, 0, 2)).await;
            replies.map(|mut replies| replies.pop().unwrap_or_default())
        } else {
            connection.link.send_packed_command(command).await
        };
        watchdog.deadline = None;
        connection.is_dead.fetch_or(reply.is_err(), Ordering::Relaxed);
        let reply = reply.and_then(Value::extract_error);
        // After a failover the same name may lead to the new primary.
        if reply.as_ref().is_err_and(|error| error.code() == Some("READONLY")) {
            connection.is_dead.store(true, Ordering::Relaxed);
        }
        reply
    }

    /// Asks every known server but `suspect` which server has each slot, and keeps the first answer.
    async fn refresh_slots(&self, suspect: Option<&Arc<Node>>) {
        // If another task is asking already, its answer will do.
        let Ok(_alone) = self.refreshing_slots.try_lock() else { return };
        let is_other = |node: &&Arc<Node>| suspect.is_none_or(|suspect| !Arc::ptr_eq(node, suspect));
        let nodes: Vec<_> = self.map.lock().nodes.iter().filter(is_other).cloned().collect();
        let asks: Vec<_> = nodes.iter().map(|node| Box::pin(self.slots_known_to(node))).collect();
        if asks.is_empty() {
            return;
        }
        match futures_util::future::select_ok(asks).await {
            Ok((owners, _)) => self.map.lock().owners = owners,
            Err(error) => tracing::debug!(%error, "no server gave the cluster's slots, so the known ones are kept"),
        }
    }

    async fn slots_known_to(&self, node: &Node) -> Result<BTreeMap<u16, Arc<Node>>> {
        let reply = self.exchange(self.connection(node).await?, cmd("CLUSTER").arg("SLOTS"), false).await;
        let mut ranges = Fields::of("CLUSTER SLOTS", reply.map_err(|error| failure(&self.name, "", &error))?);
        let owners = ranges.list()?.each(|ranges| {
            let mut range = ranges.list()?;
            let (_, last, mut primary) = (range.integer()?, range.integer()?, range.list()?);
            let host = primary.optional_text()?.filter(|host| !host.is_empty() && host != "?");
            Ok((last as u16, self.node((host.unwrap_or_else(|| node.address.0.clone()), primary.integer()? as u16))?))
        })?;
        Ok(owners.into_iter().collect())
    }

    fn redirect(&self, from: &Node, error: &RedisError) -> Option<Arc<Node>> {
        let (host, port) = address(error.redirect_node()?.0)?;
        let host = if host.is_empty() { from.address.0.clone() } else { host };
        // The caller then reports the redirection itself as the error.
        self.node((host, port)).inspect_err(|error| tracing::debug!(%error, "cannot follow a redirection")).ok()
    }

    /// The outer error says that the command was not run.
    pub async fn send(&self, key: &str, command: &Cmd) -> Result<RedisResult<Value>> {
        let (mut node, mut is_asking) = (self.owner(key), false);
        for _ in 0..MAX_REDIRECTS {
            let connection = match self.connection(&node).await {
                Ok(connection) => connection,
                Err(error) => {
                    // Its slots may have failed over.
                    if Box::pin(tokio::time::timeout(self.timeout / 4, self.refresh_slots(Some(&node)))).await.is_err()
                    {
                        tracing::debug!("no server gave the cluster's slots in time, so the known ones are kept");
                    }
                    let failed = std::mem::replace(&mut node, self.owner(key));
                    if Arc::ptr_eq(&failed, &node) {
                        return Err(error);
                    }
                    tracing::debug!(%error, "a server cannot be reached; trying the one that has taken over its slot");
                    continue;
                }
            };
            match self.exchange(connection, command, is_asking).await {
                Err(error) if error.code() == Some("TRYAGAIN") => {
                    tokio::time::sleep(PAUSE_WHILE_MIGRATING).await;
                    node = self.owner(key);
                    is_asking = false;
                }
                Err(error) if let Some(next) = self.redirect(&node, &error) => {
                    node = next;
                    is_asking = error.code() == Some("ASK");
                    if !is_asking {
                        Box::pin(self.refresh_slots(None)).await;
                    }
                }
                reply => return Ok(reply),
            }
        }
        Err(Error::new("unavailable", format!("the slots of {} are being moved; try again", self.name)))
    }
}

#[cfg(test)]
mod tests {
    use super::slot;

    #[test]
    fn slots_are_those_of_the_cluster_specification() {
        assert_eq!(slot("123456789"), 0x31c3);
        assert_eq!(slot("a{123456789}b{c}"), 0x31c3);
        assert_ne!(slot("a{}{123456789}"), 0x31c3);
    }
}

//! A Kafka cluster of one broker, in memory, that has as much of the protocol as librdkafka's clients need.
//!
//! It has what the other test brokers lack between them. librdkafka's mock shows aborted records to every consumer, and
//! krafka's cannot end a transaction of librdkafka's. It has no consumer groups beyond their offsets, no compaction,
//! and no time limit for transactions.

mod cluster;
mod requests;
mod wire;

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;

use cluster::{Cluster, Log};

/// A broker, which lasts as long as its process.
pub struct Kafka(Arc<Shared>);

struct Shared {
    /// The port that it tells clients to use.
    port: u16,
    needs_password: bool,
    cluster: Mutex<Cluster>,
    has_grown: Condvar,
    /// `None` while it is down.
    connections: Mutex<Option<Vec<TcpStream>>>,
}

impl Shared {
    fn cluster(&self) -> MutexGuard<'_, Cluster> {
        self.cluster.lock().unwrap()
    }

    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut is_logged_in = !self.needs_password;
        loop {
            let mut length = [0; 4];
            stream.read_exact(&mut length)?;
            let mut request = Vec::new();
            let length = u32::from_be_bytes(length).into();
            if (stream.take(length).read_to_end(&mut request)? as u64) < length {
                return Ok(());
            }
            let Some(answer) = requests::answer(self, &request, &mut is_logged_in) else { return Ok(()) };
            stream.write_all(&(answer.len() as u32).to_be_bytes())?;
            stream.write_all(&answer)?;
        }
    }
}

impl Kafka {
    /// One that asks for no password.
    pub fn start() -> Self {
        Self::behind(None).0
    }

    /// One for a proxy on the port `front`, if one is given. It then asks for the user `retide` and the usual password,
    /// by SASL PLAIN. It also returns its own port.
    pub fn behind(front: Option<u16>) -> (Self, u16) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let shared = Arc::new(Shared {
            port: front.unwrap_or(port),
            needs_password: front.is_some(),
            cluster: Mutex::default(),
            has_grown: Condvar::new(),
            connections: Mutex::new(Some(Vec::new())),
        });
        let kafka = Self(Arc::clone(&shared));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mut connections = shared.connections.lock().unwrap();
                let Some(connections) = connections.as_mut() else { continue };
                connections.retain(|earlier| earlier.peer_addr().is_ok());
                connections.push(stream.try_clone().unwrap());
                let shared = Arc::clone(&shared);
                // A connection ends in an error whenever its client goes away.
                thread::spawn(move || _ = (shared.serve(&stream), stream.shutdown(Shutdown::Both)));
            }
        });
        (kafka, port)
    }

    /// As `HOST:PORT`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.0.port)
    }

    /// Creates a topic, or gives it more partitions.
    pub fn set_partitions(&self, topic: &str, count: usize) {
        self.0.cluster().topics.entry(topic.into()).or_default().resize_with(count, Log::default);
    }

    /// Deletes a topic.
    pub fn delete(&self, topic: &str) {
        self.0.cluster().topics.remove(topic);
    }

    /// The offset after each partition's last record.
    pub fn ends(&self, topic: &str) -> Vec<i64> {
        self.0.cluster().topics[topic].iter().map(|log| log.end).collect()
    }

    /// Deletes each partition's records before an offset, as retention does.
    pub fn expire(&self, topic: &str, starts: &[i64]) {
        for (log, start) in self.0.cluster().topics.get_mut(topic).unwrap().iter_mut().zip(starts) {
            log.start = *start;
        }
    }

    /// Loses a partition's batches from an offset on, as the election of a replica that lagged does.
    pub fn roll_back(&self, topic: &str, partition: i32, end: i64) {
        let mut cluster = self.0.cluster();
        let log = cluster.log(topic, partition).unwrap();
        log.batches.retain(|batch| batch.end <= end);
        log.end = end;
    }

    /// While it is down, it closes every connection.
    pub fn set_down(&self, is_down: bool) {
        let open = std::mem::replace(&mut *self.0.connections.lock().unwrap(), (!is_down).then(Vec::new));
        for stream in open.into_iter().flatten() {
            // This fails only if the client has gone already.
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

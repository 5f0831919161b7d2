//! What the Kafka source and sink share: the address of a topic, the client's properties, and requests to brokers.
//!
//! The client is librdkafka. All its calls block, so they are made on threads that may.

mod connection;
mod observer;
mod properties;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub(crate) use connection::{Connection, PATIENCE, partition_list};
pub(crate) use observer::Observer;
use properties::Properties;

use crate::{Error, Result};

/// Kafka's own limit.
const MAX_TOPIC_BYTES: usize = 249;

/// A Kafka topic, and how to connect to its cluster.
#[derive(Clone)]
pub struct KafkaTopic {
    brokers: String,
    name: String,
    properties: Arc<Properties>,
}

impl KafkaTopic {
    /// Reads `kafka://HOST:PORT/TOPIC`. It may list several brokers, with commas between them.
    pub fn new(url: &str) -> Result<Self> {
        // No message quotes the URL, in case somebody has put a password in it.
        let invalid = |remedy| Error::new("invalid", format!("a Kafka URL is kafka://HOST:PORT/TOPIC; {remedy}"));
        if url.contains(['@', '?']) {
            return Err(invalid("put passwords and other properties in the file of --kafka-config"));
        }
        let parts = url.strip_prefix("kafka://").and_then(|rest| rest.split_once('/'));
        let (brokers, name) = parts.ok_or_else(|| invalid("name the topic after the broker"))?;
        let is_address = |broker: &str| {
            let (host, port) = broker.rsplit_once(':').unwrap_or_default();
            let is_host = host.chars().all(|c| c.is_ascii_alphanumeric() || "._-:[]".contains(c));
            !host.is_empty() && is_host && port.parse::<u16>().is_ok()
        };
        if !brokers.split(',').all(is_address) {
            return Err(invalid("give each broker a host and a port, which is usually 9092"));
        }
        Self { brokers: brokers.into(), name: String::new(), properties: Arc::default() }.with_name(name)
    }

    /// Takes librdkafka's properties, such as those for TLS and SASL, from a file that has a `name=value` on each line.
    pub fn properties_file(self, path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { properties: Arc::new(Properties::read(path.as_ref())?), ..self })
    }

    /// Another topic of the same cluster.
    pub fn with_name(&self, name: &str) -> Result<Self> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if !is_plain || matches!(name, "" | "." | "..") || name.len() > MAX_TOPIC_BYTES {
            let rule = "a Kafka topic's name is up to 249 ASCII letters, digits, dots, _ and -";
            return Err(Error::new("invalid", format!("{rule}; {name:?} is not")));
        }
        Ok(Self { name: name.into(), ..self.clone() })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// A client's configuration. The user's properties replace the `defaults`, but not those that are `required`.
    pub(crate) fn config(&self, defaults: &[(&str, &str)], required: &[(&str, &str)]) -> rdkafka::ClientConfig {
        let mut config = rdkafka::ClientConfig::new();
        config.set_log_level(rdkafka::config::RDKafkaLogLevel::Debug);
        // By default, librdkafka sends its own metrics to a broker that asks for them.
        let common = [("client.id", "retide"), ("enable.metrics.push", "false")];
        let fixed = [("bootstrap.servers", self.brokers.as_str()), ("allow.auto.create.topics", "false")];
        let defaults = common.into_iter().chain(defaults.iter().copied());
        for (name, value) in defaults.chain(self.properties.pairs()).chain(fixed).chain(required.iter().copied()) {
            config.set(name, value);
        }
        config
    }
}

/// It is written as its URL, which has no secrets.
impl fmt::Display for KafkaTopic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kafka://{}/{}", self.brokers, self.name)
    }
}

impl fmt::Debug for KafkaTopic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KafkaTopic").field(&self.to_string()).finish()
    }
}

/// Runs calls of the client on a thread that may block.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let finished = tokio::task::spawn_blocking(work).await;
    finished.map_err(|error| Error::new("threads", format!("a call to Kafka did not finish: {error}")))?
}

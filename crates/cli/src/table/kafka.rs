//! The flag that `ingest` and `sync` share for Kafka.

use std::path::PathBuf;

use retide_table::KafkaTopic;

use crate::store::Failure;

#[derive(Clone, clap::Args)]
pub struct Client {
    /// A file of librdkafka's properties, such as those for TLS and SASL, with a name=value on each line.
    #[arg(long, value_name = "FILE", help_heading = "Kafka")]
    pub kafka_config: Option<PathBuf>,
}

pub fn is_url(text: &str) -> bool {
    text.starts_with("kafka://")
}

impl Client {
    pub fn topic(&self, url: &str) -> Result<KafkaTopic, Failure> {
        let topic = KafkaTopic::new(url)?;
        Ok(match &self.kafka_config {
            Some(path) => topic.properties_file(path)?,
            None => topic,
        })
    }
}

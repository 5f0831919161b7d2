//! Turns librdkafka's failures into errors that say why.
//!
//! A call that fails says only that it timed out, or that the transport failed. The cause, such as a refused password,
//! comes separately as an event, whenever the client is polled.

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::KafkaTopic;
use crate::Error;

/// How librdkafka words a request that got no answer.
const CUT_OFF: [&str; 2] = ["Local: Broker transport failure", "Local: Timed out"];

/// Hears the events of one client.
pub(crate) struct Observer {
    topic: KafkaTopic,
    trouble: Mutex<Trouble>,
}

/// What has gone wrong since the last call that succeeded.
#[derive(Default)]
struct Trouble {
    cause: Option<String>,
    /// Whether the cause is a refused password or certificate.
    is_denial: bool,
    are_all_brokers_down: bool,
}

impl ClientContext for Observer {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, "librdkafka: {}", self.topic.properties.without_secrets(message));
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let mut trouble = self.trouble.lock();
        match error.rdkafka_error_code() {
            Some(Code::PartitionEOF | Code::GroupAuthorizationFailed) => {}
            Some(Code::AllBrokersDown) => trouble.are_all_brokers_down = true,
            _ if trouble.is_denial => {}
            code => {
                // A handshake also fails when its connection is cut, which may pass.
                let is_bad_certificate = code == Some(Code::SSL) && reason.contains("certificate");
                // So does a login, and librdkafka gives that the code of a wrong password.
                let was_cut_off = CUT_OFF.iter().any(|sign| reason.contains(sign));
                trouble.is_denial = (code == Some(Code::Authentication) && !was_cut_off) || is_bad_certificate;
                trouble.cause = Some(reason.into());
            }
        }
    }
}

impl ConsumerContext for Observer {}

impl Observer {
    pub fn new(topic: &KafkaTopic) -> Self {
        Self { topic: topic.clone(), trouble: Mutex::default() }
    }

    pub fn forget_trouble(&self) {
        *self.trouble.lock() = Trouble::default();
    }

    pub fn are_all_brokers_down(&self) -> bool {
        self.trouble.lock().are_all_brokers_down
    }

    /// The error for a call that failed. Whatever is not known to last is taken to be an outage.
    pub fn explain(&self, error: &KafkaError) -> Error {
        let trouble = self.trouble.lock();
        let topic = &self.topic;
        let own_cause = match error {
            // As text, this one has the property's value.
            KafkaError::ClientConfig(_, cause, ..) | KafkaError::ClientCreation(cause) => cause.clone(),
            error => error.to_string(),
        };
        let heard_cause = trouble.cause.as_ref().unwrap_or(&own_cause);
        let (code, message) = match (error, error.rdkafka_error_code()) {
            (KafkaError::ClientConfig(..) | KafkaError::ClientCreation(_) | KafkaError::Nul(_), _) => {
                ("invalid", format!("cannot make a client for {topic}: {own_cause}; check --kafka-config"))
            }
            _ if trouble.is_denial => {
                ("denied", format!("cannot log in to {topic}: {heard_cause}; check --kafka-config"))
            }
            (
                _,
                Some(
                    Code::TopicAuthorizationFailed
                    | Code::GroupAuthorizationFailed
                    | Code::ClusterAuthorizationFailed
                    | Code::TransactionalIdAuthorizationFailed,
                ),
            ) => ("denied", format!("{topic}: {own_cause}; grant the user that permission")),
            (_, Some(Code::Fenced | Code::ProducerFenced)) => (
                "fenced",
                format!("another sync has taken over {topic}, or a transaction timed out; run only one for each topic"),
            ),
            (_, Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)) => {
                let remedy = "raise message.max.bytes in --kafka-config, and max.message.bytes of the topic";
                ("bad-row", format!("a row is too large for {topic}; {remedy}"))
            }
            (
                _,
                Some(
                    Code::UnsupportedFeature
                    | Code::InvalidConfig
                    | Code::InvalidRecord
                    | Code::InvalidTopic
                    | Code::InvalidTransactionTimeout
                    | Code::PolicyViolation
                    | Code::BadCompression
                    | Code::BadMessage
                    | Code::NotImplemented,
                ),
            ) => ("backend", format!("{topic}: {own_cause}")),
            _ => {
                let remedy = "check the address, and that security.protocol in --kafka-config is the listener's";
                ("unavailable", format!("cannot reach {topic}: {heard_cause}; {remedy}"))
            }
        };
        Error::new(code, topic.properties.without_secrets(&message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_that_is_cut_off_is_an_outage_and_no_denial() {
        for (reason, code) in [
            ("SASL PLAIN mechanism handshake failed: Local: Broker transport failure", "unavailable"),
            ("SASL PLAIN mechanism handshake failed: Local: Timed out", "unavailable"),
            ("SASL PLAIN mechanism handshake failed: Broker: Unsupported SASL mechanism", "denied"),
            ("SASL authentication error: Authentication failed: Invalid username or password", "denied"),
        ] {
            let observer = Observer::new(&KafkaTopic::new("kafka://h:1/t").unwrap());
            observer.error(KafkaError::Global(Code::Authentication), reason);
            let error = observer.explain(&KafkaError::MetadataFetch(Code::BrokerTransportFailure));
            assert_eq!(error.code(), code, "{reason}");
        }
    }
}

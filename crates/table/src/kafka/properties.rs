//! A user's file of librdkafka properties. No message shows a secret from it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use crate::{Error, Result};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Exactly-once delivery depends on these, so the file cannot set them. They are passed over and not refused, since a
/// file is often shared with other clients. Some are other names for the same property.
const RESERVED: [&str; 17] = [
    "acks",
    "allow.auto.create.topics",
    "auto.commit.enable",
    "auto.offset.reset",
    "bootstrap.servers",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "group.instance.id",
    // No group is joined, and the newer protocol refuses the `session.timeout.ms` that every consumer here has.
    "group.protocol",
    "isolation.level",
    "delivery.report.only.error",
    "metadata.broker.list",
    "request.required.acks",
    "transactional.id",
];

#[derive(Default)]
pub(super) struct Properties(BTreeMap<String, String>);

fn is_secret(name: &str) -> bool {
    ["password", "secret", "passphrase", "pem", "jaas", "oauthbearer.config"].iter().any(|sign| name.contains(sign))
}

/// Why librdkafka refuses a property, if it does.
fn refusal(name: &str, value: &str) -> Option<String> {
    // What is not even shaped like a name may be part of a secret that has run over its line.
    let is_name = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "._".contains(c));
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => None,
        Err(KafkaError::ClientConfig(_, cause, ..)) if is_name && name.contains('.') => {
            Some(if is_secret(name) { hidden(&cause, value) } else { cause })
        }
        Err(_) => Some("librdkafka has no such property, or it cannot have this value".into()),
    }
}

fn hidden(message: &str, secret: &str) -> String {
    if secret.is_empty() { message.into() } else { message.replace(secret, "[hidden]") }
}

impl Properties {
    pub fn read(path: &Path) -> Result<Self> {
        let mut text = String::new();
        let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
        let path = path.display();
        match read {
            Ok(bytes) if bytes as u64 <= MAX_FILE_BYTES => Self::parse(&path.to_string(), &text),
            Ok(_) => Err(Error::new("read", format!("cannot read {path}: it is larger than 1 MiB"))),
            Err(error) => Err(Error::new("read", format!("cannot read {path}: {error}"))),
        }
    }

    fn parse(path: &str, text: &str) -> Result<Self> {
        let mut properties = BTreeMap::new();
        // A line may end in LF, CRLF or CR.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        for (index, line) in text.split(['\n', '\r']).map(str::trim).enumerate() {
            if line.is_empty() || line.starts_with(['#', '!']) {
                continue;
            }
            let invalid = |cause: &str| {
                let remedy = "each line is name=value, with a name from librdkafka's CONFIGURATION.md";
                Error::new("invalid", format!("{path}:{}: {cause}; {remedy}", index + 1))
            };
            let (name, value) = line.split_once('=').ok_or_else(|| invalid("this line has no ="))?;
            let (name, value) = (name.trim_end(), value.trim_start());
            if RESERVED.contains(&name.strip_prefix("topic.").unwrap_or(name)) {
                continue;
            }
            if let Some(cause) = refusal(name, value) {
                return Err(invalid(&cause));
            }
            properties.insert(name.to_owned(), value.to_owned());
        }
        // An OpenSSL that is linked statically does not know where this system keeps its certificates.
        let protocol = properties.get("security.protocol").map(|protocol| protocol.to_ascii_lowercase());
        if protocol.is_some_and(|protocol| protocol.ends_with("ssl")) && !properties.contains_key("ssl.ca.pem") {
            properties.entry("ssl.ca.location".into()).or_insert_with(|| "probe".into());
        }
        Ok(Self(properties))
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// A message from librdkafka or a broker, without any secret that it may quote.
    pub fn without_secrets(&self, message: &str) -> String {
        let secrets = self.pairs().filter(|(name, _)| is_secret(name));
        secrets.fold(message.into(), |message, (_, secret)| hidden(&message, secret))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_spaces_and_reserved_properties_are_passed_over() {
        let text = "\u{feff}# a comment\r\n client.id = a=b \r\n\r\nisolation.level=read_uncommitted\rlinger.ms=7";
        let properties = Properties::parse("p", text).unwrap();
        assert!(properties.pairs().eq([("client.id", "a=b"), ("linger.ms", "7")]));
        assert_eq!(Properties::parse("p", "group.protocol=consumer").unwrap().pairs().count(), 0);
    }

    #[test]
    fn an_error_has_the_line_and_never_a_secret() {
        for line in ["hunter2", "hunter2=", "Hunter2.x=y", "sasl.pasword=hunter2", "sasl.jaas.config=hunter2", "a\0=b"]
        {
            let error = Properties::parse("p", &format!("\n{line}")).err().unwrap().to_string();
            assert!(error.starts_with("p:2: ") && !error.contains("unter2"), "{error}");
        }
        let properties = Properties::parse("p", "sasl.password=hunter2").unwrap();
        assert_eq!(properties.without_secrets("hunter2 is wrong"), "[hidden] is wrong");
    }
}

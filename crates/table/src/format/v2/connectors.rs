//! What a server stores, as JSON, of a source or sink that it runs.

use serde::{Deserialize, Serialize};

use crate::{ConnectorKind, ConnectorState};

/// The fields are those of a [`Connector`](crate::Connector), as its owner last saw it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct ConnectorReport {
    /// It is [`Self::FORMAT`].
    pub format: u32,
    pub name: String,
    pub kind: ConnectorKind,
    pub url: String,
    pub state: ConnectorState,
    pub owner: String,
    /// A source's lag.
    pub lag: Option<u64>,
    /// The version that a sink has reached. Its lag then grows with the table, even if nobody reports any more.
    pub version: Option<u64>,
    pub last_error: Option<(String, i64)>,
    pub updated_at: i64,
}

impl ConnectorReport {
    /// The version of this format.
    pub const FORMAT: u32 = 1;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_has_its_golden_bytes() {
        let golden = r#"{"format":1,"name":"n","kind":"sink","url":"u","state":"waiting","owner":"o","lag":null,"version":2,"last_error":["e",3],"updated_at":4}"#;
        let report: ConnectorReport = serde_json::from_str(golden).unwrap();
        assert_eq!((report.kind, report.state), (ConnectorKind::Sink, ConnectorState::Waiting));
        assert_eq!(serde_json::to_string(&report).unwrap(), golden);
    }
}

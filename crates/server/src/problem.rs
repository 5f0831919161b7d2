//! Errors, as the problem details of RFC 9457.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use retide_table::internal::json::Receipt;
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

pub(crate) type Result<T, E = Problem> = std::result::Result<T, E>;

pub(crate) const MEDIA_TYPE: &str = "application/problem+json";

/// A request that failed.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct Problem {
    pub status: u16,
    title: &'static str,
    /// A stable name for the kind of error.
    pub code: &'static str,
    /// The place, the cause and the remedy.
    pub detail: String,
    /// Of a transaction that was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Receipt>)]
    pub receipt: Option<Box<RawValue>>,
}

/// The status for a code, or `None` if the code is not known here.
fn status(code: &str) -> Option<u16> {
    Some(match code {
        "invalid" | "usage" | "config" | "not-kept" | "capacity" | "bad-schedule" | "too-many-windows" => 400,
        // A body that cannot be read.
        "malformed" | "ambiguous" | "missing-field" | "missing-id" | "bad-number" | "read" => 400,
        "unauthorized" => 401,
        "forbidden" => 403,
        "not-found" => 404,
        "method-not-allowed" => 405,
        "slow-client" => 408,
        "conflict" | "exists" | "idempotency-conflict" | "operation-conflict" => 409,
        "needs-force" => 409,
        "backwards" | "overflow" | "restoring" | "beyond-end" | "dropped" | "rolled-back" | "codec" => 409,
        "rebuilt" | "read-only" => 409,
        "final" | "events-not-kept" => 409,
        "trimmed" => 410,
        "too-large" => 413,
        "unsupported-media-type" => 415,
        "refused" => 422,
        "overloaded" => 429,
        "backend" | "denied" | "damaged" | "damaged-segment" | "corrupt-state" | "newer-format" | "internal" => 500,
        "unsupported" => 501,
        "unavailable" | "timeout" => 503,
        "full" => 507,
        _ => return None,
    })
}

impl Problem {
    /// A code that is not known to be the client's mistake is the server's failure, and so is logged.
    pub fn new(code: &'static str, detail: impl Into<String>) -> Self {
        Self::with_status(status(code).unwrap_or(500), code, detail)
    }

    fn with_status(status: u16, code: &'static str, detail: impl Into<String>) -> Self {
        // Every status above is a standard one, and so has a title.
        let title = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()).unwrap_or_default();
        Self { status, title, code, detail: detail.into(), receipt: None }
    }

    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new("invalid", detail)
    }

    pub fn json(&self) -> String {
        // Strings and numbers always serialize.
        serde_json::to_string(self).unwrap_or_default()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], self.json()).into_response();
        let advice = match self.status {
            401 => Some((header::WWW_AUTHENTICATE, "Bearer")),
            429 | 503 => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        if let Some((name, value)) = advice {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response.extensions_mut().insert(self);
        response
    }
}

macro_rules! from_errors {
    ($($source:ty),+) => {$(
        impl From<$source> for Problem {
            fn from(error: $source) -> Self {
                Self::new(error.code(), error.to_string())
            }
        }
    )+};
}
from_errors!(retide_store::Error, retide_table::Error);

/// These come from reading what the client sent, such as a replay with its checkpoint, and not from anything stored.
impl From<retide_formats::Error> for Problem {
    fn from(error: retide_formats::Error) -> Self {
        Self::with_status(status(error.code()).unwrap_or(400), error.code(), error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::Problem;

    #[test]
    fn an_unknown_code_is_the_servers_failure_unless_the_client_sent_its_cause() {
        let stored = retide_table::Error::from(retide_store::Error::new("snapshot-newer", ""));
        let sent = retide_formats::Error::new("snapshot-newer", "");
        assert_eq!([Problem::from(stored).status, Problem::from(sent).status], [500, 400]);
    }
}

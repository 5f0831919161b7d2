//! What requests and answers have in common.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::problem::{Problem, Result};

const DEFAULT_PAGE: usize = 1000;
const MAX_PAGE: usize = 10_000;
/// A page ends early once it is this large.
pub(crate) const PAGE_BYTES: usize = 4 << 20;

/// A JSON body, whatever its `Content-Type` says.
pub(crate) struct Given<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Given<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let bytes = Bytes::from_request(request, state).await.map_err(|error| Problem::invalid(error.body_text()))?;
        // serde would also take the fields as a list.
        if !bytes.trim_ascii_start().starts_with(b"{") {
            return Err(Problem::new("malformed", "the body must be a JSON object"));
        }
        serde_json::from_slice(&bytes)
            .map(Self)
            .map_err(|error| Problem::new("malformed", format!("the body: {error}")))
    }
}

/// The parameters after `?`.
pub(crate) struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let parsed = serde_html_form::from_str(parts.uri.query().unwrap_or_default());
        parsed.map(Self).map_err(|error| Problem::invalid(format!("the query: {error}")))
    }
}

/// A response whose JSON has been serialized already.
pub(crate) fn json_response(json: String) -> Response {
    ([(CONTENT_TYPE, "application/json")], json).into_response()
}

/// A table's answer, with strings escaped as they are in its rows.
pub(crate) fn serialized(answer: &impl Serialize) -> Response {
    json_response(retide_table::internal::json::to_string(answer))
}

/// Text, or bytes that are not UTF-8.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(untagged, deny_unknown_fields, expecting = r#"a payload is a string, or {"base64": ...}"#)]
pub(crate) enum Payload {
    Text(String),
    Bytes { base64: String },
}

impl Payload {
    pub fn of(bytes: impl Into<Vec<u8>>) -> Self {
        String::from_utf8(bytes.into())
            .map_or_else(|other| Self::Bytes { base64: STANDARD.encode(other.as_bytes()) }, Self::Text)
    }

    pub fn bytes(self) -> Result<Vec<u8>> {
        match self {
            Self::Text(text) => Ok(text.into()),
            Self::Bytes { base64 } => {
                STANDARD.decode(base64).map_err(|error| Problem::invalid(format!("base64: {error}")))
            }
        }
    }
}

pub(crate) fn limit(given: Option<usize>) -> Result<usize> {
    let limit = given.unwrap_or(DEFAULT_PAGE);
    if !(1..=MAX_PAGE).contains(&limit) {
        return Err(Problem::invalid(format!("the limit must be from 1 to {MAX_PAGE}")));
    }
    Ok(limit)
}

pub(crate) fn ttl(milliseconds: Option<u64>) -> Option<Duration> {
    milliseconds.map(Duration::from_millis)
}

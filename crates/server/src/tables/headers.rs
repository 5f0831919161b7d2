//! What the headers of a post say of its body.

use axum::http::{HeaderMap, header};
use retide_table::internal::cloudevents::ContentType;

pub(super) fn content_type_of(headers: &HeaderMap) -> ContentType {
    ContentType::parse(headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default())
}

/// The content of a quoted string of RFC 8941, which is the form that the IETF's draft gives `Idempotency-Key`.
/// `None` if the header is not such a string.
pub(super) fn unquoted(header: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = header.strip_prefix(b"\"")?.strip_suffix(b"\"")?.iter().copied();
    let mut inner = Vec::new();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => inner.push(bytes.next().filter(|escaped| matches!(escaped, b'"' | b'\\'))?),
            b'"' => return None,
            _ => inner.push(byte),
        }
    }
    Some(inner)
}

//! What the headers of a post say of its body.

use axum::http::{HeaderMap, header};
use retide_pipeline::InputFormat;

pub(super) struct ContentType {
    /// In lower case. It is empty if none is given.
    pub media_type: String,
    pub charset: Option<String>,
}

impl ContentType {
    pub fn of(headers: &HeaderMap) -> Self {
        Self::parse(headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default())
    }

    pub fn parse(text: &str) -> Self {
        let (media_type, parameters) = text.split_once(';').unwrap_or((text, ""));
        let mut parameters = parameters.split(';').filter_map(|part| part.split_once('='));
        let charset = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"));
        Self {
            media_type: media_type.trim().to_ascii_lowercase(),
            charset: charset.map(|(_, label)| label.trim().trim_matches('"').into()),
        }
    }

    /// The encoding that `charset` names, unless records are better read without it.
    ///
    /// JSON has no such parameter. Many clients add one of the usual labels whatever they send, and those encodings are
    /// told apart from the body anyway.
    pub fn encoding(&self) -> Option<String> {
        let encoding = retide_formats::internal::encoding_named(self.charset.as_ref()?).ok()?.name();
        // The labels of ASCII and Latin-1 name Windows-1252 too.
        let is_detected = matches!(encoding, "UTF-8" | "UTF-16LE" | "UTF-16BE" | "windows-1252");
        (!self.media_type.contains("json") && !is_detected).then(|| encoding.into())
    }

    /// The kind of JSON is told from the body, since clients call all of them `application/json`.
    pub fn format(&self) -> Option<InputFormat> {
        match &*self.media_type {
            "text/csv" => Some(InputFormat::Csv),
            "text/tab-separated-values" => Some(InputFormat::Tsv),
            _ => None,
        }
    }
}

/// What a string of RFC 8941 stands for, which is the form that the IETF's draft gives `Idempotency-Key`.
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

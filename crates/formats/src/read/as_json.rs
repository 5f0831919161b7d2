//! Turns a record, as it was written, into one line of JSON with all its fields.

use super::{access_log, csv};
use crate::text::{is_unprintable, write_json_string};

/// How a record's text is laid out.
#[derive(Clone, Copy, Debug)]
pub enum TextLayout<'a> {
    /// A row of CSV.
    Csv {
        /// What is between its fields.
        separator: u8,
        /// The names of the columns.
        header: &'a [String],
        /// Whether spaces around a field are no part of it.
        is_padded: bool,
    },
    /// A JSON object.
    Json,
    /// A line of an access log.
    AccessLog,
}

/// A record that could be read, as a JSON object that is safe to show on a terminal. `None` if it is not in the layout.
pub fn record_as_json(text: &[u8], layout: TextLayout<'_>) -> Option<String> {
    let text = simdutf8::basic::from_utf8(text).ok()?.trim_start_matches('\u{feff}');
    match layout {
        TextLayout::Csv { separator, header, is_padded } => {
            object_of(header.iter().zip(csv::split(text, separator, is_padded).map(Some)))
        }
        TextLayout::Json => Some(one_line(text)),
        TextLayout::AccessLog => {
            let values = access_log::parse(text)?.map(|value| (value != "-").then_some(value));
            object_of(access_log::FIELDS.into_iter().zip(values))
        }
    }
}

fn object_of(fields: impl Iterator<Item = (impl AsRef<str>, Option<impl AsRef<str>>)>) -> Option<String> {
    let mut json = vec![b'{'];
    for (nth, (name, value)) in fields.enumerate() {
        if nth > 0 {
            json.push(b',');
        }
        write_json_string(name.as_ref(), &mut json);
        json.push(b':');
        match value {
            Some(value) => write_json_string(value.as_ref(), &mut json),
            None => json.extend_from_slice(b"null"),
        }
    }
    json.push(b'}');
    String::from_utf8(json).ok()
}

/// Drops the space between tokens, and escapes what a terminal would act on. The readers accept a bare `NaN` or
/// `Infinity`, which JSON does not have, so those become strings.
fn one_line(json: &str) -> String {
    let needs_care = |byte: u8| !byte.is_ascii_graphic() | (byte == b'N') | (byte == b'I');
    if !json.bytes().fold(false, |any, byte| any | needs_care(byte)) {
        return json.into();
    }
    let mut line = String::with_capacity(json.len());
    let mut rest = json;
    let mut is_in_string = false;
    let mut is_escaped = false;
    while let Some(next) = rest.chars().next() {
        if !is_in_string
            && let Some(word) = ["NaN", "Infinity", "-Infinity"].iter().find(|word| rest.starts_with(**word))
        {
            line.extend(["\"", word, "\""]);
            rest = &rest[word.len()..];
            continue;
        }
        if is_in_string && is_unprintable(next) {
            line.push_str(&format!("\\u{:04x}", u32::from(next)));
        } else if is_in_string || !next.is_ascii_whitespace() {
            line.push(next);
        }
        is_in_string ^= next == '"' && !is_escaped;
        is_escaped = is_in_string && next == '\\' && !is_escaped;
        rest = &rest[next.len_utf8()..];
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_layout_gives_one_line_of_valid_json() {
        let json = |text: &str, layout| record_as_json(text.as_bytes(), layout).unwrap();
        assert_eq!(
            json(
                "\u{feff}{\n \"a b\": \"NaN \\\" \u{202e}\\\\\", \"c\": [NaN, -Infinity, 1.10]\r\n}",
                TextLayout::Json
            ),
            r#"{"a b":"NaN \" \u202e\\","c":["NaN","-Infinity",1.10]}"#
        );
        let header = ["a".into(), "b".into()];
        let csv = |is_padded| TextLayout::Csv { separator: b';', header: &header, is_padded };
        assert_eq!(json("1 ; \"x;\n\"\"\"", csv(true)), r#"{"a":"1","b":"x;\n\""}"#);
        assert_eq!(json("1 ;", csv(false)), r#"{"a":"1 ","b":""}"#);
        let line = r#"10.0.0.1 - - [17/May/2015:10:05:03 +0000] "GET /a HTTP/1.1" 200 -"#;
        assert!(json(line, TextLayout::AccessLog).contains(r#""path":"/a","status":"200","bytes":null"#));
    }
}

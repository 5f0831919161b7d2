//! Serializes with the same escapes as the row encoder.

use std::io::{self, Write};

use retide_formats::internal::json_string;
use serde::Serialize;
use serde_json::ser::{CharEscape, CompactFormatter, Formatter, Serializer};
use serde_json::value::RawValue;

/// Appends `value` as one line of JSON, with no line break after it.
///
/// Unlike `serde_json`'s own output it is safe to show on a terminal: every control character in a string is escaped,
/// and so are the marks that reorder or break a line.
pub fn write(value: &impl Serialize, out: &mut Vec<u8>) {
    let mut serializer = Serializer::with_formatter(out, TerminalSafe);
    value.serialize(&mut serializer).expect("writing to memory cannot fail, and every map has strings for keys");
}

/// What [`write()`] appends, as a string.
pub fn to_string(value: &impl Serialize) -> String {
    let mut out = Vec::new();
    write(value, &mut out);
    String::from_utf8(out).expect("JSON is UTF-8")
}

/// Each value as a line of JSON.
pub fn lines(values: impl Iterator<Item = impl Serialize>) -> Vec<u8> {
    let mut out = Vec::new();
    for value in values {
        write(&value, &mut out);
        out.push(b'\n');
    }
    out
}

/// JSON that is already encoded, to be included in a larger value exactly as it is.
pub fn raw(json: String) -> Box<RawValue> {
    RawValue::from_string(json).unwrap_or_else(|error| {
        tracing::warn!(%error, "a stored value is not valid JSON, so null is given in its place");
        RawValue::NULL.to_owned()
    })
}

struct TerminalSafe;

impl Formatter for TerminalSafe {
    /// A fragment is a part of a string in which JSON itself requires no escape.
    fn write_string_fragment<W: Write + ?Sized>(&mut self, out: &mut W, fragment: &str) -> io::Result<()> {
        if fragment.is_ascii() && !fragment.contains('\x7f') {
            return out.write_all(fragment.as_bytes());
        }
        let quoted = json_string(fragment);
        out.write_all(&quoted.as_bytes()[1..quoted.len() - 1])
    }

    fn write_char_escape<W: Write + ?Sized>(&mut self, out: &mut W, escape: CharEscape) -> io::Result<()> {
        // The row encoder does not use the short forms `\b` and `\f`.
        let escape = match escape {
            CharEscape::Backspace => CharEscape::AsciiControl(0x08),
            CharEscape::FormFeed => CharEscape::AsciiControl(0x0c),
            other => other,
        };
        CompactFormatter.write_char_escape(out, escape)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_character_is_escaped_as_the_row_encoder_escapes_it() {
        for character in ('\0'..='\u{3000}').chain(['\u{feff}', char::MAX]) {
            for text in [character.to_string(), format!("a{character}\"é{character}z")] {
                assert_eq!(to_string(&text), json_string(&text));
            }
        }
    }
}

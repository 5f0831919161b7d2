//! Writes the entries of a stream as lines of JSON.

use retide_formats::internal::write_json_string;
use retide_store::internal::StreamEntry;

/// What Debezium Server writes in place of a tombstone's null, unless `null.value` says otherwise.
const DEBEZIUM_NULL: &[u8] = b"default";

fn write_string(bytes: &[u8], out: &mut Vec<u8>) {
    match str::from_utf8(bytes) {
        Ok(text) => write_json_string(text, out),
        Err(_) => {
            // Bytes that are not UTF-8 stay so, which gets the entry refused. Controls become spaces, to keep one line.
            out.push(b'"');
            out.extend(bytes.iter().map(|byte| (*byte).max(b' ')));
            out.push(b'"');
        }
    }
}

/// The value that may be an entry's whole record. Debezium Server's `compact` format has one field, and its `extended`
/// format has `key`, `value` and a field for each header.
fn whole_record(fields: &[(Vec<u8>, Vec<u8>)], is_debezium: bool) -> Option<&[u8]> {
    let field = |wanted: &[u8]| fields.iter().find(|(name, _)| name == wanted).map(|(_, value)| &value[..]);
    match fields {
        [(_, only)] => Some(only),
        _ if is_debezium => field(b"key").and(field(b"value")),
        _ => None,
    }
}

/// One line for each entry: its fields as an object, or the JSON object that is its whole record.
pub(super) fn lines(entries: &[StreamEntry], is_debezium: bool) -> Vec<u8> {
    let mut out = Vec::new();
    for (_, fields) in entries {
        match whole_record(fields, is_debezium) {
            Some(record) if record.trim_ascii_start().starts_with(b"{") => {
                out.extend(record.iter().map(|byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { *byte }));
            }
            Some(DEBEZIUM_NULL | b"null" | b"") if is_debezium => out.extend(b"null"),
            _ => {
                for (nth, (name, value)) in fields.iter().enumerate() {
                    out.push(if nth == 0 { b'{' } else { b',' });
                    write_string(name, &mut out);
                    out.push(b':');
                    write_string(value, &mut out);
                }
                out.push(b'}');
            }
        }
        out.push(b'\n');
    }
    out
}

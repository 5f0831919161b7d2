//! Keeps users' text inert in JSON, terminals and messages.

use std::borrow::Cow;

/// Controls, and the marks that reorder a line or break it.
pub(crate) fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text, with anything that a terminal would act on written as an escape.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return text.into();
    }
    let shown = |c: char| if is_unprintable(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(shown).collect()
}

/// The text in quotes for a message, cut short if it is long.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}

/// Appends a JSON string. It escapes more than JSON asks, since JSON is often shown on a terminal.
#[inline]
pub fn write_json_string(text: &str, out: &mut Vec<u8>) {
    // Ids and keys are mostly short, and are then checked and copied in one pass, with no call.
    if text.len() <= 14 {
        let (start, mut is_plain) = (out.len(), true);
        out.extend_from_slice(&[b'"'; 16]);
        for (place, byte) in out[start + 1..].iter_mut().zip(text.bytes()) {
            is_plain &= is_plain_in_json(byte);
            *place = byte;
        }
        out.truncate(if is_plain { start + text.len() + 2 } else { start });
        if is_plain {
            return;
        }
    }
    out.push(b'"');
    if text.bytes().all(is_plain_in_json) {
        out.extend_from_slice(text.as_bytes())
    } else {
        write_escaped(text, out)
    }
    out.push(b'"');
}

/// The text as a JSON string.
pub fn json_string(text: &str) -> String {
    let mut json = Vec::new();
    write_json_string(text, &mut json);
    String::from_utf8(json).unwrap_or_default()
}

#[inline]
pub(crate) fn is_plain_in_json(byte: u8) -> bool {
    matches!(byte, b' '..=b'~') & (byte != b'"') & (byte != b'\\')
}

fn write_escaped(text: &str, out: &mut Vec<u8>) {
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => out.extend(c.escape_default().map(|c| c as u8)),
            c if is_unprintable(c) => out.extend_from_slice(format!("\\u{:04x}", u32::from(c)).as_bytes()),
            c => out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
}

/// Whether any byte is NUL. For 4 to 8 bytes, as many keys have, no branch depends on the length.
#[inline(always)]
pub(crate) fn has_nul(bytes: &[u8]) -> bool {
    match (bytes.first_chunk(), bytes.last_chunk(), bytes.len()) {
        (Some(first), Some(last), 4..=8) => {
            let word = u64::from(u32::from_le_bytes(*first)) << 32 | u64::from(u32::from_le_bytes(*last));
            word.wrapping_sub(0x0101_0101_0101_0101) & !word & 0x8080_8080_8080_8080 != 0
        }
        _ => bytes.contains(&0),
    }
}

/// Appends a JSON array, with `write` appending each item.
#[inline]
pub(crate) fn write_json_array<T>(
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
    out.push(b'[');
    for (nth, item) in items.into_iter().enumerate() {
        if nth > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(b']');
}

#[inline]
pub(crate) fn write_integer(integer: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes());
}

/// A name without its case, spaces, hyphens and underscores: `Event Time` and `event_time` are the same.
pub(crate) fn loosely(name: &str) -> String {
    name.chars()
        .filter(|c| !c.is_whitespace() && !matches!(c, '_' | '-' | '\u{feff}'))
        .flat_map(char::to_lowercase)
        .collect()
}

/// The known name that `name` is most likely a slip for.
pub fn nearest<'a>(name: &str, known: &'a [String]) -> Option<&'a str> {
    let name = loosely(name);
    let likeness = |other: &str| {
        let leaf = other.rsplit('.').next().unwrap_or(other);
        strsim::jaro_winkler(&name, &loosely(other)).max(strsim::jaro_winkler(&name, &loosely(leaf)) - 0.01)
    };
    let rated = known.iter().filter(|other| other.len() < 1000).map(|other| (likeness(other), other));
    rated.filter(|(likeness, _)| *likeness > 0.75).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, other)| &**other)
}

/// Says that no record has the field `name`, and what there is instead.
pub fn missing_field(name: &str, known: &[String]) -> String {
    let listed: Vec<String> = known.iter().take(30).map(|field| quoted(field)).collect();
    let remedy = match nearest(name, known) {
        Some(near) => format!("; did you mean {}?", quoted(near)),
        None if known.is_empty() => String::new(),
        None => format!("; the fields are {}{}", listed.join(", "), if known.len() > 30 { ", ..." } else { "" }),
    };
    format!("no record has a field {}{remedy}", quoted(name))
}

//! The functions of text, as DuckDB has them. Positions count characters from 1.

/// A negative `start` counts from the end, and a negative `length` takes what is before `start`.
pub(super) fn substring(text: &str, start: i64, length: Option<i64>) -> &str {
    let at = if start < 0 { start.saturating_add(text.chars().count() as i64) } else { start - 1 };
    let other_end = length.map_or(i64::MAX, |length| at.saturating_add(length));
    let byte_of = |position: i64| {
        let position = usize::try_from(position.max(0)).ok().filter(|position| *position < text.len());
        position.and_then(|position| text.char_indices().nth(position)).map_or(text.len(), |(byte, _)| byte)
    };
    &text[byte_of(at.min(other_end))..byte_of(at.max(other_end))]
}

/// A negative `position` counts from the end. An empty separator parts every character from the next.
pub(super) fn split_part<'a>(text: &'a str, separator: &str, position: i64) -> &'a str {
    if separator.is_empty() {
        return substring(text, position, Some(1));
    }
    // Separators may overlap, so searching from the end would find other parts.
    let index = if position < 0 { position + text.split(separator).count() as i64 } else { position - 1 };
    usize::try_from(index).ok().and_then(|index| text.split(separator).nth(index)).unwrap_or_default()
}

/// Without `characters`, it removes spaces of any width, but no tabs or line breaks.
pub(super) fn trim<'a>(mut text: &'a str, characters: Option<&str>, start: bool, end: bool) -> &'a str {
    let is_space = |c: char| c.is_whitespace() && !c.is_control() && !matches!(c, '\u{2028}' | '\u{2029}');
    // Both may be long fields, so a search of one for each character of the other could take quadratic time.
    let many: Option<std::collections::BTreeSet<char>> =
        characters.filter(|characters| characters.len() > 64).map(|characters| characters.chars().collect());
    let is_removed = |c: char| match (&many, characters) {
        (Some(set), _) => set.contains(&c),
        (None, Some(characters)) => characters.contains(c),
        (None, None) => is_space(c),
    };
    if start {
        text = text.trim_start_matches(is_removed);
    }
    if end { text.trim_end_matches(is_removed) } else { text }
}

/// One character always becomes one, whatever is around it.
pub(super) fn lower(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

pub(super) fn upper(c: char) -> char {
    let mut upper = c.to_uppercase();
    match (upper.next(), upper.next()) {
        (Some(only), None) => only,
        _ if c == 'ß' => 'ẞ',
        _ => c,
    }
}

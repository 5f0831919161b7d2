//! The patterns of `like` and of the functions `regexp_*`. Matching takes time linear in the text.

use regex::{Regex, RegexBuilder};

/// The most memory that one compiled pattern may take.
const MAX_BYTES: usize = 1 << 20;

fn build(builder: &mut RegexBuilder) -> Result<Regex, String> {
    builder.size_limit(MAX_BYTES).nest_limit(64).build().map_err(|error| match error {
        regex::Error::CompiledTooBig(_) => "this pattern compiles to more than 1 MiB; lower its repeat counts".into(),
        // The lines before the last repeat the pattern.
        _ => {
            let message = error.to_string();
            let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("this is not a regular expression: {cause}")
        }
    })
}

pub(super) fn like(pattern: &str, escape: Option<char>, ignores_case: bool) -> Result<Regex, String> {
    let literal = |c: char| regex::escape(c.encode_utf8(&mut [0; 4]));
    let mut translated = String::from("^");
    let mut characters = pattern.chars();
    while let Some(c) = characters.next() {
        match c {
            _ if Some(c) == escape => {
                translated += &literal(characters.next().ok_or("this pattern ends in its escape character")?);
            }
            '%' => translated += ".*",
            '_' => translated += ".",
            _ => translated += &literal(c),
        }
    }
    build(RegexBuilder::new(&(translated + "$")).dot_matches_new_line(true).case_insensitive(ignores_case))
}

/// DuckDB's patterns are those of RE2, in which `\d`, `\w`, `\s` and `\b` know only ASCII.
pub(super) fn regular(pattern: &str, options: &str) -> Result<Regex, String> {
    let mut translated = String::new();
    let mut characters = pattern.chars();
    while let Some(c) = characters.next() {
        let escaped = if c == '\\' { characters.next() } else { None };
        match escaped {
            Some('d') => translated += "[0-9]",
            Some('D') => translated += "[^0-9]",
            Some('w') => translated += "[0-9A-Za-z_]",
            Some('W') => translated += "[^0-9A-Za-z_]",
            Some('s') => translated += r"[\t\n\f\r ]",
            Some('S') => translated += r"[^\t\n\f\r ]",
            Some('b') => translated += r"(?-u:\b)",
            Some('B') => translated += r"(?-u:\B)",
            // The regex crate would take these for the edges of a word.
            Some(bracket @ ('<' | '>')) => translated.push(bracket),
            _ => translated.extend([c].into_iter().chain(escaped)),
        }
    }
    let mut builder = RegexBuilder::new(&translated);
    for option in options.chars() {
        match option {
            'c' | 'i' => builder.case_insensitive(option == 'i'),
            's' => builder.dot_matches_new_line(true),
            _ => return Err("the options of a pattern are c, i and s".into()),
        };
    }
    build(&mut builder)
}

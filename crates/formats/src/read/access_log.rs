//! The common and combined log formats of Apache and nginx.

use std::ops::ControlFlow;

use super::{Cell, Fault, Hint, Place, Visitor};

pub(super) const FIELDS: [&str; 8] = ["client", "time", "method", "path", "status", "bytes", "referer", "agent"];

/// The text in the quotes that start `text`, escapes left as they are, and what follows.
/// Servers cut long lines short, so the closing quote may be missing.
fn in_quotes(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_start_matches(' ').strip_prefix('"')?;
    let is_unescaped = |&at: &usize| text[..at].bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 0;
    let close = memchr::memchr_iter(b'"', text.as_bytes()).find(is_unescaped);
    Some(close.map_or((text, ""), |at| (&text[..at], &text[at + 1..])))
}

fn word(text: &str) -> (&str, &str) {
    let text = text.trim_start_matches(' ');
    text.split_once(' ').unwrap_or((text, ""))
}

pub(super) fn parse(line: &str) -> Option<[&str; 8]> {
    let (before, rest) = line.trim_ascii().split_once(" [")?;
    let mut words = before.split(' ');
    let (first, second, count) = (words.next()?, words.next()?, 2 + words.count());
    // Apache's `vhost_combined` puts `host:port` before the client.
    let has_host = count == 4 && second != "-" && first.contains(':');
    let (time, rest) = rest.split_once(']').filter(|_| count >= 3)?;
    let (request, rest) = in_quotes(rest)?;
    let (status, rest) = word(rest);
    let (bytes, rest) = word(rest);
    if bytes.is_empty() || (status != "-" && status.parse::<u16>().is_err()) {
        return None;
    }
    let (method, target) = request.split_once(' ').unwrap_or(("-", "-"));
    let path = target.rsplit_once(" HTTP/").map_or(target, |(path, _)| path);
    let (referer, rest) = in_quotes(rest).unwrap_or(("-", ""));
    let agent = in_quotes(rest).map_or("-", |(agent, _)| agent);
    Some([
        if has_host { second } else { first.trim_end_matches(',') },
        time,
        method,
        path,
        status,
        bytes,
        referer,
        agent,
    ])
}

pub(super) fn visit(
    columns: &[Option<usize>],
    line: &str,
    place: Place,
    visitor: &mut impl Visitor,
) -> ControlFlow<()> {
    let Some(fields) = parse(line) else {
        visitor
            .fault(place, Fault::malformed(r#"this is not a log line: client - user [time] "request" status bytes"#));
        return ControlFlow::Continue(());
    };
    let cell = |column: &Option<usize>| match column.map(|column| fields[column]) {
        None => Cell::Missing,
        Some("-") => Cell::Null,
        Some(text) => Cell::Text(text),
    };
    visitor.record(&columns.iter().map(cell).collect::<Vec<_>>(), Hint::None, place)
}

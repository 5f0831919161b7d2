//! A Redis stream that others write, as a source.

use std::sync::Arc;

use retide_formats::internal::{MAX_RECORD_BYTES, Spellings};
use retide_pipeline::InputFormat;
use retide_store::internal::{Stream, StreamEntry, StreamId, StreamPage, without_secrets};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::run::Run;
use super::{InputOptions, Origin, Parser};
use crate::writer::{Position, Submission};
use crate::{Reject, Result, busy, envelope};

const PAGE: usize = 10_000;

type Id = (u64, u64);

/// The entries after one id and through another, all of which the table has had.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Span {
    after: Id,
    through: Id,
    /// How many entries had been added through that one, if that is known.
    ordinal: Option<u64>,
}

/// An entry's fields as an object, or its only field's value if that is a JSON object.
fn write_line((_, fields): &StreamEntry, out: &mut Vec<u8>) {
    let text = |bytes: &[u8], out: &mut Vec<u8>| match str::from_utf8(bytes) {
        Ok(text) => retide_formats::internal::write_json_string(text, out),
        // It stays as it is, so that the entry is refused.
        Err(_) => out.extend(b"\"".iter().chain(bytes).chain(b"\"").map(|byte| *byte.max(&b' '))),
    };
    match &fields[..] {
        [(_, only)] if only.trim_ascii_start().starts_with(b"{") => {
            out.extend(only.iter().map(|byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { *byte }));
        }
        _ => {
            for (nth, (name, value)) in fields.iter().enumerate() {
                out.push(if nth == 0 { b'{' } else { b',' });
                text(name, out);
                out.push(b':');
                text(value, out);
            }
            out.push(b'}');
        }
    }
    out.push(b'\n');
}

/// What was trimmed between the end of `span` and the first entry that is left.
fn loss(span: &Span, page: &StreamPage) -> Option<String> {
    let end = StreamId(span.through.0, span.through.1);
    let is_gone = page.first.map_or(page.last > end, |first| first > end);
    let count = match (page.added_and_removed, span.ordinal) {
        (Some((_, removed)), ordinal) if removed <= ordinal.unwrap_or(0) => return None,
        (Some((_, removed)), Some(ordinal)) => format!("{} entries after {end} were", removed - ordinal),
        // Redis 6 does not count, so on a first read there is no sign of a loss.
        (None, _) if span.after == span.through => return None,
        _ => format!("entries after {end} may have been"),
    };
    is_gone.then(|| format!("{count} trimmed from the stream before they were read"))
}

impl Run<'_> {
    fn parse_entries(
        &self,
        name: &str,
        entries: &[StreamEntry],
        spellings: &mut Option<Spellings>,
    ) -> Result<Submission> {
        let (mut lines, mut submission) = (Vec::new(), Submission::default());
        entries.iter().for_each(|entry| write_line(entry, &mut lines));
        let format = self
            .options
            .input_format
            .or(self.table.job().input_format)
            .filter(|format| *format == InputFormat::Debezium);
        let options = InputOptions { input_format: format.or(Some(InputFormat::Ndjson)), ..self.options.clone() };
        let mut parser = Parser::new(&self.table, &options, Origin::Bytes(name.into(), lines.into()))?;
        spellings.take().into_iter().for_each(|decided| parser.position.spellings = decided);
        while let Some(mut piece) = parser.next()? {
            let own = entries.iter().skip(piece.lines_before as usize).take(piece.parsed.lines as usize);
            piece.line_names = own.map(|(id, _)| format!("{name} {id}")).collect();
            submission.pieces.push(piece.encoded());
        }
        submission.has_room_for_windows(&self.table)?;
        *spellings = Some(parser.position.spellings);
        Ok(submission)
    }

    pub(super) async fn redis(&self, url: &str, since: Option<u64>, until: u64) -> Result<()> {
        let (stream, mut behind) = (Stream::open(url)?, Some(Arc::clone(&self.behind)));
        let name =
            format!("{}/?stream={}", without_secrets(url).trim_end_matches("/0").trim_end_matches('/'), stream.key());
        let keys = vec![xxh3_128(format!("redis\0{name}").as_bytes()).to_le_bytes()];
        let (mut follows, note) = self.table.note(&keys).await?.unzip();
        let spans =
            note.map(|note| postcard::from_bytes(&note).map_err(|_| self.table.malformed(follows.unwrap_or(0))));
        let (mut spans, mut spellings): (Vec<Span>, _) = (spans.transpose()?.unwrap_or_default(), None);

        let start = since.map(|since| since.checked_sub(1).map_or((0, 0), |before| (before, u64::MAX)));
        let start = start.or(spans.last().map(|last| last.through)).unwrap_or_default();
        let at = spans.partition_point(|span| span.through < start);
        if spans.get(at).is_none_or(|span| span.after > start) {
            spans.insert(at, Span { after: start, through: start, ordinal: (start == (0, 0)).then_some(0) });
        }
        while !self.is_interrupted() && spans[at].through < (until, u64::MAX) {
            let (span, next) = (spans[at], spans.get(at + 1).map(|next| next.after));
            let page = stream.read(StreamId(span.through.0, span.through.1), until, PAGE).await?;
            let mut bytes = 0;
            let fits = |(id, fields): &&StreamEntry| {
                let had_room = bytes < MAX_RECORD_BYTES;
                bytes += fields.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>();
                had_room && next.is_none_or(|next| (id.0, id.1) <= next)
            };
            let entries = &page.entries[..page.entries.iter().take_while(fits).count()];
            let lost = loss(&span, &page).map(|message| Reject {
                input: name.clone(),
                reason: "trimmed".into(),
                message,
                ..Reject::default()
            });
            let reaches_next = next.is_some() && entries.is_empty() && !page.entries.is_empty();
            if entries.is_empty() && !reaches_next && (lost.is_none() || page.first.is_some()) {
                if behind.take().is_some() && page.last == StreamId::default() {
                    self.warn(&format!("there is no stream {name}"));
                }
                if !self.follows || page.last.0 > until {
                    break;
                }
                self.idle().await?;
                continue;
            }
            let last = entries.last().map_or(page.last, |(id, _)| *id);
            let is_from_first = page.first.is_none_or(|first| (first.0, first.1) > span.through);
            spans[at].through = (last.0, last.1);
            spans[at].ordinal = match page.added_and_removed {
                Some((added, _)) if last == page.last => Some(added),
                Some((_, removed)) if is_from_first => Some(removed + entries.len() as u64),
                _ => span.ordinal.map(|ordinal| ordinal + entries.len() as u64),
            };
            if reaches_next {
                spans[at] = Span { after: span.after, ..spans.remove(at + 1) };
                continue;
            }
            let mut submission = busy(true, || self.parse_entries(&name, entries, &mut spellings))?;
            submission.lost.extend(lost);
            submission.position = Some(Position { keys: keys.clone(), follows, note: envelope::encode(&spans) });
            follows = Some(self.commit(submission, entries.len() == PAGE).await?);
        }
        Ok(())
    }
}

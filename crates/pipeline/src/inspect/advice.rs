//! Guesses a `retide window` command to start from.

use retide_formats::internal::{DAY, DELETED_FIELD, Format, Operation, SECOND, TimeFormat};

use super::survey::{Field, MAX_DISTINCT};
use crate::{Job, duration};

/// Whether the fields include the attributes that every CloudEvent has.
pub(super) fn are_cloudevents(fields: &[Field]) -> bool {
    ["specversion", "id", "source", "type"].iter().all(|name| named(fields, name).is_some())
}

fn named<'a>(fields: &'a [Field], name: &str) -> Option<&'a Field> {
    fields.iter().find(|field| field.name == name && field.present > 0)
}

/// The field that is most likely the event's time: by its name, then by coming first.
pub(super) fn time_field(fields: &[Field]) -> Option<&Field> {
    if let Some(time) = named(fields, "time").filter(|time| time.is_time() && are_cloudevents(fields)) {
        return Some(time);
    }
    let is_ticks = |field: &Field| field.times.format == Some(TimeFormat::Ticks);
    let is_frozen = |field: &Field| field.distinct.len() < 2;
    fields
        .iter()
        .filter(|field| field.is_time())
        .min_by_key(|field| (is_ticks(field), !field.is_named_like_time(), field.is_number(), is_frozen(field)))
}

fn shell_word(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:,=@+".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// The least of 1, 2, 5, 10, 20 and so on that is at least `amount`.
fn round_up(amount: u64) -> u64 {
    let scale = 10_u64.pow(amount.max(1).ilog10());
    [1, 2, 5, 10].map(|step| scale.saturating_mul(step)).into_iter().find(|round| *round >= amount).unwrap_or(amount)
}

pub(super) fn command(file: &str, flags: &[(&str, String)]) -> String {
    let file = if file.starts_with('-') && file != "-" { format!("./{file}") } else { file.to_owned() };
    let mut words = vec!["retide".to_owned(), "window".into(), shell_word(&file)];
    for (name, value) in flags {
        words.push(format!("--{name}{}{}", if value.starts_with('-') { '=' } else { ' ' }, shell_word(value)));
    }
    words.join(" ")
}

/// The name and the value of each flag to start from. `input` has the flags that the file was read with.
pub(super) fn flags(input: &Job, format: Format, fields: &[Field], time: &Field) -> Vec<(&'static str, String)> {
    let mut flags = Vec::new();
    let mut flag = |name: &'static str, value: &str| flags.push((name, value.to_owned()));
    let missing = (!input.missing.is_empty()).then(|| input.missing.join(","));
    let given =
        [("encoding", &input.encoding), ("records", &input.records), ("sheet", &input.sheet), ("missing", &missing)];
    for (name, value) in given {
        if let Some(value) = value {
            flag(name, value);
        }
    }
    flag("time", &time.name);
    if let Some(zone) = input.input_timezone.as_ref().filter(|_| time.times.format != Some(TimeFormat::Ticks)) {
        flag("input-timezone", zone);
    }
    // If the times are ambiguous, this takes the first format that the message about them offers.
    let offered = time
        .times
        .ambiguity
        .as_ref()
        .and_then(|remedy| remedy.split("--time-format ").nth(1)?.split([' ', ',']).next());
    if let Some(pattern) = offered {
        flag("time-format", pattern.trim_matches('\''));
    }

    let is_usable = |name: &str| !name.contains(',') && !matches!(name, "start" | "end" | "count");
    let others = || fields.iter().filter(|field| field.present > 0 && !field.is_time() && is_usable(&field.name));
    let is_op = |field: &&Field| {
        field.distinct.iter().all(|word| Operation::parse(word, &field.name).is_some())
            && (field.has_word(&["op", "operation", "action", "kind", "rowkind"]) || field.name == DELETED_FIELD)
    };
    let is_id = |field: &&Field| matches!(&*field.name.to_lowercase(), "id" | "event_id" | "eventid");
    // The rows of a database have a primary key, which is usually their first column.
    let are_rows = format == Format::Debezium || others().any(|field| field.name == DELETED_FIELD);
    let id = others().find(is_id).or_else(|| others().find(|field| are_rows && !is_op(field)));
    let op = others().find(is_op).filter(|_| id.is_some() && format != Format::Debezium);
    let plain = || others().filter(|field| !is_op(field) && id.is_none_or(|id| id.name != field.name));
    let names_a_subject = |field: &Field| {
        field.has_word(&["key", "user", "customer", "client", "device", "account", "tenant", "meter", "sensor"])
    };
    let repeats = |field: &Field| {
        !field.is_number() && (2..MAX_DISTINCT.min(field.present as usize / 2 + 1)).contains(&field.distinct.len())
    };
    let key = plain().find(|field| names_a_subject(field)).or_else(|| plain().find(|field| repeats(field)));
    let is_label = |field: &Field| {
        names_a_subject(field) || field.has_word(&["id", "no", "code", "status", "rev", "revision", "version"])
    };
    let is_data = |field: &Field| !are_cloudevents(fields) || field.name.split('.').next() == Some("data");
    let measure = plain().find(|field| field.is_number() && !is_label(field) && is_data(field));

    if are_cloudevents(fields) {
        if let Some(key) = named(fields, "subject").or(key) {
            flag("key", &key.name);
        }
        // An id is unique only within its source.
        flag("id", "source,id");
        if let Some(types) = named(fields, "type").filter(|types| types.distinct.len() > 1) {
            flag("where", &format!("type={}", types.example));
        }
    } else {
        for (name, field) in [("key", key), ("id", id), ("op", op)] {
            if let Some(field) = field {
                flag(name, &field.name);
            }
        }
    }
    let tables = fields.iter().find(|field| format == Format::Debezium && field.name == "source.table");
    if let Some(tables) = tables.filter(|tables| tables.distinct.len() > 1) {
        flag("where", &format!("source.table={}", tables.example));
    }
    let span = time.times.span.map_or(DAY as u64 * 30, |(low, high)| high.abs_diff(low));
    let [_, _, disorder] = time.times.disorder();
    let is_ticks = time.times.format == Some(TimeFormat::Ticks);
    let sizes = [(120 * DAY, "1mo"), (4 * DAY, "1d"), (DAY / 6, "1h"), (240 * SECOND, "1m"), (0, "1s")];
    let size = sizes.iter().find(|(least, _)| span >= *least as u64).map_or("1s", |(_, size)| size);
    flag("tumbling", &if is_ticks { round_up(span / 20).to_string() } else { size.into() });
    flag("agg", &measure.map_or("count".into(), |measure| format!("count,sum:{}", measure.name)));
    // Times say nothing of how late corrections come, and a delay near the whole span would save no memory.
    if id.is_none() && time.times.span.is_some() && disorder <= span / 10 {
        let whole_seconds = || disorder.div_ceil(SECOND as u64) * SECOND as u64;
        flag("max-delay", &if is_ticks { disorder.to_string() } else { duration::format(whole_seconds()) });
    }
    flags
}

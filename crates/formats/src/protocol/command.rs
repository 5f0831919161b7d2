//! The protocol's commands.

use retide_core::{Change, Event, Text, Time, Value};

use super::settings::{MEASURE, Settings};
use crate::json::{self, Flaw, Kind, Node, refuse_repeats};
use crate::text::{write_integer, write_json_array, write_json_string};

pub(super) struct Command {
    pub id: Text,
    pub action: Action,
    /// The command as JSON in one canonical spelling, so that equal content is equal bytes.
    pub json: Vec<u8>,
}

pub(super) enum Action {
    Transaction(Vec<Change>),
    Watermark(Time),
    Forget(Time),
}

/// An id, a key or a field's name.
pub(super) fn name<'n>(node: &'n Node<'_>) -> Result<&'n str, Flaw> {
    Some(node.text()?).filter(|name| !name.is_empty()).ok_or_else(|| node.flaw("it must not be empty"))
}

impl Command {
    pub fn decode(node: &Node<'_>, settings: &Settings) -> Result<Self, Flaw> {
        let (id, kind) = (name(node.field("id")?)?, node.field("kind")?);
        let mut json = Vec::with_capacity(128);
        json.extend_from_slice(b"{\"id\":");
        write_json_string(id, &mut json);
        json.extend_from_slice(b",\"kind\":");
        write_json_string(kind.text()?, &mut json);
        let action = match kind.text()? {
            "transaction" => {
                let changes = node.only(&["id", "kind", "changes"])?.field("changes")?;
                Action::Transaction(transaction(changes, settings, &mut json)?)
            }
            kind @ ("watermark" | "forget") => {
                let to = node.only(&["id", "kind", "to"])?.field("to")?.integer()?;
                json.extend_from_slice(b",\"to\":");
                write_integer(to, &mut json);
                if kind == "forget" { Action::Forget(to) } else { Action::Watermark(to) }
            }
            _ => return Err(kind.expected("transaction, watermark or forget")),
        };
        json.push(b'}');
        Ok(Self { id: id.into(), action, json })
    }

    /// Whether this is the command that was journaled as `earlier`. As in TideWeave, the order of an event's fields
    /// does not matter, and a `value` that was left out is 0.
    pub fn repeats(&self, earlier: &[u8]) -> bool {
        let content = |command: &[u8]| json::decode(str::from_utf8(command).ok()?, 1, content_of_changes).ok();
        self.json == earlier || content(earlier).is_some_and(|earlier| Some(earlier) == content(&self.json))
    }
}

/// A text that two journaled transactions share only if their changes are the same. Other commands are a flaw.
fn content_of_changes(command: &Node<'_>) -> Result<String, Flaw> {
    let mut content = String::new();
    for change in command.field("changes")?.list()? {
        let Some(event) = change.get("event") else {
            change.canonical(&mut content);
            continue;
        };
        for name in ["id", "key", "at"] {
            event.field(name)?.canonical(&mut content);
        }
        let value = event.get("value").map_or(Ok(0), Node::integer)?;
        let mut pairs = Vec::new();
        for pair in event.get("fields").map_or(Ok(&[][..]), Node::list)? {
            let mut text = String::new();
            pair.canonical(&mut text);
            pairs.push(text);
        }
        pairs.sort();
        content += &format!("{value}[{}]", pairs.concat());
    }
    Ok(content)
}

fn transaction(list: &Node<'_>, settings: &Settings, json: &mut Vec<u8>) -> Result<Vec<Change>, Flaw> {
    if list.list()?.is_empty() {
        return Err(list.flaw("a transaction needs at least one change"));
    }
    let mut changes = Vec::with_capacity(list.list()?.len());
    json.extend_from_slice(b",\"changes\":[");
    for node in list.list()? {
        changes.push((change(node, settings, json)?, node));
        json.extend_from_slice(b"},");
    }
    json.pop();
    json.push(b']');
    refuse_repeats(&changes, |(change, node)| (change.id(), node))?;
    Ok(changes.into_iter().map(|(change, _)| change).collect())
}

fn change(node: &Node<'_>, settings: &Settings, json: &mut Vec<u8>) -> Result<Change, Flaw> {
    match node.field("op")?.text()? {
        "remove" => {
            let id = name(node.only(&["op", "event_id"])?.field("event_id")?)?;
            json.extend_from_slice(b"{\"op\":\"remove\",\"event_id\":");
            write_json_string(id, json);
            Ok(Change::remove(id))
        }
        "put" => {
            let node = node.only(&["op", "event"])?.field("event")?.only(&["id", "key", "at", "value", "fields"])?;
            let value = if settings.value_field.is_some() { node.get("value") } else { Some(node.field("value")?) };
            let mut event =
                Event::at(node.field("at")?.integer()?).id(name(node.field("id")?)?).key(name(node.field("key")?)?);
            event.fields = vec![(MEASURE.into(), value.map(Node::integer).transpose()?.into())];
            node.get("fields").map_or(Ok(()), |fields| read_fields(fields, &mut event.fields))?;
            json.extend_from_slice(b"{\"op\":\"put\",\"event\":");
            write_event(&event, json);
            if let Some(wanted) = &settings.value_field {
                let text = event.fields[1..]
                    .iter()
                    .find(|(name, _)| *name == &**wanted)
                    .and_then(|(_, value)| value.as_text());
                event.fields[0].1 = text.and_then(|text| text.parse::<i64>().ok()).into();
            }
            Ok(Change::put(event))
        }
        _ => Err(node.field("op")?.expected("put or remove")),
    }
}

fn read_fields(node: &Node<'_>, fields: &mut Vec<(Text, Value)>) -> Result<(), Flaw> {
    match &node.kind {
        Kind::Object(named) => {
            for (name, value) in named {
                let text = match &value.kind {
                    Kind::Text(text) => Value::from(&**text),
                    Kind::Number(_) => Value::from(itoa::Buffer::new().format(value.integer()?)),
                    Kind::Bool(boolean) => Value::from(if *boolean { "true" } else { "false" }),
                    _ => return Err(value.expected("a string, an integer or a boolean")),
                };
                fields.push(((**name).into(), text));
            }
            Ok(())
        }
        Kind::List(pairs) => {
            let mut names = Vec::with_capacity(pairs.len());
            for pair in pairs {
                let [name, text] = pair.list()? else { return Err(pair.flaw("expected a pair, [name, text]")) };
                fields.push((name.text()?.into(), text.text()?.into()));
                names.push((name.text()?, pair));
            }
            refuse_repeats(&names, |(name, pair)| (name, pair))
        }
        _ => Err(node.expected("an object, or a list of [name, text] pairs")),
    }
}

pub(super) fn write_event(event: &Event, json: &mut Vec<u8>) {
    json.extend_from_slice(b"{\"id\":");
    write_json_string(&event.id, json);
    json.extend_from_slice(b",\"key\":");
    write_json_string(&event.key.parts().next().unwrap_or_default(), json);
    json.extend_from_slice(b",\"at\":");
    write_integer(event.time, json);
    if let Some(value) = event.fields[0].1.as_number() {
        json.extend_from_slice(b",\"value\":");
        retide_core::internal::write_decimal(value, json);
    }
    if event.fields.len() > 1 {
        json.extend_from_slice(b",\"fields\":");
        write_json_array(&event.fields[1..], json, |(name, value), json| {
            write_json_array([name, value.as_text().unwrap_or_default()], json, write_json_string);
        });
    }
    json.push(b'}');
}

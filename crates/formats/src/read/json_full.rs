//! Reads the wanted fields of any JSON object. The quick scanner falls back to this, and is tested against it.

use std::borrow::Cow;
use std::ops::ControlFlow;

use jiter::{Jiter, JiterError, Peek};

use super::debezium::is_unavailable;
use super::{Cell, Fault, Hint, MAX_NESTING, Place, Visitor};
use crate::json::reborrowed;
use crate::text::quoted;

/// The path of the `schema` beside a wrapper. It keeps that apart from a field `schema` inside the wrapper.
pub(super) const OUTER_SCHEMA: &str = "\0schema";

/// The wanted fields as dotted paths. `a.b` is both the key `"a.b"` and the key `"b"` inside `"a"`, which
/// may be an object or a string that holds one.
#[derive(Debug)]
pub(super) struct Paths {
    pub names: Vec<String>,
    /// Whether a top-level object `payload` is read as if it were the record, as Kafka Connect wraps it.
    has_wrapper: bool,
    /// The fields that may be a bare `NaN` or `Infinity`, as any field may that is not wanted.
    may_be_nan: Vec<usize>,
}

/// A cell that owns its text if that had to be unescaped or decoded.
#[derive(Clone)]
pub(super) enum Found<'a> {
    Plain(Cell<'a>),
    Unescaped(String),
    Number(String),
    /// An object with no wanted field inside, as it was written.
    Object(&'a str),
}

impl Found<'_> {
    pub fn object(&self) -> Option<&str> {
        if let Self::Object(json) = self { Some(json) } else { None }
    }

    fn to_static(&self) -> Found<'static> {
        match self.cell() {
            Cell::Text(text) => Found::Unescaped(text.into()),
            Cell::Number(digits) => Found::Number(digits.into()),
            Cell::Null => Found::Plain(Cell::Null),
            Cell::Missing => Found::Plain(Cell::Missing),
            _ => Found::Plain(Cell::Nested),
        }
    }

    pub fn cell(&self) -> Cell<'_> {
        match self {
            Self::Plain(cell) => *cell,
            Self::Unescaped(text) => Cell::Text(text),
            Self::Number(digits) => Cell::Number(digits),
            Self::Object(_) => Cell::Nested,
        }
    }
}

/// What has been found in a record so far.
struct Findings<'a> {
    /// For each wanted field.
    values: Vec<Found<'a>>,
    /// The strings that may hold wanted fields as JSON, with their paths.
    strings: Vec<(String, Found<'a>)>,
}

enum Failure {
    Json(JiterError),
    Other(String),
}

impl From<JiterError> for Failure {
    fn from(error: JiterError) -> Self {
        Self::Json(error)
    }
}

/// Where the brackets of `json` first nest deeper than `limit`.
pub(super) fn nests_deeper_than(limit: usize, json: &[u8]) -> Option<usize> {
    memchr::memchr2_iter(b'{', b'[', json).nth(limit)?;
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    json.iter().position(|&byte| {
        match byte {
            b'"' if !escaped => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        escaped = in_string && byte == b'\\' && !escaped;
        depth > limit
    })
}

impl Paths {
    pub fn new(names: Vec<String>) -> Self {
        Self { names, has_wrapper: false, may_be_nan: Vec::new() }
    }

    pub fn with_wrapper(self) -> Self {
        Self { has_wrapper: true, ..self }
    }

    pub fn with_nan_in(self, may_be_nan: Vec<usize>) -> Self {
        Self { may_be_nan, ..self }
    }

    /// Whether some wanted field lies inside `path`.
    pub fn leads_on(&self, path: &[u8]) -> bool {
        self.names
            .iter()
            .any(|name| name.as_bytes().get(path.len()) == Some(&b'.') && name.as_bytes().starts_with(path))
    }

    pub fn visit(&self, text: &str, place: Place, visitor: &mut impl Visitor) -> ControlFlow<()> {
        match self.read(text) {
            Ok(found) => return visitor.record(&found.iter().map(Found::cell).collect::<Vec<_>>(), Hint::None, place),
            Err(fault) => visitor.fault(place, fault),
        }
        ControlFlow::Continue(())
    }

    pub fn read<'a>(&self, text: &'a str) -> Result<Vec<Found<'a>>, Fault> {
        self.read_at(text, &mut String::new())
    }

    /// Reads an object that is at `path` in the record. The path ends in a dot, unless it is empty.
    fn read_at<'a>(&self, text: &'a str, path: &mut String) -> Result<Vec<Found<'a>>, Fault> {
        if nests_deeper_than(MAX_NESTING, text.as_bytes()).is_some() {
            return Err(Fault {
                reason: "too-deep",
                message: format!("the JSON nests deeper than {MAX_NESTING} levels"),
            });
        }
        let mut json = Jiter::new(text.as_bytes()).with_allow_inf_nan();
        let mut found = Findings { values: vec![Found::Plain(Cell::Missing); self.names.len()], strings: Vec::new() };
        let may_be_wrapper = self.has_wrapper && path.is_empty();
        let result = match json.peek() {
            Ok(Peek::Object) => {
                self.object(text, &mut json, path, may_be_wrapper, &mut found).and_then(|()| Ok(json.finish()?))
            }
            _ => Err(Failure::Other("this is not a JSON object".into())),
        };
        let result = result.and_then(|()| if found.strings.is_empty() { Ok(()) } else { self.look_inside(&mut found) });
        result.map(|()| found.values).map_err(|failure| match failure {
            Failure::Json(error) => {
                Fault::malformed(format!("invalid JSON at byte {}: {}", error.index + 1, error.error_type))
            }
            Failure::Other(message) => Fault::malformed(message),
        })
    }

    fn object<'a>(
        &self,
        text: &'a str,
        json: &mut Jiter<'a>,
        path: &mut String,
        may_be_wrapper: bool,
        found: &mut Findings<'a>,
    ) -> Result<(), Failure> {
        let prefix = path.len();
        let mut key = json.known_object()?;
        while let Some(name) = key {
            path.truncate(prefix);
            path.push_str(name);
            let peek = json.peek()?;
            if may_be_wrapper && peek == Peek::Object && path == "payload" {
                path.clear();
                self.object(text, json, path, false, found)?;
                key = json.next_key()?;
                continue;
            }
            if may_be_wrapper && matches!(peek, Peek::Object | Peek::Null) && path == "schema" {
                path.replace_range(.., OUTER_SCHEMA);
            }
            let slot = self.names.iter().position(|wanted| wanted == path);
            let value = if peek == Peek::Object && self.leads_on(path.as_bytes()) {
                path.push('.');
                self.object(text, json, path, false, found).map(|()| Found::Plain(Cell::Nested))?
            } else if peek == Peek::String && self.leads_on(path.as_bytes()) {
                let string = scalar(text, json, peek)?;
                found.strings.push((path.clone(), string.clone()));
                string
            } else if let Some(slot) = slot {
                let value = scalar(text, json, peek)?;
                if let Cell::Number(word @ ("NaN" | "Infinity" | "-Infinity")) = value.cell()
                    && !self.may_be_nan.contains(&slot)
                {
                    return Err(Failure::Other(format!("{} is {word}, which JSON lacks; write null", quoted(path))));
                }
                value
            } else {
                json.known_skip(peek).map(|()| Found::Plain(Cell::Nested))?
            };
            if let Some(slot) = slot
                && std::mem::replace(&mut found.values[slot], value).cell() != Cell::Missing
            {
                return Err(Failure::Other(format!("the field {} occurs twice", quoted(&self.names[slot]))));
            }
            key = json.next_key()?;
        }
        Ok(())
    }

    /// Takes the wanted fields that a record has no key for from those of its strings that hold a JSON object.
    #[cold]
    fn look_inside(&self, found: &mut Findings<'_>) -> Result<(), Failure> {
        let lacking: Vec<usize> =
            (0..self.names.len()).filter(|slot| found.values[*slot].cell() == Cell::Missing).collect();
        for (path, string) in &found.strings {
            let Cell::Text(text) = string.cell() else { continue };
            let mut prefix = format!("{path}.");
            let slots: Vec<usize> =
                lacking.iter().copied().filter(|slot| self.names[*slot].starts_with(&prefix)).collect();
            let is_object = text.trim_start().strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'));
            let inner = if is_unavailable(text) {
                // Debezium left the object out, and so all that is in it.
                vec![Found::Plain(Cell::Text(text)); self.names.len()]
            } else if is_object && !slots.is_empty() {
                let in_string = |fault: Fault| Failure::Other(format!("in {}, {}", quoted(path), fault.message));
                self.read_at(text, &mut prefix).map_err(in_string)?
            } else {
                continue;
            };
            for slot in slots.into_iter().filter(|slot| inner[*slot].cell() != Cell::Missing) {
                if std::mem::replace(&mut found.values[slot], inner[slot].to_static()).cell() != Cell::Missing {
                    return Err(Failure::Other(format!("the field {} occurs twice", quoted(&self.names[slot]))));
                }
            }
        }
        Ok(())
    }
}

fn scalar<'a>(text: &'a str, json: &mut Jiter<'a>, peek: Peek) -> Result<Found<'a>, JiterError> {
    let start = json.current_index();
    if peek == Peek::String {
        return json.known_str().map(|string| match reborrowed(text, string) {
            Cow::Borrowed(plain) => Found::Plain(Cell::Text(plain)),
            Cow::Owned(unescaped) => Found::Unescaped(unescaped),
        });
    }
    json.known_skip(peek)?;
    let token = &text[start..json.current_index()];
    Ok(Found::Plain(match peek {
        Peek::Null => Cell::Null,
        Peek::True | Peek::False => Cell::Text(token),
        Peek::Array => Cell::Nested,
        Peek::Object => return Ok(Found::Object(token)),
        _ => Cell::Number(token),
    }))
}

/// The dotted paths of the values in a JSON object, as far as it is valid.
pub(super) fn field_names(json: &[u8], names: &mut Vec<String>) {
    fn walk(json: &mut Jiter<'_>, prefix: &str, depth: usize, names: &mut Vec<String>) -> Result<(), JiterError> {
        let mut key = json.next_object()?.map(|key| format!("{prefix}{key}"));
        while let Some(path) = key.filter(|_| names.len() < 1000) {
            match json.peek()? {
                peek if path.len() > 500 => json.known_skip(peek)?,
                Peek::Object if depth < 8 => walk(json, &format!("{path}."), depth + 1, names)?,
                peek => {
                    if !names.contains(&path) {
                        names.push(path);
                    }
                    json.known_skip(peek)?;
                }
            }
            key = json.next_key()?.map(|key| format!("{prefix}{key}"));
        }
        Ok(())
    }
    let _ = walk(&mut Jiter::new(json).with_allow_inf_nan(), "", 0, names);
}

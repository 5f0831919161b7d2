//! Strict JSON as a tree that knows where each value was, so that any complaint can give its place.

use std::borrow::Cow;
use std::io::{BufRead, Read};

use jiter::{Jiter, JiterError, Peek};

use crate::Error;
use crate::text::quoted;

/// The deepest that a request, a command or a line of a changelog may nest.
const MAX_NESTING: usize = 24;
/// The longest line of a stream or a changelog. The last line of a changelog can hold every row.
const MAX_LINE_BYTES: u64 = 1 << 30;

pub(crate) struct Node<'a> {
    at: usize,
    pub kind: Kind<'a>,
}

pub(crate) enum Kind<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    Text(Cow<'a, str>),
    List(Vec<Node<'a>>),
    Object(Vec<(Cow<'a, str>, Node<'a>)>),
}

/// What is wrong, and at which byte.
pub(crate) struct Flaw {
    at: usize,
    message: String,
}

impl From<JiterError> for Flaw {
    fn from(error: JiterError) -> Self {
        Self { at: error.index, message: format!("invalid JSON: {}", error.error_type) }
    }
}

/// Parses `text`, which starts on line `line`, and decodes the tree. An error starts with `line:column: path`.
pub(crate) fn decode<T>(text: &str, line: u64, decode: impl FnOnce(&Node<'_>) -> Result<T, Flaw>) -> Result<T, Error> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let placed = |flaw: Flaw, path: String| {
        let before = &text[..text.floor_char_boundary(flaw.at)];
        let line = line + before.matches('\n').count() as u64;
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        let path = path.strip_prefix('.').unwrap_or(&path);
        Error::new(
            "malformed",
            format!("{line}:{column}: {path}{}{}", if path.is_empty() { "" } else { ": " }, flaw.message),
        )
    };
    let root = parse(text).map_err(|flaw| placed(flaw, String::new()))?;
    decode(&root).map_err(|flaw| {
        let path = root.path_to(flaw.at);
        placed(flaw, path)
    })
}

fn parse(text: &str) -> Result<Node<'_>, Flaw> {
    let mut json = Jiter::new(text.as_bytes());
    let peek = json.peek()?;
    let root = node(text, &mut json, peek, 0)?;
    json.finish()?;
    Ok(root)
}

fn node<'a>(text: &'a str, json: &mut Jiter<'a>, peek: Peek, depth: usize) -> Result<Node<'a>, Flaw> {
    let at = json.current_index();
    let kind = match peek {
        Peek::String => Kind::Text(reborrowed(text, json.known_str()?)),
        Peek::Null => json.known_null().map(|()| Kind::Null)?,
        Peek::True | Peek::False => Kind::Bool(json.known_bool(peek)?),
        Peek::Array | Peek::Object if depth == MAX_NESTING => {
            return Err(Flaw { at, message: format!("the JSON nests deeper than {MAX_NESTING} levels") });
        }
        Peek::Array => {
            let (mut items, mut next) = (Vec::new(), json.known_array()?);
            while let Some(peek) = next {
                items.push(node(text, json, peek, depth + 1)?);
                next = json.array_step()?;
            }
            Kind::List(items)
        }
        Peek::Object => {
            let (mut fields, mut next) = (Vec::new(), json.known_object()?.map(|key| reborrowed(text, key)));
            while let Some(key) = next {
                let peek = json.peek()?;
                fields.push((key, node(text, json, peek, depth + 1)?));
                next = json.next_key()?.map(|key| reborrowed(text, key));
            }
            refuse_repeats(&fields, |(name, value)| (name, value))?;
            Kind::Object(fields)
        }
        _ => json.known_skip(peek).map(|()| Kind::Number(&text[at..json.current_index()]))?,
    };
    Ok(Node { at, kind })
}

/// `part` with the lifetime of `text`, if it lies in it and not in the parser's scratch space.
pub(crate) fn reborrowed<'a>(text: &'a str, part: &str) -> Cow<'a, str> {
    let start = part.as_ptr().addr().wrapping_sub(text.as_ptr().addr());
    text.get(start..start.wrapping_add(part.len())).map_or_else(|| part.to_owned().into(), Cow::Borrowed)
}

/// Fails at the second of two items with one name.
pub(crate) fn refuse_repeats<'t, 'a: 't, T>(
    items: &'t [T],
    named: impl Fn(&'t T) -> (&'t str, &'t Node<'a>),
) -> Result<(), Flaw> {
    let repeat = if items.len() <= 8 {
        let is_repeat = |&(at, item): &(usize, &'t T)| items[..at].iter().any(|other| named(other).0 == named(item).0);
        items.iter().enumerate().find(is_repeat).map(|(_, item)| named(item))
    } else {
        let mut sorted: Vec<_> = items.iter().map(named).collect();
        sorted.sort_by_key(|(name, _)| *name);
        sorted.windows(2).find(|pair| pair[0].0 == pair[1].0).map(|pair| pair[1])
    };
    repeat.map_or(Ok(()), |(name, node)| Err(node.flaw(format!("{} occurs twice", quoted(name)))))
}

impl<'a> Node<'a> {
    pub fn flaw(&self, message: impl Into<String>) -> Flaw {
        Flaw { at: self.at, message: message.into() }
    }

    fn path_to(&self, at: usize) -> String {
        let step = match &self.kind {
            Kind::List(items) => {
                items.iter().enumerate().rfind(|(_, item)| item.at <= at).map(|(nth, item)| (format!("[{nth}]"), item))
            }
            Kind::Object(fields) => fields.iter().rfind(|(_, value)| value.at <= at).map(|(name, value)| {
                let is_word = name.len() < 40 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
                (format!(".{}", if is_word { name.to_string() } else { quoted(name) }), value)
            }),
            _ => None,
        };
        step.map_or(String::new(), |(step, inner)| step + &inner.path_to(at))
    }

    pub fn expected(&self, what: &str) -> Flaw {
        let found = match &self.kind {
            Kind::Null => "null".into(),
            Kind::Bool(value) => value.to_string(),
            Kind::Number(digits) => digits.chars().take(40).collect(),
            Kind::Text(text) => quoted(text),
            Kind::List(_) => "a list".into(),
            Kind::Object(_) => "an object".into(),
        };
        self.flaw(format!("expected {what}, found {found}"))
    }

    pub fn text(&self) -> Result<&str, Flaw> {
        if let Kind::Text(text) = &self.kind { Ok(text) } else { Err(self.expected("a string")) }
    }

    pub fn integer(&self) -> Result<i64, Flaw> {
        let parsed = if let Kind::Number(digits) = self.kind { digits.parse().ok() } else { None };
        parsed.ok_or_else(|| self.expected("a 64-bit integer, with no fraction or exponent"))
    }

    pub fn at_least(&self, least: u64) -> Result<u64, Flaw> {
        let number = u64::try_from(self.integer()?).ok().filter(|number| *number >= least);
        number.ok_or_else(|| self.expected(&format!("at least {least}")))
    }

    pub fn list(&self) -> Result<&[Self], Flaw> {
        if let Kind::List(items) = &self.kind { Ok(items) } else { Err(self.expected("a list")) }
    }

    pub fn fields(&self) -> Result<&[(Cow<'a, str>, Self)], Flaw> {
        if let Kind::Object(fields) = &self.kind { Ok(fields) } else { Err(self.expected("an object")) }
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        self.fields().ok()?.iter().find(|(field, _)| field == name).map(|(_, value)| value)
    }

    pub fn field(&self, name: &str) -> Result<&Self, Flaw> {
        self.fields()?;
        self.get(name).ok_or_else(|| self.flaw(format!("the field {name:?} is missing")))
    }

    /// Checks that this is an object with no fields but the `known` ones.
    pub fn only(&self, known: &[&str]) -> Result<&Self, Flaw> {
        match self.fields()?.iter().find(|(name, _)| !known.contains(&&**name)) {
            Some((_, value)) => Err(value.flaw(format!("unknown field; the fields here are {}", known.join(", ")))),
            None => Ok(self),
        }
    }

    /// Appends a spelling in which equal values are equal text, whatever their spacing and escapes.
    pub fn canonical(&self, out: &mut String) {
        match &self.kind {
            Kind::Null => out.push_str("null"),
            Kind::Bool(value) => out.push_str(if *value { "true" } else { "false" }),
            Kind::Number(digits) => out.push_str(digits),
            Kind::Text(text) => out.extend([&*format!("{}\"", text.len()), text]),
            Kind::List(items) => {
                out.push('[');
                for item in items {
                    item.canonical(out);
                }
                out.push(']');
            }
            Kind::Object(fields) => {
                out.push('{');
                for (name, value) in fields {
                    out.push_str(&format!("{name:?}"));
                    value.canonical(out);
                }
                out.push('}');
            }
        }
        out.push(',');
    }
}

/// Reads line number `number` into `buffer`. `None` at the end of the input.
pub(crate) fn read_line<'b>(
    input: &mut impl BufRead,
    number: u64,
    buffer: &'b mut Vec<u8>,
) -> Result<Option<&'b str>, Error> {
    buffer.clear();
    let len = input.take(MAX_LINE_BYTES + 1).read_until(b'\n', buffer);
    match len.map_err(|error| Error::reading("the line", error).at(number))? as u64 {
        0 => Ok(None),
        1..=MAX_LINE_BYTES => utf8(buffer, number).map(|line| Some(line.trim_ascii_end())),
        _ => Err(Error::new("malformed", "the line is longer than 1 GiB; is a line break missing?").at(number)),
    }
}

/// `bytes`, which start on line `line`, as text.
pub(crate) fn utf8(bytes: &[u8], line: u64) -> Result<&str, Error> {
    simdutf8::compat::from_utf8(bytes).map_err(|error| {
        let line = line + memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count() as u64;
        Error::new("malformed", "this is not UTF-8; save the file as UTF-8").at(line)
    })
}

//! Finds the list of records inside a JSON document, as in `{"data": [...]}`.

use jiter::{Jiter, JiterError, Peek};

use super::json_full::field_names;

/// What a byte outside the list turned out to be.
#[derive(PartialEq, Eq)]
pub(super) enum Step {
    Other,
    ListStarts,
    /// The end of a document that had no such list, or the start of a line that is not JSON.
    ListIsAbsent,
}

/// Follows the path that `--records` gives, a byte at a time, so a document may be of any size.
#[derive(Default)]
pub(super) struct ListFinder {
    path: String,
    /// For each open object that is on the path, how many bytes of the path lead to it.
    on_path: Vec<usize>,
    /// How many brackets are open inside a value that is off the path.
    off_path: usize,
    /// The latest string, with its quotes. It is cut short once it is too long to be a key on the path.
    string: Vec<u8>,
    in_string: bool,
    escaped: bool,
    /// How many bytes of the path, with a dot after them, lead to the value that comes next.
    reached: Option<usize>,
    has_list: bool,
    in_stray_line: bool,
}

impl ListFinder {
    pub fn new(path: &str) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    pub fn restart(&mut self) {
        *self = Self::new(&self.path);
    }

    pub fn is_inside_a_document(&self) -> bool {
        !self.on_path.is_empty()
    }

    pub fn step(&mut self, byte: u8) -> Step {
        if self.in_string {
            self.continue_string(byte);
        } else if self.on_path.is_empty() {
            return self.step_between_documents(byte);
        } else if byte == b'"' {
            self.in_string = true;
            self.string.clear();
            self.string.push(byte);
        } else if self.off_path > 0 {
            self.off_path += usize::from(matches!(byte, b'{' | b'['));
            self.off_path -= usize::from(matches!(byte, b'}' | b']'));
        } else if !byte.is_ascii_whitespace() {
            return self.step_on_path(byte);
        }
        Step::Other
    }

    fn continue_string(&mut self, byte: u8) {
        // An escape spells one byte in up to six.
        if self.string.len() < 6 * self.path.len() + 2 {
            self.string.push(byte);
        }
        self.in_string = byte != b'\n' && (byte != b'"' || self.escaped);
        self.escaped = self.in_string && byte == b'\\' && !self.escaped;
    }

    /// Documents may follow one another, or be in a list themselves, as the pages of an answer often are.
    fn step_between_documents(&mut self, byte: u8) -> Step {
        if byte == b'\n' || self.in_stray_line {
            self.in_stray_line = byte != b'\n';
        } else if byte == b'{' {
            self.on_path.push(0);
            self.has_list = false;
        } else if !byte.is_ascii_whitespace() && !b"[],\x1a\xef\xbb\xbf".contains(&byte) {
            self.in_stray_line = true;
            return Step::ListIsAbsent;
        }
        Step::Other
    }

    fn step_on_path(&mut self, byte: u8) -> Step {
        match (byte, self.reached.take()) {
            (b':', _) => self.reached = self.follow_key(),
            (b'[', Some(reached)) if reached > self.path.len() => {
                self.has_list = true;
                return Step::ListStarts;
            }
            (b'{', Some(reached)) if reached <= self.path.len() => self.on_path.push(reached),
            (b'{' | b'[', _) => self.off_path = 1,
            (b'}', _) => {
                self.on_path.pop();
                if self.on_path.is_empty() && !self.has_list {
                    return Step::ListIsAbsent;
                }
            }
            _ => {}
        }
        Step::Other
    }

    fn follow_key(&self) -> Option<usize> {
        let start = *self.on_path.last()?;
        let mut json = Jiter::new(&self.string);
        let key = json.next_str().ok()?;
        let rest = self.path[start..].strip_prefix(key)?;
        (rest.is_empty() || rest.starts_with('.')).then_some(start + key.len() + 1)
    }
}

struct Search<'a> {
    field: Option<&'a str>,
    /// The longest list so far, with its path.
    best: Option<(usize, String)>,
}

/// The path of the longest list of objects in the first document of `json`, as far as that is there and valid.
/// If a `field` is given, the list's first object must have it.
pub(super) fn likely_list(json: &[u8], field: Option<&str>) -> Option<String> {
    let mut search = Search { field, best: None };
    let _ = search.object(&mut Jiter::new(json).with_allow_inf_nan(), json, "", 0);
    search.best.map(|(_, path)| path)
}

impl Search<'_> {
    fn object(&mut self, json: &mut Jiter<'_>, bytes: &[u8], prefix: &str, depth: usize) -> Result<(), JiterError> {
        let mut key = json.next_object()?.map(|key| format!("{prefix}{key}"));
        while let Some(path) = key {
            match json.peek()? {
                Peek::Object if depth < 8 && path.len() < 500 => {
                    self.object(json, bytes, &format!("{path}."), depth + 1)?
                }
                Peek::Array => self.list(json, bytes, &path)?,
                peek => json.known_skip(peek)?,
            }
            key = json.next_key()?.map(|key| format!("{prefix}{key}"));
        }
        Ok(())
    }

    fn list(&mut self, json: &mut Jiter<'_>, bytes: &[u8], path: &str) -> Result<(), JiterError> {
        let mut next = json.known_array()?;
        let mut fields = Vec::new();
        field_names(&bytes[json.current_index()..], &mut fields);
        let is_candidate = next.is_some() && fields.iter().any(|name| self.field.is_none_or(|field| field == name));
        let mut length = 0;
        while let Some(peek) = next {
            length += 1;
            match &mut self.best {
                Some((longest, _)) if length <= *longest => {}
                Some((longest, best)) if is_candidate && best == path => *longest = length,
                best if is_candidate => *best = Some((length, path.into())),
                _ => {}
            }
            json.known_skip(peek)?;
            next = json.array_step()?;
        }
        Ok(())
    }
}

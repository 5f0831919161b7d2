//! Finds the records of a JSON document: the elements of top-level arrays, or top-level values.
//! With `--records`, they are the elements of the list at that path in each document.
//!
//! It only counts brackets. Whether an element is valid JSON is for the parser to say.

use super::json_list::{ListFinder, Step};
use super::{Body, Fault};

#[derive(Default)]
pub(super) struct Framer {
    in_array: bool,
    /// The element under way, which starts the bytes that are not yet cut.
    open: Option<Element>,
    /// What takes the bytes outside the list of `--records`.
    finder: Option<Box<ListFinder>>,
}

#[derive(Default)]
struct Element {
    /// How many of its bytes have been looked at.
    seen: usize,
    depth: usize,
    in_string: bool,
    escaped: bool,
    spans_lines: bool,
}

impl Element {
    /// Its length, once its end is among `bytes`.
    fn end(&mut self, bytes: &[u8]) -> Option<usize> {
        for (at, &byte) in bytes.iter().enumerate().skip(self.seen) {
            // No string holds a line break. If the element is that one line, its closing bracket was lost in the
            // string.
            if byte == b'\n' && !std::mem::replace(&mut self.spans_lines, true) && self.in_string {
                return Some(at);
            }
            if self.in_string {
                self.in_string = byte != b'\n' && (byte != b'"' || self.escaped);
                self.escaped = self.in_string && byte == b'\\' && !self.escaped;
                continue;
            }
            match (byte, self.depth) {
                (b',' | b']' | b'\n', 0) if at > 0 => return Some(at),
                (b'"', _) => self.in_string = true,
                (b'{' | b'[', _) => self.depth += 1,
                (b'}' | b']', 0 | 1) => return Some(at + 1),
                (b'}' | b']', _) => self.depth -= 1,
                _ => {}
            }
        }
        self.seen = bytes.len();
        None
    }
}

impl Framer {
    pub fn new(records: Option<&str>) -> Self {
        Self { finder: records.map(|path| Box::new(ListFinder::new(path))), ..Self::default() }
    }

    /// How many of `bytes` can be handed out, and the elements among them.
    pub fn cut(&mut self, bytes: &[u8], ended: bool) -> (usize, Body) {
        let (mut at, mut elements) = (0, Vec::new());
        while at < bytes.len() {
            if !self.in_array
                && let Some(finder) = &mut self.finder
            {
                match finder.step(bytes[at]) {
                    Step::ListStarts => self.in_array = true,
                    Step::ListIsAbsent => elements.push(at..at),
                    Step::Other => {}
                }
                at += 1;
                continue;
            }
            if self.open.is_none() {
                let is_bracket = bytes[at] == if self.in_array { b']' } else { b'[' };
                self.in_array ^= is_bracket;
                if is_bracket || bytes[at] == b',' || bytes[at].is_ascii_whitespace() {
                    at += 1;
                    continue;
                }
            }
            let Some(len) = self.open.get_or_insert_default().end(&bytes[at..]) else { break };
            self.open = None;
            elements.push(at..at + len);
            at += len;
        }
        let is_in_document = self.finder.as_ref().is_some_and(|finder| finder.is_inside_a_document());
        if ended && at == 0 && (self.in_array || self.open.is_some() || is_in_document) {
            self.in_array = false;
            self.open = None;
            if let Some(finder) = &mut self.finder {
                finder.restart();
            }
            let fault = Fault::malformed("the JSON stops before its closing bracket; was the file cut short?");
            return (bytes.len(), Body::Refused(fault, 0));
        }
        (at, Body::Elements(elements))
    }

    /// Goes on through the open element, whose earlier bytes are dropped after this call.
    pub fn skip(&mut self, bytes: &[u8]) -> Option<usize> {
        let element = self.open.as_mut()?;
        let end = element.end(bytes);
        element.seen = 0;
        self.open.take_if(|_| end.is_some());
        end
    }
}

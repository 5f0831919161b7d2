//! Reads what Redis answered.

use redis::{ErrorKind, RedisError, Value};

use crate::{Error, Result};

/// Values to take one by one. One of another shape means that what is stored at `key` is corrupt.
pub(super) struct Fields<'a> {
    key: &'a str,
    /// Most replies are one value, which needs no vector.
    first: Option<Value>,
    rest: std::vec::IntoIter<Value>,
}

impl<'a> Fields<'a> {
    pub fn of(key: &'a str, value: Value) -> Self {
        Self { key, first: Some(value), rest: Default::default() }
    }

    pub fn malformed(&self) -> Error {
        Error::corrupt(format_args!("the Redis key {:?}", self.key), "a part of it is missing or malformed")
    }

    fn next(&mut self) -> Value {
        self.first.take().or_else(|| self.rest.next()).unwrap_or_default()
    }

    pub fn skip(&mut self) {
        self.next();
    }

    /// Nil is an empty list.
    pub fn list(&mut self) -> Result<Self> {
        let values = match self.next() {
            Value::Array(values) | Value::Set(values) => values,
            Value::Map(pairs) => pairs.into_iter().flat_map(<[Value; 2]>::from).collect(),
            Value::Nil => Vec::new(),
            _ => return Err(self.malformed()),
        };
        Ok(Self { key: self.key, first: None, rest: values.into_iter() })
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none() && self.rest.len() == 0
    }

    /// Calls `take` until nothing is left.
    pub fn each<T>(mut self, mut take: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut taken = Vec::with_capacity(self.rest.len());
        while !self.is_empty() {
            taken.push(take(&mut self)?);
        }
        Ok(taken)
    }

    pub fn optional_bytes(&mut self) -> Result<Option<Vec<u8>>> {
        match self.next() {
            Value::BulkString(bytes) => Ok(Some(bytes)),
            Value::VerbatimString { text, .. } => Ok(Some(text.into_bytes())),
            Value::Nil => Ok(None),
            _ => Err(self.malformed()),
        }
    }

    pub fn bytes(&mut self) -> Result<Vec<u8>> {
        self.optional_bytes()?.ok_or_else(|| self.malformed())
    }

    pub fn optional_text(&mut self) -> Result<Option<String>> {
        self.optional_bytes()?.map(String::from_utf8).transpose().map_err(|_| self.malformed())
    }

    pub fn text(&mut self) -> Result<String> {
        self.optional_text()?.ok_or_else(|| self.malformed())
    }

    /// Scripts give as text what a Lua number would round.
    pub fn optional_integer(&mut self) -> Result<Option<i64>> {
        match self.next() {
            Value::Int(integer) => Ok(Some(integer)),
            Value::Nil => Ok(None),
            Value::BulkString(text) if let Ok(Ok(integer)) = str::from_utf8(&text).map(str::parse) => Ok(Some(integer)),
            _ => Err(self.malformed()),
        }
    }

    pub fn integer(&mut self) -> Result<i64> {
        self.optional_integer()?.ok_or_else(|| self.malformed())
    }

    pub fn unsigned(&mut self) -> Result<u64> {
        self.integer()?.try_into().map_err(|_| self.malformed())
    }

    pub fn flag(&mut self) -> Result<bool> {
        Ok(self.integer()? > 0)
    }
}

/// A failure of a command on `key`, at the server `name`. Scripts fail before their first write.
pub(super) fn failure(name: &str, key: &str, error: &RedisError) -> Error {
    let (text, code) = (error.to_string(), error.code().unwrap_or_default());
    // Before Redis 7 an error inside a script has the code ERR, and its own in the text.
    let has = |code_wanted: &str| code == code_wanted || code == "ERR" && text.contains(code_wanted);
    if has("WRONGTYPE") {
        return Error::corrupt(format_args!("the Redis key {key:?}, or one beside it,"), "it has the wrong type");
    }
    if has("EVICTED") {
        let cause = format!("{name} has lost the key {key:?} or one beside it, as happens when it evicts keys");
        let remedy = "set maxmemory-policy to noeviction, and then run retide table verify --repair if it is a \
            table's, or else restore it from a backup";
        return Error::new("evicted", format!("{cause}; {remedy}"));
    }
    if has("OOM") {
        return Error::new(
            "full",
            format!("{name} is at its maxmemory; raise that, or trim, archive or drop something"),
        );
    }
    if code == "ERR" && text.contains("unknown command") {
        let remedy = "if it is a Sentinel, give the URL of the primary instead, which SENTINEL MASTERS shows";
        return Error::new("unsupported", format!("{name} lacks a command that retide needs; {remedy} ({text})"));
    }
    let is_refused = text.contains("certificate") || text.contains("Certificate") || text.contains("NOAUTH");
    if error.kind() == ErrorKind::AuthenticationFailed || is_refused || ["WRONGPASS", "NOPERM"].into_iter().any(has) {
        return Error::new(
            "denied",
            format!("{name} refused access: {text}; check the user, password and certificates"),
        );
    }
    if ["LOADING", "BUSY", "CLUSTERDOWN", "MASTERDOWN", "READONLY", "TRYAGAIN", "NOREPLICAS"].into_iter().any(has) {
        return Error::new("unavailable", format!("{name} is not ready: {text}"));
    }
    match error.kind() {
        ErrorKind::RESP3NotSupported => Error::new("unsupported", format!("{name} is too old; retide needs Redis 6.2")),
        _ if code.is_empty() => Error::new("unavailable", format!("cannot reach {name}: {text}")).in_doubt(),
        _ => Error::new("backend", format!("{name} refused the call: {text}")),
    }
}

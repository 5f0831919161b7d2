//! How values become text.

use std::fmt;

use serde::de::{self, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::canonical;
use super::time::significant_digits;
use crate::{Error, Result};

/// Turns values into text and back. Equal values must give equal text, or a retry looks like a conflict.
pub trait Codec<V> {
    /// Runs before the store is touched.
    fn encode(&self, value: &V) -> Result<String>;
    /// Runs on what the store gave.
    fn decode(&self, text: &str) -> Result<V>;
}

/// Compact JSON, with keys in the order and numbers in the spelling that `event-watermark-store` gives them.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Json;

impl<V: Serialize + DeserializeOwned> Codec<V> for Json {
    #[inline]
    fn encode(&self, value: &V) -> Result<String> {
        canonical::to_string(value).map_err(|error| Error::new("codec", format!("the value is not JSON: {error}")))
    }

    fn decode(&self, text: &str) -> Result<V> {
        serde_json::from_str(text).map_err(|error| Error::new("codec", format!("cannot decode the value: {error}")))
    }
}

/// Text as it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Text;

impl Codec<String> for Text {
    fn encode(&self, value: &String) -> Result<String> {
        Ok(value.clone())
    }

    fn decode(&self, text: &str) -> Result<String> {
        Ok(text.into())
    }
}

/// Parses JSON that a user wrote. It refuses a repeated key, and a number that would be rounded.
pub fn parse_exact_json(text: &str) -> Result<Value> {
    let fault = |error| Error::invalid(format!("the value is not JSON: {error}; text needs its double quotes"));
    serde_json::from_str::<UniqueKeys>(text).map_err(fault)?;
    let (mut in_string, mut is_escaped) = (false, false);
    let outside_numbers = |c: char| {
        let was_in_string = in_string;
        if c == '"' && !is_escaped {
            in_string = !in_string;
        }
        is_escaped = was_in_string && c == '\\' && !is_escaped;
        was_in_string || !matches!(c, '0'..='9' | '-' | '+' | '.' | 'e' | 'E')
    };
    for number in text.split(outside_numbers).filter(|token| token.ends_with(|c: char| c.is_ascii_digit())) {
        let kept = Json.encode(&serde_json::from_str::<Value>(number).map_err(fault)?)?;
        if significant_digits(&kept) != significant_digits(number) {
            return Err(Error::invalid(format!("the number {number} would be stored as {kept}; put it in quotes")));
        }
    }
    serde_json::from_str(text).map_err(fault)
}

/// Any JSON in which no object repeats a key.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($method:ident($($scalar:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $scalar)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    accept!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        let mut keys = std::collections::BTreeSet::new();
        while let Some((key, Self)) = members.next_entry::<String, Self>()? {
            if let Some(key) = keys.replace(key) {
                return Err(de::Error::custom(format_args!("the key {key:?} is repeated")));
            }
        }
        Ok(self)
    }
}

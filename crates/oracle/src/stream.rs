//! `retide window`: one record at a time, with a generated watermark.

use std::collections::BTreeMap;

use crate::{Change, Model};

#[derive(Clone, Debug)]
pub struct Record {
    pub change: Change,
    pub source: String,
    pub passes_filter: bool,
}

#[derive(Clone, Debug)]
pub struct Stream {
    pub model: Model,
    pub max_delay: Option<i64>,
    pub max_jump: Option<i64>,
    pub idle: Option<i64>,
    highest: BTreeMap<String, i64>,
}

impl Stream {
    pub fn new(model: Model) -> Self {
        Self { model, max_delay: None, max_jump: None, idle: None, highest: BTreeMap::new() }
    }

    /// The count that the record goes to, or the reason that it is refused for.
    pub fn feed(&mut self, record: &Record) -> Result<&'static str, &'static str> {
        let time = record.change.put.as_ref().map(|event| event.time);
        let limit = self.highest.values().max().zip(self.max_jump).map(|(highest, jump)| highest + jump);
        if time.zip(limit).is_some_and(|(time, limit)| time > limit) {
            return Err("jump");
        }
        let filtered = time.is_some() && !record.passes_filter;
        let change = Change { put: record.change.put.clone().filter(|_| !filtered), ..record.change.clone() };
        let verdict = self
            .model
            .transact(&[change])
            .map(|verdicts| verdicts[0])
            .map_err(|mut reasons| reasons.pop_first().unwrap());
        if let Some(time) = time {
            let highest = self.highest.entry(record.source.clone()).or_insert(time);
            *highest = time.max(*highest);
            let leader = *self.highest.values().max().unwrap();
            let active = self.highest.values().filter(|time| self.idle.is_none_or(|idle| leader - **time < idle));
            if let Some(watermark) = self.max_delay.map(|delay| active.min().unwrap() - delay).max(self.model.watermark)
            {
                self.model.advance(watermark, true);
            }
        }
        match verdict {
            Ok(_) | Err("unknown-id") if filtered => Ok("filtered"),
            verdict => verdict,
        }
    }
}

//! The protocol's config.

use std::hash::{BuildHasher, RandomState};

use retide_core::{Agg, Config, Window};

use super::into_text;
use crate::json::{Flaw, Node};
use crate::text::write_json_string;

/// The engine's name for the measure. It is always an event's first field, so a user's own `value` cannot hide it.
pub(super) const MEASURE: &str = "value";

pub(super) struct Settings {
    pub config: Config,
    pub value_field: Option<String>,
    pub max_operations: Option<u64>,
    /// The config as JSON, with its defaults filled in.
    pub json: String,
}

fn window(node: &Node<'_>) -> Result<(Window, String), Flaw> {
    let positive = |name| node.field(name)?.at_least(1).map(|ticks| ticks as i64);
    let offset = |slide: i64| match node.get("offset") {
        Some(offset) if !(0..slide).contains(&offset.integer()?) => {
            Err(offset.expected(&format!("0 to {}", slide - 1)))
        }
        offset => offset.map_or(Ok(0), Node::integer),
    };
    match node.field("kind")?.text()? {
        "session" => {
            let gap = node.only(&["kind", "gap"]).and_then(|_| positive("gap"))?;
            Ok((Window::session(gap), format!(r#"{{"kind":"session","gap":{gap}}}"#)))
        }
        "tumbling" => {
            let size = node.only(&["kind", "size", "offset"]).and_then(|_| positive("size"))?;
            let offset = offset(size)?;
            Ok((
                Window::tumbling(size).offset(offset),
                format!(r#"{{"kind":"tumbling","size":{size},"offset":{offset}}}"#),
            ))
        }
        "sliding" => {
            node.only(&["kind", "size", "slide", "offset"])?;
            let (size, slide) = (positive("size")?, positive("slide")?);
            let offset = offset(slide)?;
            let json = format!(r#"{{"kind":"sliding","size":{size},"slide":{slide},"offset":{offset}}}"#);
            Ok((Window::sliding(size, slide).offset(offset), json))
        }
        _ => Err(node.field("kind")?.expected("session, tumbling or sliding")),
    }
}

fn trigger_count(node: &Node<'_>) -> Result<Option<u64>, Flaw> {
    match node.field("kind")?.text()? {
        "watermark" => node.only(&["kind"]).map(|_| None),
        "count" => node.only(&["kind", "threshold"])?.field("threshold")?.at_least(1).map(Some),
        _ => Err(node.field("kind")?.expected("watermark or count")),
    }
}

impl Settings {
    pub fn decode(node: &Node<'_>) -> Result<Self, Flaw> {
        node.only(&["window", "lateness", "trigger", "value_field", "max_events", "max_operations"])?;
        let count = |name| node.get(name).map(|count| count.at_least(0)).transpose();
        let (window, window_json) = window(node.field("window")?)?;
        let lateness = count("lateness")?.unwrap_or(0);
        let threshold = node.get("trigger").map_or(Ok(None), trigger_count)?;
        let value_field = node.get("value_field").map(super::command::name).transpose()?.map(str::to_owned);
        let (max_events, max_operations) = (count("max_events")?, count("max_operations")?);

        let trigger =
            threshold.map_or(r#""watermark""#.into(), |threshold| format!(r#""count","threshold":{threshold}"#));
        let mut json =
            format!(r#"{{"window":{window_json},"lateness":{lateness},"trigger":{{"kind":{trigger}}}"#).into_bytes();
        if let Some(field) = &value_field {
            json.extend_from_slice(b",\"value_field\":");
            write_json_string(field, &mut json);
        }
        for (name, cap) in [("max_events", max_events), ("max_operations", max_operations)] {
            if let Some(cap) = cap {
                json.extend_from_slice(format!(",\"{name}\":{cap}").as_bytes());
            }
        }
        json.push(b'}');

        let mut config = Config::new(window)
            .aggregates([Agg::count(), Agg::sum(MEASURE), Agg::min(MEASURE), Agg::max(MEASURE)])
            .members(true)
            .lateness(lateness)
            .initial_watermark(0)
            .hash_seed(RandomState::new().hash_one(0));
        if let Some(threshold) = threshold {
            config = config.trigger_count(threshold);
        }
        if let Some(max_events) = max_events {
            config = config.max_events(max_events);
        }
        Ok(Self { config, value_field, max_operations, json: into_text(json) })
    }
}

//! A random history, and what the oracle makes of it.

use fastrand::Rng;
use retide_core::Row;
use retide_oracle::{self as oracle, AGGREGATES, Change, Event, METERS, Model, Record, Stream, Windows};
use retide_table::Job;
use serde_json::json;

pub enum Step {
    Post(String),
    Advance(i64),
}

pub struct History {
    pub job: Job,
    /// Each with the rows after it, by end, and the reasons for its refusals.
    pub steps: Vec<(Step, Vec<oracle::Row>, Vec<&'static str>)>,
}

pub fn as_oracle(row: &Row) -> oracle::Row {
    oracle::Row {
        key: row.key.parts().map(Into::into).collect(),
        start: row.start,
        end: row.end,
        phase: row.phase.name(),
        values: row.values().iter().map(ToString::to_string).collect(),
        members: row.members().iter().map(ToString::to_string).collect(),
    }
}

pub fn by_end(mut rows: Vec<oracle::Row>) -> Vec<oracle::Row> {
    rows.sort_by_key(|row| (row.end, row.key.clone(), row.start));
    rows
}

pub fn setting(rng: &mut Rng) -> (Job, Stream) {
    let (step, size) = (rng.i64(2..10), rng.i64(10..25));
    let fixed = |slide| Windows::Fixed { size, slide, offset: 0 };
    let (window, windows) = match rng.u8(..5) {
        0 => (format!("tumbling={size}"), fixed(size)),
        1 => (format!("sliding={size} slide={step}"), fixed(step)),
        2 => (format!("session={step} cut={size}"), Windows::Session { gap: step, cut: Some(fixed(size).into()) }),
        _ => (format!("session={step}"), Windows::Session { gap: step, cut: None }),
    };
    let mut aggregates = rng.choose_multiple(AGGREGATES, 3);
    // Only the last of these is for any kind of window.
    aggregates.extend(
        rng.choice(if window.starts_with("tumbling") { &METERS[..] } else { &METERS[3..] }).filter(|_| rng.bool()),
    );
    let ids = ["", "id=id op=op", "id=id op=op revision=r", "id=id op=op members=true"][rng.usize(..4)];
    let mut job = crate::job(&format!("{window} {ids} key=k where=ok!=no agg={}", aggregates.join(",")));
    let mut stream = Stream::new(Model::new(windows, aggregates));
    let mut maybe = |range| (rng.u8(..3) > 0).then(|| rng.i64(range));
    (stream.max_delay, stream.idle, stream.model.remember) = (maybe(0..15), maybe(5..30), maybe(0..30));
    (stream.model.lateness, stream.model.trigger) =
        (maybe(0..25).unwrap_or(0), maybe(1..4).map(|count| count as usize));
    let model = &mut stream.model;
    [job.max_delay, job.idle, job.remember, job.lateness] =
        [stream.max_delay, stream.idle, model.remember, Some(model.lateness)]
            .map(|ticks| ticks.map(|ticks| ticks.to_string()));
    (job.trigger_count, job.source, model.members) =
        (model.trigger.map(|count| count as u64), stream.idle.map(|_| "s".into()), job.members);
    (job, stream)
}

fn record(rng: &mut Rng, job: &Job, now: i64) -> (Record, String) {
    let id = job.id.as_ref().map_or(String::new(), |_| format!("e{}", now / 2 + rng.i64(0..12)));
    let (key, time, value) = (
        ["a", "b", "a key that is rather long"][rng.usize(..3)],
        now + rng.i64(-20..6),
        rng.i128(-30..30) * 10_i128.pow(17),
    );
    let (removes, revision) = (job.id.is_some() && rng.u8(..5) == 0, job.revision.as_ref().map(|_| rng.i64(0..5)));
    let (source, passes_filter) =
        (job.source.as_ref().map_or(String::new(), |_| format!("s{}", rng.u8(..2))), rng.u8(..10) > 0);
    let line = json!({
        "id": id, "op": if removes { "delete" } else { "put" }, "r": revision, "s": source, "k": key, "t": time,
        "ok": if passes_filter { "yes" } else { "no" }, "v": oracle::spell(value).parse::<serde_json::Number>().unwrap(),
    });
    let put = (!removes).then(|| Event { id: id.clone(), key: vec![key.into()], time, value: Some(value) });
    (Record { change: Change { id, put, revision }, source, passes_filter }, format!("{line}\n"))
}

impl History {
    pub fn new(rng: &mut Rng, length: usize) -> Self {
        let ((job, mut stream), mut steps, mut now) = (setting(rng), Vec::new(), 0);
        for _ in 0..length {
            let (to, mut reasons, mut body) = (now - rng.i64(0..20), Vec::new(), String::new());
            let step = if rng.u8(..6) == 0 && Some(to) > stream.model.watermark {
                stream.model.advance(to, true);
                Step::Advance(to)
            } else {
                // Small commits and large ones find their deltas in different ways.
                for _ in 0..[1, 1, 2, 12][rng.usize(..4)] {
                    let (record, line) = record(rng, &job, now);
                    reasons.extend(stream.feed(&record).err());
                    (body, now) = (body + &line, now + 1);
                }
                if rng.u8(..8) == 0 {
                    body += "{\"t\": oops\n";
                    reasons.push("malformed");
                }
                Step::Post(body)
            };
            steps.push((step, by_end(stream.model.rows()), reasons));
        }
        Self { job, steps }
    }
}

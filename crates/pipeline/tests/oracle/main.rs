//! Whole runs against the oracle, in every input format, for any thread count and chunk size.

mod fast_path;
mod shuffled;

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use proptest::{collection, option, sample};
use retide_core::internal::Tuning;
use retide_oracle::{self as oracle, AGGREGATES, Change, Event, Line, METERS, Model, Record, Stream, Windows};
use retide_pipeline::{Emit, Job, Run, Schedule, Summary};
use serde_json::{Value, json};

/// A job with only these adds most puts in bulk.
const STATS: [&str; 5] = ["count", "sum:v", "min:v", "max:v", "avg:v"];

#[derive(Clone, Debug)]
struct Case {
    job: Job,
    stream: Stream,
    /// `None` is a line that cannot be read.
    records: Vec<Option<Record>>,
}

fn windows() -> impl Strategy<Value = (Job, Windows)> {
    (0..4, 1..12_i64, 0..25_i64, 0..5_i64).prop_map(|(kind, step, extra, offset)| {
        let (mut job, text) = (Job::new("t"), |ticks: i64| Some(ticks.to_string()));
        let fixed = |size, slide| Windows::Fixed { size, slide, offset };
        let (size, windows) = (step + extra, &mut Windows::Session { gap: step, cut: None });
        match kind {
            0 => (job.tumbling, job.offset, *windows) = (text(size), text(offset), fixed(size, size)),
            1 => {
                (job.sliding, job.slide, job.offset, *windows) =
                    (text(size), text(step), text(offset), fixed(size, step))
            }
            2 => job.session = text(step),
            _ => {
                (job.session, job.cut, job.offset) = (text(step), text(size), text(offset));
                *windows = Windows::Session { gap: step, cut: Some(fixed(size, size).into()) };
            }
        }
        (job, windows.clone())
    })
}

/// The cases of tumbling windows, with aggregates over time and a schedule.
fn meter_cases() -> impl Strategy<Value = Case> {
    let lines = collection::btree_map((sample::select(&["a", "é"][..]), -10..90_i64), 1..20_i64, 0..4);
    let tumbling = cases().prop_filter("tumbling", |case| case.job.tumbling.is_some() && case.job.agg != ["count"]);
    (tumbling, lines, sample::subsequence(&METERS[..], 1..4), option::of(1..15_i64)).prop_map(
        |(mut case, lines, meters, hold)| {
            let text: String = lines.iter().map(|((key, from), every)| format!("{key},{from},{every}\n")).collect();
            case.job.schedule = Some(Schedule::bytes(format!("k,from,every\n{text}")));
            case.job.agg.extend(meters.iter().map(ToString::to_string));
            case.job.hold = hold.map(|hold| hold.to_string());
            let model = &mut case.stream.model;
            let lines = lines.into_iter().map(|((key, from), every)| Line { key: vec![key.into()], from, every });
            model.windows = Windows::Scheduled { default: model.windows.clone().into(), lines: lines.collect() };
            model.aggregates.extend(meters);
            model.hold = hold;
            case
        },
    )
}

fn cases() -> impl Strategy<Value = Case> {
    let limits = (
        option::weighted(0.8, 0..12_i64),
        0..10_i64,
        option::weighted(0.35, 0..20_i64),
        option::weighted(0.3, 20..60_i64),
        option::of(1..25_i64),
    );
    let uses = (
        prop::bool::weighted(0.6),
        prop::bool::weighted(0.4),
        prop::bool::weighted(0.3),
        prop::bool::weighted(0.3),
        prop::bool::weighted(0.2),
        prop::bool::weighted(0.4),
    );
    let output = (
        sample::select(&[Emit::Final, Emit::Final, Emit::Changes, Emit::Triggered][..]),
        option::of(1..4_usize),
        prop_oneof![sample::subsequence(&AGGREGATES[..], 1..5), sample::subsequence(&STATS[..], 1..4)],
    );
    let time = prop_oneof![30 => -18..6_i64, 1 => 50..90_i64];
    let record = (
        0..12_usize,
        prop::bool::weighted(0.2),
        (0..3_usize, time, option::weighted(0.9, -30..30_i128)),
        0..5_i64,
        0..3_u8,
        prop::bool::weighted(0.8),
    );
    (windows(), limits, uses, output, collection::vec(option::weighted(0.95, record), 0..90)).prop_map(
        |(
            (mut job, windows),
            (delay, lateness, remember, jump, idle),
            (ids, revised, sourced, filtered, members, moves),
            (emit, trigger, aggregates),
            records,
        )| {
            let (text, field) = (
                |ticks: Option<i64>| ticks.map(|ticks| ticks.to_string()),
                |used: bool, name: &str| used.then(|| name.to_owned()),
            );
            let (revised, idle, members) = (revised && ids, idle.filter(|_| sourced), members && ids);
            (job.max_delay, job.lateness, job.remember, job.max_jump, job.idle) =
                [delay, Some(lateness), remember, jump, idle].map(text).into();
            (job.id, job.op, job.revision, job.source) =
                (field(ids, "id"), field(ids, "op"), field(revised, "r"), field(sourced, "s"));
            (job.key, job.agg) =
                (vec!["k".into(), "j".into()], aggregates.iter().map(|name| name.to_string()).collect());
            (job.emit, job.trigger_count, job.members) = (emit, trigger.map(|count| count as u64), members);
            job.filter = field(filtered, "ok!=no").into_iter().collect();

            // A put is unchanged if it differs only in what the job does not read.
            let reads_value = aggregates.iter().any(|name| name.contains(':'));
            let mut model = Model::new(windows, aggregates);
            (model.lateness, model.remember, model.trigger, model.members) = (lateness, remember, trigger, members);
            let mut stream = Stream::new(model);
            (stream.max_delay, stream.max_jump, stream.idle) = (delay, jump, idle);
            // An escape takes a line off the quickest way.
            let long_part =
                if lateness % 2 == 0 { "a key, \"quoted\", that is\nlong" } else { "a plain key that is long" };
            let records = records.into_iter().enumerate().map(|(nth, record)| {
                let (id, removes, (key, ahead, value), revision, source, passes) = record?;
                // The first event that moves to a key of another shard unites the shards.
                let key = if ids && !(moves && nth > 20) { (id + nth / 4) % 3 } else { key };
                let id = if ids { format!("e{}", id + nth / 4) } else { String::new() };
                let key = [["a", "x"], ["a", long_part], ["é", ""]][key].map(String::from).into();
                let event = Event {
                    id: id.clone(),
                    key,
                    time: nth as i64 + ahead,
                    value: value.filter(|_| reads_value).map(|tenths| tenths * 10_i128.pow(17)),
                };
                let change =
                    Change { id, put: (!(removes && ids)).then_some(event), revision: revised.then_some(revision) };
                Some(Record {
                    change,
                    source: if sourced { format!("s{source}") } else { String::new() },
                    passes_filter: passes || !filtered,
                })
            });
            Case { job, stream, records: records.collect() }
        },
    )
}

const COLUMNS: [&str; 9] = ["id", "op", "r", "s", "ok", "k", "j", "t", "v"];

fn number(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn object(record: &Record) -> Value {
    let (change, put) = (&record.change, record.change.put.as_ref());
    json!({
        "id": change.id, "op": if put.is_some() { "put" } else { "delete" }, "r": change.revision, "s": record.source,
        "ok": if record.passes_filter { "yes" } else { "no" }, "k": put.map(|put| &put.key[0]), "j": put.map(|put| &put.key[1]),
        "t": put.map(|put| put.time), "v": put.and_then(|put| put.value).map(|value| number(&oracle::spell(value))),
    })
}

/// The input in one of three formats, and the line of each record.
fn spell_input(records: &[Option<Record>], format: usize) -> (String, Vec<usize>) {
    let csv_cell = |value: &Value| match value {
        Value::Null => String::new(),
        Value::String(text) if text.contains(',') => format!("\"{}\"", text.replace('"', "\"\"")),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let mut text = ["".into(), "[\n".into(), COLUMNS.join(",") + "\r\n"][format].clone();
    let mut lines = Vec::new();
    for record in records {
        lines.push(text.matches('\n').count() + 1);
        text += &match (format, record.as_ref().map(object)) {
            (0, Some(object)) => format!("{object}\n"),
            (1, Some(object)) => format!("{object:#},\n"),
            (_, Some(object)) => COLUMNS.map(|column| csv_cell(&object[column])).join(",") + "\r\n",
            (0 | 1, None) => "{\"t\": 1, oops}\n".into(),
            (_, None) => "1,2,3,4,5,6,7,8,9,10\n".into(),
        };
    }
    (text + ["", "]", ""][format], lines)
}

fn row(job: &Job, row: &oracle::Row) -> Value {
    let mut object = json!({"k": row.key[0], "j": row.key[1], "start": row.start, "end": row.end});
    job.agg.iter().zip(&row.values).for_each(|(agg, value)| object[agg.replace(':', "_")] = number(value));
    if job.members {
        object["members"] = json!(row.members);
    }
    if job.emit != Emit::Final {
        object["phase"] = json!(row.phase);
    }
    object
}

/// The output, and what became of each record.
fn expected(Case { job, mut stream, records }: Case) -> (Vec<Value>, Vec<Result<&'static str, &'static str>>) {
    let (mut versions, mut shown) = (Vec::new(), Vec::new());
    let mut publish = |model: &Model, ended: bool| {
        let mut rows = if job.emit == Emit::Final { Vec::new() } else { model.rows() };
        rows.retain(|row| job.emit == Emit::Changes || row.phase != "open");
        let delta = |(before, after): oracle::Delta| {
            let mut delta = json!({"kind": if after.is_some() { "upsert" } else { "delete" }});
            before.iter().for_each(|before| delta["before"] = row(&job, before));
            after.iter().for_each(|after| delta["after"] = row(&job, after));
            delta
        };
        let deltas: Vec<Value> = oracle::deltas(&shown, &rows).into_iter().map(delta).collect();
        if !deltas.is_empty() || (ended && !versions.is_empty()) {
            let watermark = if ended { json!("end") } else { json!(model.watermark) };
            versions.push(json!({"version": versions.len() + 1, "watermark": watermark, "deltas": deltas}));
        }
        shown = rows;
    };
    let mut verdicts = Vec::new();
    for record in &records {
        verdicts.push(record.as_ref().map_or(Err("malformed"), |record| stream.feed(record)));
        publish(&stream.model, false);
    }
    stream.model.advance(1 << 40, false);
    publish(&stream.model, true);
    let mut rows = stream.model.rows();
    rows.sort_by_key(|row| (row.end, row.key.clone(), row.start));
    (
        if job.emit == Emit::Final { rows.iter().map(|final_row| row(&job, final_row)).collect() } else { versions },
        verdicts,
    )
}

fn run(job: &Job, input: &str, threads: usize, tuning: Tuning, piped: bool) -> (Summary, [String; 2]) {
    let folder = tempfile::tempdir().unwrap();
    let [path, output, rejects] = ["in", "out", "rejects"].map(|name| folder.path().join(name));
    std::fs::write(&path, input).unwrap();
    let run = Run::new(job.clone()).threads(threads).tuning(tuning).output_file(&output).rejects_file(&rejects);
    let run = if piped { run.input_stream("in", std::fs::File::open(&path).unwrap()) } else { run.input_file(&path) };
    let summary = run.execute().unwrap();
    let quoted_path = json!(path).to_string();
    (summary, [output, rejects].map(|file| std::fs::read_to_string(file).unwrap().replace(&quoted_path, "\"in\"")))
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(2026), failure_persistence: None, ..ProptestConfig::default() }
}

/// Runs a case with this tuning, and on one thread with the default tuning, and compares both with the oracle.
fn check(case: &Case, format: usize, threads: usize, tuning: Tuning, piped: bool) -> Result<(), TestCaseError> {
    let (input, lines) = spell_input(&case.records, format);
    let (summary, files) = run(&case.job, &input, threads, tuning, piped);
    prop_assert_eq!(&(summary, files.clone()), &run(&case.job, &input, 1, Tuning::DEFAULT, false));

    let [output, rejects] = files.each_ref().map(|text| text.lines().map(number).collect::<Vec<_>>());
    let (expected, verdicts) = expected(case.clone());
    prop_assert_eq!(output, expected);
    let refused = verdicts.iter().zip(lines).filter_map(|(verdict, line)| Some(json!([line, verdict.err()?])));
    prop_assert_eq!(
        rejects.iter().map(|reject| json!([reject["line"], reject["reason"]])).collect::<Vec<_>>(),
        refused.collect::<Vec<_>>()
    );

    let mut counts = BTreeMap::<&str, u64>::new();
    verdicts.iter().for_each(|(Ok(name) | Err(name))| *counts.entry(name).or_default() += 1);
    let count = |names: &str| names.split(' ').filter_map(|name| counts.get(name)).sum::<u64>();
    let Summary { applied, unchanged, stale, filtered, late, future, invalid, .. } = summary;
    let names = ["applied", "unchanged", "stale", "filtered", "final sealed forgotten", "jump", "malformed unknown-id"];
    prop_assert_eq!([applied, unchanged, stale, filtered, late, future, invalid], names.map(count));
    if case.job.emit != Emit::Final {
        let verdict = retide_formats::changelog::verify(files[0].as_bytes(), None).unwrap();
        prop_assert_eq!((verdict.fault, verdict.rows), (None, verdict.final_rows));
    }
    Ok(())
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn rows_deltas_and_refusals_agree_with_the_oracle(
        case in prop_oneof![4 => cases(), 1 => meter_cases()],
        format in 0..3_usize,
        (threads, chunk_bytes, piped) in (1..6_usize, prop_oneof![1..40_usize, 40..2000_usize], any::<bool>()),
    ) {
        let tuning = Tuning { chunk_bytes, always_compacts: chunk_bytes < 256, ..Tuning::TINY };
        check(&case, format, threads, tuning, piped)?;
    }
}

//! Expressions. The first line is a computed field, the second a filter, and the rest are the records.
//!
//! Evaluating a run of records at a time must give what one record at a time does.
#![no_main]

use std::sync::Arc;

use retide_formats::internal::Data;
use retide_fuzz::seeds;
use retide_pipeline::Job;
use retide_pipeline::internal::{Plan, RecordReader};

const SEEDS: [&str; 7] = [
    "(a + b) * 1.5 / a % 7\nx > 0 or k is null",
    "case when a >= 2 then -a when k like '_%' then round(b, 1) else abs(ceil(b) - floor(a)) end\nnot x between 1 and b",
    "upper(k) || lower(trim(k, 'a')) || substring(k, -2, a)\nk in ('ana', '7', null)",
    "coalesce(nullif(a, b), least(a, b), greatest(k, 'b'))\nk ilike 'A!%' escape '!' or a < b",
    "split_part(k, 'n', a) || regexp_extract(k, '(\\w)(.)', 2)\nregexp_matches(x, '^\\d*$', 'i')",
    "case k when 'ana' then true end\nx and \"a\" <> '1'",
    "99999999999999999999 * b\ntrue",
];

fn seeds() -> Vec<String> {
    let csv = "t,id,k,a,b\n1,1,ana,1,0.5\n2,2,7,NA,2\n3,3,,2,1.234\n4,1,é,-3,x\n5,4,ana,0,1e-19\n6,5,b,9,9\n";
    let json = r#"{"t":1,"id":1,"k":"ana","a":2,"b":1.5}"#.to_owned() + "\n";
    let inputs = [csv.into(), csv.replace(',', ";").replace('.', ","), json.repeat(6) + r#"{"t":2,"id":2,"a":[1]}"#];
    SEEDS.iter().flat_map(|seed| inputs.iter().map(move |input| format!("{seed}\n{input}"))).collect()
}

/// What becomes of each record, in the order of their lines.
fn read(mut plan: Plan, records: &str, chunk_bytes: usize) -> Result<Vec<(u64, String)>, String> {
    plan.read.chunk_bytes = chunk_bytes;
    let mut reader = RecordReader::new(Arc::new(plan), Data::Bytes("input".into(), records.as_bytes().into()));
    let mut outcomes = Vec::new();
    while let Some(chunk) = reader.next_chunk().map_err(|error| error.to_string())? {
        let batch = &chunk.parsed.batch;
        for (index, place) in chunk.parsed.places.iter().enumerate() {
            outcomes.push((chunk.line(*place), format!("{:?} {:?}", batch.draft(index), batch.content(index))));
        }
        outcomes.extend(
            chunk.parsed.rejected.iter().map(|record| (chunk.line(record.place), record.fault.message.clone())),
        );
    }
    outcomes.sort();
    Ok(outcomes)
}

libfuzzer_sys::fuzz_target!(init: seeds::plant(seeds), |bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let [field, filter, records] = text.splitn(3, '\n').collect::<Vec<_>>()[..] else { return };
    for (key, aggregate) in [("x", "count"), ("k", "sum:x"), ("k", "distinct:x")] {
        let mut job = Job::new("t");
        job.tumbling = Some("10".into());
        job.id = Some("k,id".into());
        job.key = vec![key.into()];
        job.agg = vec![aggregate.into()];
        job.computed_fields = vec![format!("x={field}")];
        job.filter_expressions = vec![filter.into()];
        let Ok(plan) = Plan::new(&job) else { return };
        assert_eq!(read(plan.clone(), records, 1 << 14), read(plan, records, 1));
    }
});

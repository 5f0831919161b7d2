//! Tests stored records against an expression.
//!
//! The records are read again as their input was, by the table's own job with one more `--filter`. So the expression
//! means just what it would have meant in that job, with its computed fields, time zone and decimal marks.

use std::collections::{BTreeSet, HashMap};
use std::io::Cursor;
use std::sync::Arc;

use parking_lot::Mutex;
use retide_core::internal::Op;
use retide_formats::internal::{ColumnFormats, Data, Program, Wanted};
use retide_pipeline::InputFormat;
use retide_pipeline::internal::{Plan, RecordReader};

use crate::format::v2::Origin;
use crate::read::StoredGroup;
use crate::{Error, InputOptions, Job, Result, Table};

/// The plans for one way of reading an input.
struct Plans {
    /// The table's own, by which the records were first read.
    first: Arc<Plan>,
    filtering: Arc<Plan>,
}

pub(super) struct RecordFilter {
    table: Table,
    /// The table's job, with the expression.
    job: Job,
    /// By their input options, as JSON.
    plans: Mutex<HashMap<String, Arc<Plans>>>,
    /// The fields that only the expression reads, and that no record so far has had.
    unseen_fields: Mutex<BTreeSet<String>>,
}

/// The records as one input in the format of their group.
fn joined(group: &StoredGroup, separator: Option<u8>, texts: &[(u64, Vec<u8>)]) -> Vec<u8> {
    let mut input = Vec::new();
    if let Some(separator) = separator {
        for name in &group.header {
            input.extend_from_slice(format!("\"{}\"", name.replace('"', "\"\"")).as_bytes());
            input.push(separator);
        }
        // The group does not say whether its CSV was padded. This has the spaces around each field dropped.
        input.extend_from_slice(b" \n");
    }
    for (_, text) in texts {
        // Outside of CSV, a line break in a record can only be space between two tokens of JSON.
        input.extend(text.iter().map(|byte| if *byte == b'\n' && separator.is_none() { b' ' } else { *byte }));
        input.push(b'\n');
    }
    input
}

impl Plans {
    /// The formats to read a group with, given those that were `found` in its input.
    fn formats(&self, found: &ColumnFormats) -> ColumnFormats {
        let (first, spec) = (&self.first.spec, &self.filtering.spec);
        let mut numbers = self.filtering.formats.numbers.clone();
        for (slot, style) in spec.number_slots().zip(&mut numbers) {
            let same_field = first.number_slots().position(|other| first.name(other) == spec.name(slot));
            *style = style.or(same_field.and_then(|index| *found.numbers.get(index)?));
        }
        ColumnFormats { time: found.time, revision: found.revision, numbers }
    }
}

impl RecordFilter {
    pub fn new(table: &Table, expression: &str) -> Result<Self> {
        table.check_whole_records("a filter")?;
        let mut job = table.job().clone();
        let [mut own, mut with_expression] = [Wanted::default(), Wanted::default()];
        Program::new(&job.computed_fields, &[], &mut own)?;
        Program::new(&job.computed_fields, &[expression.into()], &mut with_expression)?;
        let unseen_fields = with_expression.names.into_iter().filter(|name| !own.names.contains(name)).collect();
        job.filter_expressions.push(expression.into());
        Ok(Self { table: table.clone(), job, plans: Mutex::default(), unseen_fields: Mutex::new(unseen_fields) })
    }

    /// A field of the expression that no record so far has had.
    pub fn unseen_field(&self) -> Option<String> {
        self.unseen_fields.lock().first().cloned()
    }

    fn plans_for(&self, options: &InputOptions) -> Result<Arc<Plans>> {
        let name = options.to_json();
        if let Some(plans) = self.plans.lock().get(&name) {
            return Ok(Arc::clone(plans));
        }
        let compiled = &self.table.0.compiled;
        let job = options.applied_to(&self.job).unwrap_or_else(|| self.job.clone());
        let mut filtering = Arc::unwrap_or_clone(compiled.plan_of(&job)?);
        // Some of a table's inputs may have a column that others lack.
        filtering.spec.wanted.may_lack_columns = true;
        let plans = Arc::new(Plans { first: compiled.plan_for(options)?, filtering: Arc::new(filtering) });
        self.plans.lock().insert(name, Arc::clone(&plans));
        Ok(plans)
    }

    /// Whether each of some puts of one group passes. It fails if the expression cannot be worked out for one of them.
    pub fn passes(&self, origin: &Origin, texts: &[(u64, Vec<u8>)], version: u64) -> Result<Vec<bool>> {
        let mut group = StoredGroup::of(origin.clone(), Vec::new()).ok_or_else(|| self.table.malformed(version))?;
        if group.options.input_format == Some(InputFormat::Json) {
            group.options.input_format = Some(InputFormat::Ndjson);
        }
        let plans = self.plans_for(&group.options)?;
        let input: Arc<[u8]> =
            joined(&group, plans.filtering.read.separator.filter(|_| !group.header.is_empty()), texts).into();
        let bytes = || Data::Bytes(group.input.clone(), Arc::clone(&input));
        // Only a stream has the fields of its folders, whose names have `=`. Bytes need a much smaller buffer.
        let data = if group.input.contains('=') {
            Data::Stream(group.input.clone(), Box::new(Cursor::new(Arc::clone(&input))))
        } else {
            bytes()
        };
        let mut reader = RecordReader::new(Arc::clone(&plans.filtering), data)
            .looking_ahead_in(Some(bytes()))
            .with_formats(plans.formats(&group.formats));

        let mut passes = Vec::with_capacity(texts.len());
        while let Some(chunk) = reader.next_chunk()? {
            let batch = &chunk.parsed.batch;
            let unreadable = chunk.parsed.rejected.first();
            let readable = (0..unreadable.map_or(batch.len(), |record| record.after))
                .filter(|index| !batch.is(*index, Op::Rename));
            passes.extend(readable.map(|index| batch.is(index, Op::Put)));
            let fault = unreadable.map(|record| &record.fault.message);
            if let Some(fault) = fault.or(chunk.parsed.ambiguity.as_ref().map(|ambiguity| &ambiguity.message)) {
                let line = texts.get(passes.len()).map_or(0, |(line, _)| *line);
                let place = format!("{}:{line} in version {version}", group.input);
                return Err(Error::new("invalid", format!("the filter fails on the record at {place}: {fault}")));
            }
            let mut unseen_fields = self.unseen_fields.lock();
            for (name, _) in plans.filtering.spec.wanted.names.iter().zip(&chunk.parsed.seen).filter(|(_, seen)| **seen)
            {
                unseen_fields.remove(name);
            }
        }
        if passes.len() == texts.len() { Ok(passes) } else { Err(self.table.malformed(version)) }
    }
}

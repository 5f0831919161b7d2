//! Tests stored records against an expression.
//!
//! The records are read again as their input was, by the table's own job with one more `--filter`. So the expression
//! means just what it would have meant in that job, with its computed fields, time zone and decimal marks.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use retide_core::internal::Op;
use retide_formats::internal::{ColumnFormats, Input, Parsed, Program, StoredTexts, Wanted};
use retide_pipeline::internal::Plan;

use crate::format::v2::Origin;
use crate::replay::parse_stored;
use crate::{Error, InputOptions, Job, Result, Table};

/// The plans for one way of reading an input.
struct Plans {
    /// The table's own, by which the records were first read.
    first: Arc<Plan>,
    filtering: Plan,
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

    /// The plans for an input with these options, which are JSON. `None` if the options cannot be read.
    fn plans_for(&self, options: &str) -> Option<Result<Arc<Plans>>> {
        if let Some(plans) = self.plans.lock().get(options) {
            return Some(Ok(Arc::clone(plans)));
        }
        let plans = self.make_plans(&InputOptions::from_json(options)?).map(Arc::new);
        Some(plans.inspect(|plans| drop(self.plans.lock().insert(options.into(), Arc::clone(plans)))))
    }

    fn make_plans(&self, options: &InputOptions) -> Result<Plans> {
        let compiled = &self.table.0.compiled;
        let job = options.applied_to(&self.job).unwrap_or_else(|| self.job.clone());
        let mut filtering = Arc::unwrap_or_clone(compiled.plan_of(&job)?);
        // Some of a table's inputs may have a column that others lack.
        filtering.spec.wanted.may_lack_columns = true;
        Ok(Plans { first: compiled.plan_for(options)?, filtering })
    }

    /// Whether each of some puts of one group passes. It fails if the expression cannot be worked out for one of them.
    pub fn passes(&self, origin: &Origin, texts: StoredTexts, version: u64) -> Result<Vec<bool>> {
        let malformed = || self.table.malformed(version);
        let plans = self.plans_for(&origin.options).ok_or_else(malformed)??;
        let plan = &plans.filtering;
        let input = Input::stored(&origin.input, &origin.shape().ok_or_else(malformed)?, &plan.spec.wanted)?;
        let (chunk, places) = texts.into_chunk(input);
        let mut parsed = Parsed::new(&plan.layout);
        parse_stored(plan, &chunk, std::iter::empty(), plans.formats(&origin.formats()), origin, &mut parsed);

        if !parsed.rejected.is_empty() || parsed.ambiguity.is_some() {
            places.restore_lines(&mut parsed);
        }
        let unreadable = parsed.rejected.first().map(|record| (record.place, &record.fault.message));
        if let Some((place, fault)) =
            unreadable.or(parsed.ambiguity.as_ref().map(|found| (found.place, &found.message)))
        {
            let place =
                format!("{}:{} in version {version}", origin.input, places.lines_before + u64::from(place.line) + 1);
            return Err(Error::new("invalid", format!("the filter fails on the record at {place}: {fault}")));
        }
        let mut unseen_fields = self.unseen_fields.lock();
        for (name, _) in plan.spec.wanted.names.iter().zip(&parsed.seen).filter(|(_, seen)| **seen) {
            unseen_fields.remove(name);
        }
        let batch = &parsed.batch;
        let records = (0..batch.len()).filter(|index| !batch.is(*index, Op::Rename));
        let passes: Vec<bool> = records.map(|index| batch.is(index, Op::Put)).collect();
        if passes.len() == places.places.len() { Ok(passes) } else { Err(malformed()) }
    }
}

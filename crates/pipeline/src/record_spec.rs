//! Works out which fields a job reads or computes, and what each is for.

use retide_core::internal::Layout;
use retide_formats::internal::{Filter, MissingWords, NumberStyle, Program, RecordSpec, TimeReader, Wanted, quoted};

use crate::{DecimalMark, Error, Job, usage};

/// A condition of `--where`.
struct Condition<'a> {
    field: &'a str,
    value: &'a str,
    is_equality: bool,
}

fn condition(text: &str) -> Result<Condition<'_>, Error> {
    let parts = text.split_once('=').filter(|(field, _)| !field.ends_with(['<', '>']) && !matches!(*field, "" | "!"));
    let refusal =
        || format!("--where {} must be FIELD=VALUE or FIELD!=VALUE; --filter takes any condition", quoted(text));
    let (field, value) = parts.ok_or_else(|| usage(refusal()))?;
    let unequal = field.strip_suffix('!');
    Ok(Condition { field: unequal.unwrap_or(field), value, is_equality: unequal.is_none() })
}

/// The fields of an id such as `source,id`. `None` if it names just one.
fn id_parts(id: &str) -> Option<Vec<&str>> {
    let parts: Vec<&str> = id.split(',').map(str::trim).collect();
    (parts.len() > 1 && !parts.contains(&"")).then_some(parts)
}

pub(crate) fn record_spec(job: &Job, keys: &[String], layout: &Layout, times: TimeReader) -> Result<RecordSpec, Error> {
    let conditions = job.filter.iter().map(|text| condition(text)).collect::<Result<Vec<_>, _>>()?;
    let mut wanted = Wanted::default();
    let mut program = Program::new(&job.computed_fields, &job.filter_expressions, &mut wanted)?;

    // Tables know a row of Parquet by its wanted fields in this order, so the order must never change.
    let roles = [Some(&job.time), job.id.as_ref(), job.op.as_ref(), job.revision.as_ref(), job.source.as_ref()];
    let names = roles.into_iter().flatten().chain(keys).map(String::as_str);
    let names = names.chain(layout.inputs.iter().map(|input| &*input.field));
    for name in names.chain(conditions.iter().map(|condition| condition.field)).filter(|name| !program.computes(name)) {
        wanted.slot(name);
    }
    if let Some(id) = job.id.as_ref().filter(|id| !program.computes(id))
        && let Some(parts) = id_parts(id)
    {
        program.add_tuple(id, &parts, &mut wanted);
    }
    if wanted.names.iter().any(String::is_empty) {
        return Err(usage("a field's name must not be empty"));
    }
    if wanted.names.is_empty() {
        return Err(usage("the job reads no field of its records; compute the time from one"));
    }

    let mut slot = |name: &str| program.slot(name, &mut wanted);
    let time = slot(&job.time);
    let [id, op, revision, source] =
        [&job.id, &job.op, &job.revision, &job.source].map(|name| name.as_deref().map(&mut slot));
    let keys = keys.iter().map(|key| slot(key)).collect();
    let inputs: Vec<_> = layout.inputs.iter().map(|input| (slot(&input.field), input.numeric)).collect();
    let filter = |condition: &Condition<'_>| Filter::new(slot(condition.field), condition.value, condition.is_equality);
    let filters = conditions.iter().map(filter).collect();

    let is_read = |slot: &usize| *slot < wanted.names.len();
    let measures = inputs.iter().filter(|(_, is_numeric)| *is_numeric).map(|(slot, _)| *slot);
    let id_fields = program.fields_behind(id.filter(|id| !is_read(id)), &wanted);
    let wanted = Wanted {
        time: Some(program.fields_behind([time], &wanted).first().copied().unwrap_or(0)),
        id: id.map(|id| Some(id).filter(is_read).or(id_fields.last().copied()).unwrap_or(0)),
        op: op.filter(is_read),
        numbers: program.fields_behind(measures.chain(program.operands(&wanted)), &wanted),
        id_fields,
        ..wanted
    };
    let number_style =
        job.decimal.map(|mark| if mark == DecimalMark::Comma { NumberStyle::Comma } else { NumberStyle::Point });
    let missing = MissingWords::new(&job.missing);
    Ok(RecordSpec {
        time_input: None,
        wanted,
        program,
        time,
        id,
        op,
        keys,
        inputs,
        revision,
        source,
        filters,
        number_style,
        missing,
        times,
    })
}

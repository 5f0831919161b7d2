//! Says what belongs to the key that is being erased: which rows, and which records by their text.

use std::collections::HashMap;
use std::sync::Arc;

use retide_core::Key;
use retide_core::internal::Op;
use retide_formats::internal::{Format, Input, Parsed, Shape, StoredTexts};
use retide_pipeline::TimeUnit;
use retide_pipeline::internal::Plan;

use super::change_events::inserting_before;
use crate::definition::mean_the_same;
use crate::events::has_word;
use crate::format::v2::Origin;
use crate::read::key_starts_with;
use crate::{InputOptions, Job, Reject, Table};

/// A computed field that serves as the time and the id of every record, so that only its key need be readable.
const CONSTANT: &str = "(erasure)";

/// Whose a record is, as far as its text shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    /// Its fields give the key.
    Subject,
    /// Its key cannot be read, but its text has each part of the key as a whole word.
    Suspect,
    Other,
}

/// The key that is being erased, as one table of the family sees it.
pub(super) struct Subject {
    /// The table in which the key was named.
    named_in: Table,
    key: Key,
    parts: Vec<String>,
    /// Where each of those parts is in this table's keys. `None` if they lack one, so that its rows are shared.
    positions: Option<Vec<usize>>,
    /// How many fields its ids have, and where each of those parts is among them. `None` if they lack one.
    positions_in_id: Option<(usize, Vec<usize>)>,
    /// If the key is also the name of its `--source`, the name that takes its place.
    source_alias: Option<String>,
    /// By the JSON of an input's flags, the plan that reads only the key. `None` if there is no such plan.
    plans: HashMap<String, Option<Arc<Plan>>>,
}

impl Subject {
    /// `version` is the last of `table`. It keeps the sources of different erasures apart.
    pub fn new(named_in: &Table, key: &Key, table: &Table, version: u64) -> Self {
        let parts: Vec<String> = key.parts().map(Into::into).collect();
        let fields = &named_in.schema().keys[..parts.len()];
        let is_same = |field: &String, other: &str| field == other && mean_the_same(field, named_in.job(), table.job());
        let position = |field| table.schema().keys.iter().position(|own| is_same(field, own));
        let id_fields: Vec<&str> = table.job().id.iter().flat_map(|fields| fields.split(',')).map(str::trim).collect();
        let position_in_id = |field| id_fields.iter().position(|own| is_same(field, own));
        let positions_in_id: Option<Vec<usize>> = fields.iter().map(position_in_id).collect();
        let is_source = matches!((fields, &table.job().source), ([field], Some(source)) if is_same(field, source));
        Self {
            named_in: named_in.clone(),
            key: key.clone(),
            positions: fields.iter().map(position).collect(),
            positions_in_id: positions_in_id.map(|positions| (id_fields.len(), positions)),
            parts,
            source_alias: is_source.then(|| format!("erased-{version}")),
            plans: HashMap::new(),
        }
    }

    /// Whether the table's keys say which rows are the subject's.
    pub fn has_own_rows(&self) -> bool {
        self.positions.is_some()
    }

    /// Whether one of the table's keys, or the start of one, is the subject's.
    pub fn owns_key(&self, key: &Key) -> bool {
        self.owns_encoded_key(key.encoded())
    }

    pub fn owns_encoded_key(&self, encoded: &str) -> bool {
        let Some(positions) = &self.positions else { return false };
        if positions.iter().copied().eq(0..positions.len()) {
            return key_starts_with(encoded.as_bytes(), &self.key);
        }
        let Some(key) = Key::decode(encoded) else { return false };
        positions
            .iter()
            .zip(&self.parts)
            .all(|(position, part)| key.parts().nth(*position).is_some_and(|own| own == **part))
    }

    /// The name of a source after the erasure.
    pub fn source_name<'a>(&'a self, source: &'a str) -> &'a str {
        self.source_alias.as_deref().filter(|_| source == self.parts[0]).unwrap_or(source)
    }

    /// The owner of a text in which no key can be read.
    fn owner_by_words(&self, text: &[u8]) -> Owner {
        let text = String::from_utf8_lossy(text);
        let mut words = self.parts.iter().filter(|part| !part.is_empty()).peekable();
        if words.peek().is_some() && words.all(|word| has_word(&text, word)) { Owner::Suspect } else { Owner::Other }
    }

    fn plan_for(&mut self, options: &str) -> Option<Arc<Plan>> {
        if let Some(plan) = self.plans.get(options) {
            return plan.clone();
        }
        let compiled = &self.named_in.0.compiled;
        let read_as = InputOptions::from_json(options).and_then(|options| options.applied_to(&compiled.job));
        let read_as = read_as.as_ref().unwrap_or(&compiled.job);
        let mut job = Job::new(CONSTANT);
        job.id = Some(CONSTANT.into());
        job.key = read_as.key[..self.parts.len()].into();
        job.computed_fields = [&read_as.computed_fields[..], &[format!("{CONSTANT}=0")]].concat();
        job.decimal = read_as.decimal;
        job.missing.clone_from(&read_as.missing);
        job.tumbling = Some("1".into());
        if compiled.has_timestamps() {
            job.tumbling = Some("1d".into());
            job.time_unit = Some(TimeUnit::S);
            job.timezone.clone_from(&read_as.timezone);
            job.input_timezone.clone_from(&read_as.input_timezone);
        }
        let plan = match Plan::new(&job) {
            Ok(mut plan) => {
                plan.spec.wanted.may_lack_columns = true;
                Some(Arc::new(plan))
            }
            Err(error) => {
                tracing::warn!(%error, "some records' keys cannot be read, so their texts are searched for the key");
                None
            }
        };
        self.plans.insert(options.into(), plan.clone());
        plan
    }

    /// The key that each text has, in the table in which the key was named. `None` where it has none that can be read.
    fn read_keys(&mut self, name: &str, shape: &Shape, options: &str, texts: &[&[u8]]) -> Option<Vec<Option<Key>>> {
        let plan = self.plan_for(options)?;
        let mut stored = StoredTexts::default();
        for (line, text) in (1..).zip(texts) {
            stored.push_with(|out| {
                out.extend_from_slice(text);
                Some(line)
            })?;
        }
        let (chunk, places) = stored.into_chunk(Input::stored(name, shape, &plan.spec.wanted).ok()?);
        let mut parsed = Parsed::new(&plan.layout);
        parsed.fill(&chunk, &plan.spec, &plan.formats, None);
        places.restore_lines(&mut parsed);
        let mut keys = vec![None; texts.len()];
        for (index, place) in parsed.places.iter().enumerate().filter(|(index, _)| parsed.batch.is(*index, Op::Put)) {
            *keys.get_mut(place.line as usize)? = Key::decode(parsed.batch.draft(index).key);
        }
        Some(keys)
    }

    /// The owner of each of some parsed records of one group.
    pub fn owners(&mut self, origin: &Origin, texts: &[&[u8]]) -> Vec<Owner> {
        // The text of a retraction that `retract` made is an id, which may happen to be the key.
        let Some(shape) = origin.shape() else { return vec![Owner::Other; texts.len()] };
        let keys = self.read_keys(&origin.input, &shape, &origin.options, texts).unwrap_or_default();
        let owner = |(nth, text): (usize, &&[u8])| match keys.get(nth) {
            Some(Some(key)) if *key == self.key => Owner::Subject,
            Some(Some(_)) => Owner::Other,
            _ => self.owner_without_key(origin, text),
        };
        texts.iter().enumerate().map(owner).collect()
    }

    /// The owner of the row that a change event replaced or deleted. `None` if it shows none.
    fn owner_of_before(&mut self, origin: &Origin, text: &[u8]) -> Option<Owner> {
        let shape = origin.shape().filter(|shape| shape.format == Format::Debezium)?;
        let key = self.read_keys(&origin.input, &shape, &origin.options, &[&inserting_before(text)?])?.pop()??;
        Some(if key == self.key { Owner::Subject } else { Owner::Other })
    }

    /// Whether a change event replaced a row of the subject's.
    pub fn owned_before(&mut self, origin: &Origin, text: &[u8]) -> bool {
        self.owner_by_words(text) == Owner::Suspect && self.owner_of_before(origin, text) == Some(Owner::Subject)
    }

    /// Whether an id is made of fields that give the key.
    pub fn owns_id(&self, id: &str) -> bool {
        let Some((count, positions)) = &self.positions_in_id else { return false };
        let values: Vec<String> =
            if *count == 1 { vec![id.into()] } else { serde_json::from_str(id).unwrap_or_default() };
        positions.iter().zip(&self.parts).all(|(position, part)| values.get(*position) == Some(part))
    }

    fn owns_row_of(&self, reject: &Reject) -> bool {
        reject.row().is_some_and(|row| self.owns_key(&row.key))
    }

    /// Takes the subject's row out of another key's reject, which may name it if they shared a transaction. It says
    /// whether it did.
    pub fn redact(&self, reject: &mut Reject) -> bool {
        let names_row = self.owns_row_of(reject);
        if names_row {
            reject.row.clear();
            reject.message = "its transaction would have touched a final row that has since been erased".into();
        }
        names_row
    }

    /// Whether a reject is the subject's, if nothing else is left of its record. That may have been in any format.
    pub fn owns_lone_reject(&mut self, reject: &Reject) -> bool {
        let text = reject.record.as_bytes();
        let shape = Shape {
            format: Format::Json,
            separator: b',',
            is_padded: false,
            has_partitions: false,
            columns: Vec::new(),
        };
        let key = self.read_keys("", &shape, "", &[text]).and_then(|mut keys| keys.pop()?);
        self.is_own_key(key).unwrap_or_else(|| self.owns_row_of(reject) || self.owner_by_words(text) == Owner::Suspect)
    }

    /// Whether the key that was read of a refused record is the subject's. An empty part shows nothing, since the
    /// record may have been refused for having its fields elsewhere.
    fn is_own_key(&self, key: Option<Key>) -> Option<bool> {
        key.filter(|key| *key == self.key || key.parts().all(|part| !part.is_empty())).map(|key| key == self.key)
    }

    /// The owner of a record that the table could not read.
    pub fn owner_of_unreadable(&mut self, origin: &Origin, text: &[u8]) -> Owner {
        let Some(shape) = origin.shape() else { return Owner::Other };
        let key = self.read_keys(&origin.input, &shape, &origin.options, &[text]).and_then(|mut keys| keys.pop()?);
        match self.is_own_key(key) {
            Some(true) => Owner::Subject,
            Some(false) => Owner::Other,
            None => self.owner_without_key(origin, text),
        }
    }

    fn owner_without_key(&mut self, origin: &Origin, text: &[u8]) -> Owner {
        match self.owner_by_words(text) {
            Owner::Suspect => self.owner_of_before(origin, text).unwrap_or(Owner::Suspect),
            owner => owner,
        }
    }
}

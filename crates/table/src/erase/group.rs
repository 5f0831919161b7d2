//! A group of records, unpacked so that some of them can be changed.

use retide_core::internal::{Batch, Op};

use super::subject::{Owner, Subject};
use crate::Table;
use crate::format::GroupTexts;
use crate::format::v2::{RecordGroup, Syntax};

pub(super) struct OpenGroup {
    pub batch: Batch,
    /// `None` if the table keeps none, or they are not needed.
    pub texts: Option<GroupTexts>,
    /// The owner of each parsed record, and of each unreadable one.
    pub owners: Vec<Owner>,
    pub unreadable_owners: Vec<Owner>,
    /// The indexes of the change events that moved a row from the subject to another key, in ascending order.
    pub moved_away: Vec<usize>,
}

impl OpenGroup {
    /// Unpacks a group, and finds the owner of each of its records. `None` if it is malformed.
    ///
    /// `has_rejects` says whether its commit has any. If not, every record of the group could be read.
    pub fn new(table: &Table, group: &RecordGroup, subject: &mut Subject, has_rejects: bool) -> Option<Self> {
        let mut batch = Batch::new(&table.0.compiled.plan.layout);
        group.decode_into(&mut batch)?;
        // Only a put has its key among its parsed fields.
        let (keyed, in_doubt): (Vec<_>, Vec<_>) =
            (0..batch.len()).partition(|index| subject.has_own_rows() && batch.is(*index, Op::Put));
        let mut owners = vec![Owner::Other; batch.len()];
        for index in keyed.into_iter().filter(|index| subject.owns_encoded_key(batch.draft(*index).key)) {
            owners[index] = Owner::Subject;
        }
        let (named, in_doubt): (Vec<_>, Vec<_>) =
            in_doubt.into_iter().partition(|index| subject.owns_id(batch.id(*index)));
        for index in named {
            owners[index] = Owner::Subject;
        }
        let mut opened = Self { batch, texts: None, owners, unreadable_owners: Vec::new(), moved_away: Vec::new() };
        // Only the texts show whether records with ids are change events.
        if has_rejects || !in_doubt.is_empty() || opened.batch.has_ids() {
            opened.unpack_texts(group)?;
        }
        let Some(texts) = &opened.texts else { return Some(opened) };

        let in_doubt: Vec<_> = in_doubt.into_iter().filter(|index| !texts.parsed[*index].bytes.is_empty()).collect();
        if !in_doubt.is_empty() {
            let written: Vec<&[u8]> = in_doubt.iter().map(|index| &texts.parsed[*index].bytes[..]).collect();
            for (index, owner) in in_doubt.iter().zip(subject.owners(&texts.origin, &written)) {
                opened.owners[*index] = owner;
            }
        }
        if matches!(texts.origin.syntax, Syntax::Debezium) {
            let others = (0..opened.batch.len()).filter(|index| opened.owners[*index] == Owner::Other);
            opened.moved_away =
                others.filter(|index| subject.owned_before(&texts.origin, &texts.parsed[*index].bytes)).collect();
        }
        for text in &texts.unreadable {
            opened.unreadable_owners.push(subject.owner_of_unreadable(&texts.origin, &text.bytes));
        }
        Some(opened)
    }

    /// Whether a record has a key or a text that shows its owner. A placeholder has neither, and nor has a filtered
    /// record whose text was not kept.
    pub fn has_text_or_key(&self, index: usize) -> bool {
        self.batch.is(index, Op::Put) || self.texts.as_ref().is_some_and(|texts| !texts.parsed[index].bytes.is_empty())
    }

    /// Unpacks the texts, if the group has any and that has not been done. `None` if they are malformed.
    pub fn unpack_texts(&mut self, group: &RecordGroup) -> Option<()> {
        if let (None, Some(packed)) = (&self.texts, &group.texts) {
            self.texts = Some(GroupTexts::unpack(packed, &self.batch)?);
        }
        Some(())
    }
}

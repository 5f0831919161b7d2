//! Adjustments: what has changed in the events of final rows since those became final.

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};

use retide_core::internal::adjustment_row;
use retide_core::{Delta, Key, Phase, Row, RowId, Time};
use retide_formats::internal::Schema;

use super::is_blank;
use super::stored_adjustments::Bookings;
use crate::commit::by_end;
use crate::{Changes, Error, Query, Result, Rows, Table};

/// How many net adjustments are given at a time.
const PAGE_ADJUSTMENTS: usize = 4096;

/// A change to the events of a final row. The row itself stays as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Adjustment {
    /// The row's identity.
    pub id: RowId,
    /// The version that booked it. For a net adjustment, that is the last one which did.
    pub version: u64,
    /// The row as its events gave it before. `None` if it had none.
    pub before: Option<Row>,
    /// The row as its events give it after. `None` if it has none left.
    pub after: Option<Row>,
}

impl Adjustment {
    fn of(version: u64, Delta { before, after }: Delta) -> Option<Self> {
        Some(Self { id: before.as_ref().or(after.as_ref())?.id(), version, before, after })
    }
}

/// Which adjustments to read. By default, all of them.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AdjustmentQuery {
    rows: Query,
    after: u64,
    through: Option<u64>,
    is_net: bool,
}

impl AdjustmentQuery {
    /// All adjustments.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only those of one key, or of the keys that start with these parts.
    pub fn key(self, key: impl Into<Key>) -> Self {
        Self { rows: self.rows.key(key), ..self }
    }

    /// Only those of the rows that end after `time`.
    pub fn from(self, time: Time) -> Self {
        Self { rows: self.rows.from(time), ..self }
    }

    /// Only those of the rows that start before `time`.
    pub fn to(self, time: Time) -> Self {
        Self { rows: self.rows.to(time), ..self }
    }

    /// Only those of later versions.
    pub fn after(self, version: u64) -> Self {
        Self { after: version, ..self }
    }

    /// Only those of this version and earlier ones.
    pub fn through(self, version: u64) -> Self {
        Self { through: Some(version), ..self }
    }

    /// One adjustment for each row over all those versions, and none where the changes cancel.
    pub fn net(self, is_net: bool) -> Self {
        Self { is_net, ..self }
    }

    /// Compares [filled](Query::fill) rows, so that the empty windows into which a level is carried are adjusted too.
    /// It needs [`Self::net`].
    pub fn fill(self, fill: bool) -> Self {
        Self { rows: self.rows.fill(fill), ..self }
    }
}

/// A table's adjustments, a page at a time. They are sorted by version unless they are net, and then by end, key and
/// start.
pub struct Adjustments {
    table: Table,
    rows: Query,
    version: u64,
    source: Source,
}

enum Source {
    Each(Box<Bookings>),
    Net(VecDeque<Adjustment>),
}

/// Adjustments by the end, the key and the start of their rows.
pub(super) type NetAdjustments = BTreeMap<(Time, Key, Time), Adjustment>;

impl Table {
    /// The adjustments that a query asks for. It fails with `usage` if the table takes none.
    pub async fn adjustments(&self, query: AdjustmentQuery) -> Result<Adjustments> {
        self.check_adjusts()?;
        let AdjustmentQuery { rows, after, through, is_net } = query;
        if let Some(key) = &rows.key {
            self.is_whole_key(key)?;
        }
        let last = self.version().await?;
        let version = through.unwrap_or(last);
        if after.max(version) > last {
            return Err(self.no_version(after.max(version), last));
        }
        // With the two swapped, an empty credit note would pass for a true one.
        if after > version {
            return Err(Error::new("usage", format!("--after {after} is later than --through {version}; swap them")));
        }
        let source = match (is_net, rows.fill) {
            (false, true) => {
                return Err(Error::new("usage", "--fill needs --net, since no version books an empty window"));
            }
            (false, false) => Source::Each(Box::new(self.bookings(after, version).await?)),
            (true, false) => Source::Net(self.net_adjustments(&rows, after, version).await?.into_values().collect()),
            (true, true) => Source::Net(self.filled_adjustments(&rows, after, version).await?),
        };
        Ok(Adjustments { table: self.clone(), rows, version, source })
    }

    /// For the command: waits for the adjustments after a version. Of the query, only the choice of rows counts.
    #[doc(hidden)]
    pub async fn adjustment_changes(&self, after: u64, query: AdjustmentQuery) -> Result<AdjustmentChanges> {
        Ok(AdjustmentChanges { changes: self.changes(after).await?, rows: query.rows })
    }

    pub(crate) fn check_adjusts(&self) -> Result<()> {
        if self.job().adjust.is_some() {
            return Ok(());
        }
        let remedy = "create it with --adjust, or give it that flag with retide table rebuild";
        Err(Error::new("usage", format!("table {:?} takes no adjustments; {remedy}", self.name())))
    }

    /// The net adjustments of some rows over some versions, with their hidden values. Some may change nothing.
    pub(super) async fn net_adjustments(&self, rows: &Query, after: u64, through: u64) -> Result<NetAdjustments> {
        let mut net = NetAdjustments::new();
        let mut bookings = self.bookings(after, through).await?;
        while let Some(booking) = bookings.next().await? {
            let adjustments = booking.deltas.into_iter().filter_map(|delta| Adjustment::of(booking.version, delta));
            for mut adjustment in adjustments.filter(|adjustment| rows.wants_id(&adjustment.id)) {
                let RowId { key, start, end } = adjustment.id.clone();
                let place = (end, key, start);
                if let Some(earlier) = net.remove(&place) {
                    adjustment.before = earlier.before;
                }
                net.insert(place, adjustment);
            }
        }
        Ok(net)
    }

    /// The differences between the filled final rows that show the adjustments through one version, and through
    /// another.
    async fn filled_adjustments(&self, rows: &Query, after: u64, through: u64) -> Result<VecDeque<Adjustment>> {
        let mut found = VecDeque::new();
        let mut rows = rows.clone();
        if rows.to.is_none() && through > 0 {
            // A level is carried past the latest event too, into every window that has closed since.
            match self.entry_at(through).await?.commit.header.watermark {
                Some(Time::MAX) => {}
                Some(watermark) if rows.from < Some(watermark) => rows = rows.to(watermark),
                _ => return Ok(found),
            }
        }
        let read =
            async |shown_through| self.rows(rows.clone().as_of(through).showing_adjustments(shown_through)).await;
        let mut earlier = FinalRows::new(read(after).await?);
        let mut later = FinalRows::new(read(through).await?);
        loop {
            let order = match (earlier.peek().await?, later.peek().await?) {
                (None, None) => return Ok(found),
                (Some(before), Some(after)) => by_end(before, after),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
            };
            let before = earlier.page.pop_front_if(|_| order.is_le());
            let after = later.page.pop_front_if(|_| order.is_ge());
            // A key that has only late events has empty windows on one side alone, and nothing to bill for them.
            let [before_counts, after_counts] = [&before, &after].map(|row| row.as_ref().filter(|row| !is_blank(row)));
            if before_counts != after_counts {
                found.extend(Adjustment::of(through, Delta { before, after }));
            }
        }
    }

    /// The columns of [adjustments as rows](Self::adjustment_row).
    #[doc(hidden)]
    pub fn adjustment_schema(&self) -> Schema {
        self.schema().of_adjustments()
    }

    /// An adjustment as a row, which has its version, and the values before and after with their change.
    #[doc(hidden)]
    pub fn adjustment_row(&self, Adjustment { id, version, before, after }: &Adjustment) -> Row {
        adjustment_row(&self.schema().aggregates, id.clone(), *version, before.as_ref(), after.as_ref())
    }

    /// What users see of the stored deltas of a version's adjustments.
    pub(crate) fn shown_adjustments(&self, version: u64, mut deltas: Vec<Delta>) -> Vec<Adjustment> {
        self.0.compiled.hide_values_in(&mut deltas);
        deltas.into_iter().filter_map(|delta| Adjustment::of(version, delta)).collect()
    }
}

/// Follows a table's adjustments.
pub struct AdjustmentChanges {
    changes: Changes,
    rows: Query,
}

impl AdjustmentChanges {
    /// The adjustments of the next version, however long that takes. After a transient error, call it again.
    pub async fn wait(&mut self) -> Result<Vec<Adjustment>> {
        let mut adjustments = self.changes.wait_for_adjustments().await?;
        adjustments.retain(|adjustment| self.rows.wants_id(&adjustment.id));
        Ok(adjustments)
    }
}

/// Reads the final rows among some rows, one at a time.
struct FinalRows {
    rows: Rows,
    page: VecDeque<Row>,
}

impl FinalRows {
    fn new(rows: Rows) -> Self {
        Self { rows, page: VecDeque::new() }
    }

    async fn peek(&mut self) -> Result<Option<&Row>> {
        while self.page.is_empty()
            && let Some(page) = self.rows.next_page().await?
        {
            self.page = page.into();
        }
        Ok(self.page.front().filter(|row| row.phase == Phase::Final))
    }
}

impl Adjustments {
    /// The last version whose adjustments it has. To go on later, read those [after](AdjustmentQuery::after) it.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Some adjustments, or `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Adjustment>>> {
        loop {
            let mut page = Vec::new();
            match &mut self.source {
                Source::Each(bookings) => {
                    let Some(booking) = bookings.next().await? else { return Ok(None) };
                    page = self.table.shown_adjustments(booking.version, booking.deltas);
                    page.retain(|adjustment| self.rows.wants_id(&adjustment.id));
                }
                Source::Net(all) if all.is_empty() => return Ok(None),
                Source::Net(all) => {
                    for Adjustment { version, before, after, .. } in all.drain(..all.len().min(PAGE_ADJUSTMENTS)) {
                        page.extend(self.table.shown_adjustments(version, vec![Delta { before, after }]));
                    }
                }
            }
            if !page.is_empty() {
                return Ok(Some(page));
            }
        }
    }

    /// All that are left.
    pub async fn collect(mut self) -> Result<Vec<Adjustment>> {
        let mut all = Vec::new();
        while let Some(page) = self.next_page().await? {
            all.extend(page);
        }
        Ok(all)
    }
}

//! The filter of a run, which tells without a read that the run lacks an id. It is wrong the other way for about one id
//! in a thousand, and then a block is read for nothing.

use std::collections::BTreeMap;

use retide_store::Record;

use super::store::RunStore;
use crate::Result;
use crate::format::v2::runs::{
    Bound, FilterShape, LINE_BYTES, RUNS, RunId, RunInfo, Section, bits_of, block_numbers, line_of,
};

/// This makes 16 bits for each id.
const IDS_PER_LINE: u64 = 32;

type Line = [u64; 8];

fn numbers_of(run: RunId, block: u64) -> [u64; 7] {
    block_numbers(run, Section::Filter, Bound::default(), block)
}

impl RunInfo {
    /// Whether a writer could have made it. Sizes that come from the store are not trusted before this.
    pub(crate) fn is_plausible(&self) -> bool {
        let FilterShape { lines, lines_per_block } = self.filter;
        (1..=1 << 40).contains(&lines) && (1..=1 << 16).contains(&lines_per_block) && self.ids <= lines * IDS_PER_LINE
    }
}

impl FilterShape {
    fn blocks(self) -> u64 {
        self.lines.div_ceil(self.lines_per_block)
    }

    fn lines_in(self, block: u64) -> usize {
        (self.lines - block * self.lines_per_block).min(self.lines_per_block) as usize
    }
}

/// Writes a filter one block at a time, from ids in order.
pub(super) struct FilterWriter {
    run: RunId,
    pub shape: FilterShape,
    block: u64,
    lines: Vec<Line>,
}

impl FilterWriter {
    pub fn new(store: &RunStore, run: RunId, max_ids: u64) -> Self {
        let lines = max_ids.div_ceil(IDS_PER_LINE).max(1);
        let shape = FilterShape { lines, lines_per_block: store.tuning.filter_block_lines };
        Self { run, shape, block: 0, lines: vec![Line::default(); shape.lines_in(0)] }
    }

    pub fn add(&mut self, digest: u128, store: &RunStore, out: &mut Vec<Record>) {
        let line = line_of(digest, self.shape.lines);
        while line >= (self.block + 1) * self.shape.lines_per_block {
            self.close_block(store, out);
        }
        let line = &mut self.lines[(line - self.block * self.shape.lines_per_block) as usize];
        for (word, bit) in line.iter_mut().zip(bits_of(digest)) {
            *word |= bit;
        }
    }

    fn close_block(&mut self, store: &RunStore, out: &mut Vec<Record>) {
        let bytes: Vec<u8> = self.lines.as_flattened().iter().flat_map(|word| word.to_le_bytes()).collect();
        out.push(store.seal(numbers_of(self.run, self.block), Bound::default(), false, &bytes));
        self.block += 1;
        let lines = if self.block < self.shape.blocks() { self.shape.lines_in(self.block) } else { 0 };
        self.lines = vec![Line::default(); lines];
    }

    pub fn finish(&mut self, store: &RunStore, out: &mut Vec<Record>) {
        while self.block < self.shape.blocks() {
            self.close_block(store, out);
        }
    }
}

async fn read_block(store: &RunStore, run: &RunInfo, block: u64) -> Result<Vec<Line>> {
    let key = store.blocks.key(RUNS, &numbers_of(run.id, block));
    let Some(value) = store.blocks.records.get(&key).await? else { return Err(store.missing(run.id, &key)) };
    let record = (key, value);
    let (_, opened) = store.open(run.id, &record)?;
    if opened.content.len() != run.filter.lines_in(block) * LINE_BYTES {
        return Err(store.damaged(run.id, &record.0));
    }
    let (words, _) = opened.content.as_chunks();
    let (lines, _) = words.as_chunks::<8>();
    Ok(lines.iter().map(|line| line.map(u64::from_le_bytes)).collect())
}

/// Reads all of a run's filter, and keeps none of it.
pub(super) async fn check(store: &RunStore, run: &RunInfo) -> Result<()> {
    for block in 0..run.filter.blocks() {
        read_block(store, run, block).await?;
    }
    Ok(())
}

/// The blocks of a filter that have been needed so far. A restart reads only those.
#[derive(Default)]
pub(super) struct Filter {
    blocks: BTreeMap<u64, Vec<Line>>,
}

impl Filter {
    /// Those of the sorted digests that the run may have.
    pub async fn candidates(&mut self, store: &RunStore, run: &RunInfo, mut digests: &[u128]) -> Result<Vec<u128>> {
        let FilterShape { lines: line_count, lines_per_block } = run.filter;
        let mut candidates = Vec::new();
        while let Some(first) = digests.first() {
            let block = line_of(*first, line_count) / lines_per_block;
            let first_line = block * lines_per_block;
            let count = digests.partition_point(|digest| line_of(*digest, line_count) < first_line + lines_per_block);
            let (within, later) = digests.split_at(count);
            let lines = self.blocks.entry(block).or_default();
            if lines.is_empty() {
                *lines = read_block(store, run, block).await?;
            }
            candidates.extend(within.iter().filter(|digest| {
                let line = &lines[(line_of(**digest, line_count) - first_line) as usize];
                line.iter().zip(bits_of(**digest)).fold(0, |unset, (word, bit)| unset | (bit & !word)) == 0
            }));
            digests = later;
        }
        Ok(candidates)
    }
}

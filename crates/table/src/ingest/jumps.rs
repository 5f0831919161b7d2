//! Notices when `--max-jump` refuses a whole source, as it does after a first record from 1970.

use retide_core::Time;

use crate::writer::{EncodedSlice, Submission};
use crate::{Receipt, Table};

/// This many refusals in a row show that the source is stuck, and does not just have a few stray times.
const LONG_RUN: u64 = 100;

/// A record's time, and its input and line.
struct Sighting {
    time: Time,
    location: String,
}

/// What the commits of one source have shown.
#[derive(Default)]
pub(super) struct JumpWatch {
    /// The highest record that was not refused as being ahead, and how many such records there were.
    highest: Option<Sighting>,
    admitted: u64,
    /// The first of the refusals that the last commit ended with, and how many there are.
    run_start: Option<Sighting>,
    run_length: u64,
    has_warned: bool,
}

impl JumpWatch {
    /// Takes note of a commit. It returns a warning, once for each run of refusals.
    pub fn observe(&mut self, table: &Table, submission: &Submission, receipt: &Receipt) -> Option<String> {
        let max_jump = table.0.compiled.plan.options.max_jump?;
        let mut records = Vec::new();
        for EncodedSlice { slice, .. } in &submission.slices {
            let timed = |index| Some((slice.chunk.parsed.batch.time(index)?, slice, index));
            records.extend(slice.records.clone().filter_map(timed));
        }
        let sighting = |nth: usize| {
            let (time, slice, index) = records[nth];
            Sighting { time, location: slice.reject_at(slice.chunk.parsed.places[index], "jump", "").location() }
        };

        // A receipt lists only its first rejects. But once a source is stuck, those refused have the highest times.
        let admitted = records.len().saturating_sub(receipt.summary.future as usize);
        let mut by_time: Vec<usize> = (0..records.len()).collect();
        if let Some(rank) = admitted.checked_sub(1) {
            let highest = *by_time.select_nth_unstable_by_key(rank, |nth| records[*nth].0).1;
            if self.highest.as_ref().is_none_or(|known| known.time < records[highest].0) {
                self.highest = Some(sighting(highest));
            }
            *self = Self { highest: self.highest.take(), admitted: self.admitted + admitted as u64, ..Self::default() };
        }
        let highest_time = self.highest.as_ref().map(|highest| highest.time);
        let refused = records.iter().rev().take_while(|(time, ..)| Some(*time) > highest_time).count();
        if refused == 0 || !receipt.reasons.contains_key("jump") {
            return None;
        }
        self.run_length += refused as u64;
        let start = self.run_start.get_or_insert_with(|| sighting(records.len() - refused));
        let is_stuck = self.run_length >= LONG_RUN || self.run_length > self.admitted.max(1);
        if !is_stuck || std::mem::replace(&mut self.has_warned, true) {
            return None;
        }

        let times = &table.schema().time_formatter;
        let culprit = match &self.highest {
            Some(Sighting { time, location }) => format!("{location}, at {}", times.format(*time)),
            None => "the latest record of an earlier ingest".into(),
        };
        Some(format!(
            "every record from {} on is more than --max-jump past {culprit}. If that record is wrong or the gap is \
             real, run `retide table advance {} --to {}`, and then ingest the refused records again from a file of \
             their own; `retide table rejects` lists them",
            start.location,
            table.name(),
            times.format(start.time.saturating_sub_unsigned(max_jump))
        ))
    }
}

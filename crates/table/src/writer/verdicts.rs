//! Replays a commit, and notes what becomes of the records of one id.

use retide_core::Refusal;
use retide_core::Time;
use retide_core::internal::{Accepted, Batch, DeltaMode, Op};

use super::state::State;
use crate::commit::Commit;
use crate::{Result, Table, busy};

/// The counts to which one record adds, or why it was refused.
type Verdict = Result<Accepted, Refusal>;

impl State {
    /// [`Self::replay`], which returns the verdict on each record of the commit's parts that names `id`, in order.
    pub async fn replay_and_judge(&mut self, table: &Table, commit: &Commit, id: &str) -> Result<Vec<Verdict>> {
        if let Some(changes) = table.schedule_changes(commit)? {
            self.reschedule(table, &changes, DeltaMode::Finals).await?;
        }
        let batches = self.spill.load_commit(&mut self.engine, table, commit).await?;
        let mut verdicts = Vec::new();
        busy(batches.iter().map(Batch::len).sum::<usize>() > 1000, || {
            self.begin(commit.header.version, DeltaMode::Finals);
            for (part, batch) in commit.parts.iter().zip(&batches) {
                let indexes: Vec<_> = (0..batch.len()).filter(|index| batch.id(*index) == id).collect();
                if part.is_atomic {
                    let predicted: Vec<_> = indexes.iter().map(|index| self.engine.predict(batch, *index)).collect();
                    let applied = self.transact(batch, commit.latest).map_err(|refused| refused.refusal);
                    verdicts.extend(predicted.into_iter().map(|counts| applied.clone().map(|()| counts)));
                } else {
                    self.process_and_judge(batch, &indexes, commit.latest, &mut verdicts);
                }
            }
            self.finish_records(commit.advance);
            self.engine.end();
        });
        Ok(verdicts)
    }

    fn process_and_judge(&mut self, batch: &Batch, indexes: &[usize], latest: Time, verdicts: &mut Vec<Verdict>) {
        let mut next = 0;
        for index in indexes {
            // A rename and the record after it act as one.
            let acting = (index + usize::from(batch.is(*index, Op::Rename))).min(batch.len() - 1);
            self.process(batch, next..acting, latest);
            self.engine.take_counts();
            let refusal = self.process(batch, acting..acting + 1, latest).pop();
            verdicts.push(refusal.map_or(Ok(self.engine.take_counts()), |(_, refusal)| Err(refusal)));
            next = acting + 1;
        }
        self.process(batch, next..batch.len(), latest);
    }
}

//! The shard stage: each of the operator's shards processes every step in order, and their rows are merged by time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use retide_core::internal::{Accepted, Batch, Output, Routing, Shard};
use retide_core::{Refusal, Row, Time};

use super::{Attempt, Guard, Scheduler, Tasks, Work};
use crate::Error;

/// A chunk on its way through the shards, or else a move of the watermark.
pub(crate) struct Step {
    pub work: Option<Box<Work>>,
    pub routing: Routing,
}

/// What the shards made of a step's records.
#[derive(Default)]
pub(crate) struct StepReport {
    /// The refused records, each with its index in the batch, in no particular order.
    pub refusals: Vec<(usize, Refusal)>,
    pub accepted: Vec<Accepted>,
}

struct ShardSlot {
    /// It is absent while a thread is running it.
    shard: Option<Box<Shard>>,
    steps_finished: u64,
    /// Runs of its rows that wait for the other shards to get as far.
    waiting: VecDeque<Vec<Row>>,
    /// It has emitted all its rows that end by this time.
    emitted_through: Time,
}

pub(super) struct ShardStage {
    slots: Vec<ShardSlot>,
    /// The steps that the driver has not taken back, oldest first.
    steps: VecDeque<(Arc<Step>, StepReport)>,
    /// The number of the first of those.
    first_step: u64,
    spare_routings: Vec<Routing>,
    rows_per_pause: usize,
}

impl ShardStage {
    pub fn new(shards: Vec<Shard>, rows_per_pause: usize) -> Self {
        let slot = |shard| ShardSlot {
            shard: Some(Box::new(shard)),
            steps_finished: 0,
            waiting: VecDeque::new(),
            emitted_through: Time::MIN,
        };
        Self {
            slots: shards.into_iter().map(slot).collect(),
            steps: VecDeque::new(),
            first_step: 0,
            spare_routings: Vec::new(),
            rows_per_pause,
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// The oldest step, if every shard has finished it.
    pub fn take_finished(&mut self) -> Option<(Box<Step>, StepReport)> {
        if self.slots.iter().any(|slot| slot.steps_finished <= self.first_step) {
            return None;
        }
        let (step, report) = self.steps.pop_front()?;
        self.first_step += 1;
        debug_assert_eq!(Arc::strong_count(&step), 1, "a shard still holds a finished step");
        Some((Box::new(Arc::into_inner(step)?), report))
    }

    /// The shard that is furthest behind, of those that can go on.
    fn next_ready(&self, among: Range<usize>) -> Option<usize> {
        let can_go_on = |slot: &ShardSlot| {
            let has_step = slot.steps_finished < self.first_step + self.steps.len() as u64;
            let is_far_ahead = slot.waiting.iter().map(Vec::len).sum::<usize>() >= 4 * self.rows_per_pause;
            slot.shard.is_some() && has_step && !is_far_ahead
        };
        let ready = among.filter(|&nth| can_go_on(&self.slots[nth]));
        ready.min_by_key(|&nth| (self.slots[nth].steps_finished, self.slots[nth].emitted_through))
    }

    /// The step that a shard is at.
    fn step_of(&mut self, nth: usize) -> &mut (Arc<Step>, StepReport) {
        &mut self.steps[(self.slots[nth].steps_finished - self.first_step) as usize]
    }

    /// Takes the rows up to the time that every shard has reached. Each run of them is paired with its shard's number.
    fn take_settled_rows(&mut self) -> Vec<(usize, Vec<Row>)> {
        let through = self.slots.iter().map(|slot| slot.emitted_through).min().unwrap_or(Time::MIN);
        let mut runs = Vec::new();
        for (nth, slot) in self.slots.iter_mut().enumerate() {
            while let Some(mut run) = slot.waiting.pop_front_if(|run| run[0].end <= through) {
                let later = run.split_off(run.partition_point(|row| row.end <= through));
                if !later.is_empty() {
                    slot.waiting.push_front(later);
                }
                runs.push((nth, run));
            }
        }
        runs
    }
}

impl Scheduler {
    /// Lets one of these shards process its next step, to the end or until it pauses.
    pub(super) fn process<'a>(&'a self, mut tasks: Guard<'a>, among: Range<usize>) -> Attempt<'a> {
        let Tasks { shard_stage: stage, write_stage, .. } = &mut *tasks;
        if write_stage.under_way() >= self.max_in_flight {
            return Err(tasks);
        }
        let Some(nth) = stage.next_ready(among) else { return Err(tasks) };
        let Some(mut shard) = stage.slots[nth].shard.take() else { return Err(tasks) };
        let step = Arc::clone(&stage.step_of(nth).0);
        let budget = stage.rows_per_pause;
        let mut output = Output { rows: write_stage.spare_rows.take(nth).unwrap_or_default(), ..Output::default() };
        drop(tasks);

        let is_done = match &step.work {
            Some(work) => shard.process(&work.chunk.parsed.batch, &step.routing, &mut output, budget),
            None => shard.process(&Batch::new(&self.parser.layout), &step.routing, &mut output, budget),
        };
        drop(step);

        let mut tasks = self.lock();
        let Tasks { shard_stage: stage, write_stage, .. } = &mut *tasks;
        let (_, report) = stage.step_of(nth);
        report.refusals.append(&mut output.refusals);
        report.accepted.push(output.accepted);
        let slot = &mut stage.slots[nth];
        slot.steps_finished += u64::from(is_done);
        slot.emitted_through = shard.emitted_through();
        slot.shard = Some(shard);
        if output.rows.is_empty() {
            write_stage.spare_rows.put(nth, output.rows);
        } else {
            slot.waiting.push_back(output.rows);
        }
        write_stage.submit(stage.take_settled_rows(), output.outcomes);
        Ok(tasks)
    }

    /// Gives the shards a step, and returns a buffer to route the next one in.
    pub fn submit(&self, step: Step) -> Routing {
        let mut tasks = self.lock();
        if let Some(work) = &step.work {
            tasks.read_stage.set_known_formats(&work.chunk);
        }
        tasks.shard_stage.steps.push_back((Arc::new(step), StepReport::default()));
        self.notify_sleepers(&tasks);
        tasks.shard_stage.spare_routings.pop().unwrap_or_default()
    }

    /// Takes back a step's memory.
    pub fn recycle(&self, step: Step) {
        let mut tasks = self.lock();
        if let Some(work) = step.work {
            tasks.read_stage.recycle(*work);
        }
        tasks.shard_stage.spare_routings.push(step.routing);
        self.notify_sleepers(&tasks);
    }

    /// Makes one shard of all. No step may be under way.
    pub fn merge_shards(&self) -> Result<(), Error> {
        let stage = &mut self.lock().shard_stage;
        debug_assert!(stage.steps.is_empty() && stage.slots.iter().all(|slot| slot.waiting.is_empty()));
        let shards = stage.slots.iter_mut().filter_map(|slot| slot.shard.take()).map(|shard| *shard).collect();
        let merged = Shard::merge(shards)?;
        stage.slots.truncate(1);
        stage.slots[0].shard = Some(Box::new(merged));
        Ok(())
    }
}

//! The engine's shards. Each follows every step in order, and their rows are merged by time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use retide_core::internal::{Batch, Course, Feed, Harvest, Taken};
use retide_core::{Refusal, Row, Time};

use super::{Board, Guard, Tasks, Turn, Work};
use crate::Error;

/// A shard pauses at about this many rows or deltas. It bounds memory when much becomes final at once.
const BUDGET: usize = 2048;

/// A chunk on its way through the engine, or a move of the watermark.
pub(crate) struct Step {
    pub work: Option<Box<Work>>,
    pub course: Course,
}

/// What the shards made of a step's records.
#[derive(Default)]
pub(crate) struct Report {
    /// In no order.
    pub refusals: Vec<(usize, Refusal)>,
    pub taken: Vec<Taken>,
}

struct Shard {
    /// Absent while a thread is at it.
    feed: Option<Box<Feed>>,
    /// How many steps it has finished.
    steps: u64,
    /// Rows that wait for the other shards to get as far.
    waiting: VecDeque<Vec<Row>>,
    /// All its rows that end by this time are out.
    through: Time,
}

pub(super) struct Shards {
    shards: Vec<Shard>,
    /// Those that the driver has not taken back.
    steps: VecDeque<(Arc<Step>, Report)>,
    steps_retired: u64,
    spare_courses: Vec<Course>,
}

impl Shards {
    pub fn new(feeds: Vec<Feed>) -> Self {
        let shard = |feed| Shard { feed: Some(Box::new(feed)), steps: 0, waiting: VecDeque::new(), through: Time::MIN };
        Self {
            shards: feeds.into_iter().map(shard).collect(),
            steps: VecDeque::new(),
            steps_retired: 0,
            spare_courses: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.shards.len()
    }

    /// The oldest step, if every shard is past it.
    pub fn take_finished(&mut self) -> Option<(Box<Step>, Report)> {
        let (step, report) =
            self.steps.pop_front_if(|_| self.shards.iter().all(|shard| shard.steps > self.steps_retired))?;
        self.steps_retired += 1;
        Some((Box::new(Arc::into_inner(step)?), report))
    }

    /// The shard that is furthest behind, of those that can go on.
    fn ready(&self, among: Range<usize>) -> Option<usize> {
        let can_go_on = |Shard { feed, steps, waiting, .. }: &Shard| {
            let is_far_ahead = waiting.iter().map(Vec::len).sum::<usize>() >= 4 * BUDGET;
            feed.is_some() && *steps < self.steps_retired + self.steps.len() as u64 && !is_far_ahead
        };
        among
            .filter(|&nth| can_go_on(&self.shards[nth]))
            .min_by_key(|&nth| (self.shards[nth].steps, self.shards[nth].through))
    }

    /// The runs of rows that no shard can still put a row before.
    fn take_settled(&mut self) -> Vec<(usize, Vec<Row>)> {
        let (through, mut runs) =
            (self.shards.iter().map(|shard| shard.through).min().unwrap_or(Time::MIN), Vec::new());
        for (nth, Shard { waiting, .. }) in self.shards.iter_mut().enumerate() {
            while let Some(mut run) = waiting.pop_front_if(|run| run[0].end <= through) {
                let later = run.split_off(run.partition_point(|row| row.end <= through));
                if !later.is_empty() {
                    waiting.push_front(later);
                }
                runs.push((nth, run));
            }
        }
        runs
    }
}

impl Board {
    /// Lets one of these shards follow its next step, to the end or to a pause.
    pub(super) fn follow<'a>(&'a self, mut tasks: Guard<'a>, among: Range<usize>) -> Turn<'a> {
        let Tasks { shards, outlet, .. } = &mut *tasks;
        let Some(nth) = shards.ready(among).filter(|_| outlet.under_way() < self.in_flight) else { return Err(tasks) };
        let Some(mut feed) = shards.shards[nth].feed.take() else { return Err(tasks) };
        let step = Arc::clone(&shards.steps[(shards.shards[nth].steps - shards.steps_retired) as usize].0);
        let mut harvest = Harvest { rows: outlet.spare_rows.take(nth).unwrap_or_default(), ..Harvest::default() };
        drop(tasks);
        let is_done = match &step.work {
            Some(work) => feed.follow(&work.parsed.batch, &step.course, &mut harvest, BUDGET),
            None => feed.follow(&Batch::new(&self.parser.layout), &step.course, &mut harvest, BUDGET),
        };
        drop(step);

        let mut tasks = self.lock();
        let Tasks { shards, outlet, .. } = &mut *tasks;
        let shard = &mut shards.shards[nth];
        let report = &mut shards.steps[(shard.steps - shards.steps_retired) as usize].1;
        report.refusals.append(&mut harvest.refusals);
        report.taken.push(harvest.taken);
        (shard.steps, shard.through) = (shard.steps + u64::from(is_done), feed.harvested_through());
        shard.feed = Some(feed);
        if harvest.rows.is_empty() {
            outlet.spare_rows.put(nth, harvest.rows)
        } else {
            shard.waiting.push_back(harvest.rows)
        }
        outlet.submit(shards.take_settled(), harvest.outcomes);
        Ok(tasks)
    }

    /// Gives the shards a step, and gives a course to plan the next in.
    pub fn submit(&self, step: Step) -> Course {
        let mut tasks = self.lock();
        step.work.iter().for_each(|work| tasks.intake.note_spellings(work));
        tasks.shards.steps.push_back((Arc::new(step), Report::default()));
        self.announce(&tasks);
        tasks.shards.spare_courses.pop().unwrap_or_default()
    }

    /// Takes back a step's memory.
    pub fn retire(&self, Step { work, course }: Step) {
        let mut tasks = self.lock();
        work.into_iter().for_each(|work| tasks.intake.retire(*work));
        tasks.shards.spare_courses.push(course);
        self.announce(&tasks);
    }

    /// Makes one shard of all. No step may be under way.
    pub fn unite(&self) -> Result<(), Error> {
        let shards = &mut self.lock().shards.shards;
        let feed = Feed::unite(shards.iter_mut().filter_map(|shard| shard.feed.take()).map(|feed| *feed).collect())?;
        shards.truncate(1);
        shards[0].feed = Some(Box::new(feed));
        Ok(())
    }
}

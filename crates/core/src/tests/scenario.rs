//! Random configs and commands, run on the engine and the oracle side by side.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use proptest::{collection, option, sample};
use retide_oracle::{self as oracle, AGGREGATES, Line, Model, Windows};

use crate::*;

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(2026), failure_persistence: None, ..ProptestConfig::default() }
}

/// A window in both spellings. Generated times are `origin + n * unit`.
#[derive(Clone, Debug)]
pub struct Setting {
    pub window: Window,
    pub windows: Windows,
    pub origin: i64,
    pub unit: i64,
}

pub fn tick_settings() -> impl Strategy<Value = Setting> {
    let fixed = |size, slide, offset| Windows::Fixed { size, slide, offset };
    prop_oneof![
        (1..30_i64, -40..40_i64).prop_map(move |(size, by)| (Window::tumbling(size).offset(by), fixed(size, size, by))),
        (1..8_i64, 0..30_i64, 0..9_i64).prop_map(move |(slide, extra, by)| {
            (Window::sliding(slide + extra, slide).offset(by), fixed(slide + extra, slide, by))
        }),
        (1..14_i64).prop_map(|gap| (Window::session(gap), Windows::Session { gap, cut: None })),
        (2..7_i64).prop_map(|gap| (Window::session(gap), Windows::Session { gap, cut: None })),
        (1..14_i64, 1..40_i64, 0..5_i64).prop_map(move |(gap, cut, by)| {
            (Window::session(gap).cut(cut).offset(by), Windows::Session { gap, cut: Some(fixed(cut, cut, by).into()) })
        }),
    ]
    .prop_map(|(window, windows)| Setting { window, windows, origin: -30, unit: 1 })
}

#[derive(Clone, Debug)]
pub struct Step {
    pub id: u8,
    /// Key, time relative to the watermark, and value.
    pub put: Option<(usize, i64, Option<i128>)>,
    pub revision: Option<i64>,
}

#[derive(Clone, Debug)]
pub enum Command {
    Transaction(Vec<Step>),
    /// Puts a live event again as it is.
    Repeat(sample::Index),
    Advance {
        by: i64,
        forget: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub setting: Setting,
    pub aggregates: Vec<&'static str>,
    pub lateness: i64,
    pub remember: Option<i64>,
    pub trigger: Option<usize>,
    pub members: bool,
    pub append_only: bool,
    pub per: i64,
    pub hold: Option<i64>,
    /// Only a table's engine can have more than 0.
    pub adjust: i64,
    pub commands: Vec<Command>,
}

pub const KEYS: [&[&str]; 3] =
    [&["a key that is too long to be inline", "2"], &["a key that is too long to be inline", "1"], &[""]];

fn values() -> impl Strategy<Value = Option<i128>> {
    let limit = Decimal::MAX.scaled();
    option::weighted(
        0.9,
        prop_oneof![6 => (-3..4_i128).prop_map(|n| n * 10_i128.pow(17)), 2 => -9..9_i128, 1 => -limit..limit, 1 => Just(limit)],
    )
}

pub fn steps(ids: u8, revised: f64) -> impl Strategy<Value = Step> {
    let put = (prop_oneof![5 => Just(0), 1 => 0..KEYS.len()], -25..35_i64, values());
    (0..ids, option::weighted(0.75, put), option::weighted(revised, 0..6_i64)).prop_map(|(id, put, revision)| Step {
        id,
        put,
        revision,
    })
}

pub fn scenarios(settings: impl Strategy<Value = Setting>) -> impl Strategy<Value = Scenario> {
    let commands = (sample::select(&[6, 25, 80][..]), sample::select(&[0.001, 0.9][..]), 1..6_u32).prop_flat_map(
        |(ids, revised, pace)| {
            let command = prop_oneof![
                8 => steps(ids, revised).prop_map(|step| Command::Transaction(vec![step])),
                5 => collection::vec(steps(ids, revised), 0..6).prop_map(Command::Transaction),
                1 => any::<sample::Index>().prop_map(Command::Repeat),
                pace => (-1..9_i64, any::<bool>()).prop_map(|(by, forget)| Command::Advance { by, forget }),
            ];
            collection::vec(command, 1..90)
        },
    );
    // Rows with holistic aggregates are read in another way, so half the runs go without those.
    let aggregates =
        prop_oneof![sample::subsequence(&AGGREGATES[..10], 0..5), sample::subsequence(&AGGREGATES[..], 1..8)];
    let flags = (prop::bool::weighted(0.2), prop::bool::weighted(0.25));
    let limits = (prop_oneof![Just(0), 0..15_i64], option::of(0..20_i64), option::weighted(0.3, 1..5_usize));
    (settings, aggregates, limits, flags, commands).prop_map(
        |(setting, aggregates, (lateness, remember, trigger), (members, append_only), commands)| Scenario {
            aggregates,
            lateness: lateness * setting.unit,
            remember: remember.map(|remember| remember * setting.unit),
            trigger,
            members: members && !append_only,
            append_only,
            per: 1,
            hold: None,
            adjust: 0,
            commands,
            setting,
        },
    )
}

pub fn plain(row: &Row) -> oracle::Row {
    oracle::Row {
        key: row.key.parts().map(String::from).collect(),
        start: row.start,
        end: row.end,
        phase: row.phase.name(),
        values: row.values().iter().map(Value::to_string).collect(),
        members: row.members().iter().map(Text::to_string).collect(),
    }
}

fn event(event: &oracle::Event) -> Event {
    let value = event.value.map(|scaled| Decimal::from_scaled(scaled).unwrap());
    Event::at(event.time).id(&*event.id).key(Key::tuple(&event.key)).field("v", value).field("note", "kept")
}

pub fn change(change: &oracle::Change) -> Change {
    let plain = change.put.as_ref().map_or_else(|| Change::remove(&*change.id), |put| Change::put(event(put)));
    change.revision.into_iter().fold(plain, Change::revision)
}

pub fn schedule_of(lines: &[Line]) -> internal::Schedule {
    let line = |line: &Line| {
        internal::ScheduleLine::at_instant(Key::tuple(&line.key), line.from, line.every.into(), Zone::utc())
    };
    internal::Schedule::new(lines.iter().map(line).collect()).unwrap()
}

impl Scenario {
    pub fn model(&self) -> Model {
        let mut model = Model::new(self.setting.windows.clone(), self.aggregates.clone());
        (model.lateness, model.remember, model.trigger, model.members, model.per, model.hold) =
            (self.lateness, self.remember, self.trigger, self.members, self.per, self.hold);
        model.adjust = self.adjust;
        model
    }

    pub fn config(&self) -> Config {
        let aggregates = self.aggregates.iter().map(|name| name.parse().unwrap());
        let config = Config::new(self.setting.window.clone()).aggregates(aggregates).lateness(self.lateness as u64);
        let config = self.remember.into_iter().fold(config, |config, ticks| config.remember(ticks as u64));
        let config = self.trigger.into_iter().fold(config, |config, count| config.trigger_count(count as u64));
        let mut config = self.hold.into_iter().fold(config, |config, ticks| config.hold(ticks as u64));
        if let Windows::Scheduled { lines, .. } = &self.setting.windows {
            config = config.schedule(schedule_of(lines));
        }
        if self.adjust > 0 {
            config = config.adjust(self.adjust as u64);
        }
        config.per(self.per as u64).members(self.members).append_only(self.append_only).tuning(internal::Tuning::TINY)
    }

    pub fn modelled(&self, step: &Step, now: i64) -> oracle::Change {
        let id = if self.append_only { String::new() } else { format!("event--{}", step.id) };
        let put = step.put.map(|(key, ahead, value)| oracle::Event {
            id: id.clone(),
            key: KEYS[key].iter().map(|part| part.to_string()).collect(),
            time: now + ahead * self.setting.unit,
            value,
        });
        oracle::Change { id, put, revision: step.revision.filter(|_| !self.append_only) }
    }

    fn changes(&self, steps: &[Step], now: i64) -> Vec<oracle::Change> {
        let mut changes: Vec<oracle::Change> = Vec::new();
        for change in steps.iter().map(|step| self.modelled(step, now)) {
            if if self.append_only { change.put.is_some() } else { changes.iter().all(|other| other.id != change.id) } {
                changes.push(change);
            }
        }
        changes
    }

    /// Runs the commands on the oracle, on an engine, and on a twin that is restored from its own
    /// snapshot every few steps, and compares all that can be seen after each.
    pub fn check(&self) {
        let mut model = self.model();
        let mut engines = [0, 1].map(|seed| Engine::new(self.config().hash_seed(seed)).unwrap());
        let (mut view, mut rows, mut forgotten_through) = (View::new(), Vec::new(), i64::MIN);
        for (nth, command) in self.commands.iter().enumerate() {
            let now = model.watermark.unwrap_or(self.setting.origin);
            let snapshot = engines[0].snapshot().unwrap();
            let (expected, [result, twin]) = match command {
                &Command::Advance { by, forget } => {
                    let to = now + by * self.setting.unit;
                    let expected = if Some(to) < model.watermark { Err(["backwards"].into()) } else { Ok(Vec::new()) };
                    if expected.is_ok() {
                        model.advance(to, forget);
                        forgotten_through = if forget { to - self.lateness } else { forgotten_through };
                    }
                    (
                        expected,
                        engines.each_mut().map(|engine| if forget { engine.forget(to) } else { engine.advance(to) }),
                    )
                }
                Command::Transaction(steps) => transact(&self.changes(steps, now), &mut model, &mut engines),
                Command::Repeat(index) => {
                    let live: Vec<_> = model.live_events().cloned().collect();
                    let again = (!live.is_empty()).then(|| index.get(&live).clone());
                    let again =
                        again.map(|event| oracle::Change { id: event.id.clone(), put: Some(event), revision: None });
                    transact(again.as_slice(), &mut model, &mut engines)
                }
            };
            assert_eq!(result, twin, "the restored engine differs at step {nth}");
            let before = std::mem::replace(&mut rows, model.rows());
            match (result, expected) {
                (Ok(outcome), Ok(verdicts)) => {
                    let deltas = outcome
                        .deltas
                        .iter()
                        .map(|delta| (delta.before.as_ref().map(plain), delta.after.as_ref().map(plain)));
                    assert_eq!(deltas.collect::<Vec<_>>(), oracle::deltas(&before, &rows), "deltas of step {nth}");
                    assert_eq!(outcome.stale.len(), verdicts.iter().filter(|verdict| **verdict == "stale").count());
                    view.apply(&outcome).unwrap();
                }
                (Err(refusal), Err(reasons)) => {
                    assert!(reasons.contains(refusal.reason().code()), "step {nth}: {refusal}, not {reasons:?}");
                    assert!(refusal.row().is_none_or(|row| model.is_final(row.end)), "{refusal}");
                    assert_eq!(engines[0].snapshot().unwrap(), snapshot, "a refusal changed the snapshot");
                }
                (result, expected) => panic!("step {nth}: {result:?}, not {expected:?}"),
            }
            assert_eq!(view.rows().map(plain).collect::<Vec<_>>(), rows);
            let held: Vec<_> = rows.iter().filter(|row| row.end > forgotten_through).cloned().collect();
            assert_eq!(engines[0].rows().iter().map(plain).collect::<Vec<_>>(), held, "rows after step {nth}");
            assert_eq!(engines[0].events(), model.live_events().map(event).collect::<Vec<_>>());
            self.check_probes(&engines[0], &model, nth);

            let snapshot = engines[1].snapshot().unwrap();
            assert_eq!(engines[0].snapshot().unwrap(), snapshot, "snapshots after step {nth}");
            if nth % 7 == self.commands.len() % 7 {
                engines[1] = Engine::restore(self.config().hash_seed(nth as u64), &snapshot).unwrap();
            }
        }
    }

    fn check_probes(&self, engine: &Engine, model: &Model, nth: usize) {
        let id = format!("event--{}", nth % 6);
        assert_eq!(engine.is_correctable(&id), model.is_correctable(&id), "{id} after step {nth}");
        let step = Step { id: u8::MAX, put: Some((0, -(nth as i64 % 20), None)), revision: None };
        let probe = self.modelled(&step, model.watermark.unwrap_or(self.setting.origin));
        let admitted = engine.is_within_lateness(Key::tuple(KEYS[0]), probe.put.as_ref().unwrap().time);
        assert_eq!(admitted, model.clone().transact(&[probe]).is_ok(), "lateness after step {nth}");
    }
}

type Expected = Result<Vec<&'static str>, std::collections::BTreeSet<&'static str>>;

fn transact(
    changes: &[oracle::Change],
    model: &mut Model,
    engines: &mut [Engine; 2],
) -> (Expected, [Result<Outcome, Refusal>; 2]) {
    let ours: Vec<Change> = changes.iter().map(change).collect();
    (model.transact(changes), engines.each_mut().map(|engine| engine.apply(&ours)))
}

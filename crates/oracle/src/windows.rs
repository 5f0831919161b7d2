//! Groups events into windows, by brute force.

use std::collections::BTreeMap;

use crate::Event;

#[derive(Clone, Debug)]
pub enum Windows {
    Fixed {
        size: i64,
        slide: i64,
        offset: i64,
    },
    /// Every window, spelled out.
    Listed(Vec<(i64, i64)>),
    /// Tumbling windows, and others for the keys that the lines name.
    Scheduled {
        default: Box<Windows>,
        lines: Vec<Line>,
    },
    Session {
        gap: i64,
        cut: Option<Box<Windows>>,
    },
}

/// A line of a schedule.
#[derive(Clone, Debug)]
pub struct Line {
    /// The first parts of the keys that it is for.
    pub key: Vec<String>,
    pub from: i64,
    pub every: i64,
}

pub(crate) type Groups<'a> = BTreeMap<(Vec<String>, i64, i64), Vec<&'a Event>>;

impl Windows {
    /// How far the boundaries are shifted.
    pub fn offset(&self) -> i64 {
        match self {
            Self::Fixed { offset, .. } => *offset,
            Self::Scheduled { default, .. } => default.offset(),
            Self::Listed(_) | Self::Session { .. } => 0,
        }
    }

    pub fn containing(&self, key: &[String], time: i64) -> Vec<(i64, i64)> {
        match self {
            Self::Fixed { size, slide, offset } => {
                let starts = (time - size + 1..=time).filter(|start| (start - offset) % slide == 0);
                starts.map(|start| (start, start + size)).collect()
            }
            Self::Listed(all) => all.iter().copied().filter(|(start, end)| (*start..*end).contains(&time)).collect(),
            Self::Scheduled { default, lines } => {
                let own = || lines.iter().filter(|line| key.starts_with(&line.key));
                let line_at =
                    |tick: i64| own().filter(|line| line.from <= tick).max_by_key(|line| (line.key.len(), line.from));
                let is_boundary = |tick: &i64| match line_at(*tick) {
                    Some(line) => (tick - line.from) % line.every == 0,
                    None => default.containing(key, *tick)[0].0 == *tick,
                };
                vec![((i64::MIN..=time).rfind(is_boundary).unwrap(), (time + 1..).find(is_boundary).unwrap())]
            }
            Self::Session { .. } => unreachable!("sessions depend on the events"),
        }
    }

    pub(crate) fn group<'a>(&self, events: impl Iterator<Item = &'a Event>) -> Groups<'a> {
        let mut events: Vec<&Event> = events.collect();
        events.sort_by_key(|event| (&event.key, event.time, &event.id));
        let mut groups = Groups::new();
        let Self::Session { gap, cut } = self else {
            for event in events {
                for (start, end) in self.containing(&event.key, event.time) {
                    groups.entry((event.key.clone(), start, end)).or_default().push(event);
                }
            }
            return groups;
        };
        let cap = |event: &Event| cut.as_ref().map_or(i64::MAX, |cut| cut.containing(&event.key, event.time)[0].1);
        for run in events.chunk_by(|a, b| a.key == b.key && b.time - a.time < *gap && cap(a) == cap(b)) {
            let (first, last) = (run[0], run[run.len() - 1]);
            groups.insert((first.key.clone(), first.time, (last.time + gap).min(cap(last))), run.to_vec());
        }
        groups
    }
}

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
    Session {
        gap: i64,
        cut: Option<Box<Windows>>,
    },
}

pub(crate) type Groups<'a> = BTreeMap<(Vec<String>, i64, i64), Vec<&'a Event>>;

impl Windows {
    fn containing(&self, time: i64) -> Vec<(i64, i64)> {
        match self {
            Self::Fixed { size, slide, offset } => {
                let starts = (time - size + 1..=time).filter(|start| (start - offset) % slide == 0);
                starts.map(|start| (start, start + size)).collect()
            }
            Self::Listed(all) => all.iter().copied().filter(|(start, end)| (*start..*end).contains(&time)).collect(),
            Self::Session { .. } => unreachable!("sessions depend on the events"),
        }
    }

    pub(crate) fn group<'a>(&self, events: impl Iterator<Item = &'a Event>) -> Groups<'a> {
        let mut events: Vec<&Event> = events.collect();
        events.sort_by_key(|event| (&event.key, event.time, &event.id));
        let mut groups = Groups::new();
        let Self::Session { gap, cut } = self else {
            for event in events {
                for (start, end) in self.containing(event.time) {
                    groups.entry((event.key.clone(), start, end)).or_default().push(event);
                }
            }
            return groups;
        };
        let cap = |event: &Event| cut.as_ref().map_or(i64::MAX, |cut| cut.containing(event.time)[0].1);
        for run in events.chunk_by(|a, b| a.key == b.key && b.time - a.time < *gap && cap(a) == cap(b)) {
            let (first, last) = (run[0], run[run.len() - 1]);
            groups.insert((first.key.clone(), first.time, (last.time + gap).min(cap(last))), run.to_vec());
        }
        groups
    }
}

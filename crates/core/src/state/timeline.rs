//! One key's entries in time order, as a B-tree.
//!
//! Each node caches the summary of its entries, and knows whether a session runs unbroken through them. Together,
//! these make a correction cost O(log n).

use std::ops::Range;

use smallvec::SmallVec;

use crate::Time;
use crate::aggregate::{Parts, Summaries};
use crate::event_slots::EventSlots;
use crate::prefetch::{prefetch, prefetch_after, prefetch_whole};
use crate::tuning::Tuning;

const NO_CACHE: u32 = u32::MAX;

/// What all the timelines of a state have in common.
pub(super) struct TreeOptions {
    /// The session gap, if sessions are found by walking the entries. Otherwise it is 0.
    gap: i64,
    leaf_entries: usize,
    children: usize,
}

impl TreeOptions {
    pub fn new(gap: i64, tuning: &Tuning) -> Self {
        debug_assert!(tuning.leaf_entries >= 4 && tuning.node_children >= 4);
        Self { gap, leaf_entries: tuning.leaf_entries, children: tuning.node_children }
    }
}

/// In a state with ids, an event or a slice: see [`Entry::kind`]. In a state without, `slot` is the summary of the pane
/// or session that starts at `time`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
pub(super) struct Entry {
    pub time: Time,
    pub slot: u32,
}

/// In a state with ids, this bit of a slot marks a slice, so events have the slots below it.
pub(super) const SLICE: u32 = 1 << 31;
/// This bit marks a slice's second entry, so its summary has a slot below it.
pub(super) const SLICE_END: u32 = 1 << 30;

/// What an entry stands for, in a state with ids.
#[derive(Clone, Copy)]
pub(super) enum EntryKind {
    /// The event in this slot.
    Event(u32),
    /// The spilled events that have the summary in this slot.
    Slice(u32),
    /// The last of those events, in a session. It adds nothing to a row but its time.
    SliceEnd,
}

impl EntryKind {
    #[inline(always)]
    pub fn of(slot: u32) -> Self {
        if slot & SLICE == 0 {
            Self::Event(slot)
        } else if slot & SLICE_END == 0 {
            Self::Slice(slot & !SLICE)
        } else {
            Self::SliceEnd
        }
    }
}

impl Entry {
    pub fn slice(time: Time, summary: u32) -> Self {
        debug_assert!(summary < SLICE_END);
        Self { time, slot: SLICE | summary }
    }

    pub fn slice_end(time: Time, summary: u32) -> Self {
        Self { time, slot: SLICE | SLICE_END | summary }
    }

    #[inline(always)]
    pub fn kind(self) -> EntryKind {
        EntryKind::of(self.slot)
    }

    /// The slot of its summary, if it is a slice.
    pub fn slice_summary(self) -> Option<u32> {
        if let EntryKind::Slice(summary) = self.kind() { Some(summary) } else { None }
    }
}

/// What entries stand for, which decides the side of [`Parts`] that they go to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holds {
    Events,
    Summaries,
}

pub(super) enum Timeline {
    Leaf(SmallVec<[Entry; 2]>),
    /// It has at least one child, and no child is empty.
    Inner(Vec<Child>),
}

pub(super) struct Child {
    first: Entry,
    last: Entry,
    /// Whether all neighbours in it are less than the gap apart.
    joined: bool,
    /// Whether `cache` is up to date. Caches are rebuilt only when a row needs them.
    fresh: bool,
    cache: u32,
    node: Timeline,
}

#[inline]
fn joins(earlier: Time, later: Time, gap: i64) -> bool {
    later.abs_diff(earlier) < gap as u64
}

impl Child {
    fn new(node: Timeline, gap: i64) -> Self {
        let unset = Entry { time: 0, slot: 0 };
        let mut child = Self { first: unset, last: unset, joined: false, fresh: false, cache: NO_CACHE, node };
        child.update_bounds(gap);
        child
    }

    /// Brings everything but the cache up to date after the node has changed. It returns false if the node is empty.
    fn update_bounds(&mut self, gap: i64) -> bool {
        let (Some(first), Some(last)) = (self.node.first(), self.node.last()) else { return false };
        self.first = first;
        self.last = last;
        self.fresh = false;
        self.joined = gap > 0
            && match &self.node {
                Timeline::Leaf(entries) => entries.windows(2).all(|pair| joins(pair[0].time, pair[1].time, gap)),
                Timeline::Inner(children) => {
                    children.iter().all(|child| child.joined)
                        && children.windows(2).all(|pair| joins(pair[0].last.time, pair[1].first.time, gap))
                }
            };
        true
    }

    fn is_within(&self, times: &Range<Time>) -> bool {
        times.start <= self.first.time && self.last.time < times.end
    }

    fn release(&self, summaries: &mut Summaries) {
        if self.cache != NO_CACHE {
            summaries.release(self.cache);
        }
    }
}

/// The positions of the children that have entries in `times`.
fn overlapping(children: &[Child], times: &Range<Time>) -> Range<usize> {
    let from = children.partition_point(|child| child.last.time < times.start);
    from..children.partition_point(|child| child.first.time < times.end).max(from)
}

#[inline(always)]
fn insert_in_order(entries: &mut SmallVec<[Entry; 2]>, entry: Entry, tree: &TreeOptions) {
    if entries.len() == entries.capacity() {
        entries.grow((entries.len() * 4).min(tree.leaf_entries));
    }
    entries.push(entry);
    let entries = entries.as_mut_slice();
    let mut at = entries.len() - 1;
    while at > 0 && entries[at - 1] > entry {
        entries[at] = entries[at - 1];
        at -= 1;
    }
    entries[at] = entry;
}

#[inline(always)]
fn drain_leaf(entries: &mut SmallVec<[Entry; 2]>, time: Time, slots: &mut Vec<u32>) {
    let all = entries.as_mut_slice();
    let drained = all.iter().take_while(|entry| entry.time < time).count();
    slots.extend(all[..drained].iter().map(|entry| entry.slot));
    let left = all.len() - drained;
    if drained > 0 && left > 0 {
        all.copy_within(drained.., 0);
    }
    entries.truncate(left);
}

impl Default for Timeline {
    fn default() -> Self {
        Self::Leaf(SmallVec::new())
    }
}

impl Timeline {
    /// The timeline of these entries, which must be in order.
    pub fn from_sorted(entries: &[Entry], tree: &TreeOptions) -> Self {
        if entries.len() <= tree.leaf_entries {
            return Self::Leaf(entries.into());
        }
        let mut per_child = tree.leaf_entries;
        while per_child * tree.children < entries.len() {
            per_child *= tree.children;
        }
        Self::Inner(entries.chunks(per_child).map(|some| Child::new(Self::from_sorted(some, tree), tree.gap)).collect())
    }

    #[inline]
    pub fn first(&self) -> Option<Entry> {
        match self {
            Self::Leaf(entries) => entries.first().copied(),
            Self::Inner(children) => children.first().map(|child| child.first),
        }
    }

    #[inline]
    pub fn last(&self) -> Option<Entry> {
        match self {
            Self::Leaf(entries) => entries.last().copied(),
            Self::Inner(children) => children.last().map(|child| child.last),
        }
    }

    /// The time of its last entry if it has more than one leaf, and else [`Time::MIN`]. The nodes that lead to an
    /// earlier time are probably not in the processor's cache.
    #[inline(always)]
    pub fn distant_before(&self) -> Time {
        match self {
            Self::Inner(children) if let Some(child) = children.last() => child.last.time,
            _ => Time::MIN,
        }
    }

    /// The last entry at or before `time`.
    #[inline(always)]
    pub fn floor(&self, time: Time) -> Option<Entry> {
        let mut node = self;
        loop {
            match node {
                Self::Leaf(entries) => return entries.iter().rev().find(|entry| entry.time <= time).copied(),
                Self::Inner(children) => match children.iter().rev().find(|child| child.first.time <= time)? {
                    child if child.last.time <= time => return Some(child.last),
                    child => node = &child.node,
                },
            }
        }
    }

    /// The first entry at or after `time`.
    #[inline]
    pub fn ceiling(&self, time: Time) -> Option<Entry> {
        self.seek(Entry { time, slot: 0 })
    }

    /// The entry after `entry`.
    pub fn next(&self, entry: Entry) -> Option<Entry> {
        self.seek(Entry { slot: entry.slot + 1, ..entry })
    }

    #[inline]
    fn seek(&self, least: Entry) -> Option<Entry> {
        let mut node = self;
        loop {
            match node {
                Self::Leaf(entries) => return entries.iter().find(|entry| **entry >= least).copied(),
                Self::Inner(children) => match children.iter().find(|child| child.last >= least)? {
                    child if child.first >= least => return Some(child.first),
                    child => node = &child.node,
                },
            }
        }
    }

    /// The entry before `entry`.
    pub fn previous(&self, entry: Entry) -> Option<Entry> {
        match self {
            Self::Leaf(entries) => entries.iter().rev().find(|other| **other < entry).copied(),
            Self::Inner(children) => children.iter().rev().find(|child| child.first < entry)?.node.previous(entry),
        }
    }

    /// The first leaf that has entries from `time` on, or else the last.
    #[inline(always)]
    pub fn leaf_from(&self, time: Time) -> &[Entry] {
        let mut node = self;
        loop {
            match node {
                Self::Leaf(entries) => return entries,
                Self::Inner(children) => {
                    node = &children
                        .iter()
                        .find(|child| child.last.time >= time)
                        .unwrap_or(&children[children.len() - 1])
                        .node;
                }
            }
        }
    }

    #[inline(always)]
    pub fn prefetch_children(&self) {
        if let Self::Inner(children) = self {
            for child in children {
                prefetch(&child.last);
            }
        }
    }

    #[inline(always)]
    pub fn prefetch_last(&self) {
        match self {
            Self::Leaf(entries) if let Some(last) = entries.last() => prefetch(last),
            Self::Inner(children) if let Some(child) = children.last() => prefetch_whole(child),
            _ => {}
        }
    }

    /// Goes one level further down than [`Self::prefetch_last`], and reads what that asked for.
    #[inline(always)]
    pub fn prefetch_last_child(&self) {
        if let Self::Inner(children) = self
            && let Some(child) = children.last()
        {
            child.node.prefetch_last();
            if let Self::Leaf(entries) = &child.node {
                prefetch_after(entries, 1);
            }
        }
    }

    #[inline(always)]
    pub fn insert(&mut self, entry: Entry, tree: &TreeOptions) {
        match self {
            Self::Leaf(entries) if entries.len() < tree.leaf_entries => insert_in_order(entries, entry, tree),
            _ => self.insert_deep(entry, tree),
        }
    }

    fn insert_deep(&mut self, entry: Entry, tree: &TreeOptions) {
        if let Some(right) = self.insert_below(entry, tree, true) {
            let left = std::mem::take(self);
            *self = Self::Inner(vec![Child::new(left, tree.gap), Child::new(right, tree.gap)]);
        }
    }

    /// Gives a new right sibling if this node had to split. The rightmost node splits near its end,
    /// so that entries in time order leave full nodes behind them.
    fn insert_below(&mut self, entry: Entry, tree: &TreeOptions, rightmost: bool) -> Option<Self> {
        match self {
            Self::Leaf(entries) if entries.len() < tree.leaf_entries => {
                insert_in_order(entries, entry, tree);
                None
            }
            Self::Leaf(entries) => {
                let at = entries.partition_point(|other| *other < entry);
                let kept = if rightmost && at > tree.leaf_entries * 3 / 4 {
                    tree.leaf_entries - 2
                } else {
                    tree.leaf_entries / 2
                };
                let mut right = SmallVec::with_capacity(tree.leaf_entries);
                right.extend(entries.drain(kept..));
                if at <= kept {
                    entries.insert(at, entry)
                } else {
                    right.insert(at - kept, entry)
                }
                Some(Self::Leaf(right))
            }
            Self::Inner(children) => {
                let at = children.iter().rposition(|child| child.first < entry).unwrap_or(0);
                let rightmost = rightmost && at + 1 == children.len();
                let child = &mut children[at];
                let sibling = child.node.insert_below(entry, tree, rightmost);
                if sibling.is_none() && entry > child.last {
                    child.joined &= joins(child.last.time, entry.time, tree.gap);
                    child.last = entry;
                    child.fresh = false;
                    return None;
                }
                child.update_bounds(tree.gap);
                let sibling = sibling?;
                children.reserve_exact(1);
                children.insert(at + 1, Child::new(sibling, tree.gap));
                let kept = if rightmost { tree.children - 1 } else { tree.children / 2 };
                (children.len() > tree.children).then(|| Self::Inner(children.split_off(kept)))
            }
        }
    }

    /// Marks the caches above `entry` as stale, after its summary has changed.
    #[inline]
    pub fn invalidate(&mut self, entry: Entry) {
        let mut node = self;
        while let Self::Inner(children) = node
            && let Some(child) = children.iter_mut().rfind(|child| child.first <= entry)
        {
            child.fresh = false;
            node = &mut child.node;
        }
    }

    /// Removes an entry. A node is dropped only when it is empty, so the depth is logarithmic in the most entries that
    /// the timeline ever held.
    pub fn remove(&mut self, entry: Entry, tree: &TreeOptions, summaries: &mut Summaries) {
        self.remove_below(entry, tree, summaries);
        self.shorten(summaries);
    }

    fn remove_below(&mut self, entry: Entry, tree: &TreeOptions, summaries: &mut Summaries) {
        match self {
            Self::Leaf(entries) => {
                debug_assert!(entries.contains(&entry), "the entry to remove is not in the timeline");
                if let Some(at) = entries.iter().position(|other| *other == entry) {
                    entries.remove(at);
                }
            }
            Self::Inner(children) => {
                let Some(at) = children.iter().position(|child| child.last >= entry) else { return };
                children[at].node.remove_below(entry, tree, summaries);
                if !children[at].update_bounds(tree.gap) {
                    children.remove(at).release(summaries);
                }
            }
        }
    }

    /// Replaces a root that has at most one child by that child.
    #[inline]
    fn shorten(&mut self, summaries: &mut Summaries) {
        while let Self::Inner(children) = self
            && children.len() < 2
        {
            *self = match children.pop() {
                Some(only) => {
                    only.release(summaries);
                    only.node
                }
                None => Self::default(),
            };
        }
    }

    /// Takes out every entry before `time`, and appends their slots to `slots`.
    #[inline]
    pub fn drain_before(&mut self, time: Time, tree: &TreeOptions, summaries: &mut Summaries, slots: &mut Vec<u32>) {
        if let Self::Leaf(entries) = self {
            return drain_leaf(entries, time, slots);
        }
        self.drain_below(time, tree, summaries, slots);
        self.shorten(summaries);
    }

    fn drain_below(&mut self, time: Time, tree: &TreeOptions, summaries: &mut Summaries, slots: &mut Vec<u32>) {
        match self {
            Self::Leaf(entries) => drain_leaf(entries, time, slots),
            Self::Inner(children) => children.retain_mut(|child| {
                if child.first.time >= time {
                    return true;
                }
                child.node.drain_below(time, tree, summaries, slots);
                let remains = child.update_bounds(tree.gap);
                if !remains {
                    child.release(summaries);
                }
                remains
            }),
        }
    }

    /// Moves `last` on through every entry that joins it, stopping before `until`. It returns false if it met a break.
    pub fn run_forward(&self, last: &mut Time, until: Time, gap: i64) -> bool {
        let step = |last: &mut Time, time: Time| {
            let goes_on = time <= *last || (time < until && joins(*last, time, gap));
            *last = if goes_on { time.max(*last) } else { *last };
            goes_on
        };
        match self {
            Self::Leaf(entries) => entries.iter().all(|entry| step(last, entry.time)),
            Self::Inner(children) => children.iter().all(|child| {
                if child.last.time <= *last || !step(last, child.first.time) {
                    return child.last.time <= *last;
                }
                if child.joined && child.last.time < until {
                    *last = child.last.time;
                    return true;
                }
                child.node.run_forward(last, until, gap)
            }),
        }
    }

    /// Moves `first` back through every entry that joins it, as far as `from`. It returns false if it met a break.
    pub fn run_backward(&self, first: &mut Time, from: Time, gap: i64) -> bool {
        let step = |first: &mut Time, time: Time| {
            let goes_on = time >= *first || (time >= from && joins(time, *first, gap));
            *first = if goes_on { time.min(*first) } else { *first };
            goes_on
        };
        match self {
            Self::Leaf(entries) => entries.iter().rev().all(|entry| step(first, entry.time)),
            Self::Inner(children) => children.iter().rev().all(|child| {
                if child.first.time >= *first || !step(first, child.last.time) {
                    return child.first.time >= *first;
                }
                if child.joined && child.first.time >= from {
                    *first = child.first.time;
                    return true;
                }
                child.node.run_backward(first, from, gap)
            }),
        }
    }

    /// Adds to `parts` what covers `times`: fresh caches where they fit, and entries elsewhere.
    pub fn gather(&self, times: &Range<Time>, holds: Holds, parts: &mut Parts) {
        match self {
            Self::Leaf(entries) => {
                for entry in entries {
                    if entry.time >= times.end {
                        break;
                    } else if entry.time >= times.start {
                        match (holds, entry.kind()) {
                            (Holds::Summaries, _) => parts.summaries.push(entry.slot),
                            (Holds::Events, EntryKind::Event(slot)) => parts.events.push(slot),
                            (Holds::Events, EntryKind::Slice(summary)) => parts.summaries.push(summary),
                            (Holds::Events, EntryKind::SliceEnd) => {}
                        }
                    }
                }
            }
            Self::Inner(children) => {
                for child in &children[overlapping(children, times)] {
                    if child.fresh && child.is_within(times) {
                        parts.summaries.push(child.cache);
                    } else {
                        child.node.gather(times, holds, parts);
                    }
                }
            }
        }
    }

    /// Adds the entries within `times` to `parts`, and no cache.
    pub fn gather_entries(&self, times: &Range<Time>, holds: Holds, parts: &mut Parts) {
        let Self::Inner(children) = self else { return self.gather(times, holds, parts) };
        for child in &children[overlapping(children, times)] {
            child.node.gather_entries(times, holds, parts);
        }
    }

    /// Rebuilds the stale caches that lie within `times`. `parts` is scratch space.
    pub fn refresh(
        &mut self,
        times: &Range<Time>,
        holds: Holds,
        summaries: &mut Summaries,
        events: &EventSlots,
        parts: &mut Parts,
    ) {
        let Self::Inner(children) = self else { return };
        let reached = overlapping(children, times);
        for child in children[reached].iter_mut().filter(|child| !child.fresh) {
            child.node.refresh(times, holds, summaries, events, parts);
            if child.is_within(times) {
                if child.cache == NO_CACHE {
                    child.cache = summaries.allocate();
                }
                parts.clear();
                child.node.gather(times, holds, parts);
                summaries.rebuild(child.cache, parts, events);
                child.fresh = true;
            }
        }
    }

    /// The first slice whose entry is within `times`.
    #[inline]
    pub fn first_slice_in(&self, times: Range<Time>) -> Option<Entry> {
        // A slice comes after the events that have the same time, so those are skipped.
        let next = |entry: &Entry| self.seek(Entry { slot: SLICE.max(entry.slot + 1), ..*entry });
        let entries = std::iter::successors(self.ceiling(times.start), next);
        entries.take_while(|entry| entry.time < times.end).find(|entry| entry.slice_summary().is_some())
    }

    /// Appends every entry in order, and frees the caches.
    pub fn into_entries(self, summaries: &mut Summaries, all: &mut Vec<Entry>) {
        match self {
            Self::Leaf(entries) => all.extend_from_slice(&entries),
            Self::Inner(children) => {
                for child in children {
                    child.release(summaries);
                    child.node.into_entries(summaries, all);
                }
            }
        }
    }

    /// Every entry, in order.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        std::iter::successors(self.first(), |entry| self.next(*entry))
    }
}

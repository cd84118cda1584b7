//! A machine's memory, PIDs and disks, and what uses them. Each amount follows from the time, so nothing has to tick.

use std::{collections::BTreeMap, fmt, ops::Range};

use drayman_events::{
    AllocId, Cleaned, Cleanup,
    PressureSignal::{self, *},
    Span, Timestamp,
};
use drayman_evictor::Layout;

use super::machine::{Machine, Run};
use crate::dice::Dice;

/// How long the kernel takes to free what a process held.
const RETURN_LAG: Span = Span::from_millis(300);

#[derive(Default)]
pub struct Supply {
    /// Otherwise tasks use nothing, and no evictor runs.
    pub is_scarce: bool,
    pub layout: Layout,
    pub images: Vec<(PressureSignal, u64)>,
    pub hogs: Vec<Hog>,
    pub broken: BTreeMap<Part, Range<Timestamp>>,
}

/// What no clean-up or eviction frees.
pub struct Hog {
    pub signal: PressureSignal,
    pub amount: u64,
    /// `None` is for good.
    pub until: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Meter(PressureSignal),
    Cleanup(Cleanup),
    /// The drivers' figures, and walks through directories.
    Usage,
}

/// What a run uses of one signal. That of nodefs is in its directory, and that of imagefs in its writable layer.
pub struct Load {
    signal: PressureSignal,
    amount: u64,
    /// It grows from nothing to that during this time, unless the run ends first.
    growth: Option<Range<Timestamp>>,
}

impl fmt::Display for Load {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = self.growth.as_ref().map_or(Span::ZERO, |growth| growth.end.since(growth.start));
        write!(out, "{} of {} within {length}", self.amount, self.signal)
    }
}

impl Supply {
    pub fn signals(&self) -> &'static [PressureSignal] {
        &PressureSignal::ALL[..if self.layout == Layout::SeparateImagefs { 6 } else { 4 }]
    }

    /// The signal that shows what is put there.
    pub fn shown_as(&self, signal: PressureSignal) -> PressureSignal {
        match signal {
            ImagefsBytes if self.layout != Layout::SeparateImagefs => NodefsBytes,
            ImagefsInodes if self.layout != Layout::SeparateImagefs => NodefsInodes,
            other => other,
        }
    }

    pub fn works(&self, part: Part, now: Timestamp) -> bool {
        self.broken.get(&part).is_none_or(|outage| !outage.contains(&now))
    }

    /// When the last hog that will leave has left, and every part works again.
    pub fn troubled_until(&self) -> Option<Timestamp> {
        self.hogs.iter().filter_map(|hog| hog.until).chain(self.broken.values().map(|outage| outage.end)).max()
    }
}

impl Run {
    fn uses(&self, load: &Load, now: Timestamp) -> u64 {
        let ended = self.end.as_ref().map_or(now, |(at, _)| now.min(*at));
        if matches!(load.signal, Memory | Pids) && ended + RETURN_LAG <= now {
            return 0;
        }
        let Some(Range { start, end }) = load.growth else { return load.amount };
        load.amount * (ended.min(end).since(start).as_nanos() * 1000 / end.since(start).as_nanos()) / 1000
    }
}

impl Machine {
    pub fn capacity(&self, signal: PressureSignal) -> u64 {
        match signal {
            Memory => self.profile.capacity.memory_mb << 20,
            NodefsBytes | ImagefsBytes => self.profile.capacity.disk_mb << 20,
            Pids => 4000,
            NodefsInodes | ImagefsInodes => 100_000,
        }
    }

    pub fn thousandths(&self, signal: PressureSignal, count: u32) -> u64 {
        self.capacity(signal) * u64::from(count) / 1000
    }

    /// Indexed by signal.
    pub fn available(&self, now: Timestamp) -> [u64; 6] {
        let mut left = PressureSignal::ALL.map(|signal| self.capacity(signal));
        let mut take = |signal, amount| {
            let left = &mut left[self.supply.shown_as(signal) as usize];
            *left = left.saturating_sub(amount);
        };
        for run in self.runs.values() {
            run.loads.iter().for_each(|load| take(load.signal, run.uses(load, now)));
        }
        self.supply.images.iter().for_each(|(signal, amount)| take(*signal, *amount));
        let hogs = self.supply.hogs.iter().filter(|hog| hog.until.is_none_or(|until| now < until));
        hogs.for_each(|hog| take(hog.signal, hog.amount));
        left
    }

    /// What the allocation has in its directory, or else in the runs that are under way.
    pub fn usage(&self, alloc: AllocId, signal: PressureSignal, now: Timestamp) -> u64 {
        let counts = |run: &Run| matches!(signal, NodefsBytes | NodefsInodes) || run.is_running(now);
        let runs = self.runs.iter().filter(|(id, run)| id.alloc == alloc && counts(run));
        let loads = runs.flat_map(|(_, run)| run.loads.iter().map(move |load| (run, load)));
        loads.filter(|(_, load)| load.signal == signal).map(|(run, load)| run.uses(load, now)).sum()
    }

    /// The same, wherever the signal shows it.
    pub fn share(&self, alloc: AllocId, shown: PressureSignal, now: Timestamp) -> u64 {
        let signals = PressureSignal::ALL.into_iter().filter(|signal| self.supply.shown_as(*signal) == shown);
        signals.map(|signal| self.usage(alloc, signal, now)).sum()
    }

    /// Modest enough that a full node stays clear of every threshold. A task's later runs reuse its files.
    pub fn modest_loads(&self, is_first_run: bool, dice: &mut Dice) -> Vec<Load> {
        let load = |signal| {
            let most = match signal {
                Memory | Pids => 40,
                NodefsBytes | NodefsInodes if is_first_run => 10,
                ImagefsBytes | ImagefsInodes if self.supply.layout != Layout::NoImagefs => 10,
                _ => return None,
            };
            Some(Load { signal, amount: self.thousandths(signal, dice.number(1..=most)), growth: None })
        };
        PressureSignal::ALL.into_iter().filter_map(load).collect()
    }

    pub fn growing_load(&self, now: Timestamp, dice: &mut Dice) -> Load {
        let signal = dice.pick(&PressureSignal::ALL[..if self.supply.layout == Layout::NoImagefs { 4 } else { 6 }]);
        let over = Span::from_secs(dice.pick(&[1, 10, 40]));
        Load { signal, amount: self.thousandths(signal, dice.number(300..=950)), growth: Some(now..now + over) }
    }

    /// Work that has not finished gives back what it grew by. Leftovers stay.
    pub fn shrink(&mut self) {
        let finished = &self.store.saved.finished;
        let unfinished = self.runs.iter_mut().filter(|(id, _)| !finished.contains_key(&id.alloc));
        unfinished.for_each(|(_, run)| run.loads.retain(|load| load.growth.is_none()));
    }

    pub fn has_leftovers(&self, shown: PressureSignal, now: Timestamp) -> bool {
        let finished = &self.store.saved.finished;
        let of_runs = self.runs.iter().flat_map(|(id, run)| {
            run.loads.iter().map(|load| load.signal).filter(|signal| match signal {
                Memory | Pids => false,
                NodefsBytes | NodefsInodes => finished.contains_key(&id.alloc),
                ImagefsBytes | ImagefsInodes => !run.is_running(now),
            })
        });
        let images = self.supply.images.iter().map(|(signal, _)| *signal);
        of_runs.chain(images).any(|signal| self.supply.shown_as(signal) == shown)
    }

    /// Until `held_until`, something outside keeps half of that space in use.
    pub fn clean(
        &mut self,
        cleanup: Cleanup,
        finished: &[AllocId],
        held_until: Option<Timestamp>,
        now: Timestamp,
    ) -> Cleaned {
        let (mut cleaned, mut freed) = (Cleaned::nothing(cleanup), Vec::new());
        if !self.supply.works(Part::Cleanup(cleanup), now) {
            cleaned.note(Err("the disk gives errors".to_owned()));
            return cleaned;
        }
        let mut empty = |run: &mut Run, signals: [PressureSignal; 2]| {
            let loads: Vec<_> = run.loads.extract_if(.., |load| signals.contains(&load.signal)).collect();
            freed.extend(loads.iter().map(|load| (load.signal, run.uses(load, now))));
            !loads.is_empty()
        };
        match cleanup {
            Cleanup::DeadContainers => {
                for (id, run) in self.runs.iter_mut().filter(|(_, run)| !run.is_running(now)) {
                    if empty(run, [ImagefsBytes, ImagefsInodes]) {
                        cleaned.note(Ok(id.to_string()));
                    }
                }
            }
            Cleanup::AllocDirs => {
                for (id, run) in self.runs.iter_mut().filter(|(id, _)| finished.contains(&id.alloc)) {
                    assert!(!run.is_running(now), "the directory of {id} was removed while it ran");
                    empty(run, [NodefsBytes, NodefsInodes]);
                }
                finished.iter().for_each(|alloc| cleaned.note(Ok(alloc.to_string())));
            }
            Cleanup::UnusedImages => {
                freed = std::mem::take(&mut self.supply.images);
                (0..freed.len()).for_each(|number| cleaned.note(Ok(format!("image-{number}"))));
            }
        }
        let held = freed.into_iter().filter(|_| held_until.is_some());
        self.supply.hogs.extend(held.map(|(signal, amount)| Hog { signal, amount: amount / 2, until: held_until }));
        cleaned
    }
}

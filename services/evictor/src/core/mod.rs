//! The pure core. Readings, answers and time go in, and the next thing to do comes out.
//!
//! Time is monotonic, and counted from any fixed moment.

mod cycle;
mod lane;
mod layout;
mod leaving;
mod pace;
#[cfg(test)]
mod tests;
mod victims;
mod watch;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use drayman_events::{
    Cleaned, Cleanup, PressureSignal,
    evictor::{Ask, Policy, Readings},
};

pub use self::{
    lane::Lane,
    layout::{Holding, Layout, Survey, Unit},
};
use self::{
    lane::Work,
    leaving::Leaving,
    watch::{Limits, Watch},
};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
/// Grace periods, retries and the transition period are all judged at a measurement.
const LONGEST_INTERVAL_UNDER_PRESSURE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// Call [`Evictor::measured`] before anything else.
    Measure,
    /// A `Show`, `Report` or `Evict`, to be sent in this order. The core needs no answer.
    Tell(Ask),
    /// Call [`Evictor::cleaned`] when it is done. Other steps go on meanwhile, but none of that lane.
    CleanUp(Cleanup),
    /// Call [`Evictor::sized_up`] when it is done. Other steps go on meanwhile, but none of that lane.
    SizeUp(Survey),
    /// Or until an answer comes.
    SleepUntil(Duration),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Measurement {
    /// Those of imagefs count only if it is a filesystem of its own.
    pub readings: Readings,
    pub layout: Layout,
}

#[derive(Debug, Clone)]
pub struct Evictor {
    node: Node,
    quick: Work,
    disk: Work,
    next_round: Duration,
}

/// What the two lanes share.
#[derive(Debug, Clone)]
struct Node {
    policy: Policy,
    layout: Layout,
    nodefs_is_memory: bool,
    /// Who waits for each clean-up that is under way, oldest first.
    cleaning: Vec<(Cleanup, Lane)>,
    watches: BTreeMap<PressureSignal, Watch>,
    leaving: Leaving,
    steps: VecDeque<Step>,
}

impl Node {
    fn watch(&mut self, signal: PressureSignal) -> &mut Watch {
        self.watches.entry(signal).or_default()
    }

    fn cleanups(&self, signal: PressureSignal) -> &'static [Cleanup] {
        match signal {
            PressureSignal::Memory if self.nodefs_is_memory => &[Cleanup::AllocDirs],
            _ => self.layout.cleanups(signal),
        }
    }

    fn clean_up(&mut self, cleanup: Cleanup, lane: Lane) {
        self.cleaning.push((cleanup, lane));
        self.steps.push_back(Step::CleanUp(cleanup));
    }

    fn tell(&mut self, ask: Ask) {
        self.steps.push_back(Step::Tell(ask));
    }
}

impl Evictor {
    /// `pressure` is what an earlier evictor began and did not end.
    pub fn new(policy: Policy, pressure: &BTreeSet<PressureSignal>) -> Self {
        let watches = pressure.iter().map(|signal| (*signal, Watch::under_pressure())).collect();
        let (leaving, disk) = (Leaving::new(policy.max_grace.into()), Work::new(Lane::Disk, &policy));
        let quick = Work::new(Lane::Quick, &policy);
        let node = Node {
            policy,
            layout: Layout::default(),
            nodefs_is_memory: false,
            cleaning: Vec::new(),
            watches,
            leaving,
            steps: VecDeque::new(),
        };
        Self { node, quick, disk, next_round: Duration::ZERO }
    }

    /// For a nodefs such as tmpfs, where the files of a finished allocation keep their memory until they are removed.
    pub fn with_nodefs_in_memory(mut self, is_memory: bool) -> Self {
        self.node.nodefs_is_memory = is_memory;
        self
    }

    /// Call this until it says to sleep.
    pub fn next(&mut self, now: Duration) -> Step {
        let wanted = [self.quick.wants_measurement_at(), self.disk.wants_measurement_at()];
        let due = wanted.into_iter().flatten().fold(self.next_round, Duration::min);
        self.node.steps.pop_front().unwrap_or(if now >= due { Step::Measure } else { Step::SleepUntil(due) })
    }

    /// Takes a measurement made just now. One that was not asked for is welcome too, as after a kernel's notification.
    pub fn measured(&mut self, Measurement { mut readings, layout }: Measurement, now: Duration) {
        let node = &mut self.node;
        node.layout = layout;
        readings.retain(|signal, _| layout.has(*signal));
        let mut changed = false;
        for signal in PressureSignal::ALL {
            let limits = |capacity| Limits::of(&node.policy, layout, signal, capacity);
            let (watch, transition) = (node.watches.entry(signal).or_default(), node.policy.pressure_transition.into());
            if let Some(change) = watch.observe(signal, readings.get(&signal), limits, transition, now) {
                node.tell(Ask::Report(change));
                changed = true;
            }
        }
        if changed || now >= self.next_round {
            node.tell(Ask::Show(readings));
            let pressed = node.watches.values().any(Watch::is_pressed);
            let longest = if pressed { LONGEST_INTERVAL_UNDER_PRESSURE } else { Duration::MAX };
            self.next_round = now + Duration::from(node.policy.interval).clamp(SHORTEST_INTERVAL, longest);
        }
        self.quick.measured(node, now);
        self.disk.measured(node, now);
    }

    pub fn cleaned(&mut self, cleaned: Cleaned, now: Duration) {
        let Some(oldest) = self.node.cleaning.iter().position(|(cleanup, _)| *cleanup == cleaned.cleanup) else {
            return;
        };
        match self.node.cleaning.remove(oldest).1 {
            Lane::Quick => self.quick.cleaned(&mut self.node, cleaned, now),
            Lane::Disk => self.disk.cleaned(&mut self.node, cleaned, now),
        }
    }

    /// Takes every tenant, as the lane's [`Survey`] found it.
    pub fn sized_up(&mut self, lane: Lane, holdings: Vec<Holding>, now: Duration) {
        self.node.leaving.update(&holdings, now);
        match lane {
            Lane::Quick => self.quick.sized_up(&mut self.node, &holdings, now),
            Lane::Disk => self.disk.sized_up(&mut self.node, &holdings, now),
        }
    }

    /// The amounts of available memory that the kernel should warn of, on a node with that much.
    pub fn memory_thresholds(&self, capacity: u64) -> Vec<u64> {
        let limits = Limits::of(&self.node.policy, self.node.layout, PressureSignal::Memory, capacity);
        [limits.hard, limits.soft].into_iter().filter(|threshold| *threshold > 0).collect()
    }
}

//! What the events add up to.

use std::collections::BTreeMap;

use crate::{
    Event,
    journal::Mark,
    log::{Ending, JobKind, Type},
};

#[derive(Debug, Default)]
pub(crate) struct Picture<'a> {
    pub jobs: BTreeMap<&'a str, Job>,
    pub nodes: BTreeMap<&'a str, Node<'a>>,
    /// Those that gc has collected stay, since their processes might.
    pub allocs: BTreeMap<&'a str, Alloc<'a>>,
}

#[derive(Debug)]
pub(crate) struct Job {
    pub kind: JobKind,
    pub count: u32,
    pub mark: Option<Mark>,
    pub is_stopped: bool,
    /// The event that made its newest version.
    pub index: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Node<'a> {
    pub name: &'a str,
    pub is_down: bool,
    pub is_draining: bool,
    pub is_ineligible: bool,
    pub pressures: u32,
    pub meta: BTreeMap<&'a str, &'a str>,
}

#[derive(Debug)]
pub(crate) struct Alloc<'a> {
    pub placed: &'a Event,
    pub is_to_stop: bool,
    pub is_lost: bool,
    pub is_collected: bool,
    pub ending: Option<Ending>,
    pub restarts: usize,
}

impl Alloc<'_> {
    pub fn should_run(&self) -> bool {
        !(self.is_to_stop || self.is_lost || self.is_collected || self.ending.is_some())
    }
}

impl<'a> Picture<'a> {
    pub fn after(events: &'a [Event]) -> Self {
        let mut picture = Self::default();
        events.iter().for_each(|event| picture.apply(event));
        picture
    }

    pub fn apply(&mut self, event: &'a Event) {
        self.apply_to_job(event);
        self.apply_to_node(event);
        self.apply_to_alloc(event);
    }

    fn apply_to_job(&mut self, event: &'a Event) {
        match (event.kind, &event.spec, self.jobs.get_mut(&*event.job)) {
            (Type::JobRegistered, Some(spec), _) => {
                let count = spec.groups.iter().map(|group| group.count).sum();
                let job = Job { kind: spec.kind, count, mark: event.mark(), is_stopped: false, index: event.index };
                self.jobs.insert(&event.job, job);
            }
            (Type::JobStopped, _, Some(job)) => (job.is_stopped, job.index) = (true, event.index),
            (Type::JobCollected, ..) => {
                self.jobs.remove(&*event.job);
                let of_job = self.allocs.values_mut().filter(|alloc| alloc.placed.job == event.job);
                of_job.for_each(|alloc| alloc.is_collected = true);
            }
            _ => {}
        }
    }

    fn apply_to_node(&mut self, event: &'a Event) {
        if let (Type::NodeRegistered, Some(profile)) = (event.kind, &event.profile) {
            self.nodes.entry(&event.node).or_default().name = &profile.name;
        }
        let Some(node) = self.nodes.get_mut(&*event.node) else { return };
        match event.kind {
            Type::NodePurged => _ = self.nodes.remove(&*event.node),
            Type::NodeDown => node.is_down = true,
            Type::NodeUp => node.is_down = false,
            Type::NodePressureStarted => node.pressures += 1,
            Type::NodePressureEnded => node.pressures = node.pressures.saturating_sub(1),
            Type::NodeEligibilityChanged => node.is_ineligible = !event.eligible,
            Type::NodeDrainStarted => node.is_draining = true,
            Type::NodeDrainCanceled => node.is_draining = false,
            Type::NodeDrainCompleted | Type::NodeDrainAbandoned => {
                (node.is_draining, node.is_ineligible) = (false, true)
            }
            Type::NodeMetaSet => _ = node.meta.insert(&event.key, &event.value),
            Type::NodeMetaUnset => _ = node.meta.remove(&*event.key),
            _ => {}
        }
    }

    fn apply_to_alloc(&mut self, event: &'a Event) {
        if event.kind == Type::AllocPlaced {
            let alloc = Alloc {
                placed: event,
                is_to_stop: false,
                is_lost: false,
                is_collected: false,
                ending: None,
                restarts: 0,
            };
            self.allocs.insert(&event.alloc, alloc);
        }
        let Some(alloc) = self.allocs.get_mut(&*event.alloc) else { return };
        match event.kind {
            Type::AllocStopRequested | Type::AllocEvicted => alloc.is_to_stop = true,
            Type::AllocLost => alloc.is_lost = true,
            Type::AllocFound => alloc.is_lost = false,
            Type::AllocEnded => alloc.ending = event.ending,
            Type::AllocCollected => alloc.is_collected = true,
            Type::TaskRestarting => alloc.restarts += 1,
            _ => {}
        }
    }
}

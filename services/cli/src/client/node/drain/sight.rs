//! A draining node, its work, and where that work has gone.

use std::collections::{BTreeMap, btree_map::Entry};

use anyhow::Result;
use drayman_events::{Ending, job::JobKind};

use crate::client::{
    api::{Api, Route},
    model::{Alloc, ClientStatus, Eval, Job, Node},
    node::target::Target,
    tables,
};

pub struct Sight {
    /// `None` once it is purged.
    pub node: Option<Node>,
    /// Everything that was on the node while the command looked, by ID.
    pub work: BTreeMap<String, Work>,
}

pub struct Work {
    pub alloc: Alloc,
    pub replacement: Option<Alloc>,
    /// Known only while a replacement is wanted and there is none.
    pub prospect: Prospect,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Prospect {
    #[default]
    Open,
    /// The text says why its job's work fits nowhere.
    Queued(String),
    JobStopped,
}

impl Sight {
    pub fn of(work: Vec<Alloc>) -> Self {
        let mut sight = Self { node: None, work: BTreeMap::new() };
        work.into_iter().for_each(|alloc| sight.note(alloc));
        sight
    }

    fn note(&mut self, alloc: Alloc) {
        match self.work.entry(alloc.id.clone()) {
            Entry::Occupied(known) => known.into_mut().alloc = alloc,
            Entry::Vacant(new) if alloc.ending.is_none() => {
                new.insert(Work { alloc, replacement: None, prospect: Prospect::Open });
            }
            Entry::Vacant(_) => {}
        }
    }

    pub fn refresh(&mut self, target: &Target) -> Result<()> {
        let api = &target.api;
        // The node comes first, so that the allocations are at least as new as the drain's end.
        self.node = api.find(target.route(&[]))?;
        let allocs: Option<Vec<Alloc>> = api.find(target.route(&["allocations"]))?;
        allocs.into_iter().flatten().for_each(|alloc| self.note(alloc));

        let mut prospects = BTreeMap::new();
        for work in self.work.values_mut() {
            let next = &work.alloc.next_allocation;
            if next.is_empty() {
                work.replacement = None;
            } else if work.replacement.as_ref().is_none_or(|known| known.id != *next || is_starting(known)) {
                work.replacement = api.find(Route::to(&["allocation", next]))?;
            }
            work.prospect = match prospects.entry((work.alloc.namespace.clone(), work.alloc.job_id.clone())) {
                _ if !work.lacks_replacement() => Prospect::Open,
                Entry::Occupied(known) => Prospect::clone(known.get()),
                Entry::Vacant(new) => new.insert(prospect(api, &work.alloc)?).clone(),
            };
        }
        Ok(())
    }
}

fn is_starting(alloc: &Alloc) -> bool {
    alloc.client_status == ClientStatus::Pending
}

fn prospect(api: &Api, alloc: &Alloc) -> Result<Prospect> {
    let api = api.clone().in_namespace(&alloc.namespace);
    if api.find::<Job>(Route::to(&["job", &alloc.job_id]))?.is_none_or(|job| job.stop) {
        return Ok(Prospect::JobStopped);
    }
    let evals: Vec<Eval> = api.find(Route::to(&["job", &alloc.job_id, "evaluations"]))?.unwrap_or_default();
    let why = tables::waiting(&evals);
    Ok(if why.is_empty() { Prospect::Open } else { Prospect::Queued(why) })
}

impl Work {
    /// The drain has stopped it, and it is the kind of work that goes on elsewhere.
    pub fn lacks_replacement(&self) -> bool {
        let alloc = &self.alloc;
        alloc.desired_transition.migrate
            && alloc.ending.is_some_and(|ending| ending != Ending::Succeeded)
            && alloc.next_allocation.is_empty()
            && !alloc.job_type.is_some_and(JobKind::runs_on_every_node)
    }

    /// Whether there will soon be more to say about where it went.
    pub fn is_in_transit(&self) -> bool {
        let is_undecided = self.prospect == Prospect::Open && !self.alloc.reschedule_denied;
        self.replacement.as_ref().is_some_and(is_starting) || (self.lacks_replacement() && is_undecided)
    }
}

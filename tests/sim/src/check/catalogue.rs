//! A task's service leaves the catalogue, then its `shutdown_delay` passes, and only then is it signalled.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use drayman_agent::core::{Halt, RunId};
use drayman_events::{
    AllocId, Event, Logged, NodeId, Span, TaskName, Timestamp,
    job::{CheckStatus, Group},
    record::Entry,
};
use drayman_state::Alloc;

use super::{Check, Note, Scene};
use crate::net::Addr;

/// The longest that a stop waits for its withdrawal to be recorded.
const PATIENCE: Span = Span::from_secs(5);

#[derive(Default)]
pub struct Catalogue {
    stops: BTreeMap<RunId, Stop>,
    /// What each allocation's agent last chose to offer, and when it last took something back.
    offered: BTreeMap<AllocId, (Vec<String>, Timestamp)>,
    unanswered: BTreeMap<NodeId, Timestamp>,
    outage_until: Timestamp,
    /// An operator has waived their delay.
    hurried: BTreeSet<AllocId>,
}

struct Stop {
    began: Timestamp,
    delay: Span,
    /// The service that the task stood behind, and the latest time from which the delay then counts.
    withdrawal: Option<(String, Timestamp)>,
}

impl Catalogue {
    fn begin_stop(&mut self, node: NodeId, (alloc, task): &(AllocId, TaskName), group: &Group, scene: &Scene) {
        let (now, mut runs) = (scene.now(), scene.machine(node).runs_of(*alloc));
        let Some((id, _)) = runs.find(|(id, run)| id.task == *task && run.is_running(now)) else { return };
        // An earlier withdrawal that is still under way may use up the patience.
        let offered = self.offered.get(alloc).filter(|(_, withdrew)| *withdrew + PATIENCE < now);
        let is_listed = |key: &String| {
            offered.is_some_and(|(keys, _)| keys.contains(key))
                && scene.alloc(*alloc).is_ok_and(|alloc| alloc.registration(key).is_some())
        };
        let provided = group.declared_services().filter(|it| it.providers().iter().any(|other| other.name == *task));
        let withdrawal = provided.map(|declared| declared.key).find(is_listed).map(|key| (key, now + PATIENCE));
        let delay = group.shutdown_delay + group.task(task).map(|task| task.shutdown_delay).unwrap_or_default();
        self.stops.entry(id.clone()).or_insert(Stop { began: now, delay, withdrawal });
    }

    fn check_signal(&self, node: NodeId, id: &RunId, scene: &Scene) -> Result<()> {
        let (machine, now) = (scene.machine(node), scene.now());
        let is_hurried =
            self.hurried.contains(&id.alloc) || machine.evicted.contains(&id.alloc) || machine.was_shut_down;
        let Some(Stop { began, delay, withdrawal }) = self.stops.get(id).filter(|_| !is_hurried) else { return Ok(()) };
        ensure!(*began + *delay <= now, "{id} was signalled before its delay of {delay} had passed");
        // An agent that was paused or cut off has had no answers either.
        let host = &scene.cluster.hosts[Addr::Agent(node)];
        let troubles = [host.paused_until, host.troubled_until, self.outage_until].into_iter();
        let was_in_reach = troubles.chain(self.unanswered.get(&node).copied()).all(|at| at + PATIENCE < *began);
        if let Some((key, withdrawn)) = withdrawal.as_ref().filter(|_| was_in_reach) {
            ensure!(*withdrawn + *delay <= now, "{id} was signalled before {key} had been withdrawn for {delay}");
        }
        Ok(())
    }
}

impl Check for Catalogue {
    fn note(&mut self, note: &Note, scene: &Scene) -> Result<()> {
        match note {
            Note::Stopping(node, task, _, group) => self.begin_stop(*node, task, group, scene),
            Note::Halted(node, id, Halt::Signal | Halt::Kill) => self.check_signal(*node, id, scene)?,
            Note::Unanswered(node) => _ = self.unanswered.insert(*node, scene.now()),
            Note::Outage(until) => self.outage_until = self.outage_until.max(*until),
            Note::Offered(alloc, keys) => {
                let (known, withdrew) = self.offered.entry(*alloc).or_default();
                if std::mem::replace(known, keys.clone()).iter().any(|key| !keys.contains(key)) {
                    *withdrew = scene.now();
                }
            }
            // The next log may not list the allocation, and refuse the withdrawal.
            Note::Restored(..) => self.stops.values_mut().for_each(|stop| stop.withdrawal = None),
            _ => {}
        }
        Ok(())
    }

    fn event(&mut self, logged: &Logged, _: &Entry, scene: &Scene) -> Result<()> {
        let (alloc, key) = match &logged.event {
            Event::AllocStopRequested(it) if it.skip_shutdown_delay => {
                self.hurried.insert(it.alloc);
                return Ok(());
            }
            Event::ServiceDeregistered(it) => (it.alloc, Some(&it.key)),
            Event::AllocCollected(it) => (it.alloc, None),
            _ => return Ok(()),
        };
        let stops = self.stops.iter_mut().filter(|(id, _)| id.alloc == alloc);
        for (awaited, at) in stops.filter_map(|(_, stop)| stop.withdrawal.as_mut()) {
            if key.is_none_or(|key| key == awaited) {
                *at = scene.now().min(*at);
            }
        }
        Ok(())
    }

    fn settled(&self, scene: &Scene) -> Result<()> {
        // A stand-in is one node's account, and another's tasks may have other services.
        let is_described =
            |alloc: &Alloc| scene.state.versions().get(alloc.job_index).is_some_and(|it| !it.is_stand_in());
        for alloc in scene.state.allocs().values().filter(|alloc| scene.has_agent(alloc.node) && is_described(alloc)) {
            let group = scene.state.group_of(alloc).filter(|_| scene.processes(alloc.node, alloc.id) > 0);
            let wanted: BTreeSet<_> = group.into_iter().flat_map(Group::declared_services).map(|it| it.key).collect();
            let listed = alloc.services.iter().filter(|_| !alloc.has_ended()).map(|it| &it.instance);
            ensure!(listed.clone().map(|it| &it.key).eq(&wanted), "{} lists {:?}", alloc.id, alloc.services);
            for instance in listed {
                ensure!(instance.health == Some(CheckStatus::Passing), "{} answers, and has {instance:?}", alloc.id);
                ensure!(instance.tags.is_empty() != alloc.is_canary, "{} has the tags {:?}", alloc.id, instance.tags);
            }
        }
        Ok(())
    }
}

//! A node's story: each thing that closes it to work, and what has lately happened to it.

use std::{collections::BTreeMap, sync::Arc};

use drayman_events::{Departure, Event, Index, NodeId, Relief};
use drayman_state::{DrainEnding, DrainWait, Liveness, Node, Pressure};

use super::{
    Mention,
    inquiry::{Found, Inquiry},
};
use crate::{
    Realm, Subject,
    sentence::job_called,
    words::{counted, listed, quoted},
};

const MILESTONES: &[&str] = &[
    "NodeJoined",
    "NodeLeft",
    "NodeDown",
    "NodeDisconnected",
    "NodeUp",
    "NodeVerdictLifted",
    "NodeRemoved",
    "NodeReadmitted",
    "NodePurged",
    "NodeEligibilityChanged",
    "NodeHealthChanged",
    "NodeDrainStarted",
    "NodeDrainCompleted",
    "NodeDrainCanceled",
    "NodeDrainAbandoned",
    "NodePressureStarted",
    "NodePressureEnded",
];
const MOST_MILESTONES: usize = 8;
const MOST_CASUALTIES: usize = 4;
const SHOWN: usize = 5;

impl Inquiry<'_> {
    pub fn explain_node(&mut self, id: NodeId) -> Found<Option<String>> {
        let (subject, name, state) = (Subject::Node(id), self.node(id), Arc::clone(&self.state));
        let milestones = self.recent(&subject, MILESTONES, self.at, MOST_MILESTONES + 1)?;
        let casualties =
            self.recent(&subject, &["AllocEvicted", "AllocPreempted", "AllocLost"], self.at, MOST_CASUALTIES + 1)?;
        milestones
            .iter()
            .take(MOST_MILESTONES)
            .chain(casualties.iter().take(MOST_CASUALTIES))
            .for_each(|it| self.cite(it));
        if milestones.len() > MOST_MILESTONES || casualties.len() > MOST_CASUALTIES {
            self.note(format!("These are the latest events. `drayman audit --node {name}` lists the earlier ones."));
        }
        if let Some(eviction) = casualties.iter().find(|logged| matches!(logged.event, Event::AllocEvicted(_))) {
            self.cite_with_causes(eviction)?;
        }

        let Some(node) = state.nodes().get(id) else {
            let Some(purged) = self.last(&subject, &["NodePurged"], self.at)? else { return Ok(None) };
            let what = self.befell(&purged)?.unwrap_or_default();
            return Ok(Some(format!("Node {name} is forgotten: it {what}.")));
        };
        let conditions = self.conditions(node)?;
        self.find_work(node)?;
        if let Some((brake, engaged)) = state.cluster().brake {
            self.cite_index(engaged.index)?;
            let (silent, nodes) = (brake.silent, brake.nodes);
            self.note(format!("It may be silent: {silent} of {nodes} nodes are, so none is marked down for now."));
        }
        Ok(Some(match conditions.split_first() {
            None => format!("Node {name} is ready, and takes new work."),
            Some((first, others)) => {
                others.iter().fold(format!("Node {name} {first}."), |text, other| format!("{text} It {other}."))
            }
        }))
    }

    /// Each follows the node's name, and the gravest is first.
    fn conditions(&mut self, node: &Node) -> Found<Vec<String>> {
        let mut conditions = Vec::new();
        if let Some(removal) = &node.removal {
            self.cite_index(removal.at.index)?;
            let (by, reason) = (self.who(&removal.by), quoted(&removal.reason));
            conditions.push(format!("was removed by {by}{reason}, and stays out until it is readmitted"));
        }
        if let Some(departure) = node.departure {
            self.told(node.id, "NodeLeft")?;
            let drained = node.last_drain.as_ref().is_some_and(|past| {
                past.ending == DrainEnding::Completed && past.ended.index.next() == node.liveness_changed.index
            });
            conditions.push(match departure {
                Departure::Shutdown if drained => "has left: its agent drained it and shut down gracefully".to_owned(),
                _ => format!("has left: {departure}"),
            });
        }
        match &node.liveness {
            Liveness::Ready => {}
            Liveness::Down { held: true, .. } => {
                let verdict = self.told(node.id, "NodeDown")?.unwrap_or_else(|| "was declared down".to_owned());
                conditions.push(format!("{verdict}, and stays so until that verdict is lifted"));
            }
            Liveness::Down { reason, .. } => {
                self.told(node.id, "NodeDown")?;
                conditions.push(format!("is down: {reason}"));
            }
            Liveness::Disconnected { reason, .. } => {
                self.told(node.id, "NodeDisconnected")?;
                conditions.push(format!("is out of reach, and is waited for as its work asks: {reason}"));
            }
        }
        if node.drain.is_some() {
            conditions.push(match self.told(node.id, "NodeDrainStarted")? {
                Some(_) if node.removal.is_some() => "is still draining".to_owned(),
                Some(why) => format!("is draining, because it {why}"),
                None => "is draining".to_owned(),
            });
        } else if !node.eligible {
            conditions.push(self.ineligibility(node)?);
        }
        if let Some(problem) = &node.health_problem {
            self.cite_index(node.health_changed.index)?;
            conditions.push(format!("takes no new work, because its health command fails: {problem}"));
        }
        for pressure in node.pressure.values() {
            conditions.push(self.pressure(pressure)?);
        }
        Ok(conditions)
    }

    /// The node's last event of that type, as what befell it.
    fn told(&mut self, node: NodeId, kind: &'static str) -> Found<Option<String>> {
        self.last(&Subject::Node(node), &[kind], self.at)?.map_or(Ok(None), |logged| self.befell(&logged))
    }

    fn ineligibility(&mut self, node: &Node) -> Found<String> {
        let marked = self.cite_index(node.eligibility_changed.index)?;
        let is_since = |index: Index| index > node.eligibility_changed.index;
        if let Some(past) = node.last_drain.as_ref().filter(|past| is_since(past.drain.started.index))
            && let Some(why) = self.told(node.id, "NodeDrainStarted")?
        {
            self.cite_index(past.ended.index)?;
            let ending = match past.ending {
                DrainEnding::Completed => "is complete",
                DrainEnding::Canceled => "was canceled",
                DrainEnding::Abandoned => "was abandoned",
            };
            return Ok(format!("is ineligible for new work, because it {why}; that drain {ending}"));
        }
        let by = marked.map(|logged| format!(", because {} made it so", self.who(&logged.actor)));
        Ok(format!("is ineligible for new work{}", by.unwrap_or_default()))
    }

    fn pressure(&mut self, Pressure { breach, started, relief }: &Pressure) -> Found<String> {
        self.cite_index(started.index)?;
        let mut text =
            format!("is under {} pressure, and takes no new work: {}", breach.signal.resource(), breach.explain());
        if let Some((relief, at)) = relief {
            self.cite_index(at.index)?;
            text += match relief {
                Relief::Enough { .. } => "; it has since freed enough, and reopens once that has lasted",
                Relief::TooLittle { .. } => "; clean-up freed too little",
                Relief::OutOfReach { .. } => "; clean-up freed too little, and so would evicting all that may go",
                Relief::Unmeasured { .. } => "; it could not measure what clean-up freed",
            };
        }
        Ok(text)
    }

    /// What it runs, or what its drain waits for.
    fn find_work(&mut self, node: &Node) -> Found<()> {
        let (state, about) = (Arc::clone(&self.state), Mention::from(&Subject::Node(node.id)));
        let mut by_wait = BTreeMap::<_, Vec<_>>::new();
        let mut waits = state.drain_waits(node.id, state.cluster().time);
        waits.retain(|(alloc, _)| self.may_tell(Realm::Jobs(&alloc.job.namespace)));
        for (alloc, wait) in &waits {
            by_wait.entry(awaited(*wait)).or_default().push(format!(
                "{} of {}",
                alloc.id.short(),
                job_called(&alloc.job)
            ));
        }
        for (wait, allocs) in by_wait {
            self.find(about.clone(), format!("The drain waits for {}: {wait}.", listed(&allocs, SHOWN)));
        }
        if let Some((alloc, _)) = waits.iter().find(|(_, wait)| *wait == DrainWait::Room) {
            self.explain_waiting(&alloc.job, Some(&alloc.group))?;
        }
        let held = state.live_allocs_on(node.id).filter(|alloc| self.may_tell(Realm::Jobs(&alloc.job.namespace)));
        let mut jobs: Vec<_> = held.map(|alloc| job_called(&alloc.job)).collect();
        if waits.is_empty() && !jobs.is_empty() {
            let count = counted(jobs.len(), "allocation");
            jobs.sort();
            jobs.dedup();
            let verb = if node.is_ready() { "holds" } else { "has not reported the end of" };
            self.find(about, format!("It {verb} {count}, of {}.", listed(&jobs, SHOWN)));
        }
        Ok(())
    }
}

fn awaited(wait: DrainWait) -> String {
    match wait {
        DrainWait::Stopping => "the order to stop is given, but the end is not yet reported".to_owned(),
        DrainWait::Finishing => "batch work may run until the deadline".to_owned(),
        DrainWait::Last => "system jobs go last".to_owned(),
        DrainWait::Replacement(_) => "a replacement has started, but is not yet healthy".to_owned(),
        DrainWait::FailedReplacement(_) => "a replacement has failed, and may not be rescheduled".to_owned(),
        DrainWait::Room => "a replacement fits on no node".to_owned(),
        DrainWait::Pace { unhealthy, max_parallel } => {
            format!(
                "the group has {} not yet healthy, and max_parallel is {max_parallel}",
                counted(unhealthy as usize, "replica")
            )
        }
        DrainWait::Scheduler => "the scheduler has yet to act".to_owned(),
    }
}

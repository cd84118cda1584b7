//! Which jobs are due a look, and why. Any number of reasons for one job make one look.

use std::collections::{BTreeMap, BTreeSet};

use drayman_events::{Index, JobKey, NodeId, Timestamp, Trigger};

#[derive(Debug, Clone)]
pub(crate) struct Due {
    /// The first reason, and its event.
    pub trigger: Trigger,
    pub cause: Index,
    pub reach: Reach,
}

/// Where things have changed for a job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Reach {
    Everywhere,
    Nodes(BTreeSet<NodeId>),
}

impl Reach {
    pub fn node(node: NodeId) -> Self {
        Self::Nodes([node].into())
    }
}

#[derive(Debug, Default)]
pub(crate) struct Agenda {
    due: BTreeMap<JobKey, Due>,
    alarms: BTreeSet<(Timestamp, JobKey)>,
    alarm_of: BTreeMap<JobKey, (Timestamp, Index)>,
}

impl Agenda {
    pub fn add(&mut self, job: &JobKey, due: Due) {
        let Some(earlier) = self.due.get_mut(job) else {
            self.due.insert(job.clone(), due);
            return;
        };
        // Mere room gives way to any other reason, because it alone lets a look be skipped.
        // A deployment follows every event of its job, so it says less than the rest.
        let weight = |trigger| [Trigger::Waiting, Trigger::Deployment].iter().take_while(|it| **it != trigger).count();
        if weight(earlier.trigger) < weight(due.trigger) {
            (earlier.trigger, earlier.cause) = (due.trigger, due.cause);
        }
        match (&mut earlier.reach, due.reach) {
            (Reach::Nodes(nodes), Reach::Nodes(more)) => nodes.extend(more),
            (reach, _) => *reach = Reach::Everywhere,
        }
    }

    /// Keeps the earlier of this and the job's present alarm.
    pub fn set_alarm(&mut self, job: &JobKey, at: Timestamp, cause: Index) {
        if let Some((earlier, _)) = self.alarm_of.get(job) {
            if *earlier <= at {
                return;
            }
            self.alarms.remove(&(*earlier, job.clone()));
        }
        self.alarm_of.insert(job.clone(), (at, cause));
        self.alarms.insert((at, job.clone()));
    }

    pub fn next_alarm(&self) -> Option<Timestamp> {
        self.alarms.first().map(|(at, _)| *at)
    }

    pub fn take_due(&mut self, now: Timestamp) -> Vec<(JobKey, Due)> {
        while self.next_alarm().is_some_and(|at| at <= now)
            && let Some((_, job)) = self.alarms.pop_first()
            && let Some((_, cause)) = self.alarm_of.remove(&job)
        {
            self.add(&job, Due { trigger: Trigger::AllocChanged, cause, reach: Reach::Everywhere });
        }
        std::mem::take(&mut self.due).into_iter().collect()
    }
}

//! What an allocation offers in the service catalogue.
//!
//! The shell fills a service in and checks it, for as long as it has an [`Opening`]. The core withdraws it as soon as a
//! task behind it is to stop, and holds that task's signal back until the cluster has recorded the withdrawal.

use std::{collections::BTreeMap, sync::Arc};

use drayman_events::{
    AllocId, Command, Damper, Ending, Rate, RestartCause, Span, TaskName,
    catalogue::{Declared, Instance, MAX_INSTANCES_BYTES},
    codec,
    job::CheckStatus,
};
use drayman_state::{Alloc, Node};
use serde::{Deserialize, Serialize};

use super::{AllocRecord, Assignment, Core, Now, RunId, Steady, alloc::Step, damping, record::StopStage};

/// The longest that a stop waits for its withdrawal to be recorded.
const PATIENCE: Span = Span::from_secs(5);
/// The rest of a report is left for the instances that say they are too large.
const MOST_BYTES: usize = MAX_INSTANCES_BYTES / 2;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Offers {
    is_canary: bool,
    /// By key. They are stored so that a new agent starts from what the checks said last.
    instances: BTreeMap<String, Instance>,
    /// The number of the last report of them.
    report: u64,
    /// They have changed since. A check that flaps during an outage must not fill the outbox, so that waits.
    is_untold: bool,
    /// When one was withdrawn, until that is recorded.
    withdrawn: Option<Steady>,
    /// Newer results for some of the instances, none of them bad news, which wait for their turn.
    held: BTreeMap<String, Instance>,
    recoveries: Damper,
}

/// One service, while the same runs stand behind it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tenure {
    pub alloc: AllocId,
    pub key: String,
    pub runs: Vec<RunId>,
}

/// What a service that may be offered is filled in from.
#[derive(Debug, Clone)]
pub struct Opening {
    pub assignment: Arc<Assignment>,
    pub node: Arc<Node>,
    pub is_canary: bool,
}

impl Opening {
    /// Cheap, and may be false for two that are equal.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.assignment, &other.assignment)
            && Arc::ptr_eq(&self.node, &other.node)
            && self.is_canary == other.is_canary
    }
}

impl Offers {
    pub fn is_blank(&self) -> bool {
        *self == Self::default()
    }

    pub fn held_until(&self) -> Option<Steady> {
        (!self.held.is_empty()).then(|| damping::due(self.recoveries, Rate::QUICK))
    }

    fn latest(&self, key: &str) -> Option<&Instance> {
        self.held.get(key).or_else(|| self.instances.get(key))
    }

    /// For a log that has not heard the last report.
    pub fn repeat(&mut self) {
        self.is_untold = self.report > 0;
    }
}

/// A fall in health, a check's first result and a new definition cannot recur by themselves, so they never wait.
fn is_urgent(told: &Instance, new: &Instance) -> bool {
    let silent_checks = |instance: &Instance| instance.checks.iter().filter(|check| check.status.is_none()).count();
    let gravity = |instance: &Instance| match instance.health {
        None => 0,
        Some(CheckStatus::Passing) => 1,
        Some(CheckStatus::Warning) => 2,
        Some(CheckStatus::Critical) => 3,
    };
    gravity(new) > gravity(told) || silent_checks(new) < silent_checks(told) || !told.is_defined_like(new)
}

impl AllocRecord {
    /// The runs behind a service. `None` unless each of its tasks is up or has done its work, and one is up.
    fn tenure(&self, alloc: AllocId, declared: &Declared<'_>) -> Option<Tenure> {
        let mut runs = Vec::new();
        for spec in declared.providers() {
            let task = self.tasks.get(&spec.name)?;
            if task.is_up() {
                runs.push(RunId { alloc, task: spec.name.clone(), number: task.runs });
            } else if task.ending() != Some(Ending::Succeeded) {
                return None;
            }
        }
        (!runs.is_empty()).then(|| Tenure { alloc, key: declared.key.clone(), runs })
    }

    fn tenures(&self, alloc: AllocId) -> impl Iterator<Item = Tenure> {
        self.assignment.group.declared_services().filter_map(move |declared| self.tenure(alloc, &declared))
    }

    /// No task is signalled before this. An eviction leaves a task its `kill_timeout` rather than waiting.
    pub(super) fn withdrawal_ends(&self, kill_timeout: Span) -> Steady {
        let ends = self.offers.withdrawn.map(|since| since + PATIENCE).unwrap_or_default();
        self.evict_by.map_or(ends, |deadline| ends.min(deadline - kill_timeout))
    }
}

impl Step<'_> {
    /// Withdraws what no longer has its tasks, and reports what has changed.
    pub(super) fn review_offers(&mut self) {
        let record = &mut *self.record;
        let before = record.offers.instances.len();
        if before > 0 && self.context.changed.contains(&self.id) {
            let held: Vec<_> = record.tenures(self.id).map(|tenure| tenure.key).collect();
            record.offers.instances.retain(|key, _| held.contains(key));
            record.offers.held.retain(|key, _| held.contains(key));
        }
        let offers = &mut record.offers;
        if !offers.held.is_empty() && offers.recoveries.take(Rate::QUICK, self.now.steady.into()) {
            offers.instances.append(&mut offers.held);
            offers.is_untold = true;
            self.context.changed.insert(self.id);
        }
        if offers.instances.len() < before {
            offers.withdrawn.get_or_insert(self.now.steady);
        } else if !offers.is_untold || offers.report > self.context.outbox.acknowledged() {
            return;
        }
        let instances = offers.instances.values().cloned().collect();
        let report = Command::ReportServices { alloc: self.id, at: self.now.wall, instances };
        (offers.report, offers.is_untold) = (self.context.outbox.put(report), false);
        self.context.changed.insert(self.id);
    }
}

impl Core {
    /// The services that may be offered now.
    pub fn openings(&self) -> BTreeMap<Tenure, Opening> {
        let each = self.records.iter().flat_map(|(id, record)| record.tenures(*id).map(move |tenure| (tenure, record)));
        each.map(|(tenure, record)| {
            let (assignment, node) = (record.assignment.clone(), self.node.clone());
            (tenure, Opening { assignment, node, is_canary: record.offers.is_canary })
        })
        .collect()
    }

    pub fn offered(&self, tenure: &Tenure) -> Option<&Instance> {
        self.records.get(&tenure.alloc)?.offers.latest(&tenure.key)
    }

    /// Has no effect once the tenure is over.
    pub fn offer(&mut self, tenure: &Tenure, mut instance: Instance) {
        let is_held = |record: &&mut AllocRecord| record.tenures(tenure.alloc).any(|held| held == *tenure);
        let Some(AllocRecord { offers, .. }) = self.records.get_mut(&tenure.alloc).filter(is_held) else { return };
        let others = offers.instances.keys().filter(|key| **key != tenure.key).filter_map(|key| offers.latest(key));
        if others.chain([&instance]).map(codec::encoded_len).sum::<usize>() > MOST_BYTES {
            let problem = Some(format!("its allocation's services take more than {} KiB", MOST_BYTES >> 10));
            let (tags, meta, checks) = Default::default();
            instance = Instance { tags, meta, checks, problem, health: Some(CheckStatus::Critical), ..instance };
        }
        if offers.latest(&tenure.key) == Some(&instance) {
            return;
        }
        offers.held.remove(&tenure.key);
        match offers.instances.get(&tenure.key) {
            Some(told) if *told == instance => {}
            Some(told) if !is_urgent(told, &instance) => _ = offers.held.insert(tenure.key.clone(), instance),
            Some(_) | None => {
                offers.instances.insert(tenure.key.clone(), instance);
                offers.is_untold = true;
            }
        }
        self.context.changed.insert(tenure.alloc);
    }

    /// Carries out `check_restart`: on the service's own task, or else on its whole group.
    pub fn restart_for_check(&mut self, tenure: &Tenure, check: String, now: Now) {
        let Some(record) = self.records.get(&tenure.alloc) else { return };
        let is_held = |declared: &Declared<'_>| record.tenure(tenure.alloc, declared).as_ref() == Some(tenure);
        let held = record.assignment.group.declared_services().find(is_held);
        let tasks: Vec<TaskName> = match held.map(|declared| declared.service.task.clone()) {
            None => return,
            Some(Some(task)) => vec![task],
            Some(None) => record.tasks.keys().cloned().collect(),
        };
        self.restart_tasks(tenure.alloc, &tasks, RestartCause::Check(check), now);
    }

    pub(super) fn follow_canary(&mut self, alloc: &Alloc) {
        if let Some(record) = self.records.get_mut(&alloc.id).filter(|it| it.offers.is_canary != alloc.is_canary) {
            record.offers.is_canary = alloc.is_canary;
            self.context.changed.insert(alloc.id);
        }
    }

    /// A `shutdown_delay` begins when its withdrawal is recorded, or when that is no longer waited for.
    pub(super) fn settle_withdrawals(&mut self, now: Steady) {
        let is_cut_off = self.contact.lost_at().is_some_and(|lost| lost <= now);
        for (id, AllocRecord { offers, tasks, evict_by, .. }) in &mut self.records {
            let is_over = is_cut_off || offers.report <= self.context.outbox.acknowledged();
            let Some(since) = offers.withdrawn.take_if(|since| is_over || *since + PATIENCE <= now) else { continue };
            for task in tasks.values_mut().filter(|_| evict_by.is_none()) {
                if let Some(StopStage::Delaying { until }) = &mut task.stop {
                    *until = *until + now.since(since).min(PATIENCE);
                }
            }
            self.context.changed.insert(*id);
        }
    }
}

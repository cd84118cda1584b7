//! What is known of a job beside its versions, which never change: which of them are stable, and how it was scaled.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use drayman_events::{EvalId, Event, GroupName, Index, JobKey, Logged, ScalingRemark};
use serde::{Deserialize, Serialize};

use crate::{JobVersion, Stamp, State};

/// For each group, as in Nomad.
const KEPT_SCALINGS: usize = 20;

/// It ends with a purge, so it is kept under the job's `create_index`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    pub job: JobKey,
    pub create_index: Index,
    /// By `job_index`.
    pub stable: BTreeSet<Index>,
    /// Newest first.
    pub scalings: BTreeMap<GroupName, Vec<Scaled>>,
    pub modified: Index,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scaled {
    pub count: Option<u32>,
    pub previous: u32,
    pub remark: Arc<ScalingRemark>,
    pub eval: Option<EvalId>,
    pub at: Stamp,
}

impl State {
    /// `job` is any version.
    pub fn ledger(&self, job: &JobVersion) -> Option<&Arc<Ledger>> {
        self.ledgers.get(job.create_index)
    }

    /// The last event that made this version, or changed its job's ledger.
    pub fn last_amended(&self, job: &JobVersion) -> Index {
        self.ledger(job).map_or(job.job_index, |ledger| ledger.modified.max(job.job_index))
    }

    pub fn is_stable(&self, version: &JobVersion) -> bool {
        self.ledger(version).is_some_and(|ledger| ledger.stable.contains(&version.job_index))
    }

    /// The newest stable version of the job that `job` is a version of, other than a stopped one.
    pub fn last_stable(&self, job: &JobVersion) -> Option<&Arc<JobVersion>> {
        let mut stable = self.ledger(job)?.stable.iter().rev().filter_map(|job_index| self.versions.get(*job_index));
        stable.find(|version| version.stopped.is_none())
    }

    pub(crate) fn evolve_ledger(&mut self, logged: &Logged, at: Stamp) {
        let Some(key) = logged.event.about().job.map(|(namespace, id)| JobKey::new(namespace, id)) else { return };
        let Some(job) = self.job(&key).cloned() else { return };
        if self.ledger(&job).is_none() {
            let (create_index, (stable, scalings)) = (job.create_index, Default::default());
            self.ledgers.insert(
                create_index,
                Ledger { job: key, create_index, stable, scalings, modified: at.index },
                at.index,
            );
        }
        let Some(ledger) = self.ledgers.edit(job.create_index, at.index) else { return };
        ledger.modified = at.index;
        match &logged.event {
            Event::JobStabilitySet(it) if it.stable => _ = ledger.stable.insert(it.job_index),
            Event::JobStabilitySet(it) => _ = ledger.stable.remove(&it.job_index),
            Event::JobScaled(it) => {
                ledger.scalings.retain(|group, _| job.spec.group(group).is_some());
                let (scalings, remark) = (ledger.scalings.entry(it.group.clone()).or_default(), it.remark.0.clone());
                scalings.insert(0, Scaled { count: it.count, previous: it.previous, remark, eval: it.eval, at });
                scalings.truncate(KEPT_SCALINGS);
            }
            _ => {}
        }
    }

    /// Call before a version is forgotten.
    pub(crate) fn strike_from_ledger(&mut self, job_index: Index, at: Stamp) {
        let stable = self.versions.get(job_index).filter(|version| self.is_stable(version));
        let Some(create_index) = stable.map(|version| version.create_index) else { return };
        self.ledgers.edit(create_index, at.index).into_iter().for_each(|ledger| _ = ledger.stable.remove(&job_index));
    }

    pub(crate) fn close_ledger(&mut self, key: &JobKey, at: Stamp) {
        if let Some(create_index) = self.job(key).map(|job| job.create_index) {
            self.ledgers.remove(create_index, at.index);
        }
    }
}

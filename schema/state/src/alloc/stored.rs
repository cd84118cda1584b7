//! An allocation as snapshots, slices and checkpoints hold it, whatever its layout in memory.

use std::{borrow::Cow, sync::Arc};

use drayman_events::{
    AllocId, AssignedPort, EvalId, Eviction, GroupName, Index, JobKey, NodeId, Preemptor, Resources, Timestamp,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use thin_vec::ThinVec;

use super::{Alloc, Commission, FollowUp, Fortunes, Phase, Stop, Verdict};
use crate::{Probation, Registration, Stamp, Tasks};

/// Checkpoints and the gateway's index hold it in bincode, so no field may be skipped.
#[derive(Serialize, Deserialize)]
#[serde(rename = "Alloc")]
struct Stored<'a> {
    id: AllocId,
    node: NodeId,
    job: Cow<'a, JobKey>,
    job_index: Index,
    group: Cow<'a, GroupName>,
    slot: u32,
    eval: EvalId,
    resources: Resources,
    ports: Cow<'a, [AssignedPort]>,
    replaces: Option<AllocId>,
    replaced_by: Option<AllocId>,
    #[serde(default)]
    earlier_disks: Cow<'a, [AllocId]>,
    #[serde(default)]
    is_canary: bool,
    #[serde(default)]
    probation: Option<Probation>,
    reschedules: Cow<'a, [Timestamp]>,
    stop: Option<Stop>,
    eviction: Option<(Box<Eviction>, Stamp)>,
    evicted_forerunners: u32,
    #[serde(default)]
    preempted_by: Option<Box<Preemptor>>,
    #[serde(default)]
    moved: Option<Index>,
    phase: Phase,
    verdict: Option<Verdict>,
    vacated: Option<Stamp>,
    follow_up: Option<FollowUp>,
    tasks: Cow<'a, Tasks>,
    #[serde(default)]
    services: Cow<'a, [Arc<Registration>]>,
    created: Stamp,
    modified: Stamp,
}

impl Serialize for Alloc {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let stored = Stored {
            id: self.id,
            node: self.node,
            job: Cow::Borrowed(&self.job),
            job_index: self.job_index,
            group: Cow::Borrowed(&self.group),
            slot: self.slot,
            eval: self.eval,
            resources: self.resources,
            ports: Cow::Borrowed(&self.ports),
            replaces: self.replaces,
            replaced_by: self.replaced_by,
            earlier_disks: Cow::Borrowed(&self.earlier_disks),
            is_canary: self.is_canary,
            probation: self.probation,
            reschedules: Cow::Borrowed(&self.reschedules),
            stop: self.stop,
            eviction: self.eviction.clone(),
            evicted_forerunners: self.evicted_forerunners,
            preempted_by: self.preempted_by.clone(),
            moved: self.moved,
            phase: self.phase,
            verdict: self.verdict,
            vacated: self.vacated,
            follow_up: self.follow_up,
            tasks: Cow::Borrowed(&self.tasks),
            services: Cow::Borrowed(&self.services),
            created: self.created,
            modified: self.modified,
        };
        stored.serialize(out)
    }
}

impl<'de> Deserialize<'de> for Alloc {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let stored = Stored::deserialize(input)?;
        let (job, group) = (stored.job.into_owned(), stored.group.into_owned());
        let fortunes = Fortunes {
            commission: Commission { job, group, resources: stored.resources }.into(),
            eval: stored.eval,
            replaces: stored.replaces,
            replaced_by: stored.replaced_by,
            earlier_disks: stored.earlier_disks.into_owned(),
            reschedules: stored.reschedules.into_owned(),
            stop: stored.stop,
            eviction: stored.eviction,
            evicted_forerunners: stored.evicted_forerunners,
            preempted_by: stored.preempted_by,
            moved: stored.moved,
            verdict: stored.verdict,
            vacated: stored.vacated,
            follow_up: stored.follow_up,
        };
        Ok(Self {
            id: stored.id,
            node: stored.node,
            job_index: stored.job_index,
            slot: stored.slot,
            ports: ThinVec::from(&*stored.ports),
            is_canary: stored.is_canary,
            probation: stored.probation,
            phase: stored.phase,
            tasks: stored.tasks.into_owned(),
            services: ThinVec::from(&*stored.services),
            created: stored.created,
            modified: stored.modified,
            fortunes: fortunes.into(),
        })
    }
}

//! Brings a log that has gone backwards up to date with what a node has done. Only what the log lacks is recorded.
//!
//! A node says what runs, never what should: the jobs in the log stay as they are, and a job that a node makes known
//! is a stand-in, which is placed nowhere.

use std::collections::BTreeSet;

use drayman_events::{
    AllocId, AssignedPort, Document, Ending, EvalId, Event, GroupName, Index, Job, JobKey, Span, StopReason,
    TaskChange, Timestamp, Trigger,
    event::{AllocPlaced, JobRegistered},
    job::{Group, MAX_JOB_BYTES},
    recount::{AllocAccount, BatchSlot, PastWork, TaskAccount},
};

use super::{Decision, Refusal, jobs::request_eval, refusal::check_size, reports};
use crate::{Alloc, JobVersion, Node, Phase, Stamp, State};

/// For nodes that joined after the backup. Nothing says how many there are, and they notice at their next heartbeat.
const SHORTEST_WAIT: Span = Span::from_secs(5);
/// For nodes that are gone but not marked down, as while most of the fleet is silent.
const LONGEST_WAIT: Span = Span::from_secs(60);
const CHECK_INTERVAL: Span = Span::from_millis(250);

impl JobVersion {
    /// Whether it only stands for work that nodes run and the log had lost. A submitted job always has a datacenter.
    pub fn is_stand_in(&self) -> bool {
        self.spec.datacenters.is_empty()
    }
}

impl Alloc {
    /// Whether its node made it known. No scheduler placed it in this log, so its evaluation has its own ID.
    pub fn was_recounted(&self) -> bool {
        self.eval == eval_of(self.id)
    }
}

impl State {
    /// Whether the job was last changed before the log was restored.
    pub fn predates_restore(&self, job: &JobVersion) -> bool {
        job.job_index < self.restored_at()
    }

    /// When to look again, if nodes may yet report work that the backup's jobs seem to lack.
    pub fn wait_for_recounts(&self, now: Timestamp) -> Option<Timestamp> {
        let restored = self.cluster().restored?.time;
        if now < restored + SHORTEST_WAIT {
            return Some(restored + SHORTEST_WAIT);
        }
        let is_owed = || self.nodes().values().any(|node| node.recount_owed.is_some() && node.is_ready());
        (now < restored + LONGEST_WAIT && is_owed()).then(|| now + CHECK_INTERVAL)
    }

    pub(crate) fn restored_at(&self) -> Index {
        self.cluster.restored.map_or(Index::ZERO, |restored| restored.index)
    }
}

fn eval_of(alloc: AllocId) -> EvalId {
    alloc.as_u128().into()
}

pub(super) fn alloc(state: &State, node: &Node, account: &AllocAccount, out: &mut Decision) -> Result<(), Refusal> {
    check_size("the allocation's job", &Document::from(account.job.clone()), MAX_JOB_BYTES)?;
    let [group] = &account.job.groups[..] else { return Err(Refusal::AllocState(account.alloc, "needs one group")) };
    if state.allocs.get(account.alloc).is_some() {
        let listed = reports::find(state, node.id, account.alloc)?;
        // An earlier backup had it started again. What has ended is in no slice, so only this answer can stop it.
        if listed.has_ended() && account.ending.is_none() {
            return Err(Refusal::AllocState(listed.id, "has ended"));
        }
        catch_up(listed, account, out);
    } else if account.ending.is_none() {
        let adopted = adopt(state, node, account, group, out)?;
        catch_up(&adopted, account, out);
    }
    Ok(())
}

fn catch_up(alloc: &Alloc, account: &AllocAccount, out: &mut Decision) {
    if alloc.has_ended() {
        return;
    }
    let cause = alloc.created.index;
    for (name, seen) in &account.tasks {
        let known = alloc.tasks.get(name).cloned().unwrap_or_default();
        let (at, change) = match *seen {
            _ if known.ending.is_some() => continue,
            TaskAccount::RunningSince(_) if known.running => continue,
            TaskAccount::RunningSince(at) => (at, TaskChange::Started),
            TaskAccount::Ended(ending) => {
                (out.now, TaskChange::Ended { ending, reason: "it ended before the log was restored".to_owned() })
            }
        };
        let JobKey { namespace, id: job } = alloc.job.clone();
        out.because(cause, Event::for_task((alloc.id, alloc.node, namespace, job), name.clone(), at, change));
    }
    if let Some(ending) = account.ending {
        out.because(cause, of_alloc!(alloc, AllocEnded { at: out.now, ending }));
    }
}

/// Lists an allocation that was placed after the log's end. One that must not go on is listed as stopping.
fn adopt(
    state: &State,
    node: &Node,
    account: &AllocAccount,
    group: &Group,
    out: &mut Decision,
) -> Result<Alloc, Refusal> {
    let key = account.job.key();
    let (job_index, is_current) = version_for(state, account, group, out);
    let rivals = in_slot(state, &account.job, &group.name, account.slot, node);
    let holder = rivals.iter().find(|rival| rival.fills_slot());
    // What the backup had in the slot is older than this one, and what has yet to start has nothing to lose.
    let yields = |holder: &&&Alloc| holder.created.index < state.restored_at() || holder.phase == Phase::Placed;
    let (ports, taken): (Vec<_>, Vec<_>) =
        account.ports.iter().cloned().partition(|assigned| !state.usage(node.id).ports.contains(&assigned.port));
    let stop = if !is_current {
        Some(StopReason::JobChanged)
    } else if account.is_stopping {
        Some(StopReason::NotNeeded)
    } else {
        (!taken.is_empty() || holder.is_some_and(|holder| !yields(&holder))).then_some(StopReason::Replaced)
    };
    let forerunner = holder.or(rivals.iter().max_by_key(|rival| rival.created.index)).filter(|_| stop.is_none());
    let slot = BatchSlot { job: key, job_index, group: group.name.clone(), slot: account.slot };
    let alloc = list(state, node, account.alloc, (slot, group), ports, (stop.is_none(), forerunner.copied()), out)?;
    if let Some(reason) = stop {
        out.because(alloc.created.index, of_alloc!(alloc, AllocStopRequested { reason, skip_shutdown_delay: false }));
    }
    Ok(alloc)
}

/// The version to list an allocation under, and whether that is what it runs.
fn version_for(state: &State, account: &AllocAccount, group: &Group, out: &mut Decision) -> (Index, bool) {
    let key = account.job.key();
    // A job that the backup had purged has been submitted again since.
    let known = state.job(&key).filter(|job| !(job.is_purged() && state.predates_restore(job)));
    if let Some(job) = known {
        let is_current = job.spec.runs_like(&account.job, &group.name);
        if is_current || !job.is_stand_in() || job.stopped.is_some() || job.spec.kind != account.job.kind {
            return (job.job_index, is_current);
        }
    }
    let others = known.iter().flat_map(|job| &job.spec.groups).filter(|other| other.name != group.name);
    let groups = others.chain([group]).cloned().collect();
    let spec = Job { datacenters: Vec::new(), constraints: Vec::new(), groups, ..account.job.clone() }.into();
    let version = known.map_or(0, |job| job.version + 1);
    (out.record(JobRegistered { namespace: key.namespace, job: key.id, version, spec, submission: None }), true)
}

/// The allocations of a slot that have no successor.
fn in_slot<'a>(state: &'a State, job: &Job, group: &GroupName, slot: u32, node: &Node) -> Vec<&'a Alloc> {
    let is_rival = |alloc: &&Alloc| {
        (&alloc.group, alloc.slot, alloc.replaced_by) == (group, slot, None)
            && (!alloc.is_canary || job.kind.runs_on_every_node())
            && (alloc.node == node.id || !job.kind.runs_on_every_node())
    };
    state.present_allocs_of(&job.key()).map(AsRef::as_ref).filter(is_rival).collect()
}

fn list(
    state: &State,
    node: &Node,
    alloc: AllocId,
    (BatchSlot { job, job_index, group: name, slot }, group): (BatchSlot, &Group),
    ports: Vec<AssignedPort>,
    (is_wanted, forerunner): (bool, Option<&Alloc>),
    out: &mut Decision,
) -> Result<Alloc, Refusal> {
    let eval = eval_of(alloc);
    // gc may have taken an earlier listing of it, and left that evaluation.
    let is_left = state.evals.get(eval).is_some_and(|left| left.job == job);
    let requested = if is_left { (eval.as_u128() ^ u128::from(out.last.0)).into() } else { eval };
    request_eval(state, job.clone(), requested, Trigger::NodeChanged, Some(state.restored_at()), out)?;
    // Otherwise a rollout could succeed, and its version count as stable, on work that nobody has judged.
    let deployment =
        state.active_deployment(&job).filter(|it| it.job_index == job_index && it.groups.contains_key(&name));
    let deployment = deployment.filter(|_| is_wanted).map(|it| it.id);
    let (JobKey { namespace, id: job }, node, resources) = (job, node.id, group.resources());
    let replaces = forerunner.map(|forerunner| forerunner.id);
    let placed = AllocPlaced {
        alloc,
        node,
        namespace,
        job,
        job_index,
        group: name,
        slot,
        eval,
        resources,
        ports,
        replaces,
        deployment,
        is_canary: false,
    };
    let at = Stamp { index: out.because(out.last, placed.clone()), time: out.now };
    Ok(Alloc::placed(&placed, at, [None; 2], Vec::new()))
}

/// Keeps the scheduler from running again what has been run. Work that it would not run anyway is passed over.
pub(super) fn past_work(state: &State, node: &Node, work: &[PastWork], out: &mut Decision) -> Result<(), Refusal> {
    let (mut slots, mut allocs) = (BTreeSet::new(), BTreeSet::new());
    for PastWork { alloc, slot, at, ending } in work {
        let job = state.job(&slot.job).filter(|job| job.job_index == slot.job_index);
        let job = job.filter(|job| job.spec.kind.runs_to_completion() && !job.is_stand_in());
        let Some((job, group)) = job.and_then(|job| Some((job, job.spec.group(&slot.group)?))) else { continue };
        let is_known = state.allocs.get(*alloc).is_some() || state.evals.get(eval_of(*alloc)).is_some();
        if is_known || state.has_finished(job, &slot.group, slot.slot, Some(node.id)) {
            continue;
        }
        let rivals = in_slot(state, &job.spec, &slot.group, slot.slot, node);
        let is_outdone = *ending != Ending::Succeeded && rivals.iter().any(|rival| !rival.has_ended());
        if !is_outdone && slots.insert((&slot.job, &slot.group, slot.slot)) && allocs.insert(alloc) {
            let forerunner =
                rivals.into_iter().filter(|rival| rival.has_ended()).max_by_key(|rival| rival.created.index);
            end(
                &list(state, node, *alloc, (slot.clone(), group), Vec::new(), (false, forerunner), out)?,
                *at,
                *ending,
                out,
            );
        }
    }
    Ok(())
}

fn end(alloc: &Alloc, at: Timestamp, ending: Ending, out: &mut Decision) {
    out.because(alloc.created.index, of_alloc!(alloc, AllocEnded { at, ending }));
}

/// Word that was meant for an earlier restore says nothing of what this log has been told.
pub(super) fn finish(node: &Node, owed_since: Timestamp, out: &mut Decision) -> Result<(), Refusal> {
    if let Some(owed) = node.recount_owed.filter(|owed| owed.time == owed_since) {
        out.because(owed.index, of_node!(node, NodeRecounted {}));
    }
    Ok(())
}

//! What a sight of a job means for the `job run` that submitted it.

use std::{collections::BTreeMap, time::Duration};

use drayman_events::{Ending, Timestamp};

use super::watch::Sight;
use crate::client::{
    model::{Alloc, ClientStatus, Deployment, DeploymentStatus, Desired, Job, TaskEvent},
    tables,
};

/// How long new tasks must stay up to count as started.
pub const SETTLING: Duration = Duration::from_secs(1);
/// How long a batch that is under way may have work queued and none running. The scheduler needs a moment to fill
/// the room that an allocation leaves.
const STALL: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy)]
pub struct Goal {
    /// The `JobModifyIndex` of the version that was submitted.
    pub job_index: u64,
    /// Follow a batch or a deployment to its end.
    pub to_end: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Up {
        running: usize,
        succeeded: usize,
    },
    /// The text says why.
    Unplaced(String),
    Failed(Failure),
    AwaitsPromotion,
    RolloutFailed,
    /// Somebody else did this to the job.
    Overtaken(&'static str),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    pub alloc: String,
    pub task: Option<String>,
    pub what: String,
}

/// The outcome stands once it has lasted for `hold`.
#[derive(Debug, PartialEq, Eq)]
pub struct Verdict {
    pub outcome: Outcome,
    pub hold: Duration,
}

/// The deployment, if the outcome depends on it. One that only starts allocations or updates them in place does not
/// hold the command up unless that is asked for.
pub fn followed(sight: &Sight, goal: Goal) -> Option<&Deployment> {
    let deployment = sight.deployment.as_ref()?;
    let is_earlier = |alloc: &&Alloc| alloc.job_version != deployment.job_version;
    let has_successor = |old: &Alloc| {
        let mut new = sight.allocs.iter().filter(|alloc| !is_earlier(alloc));
        sight.is_news(old.modify_index) && new.any(|alloc| alloc.previous_allocation == old.id)
    };
    let is_replaced = |old: &Alloc| (old.is_live() && old.desired_status == Desired::Run) || has_successor(old);
    let replaces = sight.allocs.iter().filter(is_earlier).any(is_replaced)
        || deployment.task_groups.values().any(|group| group.desired_canaries > 0);
    (goal.to_end || replaces).then_some(deployment)
}

/// `None` while it is too early to say.
pub fn judge(sight: &Sight, goal: Goal) -> Option<Verdict> {
    let at_once = |outcome| Some(Verdict { outcome, hold: Duration::ZERO });
    let deployment = followed(sight, goal);
    let job = match &sight.job {
        // It may have changed the job itself, by reverting it.
        _ if deployment.is_some_and(|it| it.status == DeploymentStatus::Failed) => {
            return at_once(Outcome::RolloutFailed);
        }
        None => return at_once(Outcome::Overtaken("purged")),
        Some(job) if job.job_modify_index < goal.job_index => return None,
        Some(job) if job.stop => return at_once(Outcome::Overtaken("stopped")),
        Some(job) if job.job_modify_index > goal.job_index => return at_once(Outcome::Overtaken("changed")),
        Some(job) => job,
    };
    let to_end = goal.to_end;
    if !to_end {
        // Even if it has been restarted or replaced since.
        let mut new = sight.allocs.iter().filter(|alloc| sight.is_news(alloc.create_index));
        if let Some(failure) = new.find_map(|alloc| failure(alloc, job)) {
            return at_once(Outcome::Failed(failure));
        }
    }
    if !sight.is_scheduled() {
        return None;
    }
    let replicas = replicas(sight, job);
    let succeeded = replicas.iter().filter(|alloc| alloc.ending == Some(Ending::Succeeded)).count();
    let running = replicas.iter().filter(|alloc| alloc.is_live()).count();
    let unplaced = Some(tables::waiting(&sight.evals)).filter(|why| !why.is_empty());
    match deployment.filter(|deployment| deployment.is_active()) {
        Some(deployment) if deployment.awaits_operator() && !to_end => return at_once(Outcome::AwaitsPromotion),
        Some(_) if to_end || unplaced.is_none() => return None,
        _ => {}
    }
    let hold = if to_end && job.runs_to_completion() {
        let now_due = |alloc: &Alloc| unplaced.is_some() && alloc.reschedule_at.is_none_or(|at| at <= sight.time);
        if running > 0 || replicas.iter().any(|alloc| will_be_replaced(alloc, job) && !now_due(alloc)) {
            return None;
        }
        let is_unknown = |alloc: &&Alloc| alloc.client_status == ClientStatus::Unknown;
        let may_go_on = (unplaced.is_some() && !replicas.is_empty()) || replicas.iter().any(is_unknown);
        if may_go_on { STALL } else { Duration::ZERO }
    } else {
        if deployment.is_none_or(Deployment::is_active) && replicas.iter().any(|alloc| is_settling(alloc, sight)) {
            SETTLING
        } else {
            Duration::ZERO
        }
    };
    // Work that was lost or evicted and now waits for room is reported as waiting.
    let excused = |alloc: &Alloc| {
        unplaced.is_some() && !job.runs_on_every_node() && (alloc.is_out_of_reach() || alloc.is_evicted())
    };
    let mut ailing = replicas.iter().filter(|alloc| !is_up(alloc, job) && !excused(alloc)).peekable();
    let all_up = ailing.peek().is_none();
    let outcome = match (ailing.find_map(|alloc| failure(alloc, job)), unplaced) {
        (Some(failure), _) if goal.to_end => Outcome::Failed(failure),
        (Some(failure), _) => return at_once(Outcome::Failed(failure)),
        _ if !all_up => return None,
        (None, Some(why)) => Outcome::Unplaced(why),
        (None, None) => Outcome::Up { running, succeeded },
    };
    Some(Verdict { outcome, hold })
}

/// The newest allocation in each of the job's slots.
pub fn replicas<'a>(sight: &'a Sight, job: &Job) -> Vec<&'a Alloc> {
    let belongs = |alloc: &&Alloc| {
        let is_this_version = alloc.job_version == job.version;
        let is_this_job = alloc.create_index > job.create_index;
        match (alloc.ending, alloc.client_status) {
            _ if alloc.is_evicted() => is_this_job && is_this_version,
            // A node that was down beforehand is no part of this run.
            (None, ClientStatus::Lost | ClientStatus::Unknown) if job.runs_on_every_node() => {
                sight.is_news(if job.runs_to_completion() { alloc.modify_index } else { alloc.create_index })
            }
            (None, ClientStatus::Lost) => is_this_job && is_this_version,
            (None, _) => alloc.desired_status == Desired::Run,
            (Some(Ending::Stopped), _) => is_this_job && is_this_version && alloc.desired_status == Desired::Run,
            (Some(_), _) => is_this_job && is_this_version,
        }
    };
    let mut allocs: Vec<_> = sight.allocs.iter().filter(belongs).collect();
    allocs.sort_by_key(|alloc| (alloc.is_live(), alloc.create_index));
    let slot = |alloc: &'a Alloc| (&alloc.name, job.runs_on_every_node().then_some(&alloc.node_id));
    allocs.into_iter().map(|alloc| (slot(alloc), alloc)).collect::<BTreeMap<_, _>>().into_values().collect()
}

fn is_up(alloc: &Alloc, job: &Job) -> bool {
    alloc.ending == Some(Ending::Succeeded)
        || (alloc.client_status == ClientStatus::Running
            && !alloc.is_evicted()
            && !job.is_starting(alloc)
            && !alloc.task_states.values().any(|task| task.failed))
}

/// It may have been placed just before this run, as by `--detach`.
fn is_settling(alloc: &Alloc, sight: &Sight) -> bool {
    let is_recent = |event: &TaskEvent| sight.time.since(Timestamp::from_unix_nanos(event.time)) < SETTLING.into();
    let has_just_changed = alloc.task_states.values().filter_map(|task| task.events.last()).any(is_recent);
    alloc.is_live() && (sight.is_news(alloc.create_index) || has_just_changed)
}

fn will_be_replaced(alloc: &Alloc, job: &Job) -> bool {
    // One that is unknown is replaced at once or else waited for, perhaps without end.
    let is_over = alloc.ending != Some(Ending::Succeeded) && alloc.client_status != ClientStatus::Unknown;
    is_over && !job.runs_on_every_node() && !alloc.reschedule_denied
}

/// The last thing that went wrong with it, if anything has.
fn failure(alloc: &Alloc, job: &Job) -> Option<Failure> {
    let faults = alloc.task_states.iter().filter_map(|(name, task)| {
        // A task that is told to stop is not at fault for how it exits.
        let runs = task.events.split_inclusive(|event| event.kind == "Restarting");
        let before_stop = runs.flat_map(|run| run.iter().take_while(|event| !event.is_stop()));
        let is_fault = |event: &&TaskEvent| event.is_failure() || (event.is_exit() && !job.lets_finish(alloc, name));
        before_stop.filter(is_fault).last().map(|event| (name, event))
    });
    let (task, what) = match (faults.max_by_key(|(_, event)| event.time), alloc.client_status, alloc.ending) {
        _ if alloc.is_evicted() => (None, format!("was {}", alloc.desired_description)),
        (_, ClientStatus::Lost, _) => (None, "was lost, because its node went down".to_owned()),
        (_, ClientStatus::Unknown, _) => (None, "is unknown, because its node is out of reach".to_owned()),
        (Some((name, event)), ..) => (Some(name.clone()), event.phrase().unwrap_or_default()),
        (None, _, Some(Ending::Failed)) => (None, "failed".to_owned()),
        (None, _, Some(Ending::Stopped)) => (None, "was stopped".to_owned()),
        (None, _, Some(Ending::Succeeded) | None) => return None,
    };
    Some(Failure { alloc: alloc.id.clone(), task, what })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::client::model::read;

    /// The job was submitted at index 10, and an allocation with a lower index is from before.
    fn verdict(kind: &str, to_end: bool, allocs: &[Value]) -> Option<(Outcome, Duration)> {
        let sight = Sight {
            job: Some(read(json!({"Type": kind, "CreateIndex": 1, "JobModifyIndex": 1})).unwrap()),
            own_eval: read(json!({"Status": "complete", "CreateIndex": 10})).unwrap(),
            allocs: read(allocs.into()).unwrap(),
            time: Timestamp::from_unix_nanos(i64::MAX),
            evals: Vec::new(),
            deployment: None,
        };
        judge(&sight, Goal { job_index: 1, to_end }).map(|verdict| (verdict.outcome, verdict.hold))
    }

    fn alloc(index: u64, status: &str, ending: Option<&str>, events: &[(&str, i32)]) -> Value {
        let events: Vec<_> = events.iter().map(|(kind, code)| json!({"Type": kind, "ExitCode": code})).collect();
        json!({
            "ID": index.to_string(), "NodeID": index.to_string(), "CreateIndex": index, "ModifyIndex": index,
            "DesiredStatus": "run", "ClientStatus": status, "Ending": ending,
            "TaskStates": {"main": {"State": if ending.is_some() { "dead" } else { status }, "Events": events}},
        })
    }

    const RESTARTED: &[(&str, i32)] = &[("Started", 0), ("Terminated", 1), ("Started", 0)];
    const ONE_RUNNING: Outcome = Outcome::Up { running: 1, succeeded: 0 };

    #[test]
    fn a_crash_counts_even_if_a_restart_hides_it_unless_it_came_before_this_run() {
        let new = verdict("service", false, &[alloc(11, "running", None, RESTARTED)]);
        assert!(matches!(new, Some((Outcome::Failed(_), Duration::ZERO))), "{new:?}");
        assert_eq!(
            verdict("service", false, &[alloc(5, "running", None, RESTARTED)]),
            Some((ONE_RUNNING, Duration::ZERO))
        );
    }

    #[test]
    fn new_tasks_must_settle_and_a_node_that_was_already_down_is_no_failure() {
        assert_eq!(verdict("system", false, &[alloc(11, "pending", None, &[])]), None);
        let allocs = [alloc(5, "lost", None, &[]), alloc(11, "running", None, &[("Started", 0)])];
        assert_eq!(verdict("system", false, &allocs), Some((ONE_RUNNING, SETTLING)));
    }

    #[test]
    fn an_unknown_allocation_is_not_waited_for_unless_another_has_taken_its_place() {
        let unknown = alloc(5, "unknown", None, &[("Started", 0)]);
        for (kind, to_end) in [("service", false), ("batch", true)] {
            let alone = verdict(kind, to_end, std::slice::from_ref(&unknown));
            assert!(matches!(alone, Some((Outcome::Failed(_), _))), "{alone:?}");
        }
        let replaced = [unknown, alloc(6, "running", None, &[("Started", 0)])];
        assert_eq!(verdict("service", false, &replaced), Some((ONE_RUNNING, Duration::ZERO)));
        assert_eq!(verdict("batch", true, &replaced), None);
    }

    #[test]
    fn an_evicted_batch_is_followed_to_its_replacement_and_fails_without_one() {
        for (status, ending) in [("running", None), ("failed", Some("stopped"))] {
            let mut evicted = alloc(11, status, ending, &[("Started", 0), ("Killing", 0)]);
            (evicted["DesiredStatus"], evicted["DesiredDescription"]) = (json!("evict"), json!("evicted for a reason"));
            assert_eq!(verdict("batch", true, std::slice::from_ref(&evicted)), None);
            evicted["RescheduleDenied"] = json!(true);
            let failure = Failure { alloc: "11".into(), task: None, what: "was evicted for a reason".into() };
            assert_eq!(
                verdict("batch", ending.is_some(), &[evicted]),
                Some((Outcome::Failed(failure), Duration::ZERO))
            );
        }
    }

    #[test]
    fn a_batch_that_was_stopped_short_has_not_succeeded() {
        let allocs = [alloc(11, "complete", Some("stopped"), &[("Started", 0), ("Killing", 0), ("Terminated", 0)])];
        assert!(matches!(verdict("batch", false, &allocs), Some((Outcome::Failed(_), _))));
        assert_eq!(verdict("batch", true, &allocs), None, "its replacement is waited for");
    }
}

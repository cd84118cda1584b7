//! What became of an allocation. Each phrase follows its name, or "which".

use drayman_events::{AllocId, Ending, Event, Grounds, Index, NodeId, StopReason, TaskChange, TaskStopCause};
use drayman_state::{Alloc, Phase, Stop, TaskState, Verdict};

use super::inquiry::{Found, Inquiry};
use crate::{
    Subject,
    words::{counted, ended, exited},
};

const TURNS: &[&str] = &[
    "AllocStopRequested",
    "AllocRestartRequested",
    "AllocEvicted",
    "AllocPreempted",
    "AllocLost",
    "AllocUnknown",
    "AllocFound",
    "AllocEnded",
    "AllocRescheduleDelayed",
    "AllocRescheduleDenied",
];
const MOST_TURNS: usize = 8;
const TASK_EVENTS_READ: usize = 32;

impl Inquiry<'_> {
    pub fn fate(&mut self, alloc: &Alloc) -> Found<String> {
        let turns = self.recent(&Subject::Alloc(alloc.id), TURNS, self.at, MOST_TURNS)?;
        turns.iter().for_each(|turn| self.cite(turn));
        let turn = |name| turns.iter().find(|turn| turn.event.name() == name).map(|turn| turn.index);
        let node = self.node(alloc.node);

        let Some(verdict) = alloc.verdict else {
            let mut fate = self.without_verdict(alloc)?;
            if let Some(found) = turn("AllocFound") {
                fate += &format!("; it was given up when {}, but carried on", self.silence(alloc.node, found)?);
                self.cite_return(alloc.node, found)?;
            }
            return Ok(fate);
        };
        let judged = turn(if verdict == Verdict::Lost { "AllocLost" } else { "AllocUnknown" }).unwrap_or(self.base);
        let silence = self.silence(alloc.node, judged)?;
        let mut fate = match verdict {
            Verdict::Lost => format!("was lost when {silence}"),
            Verdict::Unknown(_) => format!("became unknown when {silence}"),
        };
        if let Some(stop) = alloc.stop.filter(|stop| stop.index < judged) {
            fate += &format!("; before that it {}", self.ordered_to_stop(alloc, stop)?);
        }
        if let Phase::Ended { ending, recorded } = alloc.phase {
            self.cite_return(alloc.node, recorded.index)?;
            fate += &match ending {
                Ending::Failed => format!("; {node} later reported that it had failed{}", self.trouble(alloc)?),
                _ => format!("; {node} later reported that it had {}", ended(ending)),
            };
        }
        Ok(fate)
    }

    /// All that is known of one that cannot be recalled.
    pub fn fate_on_record(&mut self, id: AllocId) -> Found<Option<String>> {
        let Some(logged) = self.last(&Subject::Alloc(id), &["AllocEvicted", "AllocPreempted", "AllocLost"], self.at)?
        else {
            return Ok(None);
        };
        self.cite(&logged);
        Ok(match &logged.event {
            Event::AllocEvicted(it) => Some(self.evicted(it.node, it.eviction.grounds, logged.index)?),
            Event::AllocPreempted(it) => Some(self.preempted(it.node, &it.by)),
            Event::AllocLost(it) => Some(format!("was lost when {}", self.silence(it.node, logged.index)?)),
            _ => None,
        })
    }

    fn without_verdict(&mut self, alloc: &Alloc) -> Found<String> {
        let node = self.node(alloc.node);
        Ok(match (alloc.phase, alloc.stop) {
            (Phase::Ended { ending: Ending::Succeeded, .. }, _) => {
                self.cite_tasks(alloc, None, &["TaskExited"], 1)?;
                format!("finished its work on {node}")
            }
            (_, Some(stop)) => self.ordered_to_stop(alloc, stop)?,
            (Phase::Ended { ending: Ending::Failed, .. }, None) => format!("failed on {node}{}", self.trouble(alloc)?),
            (Phase::Ended { ending: Ending::Stopped, recorded }, None) if self.lost_its_stop(alloc, recorded.index) => {
                format!("had stopped on {node}, for a reason that the restored log lacks")
            }
            (Phase::Ended { ending: Ending::Stopped, .. }, None) => {
                self.cite_tasks(alloc, None, &["TaskStopping"], 1)?;
                format!("was stopped by the agent of {node}{}", own_accord(alloc))
            }
            (Phase::Placed | Phase::Running, None) if alloc.is_rebalanced() => {
                format!("runs on {node} until its replacement is healthy, because {}", self.rebalanced(alloc)?)
            }
            (Phase::Placed | Phase::Running, None) if alloc.replaced_by.is_some() => {
                format!(
                    "runs on {node} until its replacement is healthy, because {}",
                    self.expulsion(alloc.node, self.at)?
                )
            }
            (Phase::Placed | Phase::Running, None) => self.live(alloc)?,
        })
    }

    /// Whether a backup has it live, and the restored log has only its end.
    fn lost_its_stop(&self, alloc: &Alloc, ended: Index) -> bool {
        let mut changes = alloc.tasks.values().flat_map(|task| &task.changes);
        self.state.cluster().restored.is_some_and(|restored| (alloc.created.index..ended).contains(&restored.index))
            && !changes.any(|(_, change)| matches!(change, TaskChange::Stopping { .. }))
    }

    fn live(&mut self, alloc: &Alloc) -> Found<String> {
        let node = self.node(alloc.node);
        let trouble = self.trouble(alloc)?;
        self.cite_tasks(alloc, None, &["TaskStarted", "TaskRestarting", "TaskPreparing"], 1)?;
        let latest = |task: &TaskState| task.changes.last().map(|(_, change)| change.clone());
        let idle = alloc.tasks.iter().find(|(_, task)| !task.running && task.ending.is_none());
        Ok(match idle.map(|(name, task)| (name, latest(task))) {
            Some((name, Some(TaskChange::Preparing { message }))) if trouble.is_empty() => {
                format!("is starting on {node}, where task {name} is being prepared ({message})")
            }
            Some(_) if !trouble.is_empty() => format!("is restarting on {node}{trouble}"),
            _ if alloc.phase == Phase::Placed => format!("is placed on {node}, which has yet to report its start"),
            _ if trouble.is_empty() => format!("is running on {node}"),
            _ => format!("is running again on {node}{trouble}"),
        })
    }

    /// Such as `: task main ended with exit code 3, and was restarted 2 times in all`, or nothing.
    fn trouble(&mut self, alloc: &Alloc) -> Found<String> {
        let troubled = alloc.tasks.iter().filter(|(_, task)| match task.ending {
            Some(Ending::Failed) => true,
            _ => task.restarts > 0,
        });
        let worst =
            troubled.max_by_key(|(_, task)| (task.ending == Some(Ending::Failed), !task.running, task.restarts));
        let Some((name, task)) = worst else { return Ok(String::new()) };
        self.cite_tasks(alloc, Some(name), &["TaskExited", "TaskStartFailed", "TaskEnded"], 2)?;
        let latest_first = || task.changes.iter().rev().map(|(_, change)| change);
        let last_run = latest_first().find_map(|change| match change {
            TaskChange::Exited { exit } => Some(exited(exit)),
            TaskChange::StartFailed { error } => Some(format!("could not start ({error})")),
            _ => None,
        });
        let last_word = latest_first().find_map(|change| match change {
            TaskChange::Ended { reason, .. } if !reason.is_empty() => Some(format!("gave up ({reason})")),
            _ => None,
        });
        let mut before_exit = latest_first().skip_while(|change| !matches!(change, TaskChange::Exited { .. })).skip(1);
        let told = match before_exit.next() {
            Some(TaskChange::Stopping { why: drayman_events::TaskStopCause::Restart(cause), .. }) => {
                Some(format!("was told to restart, because {cause}"))
            }
            _ => None,
        };
        let what = told.or(last_run).or(last_word).unwrap_or_else(|| "ended".to_owned());
        let restarts = counted(task.restarts as usize, "restart");
        Ok(match (task.restarts, task.ending) {
            (0, _) => format!(": task {name} {what}"),
            (_, Some(_)) => format!(": task {name} {what}, after {restarts}"),
            (_, None) => format!(": task {name} {what} ({restarts} so far)"),
        })
    }

    fn cite_tasks(&mut self, alloc: &Alloc, task: Option<&str>, types: &[&'static str], most: usize) -> Found<()> {
        let read = if task.is_some() { TASK_EVENTS_READ } else { most };
        let events = self.recent(&Subject::Alloc(alloc.id), types, self.at, read)?;
        let is_its =
            |event: &Event| task.is_none() || event.task_change().is_some_and(|(name, ..)| Some(name.as_str()) == task);
        events.iter().filter(|logged| is_its(&logged.event)).take(most).for_each(|logged| self.cite(logged));
        Ok(())
    }

    fn ordered_to_stop(&mut self, alloc: &Alloc, stop: Stop) -> Found<String> {
        if let Some((eviction, at)) = &alloc.eviction {
            return self.evicted(alloc.node, eviction.grounds, at.index);
        }
        let because = match stop.reason {
            StopReason::Drain => self.expulsion(alloc.node, stop.index)?,
            StopReason::Operator => match self.event(stop.index)? {
                Some(order) => format!("{} asked for that", self.who(&order.actor)),
                None => stop.reason.to_string(),
            },
            StopReason::JobStopped => self.job_turn(alloc, "JobStopped", stop)?,
            StopReason::JobChanged => self.job_turn(alloc, "JobRegistered", stop)?,
            StopReason::NotNeeded => {
                format!("{}, which no longer needs it", self.job_turn(alloc, "JobRegistered", stop)?)
            }
            StopReason::CanaryDropped => self.dropped_canary(alloc)?,
            StopReason::Preempted => match self.cite_index(stop.index)?.map(|logged| logged.event) {
                Some(Event::AllocPreempted(it)) => return Ok(self.preempted(alloc.node, &it.by)),
                _ => stop.reason.to_string(),
            },
            StopReason::Rebalanced => self.rebalanced(alloc)?,
            StopReason::MoveAbandoned => stop.reason.to_string(),
            StopReason::NodeUnsuitable | StopReason::Replaced | StopReason::Evicted => {
                if let Some(order) = self.event(stop.index)?
                    && let Some(cause) = self.cause(&order)?
                {
                    self.cite(&cause);
                }
                stop.reason.to_string()
            }
        };
        let verb = if alloc.has_ended() || alloc.verdict.is_some() { "was stopped" } else { "is being stopped" };
        Ok(format!("{verb} on {}, because {because}", self.node(alloc.node)))
    }

    /// Who stopped or changed its job.
    fn job_turn(&mut self, alloc: &Alloc, kind: &'static str, stop: Stop) -> Found<String> {
        let logged = self.last(&Subject::Job(alloc.job.clone()), &[kind], stop.index)?;
        let verb = if kind == "JobStopped" { "stopped" } else { "changed" };
        self.ran_out |= logged.is_none();
        let Some(logged) = logged else { return Ok(format!("somebody {verb} its job")) };
        self.cite(&logged);
        if let Some(how) = self.amendment(&logged)? {
            return Ok(how);
        }
        Ok(format!("{} {verb} its job", self.who(&logged.actor)))
    }

    fn evicted(&mut self, node: NodeId, grounds: Grounds, at: Index) -> Found<String> {
        if let Some(logged) = self.event(at)? {
            self.cite_with_causes(&logged)?;
        }
        // Nothing is evicted for pressure unless the reading after the clean-up still shows it.
        let cleaning = if grounds == Grounds::EphemeralDisk { "" } else { ", where clean-up freed too little" };
        Ok(format!("was evicted {grounds} on {}{cleaning}", self.node(node)))
    }

    fn cite_return(&mut self, node: NodeId, by: Index) -> Found<()> {
        let latest = self.last(&Subject::Node(node), &["NodeUp", "NodeDown", "NodeDisconnected"], by)?;
        latest.iter().filter(|logged| matches!(logged.event, Event::NodeUp(_))).for_each(|up| self.cite(up));
        Ok(())
    }
}

/// Why an agent stopped it without being told to.
fn own_accord(alloc: &Alloc) -> &'static str {
    let cause = alloc.tasks.values().flat_map(|task| task.changes.iter().rev()).find_map(|(_, change)| match change {
        TaskChange::Stopping { why: TaskStopCause::AgentStopping, .. } => Some(", which was itself stopping"),
        TaskChange::Stopping { why: TaskStopCause::Disconnected, .. } => {
            Some(", which could not reach the cluster for longer than the job allows")
        }
        TaskChange::Stopping { why: TaskStopCause::Forgotten, .. } => Some(", as the cluster had forgotten it"),
        _ => None,
    });
    cause.unwrap_or_default()
}

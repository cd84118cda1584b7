use super::Event;
use crate::{
    AllocId, AssignedPort, DeploymentId, Ending, EvalId, Eviction, Exit, GroupName, Index, JobId, Namespace, NodeId,
    Resources, Signal, Span, StopReason, TaskChange, TaskName, TaskStopCause, Timestamp, intervention::Restarted,
};

// `at` is the time on the node's clock. A report may be recorded much later.
super::fields! {
    { alloc: AllocId, node: NodeId, namespace: Namespace, job: JobId }

    AllocPlaced {
        job_index: Index,
        group: GroupName,
        /// Which of the group's replicas this is.
        slot: u32,
        eval: EvalId,
        /// The deployment that it has to prove itself to.
        deployment: Option<DeploymentId>,
        is_canary: bool,
        resources: Resources,
        ports: Vec<AssignedPort>,
        replaces: Option<AllocId>,
    }

    /// The allocation carries on under a newer version of its job, which would have started the same thing.
    AllocUpdated { job_index: Index, deployment: Option<DeploymentId> }

    /// Intent. The allocation holds its resources until it has ended.
    AllocStopRequested { reason: StopReason, skip_shutdown_delay: bool }

    /// Observation: none of its processes is left.
    AllocEnded { at: Timestamp, ending: Ending }

    /// A verdict about silence: its node, called `name`, is down, so nobody knows whether it runs.
    AllocLost { name: String, group: GroupName, slot: u32 }

    /// A milder verdict: its node is away, and is waited for until then, or without end.
    AllocUnknown { until: Option<Timestamp> }

    /// It fills its slot again. Any verdict is withdrawn, and any replacement is not one after all.
    AllocFound {}

    AllocCollected {}

    /// Its node, called `name`, has begun to stop it in order to protect itself.
    AllocEvicted { name: String, group: GroupName, slot: u32, at: Timestamp, eviction: Eviction }

    /// It failed, and will be replaced at this time.
    AllocRescheduleDelayed { until: Timestamp }

    /// It failed or was cut short, and its job allows no further attempt.
    AllocRescheduleDenied {}

    /// Intent, as are the next two. The node is asked directly, and may refuse.
    AllocRestartRequested { tasks: Restarted }

    /// Without a `task`, for all that run.
    AllocSignalRequested { task: Option<TaskName>, signal: Signal }

    /// The arguments are left out, since they may hold secrets.
    AllocExecRequested { task: TaskName, command: String, action: Option<String> }

    TaskSignalled { task: TaskName, at: Timestamp, signal: Signal }
    TaskStarted { task: TaskName, at: Timestamp }
    TaskStartFailed { task: TaskName, at: Timestamp, error: String }
    TaskExited { task: TaskName, at: Timestamp, exit: Exit }
    TaskRestarting { task: TaskName, at: Timestamp, delay: Span }
    TaskStopping { task: TaskName, at: Timestamp, why: TaskStopCause, delay: Span, kill_timeout: Span }
    TaskEnded { task: TaskName, at: Timestamp, ending: Ending, reason: String }
    TaskPreparing { task: TaskName, at: Timestamp, message: String }
    TaskTemplated { task: TaskName, at: Timestamp, message: String }
}

/// Each kind of [`TaskChange`] has an event of its own, so that people can subscribe to it by name.
macro_rules! task_events {
    ($($event:ident = $change:ident { $($field:ident),* },)*) => {
        impl Event {
            pub fn for_task(
                (alloc, node, namespace, job): (AllocId, NodeId, Namespace, JobId),
                task: TaskName,
                at: Timestamp,
                change: TaskChange,
            ) -> Self {
                match change {
                    $(TaskChange::$change { $($field),* } => {
                        $event { alloc, node, namespace, job, task, at, $($field),* }.into()
                    })*
                }
            }

            pub fn task_change(&self) -> Option<(&TaskName, Timestamp, TaskChange)> {
                match self {
                    $(Self::$event(event) => {
                        Some((&event.task, event.at, TaskChange::$change { $($field: event.$field.clone()),* }))
                    })*
                    _ => None,
                }
            }
        }
    };
}

task_events! {
    TaskSignalled = Signalled { signal },
    TaskStarted = Started {},
    TaskStartFailed = StartFailed { error },
    TaskExited = Exited { exit },
    TaskRestarting = Restarting { delay },
    TaskStopping = Stopping { why, delay, kill_timeout },
    TaskEnded = Ended { ending, reason },
    TaskPreparing = Preparing { message },
    TaskTemplated = Templated { message },
}

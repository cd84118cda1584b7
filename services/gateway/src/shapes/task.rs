use drayman_events::{Ending, Exit, TaskChange, TaskStopCause, Timestamp};
use drayman_state::{Alloc, TaskState};
use serde_json::{Value, json};

use super::{blank, merged};

/// A task that its agent has not reported on is pending.
pub fn state(alloc: &Alloc, name: &str) -> Value {
    let unreported = TaskState::default();
    let task = alloc.tasks.get(name).unwrap_or(&unreported);
    let state = match (task.ending.is_some() || alloc.has_ended(), task.running) {
        (true, _) => "dead",
        (false, true) => "running",
        (false, false) => "pending",
    };
    let evicted = alloc.eviction.is_some() && task.ending == Some(Ending::Stopped);
    json!({
        "State": state,
        "Failed": task.ending == Some(Ending::Failed) || evicted,
        "Paused": "",
        "Restarts": task.restarts,
        "LastRestart": task.restarted_at,
        "StartedAt": task.started_at,
        "FinishedAt": task.ended_at,
        "Events": task.changes.iter().filter_map(|(at, change)| event(*at, change)).collect::<Value>(),
    })
}

fn event(at: Timestamp, change: &TaskChange) -> Option<Value> {
    let (kind, message, more) = match change {
        TaskChange::Started => ("Started", "Task started".to_owned(), Value::Null),
        TaskChange::StartFailed { error } => ("Driver Failure", error.clone(), json!({"DriverError": error})),
        TaskChange::Templated { message } => ("Template", message.clone(), json!({"Message": message})),
        TaskChange::Preparing { message } => ("Driver", message.clone(), json!({"DriverMessage": message})),
        TaskChange::Signalled { signal } => {
            ("Signaling", format!("Task being sent signal {signal}"), json!({"TaskSignal": signal}))
        }
        TaskChange::Exited { exit } => terminated(exit),
        TaskChange::Restarting { delay } => {
            ("Restarting", format!("Task restarting in {delay}"), json!({"StartDelay": delay.as_nanos()}))
        }
        TaskChange::Stopping { why, delay, kill_timeout } => {
            let (kind, cause, sibling) = match why {
                TaskStopCause::Requested => ("Killing", "Stop requested".to_owned(), ""),
                TaskStopCause::AgentStopping => ("Killing", "The agent is stopping".to_owned(), ""),
                TaskStopCause::Disconnected => ("Killing", "Its node was cut off for too long".to_owned(), ""),
                TaskStopCause::Forgotten => ("Killing", "The cluster no longer knows it".to_owned(), ""),
                TaskStopCause::Evicted(grounds) => ("Killing", format!("Evicted {grounds}"), ""),
                TaskStopCause::Restart(cause) => ("Restart Signaled", format!("Restarting because {cause}"), ""),
                TaskStopCause::Failed(reason) => ("Killing", reason.clone(), ""),
                TaskStopCause::LeaderEnded(task) => ("Leader Task Dead", format!("Leader {task:?} has ended"), ""),
                TaskStopCause::MainTasksEnded => ("Main Tasks Dead", "The main tasks have ended".to_owned(), ""),
                TaskStopCause::OutOfTime => ("Killing", "Its node can wait for it no longer".to_owned(), ""),
                TaskStopCause::SiblingFailed(task) => ("Sibling Task Failed", format!("Task {task:?} failed"), &**task),
            };
            let after = if delay.as_nanos() == 0 { String::new() } else { format!(" after {delay}") };
            let message = match why {
                TaskStopCause::Evicted(grounds) if grounds.is_urgent() => format!("{cause}. Killing at once"),
                _ => format!("{cause}. Signalling{after}, and killing {kill_timeout} later"),
            };
            (kind, message, json!({"KillTimeout": kill_timeout.as_nanos(), "FailedSibling": sibling}))
        }
        // Clients read a finished task's exit code from its last event.
        TaskChange::Ended { ending: Ending::Succeeded, .. } => return None,
        TaskChange::Ended { ending: Ending::Stopped, reason } => ("Killed", reason.clone(), Value::Null),
        TaskChange::Ended { ending: Ending::Failed, reason } => {
            ("Not Restarting", reason.clone(), json!({"FailsTask": true, "RestartReason": reason}))
        }
    };
    Some(blank::task_event(merged(json!({"Type": kind, "Time": at.unix_nanos(), "DisplayMessage": message}), more)))
}

fn terminated(exit: &Exit) -> (&'static str, String, Value) {
    let (code, signal, message) = match *exit {
        Exit::Code(code) => (code, 0, format!("Exit Code: {code}")),
        Exit::Signal(signal) => {
            let code = signal.saturating_add(128);
            (code, signal, format!("Exit Code: {code}, Signal: {signal} ({exit})"))
        }
        Exit::OutOfMemory => (137, 9, "Exit Code: 137, Exit Message: \"OOM Killed\"".to_owned()),
        Exit::Unknown(_) => (-1, 0, exit.to_string()),
    };
    let oom_killed = *exit == Exit::OutOfMemory;
    let details =
        json!({"exit_code": code.to_string(), "signal": signal.to_string(), "oom_killed": oom_killed.to_string()});
    let cause = if oom_killed { "OOM Killed" } else { "" };
    ("Terminated", message, json!({"ExitCode": code, "Signal": signal, "Message": cause, "Details": details}))
}

//! Restarting, signalling and stopping one allocation.

use std::time::Duration;

use axum::body::Body;
use drayman_events::{
    AllocId, Command, EvalId, Signal, Span, TaskName,
    intervention::{Intervention, Restarted},
    wire::NodeRequest,
};
use drayman_hcl::quote;
use drayman_state::{State, TaskState};
use serde_json::json;

use super::allocs;
use crate::{
    call::Call,
    http::{Failure, Fields, Outcome},
    routes::{Route, routes},
    topics::Topic,
    views::AllocView,
};

pub const ROUTES: &[Route] = routes! {
    Put "/v1/allocation/:id/stop"           ["no_shutdown_delay reschedule"] stop    => Alloc(AllocLifecycle);
    Put "/v1/client/allocation/:id/restart" ["no_shutdown_delay"]            restart => Alloc(AllocLifecycle);
    Put "/v1/client/allocation/:id/signal"  []                               signal  => Alloc(AllocLifecycle);
};

pub const NODE_PATIENCE: Duration = Duration::from_secs(15);
/// For a node to report a task's end, beyond the time that the task itself may take.
const REPORT_PATIENCE: Span = Span::from_secs(30);
/// A start may take any time, as when an image is pulled or a prestart task runs first.
const START_PATIENCE: Duration = Duration::from_secs(30);

async fn stop(call: Call, body: Body) -> Outcome {
    Fields::expect_none(body).await?;
    // Nomad's clients send either value, and both ask for a replacement.
    call.query.flag("reschedule")?;
    let (alloc, skip_shutdown_delay) = (allocs::named(&call).await?.alloc.id, call.query.flag("no_shutdown_delay")?);
    let eval: EvalId = drayman_bus::random_id();
    let index = call.change(Command::StopAlloc { alloc, eval, skip_shutdown_delay }).await?;
    call.indexed(index, call.json(&json!({"EvalID": eval, "Index": index})))
}

/// Clients may repeat the path's ID in the body.
async fn read(call: &Call, body: Body, task_field: &str) -> Result<(AllocView, Option<TaskName>, Fields), Failure> {
    let mut fields = Fields::read_if_any(body).await?;
    let view = allocs::named(call).await?;
    if let Some(other) = fields.take_id::<AllocId>("AllocID")?.filter(|id| *id != view.alloc.id) {
        return Err(Failure::invalid(format!(
            "the path names allocation {}, but \"AllocID\" is {other}",
            view.alloc.id
        )));
    }
    let name: String = fields.take(task_field)?;
    let task = (!name.is_empty()).then(|| view.task(&name).map(|task| task.name.clone())).transpose()?;
    Ok((view, task, fields))
}

async fn signal(call: Call, body: Body) -> Outcome {
    let (view, task, mut fields) = read(&call, body, "Task").await?;
    let name: String = fields.take("Signal")?;
    let unknown = |_| Failure::invalid(format!("invalid signal {}: give a name such as SIGHUP", quote(&name)));
    let (alloc, signal) = (view.alloc.id, name.parse::<Signal>().map_err(unknown)?);
    fields.finish()?;
    let index = call.change(Command::Intervene(alloc, Intervention::Signal(task.clone(), signal))).await?;
    let request = NodeRequest::Signal { alloc, task, signal };
    let tasks: Vec<TaskName> = call.gateway.bus.ask_node(view.alloc.node, &request, NODE_PATIENCE).await?;
    call.indexed(index, call.json(&json!({"Index": index, "Tasks": tasks})))
}

async fn restart(call: Call, body: Body) -> Outcome {
    let (view, task, mut fields) = read(&call, body, "TaskName").await?;
    let which = match (task, fields.take("AllTasks")?) {
        (None, false) => Restarted::Running,
        (None, true) => Restarted::All,
        (Some(task), false) => Restarted::Task(task),
        (Some(_), true) => return Err(Failure::invalid("\"TaskName\" and \"AllTasks\" exclude each other")),
    };
    fields.finish()?;
    let (alloc, skip_shutdown_delay) = (view.alloc.id, call.query.flag("no_shutdown_delay")?);
    call.change(Command::Intervene(alloc, Intervention::Restart(which.clone()))).await?;
    let request = NodeRequest::Restart { alloc, tasks: which, skip_shutdown_delay };
    let tasks: Vec<TaskName> = call.gateway.bus.ask_node(view.alloc.node, &request, NODE_PATIENCE).await?;
    await_restarts(&call, &view, &tasks).await?;
    let index = call.gateway.projection.index();
    call.indexed(index, call.json(&json!({"Index": index, "Tasks": tasks})))
}

/// A client that restarts one allocation after another counts on this to keep the others up.
async fn await_restarts(call: &Call, view: &AllocView, tasks: &[TaskName]) -> Result<(), Failure> {
    let have_all = |state: &State, test: fn(&TaskState, u32) -> bool| {
        let Some(alloc) = state.allocs().get(view.alloc.id).filter(|alloc| !alloc.has_ended()) else { return true };
        tasks.iter().all(|name| {
            let before = view.alloc.tasks.get(name).map_or(0, |task| task.restarts);
            let since = |task: &TaskState| task.restarts.saturating_sub(before);
            alloc.tasks.get(name).is_some_and(|task| task.ending.is_some() || test(task, since(task)))
        })
    };
    let (projection, topic) = (&call.gateway.projection, || Topic::Job(view.alloc.job.clone()));
    let longest = view.version.spec.group(&view.alloc.group).map_or(REPORT_PATIENCE, |group| {
        let each = group.tasks.iter().map(|task| task.shutdown_delay + task.kill_timeout);
        each.fold(group.shutdown_delay + REPORT_PATIENCE, |sum, span| sum + span)
    });
    let have_ended = |state: &State| have_all(state, |_, restarts| restarts > 0);
    if !projection.watch(topic(), longest.into(), have_ended, |yes| *yes).await? {
        return Err(Failure::unavailable(format!(
            "the node began the restart, but has not reported it within {longest}"
        )));
    }
    let have_started = |state: &State| have_all(state, |task, restarts| task.running || restarts > 1);
    projection.watch(topic(), START_PATIENCE, have_started, |yes| *yes).await.map(drop)
}

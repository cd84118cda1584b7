//! One allocation, with its tasks' output.

use std::sync::Arc;

use drayman_events::{
    AllocId, Ending,
    job::Task,
    wire::{AllocStats, NodeRequest},
};
use drayman_hcl::quote;
use drayman_state::{Alloc, AllocStatus, TaskState};
use drayman_story::Subject;
use maud::{Markup, html};

use super::{AGENT_PATIENCE, allocs::node_name, find};
use crate::{
    call::Call,
    http::{Failure, Outcome},
    web::{
        address::Address,
        frame::{Page, Section},
        parts::{
            alloc_link, alloc_name, bytes, card, fact, history, job_link, mebibytes, megahertz, node_link,
            status::{self, Status, Tone},
            table, time,
        },
        visit::{Visit, serve},
    },
};

const STREAMS: [&str; 2] = ["stdout", "stderr"];
const TAIL_BYTES: usize = 64 * 1024;

pub async fn show(call: Call) -> Outcome {
    let Ok(id) = call.uuid() else { return find::look_up(&call) };
    serve(call, Section::Allocs, Address::of(&Subject::Alloc(id)).path(), move |visit| page(visit, id)).await
}

async fn page(visit: Arc<Visit>, id: AllocId) -> Result<Page, Failure> {
    let subject = Subject::Alloc(id);
    let found = visit.read(|state| {
        let alloc = state.allocs().get(id).filter(|alloc| visit.clearance.sees_job(&alloc.job))?;
        Some((Arc::clone(alloc), Arc::clone(state.versions().get(alloc.job_index)?), node_name(state, alloc.node)))
    });
    let Some((alloc, version, node)) = found.await? else {
        return history::absent(&visit, &subject, format!("Allocation {}", id.short())).await;
    };
    let specs = version.spec.group(&alloc.group).map_or(&[][..], |group| &group.tasks);
    let about = html! {
        dl {
            (fact("ID", html! { code { (id.to_string()) } }))
            (fact("Job", html! { (job_link(&visit, &alloc.job)) ", version " (version.version) }))
            (fact("Node", node_link(&visit, alloc.node, &node)))
            (fact("Placed", time(alloc.created.time)))
            @for port in &alloc.ports { (fact(&format!("Port {}", port.label), port.port)) }
            @if let Some(stop) = alloc.stop { (fact("Told to stop", format!("because {}", stop.reason))) }
            @if let Some(other) = alloc.replaces { (fact("Replaces", alloc_link(&visit, other))) }
            @if let Some(other) = alloc.replaced_by { (fact("Replaced by", alloc_link(&visit, other))) }
        }
    };
    let body = html! {
        (history::fate(&visit, &subject).await)
        (history::why(&visit, &subject).await)
        (card("Logs", logs(&visit, &alloc, specs)?))
        (card("Tasks", tasks(&visit, &alloc, specs).await))
        (card("About", about))
        (history::recent(&visit, Some(&subject)).await)
    };
    Ok(Page { aside: html! { (status::of_alloc(&alloc)) }, ..Page::new(alloc_name(&alloc), body) })
}

fn task_status(alloc: &Alloc, task: Option<&TaskState>) -> Status {
    match task.map_or((alloc.ending(), false), |task| (task.ending, task.running)) {
        (Some(Ending::Succeeded), _) => Status(Tone::Idle, "complete"),
        (Some(Ending::Stopped), _) => Status(Tone::Idle, "stopped"),
        (Some(Ending::Failed), _) => Status(Tone::Bad, "failed"),
        _ if alloc.verdict.is_some() => Status(Tone::Warn, "unknown"),
        (None, true) => Status(Tone::Good, "running"),
        (None, false) => Status(Tone::Busy, "pending"),
    }
}

async fn tasks(visit: &Visit, alloc: &Alloc, specs: &[Task]) -> Markup {
    let mut measured = None;
    if !visit.is_past() && alloc.status() == AllocStatus::Running {
        let request = NodeRequest::AllocStats { alloc: alloc.id };
        measured = visit.call.gateway.bus.ask_node::<AllocStats>(alloc.node, &request, AGENT_PATIENCE).await.ok();
    }
    let rows = html! {
        @for spec in specs {
            @let (state, used) = (alloc.tasks.get(&spec.name), measured.as_ref().and_then(|all| all.get(&spec.name)));
            tr {
                td { (spec.name.as_str()) }
                td { (task_status(alloc, state)) }
                td.dim { @if let Some(at) = state.and_then(|state| state.started_at) { (time(at)) } }
                td { (state.map_or(0, |state| state.restarts)) }
                td {
                    @if let Some(used) = used { (megahertz(used.cpu_used_mhz as u64)) " of " } (megahertz(spec.cpu_mhz))
                }
                td {
                    @if let Some(used) = used {
                        (bytes(used.memory_used_bytes.unwrap_or(used.memory_rss_bytes))) " of "
                    }
                    (mebibytes(spec.memory_mb))
                }
            }
        }
    };
    table(&["Task", "Status", "Started", "Restarts", "CPU", "Memory"], rows)
}

fn logs(visit: &Visit, alloc: &Alloc, specs: &[Task]) -> Result<Markup, Failure> {
    let (name, stream) = (visit.address.get("task"), visit.address.get("stream").unwrap_or(STREAMS[0]));
    let task = specs.iter().find(|task| name.is_none_or(|name| *task.name == *name));
    let task =
        task.ok_or_else(|| Failure::invalid(format!("There is no task {}.", quote(name.unwrap_or_default()))))?;
    if !STREAMS.contains(&stream) {
        return Err(Failure::invalid("The stream must be stdout or stderr."));
    }
    if visit.is_past() {
        let now = visit.address.without("at");
        return Ok(
            html! { p.empty { "Output is kept on the node, not in the history. " a href=(now) { "See it now." } } },
        );
    }
    let whole = Address::new(format!("/v1/client/fs/logs/{}", alloc.id)).with("task", &task.name).with("type", stream);
    let whole = whole.with("plain", true);
    let tail = whole.with("follow", true).with("origin", "end").with("offset", TAIL_BYTES);
    Ok(html! {
        nav.tabs aria-label="Logs" {
            @for other in specs {
                @for name in STREAMS {
                    a.button href=(visit.address.with("task", &other.name).with("stream", name)) data-move
                        aria-current=[(other.name == task.name && name == stream).then_some("true")] {
                        (other.name.as_str()) " " (name)
                    }
                }
            }
            a href=(whole) { "Whole log as text" }
        }
        @if task.logs.disabled {
            p.empty { "This task's logs are disabled." }
        } @else {
            pre #log tabindex="0" role="log" aria-label="Task output" data-keep data-key=(tail)
                data-ended[alloc.has_ended()] {}
            p.more #log-state role="status" data-keep {}
        }
    })
}

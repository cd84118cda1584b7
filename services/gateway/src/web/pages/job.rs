//! One job. Its environment, driver options and source text are left out, since they may hold secrets.

use std::sync::Arc;

use drayman_events::{Job, JobKey, job::Driver};
use drayman_story::Subject;
use maud::{Markup, html};

use super::allocs;
use crate::{
    call::Call,
    http::{Failure, Outcome},
    web::{
        address::{Address, escape},
        frame::{Page, Section},
        parts::{card, fact, history, job_link, job_name, mebibytes, megahertz, status, table, time},
        visit::{Visit, serve},
    },
};

const SHOWN_VERSIONS: usize = 10;
const SHOWN_CHILDREN: usize = 25;
/// Nomad has these pages below a job's.
const TABS: &[&str] = &["allocations", "definition", "deployments", "evaluations", "versions"];

pub async fn show(call: Call) -> Outcome {
    let path = format!("/ui/jobs/{}", escape(&call.id).to_string().replace("%40", "@"));
    serve(call, Section::Jobs, Address::new(path).path(), page).await
}

/// `ID@NAMESPACE`, or else an ID alone, which may itself hold an `@`.
fn meanings(call: &Call) -> [JobKey; 2] {
    let whole = JobKey { namespace: call.query.namespace().unwrap_or_default(), id: call.id.as_str().into() };
    let split = call.id.rsplit_once('@').map(|(id, rest)| {
        let namespace = rest.split_once('/').filter(|(_, tab)| TABS.contains(tab)).map_or(rest, |(name, _)| name);
        JobKey { namespace: namespace.into(), id: id.into() }
    });
    [split.unwrap_or_else(|| whole.clone()), whole]
}

async fn page(visit: Arc<Visit>) -> Result<Page, Failure> {
    let keys = meanings(&visit.call);
    let found = visit.read(|state| {
        let job = keys.iter().filter(|key| visit.clearance.sees_job(key)).find_map(|key| state.job(key))?;
        let key = job.spec.key();
        let versions: Vec<_> = state.versions_of(&key).rev().take(SHOWN_VERSIONS).cloned().collect();
        let allocs: Vec<_> = state.allocs_of(&key).cloned().collect();
        Some((Arc::clone(job), status::of_job(state, job), status::shortfalls(state, job).to_vec(), versions, allocs))
    });
    let Some((job, status, shortfalls, versions, held)) = found.await? else {
        return history::absent(&visit, &Subject::Job(keys[0].clone()), job_name(&keys[0])).await;
    };
    let (spec, subject) = (&job.spec, Subject::Job(job.spec.key()));
    let versions = html! {
        @for version in &versions {
            tr data-key=(version.job_index.0) {
                td { a href=(visit.at(version.job_index)) { "Version " (version.version) } }
                td.dim { (time(version.submitted_at)) }
                td { @if version.stopped.is_some() { "stopped" } @else { "submitted" } }
            }
        }
    };
    let body = html! {
        (history::fate(&visit, &subject).await)
        @if !shortfalls.is_empty() {
            (card("Waiting work", html! { @for short in &shortfalls { p { (status::waiting_reason(short)) } } }))
        }
        (history::why(&visit, &subject).await)
        @if spec.is_parent() {
            (card("Latest children", children(&visit, spec).await?))
        } @else {
            (card("Allocations", allocs::among(&visit, held).await?))
        }
        (card("Tasks", tasks(spec)))
        div.tiles.wide data-key="about" {
            (card("About", about(&visit, spec)))
            (card("Latest versions", table(&["Version", "Time", "Change"], versions)))
        }
        (history::recent(&visit, Some(&subject)).await)
    };
    Ok(Page { aside: html! { (status) }, ..Page::new(job_name(&spec.key()), body) })
}

async fn children(visit: &Visit, parent: &Job) -> Result<Markup, Failure> {
    let latest = visit.read(|state| {
        let mut children: Vec<_> = state.children_of(&parent.key()).collect();
        children.sort_by_key(|child| std::cmp::Reverse(child.create_index));
        let shown = children.into_iter().take(SHOWN_CHILDREN);
        shown.map(|child| (Arc::clone(child), status::of_job(state, child))).collect::<Vec<_>>()
    });
    let latest = latest.await?;
    let rows = html! {
        @for (child, status) in &latest {
            tr data-key=(child.create_index.0) {
                td { (job_link(visit, &child.spec.key())) }
                td { (status) }
                td.dim { (time(child.submitted_at)) }
            }
        }
    };
    Ok(table(&["Job", "Status", "Submitted"], rows))
}

fn about(visit: &Visit, spec: &Job) -> Markup {
    html! {
        dl {
            @if spec.name != *spec.id { (fact("Name", &spec.name)) }
            (fact("Type", spec.kind.name()))
            @if let Some(parent) = &spec.parent {
                (fact("Parent", job_link(visit, &JobKey::new(&spec.namespace, parent))))
            }
            @if let Some(periodic) = &spec.periodic {
                @let zone = if periodic.enabled { &periodic.time_zone } else { "disabled" };
                (fact("Schedule", format!("{} ({zone})", periodic.crons.join("; "))))
            }
            (fact("Namespace", spec.namespace.as_str()))
            (fact("Priority", spec.priority))
            (fact("Datacenters", spec.datacenters.join(", ")))
            (fact("Node pool", &spec.node_pool))
            @for (key, value) in &spec.meta { (fact(&format!("meta.{key}"), value)) }
        }
    }
}

fn tasks(spec: &Job) -> Markup {
    let rows = html! {
        @for group in &spec.groups {
            @for task in &group.tasks {
                @let runs = match &task.driver {
                    Driver::RawExec(options) => &options.command,
                    Driver::Exec(options) => &options.command,
                    Driver::Docker(options) => &options.image,
                };
                tr {
                    td { (group.name.as_str()) " × " (group.count) }
                    td { (task.name.as_str()) }
                    td { (task.driver.name()) " " code { (runs) } }
                    td.tight { (megahertz(task.cpu_mhz)) }
                    td.tight { (mebibytes(task.memory_mb)) }
                    td {
                        @for constraint in spec.constraints.iter().chain(&group.constraints).chain(&task.constraints) {
                            div { code { (constraint.to_string()) } }
                        }
                    }
                }
            }
        }
    };
    table(&["Group", "Task", "Runs", "CPU", "Memory", "Constraints"], rows)
}

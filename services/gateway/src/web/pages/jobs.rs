//! The list of jobs.

use std::sync::Arc;

use drayman_state::{AllocStatus, JobVersion};
use maud::{Markup, html};

use crate::{
    call::Call,
    http::{Failure, Outcome},
    web::{
        frame::{Page, Section},
        parts::{
            job_link,
            lists::{self, Filter},
            status::{self, Status},
            table, time,
        },
        visit::{Visit, serve},
    },
};

const HEADINGS: &[&str] = &["Job", "Status", "Type", "Priority", "Running", "Submitted", "Waiting"];

pub async fn show(call: Call) -> Outcome {
    serve(call, Section::Jobs, "/ui/jobs", page).await
}

async fn page(visit: Arc<Visit>) -> Result<Page, Failure> {
    let (filter, mut found) = (Filter::new(&visit, status::OF_JOBS)?, Vec::new());
    let namespace = visit.address.get("namespace").filter(|name| *name != "*");
    visit
        .each_job(|state, job| {
            let (spec, status) = (&job.spec, status::of_job(state, job));
            let text = || format!("{}@{} {} {}", spec.id, spec.namespace, spec.name, spec.kind.name());
            let listed = !job.is_purged() && namespace.is_none_or(|name| *spec.namespace == *name);
            if listed && filter.allows(status.1) && filter.finds(text) {
                found.push((status, spec.key(), Arc::clone(job)));
            }
        })
        .await?;
    let (jobs, pager) = lists::page(&visit, found, "job", |a, b| (a.0.0, &a.1).cmp(&(b.0.0, &b.1))).await?;
    let rows = html! { @for (status, _, job) in &jobs { (row(&visit, *status, job).await?) } };
    let form = filter.form(&visit, "name, namespace or type");
    Ok(Page::new("Jobs", html! { section.card { (form) (table(HEADINGS, rows)) (pager) } }))
}

async fn row(visit: &Visit, status: Status, job: &JobVersion) -> Result<Markup, Failure> {
    let (spec, key) = (&job.spec, job.spec.key());
    let (running, shortfalls) = visit
        .read(|state| {
            let running = state.present_allocs_of(&key).filter(|alloc| alloc.status() == AllocStatus::Running);
            (running.count(), status::shortfalls(state, job).to_vec())
        })
        .await?;
    let wanted: u64 = spec.groups.iter().map(|group| u64::from(group.count)).sum();
    Ok(html! {
        tr data-key=(job.create_index.0) {
            td { (job_link(visit, &key)) }
            td { (status) }
            td { (spec.kind.name()) }
            td { (spec.priority) }
            td.tight { (running) @if !spec.kind.runs_on_every_node() && !spec.is_parent() && job.stopped.is_none() { " of " (wanted) } }
            td.dim { (time(job.submitted_at)) }
            td.prose { @for short in &shortfalls { (status::waiting_reason(short)) " " } }
        }
    })
}

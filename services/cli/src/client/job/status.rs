//! `drayman job status`.

use anyhow::Result;
use drayman_events::Ending;

use crate::client::{
    api::{Api, Connection, Route},
    deployment,
    model::{self, Alloc, Deployment, DeploymentStatus, Eval, GroupSummary, Job, JobSummary},
    output::{self, Style},
    resolve, tables,
    text::{self, escaped, fields, sections, table},
};

#[derive(Debug, clap::Args)]
pub struct Status {
    /// The job's ID, or a prefix of it [default: list all jobs]
    job: Option<String>,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

impl Status {
    pub fn run(self) -> Result<()> {
        let (mut api, mut route) = (self.connection.open()?, Route::to(&["jobs"]));
        if let Some(typed) = &self.job {
            let job;
            (api, job) = resolve::job(&api, typed)?;
            route = Route::to(&["job", &job.id]);
        }
        let answer = api.json(route)?;
        match self.job {
            _ if self.style.json => output::json(&answer),
            Some(_) => output::line(describe(&api, &model::read(answer)?, self.style)?),
            None => output::line(tables::jobs(&model::read::<Vec<_>>(answer)?, self.style, text::now())),
        }
    }
}

fn describe(api: &Api, job: &Job, style: Style) -> Result<String> {
    let summary: JobSummary = api.get(Route::to(&["job", &job.id, "summary"]))?;
    let evals: Vec<Eval> = api.get(Route::to(&["job", &job.id, "evaluations"]))?;
    let allocs: Vec<Alloc> = api.get(Route::to(&["job", &job.id, "allocations"]))?;
    let latest: Option<Deployment> = api.get(Route::to(&["job", &job.id, "deployment"]))?;
    let latest = latest.filter(|it| style.verbose || it.is_active() || it.status == DeploymentStatus::Failed);
    let now = text::now();
    let head = fields([
        ("ID", job.id.clone()),
        ("Name", if job.name == job.id { String::new() } else { job.name.clone() }),
        ("Parent", job.parent_id.clone()),
        ("Namespace", job.namespace.clone()),
        ("Type", tables::job_kind(job)),
        ("Status", tables::job_status(job)),
        ("Description", job.status_description.clone()),
        ("Version", job.version.to_string()),
        ("Modify index", job.job_modify_index.to_string()),
        ("Submitted", style.time(job.submit_time, now)),
        ("Priority", job.priority.to_string()),
        ("Datacenters", job.datacenters.join(", ")),
        ("Node pool", job.node_pool.clone()),
    ]);
    if job.is_parent() {
        return Ok(sections([("", head), ("", super::launch::describe(api, job, style)?)]));
    }
    let groups = summary.summary.iter().map(|(name, group)| {
        let GroupSummary { queued, starting, running, failed, complete, lost, unknown } = group;
        [name as &dyn ToString, queued, starting, running, failed, complete, lost, unknown].map(ToString::to_string)
    });
    let unreplaced = |alloc: &&Alloc| {
        (alloc.ending == Some(Ending::Failed) || alloc.is_evicted())
            && alloc.next_allocation.is_empty()
            && alloc.version() == job.version
    };
    let failures = allocs.iter().filter(unreplaced).map(|alloc| {
        let next = tables::follow_up(alloc, style, now).map(|next| format!(", and {next}")).unwrap_or_default();
        let what = if alloc.is_evicted() { format!("was {}", alloc.desired_description) } else { "failed".to_owned() };
        escaped(format!("{} {} {what}{next}", style.id(&alloc.id), alloc.name))
    });
    Ok(sections([
        ("", head),
        (
            "Summary",
            table(["Group", "Queued", "Starting", "Running", "Failed", "Complete", "Lost", "Unknown"], groups, ""),
        ),
        ("Deployment", latest.map(|it| deployment::describe(&it, style)).unwrap_or_default()),
        ("Waiting", tables::waiting(&evals)),
        ("Failures", failures.collect::<Vec<_>>().join("\n")),
        ("Violations", tables::violations(&allocs, style)),
        ("Evaluations", if style.verbose { tables::evals(&evals, style, now) } else { String::new() }),
        ("Allocations", tables::allocs(&allocs, style, now)),
    ]))
}

//! `drayman alloc status`.

use anyhow::Result;
use drayman_events::Timestamp;

use crate::client::{
    api::{Connection, Route},
    model::{self, Alloc, Job, Port, TaskState},
    output::{self, Style},
    resolve, tables,
    text::{self, fields, sections, table, with_reason},
};

#[derive(Debug, clap::Args)]
pub struct Status {
    /// A prefix of the allocation's ID [default: list all allocations]
    alloc: Option<String>,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

impl Status {
    pub fn run(self) -> Result<()> {
        let api = self.connection.open()?;
        let answer = match &self.alloc {
            Some(typed) => api.json(Route::to(&["allocation", &resolve::alloc(&api, typed)?.id]))?,
            None => api.json(Route::to(&["allocations"]))?,
        };
        match self.alloc {
            _ if self.style.json => output::json(&answer),
            Some(_) => {
                let mut alloc: Alloc = model::read(answer)?;
                // Stopping a job calls off its replacements.
                if alloc.reschedule_at.is_some()
                    && api.find::<Job>(Route::to(&["job", &alloc.job_id]))?.is_none_or(|job| job.stop)
                {
                    alloc.reschedule_at = None;
                }
                output::line(describe(&alloc, self.style, text::now()))
            }
            None => output::line(tables::allocs(&model::read::<Vec<_>>(answer)?, self.style, text::now())),
        }
    }
}

fn describe(alloc: &Alloc, style: Style, now: Timestamp) -> String {
    let shared = &alloc.allocated_resources.shared;
    let next = tables::follow_up(alloc, style, now).map(|next| format!(", and {next}")).unwrap_or_default();
    let doubt = if alloc.is_out_of_reach() { " (its node is out of reach, so it may still run)" } else { "" };
    let head = fields([
        ("ID", alloc.id.clone()),
        ("Name", alloc.name.clone()),
        ("Job", format!("{} (version {})", alloc.job_id, alloc.version())),
        ("Node", format!("{} ({})", alloc.node_name, style.id(&alloc.node_id))),
        ("Status", format!("{}{doubt}{next}", alloc.status())),
        ("Violation", alloc.violation.as_ref().map(|it| format!("its node no longer meets {it}")).unwrap_or_default()),
        ("Desired", with_reason(alloc.desired_status, &alloc.desired_description)),
        ("Replaces", style.id(&alloc.previous_allocation)),
        ("Evaluation", style.id(&alloc.eval_id)),
        ("Created", style.time(alloc.create_time, now)),
        ("Modified", style.time(alloc.modify_time, now)),
        ("Disk", format!("{} MB", shared.disk_mb)),
    ]);
    let port = |Port { label, value, host_ip }: &Port| {
        [
            label.clone(),
            if host_ip.contains(':') { format!("[{host_ip}]:{value}") } else { format!("{host_ip}:{value}") },
        ]
    };
    let ports = table(["Label", "Address"], shared.ports.iter().map(port), "");
    let tasks = alloc.task_states.iter().map(|(name, task)| {
        let state = if task.failed { "failed".to_owned() } else { task.state.to_string() };
        (format!("Task {name:?}: {state}"), describe_task(alloc, name, task, style, now))
    });
    sections([(String::new(), head), ("Ports".to_owned(), ports)].into_iter().chain(tasks))
}

fn describe_task(alloc: &Alloc, name: &str, task: &TaskState, style: Style, now: Timestamp) -> String {
    let resources = alloc.allocated_resources.tasks.get(name).cloned().unwrap_or_default();
    let head = fields([
        ("CPU", format!("{} MHz", resources.cpu.mhz)),
        ("Memory", format!("{} MB", resources.memory.mb)),
        ("Restarts", task.restarts.to_string()),
    ]);
    let events = task
        .events
        .iter()
        .map(|event| [style.time(event.time, now), event.kind.clone(), event.display_message.clone()]);
    sections([("", head), ("", table(["Time", "Event", "Description"], events, ""))])
}

//! `drayman alloc status`.

use anyhow::Result;
use drayman_events::{PressureSignal, Timestamp};

use crate::client::{
    api::{Connection, Route},
    model::{self, Alloc, AllocStats, ClientStatus, Job, Memory, Port, TaskEvent, TaskState, Usage},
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
                let stats = match alloc.client_status {
                    ClientStatus::Running => api.get(Route::to(&["client", "allocation", &alloc.id, "stats"])),
                    _ => Ok(AllocStats::default()),
                };
                output::line(describe(&alloc, stats, self.style, text::now()))
            }
            None => output::line(tables::allocs(&model::read::<Vec<_>>(answer)?, self.style, text::now())),
        }
    }
}

fn describe(alloc: &Alloc, stats: Result<AllocStats>, style: Style, now: Timestamp) -> String {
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
        ("Deployment", alloc.deployment_status.describe()),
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
    let (stats, unmeasured) =
        stats.map_or_else(|error| (AllocStats::default(), text::not_measured(error)), |stats| (stats, String::new()));
    let tasks = alloc.task_states.iter().map(|(name, task)| {
        let state = if task.failed { "failed".to_owned() } else { task.state.to_string() };
        let usage = stats.tasks.get(name).map(|stats| &stats.resource_usage);
        (format!("Task {name:?}: {state}"), describe_task(alloc, name, task, usage, style, now))
    });
    sections(
        [(String::new(), head), ("Ports".to_owned(), ports), ("Usage".to_owned(), unmeasured)].into_iter().chain(tasks),
    )
}

fn describe_task(
    alloc: &Alloc,
    name: &str,
    task: &TaskState,
    usage: Option<&Usage>,
    style: Style,
    now: Timestamp,
) -> String {
    let resources = alloc.allocated_resources.tasks.get(name).cloned().unwrap_or_default();
    let used = |show: fn(&Usage) -> String| usage.map(show).unwrap_or_default();
    let last_exit = task.events.iter().rfind(|event| event.is_exit());
    let head = fields([
        ("CPU", format!("{} MHz", resources.cpu.mhz)),
        ("CPU used", used(|usage| format!("{:.0} MHz", usage.cpu_stats.mhz))),
        ("Memory", format!("{} MB", resources.memory.mb)),
        ("Memory limit", memory_limit(&resources.memory, usage)),
        ("Memory used", used(memory_used)),
        ("Processes and threads", used(|usage| usage.pids_stats.current.to_string())),
        ("Last run", last_exit.filter(|exit| exit.is_oom_kill()).and_then(TaskEvent::phrase).unwrap_or_default()),
        ("Restarts", task.restarts.to_string()),
    ]);
    let events = task
        .events
        .iter()
        .map(|event| [style.time(event.time, now), event.kind.clone(), event.display_message.clone()]);
    sections([("", head), ("", table(["Time", "Event", "Description"], events, ""))])
}

fn memory_limit(memory: &Memory, usage: Option<&Usage>) -> String {
    // Only a cgroup measures the cache.
    if usage.is_some_and(|usage| !usage.memory_stats.measured.iter().any(|what| what == "Cache")) {
        return "none: its node has no cgroups to enforce one".to_owned();
    }
    match memory.max_mb {
        ..0 => "none".to_owned(),
        0 => format!("{} MB", memory.mb),
        most => format!("{most} MB"),
    }
}

fn memory_used(usage: &Usage) -> String {
    let show = |bytes| PressureSignal::Memory.show(bytes);
    match usage.memory_stats.cache {
        0 => show(usage.memory_stats.working_set),
        cache => format!("{}, and {} of file cache", show(usage.memory_stats.working_set), show(cache)),
    }
}

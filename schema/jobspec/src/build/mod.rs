//! A shaped tree to a job: Nomad's defaults, and the rules that types cannot express.
//!
//! After an error a default stands in, so that checking goes on. The caller throws such a job away.

mod constraint;
mod docker;
mod mounts;
mod moving;
mod network;
mod policy;
mod references;
mod task;
mod view;

use std::cell::RefCell;

use drayman_events::{
    Job, Namespace,
    job::{Group, JobKind, MAX_JOB_BYTES},
};
use drayman_hcl::{Node, Report, quote};

use self::{references::Scope, view::View};
use crate::{Format, schema::tables::JOB};

const MAX_COUNT: u32 = 100_000;
/// For megabytes and megahertz: beyond any machine, and far from overflowing a sum.
const MAX_AMOUNT: u64 = 1_000_000_000;
const REGION: &str = "global";

/// `source_bytes` is the size of the file that will be stored with the job.
pub(crate) fn job(node: &Node, format: Format, source_bytes: usize, report: &mut Report<'_>) -> Job {
    let report = RefCell::new(report);
    let view = View { node, table: &JOB, context: String::new(), format, report: &report };
    let kinds: Vec<_> = JobKind::ALL.iter().map(|kind| (kind.name(), *kind)).collect();
    let kind = view.choice("Type", &kinds).unwrap_or(JobKind::Service);
    let id = view.name();
    if id.contains(char::is_whitespace) {
        view.error("ID", format_args!("{} must not hold a space", quote(id)));
    }
    let name = view.text("Name").unwrap_or(id);
    if name != id && (name.len() > 256 || name.contains(char::is_control)) {
        view.error("Name", "must have at most 256 bytes, and no control character");
    }
    if let Some(other) = view.text("Region").filter(|given| *given != REGION) {
        view.error("Region", format_args!("{} does not exist: this version has only {REGION:?}", quote(other)));
    }
    Scope::new(None).check_map(&view, "Meta");
    let job = Job {
        namespace: namespace(&view),
        id: id.into(),
        name: name.to_owned(),
        region: REGION.to_owned(),
        kind,
        priority: view
            .integer("Priority")
            .filter(|given| *given != 0)
            .and_then(|_| view.number("Priority", 1..=100))
            .unwrap_or(50),
        datacenters: datacenters(&view),
        node_pool: node_pool(&view),
        constraints: constraint::all(&view),
        meta: view.map("Meta"),
        groups: view.named_blocks("TaskGroups").iter().map(|block| group(&view, block, kind)).collect(),
    };
    let bytes = serde_json::to_vec(&job).map_or(0, |json| json.len()) + source_bytes;
    if bytes > MAX_JOB_BYTES {
        let problem = format_args!("the job and its source take {bytes} bytes, and the limit is {MAX_JOB_BYTES}");
        view.error_at(node.place, problem, None);
    }
    job
}

/// Whether it exists is for the recorder to say.
fn namespace(job: &View<'_, '_>) -> Namespace {
    let Some(name) = job.text("Namespace") else { return Namespace::default() };
    if name.len() > 128 || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        job.error("Namespace", "must be at most 128 letters, digits and `-`");
    }
    name.into()
}

fn datacenters(job: &View<'_, '_>) -> Vec<String> {
    let datacenters = job.texts("Datacenters");
    if datacenters.iter().any(|name| name.is_empty() || name.contains(char::is_control)) {
        job.error("Datacenters", "must not hold an empty name or a control character");
    }
    if datacenters.is_empty() { vec!["*".to_owned()] } else { datacenters }
}

fn node_pool(job: &View<'_, '_>) -> String {
    let pool = job.text("NodePool").unwrap_or("default");
    if pool.len() > 128 || !pool.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        job.error("NodePool", "must be at most 128 letters, digits, `-` and `_`");
    }
    pool.to_owned()
}

fn group<'a, 's>(job: &View<'a, 's>, view: &View<'a, 's>, kind: JobKind) -> Group {
    let count = view.number("Count", 0..=MAX_COUNT).unwrap_or(1);
    if kind.runs_on_every_node() && count > 1 {
        view.error("Count", format_args!("must be 0 or 1: a {} job runs once on every node", kind.name()));
    }
    let restart = policy::restart(view, policy::default_restart(kind));
    let disk_mb = view.block("EphemeralDisk").and_then(|disk| disk.number("SizeMB", 10..=MAX_AMOUNT)).unwrap_or(300);
    let (ports, tasks) = (network::ports(view), view.named_blocks("Tasks"));
    Scope::new(Some(&ports)).check_map(view, "Meta");
    tasks.iter().for_each(|task| Scope::new(Some(&ports)).check_task(task));
    Group {
        name: view.name().into(),
        count,
        constraints: constraint::all(view),
        restart,
        reschedule: policy::reschedule(view, kind, job.block("Reschedule").as_ref()),
        migrate: moving::migrate(job, view, kind),
        disconnect: moving::disconnect(view, kind),
        disk_mb,
        shutdown_delay: view.span("ShutdownDelay").unwrap_or_default(),
        meta: view.map("Meta"),
        tasks: tasks.iter().filter_map(|view| task::task(view, restart, disk_mb, &ports)).collect(),
        ports,
    }
}

//! A shaped tree to a job: Nomad's defaults, and the rules that types cannot express.
//!
//! After an error a default stands in, so that checking goes on. The caller throws such a job away.

mod constraint;
mod docker;
mod files;
mod lacks;
mod launch;
mod mounts;
mod moving;
mod network;
mod policy;
mod preference;
mod references;
mod service;
mod task;
mod update;
mod view;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use drayman_events::{
    Job, Namespace,
    job::{DEFAULT_REGION, Group, JobKind, MAX_JOB_BYTES, Notes, Port, RestartPolicy, Volume},
};
use drayman_hcl::{Node, Report, quote};

pub(crate) use self::lacks::refuse_in_file;
use self::{references::Scope, view::View};
use crate::{Format, schema::tables::JOB};

const MAX_COUNT: u32 = drayman_events::job::MAX_COUNT;
/// For megabytes and megahertz: beyond any machine, and far from overflowing a sum.
const MAX_AMOUNT: u64 = 1_000_000_000;

/// What a group's tasks and services are read against.
struct Setting<'a> {
    kind: JobKind,
    job_name: &'a str,
    group_name: &'a str,
    task_names: BTreeSet<&'a str>,
    restart: RestartPolicy,
    disk_mb: u64,
    ports: &'a [Port],
    volumes: &'a BTreeMap<String, Volume>,
}

/// `source_bytes` is the size of the file that will be stored with the job.
pub(crate) fn job(node: &Node, format: Format, source_bytes: usize, report: &mut Report<'_>) -> Job {
    let report = RefCell::new(report);
    let view = View { node, table: &JOB, context: String::new(), format, report: &report };
    lacks::refuse_within(&view);
    let kinds: Vec<_> = JobKind::ALL.iter().map(|kind| (kind.name(), *kind)).collect();
    let kind = view.choice("Type", &kinds).unwrap_or(JobKind::Service);
    let id = view.file_name();
    if id.contains(char::is_whitespace) {
        view.error("ID", format_args!("{} must not hold a space", quote(id)));
    }
    let mut name = view.text("Name").unwrap_or(id);
    if view.text("Name") != view.text("ID") && (name.len() > 256 || name.contains(char::is_control)) {
        view.error("Name", "must have at most 256 bytes, and no control character");
    }
    if name.len() > 256 {
        // Its services would each get a copy.
        name = id;
    }
    Scope::new(None).check_map(&view, "Meta");
    let job = Job {
        namespace: namespace(&view),
        id: id.into(),
        name: name.to_owned(),
        region: view.text("Region").unwrap_or(DEFAULT_REGION).to_owned(),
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
        groups: while_storable(
            view.named_blocks("TaskGroups").iter().map(|block| group(&view, name, block, kind)),
            serde_json::to_vec,
        ),
        affinities: preference::affinities(&view, kind),
        spreads: preference::spreads(&view, kind),
        periodic: launch::periodic(&view, kind),
        parameterized: launch::parameterized(&view, kind),
        parent: None,
        dispatch: None,
        notes: notes(&view),
    };
    let bytes = serde_json::to_vec(&job).map_or(0, |json| json.len()) + source_bytes;
    if bytes > MAX_JOB_BYTES {
        let problem =
            format_args!("the job and its source take {bytes} bytes or more, and the limit is {MAX_JOB_BYTES}");
        view.error_at(node.place, problem, None);
    }
    job
}

/// Builds no further part once those so far are too large to store. The job is then refused for its size.
fn while_storable<T>(parts: impl Iterator<Item = T>, stored: impl Fn(&T) -> serde_json::Result<Vec<u8>>) -> Vec<T> {
    let (mut built, mut bytes) = (Vec::new(), 0);
    for part in parts {
        bytes += stored(&part).map_or(0, |json| json.len());
        built.push(part);
        if bytes > MAX_JOB_BYTES {
            break;
        }
    }
    built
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

fn notes(job: &View<'_, '_>) -> Option<Notes> {
    let block = job.block("UI")?;
    let link = |link: &View<'_, '_>| {
        if link.text("URL").is_none() {
            link.warn("URL", "is missing, so the link is left out");
        }
        Some((link.owned_text("Label").unwrap_or_default(), link.owned_text("URL")?))
    };
    let links: Vec<_> = block.blocks("Links").iter().filter_map(link).collect();
    let description = block.owned_text("Description").unwrap_or_default();
    (!description.is_empty() || !links.is_empty()).then_some(Notes { description, links })
}

fn group<'a, 's>(job: &View<'a, 's>, job_name: &str, view: &View<'a, 's>, kind: JobKind) -> Group {
    let (count, scaling) = update::count(view);
    if kind.runs_on_every_node() && count > 1 {
        view.error("Count", format_args!("must be 0 or 1: a {} job runs once on every node", kind.name()));
    }
    let restart = policy::restart(view, policy::default_restart(kind));
    let disk_mb = view.block("EphemeralDisk").and_then(|disk| disk.number("SizeMB", 10..=MAX_AMOUNT)).unwrap_or(300);
    let blocks = view.named_blocks("Tasks");
    let (asked, volumes) = (network::ports(view, &blocks), files::volumes(view));
    let scope = Scope::new(Some(&asked));
    scope.check_map(view, "Meta");
    blocks.iter().for_each(|task| scope.clone().check_task(task));
    if let Some(second) = blocks.iter().filter(|task| task.is_on("Leader")).nth(1) {
        second.error("Leader", "is set in another task of the group already");
    }
    let (group_name, task_names) = (view.name(), blocks.iter().filter_map(|task| task.text("Name")).collect());
    let setting =
        Setting { kind, job_name, group_name, task_names, restart, disk_mb, ports: &asked, volumes: &volumes };
    let mut ports = asked.clone();
    let mut tasks =
        while_storable(blocks.iter().filter_map(|view| task::task(view, &setting, &mut ports)), serde_json::to_vec);
    if tasks.len() == blocks.len() && !tasks.is_empty() && tasks.iter().all(|task| task.lifecycle.is_some()) {
        let problem =
            "every task has a `lifecycle`, so an allocation ends once its hooks have run, and sidecars with it";
        view.warn_at(view.node.place, problem, None);
    }
    network::apply_dns(view, &mut tasks);
    let group = Group {
        name: group_name.into(),
        count,
        constraints: constraint::all(view),
        restart,
        reschedule: policy::reschedule(view, kind, job.block("Reschedule").as_ref()),
        migrate: moving::migrate(job, view, kind),
        disconnect: moving::disconnect(view, kind),
        disk_mb,
        ports,
        shutdown_delay: view.span("ShutdownDelay").unwrap_or_default(),
        meta: view.map("Meta"),
        tasks,
        affinities: preference::affinities(view, kind),
        spreads: preference::spreads(view, kind),
        update: update::update(job, view, kind),
        scaling,
        services: service::all(view, &setting, None),
        disk_handover: files::handover(view),
        volumes,
    };
    files::check_per_alloc(view, &group, kind);
    group
}

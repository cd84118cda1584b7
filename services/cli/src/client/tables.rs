//! The lists and explanations that several commands show.

use std::cmp::Reverse;

use drayman_events::{Namespace, Timestamp};

use super::{
    model::{Alloc, Eval, EvalStatus, Job, Node, Shortfall},
    output::Style,
    text::{clock, counted, escaped, relative, table},
};

pub fn jobs(jobs: &[Job], style: Style, now: Timestamp) -> String {
    let has_others = jobs.iter().any(|job| job.namespace != *Namespace::default());
    let row = |job: &Job| {
        let namespace = if has_others { job.namespace.clone() } else { String::new() };
        let submitted = style.time(job.submit_time, now);
        [job.id.clone(), job_kind(job), job.priority.to_string(), job_status(job), submitted, namespace]
    };
    let last = if has_others { "Namespace" } else { "" };
    table(["ID", "Type", "Priority", "Status", "Submitted", last], jobs.iter().map(row), "No jobs")
}

pub fn job_kind(job: &Job) -> String {
    let role = [(job.is_periodic(), "/periodic"), (job.is_parameterized(), "/parameterized")];
    let role = role.into_iter().filter_map(|(has, name)| has.then_some(name));
    job.kind.map(|kind| kind.name()).into_iter().chain(role).collect()
}

pub fn job_status(job: &Job) -> String {
    format!("{}{}", job.status, if job.stop { " (stopped)" } else { "" })
}

pub fn nodes(nodes: &[Node], style: Style) -> String {
    let mut nodes: Vec<_> = nodes.iter().collect();
    nodes.sort_by_key(|node| &node.name);
    let last = if nodes.iter().any(|node| !node.status_description.is_empty()) { "Reason" } else { "" };
    let rows = nodes.into_iter().map(|node| {
        let class = if node.node_class.is_empty() { "-" } else { &node.node_class };
        let eligibility = if node.drain { "draining" } else { &node.scheduling_eligibility };
        let Node { id, name, datacenter, node_pool, status, status_description: why, .. } = node;
        [&*style.id(id), name, datacenter, node_pool, class, eligibility, status, why].map(str::to_owned)
    });
    table(["ID", "Name", "Datacenter", "Pool", "Class", "Eligibility", "Status", last], rows, "No nodes")
}

/// One line of a command's progress.
pub fn news(unix_nanos: i64, alloc: &Alloc, text: &str, style: Style) -> String {
    let clock = clock(Timestamp::from_unix_nanos(unix_nanos), "%H:%M:%S");
    escaped(format!("{clock}  {} {}  {text}", style.id(&alloc.id), alloc.name))
}

/// The allocations whose nodes no longer meet their jobs' constraints. Empty if there are none.
pub fn violations(allocs: &[Alloc], style: Style) -> String {
    let row = |alloc: &Alloc| {
        Some([style.id(&alloc.id), alloc.name.clone(), alloc.node_name.clone(), alloc.violation.clone()?])
    };
    table(["ID", "Name", "Node", "No longer met"], allocs.iter().filter_map(row), "")
}

/// Live ones first, then the newest.
pub fn allocs(allocs: &[Alloc], style: Style, now: Timestamp) -> String {
    let mut allocs: Vec<_> = allocs.iter().collect();
    allocs.sort_by_key(|alloc| Reverse((alloc.is_live(), alloc.create_index)));
    let rows = allocs.into_iter().map(|alloc| {
        [
            style.id(&alloc.id),
            alloc.name.clone(),
            alloc.node_name.clone(),
            alloc.version().to_string(),
            alloc.desired_status.to_string(),
            alloc.status(),
            style.time(alloc.create_time, now),
            style.time(alloc.modify_time, now),
        ]
    });
    table(["ID", "Name", "Node", "Version", "Desired", "Status", "Created", "Modified"], rows, "No allocations")
}

pub fn evals(evals: &[Eval], style: Style, now: Timestamp) -> String {
    let mut evals: Vec<_> = evals.iter().collect();
    evals.sort_by_key(|eval| Reverse(eval.create_index));
    let rows = evals.into_iter().map(|eval| {
        let created = style.time(eval.create_time, now);
        [style.id(&eval.id), eval.job_id.clone(), eval.triggered_by.clone(), eval.status.to_string(), created]
    });
    table(["ID", "Job", "Trigger", "Status", "Created"], rows, "No evaluations")
}

/// Why some of a job's work is waiting. Empty if none is.
pub fn waiting(evals: &[Eval]) -> String {
    let blocked = evals.iter().filter(|eval| eval.status == EvalStatus::Blocked);
    let groups = blocked.flat_map(|eval| &eval.shortfalls).map(|(group, shortfall)| unplaced(group, shortfall));
    groups.collect::<Vec<_>>().join("\n")
}

pub fn unplaced(group: &str, shortfall: &Shortfall) -> String {
    let filtered = shortfall.constraint_filtered.iter().map(|(filter, nodes)| (*nodes, escaped(filter)));
    let full = shortfall.dimension_exhausted.iter().map(|(what, nodes)| (*nodes, escaped(what) + " exhausted"));
    let line = |(nodes, why)| format!("\n  {} excluded: {why}", counted(nodes, "node"));
    let mut reasons: String = filtered.chain(full).map(line).collect();
    if shortfall.nodes_evaluated == 0 && reasons.is_empty() {
        reasons.push_str("\n  the cluster has no nodes");
    }
    format!("Group {group:?} cannot place {}:{reasons}", counted(shortfall.coalesced_failures + 1, "allocation"))
}

/// What follows an allocation's failure, once the scheduler has decided.
pub fn follow_up(alloc: &Alloc, style: Style, now: Timestamp) -> Option<String> {
    if !alloc.next_allocation.is_empty() {
        return Some(format!("was replaced by {}", style.id(&alloc.next_allocation)));
    }
    match alloc.reschedule_at {
        Some(time) if time > now => Some(format!("will be replaced {}", relative(time, now))),
        Some(_) => Some("is due to be replaced".to_owned()),
        None => alloc.reschedule_denied.then(|| "will not be replaced: no reschedule attempt is left".to_owned()),
    }
}

//! Compares what the log wants with the processes of a cluster that has settled.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Breach, Finding,
    log::{Ending, JobKind},
    picture::{Job, Picture},
    tasks::{Process, Tasks},
};

/// Tells a job's replicas apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Replica<'a> {
    Slot(u32),
    On(&'a str),
}

pub(crate) fn check(picture: &Picture, hosts: &[String], tasks: &Tasks) -> Vec<Finding> {
    let mut findings = [check_nodes(picture, hosts), check_starts(picture, tasks)].concat();
    let mut replicas = BTreeMap::<_, Vec<_>>::new();
    for process in &tasks.running {
        findings.extend(why_unwanted(picture, process).map(|why| Breach::Orphaned.of(format!("{process:?}: {why}"))));
        let replica = match (picture.jobs.get(&*process.job), picture.allocs.get(&*process.alloc)) {
            (Some(Job { kind: JobKind::System, .. }), _) => Replica::On(&process.host),
            (_, Some(alloc)) => Replica::Slot(alloc.placed.slot),
            (_, None) => continue,
        };
        replicas.entry((&*process.job, replica)).or_default().push(process);
    }
    let doubled = replicas.iter().filter(|(_, processes)| processes.len() > 1);
    findings.extend(doubled.map(|(replica, processes)| Breach::Doubled.of(format!("{replica:?} has {processes:?}"))));

    let running: BTreeSet<_> = tasks.running.iter().map(|process| &*process.alloc).collect();
    for (id, alloc) in &picture.allocs {
        let is_open = alloc.ending.is_none() && !alloc.is_lost && !alloc.is_collected;
        if is_open && !running.contains(id) {
            let job = &alloc.placed.job;
            findings.push(Breach::Missing.of(format!("allocation {id} of {job} has neither a process nor an end")));
        }
    }
    for (id, job) in picture.jobs.iter().filter(|(_, job)| !job.is_stopped) {
        let absent = wanted(picture, hosts, id, job).into_iter().filter(|it| !replicas.contains_key(&(*id, *it)));
        findings.extend(absent.map(|replica| Breach::Missing.of(format!("{replica:?} of {id} does not run"))));
    }
    findings
}

fn check_nodes(picture: &Picture, hosts: &[String]) -> Vec<Finding> {
    let check = |host: &String| {
        let nodes: Vec<_> = picture.nodes.values().filter(|node| node.name == host && !node.is_down).collect();
        let is_open = matches!(nodes[..], [node] if !node.is_draining && !node.is_ineligible && node.pressures == 0);
        (!is_open).then(|| Breach::NodeOut.of(format!("the nodes of {host} that are not down: {nodes:?}")))
    };
    hosts.iter().filter_map(check).collect()
}

fn check_starts(picture: &Picture, tasks: &Tasks) -> Vec<Finding> {
    let overlapped = |id| Breach::RanTwice.of(format!("allocation {id} had two processes at once"));
    let mut findings: Vec<_> = tasks.overlaps.iter().map(overlapped).collect();
    let mut starts = BTreeMap::<_, usize>::new();
    tasks.starts.iter().for_each(|id| *starts.entry(&**id).or_default() += 1);
    for (id, starts) in starts {
        // The reports on any other may be on their way, or have gone with a store.
        let reported =
            picture.allocs.get(id).filter(|it| matches!(it.ending, Some(Ending::Succeeded | Ending::Stopped)));
        if let Some(alloc) = reported.filter(|alloc| starts > alloc.restarts + 1) {
            let detail = format!("allocation {id} started {starts} times, with {} restarts", alloc.restarts);
            findings.push(Breach::RanTwice.of(detail));
        }
    }
    findings
}

fn why_unwanted(picture: &Picture, process: &Process) -> Option<&'static str> {
    let Some(alloc) = picture.allocs.get(&*process.alloc) else { return Some("its allocation was never placed") };
    let Some(job) = picture.jobs.get(&*alloc.placed.job).filter(|job| !job.is_stopped) else {
        return Some("its job is stopped or gone");
    };
    if !alloc.should_run() {
        Some("its allocation has ended, is lost or is to stop")
    } else if picture.nodes.get(&*alloc.placed.node).is_none_or(|node| node.name != process.host) {
        Some("its allocation is another node's")
    } else if process.mark != job.mark {
        Some("it is of another version of its job")
    } else if job.kind == JobKind::Batch {
        Some("it is batch work that has yet to end")
    } else {
        (job.kind == JobKind::Service && alloc.placed.slot >= job.count).then_some("it is beyond its job's count")
    }
}

fn wanted<'a>(picture: &Picture, hosts: &'a [String], id: &str, job: &Job) -> Vec<Replica<'a>> {
    let placed = || picture.allocs.values().filter(|alloc| alloc.placed.job == id);
    match job.kind {
        JobKind::Service => (0..job.count).map(Replica::Slot).collect(),
        JobKind::System => {
            // One that has failed is not tried again until its job or its node changes.
            let has_failed = |host: &str| {
                let is_there = |node: &str| picture.nodes.get(node).is_some_and(|it| it.name == host && !it.is_down);
                let last = placed().filter(|it| is_there(&it.placed.node)).max_by_key(|it| it.placed.index);
                last.is_some_and(|alloc| alloc.ending == Some(Ending::Failed) && !alloc.is_to_stop)
            };
            hosts.iter().filter(|host| !has_failed(host)).map(|host| Replica::On(host)).collect()
        }
        JobKind::Batch => {
            let done = placed().filter(|alloc| alloc.placed.index > job.index && alloc.ending.is_some());
            let done: BTreeSet<_> = done.map(|alloc| alloc.placed.slot).collect();
            (0..job.count).filter(|slot| !done.contains(slot)).map(Replica::Slot).collect()
        }
    }
}

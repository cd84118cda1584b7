//! From what people type to the one job, node or allocation that they mean.

use anyhow::{Context, Result, bail};
use drayman_events::AllocId;

use super::{
    api::{Api, Route},
    model::{Alloc, Job, Membership, Node},
    output::note,
    text::{columns, counted},
};

const SHOWN_MATCHES: usize = 20;

/// By ID, or else by a prefix of one.
pub fn find_job(api: &Api, typed: &str) -> Result<Option<Job>> {
    let mut jobs: Vec<Job> = api.get(Route::to(&["jobs"]).with("prefix", typed))?;
    if jobs.iter().any(|job| job.id == typed) {
        jobs.retain(|job| job.id == typed);
    }
    at_most_one("job", typed, jobs, |job| [job.id.clone(), job.namespace.clone(), job.status.clone()])
}

/// With a client for its namespace, since `*` is only for lists.
pub fn job(api: &Api, typed: &str) -> Result<(Api, Job)> {
    let place = api.namespace().map(|name| format!(" in the namespace {name:?}")).unwrap_or_default();
    let job = find_job(api, typed)?.with_context(|| format!("no job's ID is or starts with {typed:?}{place}"))?;
    Ok((api.clone().in_namespace(&job.namespace), job))
}

/// What a command does with the node that it is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

pub fn removed_nodes_route() -> Route {
    Route::to(&["nodes"]).with("removed", true)
}

/// Removed ones too.
pub fn all_nodes(api: &Api) -> Result<Vec<Node>> {
    let mut nodes: Vec<Node> = api.get(Route::to(&["nodes"]))?;
    nodes.extend(api.get::<Vec<Node>>(removed_nodes_route())?);
    // A removed node that still has work is in both lists.
    nodes.sort_by(|one, other| (&one.name, &one.id).cmp(&(&other.name, &other.id)));
    nodes.dedup_by(|one, other| one.id == other.id);
    Ok(nodes)
}

fn node_row(node: &&Node) -> [String; 3] {
    [node.id.clone(), node.name.clone(), node.status.clone()]
}

/// By name, or else by a prefix of its ID. A machine that was set up afresh shares its name with its old record, so a
/// read takes the one that is in service. A write never guesses.
pub fn node<'a>(nodes: &'a [Node], typed: &str, access: Access) -> Result<&'a Node> {
    let mut matches: Vec<_> = nodes.iter().filter(|node| node.name == typed).collect();
    let in_service: Vec<_> = matches.iter().filter(|node| node.is_ready_member()).collect();
    match (matches.len(), in_service.as_slice(), access) {
        (0, ..) => matches.extend(nodes.iter().filter(|node| node.id.starts_with(&typed.to_lowercase()))),
        (1, ..) => {}
        (count, [node], Access::Read) => {
            note(format_args!("{count} nodes are named {typed:?}. This is the one that is ready, {:.8}.", node.id));
            return Ok(node);
        }
        (count, ..) => bail!("{count} nodes are named {typed:?}; give the ID of one:\n{}", rows(&matches, node_row)),
    }
    at_most_one("node", typed, matches, node_row)?
        .with_context(|| format!("no node is named {typed:?} or has an ID that starts with it"))
}

/// For a command that names none. Removed nodes do not count.
pub fn only_node(nodes: &[Node]) -> Result<&Node> {
    let nodes: Vec<_> = nodes.iter().filter(|node| node.membership != Membership::Removed).collect();
    match nodes.as_slice() {
        [] => bail!("the cluster has no nodes"),
        [only] => Ok(only),
        _ => bail!("the cluster has {} nodes; choose one with --node-id:\n{}", nodes.len(), rows(&nodes, node_row)),
    }
}

pub fn alloc(api: &Api, typed: &str) -> Result<Alloc> {
    let prefix = typed.to_lowercase();
    if AllocId::starting_with(&prefix).is_none() {
        bail!("{typed:?} is not the start of an allocation's ID; `drayman job status JOB` lists them");
    }
    // An ID says enough, so only a namespace that was asked for narrows the search.
    let api = api.clone().in_namespace(api.namespace().unwrap_or("*"));
    let allocs: Vec<Alloc> = api.get(Route::to(&["allocations"]).with("prefix", prefix))?;
    at_most_one("allocation", typed, allocs, |alloc| [alloc.id.clone(), alloc.name.clone(), alloc.status()])?
        .with_context(|| format!("no allocation's ID starts with {typed:?}"))
}

fn rows<T, const N: usize>(matches: &[T], row: impl Fn(&T) -> [String; N]) -> String {
    columns(matches.iter().take(SHOWN_MATCHES).map(row)) + if matches.len() > SHOWN_MATCHES { "\n..." } else { "" }
}

pub fn at_most_one<T, const N: usize>(
    noun: &str,
    typed: &str,
    mut matches: Vec<T>,
    row: impl Fn(&T) -> [String; N],
) -> Result<Option<T>> {
    // An unset shell variable must not pick the only job there is.
    if typed.is_empty() {
        bail!("an empty name matches no {noun}");
    }
    if matches.len() > 1 {
        bail!("{typed:?} matches {}:\n{}", counted(matches.len(), noun), rows(&matches, row));
    }
    Ok(matches.pop())
}

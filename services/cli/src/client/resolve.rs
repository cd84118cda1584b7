//! From what people type to the one job, node or allocation that they mean.

use anyhow::{Context, Result, bail};
use drayman_events::AllocId;

use super::{
    api::{Api, Route},
    model::{Alloc, Job, Node},
    text::{columns, counted},
};

const SHOWN_MATCHES: usize = 20;

/// By ID, or else by a prefix of one.
pub fn find_job(api: &Api, typed: &str) -> Result<Option<Job>> {
    let mut jobs: Vec<Job> = api.get(Route::to(&["jobs"]).with("prefix", typed))?;
    if jobs.iter().any(|job| job.id == typed) {
        jobs.retain(|job| job.id == typed);
    }
    at_most_one("job", typed, jobs, |job| [job.id.clone(), job.status.clone()])
}

pub fn job(api: &Api, typed: &str) -> Result<Job> {
    find_job(api, typed)?.with_context(|| format!("no job's ID is or starts with {typed:?}"))
}

/// By name, or else by a prefix of its ID.
pub fn node<'a>(nodes: &'a [Node], typed: &str) -> Result<&'a Node> {
    let mut matches: Vec<_> = nodes.iter().filter(|node| node.name == typed).collect();
    if matches.is_empty() {
        matches.extend(nodes.iter().filter(|node| node.id.starts_with(&typed.to_lowercase())));
    }
    at_most_one("node", typed, matches, |node| [node.id.clone(), node.name.clone(), node.status.clone()])?
        .with_context(|| format!("no node is named {typed:?} or has an ID that starts with it"))
}

pub fn alloc(api: &Api, typed: &str) -> Result<Alloc> {
    let prefix = typed.to_lowercase();
    if AllocId::starting_with(&prefix).is_none() {
        bail!("{typed:?} is not the start of an allocation's ID; `drayman job status JOB` lists them");
    }
    let allocs: Vec<Alloc> = api.get(Route::to(&["allocations"]).with("prefix", prefix))?;
    at_most_one("allocation", typed, allocs, |alloc| [alloc.id.clone(), alloc.name.clone(), alloc.status()])?
        .with_context(|| format!("no allocation's ID starts with {typed:?}"))
}

fn at_most_one<T, const N: usize>(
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
        let more = if matches.len() > SHOWN_MATCHES { "\n..." } else { "" };
        let rows = columns(matches.iter().take(SHOWN_MATCHES).map(row));
        bail!("{typed:?} matches {}:\n{rows}{more}", counted(matches.len(), noun));
    }
    Ok(matches.pop())
}

//! States as words. Each tone has its own sign as well as its colour.

use drayman_events::{Ending, Shortfall};
use drayman_state::{Alloc, AllocStatus, JobStatus, JobVersion, Liveness, Membership, Node, State};
use drayman_story::counted;
use maud::{Markup, Render, html};

/// The worst comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Bad,
    Warn,
    Busy,
    Good,
    Idle,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Status(pub Tone, pub &'static str);

impl Render for Status {
    fn render(&self) -> Markup {
        let (class, sign) = match self.0 {
            Tone::Bad => ("bad", "✕"),
            Tone::Warn => ("warn", "▲"),
            Tone::Busy => ("busy", "◐"),
            Tone::Good => ("good", "●"),
            Tone::Idle => ("idle", "○"),
        };
        html! { span class={ "status " (class) } { span aria-hidden="true" { (sign) } (self.1) } }
    }
}

pub const OF_NODES: &[&str] =
    &["ready", "down", "disconnected", "pressure", "unhealthy", "draining", "ineligible", "left", "removed"];
pub const OF_JOBS: &[&str] = &["running", "waiting", "pending", "stopped", "dead"];
pub const OF_ALLOCS: &[&str] =
    &["running", "pending", "stopping", "complete", "stopped", "failed", "evicted", "lost", "unknown"];

/// Membership, liveness, scheduling and pressure.
pub fn properties(node: &Node) -> [Status; 4] {
    let membership = match node.membership() {
        Membership::Member => Status(Tone::Good, "member"),
        Membership::Left(_) => Status(Tone::Idle, "left"),
        Membership::Removed(_) => Status(Tone::Idle, "removed"),
    };
    let liveness = match node.liveness {
        Liveness::Ready if node.departure.is_some() => Status(Tone::Idle, "away"),
        Liveness::Ready => Status(Tone::Good, "ready"),
        Liveness::Disconnected { .. } => Status(Tone::Warn, "disconnected"),
        Liveness::Down { .. } => Status(Tone::Bad, "down"),
    };
    let scheduling = match node {
        Node { drain: Some(_), .. } => Status(Tone::Busy, "draining"),
        Node { eligible: false, .. } => Status(Tone::Idle, "ineligible"),
        Node { health_problem: Some(_), .. } => Status(Tone::Warn, "unhealthy"),
        _ => Status(Tone::Good, "eligible"),
    };
    let pressure = if node.pressure.is_empty() { Status(Tone::Good, "none") } else { Status(Tone::Warn, "pressure") };
    [membership, liveness, scheduling, pressure]
}

/// The one of its properties that matters most.
pub fn of_node(node: &Node) -> Status {
    let [membership, liveness, scheduling, pressure] = properties(node);
    let unusual = [membership, liveness, pressure, scheduling].into_iter().find(|status| status.0 != Tone::Good);
    unusual.unwrap_or(liveness)
}

pub fn of_job(state: &State, job: &JobVersion) -> Status {
    match state.job_status(job) {
        _ if job.is_purged() => Status(Tone::Idle, "purged"),
        _ if job.stopped.is_some() => Status(Tone::Idle, "stopped"),
        _ if !shortfalls(state, job).is_empty() => Status(Tone::Warn, "waiting"),
        JobStatus::Running => Status(Tone::Good, "running"),
        JobStatus::Pending => Status(Tone::Busy, "pending"),
        JobStatus::Dead => Status(Tone::Idle, "dead"),
    }
}

pub fn of_alloc(alloc: &Alloc) -> Status {
    match alloc.status() {
        AllocStatus::Ended(Ending::Succeeded) => Status(Tone::Idle, "complete"),
        _ if alloc.eviction.is_some() => Status(Tone::Warn, "evicted"),
        AllocStatus::Pending | AllocStatus::Running if alloc.stop.is_some() => Status(Tone::Busy, "stopping"),
        AllocStatus::Pending => Status(Tone::Busy, "pending"),
        AllocStatus::Running => Status(Tone::Good, "running"),
        AllocStatus::Ended(Ending::Stopped) => Status(Tone::Idle, "stopped"),
        AllocStatus::Ended(Ending::Failed) => Status(Tone::Bad, "failed"),
        AllocStatus::Unknown => Status(Tone::Warn, "unknown"),
        AllocStatus::Lost => Status(Tone::Bad, "lost"),
    }
}

pub fn shortfalls<'a>(state: &'a State, job: &JobVersion) -> &'a [Shortfall] {
    state.blocked_eval(&job.spec.key()).map_or(&[], |eval| &eval.shortfalls)
}

pub fn waiting_reason(short: &Shortfall) -> String {
    let excluded = short.excluded.iter().map(|(why, nodes)| format!("{why} ({})", counted(*nodes as usize, "node")));
    let reasons = excluded.collect::<Vec<_>>().join(", ");
    let reasons = if reasons.is_empty() { "there are no nodes" } else { &reasons };
    format!("No room for {} of {}: {reasons}.", counted(short.missing as usize, "replica"), short.group)
}

/// What lies behind [`of_node`].
pub fn node_reason(node: &Node) -> String {
    match (node.membership(), &node.liveness, node.pressure.values().next(), &node.drain) {
        (Membership::Removed(removal), ..) => removal.reason.clone(),
        (Membership::Left(why), ..) => why.to_string(),
        (_, Liveness::Down { reason, .. } | Liveness::Disconnected { reason, .. }, ..) => reason.clone(),
        (_, _, Some(pressure), _) => pressure.breach.explain(),
        (.., Some(drain)) if drain.spec.reason.is_empty() => drain.purpose.to_string(),
        (.., Some(drain)) => drain.spec.reason.clone(),
        _ => node.health_problem.clone().unwrap_or_default(),
    }
}

//! The format level, which keeps out of the log what a process that has yet to be upgraded could not read.

use drayman_events::{
    Event, NodeProfile, RefusalKind,
    event::{FORMAT_LEVEL, FormatLevelRaised},
};

use super::{Decision, Refusal};
use crate::{Membership, Node, State};

const NAMES_SHOWN: usize = 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum LevelRefusal {
    #[error("{0} needs format level {1}, which this log has not been raised to")]
    NotRaised(&'static str, u32),
    #[error("the log is at format level {0}, and a level is never lowered")]
    Lowered(u32),
    #[error("the recorder knows format levels up to {FORMAT_LEVEL}; upgrade it first")]
    OldRecorder,
    #[error("format level {0} is unknown to {1}; upgrade or remove each first")]
    OldNodes(u32, String),
    #[error("the log is at format level {log}, and this agent knows levels up to {agent}; upgrade it")]
    OldAgent { log: u32, agent: u32 },
}

impl LevelRefusal {
    pub fn kind(&self) -> RefusalKind {
        if matches!(self, Self::Lowered(_)) { RefusalKind::Invalid } else { RefusalKind::Conflict }
    }
}

impl State {
    /// The nodes whose agents must know a level before it is raised. One that is down may return without a restart.
    pub fn nodes_taking_part(&self) -> impl Iterator<Item = &Node> {
        let nodes = self.nodes.values().map(AsRef::as_ref);
        nodes.filter(|node: &&Node| node.membership() == Membership::Member || node.drain.is_some())
    }
}

/// The other services are not in the state, so the gateway has asked them.
pub(super) fn raise(state: &State, level: u32, out: &mut Decision) -> Result<(), Refusal> {
    let present = state.cluster.format_level;
    if level < present {
        return Err(LevelRefusal::Lowered(present).into());
    }
    if level == present {
        return Ok(());
    }
    if level > FORMAT_LEVEL {
        return Err(LevelRefusal::OldRecorder.into());
    }
    let old = state.nodes_taking_part().filter(|node| node.profile.format_level() < level);
    let mut names: Vec<_> = old.map(|node| format!("node {}", node.profile.name)).collect();
    if names.is_empty() {
        out.record(FormatLevelRaised { level });
        return Ok(());
    }
    names.sort();
    let rest = names.split_off(names.len().min(NAMES_SHOWN)).len();
    names.extend((rest > 0).then(|| format!("and {rest} more")));
    Err(LevelRefusal::OldNodes(level, names.join(", ")).into())
}

pub(super) fn check_agent(state: &State, profile: &NodeProfile) -> Result<(), Refusal> {
    let (log, agent) = (state.cluster.format_level, profile.format_level());
    if agent < log { Err(LevelRefusal::OldAgent { log, agent }.into()) } else { Ok(()) }
}

pub(super) fn check_events(state: &State, decision: &Decision) -> Result<(), Refusal> {
    let mut level = state.cluster.format_level;
    for (_, event) in &decision.events {
        match event {
            Event::FormatLevelRaised(raised) => level = raised.level,
            event if event.level() > level => return Err(LevelRefusal::NotRaised(event.name(), event.level()).into()),
            _ => {}
        }
    }
    Ok(())
}

//! The longer parts of some events' sentences.

use drayman_events::{
    AllocId, Cleaned, Rights, Shortfall, Span, TaskStopCause, TokenId, Trigger,
    event::{NodeDrainStarted, NodeReclaimed},
};

use crate::words::{counted, lasting, listed, quoted};

const SHOWN_NODES: usize = 10;
const SHOWN_REMOVALS: usize = 3;
const LONGEST_VALUE: usize = 120;

pub fn listing(added: &[String], dropped: &[String]) -> String {
    let change = |verb, names: &[String]| format!("{verb} {}", listed(names, SHOWN_NODES));
    match (added, dropped) {
        ([], []) => "adds and drops nothing".to_owned(),
        (_, []) => change("adds", added),
        ([], _) => change("drops", dropped),
        _ => format!("{}, and {}", change("adds", added), change("drops", dropped)),
    }
}

/// In quotes unless it is one word, and cut if it is long.
pub fn value(text: &str) -> String {
    let mut shown: String = text.chars().take(LONGEST_VALUE).collect();
    if shown.len() < text.len() {
        shown += "...";
    }
    if shown.is_empty() || shown.contains([' ', '"']) { format!("\"{shown}\"") } else { shown }
}

pub fn drain_terms(drain: &NodeDrainStarted) -> String {
    let mut terms = vec![match drain.deadline {
        Some(Span::ZERO) => "forced".to_owned(),
        Some(span) => format!("deadline {}", lasting(span)),
        None => "no deadline".to_owned(),
    }];
    terms.extend(drain.start_first.then(|| "replacements start first".to_owned()));
    terms.extend(drain.ignore_system.then(|| "system jobs stay".to_owned()));
    terms.join(", ")
}

/// One cycle, from the reading before its clean-ups to the reading after them.
pub fn reclaimed(NodeReclaimed { before, cleanups, after, .. }: &NodeReclaimed) -> String {
    let done: Vec<_> = cleanups.iter().map(cleaned).collect();
    let done = if done.is_empty() { "no clean-up applies".to_owned() } else { done.join("; ") };
    format!("{}; {done}; {}", before.explain(), after.explain(before.signal))
}

pub fn cleaned(cleaned: &Cleaned) -> String {
    let short = |name: &String| name.parse().map_or_else(|_| name.clone(), AllocId::short);
    let mut names: Vec<_> = cleaned.removed.iter().take(SHOWN_REMOVALS).map(short).collect();
    if names.is_empty() {
        return cleaned.explain();
    }
    names.extend((names.len() < cleaned.count as usize).then(|| "...".to_owned()));
    format!("{} [{}]", cleaned.explain(), names.join(", "))
}

pub fn terms(terms: &drayman_events::RolloutTerms) -> String {
    let first = match terms.canaries {
        0 => String::new(),
        1 => ", after 1 canary".to_owned(),
        canaries => format!(", after {canaries} canaries"),
    };
    format!("{} of {}{first}", terms.total, terms.group)
}

pub fn trigger(trigger: Trigger) -> &'static str {
    match trigger {
        Trigger::JobRegistered => "it was submitted",
        Trigger::Launched => "its parent launched it",
        Trigger::Asked => "somebody asked",
        Trigger::AllocStopped => "an allocation was stopped",
        Trigger::JobStopped => "it was stopped",
        Trigger::NodeChanged => "a node changed",
        Trigger::AllocChanged => "an allocation changed",
        Trigger::Waiting => "there may be room for its waiting work",
        Trigger::Deployment => "its deployment moved on",
        Trigger::Takeover => "a scheduler took over",
        Trigger::Rebalance => "it is to be rebalanced",
    }
}

/// Such as `job web, of priority 90`.
pub fn preemptor(by: &drayman_events::Preemptor) -> String {
    let key = drayman_events::JobKey::new(&by.namespace, &by.job);
    let job = if by.job.is_empty() {
        "a job in another namespace".to_owned()
    } else {
        format!("job {}", super::job_called(&key))
    };
    format!("{job}, of priority {}", by.priority)
}

pub fn preempting(preemption: drayman_events::Preemption) -> String {
    let kinds = drayman_events::job::JobKind::ALL.iter().filter(|kind| preemption.allows(**kind));
    let names: Vec<_> = kinds.map(|kind| kind.name()).collect();
    if names.is_empty() { "no job may preempt".to_owned() } else { format!("{} jobs may preempt", names.join(", ")) }
}

pub fn shortfall(Shortfall { group, missing, excluded, .. }: &Shortfall) -> String {
    let reasons = excluded.iter().map(|(filter, nodes)| format!("{}: {filter}", counted(*nodes as usize, "node")));
    let reasons = if excluded.is_empty() { "no nodes".to_owned() } else { reasons.collect::<Vec<_>>().join(", ") };
    format!("{missing} of group {group} waiting ({reasons})")
}

pub fn stopping(why: &TaskStopCause) -> String {
    match why {
        TaskStopCause::Requested => "as asked".to_owned(),
        TaskStopCause::Evicted(grounds) => format!("because it was evicted {grounds}"),
        TaskStopCause::SiblingFailed(other) => format!("because task {other} failed"),
        TaskStopCause::AgentStopping => "because its agent is stopping".to_owned(),
        TaskStopCause::Disconnected => "because the cluster is out of reach".to_owned(),
        TaskStopCause::Forgotten => "because the cluster has forgotten it".to_owned(),
        TaskStopCause::Restart(cause) => format!("to be restarted, because {cause}"),
        TaskStopCause::Failed(reason) => format!("because it has failed ({reason})"),
        TaskStopCause::LeaderEnded(leader) => format!("because its leader, task {leader}, has ended"),
        TaskStopCause::MainTasksEnded => "because the main tasks have ended".to_owned(),
        TaskStopCause::OutOfTime => "because its node can wait for it no longer".to_owned(),
    }
}

pub(super) fn token(id: TokenId, name: &str) -> String {
    format!("token {}{}", id.short(), quoted(name))
}

pub(super) fn rights(rights: &Rights) -> String {
    match rights {
        Rights::Management => "management rights".to_owned(),
        Rights::Policies(names) => {
            format!("the rights of {}", names.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(", "))
        }
    }
}

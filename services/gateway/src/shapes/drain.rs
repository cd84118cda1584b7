use drayman_events::{DrainPurpose, Filter, Span, wire::Fate};
use drayman_state::{Alloc, Drain, DrainEnding, DrainWait, Node, Stamp};
use serde_json::{Map, Value, json};

use super::{id_or_empty, map_or_null, merged};
use crate::views::Waiting;

/// Go's zero time, which Nomad writes for a drain without a deadline.
const NEVER: &str = "0001-01-01T00:00:00Z";
/// Where Nomad's clients put the reason.
pub const MESSAGE_KEY: &str = "message";

pub fn strategy(drain: &Drain, waiting: &[Waiting]) -> Value {
    let deadline = match drain.spec.deadline {
        None => 0,
        Some(Span::ZERO) => -1,
        Some(span) => i64::try_from(span.as_nanos()).unwrap_or(i64::MAX),
    };
    json!({
        "Deadline": deadline,
        "IgnoreSystemJobs": drain.spec.ignore_system,
        "ForceDeadline": drain.deadline_at.map_or(NEVER.to_owned(), |at| at.to_string()),
        "StartedAt": drain.started.time,
        "Purpose": drain.purpose,
        "Reason": drain.spec.reason,
        "StartFirst": drain.spec.start_first,
        "Waiting": waiting.iter().map(|waiting| wait(drain, waiting)).collect::<Value>(),
    })
}

/// The drain under way, or else the one before.
pub fn latest(node: &Node) -> Option<(&Drain, Option<DrainEnding>, Stamp)> {
    let past = || node.last_drain.as_ref().map(|past| (&past.drain, Some(past.ending), past.ended));
    node.drain.as_ref().map(|drain| (drain, None, drain.started)).or_else(past)
}

pub fn last(node: &Node) -> Option<Value> {
    let (drain, ending, updated) = latest(node)?;
    let status = match ending {
        None => "draining",
        Some(DrainEnding::Completed) => "complete",
        Some(DrainEnding::Canceled) => "canceled",
        Some(DrainEnding::Abandoned) => "abandoned",
    };
    let mut meta = drain.spec.meta.clone();
    if !drain.spec.reason.is_empty() {
        meta.entry(MESSAGE_KEY.to_owned()).or_insert_with(|| drain.spec.reason.clone());
    }
    Some(json!({
        "StartedAt": drain.started.time,
        "UpdatedAt": updated.time,
        "Status": status,
        "AccessorID": "",
        "Meta": map_or_null(meta),
    }))
}

pub fn event(drain: &Drain, ending: Option<DrainEnding>) -> String {
    match (ending, drain.purpose, drain.spec.reason.as_str()) {
        (None, DrainPurpose::Operator, reason) if !reason.is_empty() => format!("Drain started: {reason}"),
        (None, purpose, _) => format!("Drain started because {purpose}"),
        (Some(DrainEnding::Completed), ..) => "Drain complete".to_owned(),
        (Some(DrainEnding::Canceled), ..) => "Drain canceled".to_owned(),
        (Some(DrainEnding::Abandoned), ..) => "Drain abandoned: the node went away before its work ended".to_owned(),
    }
}

fn naming(alloc: &Alloc) -> Value {
    json!({"AllocID": alloc.id, "Name": alloc.name(), "JobID": alloc.job.id})
}

/// Takes from a row about an allocation all that tells of its job. The row stays, or the drain would seem to be idle.
pub fn conceal(row: &mut Value) {
    let hidden = [
        ("Name", json!("(hidden)")),
        ("JobID", json!("")),
        ("Message", json!("this token may not read its job")),
        ("Excluded", json!({})),
    ];
    for (field, stand_in) in hidden {
        if let Some(value) = row.get_mut(field) {
            *value = stand_in;
        }
    }
}

fn wait(drain: &Drain, waiting: &Waiting) -> Value {
    let (reason, message) = match waiting.wait {
        DrainWait::Stopping => ("stopping", "it was told to stop, and has not ended yet".to_owned()),
        DrainWait::Finishing => match drain.deadline_at {
            Some(_) => ("finishing", "batch work may run until it finishes or the deadline passes".to_owned()),
            None => ("finishing", "batch work may run until it finishes, as the drain has no deadline".to_owned()),
        },
        DrainWait::Last => ("last", "system jobs stop after all other work".to_owned()),
        DrainWait::Replacement(id) => ("replacement", format!("its replacement {id} is not healthy yet")),
        DrainWait::FailedReplacement(id) => {
            ("replacement", format!("its replacement {id} has failed, and the job allows no further attempt"))
        }
        DrainWait::Room => ("room", no_room(waiting)),
        DrainWait::Pace { unhealthy, max_parallel } => {
            let replicas = if unhealthy == 1 { "replica of its group is" } else { "replicas of its group are" };
            ("pace", format!("{unhealthy} {replicas} not healthy yet, and max_parallel is {max_parallel}"))
        }
        DrainWait::Scheduler => ("scheduler", "nothing holds it back, and the scheduler has yet to act".to_owned()),
    };
    merged(naming(&waiting.alloc), json!({"Reason": reason, "Message": message}))
}

fn no_room(Waiting { alloc, blocked, .. }: &Waiting) -> String {
    let shortfalls = blocked.iter().flat_map(|eval| &eval.shortfalls).filter(|short| short.group == alloc.group);
    let reason = |(filter, nodes): &(Filter, u32)| match nodes {
        1 => format!("{filter} (1 node)"),
        _ => format!("{filter} ({nodes} nodes)"),
    };
    let reasons: Vec<_> = shortfalls.flat_map(|short| &short.excluded).map(reason).collect();
    format!("no node can take a replica of its group: {}", reasons.join(", "))
}

/// One line of a dry run. `target` is the node that `fate` names, if any.
pub fn previewed(alloc: &Alloc, fate: &Fate, target: Option<&Node>) -> Value {
    let (name, excluded) = match fate {
        Fate::MovesTo(_) => ("moves", [].as_slice()),
        Fate::FitsNowhere(excluded) => ("fits_nowhere", excluded.as_slice()),
        Fate::Stops => ("stops", [].as_slice()),
        Fate::Stays => ("stays", [].as_slice()),
    };
    let excluded: Map<_, _> = excluded.iter().map(|(filter, nodes)| (filter.to_string(), json!(nodes))).collect();
    let more = json!({
        "Fate": name,
        "NodeID": id_or_empty(target.map(|node| node.id)),
        "NodeName": target.map_or("", |node| &node.profile.name),
        "Excluded": excluded,
    });
    merged(naming(alloc), more)
}

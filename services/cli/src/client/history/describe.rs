//! An event as one line for people.

use std::collections::HashMap;

use drayman_events::{NodeId, Resources, Shortfall, Span, TaskStopCause, Timestamp, event};
use serde::Deserialize;
use serde_json::Value;

use super::pressure;
use crate::client::{
    model::{Node, ending_name},
    output::Style,
    text::{self, counted, escaped, rough, with_reason},
};

/// Shown in columns of their own, or as what the event is about.
const SHOWN_APART: [&str; 9] = ["index", "time", "type", "actor", "cause", "namespace", "job", "alloc", "node"];
const LONGEST_VALUE: usize = 120;
const SHOWN_NAMES: usize = 10;

pub struct Narrator {
    node_names: HashMap<String, String>,
    style: Style,
}

impl Narrator {
    pub fn new(nodes: &[Node], style: Style) -> Self {
        Self { node_names: nodes.iter().map(|node| (node.id.clone(), node.name.clone())).collect(), style }
    }

    pub fn line(&mut self, event: &Value) -> String {
        if let (Some(id), Some(name)) =
            (event["node"].as_str(), event["profile"]["name"].as_str().or(event["name"].as_str()))
        {
            self.node_names.insert(id.to_owned(), name.to_owned());
        }
        let time = Timestamp::deserialize(&event["time"]).map(|time| text::clock(time, "%Y-%m-%d %H:%M:%S%.3f"));
        let kind = event["type"].as_str().unwrap_or_default();
        let details = self.known(kind, event).unwrap_or_else(|| self.generic(event));
        let parts: Vec<_> = [self.subject(event), details].into_iter().filter(|part| !part.is_empty()).collect();
        let mut line = format!(
            "{:>5}  {}  {kind:<22}  {}",
            event["index"].to_string(),
            time.unwrap_or_default(),
            parts.join(": ")
        );
        if self.style.verbose {
            line += &format!("  [by {}; cause {}]", self.value(&event["actor"]), self.generic(&event["cause"]));
        }
        escaped(line.trim_end())
    }

    fn subject(&self, event: &Value) -> String {
        let node =
            event["node"].as_str().map(|id| self.node_names.get(id).cloned().unwrap_or_else(|| self.style.id(id)));
        let alloc = event["alloc"].as_str().map(|id| self.style.id(id));
        let on = (node.is_some() && (alloc.is_some() || event["job"].is_string())).then(|| "on".to_owned());
        [event["job"].as_str().map(str::to_owned), alloc, on, node].into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    /// `None` for a type that needs no wording of its own, or that this build does not know.
    fn known(&self, kind: &str, json: &Value) -> Option<String> {
        macro_rules! wordings {
            ($($name:ident { $($field:ident),* } => $text:expr,)*) => {
                match kind {
                    $(stringify!($name) => {
                        let event::$name { $($field,)* .. } = Deserialize::deserialize(json).ok()?;
                        Some($text)
                    })*
                    _ => None,
                }
            };
        }
        let id = |id: &dyn ToString| self.style.id(&id.to_string());
        let moment = |time| text::clock(time, "%F %T");
        wordings! {
            EpochClaimed { role, epoch } => format!("{role}, epoch {epoch}"),
            NodeRegistered { profile } => {
                let Resources { cpu_mhz, memory_mb, disk_mb } = profile.capacity;
                format!("in {}, with {cpu_mhz} MHz, {memory_mb} MB of memory, {disk_mb} MB of disk", profile.datacenter)
            },
            BrakeEngaged { silent, nodes } => {
                format!("{silent} of {nodes} nodes fell silent together, so none is marked down for now")
            },
            BrakeReleased {} => "silent nodes are marked down again".to_owned(),
            DiscoveryChanged { source, added, dropped } => format!("{source} {}", listing(&added, &dropped)),
            DiscoveryHeld { source, added, dropped, would_leave, members } => {
                let change = listing(&added, &dropped);
                format!("{source} {change}; not applied, because {would_leave} of {members} members would leave")
            },
            DiscoveryStopped {} => "agents register themselves again".to_owned(),
            NodeDown { reason, held } => if held { with_reason("held down by an outside verdict", &reason) } else { reason },
            NodeDisconnected { reason, until } => format!("{reason}; waited for until {}", moment(until)),
            NodeUp {} => "heard from again".to_owned(),
            NodeVerdictLifted {} => "no longer held down".to_owned(),
            NodeLeft { why } => why.to_string(),
            NodeJoined {} => "a member".to_owned(),
            NodeRemoved { reason } => with_reason(format!("by {}", self.value(&json["actor"])), &reason),
            NodeReadmitted {} => format!("by {}", self.value(&json["actor"])),
            NodePurged { reason, keeps_tombstone } => {
                with_reason(if keeps_tombstone { "forgotten, but still removed" } else { "forgotten" }, &reason)
            },
            NodeEligibilityChanged { eligible } => if eligible { "eligible" } else { "ineligible" }.to_owned(),
            NodeHealthChanged { problem } => match problem {
                Some(problem) => with_reason("its health command fails", &problem),
                None => "its health command passes".to_owned(),
            },
            NodeMetaSet { key, value } => format!("{key} = {}", self.value(&value.into())),
            NodeMetaUnset { key, hides_static } => if hides_static { key + ", hiding its static value" } else { key },
            NodeMetaReset { key } => key + " follows the node's configuration again",
            NodeDrainStarted { purpose, deadline, start_first, ignore_system, reason } => {
                let (terms, purpose) = (text::drain_terms(deadline, start_first, ignore_system), purpose.to_string());
                with_reason(format!("{terms}, because {purpose}"), if reason == purpose { "" } else { &reason })
            },
            NodeDrainCompleted {} => "all the work that had to go has ended".to_owned(),
            NodeDrainCanceled { reason } => with_reason(format!("by {}", self.value(&json["actor"])), &reason),
            NodeDrainAbandoned { reason } => reason,
            NodePressureStarted { breach } => {
                format!("under {} pressure, so it takes no new work: {}", breach.signal.resource(), breach.explain())
            },
            NodePressureEnded { signal } => format!("{signal} has stayed clear of its thresholds"),
            NodeReclaimed { before, cleanups, after } => pressure::reclaimed(&before, &cleanups, &after, self.style),
            NodeTidied { rule, cleaned } => format!("{}, because {rule}", pressure::cleaned(&cleaned, self.style)),
            JobVersionCollected { job_index } => format!("the version of event {job_index}"),
            EvalCollected { eval } => format!("evaluation {}", id(&eval)),
            JobRegistered { version, spec } => {
                format!("version {version}, a {} job with {}", spec.kind.name(), counted(spec.groups.len(), "group"))
            },
            JobStopped { version, purge } => format!("version {version}{}", if purge { ", purged" } else { "" }),
            EvalRequested { eval } => {
                format!("evaluation {} ({})", id(&eval), self.value(&json["trigger"]).replace('_', " "))
            },
            EvalBlocked { eval, shortfalls } => {
                format!("evaluation {}: {}", id(&eval), shortfalls.iter().map(shortfall).collect::<Vec<_>>().join("; "))
            },
            EvalCompleted { eval, blocked_eval } => {
                let rest = blocked_eval.map(|blocked| format!(", with work waiting under {}", id(&blocked)));
                format!("evaluation {}{}", id(&eval), rest.unwrap_or_default())
            },
            EvalCanceled { eval } => format!("evaluation {}", id(&eval)),
            AllocPlaced { group, slot, resources, ports, replaces } => {
                let ports: String = ports.iter().map(|port| format!(", port {} {}", port.label, port.port)).collect();
                let replaces = replaces.map(|old| format!(", replacing {}", id(&old))).unwrap_or_default();
                format!("{group}[{slot}], {} MHz, {} MB{ports}{replaces}", resources.cpu_mhz, resources.memory_mb)
            },
            AllocUpdated { job_index } => format!("carries on under the job as of event {job_index}"),
            AllocStopRequested { reason } => reason.to_string(),
            AllocEnded { ending } => ending_name(ending).to_owned(),
            AllocLost { group, slot } => format!("{group}[{slot}], because its node is down"),
            AllocEvicted { group, slot, eviction } => format!("{group}[{slot}], {}", eviction.explain()),
            AllocUnknown { until } => match until {
                Some(until) => format!("its node is out of reach; waited for until {}", moment(until)),
                None => "its node is out of reach; waited for without end".to_owned(),
            },
            AllocFound {} => "its node is back, and it carries on".to_owned(),
            AllocRescheduleDelayed { until } => format!("to be replaced at {}", moment(until)),
            AllocRescheduleDenied {} => "no reschedule attempt is left".to_owned(),
            TaskPreparing { task, message } => format!("task {task}, {message}"),
            TaskStarted { task } => format!("task {task}"),
            TaskStartFailed { task, error } => format!("task {task}, {error}"),
            TaskExited { task, exit } => format!("task {task}, {exit}"),
            TaskRestarting { task, delay } => format!("task {task}, in {}", rough(delay)),
            TaskStopping { task, why, delay } => {
                let delay = if delay == Span::ZERO { String::new() } else { format!(" in {}", rough(delay)) };
                match why {
                    TaskStopCause::Evicted(grounds) => format!("task {task}{delay}, because it was evicted {grounds}"),
                    TaskStopCause::Requested => format!("task {task}{delay}, as asked"),
                    TaskStopCause::SiblingFailed(other) => format!("task {task}{delay}, because task {other} failed"),
                    TaskStopCause::AgentStopping => format!("task {task}{delay}, because its agent is stopping"),
                    TaskStopCause::Disconnected => format!("task {task}{delay}, because the cluster is out of reach"),
                    TaskStopCause::Forgotten => format!("task {task}{delay}, because the cluster has forgotten it"),
                }
            },
            TaskEnded { task, ending, reason } => {
                let reason = if reason.is_empty() { reason } else { format!(" ({reason})") };
                format!("task {task} {}{reason}", ending_name(ending))
            },
        }
    }

    fn generic(&self, event: &Value) -> String {
        let fields = event.as_object().into_iter().flatten();
        let own = fields.filter(|(name, value)| !SHOWN_APART.contains(&name.as_str()) && !value.is_null());
        own.map(|(name, value)| format!("{name}={}", self.value(value))).collect::<Vec<_>>().join(" ")
    }

    fn value(&self, value: &Value) -> String {
        let text = match value.as_str() {
            Some(id) if id.parse::<NodeId>().is_ok() => {
                self.node_names.get(id).cloned().unwrap_or_else(|| self.style.id(id))
            }
            Some(word) if !word.is_empty() && !word.contains([' ', '"']) => word.to_owned(),
            _ => value.to_string(),
        };
        match text.char_indices().nth(LONGEST_VALUE) {
            Some((end, _)) if !self.style.verbose => format!("{}...", &text[..end]),
            _ => text,
        }
    }
}

fn listing(added: &[String], dropped: &[String]) -> String {
    let changes = [("adds", added), ("drops", dropped)].into_iter().filter(|(_, names)| !names.is_empty());
    let changes: Vec<_> =
        changes.map(|(verb, names)| format!("{verb} {}", text::some_of(names, SHOWN_NAMES))).collect();
    if changes.is_empty() { "adds and drops nothing".to_owned() } else { changes.join(" and ") }
}

fn shortfall(Shortfall { group, missing, excluded, .. }: &Shortfall) -> String {
    let reasons: Vec<_> =
        excluded.iter().map(|(filter, nodes)| format!("{}: {filter}", counted(*nodes as usize, "node"))).collect();
    let reasons = if reasons.is_empty() { "no nodes".to_owned() } else { reasons.join(", ") };
    format!("{missing} of group {group} waiting ({reasons})")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_clean_up_is_told_from_the_reading_before_to_the_reading_after() {
        let line = Narrator::new(&[], Style { json: false, verbose: false }).line(&json!({
            "type": "NodeReclaimed", "node": NodeId::from(1), "name": "web-1", "at": "2026-12-25T03:00:00Z",
            "before": {
                "signal": "nodefs.inodesFree", "severity": "soft",
                "threshold": 50, "target": 80, "available": 60, "capacity": 1000,
            },
            "cleanups": [
                {"cleanup": "dead_containers", "count": 0, "removed": [], "error": "no engine"},
                {"cleanup": "unused_images", "count": 4, "removed": ["a", "b", "c", "d"]},
            ],
            "after": {"too_little": {"available": 70}},
        }));
        let story = "web-1: nodefs.inodesFree was 60 inodes, below the 80 inodes that the soft threshold of 50 inodes \
            and the minimum reclaim ask for; dead containers: none removed, with an error (no engine); \
            unused images: 4 removed [a, b, c, ...]; measured again: 70 inodes available, which is too little";
        assert!(line.ends_with(story), "{line}");
    }

    #[test]
    fn an_event_from_a_newer_build_is_shown_field_by_field_on_one_line() {
        let id = "0a1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9";
        let nodes = [Node { id: id.into(), name: "web-1".into(), ..Node::default() }];
        let line = Narrator::new(&nodes, Style { json: false, verbose: false }).line(&json!({
            "index": 7, "time": "2026-12-25T03:00:00Z", "type": "NodePainted", "actor": "operator:a",
            "cause": {"event": 6}, "node": id, "coats": 2, "colour": "red\n\u{1b}[2J", "note": "two words",
        }));
        assert!(line.starts_with("    7  2026-12-2") && line.contains("NodePainted"), "{line}");
        assert!(line.ends_with(r#"web-1: coats=2 colour=red\n\u{1b}[2J note="two words""#), "{line}");
    }
}

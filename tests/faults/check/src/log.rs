//! Events, in the JSON of docs/events.md.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Deserialize;

use crate::{Breach, Finding, journal::Mark};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub(crate) enum Type {
    JobRegistered,
    JobStopped,
    JobCollected,
    EvalRequested,
    NodeRegistered,
    NodePurged,
    NodeDown,
    NodeUp,
    NodePressureStarted,
    NodePressureEnded,
    NodeEligibilityChanged,
    NodeDrainStarted,
    NodeDrainCanceled,
    NodeDrainCompleted,
    NodeDrainAbandoned,
    NodeMetaSet,
    NodeMetaUnset,
    AllocPlaced,
    AllocStopRequested,
    AllocEvicted,
    AllocLost,
    AllocFound,
    AllocEnded,
    AllocCollected,
    TaskRestarting,
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Cause {
    Request(String),
    Event(u64),
}

/// A field that the event's type lacks is empty.
#[derive(Debug, Clone, Deserialize)]
pub struct Event {
    pub index: u64,
    #[serde(rename = "type")]
    pub(crate) kind: Type,
    pub(crate) time: String,
    pub(crate) actor: String,
    pub(crate) cause: Cause,
    #[serde(default)]
    pub(crate) job: String,
    #[serde(default)]
    pub(crate) node: String,
    #[serde(default)]
    pub(crate) alloc: String,
    #[serde(default)]
    pub(crate) key: String,
    #[serde(default)]
    pub(crate) value: String,
    #[serde(default)]
    pub(crate) eligible: bool,
    #[serde(default)]
    pub(crate) slot: u32,
    pub(crate) eval: Option<String>,
    pub(crate) ending: Option<Ending>,
    pub(crate) spec: Option<Spec>,
    pub(crate) profile: Option<Profile>,
    /// Not every type's is text.
    #[serde(default)]
    reason: serde_json::Value,
    #[serde(default)]
    trigger: serde_json::Value,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Ending {
    Succeeded,
    Failed,
    Stopped,
}

#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Spec {
    pub kind: JobKind,
    pub groups: Vec<Group>,
    meta: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum JobKind {
    Service,
    System,
    Batch,
}

#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Group {
    pub count: u32,
}

#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Profile {
    pub name: String,
}

impl Event {
    pub fn parse(line: &str) -> serde_json::Result<Self> {
        serde_json::from_str(line)
    }

    pub(crate) fn mark(&self) -> Option<Mark> {
        let text = match self.kind {
            Type::JobRegistered => self.spec.as_ref()?.meta.get("mark")?,
            Type::NodeDrainStarted | Type::NodeDrainCanceled => self.reason.as_str()?,
            Type::NodeMetaSet => &self.value,
            _ => return None,
        };
        text.parse().ok()
    }

    /// Every stop of a job records one, even if the job was stopped already.
    pub(crate) fn is_evaluation_of_a_stop(&self) -> bool {
        self.kind == Type::EvalRequested && self.trigger == "job_stopped" && self.actor.starts_with("operator:")
    }
}

/// What holds for any log, whoever wrote it.
pub(crate) fn check(events: &[Event]) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some((event, place)) = events.iter().zip(1..).find(|(event, place)| event.index != *place) {
        findings.push(Breach::BrokenLog.of(format!("event {} stands in place {place}", event.index)));
    }
    let (mut requests, mut latest, mut turns) = (HashMap::new(), None, HashSet::new());
    for event in events {
        if let Cause::Request(request) = &event.cause {
            // A command's events stand together, and share their time.
            let continues = latest.replace((request, &event.time)) == Some((request, &event.time));
            if let Some(earlier) = requests.insert(request, event.index).filter(|_| !continues) {
                let detail = format!("request {request} led to event {earlier}, and again to {}", event.index);
                findings.push(Breach::AppliedTwice.of(detail));
            }
        }
        if matches!(event.kind, Type::AllocPlaced | Type::AllocEnded) && !turns.insert((&event.alloc, event.kind)) {
            let Event { index, kind, alloc, .. } = event;
            findings.push(Breach::AppliedTwice.of(format!("event {index} is a second {kind:?} of {alloc}")));
        }
    }
    findings
}

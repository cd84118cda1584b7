//! Counts what the log says happened. Only the writer counts, so no standby doubles a figure and no replay repeats one.

use std::time::Duration;

use drayman_events::{DrainPurpose, Ending, Event, Logged, RefusalKind, Span, StopReason, Trigger};
use drayman_state::{Alloc, Phase, State, Verdict};
use metrics::{counter, histogram};

const ENDED: &str = "drayman_allocations_ended_total";
const NODE_CHANGES: &str = "drayman_node_changes_total";
const DRAINS_STARTED: &str = "drayman_drains_started_total";
const DRAINS_ENDED: &str = "drayman_drains_ended_total";
const PLACED: &str = "drayman_allocations_placed_total";
const META_CHANGES: &str = "drayman_node_meta_changes_total";
const PLACEMENT_TIME: &str = "drayman_placement_seconds";
const START_TIME: &str = "drayman_allocation_start_seconds";
const DRAIN_TIME: &str = "drayman_drain_seconds";

/// Each counter with a label, and all its values.
const LABELLED: &[(&str, &str, &[&str])] = &[
    (ENDED, "outcome", &["succeeded", "failed", "stopped", "drained", "evicted", "lost"]),
    (NODE_CHANGES, "change", &["joined", "left", "disconnected", "down", "up", "removed", "readmitted", "purged"]),
    (DRAINS_STARTED, "purpose", &["operator", "shutdown", "discovery", "removal"]),
    (DRAINS_ENDED, "outcome", &["completed", "canceled", "abandoned"]),
    (META_CHANGES, "change", &["set", "unset", "reset"]),
    (PLACED, "kind", &["new", "replacement"]),
    ("drayman_recorder_turned_away_total", "why", &["busy", "rejected"]),
];

/// The figures of one record, which count only once it has been appended.
#[derive(Debug, Default)]
pub struct Tally {
    events: u64,
    counts: Vec<(&'static str, &'static str)>,
    times: Vec<(&'static str, Span)>,
}

/// A counter that first appears at 1 shows no increase.
pub fn begin() {
    use RefusalKind::*;
    for (name, label, values) in LABELLED {
        values.iter().for_each(|value| counter!(*name, *label => *value).increment(0));
    }
    for kind in [Invalid, NotFound, Conflict, Forbidden, Deposed] {
        counter!("drayman_recorder_refusals_total", "kind" => kind.name()).increment(0);
    }
    for name in ["drayman_recorder_events_total", "drayman_recorder_append_retries_total"] {
        counter!(name).increment(0);
    }
    let of_records = ["append_seconds", "record_bytes", "record_commands"].map(|it| format!("drayman_recorder_{it}"));
    for name in [PLACEMENT_TIME, START_TIME, DRAIN_TIME].map(str::to_owned).into_iter().chain(of_records) {
        _ = histogram!(name);
    }
}

impl Tally {
    /// `state` has yet to apply the event.
    pub(crate) fn observe(&mut self, state: &State, logged: &Logged) {
        self.events += 1;
        self.counts.extend(count(state, &logged.event));
        self.times.extend(time(state, logged));
    }

    pub(crate) fn publish(self) {
        counter!("drayman_recorder_events_total").increment(self.events);
        for (name, label, values) in LABELLED {
            for value in *values {
                match self.counts.iter().filter(|counted| **counted == (*name, *value)).count() {
                    0 => {}
                    count => counter!(*name, *label => *value).increment(count as u64),
                }
            }
        }
        for (name, span) in self.times {
            histogram!(name).record(Duration::from(span));
        }
    }
}

fn count(state: &State, event: &Event) -> Option<(&'static str, &'static str)> {
    Some(match event {
        Event::AllocPlaced(event) => (PLACED, if event.replaces.is_some() { "replacement" } else { "new" }),
        Event::AllocEnded(event) => (ENDED, outcome(state.allocs().get(event.alloc)?, event.ending)?),
        Event::AllocLost(_) => (ENDED, "lost"),
        Event::NodeJoined(_) => (NODE_CHANGES, "joined"),
        Event::NodeLeft(_) => (NODE_CHANGES, "left"),
        Event::NodeDisconnected(_) => (NODE_CHANGES, "disconnected"),
        Event::NodeDown(_) => (NODE_CHANGES, "down"),
        Event::NodeUp(_) => (NODE_CHANGES, "up"),
        Event::NodeRemoved(_) => (NODE_CHANGES, "removed"),
        Event::NodeReadmitted(_) => (NODE_CHANGES, "readmitted"),
        Event::NodePurged(_) => (NODE_CHANGES, "purged"),
        Event::NodeDrainStarted(event) => (DRAINS_STARTED, purpose(event.purpose)),
        Event::NodeDrainCompleted(_) => (DRAINS_ENDED, "completed"),
        Event::NodeDrainCanceled(_) => (DRAINS_ENDED, "canceled"),
        Event::NodeDrainAbandoned(_) => (DRAINS_ENDED, "abandoned"),
        Event::NodeMetaSet(_) => (META_CHANGES, "set"),
        Event::NodeMetaUnset(_) => (META_CHANGES, "unset"),
        Event::NodeMetaReset(_) => (META_CHANGES, "reset"),
        _ => return None,
    })
}

/// `None` for a late report on one that has been counted as lost.
fn outcome(alloc: &Alloc, ending: Ending) -> Option<&'static str> {
    Some(match (ending, alloc.stop.map(|stop| stop.reason)) {
        _ if alloc.verdict == Some(Verdict::Lost) => return None,
        _ if alloc.eviction.is_some() => "evicted",
        (Ending::Succeeded, _) => "succeeded",
        (Ending::Failed, _) => "failed",
        (Ending::Stopped, Some(StopReason::Drain)) => "drained",
        (Ending::Stopped, _) => "stopped",
    })
}

const fn purpose(purpose: DrainPurpose) -> &'static str {
    match purpose {
        DrainPurpose::Operator => "operator",
        DrainPurpose::Shutdown => "shutdown",
        DrainPurpose::Discovery => "discovery",
        DrainPurpose::Removal => "removal",
    }
}

fn time(state: &State, logged: &Logged) -> Option<(&'static str, Span)> {
    let (name, began) = match &logged.event {
        // The scheduler's own evaluations begin and end in one entry, and work that waits for room is not slow.
        Event::AllocPlaced(event) => {
            (PLACEMENT_TIME, state.evals().get(event.eval).filter(|it| it.trigger == Trigger::JobRegistered)?.created)
        }
        Event::TaskStarted(event) => {
            (START_TIME, state.allocs().get(event.alloc).filter(|alloc| alloc.phase == Phase::Placed)?.created)
        }
        Event::NodeDrainCompleted(event) => (DRAIN_TIME, state.nodes().get(event.node)?.drain.as_ref()?.started),
        _ => return None,
    };
    Some((name, logged.time.since(began.time)))
}

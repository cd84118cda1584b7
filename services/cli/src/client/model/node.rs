//! Nodes, their drains and their membership.

use std::collections::BTreeMap;

use drayman_events::{DrainPurpose, Span, Timestamp};

use super::{Resources, objects, statuses};
use crate::client::text::{drain_terms, escaped};

objects! {
    Node {
        id "ID": String,
        name: String,
        datacenter: String,
        node_class: String,
        node_pool: String,
        status: String,
        status_description: String,
        membership: Membership,
        liveness: Liveness,
        scheduling: Scheduling,
        scheduling_eligibility: String,
        health_problem: Option<String>,
        held_down: bool,
        pressure: Vec<Pressure>,
        removal: Option<Removal>,
        drain: bool,
        /// Not in lists.
        drain_strategy: Option<DrainStrategy>,
        last_drain: Option<LastDrain>,
        drivers: BTreeMap<String, Driver>,
        host_volumes: BTreeMap<String, HostVolume>,
        attributes: BTreeMap<String, String>,
        meta: BTreeMap<String, String>,
        node_resources: Resources,
        reserved_resources: Resources,
    }
    Driver {
        detected: bool,
        healthy: bool,
        health_description: String,
    }
    HostVolume {
        path: String,
        read_only: bool,
    }
    Pressure {
        signal: String,
        resource: String,
        since: Timestamp,
        message: String,
        last_cleanup: Option<String>,
    }
    Removal {
        by: String,
        at: Timestamp,
        reason: String,
    }

    DrainStrategy {
        /// In nanoseconds. Zero is none, and less is a forced drain.
        deadline: i64,
        ignore_system_jobs: bool,
        start_first: bool,
        started_at: Timestamp,
        purpose: Option<DrainPurpose>,
        reason: String,
        waiting: Vec<Wait>,
    }
    /// Why an allocation is still on a draining node.
    Wait {
        alloc_id "AllocID": String,
        name: String,
        job_id "JobID": String,
        message: String,
    }
    LastDrain {
        status: DrainStatus,
        updated_at: Timestamp,
        meta: BTreeMap<String, String>,
    }
    DryRun {
        moves: Vec<Move>,
    }
    Move {
        alloc_id "AllocID": String,
        name: String,
        fate: Fate,
        node_name: String,
        excluded: BTreeMap<String, usize>,
    }

    /// What bears on all nodes at once.
    Fleet {
        brake: Option<Brake>,
        discovery: Option<Roster>,
    }
    Brake {
        silent: usize,
        nodes: usize,
        since: Timestamp,
    }
    Roster {
        source: String,
        listed: Vec<String>,
        missing: Vec<String>,
        held: Option<Held>,
    }
    Held {
        would_leave: usize,
        members: usize,
        listed: Vec<String>,
    }
}

statuses! {
    Membership { Member, Left, Removed }
    Liveness { Ready, Disconnected, Down }
    Scheduling { Eligible, Ineligible, Draining }
    DrainStatus { Complete, Canceled, Abandoned }
    Fate { Moves, FitsNowhere, Stops, Stays }
}

impl DrainStrategy {
    /// Zero if the drain is forced.
    pub fn span(&self) -> Option<Span> {
        (self.deadline != 0).then(|| Span::from_nanos(self.deadline.try_into().unwrap_or(0)))
    }

    pub fn terms(&self) -> String {
        drain_terms(self.span(), self.start_first, self.ignore_system_jobs)
    }
}

impl Node {
    pub fn is_ready_member(&self) -> bool {
        (self.membership, self.liveness) == (Membership::Member, Liveness::Ready)
    }

    /// Whether its agent can be expected to report.
    pub fn is_in_reach(&self) -> bool {
        self.liveness == Liveness::Ready && self.membership != Membership::Left
    }

    /// Why it is given no new work, if that is so.
    pub fn closed(&self) -> Option<String> {
        Some(match (self.membership, &self.health_problem) {
            (Membership::Removed, _) => "it was removed".to_owned(),
            (Membership::Left, _) => "it has left".to_owned(),
            _ if self.liveness != Liveness::Ready => format!("it is {}", self.liveness),
            _ if self.drain => "it is draining".to_owned(),
            (_, Some(problem)) => format!("its health command fails: {}", escaped(problem)),
            _ if self.scheduling != Scheduling::Eligible => "it is marked ineligible".to_owned(),
            _ => format!("it is under {} pressure", escaped(&self.pressure.first()?.resource)),
        })
    }
}

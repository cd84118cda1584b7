//! Why the scheduler looked at a job, and what kept work waiting. Stored in bincode: append variants, change nothing.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{GroupName, PressureSignal};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    JobRegistered,
    JobStopped,
    NodeChanged,
    AllocChanged,
    /// Work that did not fit is waiting for room.
    Waiting,
    /// Somebody asked for an evaluation.
    Asked,
    /// A scheduler took over and checked every job.
    Takeover,
    /// Its deployment moved on, or an operator steered it.
    Deployment,
    /// An operator stopped an allocation.
    AllocStopped,
    /// A periodic job has launched this one.
    Launched,
    Rebalance,
}

/// Replicas of one group that fit nowhere. Each node is counted once, under the first test that it failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Shortfall {
    pub group: GroupName,
    pub missing: u32,
    /// How many nodes the cluster had.
    pub nodes: u32,
    pub excluded: Vec<(Filter, u32)>,
}

/// A reason for which a node cannot take an allocation.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Filter {
    NodeDown,
    Datacenter,
    NodePool,
    Driver(String),
    /// The constraint as its job wrote it.
    Constraint(String),
    Exhausted(Dimension),
    NodeLeft,
    NodeRemoved,
    Draining,
    Ineligible,
    Unhealthy,
    Pressure(PressureSignal),
    Volume(String),
    /// The job would write to it.
    ReadOnlyVolume(String),
    /// The log was restored, and the node has yet to say what it runs.
    Uncounted,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Dimension {
    Cpu,
    Memory,
    Disk,
    Port(u16),
    DynamicPorts,
}

impl fmt::Display for Filter {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodeDown => out.write_str("node is down"),
            Self::NodeLeft => out.write_str("node has left"),
            Self::NodeRemoved => out.write_str("node was removed"),
            Self::Draining => out.write_str("node is draining"),
            Self::Ineligible => out.write_str("node is ineligible"),
            Self::Unhealthy => out.write_str("node fails its health check"),
            Self::Uncounted => out.write_str("node has yet to report its work to the restored log"),
            Self::Pressure(signal) => write!(out, "node is under {} pressure", signal.resource()),
            Self::Datacenter => out.write_str("not in the job's datacenters"),
            Self::NodePool => out.write_str("not in the job's node pool"),
            Self::Driver(name) => write!(out, "missing driver {name}"),
            Self::Volume(name) => write!(out, "missing host volume {name}"),
            Self::ReadOnlyVolume(name) => write!(out, "host volume {name} is read-only"),
            Self::Constraint(text) => out.write_str(text),
            Self::Exhausted(dimension) => write!(out, "{dimension} exhausted"),
        }
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => out.write_str("cpu"),
            Self::Memory => out.write_str("memory"),
            Self::Disk => out.write_str("disk"),
            Self::Port(port) => write!(out, "port {port}"),
            Self::DynamicPorts => out.write_str("dynamic ports"),
        }
    }
}

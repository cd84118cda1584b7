//! Values that describe allocations and their tasks. They are stored in bincode: append variants, change nothing.

use std::{fmt, ops};

use serde::{Deserialize, Serialize};

use crate::{Dimension, Grounds, Signal, Span, TaskName};

/// Sums and differences saturate.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Resources {
    pub cpu_mhz: u64,
    pub memory_mb: u64,
    pub disk_mb: u64,
}

impl Resources {
    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            cpu_mhz: with(self.cpu_mhz, other.cpu_mhz),
            memory_mb: with(self.memory_mb, other.memory_mb),
            disk_mb: with(self.disk_mb, other.disk_mb),
        }
    }

    /// The first dimension in which `wanted` is more than this.
    pub fn lacks(self, wanted: Self) -> Option<Dimension> {
        if wanted.cpu_mhz > self.cpu_mhz {
            Some(Dimension::Cpu)
        } else if wanted.memory_mb > self.memory_mb {
            Some(Dimension::Memory)
        } else {
            (wanted.disk_mb > self.disk_mb).then_some(Dimension::Disk)
        }
    }
}

impl ops::Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl ops::Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

/// The host port given to one of a group's `port` blocks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct AssignedPort {
    pub label: String,
    pub port: u16,
}

/// Why an allocation is to stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    JobStopped,
    JobChanged,
    /// Its group is gone, or has a lower count.
    NotNeeded,
    /// Its node no longer suits a job that runs on every suitable node.
    NodeUnsuitable,
    /// Its slot has another: one of the two was silent for a while.
    Replaced,
    /// Its node is being drained, or is no longer a member.
    Drain,
    /// Its node decided that, and the scheduler did not.
    Evicted,
    /// It is a canary that its deployment has no more use for.
    CanaryDropped,
    /// An operator wants another in its place.
    Operator,
    /// Work of a higher priority needs its room.
    Preempted,
    /// A rebalance has placed its replacement on a better node.
    Rebalanced,
    /// A rebalance placed it, and it did not become healthy, so the one that it was to replace stays.
    MoveAbandoned,
}

impl StopReason {
    /// Its job still wants the work done, only not on that node.
    pub const fn is_displacement(self) -> bool {
        matches!(self, Self::Operator | Self::Drain | Self::Evicted | Self::Preempted | Self::Rebalanced)
    }
}

impl fmt::Display for StopReason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Operator => "an operator asked for that",
            Self::JobStopped => "its job was stopped",
            Self::JobChanged => "its job was changed",
            Self::CanaryDropped => "it is a canary that was not promoted",
            Self::NotNeeded => "its job no longer needs it",
            Self::NodeUnsuitable => "its node no longer suits its job",
            Self::Replaced => "another copy took its place after a node was silent",
            Self::Drain => "its node was drained",
            Self::Evicted => "its node evicted it",
            Self::Preempted => "work of a higher priority needed its room",
            Self::Rebalanced => "a rebalance moved it to another node",
            Self::MoveAbandoned => "it did not become healthy in time, so a rebalance kept the original",
        })
    }
}

/// How a task or an allocation ended, as its node saw it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// It finished its work by itself.
    Succeeded,
    Failed,
    /// It was told to stop before it finished.
    Stopped,
}

/// How one run of a task's process ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// The process is gone and left no status, as after a reboot. The text says why.
    Unknown(String),
    /// The kernel killed it for want of memory.
    OutOfMemory,
}

impl fmt::Display for Exit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(out, "exit code {code}"),
            Self::Signal(number) => match Signal::ALL.iter().find(|signal| signal.number() == *number) {
                Some(signal) => write!(out, "killed by {signal}"),
                None => write!(out, "killed by signal {number}"),
            },
            Self::Unknown(why) => write!(out, "exit status unknown: {why}"),
            Self::OutOfMemory => out.write_str("killed for running out of memory"),
        }
    }
}

/// Why the agent is stopping a task.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum TaskStopCause {
    /// The scheduler asked.
    Requested,
    SiblingFailed(TaskName),
    /// The agent is ending, and its tasks with it.
    AgentStopping,
    /// The cluster has been out of reach for the group's `stop_on_client_after`.
    Disconnected,
    /// The cluster has collected the allocation while this node was away, or a restored log has it as ended.
    Forgotten,
    Evicted(Grounds),
    /// Only this run is ended, and another follows.
    Restart(RestartCause),
    /// The agent has given the task up, for this reason.
    Failed(String),
    LeaderEnded(TaskName),
    /// It is a sidecar, and the tasks that it served have ended.
    MainTasksEnded,
    /// It runs after the others, and an eviction or a shutdown can wait for it no longer.
    OutOfTime,
}

/// Why a task that runs is to run again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum RestartCause {
    Operator,
    Template,
    /// The check of this name fails. Only this cause counts against the task's restart policy.
    Check(String),
}

impl fmt::Display for RestartCause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operator => out.write_str("an operator asked"),
            Self::Template => out.write_str("a template changed"),
            Self::Check(name) => write!(out, "check {name:?} fails"),
        }
    }
}

/// One step in a task's life, as its agent reports it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskChange {
    Started,
    StartFailed {
        error: String,
    },
    Exited {
        exit: Exit,
    },
    Restarting {
        delay: Span,
    },
    /// The signal follows after `delay`, and SIGKILL `kill_timeout` after that.
    Stopping {
        why: TaskStopCause,
        delay: Span,
        kill_timeout: Span,
    },
    /// It will not run again, unless an operator restarts all of its allocation's tasks.
    Ended {
        ending: Ending,
        reason: String,
    },
    /// What its driver is doing before it can start, such as pulling an image.
    Preparing {
        message: String,
    },
    /// It was sent a signal that is no part of a stop.
    Signalled {
        signal: Signal,
    },
    /// What came of a change in its templates' inputs while it ran.
    Templated {
        message: String,
    },
}

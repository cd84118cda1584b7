//! From a signal to the agent's exit.
//!
//! The scheduler paces a drain. The agent sees only to the deadline, which must hold without the cluster too.

use drayman_events::{Command, DrainSpec, Refused, Span, TaskStopCause, job::JobKind};
use drayman_state::Node;

use super::{AllocRecord, Core, ExitSignal, Notice, Now, OnSignal, Steady, alloc::Step};

/// How long an agent whose work has ended waits for a cluster that is out of reach, or when it is in a hurry.
const SHORT_PATIENCE: Span = Span::from_secs(2);
/// How long past the deadline it waits for one that answers heartbeats, but records nothing.
const LONG_PATIENCE: Span = Span::from_secs(30);

/// Why the agent is to exit now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Parting {
    /// Its tasks keep running.
    Detached,
    /// Its tasks have ended, and that is recorded.
    Stopped,
    /// The same, and the node has left.
    Left,
    /// Its tasks have ended, but its last reports wait for its next start.
    Unreported,
    /// The cluster will not have the node.
    Refused(Refused),
}

#[derive(Debug)]
pub(super) struct Shutdown {
    /// Otherwise it only stops its tasks, and the node stays a member.
    drains: bool,
    ignore_system: bool,
    deadline: Steady,
    haste: Haste,
    /// Since when it has had no work.
    idle_since: Option<Steady>,
    has_left: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Haste {
    Patient,
    SkipDelays,
    Kill,
}

impl Shutdown {
    pub fn drains(&self) -> bool {
        self.drains
    }

    /// `None` if no drain is wanted, or none any longer.
    pub fn drain_spec(&self, now: Steady) -> Option<DrainSpec> {
        (self.drains && !self.has_left).then(|| DrainSpec {
            deadline: Some(self.deadline.since(now)),
            ignore_system: self.ignore_system,
            ..DrainSpec::default()
        })
    }

    /// Whether the agent's exit waits for its end.
    fn awaits(&self, record: &AllocRecord) -> bool {
        let stays = self.ignore_system && is_system(record) && record.has_started() && !record.is_stopping();
        record.end_report.is_none() && !stays
    }
}

fn is_system(record: &AllocRecord) -> bool {
    record.assignment.kind == JobKind::System
}

fn wants_system_jobs_gone(node: &Node) -> bool {
    node.removal.is_some() || node.drain.as_ref().is_some_and(|drain| !drain.spec.ignore_system)
}

/// The scheduler will pace nothing on a node that was purged or is held down, so there is nothing to wait for.
fn cannot_be_drained(node: Option<&Node>) -> bool {
    node.is_none_or(Node::is_held_down)
}

impl Core {
    /// The first begins what the settings say. Any further one hurries that.
    pub fn signal(&mut self, signal: ExitSignal, now: Now) {
        if let Some(shutdown) = &mut self.shutdown {
            let notice;
            (shutdown.haste, notice) = match shutdown.haste {
                Haste::Patient => (Haste::SkipDelays, Notice::Hurrying),
                Haste::SkipDelays | Haste::Kill => (Haste::Kill, Notice::Killing),
            };
            shutdown.deadline = shutdown.deadline.min(now.steady);
            self.presence.drain_asked = None;
            return self.context.say(notice);
        }
        let quick = Shutdown {
            drains: false,
            ignore_system: false,
            deadline: now.steady,
            haste: Haste::SkipDelays,
            idle_since: None,
            has_left: false,
        };
        match if signal == ExitSignal::Interrupt { self.on_interrupt } else { self.on_terminate } {
            OnSignal::Detach => self.parting = Some(Parting::Detached),
            OnSignal::StopTasks => {
                self.shutdown = Some(quick);
                self.context.say(Notice::Stopping);
            }
            OnSignal::Drain(drain) => {
                let allowed = if drain.force { Span::ZERO } else { drain.deadline };
                let (ignore_system, deadline) = (drain.ignore_system_jobs, now.steady + allowed);
                self.shutdown =
                    Some(Shutdown { drains: true, ignore_system, deadline, haste: Haste::Patient, ..quick });
                self.dampers.leave();
                self.context.say(Notice::Draining { deadline: allowed });
                // What it has declined to start now needs an ending.
                if let Some(slice) = self.slice.clone() {
                    self.follow(&slice, now);
                }
            }
        }
    }

    /// Once this is `Some`, store the last effects and exit. Until then, heartbeat.
    pub fn parting(&self) -> Option<&Parting> {
        self.parting.as_ref()
    }

    /// Stops what can no longer be left to the scheduler. Gives the time of the next such stop.
    pub(super) fn stop_for_shutdown(&mut self, now: Now) -> Option<Steady> {
        let node = self.slice.as_ref().map(|slice| slice.node.as_deref());
        let shutdown = self.shutdown.as_mut()?;
        // Once the agent has gone, nothing would stop a system job that another drain wants stopped.
        shutdown.ignore_system &= !node.flatten().is_some_and(wants_system_jobs_gone);
        if node.is_some_and(cannot_be_drained) {
            shutdown.deadline = shutdown.deadline.min(now.steady);
        }
        let shutdown = &*shutdown;
        let cap = self.context.max_kill_timeout;
        let awaited = || self.records.values().filter(|record| shutdown.awaits(record));
        let system_must_wait =
            shutdown.drains && shutdown.haste < Haste::Kill && awaited().any(|record| !is_system(record));
        let system_needs = awaited().filter(|record| is_system(record)).map(|record| record.time_to_stop(cap)).max();

        let mut wake = None;
        for (id, record) in self.records.iter_mut().filter(|(_, record)| shutdown.awaits(record)) {
            if record.has_started() && !record.is_stopping() {
                if is_system(record) && system_must_wait {
                    continue;
                }
                let followed_by = system_needs.filter(|_| !is_system(record)).unwrap_or(Span::ZERO);
                let in_time = shutdown.deadline - (record.time_to_stop(cap) + followed_by);
                let due =
                    self.contact.lost_at().map_or(shutdown.deadline, |lost| lost.clamp(in_time, shutdown.deadline));
                if now.steady < due {
                    wake = Steady::earliest([wake, Some(due)]);
                    continue;
                }
            }
            let mut step = Step { id: *id, record, now, context: &mut self.context };
            step.stop(&TaskStopCause::AgentStopping, shutdown.haste >= Haste::SkipDelays);
            if shutdown.haste == Haste::Kill {
                step.kill();
            }
            wake = Steady::earliest([wake, step.hurry_poststops(shutdown.deadline)]);
        }
        wake
    }

    /// Leaves and parts when it is time. Gives the time at which it will stop waiting for the cluster.
    pub(super) fn finish_shutdown(&mut self, now: Steady) -> Option<Steady> {
        let is_closed = self.is_closed();
        let shutdown = self.shutdown.as_mut().filter(|_| self.parting.is_none())?;
        if self.records.values().any(|record| shutdown.awaits(record)) {
            shutdown.idle_since = None;
            return None;
        }
        // Once the node has left, a successor would start without its forerunner's disk.
        let heirs = self.context.finished.heirs_expected_until().filter(|_| !shutdown.has_left);
        let heirs =
            heirs.and_then(|until| Steady::earliest([Some(until.min(shutdown.deadline)), self.contact.lost_at()]));
        if heirs.is_some_and(|until| now < until) {
            return heirs;
        }
        let idle_since = *shutdown.idle_since.get_or_insert(now);
        let is_quick = !shutdown.drains || shutdown.haste == Haste::Kill;
        let at_latest = idle_since.max(shutdown.deadline) + if is_quick { SHORT_PATIENCE } else { LONG_PATIENCE };
        let give_up_at =
            self.contact.lost_at().map_or(at_latest, |lost| at_latest.min(lost.max(idle_since + SHORT_PATIENCE)));
        let gives_up = give_up_at <= now;

        if shutdown.drains && !shutdown.has_left && (is_closed || gives_up) {
            shutdown.has_left = true;
            self.context.outbox.put(Command::Leave);
        }
        self.parting = match (self.context.outbox.waiting(), shutdown.drains) {
            (0, false) => Some(Parting::Stopped),
            (0, true) if shutdown.has_left => Some(Parting::Left),
            _ => gives_up.then_some(Parting::Unreported),
        };
        self.parting.is_none().then_some(give_up_at)
    }
}

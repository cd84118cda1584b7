//! Keeps a task or a node that comes and goes from flooding the log.
//!
//! Bad news is told at once. What waits is the way back: the next run, the recovery, the return. All of this is stored,
//! so an agent that restarts in a loop gains nothing by it.

use std::sync::Arc;

use drayman_events::{Damper, Document, NodeProfile, Rate, RestartCause, Span, TaskChange, Timestamp, lookup::digest};
use serde::{Deserialize, Serialize};

use super::{
    Steady,
    alloc::{Step, TaskStep},
    record::TaskRecord,
};

/// A task's first start may have much to say.
pub(super) const NOTES: Rate = Rate { burst: 30, ..Rate::QUICK };

pub(super) fn due(damper: Damper, rate: Rate) -> Steady {
    Steady(damper.due(rate).as_nanos())
}

/// Counts it if it may happen now, and otherwise says when it may.
pub(super) fn take(damper: &mut Damper, rate: Rate, now: Steady) -> Result<(), Steady> {
    if damper.take(rate, now.into()) { Ok(()) } else { Err(due(*damper, rate)) }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeDampers {
    /// A digest of the profile that was last registered, until the node begins to leave.
    registered: Option<u64>,
    registrations: Damper,
    pub(super) recoveries: Damper,
    /// Of a clean-up that did nothing, under pressure that an earlier agent has reported.
    pub(super) retellings: Damper,
}

impl NodeDampers {
    /// A registration that changes nothing records nothing, and so never waits.
    pub(super) fn register(&mut self, profile: &Arc<NodeProfile>, is_urgent: bool, now: Steady) -> Result<(), Steady> {
        let profile = Some(digest(&Document(profile.clone())));
        if self.registered != profile && !is_urgent {
            take(&mut self.registrations, Rate::SLOW, now)?;
        }
        self.registered = profile;
        Ok(())
    }

    pub(super) fn leave(&mut self) {
        self.registered = None;
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TaskDampers {
    restarts: Damper,
    /// A template has changed. The task runs on until it may restart.
    pub owes_restart: bool,
    notes: Damper,
    held: Option<HeldNote>,
}

/// The latest of the notes that came too fast.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct HeldNote {
    at: Timestamp,
    change: TaskChange,
    left_out: u64,
}

impl TaskDampers {
    pub fn is_blank(&self) -> bool {
        *self == Self::default()
    }
}

impl TaskRecord {
    /// When something that was held back is due.
    pub(super) fn held_until(&self) -> Option<Steady> {
        let TaskDampers { restarts, owes_restart, notes, held } = &self.dampers;
        let restart = (*owes_restart && self.is_up()).then(|| due(*restarts, Rate::QUICK));
        Steady::earliest([restart, held.as_ref().map(|_| due(*notes, NOTES))])
    }
}

impl Step<'_> {
    pub(super) fn release_what_was_held(&mut self) {
        let now = self.now.steady;
        if self.record.tasks.values().filter_map(TaskRecord::held_until).any(|due| due <= now) {
            self.each_task(|step| step.release_what_is_due());
        }
    }
}

impl TaskStep<'_> {
    fn release_what_is_due(&mut self) {
        let dampers = &mut self.task.dampers;
        if dampers.held.is_some() && dampers.notes.take(NOTES, self.now.steady.into()) {
            self.release_note();
        }
        if self.task.dampers.owes_restart && self.task.is_up() {
            self.restart(RestartCause::Template, false);
        }
    }

    /// Gives the wait before a run that the task's policy wants after `delay`.
    pub(super) fn damp_restart(&mut self, delay: Span) -> Span {
        let (restarts, wanted) = (&mut self.task.dampers.restarts, self.now.steady + delay);
        let start = wanted.max(due(*restarts, Rate::QUICK));
        restarts.spend(Rate::QUICK, start.into());
        self.task.restarts.discount(start.since(wanted));
        start.since(self.now.steady)
    }

    /// Says whether a template's restart must wait, and if so remembers it.
    pub(super) fn defer_restart(&mut self) -> bool {
        let dampers = &mut self.task.dampers;
        dampers.owes_restart = !dampers.restarts.take(Rate::QUICK, self.now.steady.into());
        dampers.owes_restart
    }

    /// Reports something that leaves the task's phase as it is.
    pub(super) fn note(&mut self, change: TaskChange) {
        let dampers = &mut self.task.dampers;
        if dampers.held.is_none() && dampers.notes.take(NOTES, self.now.steady.into()) {
            return self.report(change);
        }
        let left_out = dampers.held.take().map_or(0, |earlier| earlier.left_out + 1);
        dampers.held = Some(HeldNote { at: self.now.wall, change, left_out });
    }

    pub(super) fn release_note(&mut self) {
        let Some(HeldNote { at, change, left_out }) = self.task.dampers.held.take() else { return };
        if left_out > 0 {
            let message = format!("messages and signals came too fast, so {left_out} before the next were left out");
            let is_preparing = matches!(change, TaskChange::Preparing { .. });
            let gap = if is_preparing { TaskChange::Preparing { message } } else { TaskChange::Templated { message } };
            self.report_at(at, gap);
        }
        self.report_at(at, change);
    }
}

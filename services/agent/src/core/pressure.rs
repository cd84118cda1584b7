//! What the node is short of, and the story of what it did about that.

use std::collections::{BTreeMap, BTreeSet};

use drayman_events::{
    Breach, Cleaned, Cleanup, Command, PressureSignal, Rate, Relief, Retention, Span, evictor::Report, wire::SliceHead,
};

use super::{Core, Notice, Now, Steady, alloc::bounded};

/// With this many reports waiting, only the latest on each topic is kept.
const CROWDED_OUTBOX: usize = 512;
/// An evictor that cannot start must not keep its node out of the cluster.
const FIRST_READINGS_PATIENCE: Span = Span::from_secs(5);

/// Each with the reading that began it.
pub type Conditions = BTreeMap<PressureSignal, Breach>;

#[derive(Debug, Default)]
pub(super) struct Pressure {
    pub conditions: Conditions,
    pub changed: bool,
    /// The conditions that an earlier agent reported, until this one has heard of a clean-up for them.
    inherited: BTreeSet<PressureSignal>,
    /// While the evictor's first readings are awaited.
    pub unmeasured_until: Option<Steady>,
    /// Reports that wait for room in the outbox, or for the node to exist.
    held: Vec<(Topic, Command)>,
    is_abridging: bool,
    /// The slice against which the cluster was last corrected. A correction that does nothing leaves it, so none loops.
    corrected: Option<SliceHead>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Topic {
    Started(PressureSignal),
    Ended(PressureSignal),
    Reclaimed(PressureSignal),
    Tidied(Cleanup),
}

impl Pressure {
    pub fn resume(conditions: Conditions) -> Self {
        Self { inherited: conditions.keys().copied().collect(), conditions, ..Self::default() }
    }
}

impl Core {
    /// Keeps the node from registering, or returning from down, until it is known whether it has room for work.
    pub fn await_readings(&mut self, now: Now) {
        self.pressure.unmeasured_until = Some(now.steady + FIRST_READINGS_PATIENCE);
    }

    /// The evictor has measured the node, and has reported any pressure.
    pub fn measured(&mut self) {
        self.pressure.unmeasured_until = None;
    }

    /// Takes a report from the evictor.
    pub fn report(&mut self, mut report: Report, now: Now) {
        let Pressure { conditions, changed, inherited, .. } = &mut self.pressure;
        let topic = match &mut report {
            Report::PressureStarted(breach) if conditions.contains_key(&breach.signal) => return,
            Report::PressureStarted(breach) => {
                conditions.insert(breach.signal, *breach);
                *changed = true;
                Topic::Started(breach.signal)
            }
            Report::PressureEnded(signal) => {
                let Some(_) = conditions.remove(signal) else { return };
                inherited.remove(signal);
                *changed = true;
                Topic::Ended(*signal)
            }
            Report::Reclaimed { before, cleanups, after } => {
                // Every new evictor tells of its first cycle, however often the log has heard the like.
                let is_futile = matches!(after, Relief::OutOfReach { .. } | Relief::Unmeasured { .. })
                    && cleanups.iter().all(|cleaned| cleaned.count == 0);
                let is_retold = inherited.remove(&before.signal) && is_futile;
                if is_retold && !self.dampers.retellings.take(Rate::SLOW, now.steady.into()) {
                    return;
                }
                cleanups.iter_mut().for_each(shorten);
                Topic::Reclaimed(before.signal)
            }
        };
        self.tell(topic, Command::ReportPressure { at: now.wall, report });
    }

    /// A routine clean-up has removed something.
    pub fn tidied(&mut self, rule: Retention, mut cleaned: Cleaned, now: Now) {
        shorten(&mut cleaned);
        self.tell(Topic::Tidied(cleaned.cleanup), Command::ReportTidied { at: now.wall, rule, cleaned });
    }

    /// What a new evictor must be told of.
    pub fn pressure(&self) -> BTreeSet<PressureSignal> {
        self.pressure.conditions.keys().copied().collect()
    }

    /// Ends the conditions whose thresholds have been taken out of the configuration.
    pub(super) fn end_unwatched(&mut self, watched: &BTreeSet<PressureSignal>, now: Now) {
        self.pressure().difference(watched).for_each(|signal| self.report(Report::PressureEnded(*signal), now));
    }

    fn tell(&mut self, topic: Topic, report: Command) {
        let held = &mut self.pressure.held;
        if let Some(earlier) = held.iter().position(|(other, _)| *other == topic) {
            held.remove(earlier);
            if !std::mem::replace(&mut self.pressure.is_abridging, true) {
                self.context.say(Notice::Abridging);
            }
        }
        self.pressure.held.push((topic, report));
        self.release_if_there_is_room();
    }

    fn release_if_there_is_room(&mut self) {
        // The cluster would refuse the reports of a node that has never registered.
        let exists = self.context.outbox.has_past() || self.has_registered() || !self.records.is_empty();
        if exists && self.context.outbox.waiting() < CROWDED_OUTBOX {
            self.pressure.is_abridging = false;
            self.release_held_reports();
        }
    }

    pub(super) fn release_held_reports(&mut self) {
        self.pressure.held.drain(..).for_each(|(_, report)| _ = self.context.outbox.put(report));
    }

    /// Repeats what the cluster has lost, as through a purge or a restored log, once it has heard all else.
    pub(super) fn keep_pressure_known(&mut self, now: Now) {
        self.release_if_there_is_room();
        let Some((head, node)) = self.slice.as_ref().and_then(|slice| Some((slice.head, slice.node.as_ref()?))) else {
            return;
        };
        let Pressure { conditions, corrected, held, .. } = &mut self.pressure;
        if self.context.outbox.waiting() > 0 || !held.is_empty() || *corrected == Some(head) || self.parting.is_some() {
            return;
        }
        let unknown = conditions.values().filter(|breach| !node.pressure.contains_key(&breach.signal));
        let over = node.pressure.keys().filter(|signal| !conditions.contains_key(signal));
        for report in unknown.copied().map(Report::PressureStarted).chain(over.copied().map(Report::PressureEnded)) {
            *corrected = Some(head);
            self.context.outbox.put(Command::ReportPressure { at: now.wall, report });
        }
    }
}

fn shorten(cleaned: &mut Cleaned) {
    cleaned.error = cleaned.error.take().map(bounded);
}

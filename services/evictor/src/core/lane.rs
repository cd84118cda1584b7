//! One cycle after another, with a wait for each victim between them.

use std::{cmp::Reverse, time::Duration};

use drayman_events::{
    AllocId, Breach, Cleaned, PressureSignal, Relief,
    evictor::{Ask, Policy, Report},
};

use super::{
    Holding, Node, Step, Survey, Unit,
    cycle::{Cycle, Ending},
    victims,
    watch::Finding,
};

const FIRST_ROLL_CALL: Duration = Duration::from_millis(25);
const LONGEST_BETWEEN_ROLL_CALLS: Duration = Duration::from_secs(1);
const BETWEEN_AUDITS: Duration = Duration::from_secs(10);
/// Audits take at most one part in this many of the time.
const AUDIT_REST: u32 = 200;

/// The lanes work side by side, so that memory never waits for the container engine or a walk through directories.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// Memory and PIDs.
    Quick,
    Disk,
}

impl Lane {
    pub fn of(signal: PressureSignal) -> Self {
        if matches!(signal, PressureSignal::Memory | PressureSignal::Pids) { Self::Quick } else { Self::Disk }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Work {
    lane: Lane,
    stage: Stage,
    /// When to look next for tenants that have outgrown their ephemeral disk.
    next_audit: Option<Duration>,
}

#[derive(Debug, Clone)]
enum Stage {
    Idle,
    Auditing { since: Duration },
    Relieving(Cycle),
    Awaiting(Wait),
}

#[derive(Debug, Clone)]
struct Wait {
    breach: Breach,
    /// With what each holds.
    allocs: Vec<(AllocId, u64)>,
    since: Duration,
    /// `None` while one is under way.
    next_roll_call: Option<Duration>,
}

impl Wait {
    /// What a victim held may come back as it ends. No cycle follows then, so this reading closes the story.
    fn report_if_relieved(&self, node: &mut Node) {
        let (before, watch) = (self.breach, node.watch(self.breach.signal));
        let Finding::Bearable { available } = watch.finding else { return };
        if watch.is_pressed() {
            let after = Relief::Enough { available };
            node.tell(Ask::Report(Report::Reclaimed { before, cleanups: Vec::new(), after }));
        }
    }
}

impl Work {
    pub fn new(lane: Lane, policy: &Policy) -> Self {
        let audits = lane == Lane::Disk && policy.enforce_ephemeral_disk;
        Self { lane, stage: Stage::Idle, next_audit: audits.then_some(Duration::ZERO) }
    }

    pub fn wants_measurement_at(&self) -> Option<Duration> {
        match &self.stage {
            Stage::Idle => self.next_audit,
            Stage::Auditing { .. } => None,
            Stage::Relieving(cycle) => cycle.measure_at(),
            Stage::Awaiting(wait) => wait.next_roll_call,
        }
    }

    pub fn measured(&mut self, node: &mut Node, now: Duration) {
        let gravest = self.gravest(node, now);
        match &mut self.stage {
            Stage::Idle => self.begin(node, None, now),
            Stage::Auditing { .. } => {}
            Stage::Relieving(cycle) => match cycle.measured(node, now) {
                None => {}
                Some(Ending::Over) => self.begin(node, None, now),
                Some(Ending::Await(breach, allocs)) => {
                    let next_roll_call = Some(now + FIRST_ROLL_CALL);
                    self.stage = Stage::Awaiting(Wait { breach, allocs, since: now, next_roll_call });
                }
            },
            Stage::Awaiting(wait) => {
                let Some(next_roll_call) = wait.next_roll_call else { return };
                let is_hopeful = |(alloc, _): &(AllocId, u64)| node.leaving.get(*alloc).map(|it| now < it.deadline);
                let ended = wait.allocs.iter().filter(|alloc| is_hopeful(alloc).is_none());
                if let Some(freed) = ended.map(|(_, usage)| *usage).reduce(u64::saturating_add) {
                    // Others go on using the resource meanwhile, so not all of it will be seen again.
                    let expected = (wait.breach.signal, wait.breach.available.saturating_add(freed - freed / 10));
                    wait.report_if_relieved(node);
                    self.begin(node, Some(expected), now);
                } else if wait.allocs.iter().any(|alloc| is_hopeful(alloc) == Some(false))
                    || gravest.is_some_and(|breach| breach.severity > wait.breach.severity)
                {
                    self.begin(node, None, now);
                } else if now >= next_roll_call {
                    wait.next_roll_call = None;
                    node.steps.push_back(Step::SizeUp(Survey::roll_call(self.lane)));
                }
            }
        }
    }

    /// Of the breaches that may be worked on now.
    fn gravest(&self, node: &Node, now: Duration) -> Option<Breach> {
        let due = node.watches.values().filter_map(|watch| match watch.finding {
            Finding::Due(breach) if Lane::of(breach.signal) == self.lane => {
                watch.pace.allows(breach, now).then_some(breach)
            }
            _ => None,
        });
        due.min_by_key(|breach| (Reverse(breach.severity), breach.signal))
    }

    fn begin(&mut self, node: &mut Node, expected: Option<(PressureSignal, u64)>, now: Duration) {
        self.stage = if let Some(breach) = self.gravest(node, now) {
            let expected = expected.filter(|(signal, _)| *signal == breach.signal).map(|(_, amount)| amount);
            Stage::Relieving(Cycle::begin(node, breach, expected, now))
        } else if self.next_audit.is_some_and(|due| now >= due) {
            node.steps
                .push_back(Step::SizeUp(Survey { directories: Some(Unit::Bytes), ..Survey::roll_call(self.lane) }));
            Stage::Auditing { since: now }
        } else {
            Stage::Idle
        };
    }

    pub fn cleaned(&mut self, node: &mut Node, cleaned: Cleaned, now: Duration) {
        if let Stage::Relieving(cycle) = &mut self.stage {
            cycle.cleaned(node, cleaned, now);
        }
    }

    pub fn sized_up(&mut self, node: &mut Node, everyone: &[Holding], now: Duration) {
        match &mut self.stage {
            Stage::Idle => {}
            Stage::Auditing { since } => {
                for (alloc, eviction) in victims::outgrown(everyone, &node.leaving) {
                    node.leaving.stopping(alloc, now);
                    node.tell(Ask::Evict(alloc, eviction));
                }
                self.next_audit = Some(now + BETWEEN_AUDITS.max(now.saturating_sub(*since) * AUDIT_REST));
                self.stage = Stage::Idle;
            }
            Stage::Relieving(cycle) => cycle.sized_up(node, everyone, now),
            Stage::Awaiting(wait) => {
                let all_there = wait.allocs.iter().all(|(alloc, _)| node.leaving.get(*alloc).is_some());
                let pause = (now.saturating_sub(wait.since) / 2).clamp(FIRST_ROLL_CALL, LONGEST_BETWEEN_ROLL_CALLS);
                wait.next_roll_call = Some(if all_there { now + pause } else { now });
            }
        }
    }
}

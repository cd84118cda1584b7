//! One attempt to relieve one breach, from the reading before its clean-ups to its verdict.

use std::{collections::VecDeque, time::Duration};

use drayman_events::{
    AllocId, Breach, Cleaned, Cleanup, Relief, Severity,
    evictor::{Ask, Report},
};

use super::{
    Holding, Lane, Node, Step, Survey,
    victims::{self, Verdict},
    watch::Finding,
};

const SETTLING_POLL: Duration = Duration::from_millis(100);

#[derive(Debug, Clone)]
pub(super) struct Cycle {
    before: Breach,
    began: Duration,
    survey: Survey,
    to_clean: VecDeque<Cleanup>,
    cleaned: Vec<Cleaned>,
    /// How grave the breach was when every clean-up was last run.
    cleaned_for: Severity,
    /// What should be available once the last victim's space is back.
    expected: Option<u64>,
    settling_since: Option<Duration>,
    tenants: Option<Vec<Holding>>,
    /// `None` while a clean-up or the survey is under way.
    measure_at: Option<Duration>,
}

#[derive(Debug)]
pub(super) enum Ending {
    Over,
    /// These must end first. Each comes with what it holds.
    Await(Breach, Vec<(AllocId, u64)>),
}

impl Cycle {
    pub fn begin(node: &mut Node, before: Breach, expected: Option<u64>, now: Duration) -> Self {
        let mut cycle = Self {
            before,
            began: now,
            survey: node.layout.survey(before.signal),
            to_clean: node.cleanups(before.signal).iter().copied().collect(),
            cleaned: Vec::new(),
            cleaned_for: before.severity,
            expected,
            settling_since: None,
            tenants: None,
            measure_at: None,
        };
        cycle.clean_or_measure(node, now);
        cycle
    }

    pub fn measure_at(&self) -> Option<Duration> {
        self.measure_at
    }

    fn clean_or_measure(&mut self, node: &mut Node, now: Duration) {
        match self.to_clean.pop_front() {
            Some(cleanup) => node.clean_up(cleanup, self.survey.lane),
            None => self.measure_at = Some(now),
        }
    }

    pub fn cleaned(&mut self, node: &mut Node, more: Cleaned, now: Duration) {
        match self.cleaned.iter_mut().find(|cleaned| cleaned.cleanup == more.cleanup) {
            Some(cleaned) => {
                cleaned.count = cleaned.count.saturating_add(more.count);
                cleaned.removed.extend(more.removed);
                cleaned.removed.truncate(Cleaned::MAX_NAMED);
                cleaned.error = cleaned.error.take().or(more.error);
            }
            None => self.cleaned.push(more),
        }
        self.clean_or_measure(node, now);
    }

    /// Sizing up takes time. Whatever has ended meanwhile is cleaned up too, and then the node is measured once more.
    pub fn sized_up(&mut self, node: &mut Node, everyone: &[Holding], now: Duration) {
        self.tenants = Some(everyone.to_vec());
        let cleanups = node.cleanups(self.before.signal).iter().copied();
        self.to_clean = cleanups.filter(|cleanup| *cleanup != Cleanup::UnusedImages).collect();
        self.clean_or_measure(node, now);
    }

    pub fn measured(&mut self, node: &mut Node, now: Duration) -> Option<Ending> {
        self.measure_at.take()?;
        let breach = match node.watch(self.before.signal).finding.clone() {
            Finding::Due(breach) if breach.severity >= self.before.severity => breach,
            Finding::Due(Breach { available, .. }) | Finding::Bearable { available } => {
                self.report(node, Relief::Enough { available }, false);
                return Some(Ending::Over);
            }
            Finding::Failed(error) => return Some(self.give_up(node, self.before, Relief::Unmeasured { error }, now)),
            Finding::Absent => {
                let error = format!("the node no longer has {}", self.before.signal);
                return Some(self.give_up(node, self.before, Relief::Unmeasured { error }, now));
            }
        };
        // What made it graver came since, and may be no more than an image.
        if std::mem::replace(&mut self.cleaned_for, breach.severity) < breach.severity {
            self.to_clean = node.cleanups(breach.signal).iter().copied().collect();
            if !self.to_clean.is_empty() {
                self.clean_or_measure(node, now);
                return None;
            }
        }
        if let Some(everyone) = self.tenants.take() {
            return Some(self.decide(node, breach, &everyone, now));
        }
        if self.is_settling(breach, now) {
            self.measure_at = Some(now + SETTLING_POLL);
        } else {
            node.steps.push_back(Step::SizeUp(self.survey));
        }
        None
    }

    /// Kernels and filesystems give space back some time after its owner has gone.
    fn is_settling(&mut self, breach: Breach, now: Duration) -> bool {
        let longest = match self.survey.lane {
            Lane::Quick => Duration::from_secs(1),
            Lane::Disk => Duration::from_secs(10),
        };
        self.expected.is_some_and(|expected| breach.available < expected)
            && now < *self.settling_since.get_or_insert(now) + longest
    }

    fn decide(&mut self, node: &mut Node, breach: Breach, everyone: &[Holding], now: Duration) -> Ending {
        let available = breach.available;
        match victims::judge(breach, self.survey, everyone, &node.leaving, now) {
            Verdict::Evict(alloc, eviction) => {
                self.report(node, Relief::TooLittle { available }, true);
                if eviction.grounds.is_urgent() {
                    node.leaving.killed(alloc, now);
                } else {
                    node.leaving.stopping(alloc, now);
                }
                let usage = eviction.usage.unwrap_or(0);
                node.tell(Ask::Evict(alloc, eviction));
                node.watch(breach.signal).pace.resume();
                Ending::Await(breach, vec![(alloc, usage)])
            }
            Verdict::Await(stopping) => {
                if self.cleaned.iter().any(|cleaned| cleaned.count > 0) {
                    self.report(node, Relief::TooLittle { available }, true);
                }
                Ending::Await(breach, stopping)
            }
            Verdict::OutOfReach { evictable } => {
                if available >= breach.threshold {
                    node.watch(breach.signal).give_up_target(breach.severity);
                }
                self.give_up(node, breach, Relief::OutOfReach { available, evictable }, now)
            }
            Verdict::Unknown(count) => {
                let error = format!("the usage of {count} of {} allocations is unknown", everyone.len());
                self.give_up(node, breach, Relief::Unmeasured { error }, now)
            }
        }
    }

    fn give_up(&mut self, node: &mut Node, breach: Breach, after: Relief, now: Duration) -> Ending {
        self.report(node, after, false);
        node.watch(breach.signal).pace.back_off(breach, now.saturating_sub(self.began), now);
        Ending::Over
    }

    fn report(&mut self, node: &mut Node, after: Relief, even_if_no_news: bool) {
        let (before, cleanups) = (self.before, std::mem::take(&mut self.cleaned));
        if node.watch(before.signal).pace.is_news(before, &cleanups, &after) || even_if_no_news {
            node.tell(Ask::Report(Report::Reclaimed { before, cleanups, after }));
        }
    }
}

//! Whether an eviction would help, and whose.

use std::{cmp::Reverse, time::Duration};

use drayman_events::{AllocId, Breach, Choice, Eviction, Grounds, Severity, evictor::CRITICAL_PRIORITY};

use super::{
    Holding, Survey,
    leaving::{Departure, Leaving},
};

#[derive(Debug)]
pub(super) enum Verdict {
    Evict(AllocId, Eviction),
    /// These are stopping anyway, and hold enough or may.
    Await(Vec<(AllocId, u64)>),
    OutOfReach {
        evictable: u64,
    },
    /// The tenants that could be measured hold too little, and this many could not be.
    Unknown(usize),
}

#[derive(Debug, Clone, Copy)]
struct Candidate {
    alloc: AllocId,
    priority: u8,
    usage: u64,
    request: Option<u64>,
}

impl Candidate {
    fn is_over_request(&self) -> bool {
        self.request.is_some_and(|request| self.usage > request)
    }

    /// The least goes first.
    fn rank(&self) -> impl Ord + use<> {
        let excess = i128::from(self.usage) - i128::from(self.request.unwrap_or(0));
        (!self.is_over_request(), self.priority, Reverse(excess), self.alloc)
    }

    fn evicted(self, grounds: Grounds, choice: Choice, candidates: usize) -> (AllocId, Eviction) {
        let Self { alloc, priority, usage, request } = self;
        let candidates = candidates.try_into().unwrap_or(u32::MAX);
        (alloc, Eviction { grounds, usage: Some(usage), request, priority, choice, candidates })
    }
}

pub(super) fn judge(breach: Breach, survey: Survey, everyone: &[Holding], leaving: &Leaving, now: Duration) -> Verdict {
    // Of those that are stopping, some can be killed sooner, and the others can only be waited for.
    let (mut staying, mut hurriable, mut awaited, mut unmeasured) = (Vec::new(), Vec::new(), Vec::new(), 0);
    for holding in everyone {
        let (alloc, priority) = (holding.tenant.alloc, holding.tenant.priority);
        let (departure, critical) = (leaving.get(alloc), priority >= CRITICAL_PRIORITY);
        let Some(usage) = holding.usage(breach.signal, survey) else {
            unmeasured += usize::from(!critical && departure.is_none());
            // It may well free enough. Only a hard threshold cannot wait for the end of its grace.
            let is_near = |it: Departure| now < it.deadline && (it.killed || breach.severity == Severity::Soft);
            if departure.is_some_and(is_near) {
                return Verdict::Await(vec![(alloc, 0)]);
            }
            continue;
        };
        let candidate = Candidate { alloc, priority, usage, request: holding.request(breach.signal) };
        match departure {
            _ if usage == 0 => {}
            None if !critical => staying.push(candidate),
            Some(departure) if breach.severity == Severity::Hard && !critical && !departure.killed => {
                hurriable.push(candidate);
            }
            Some(departure) if now < departure.deadline => awaited.push(candidate),
            None | Some(_) => {}
        }
    }

    let held = |group: &[Candidate]| group.iter().map(|candidate| candidate.usage).fold(0, u64::saturating_add);
    let returning = held(&hurriable).saturating_add(held(&awaited));
    let evictable = returning.saturating_add(held(&staying));
    // If the target cannot be had, getting back over the threshold is still worth it, but no more than that.
    let shortfall = [breach.target, breach.threshold]
        .map(|goal| goal.saturating_sub(breach.available))
        .into_iter()
        .find(|shortfall| (1..=evictable).contains(shortfall));
    let victim = match shortfall {
        None if unmeasured > 0 && breach.available < breach.threshold => return Verdict::Unknown(unmeasured),
        None => return Verdict::OutOfReach { evictable },
        Some(shortfall) if shortfall <= held(&awaited) => None,
        Some(shortfall) if shortfall <= returning => first_in_line(hurriable, breach),
        Some(_) => first_in_line(staying, breach),
    };
    match victim {
        Some((alloc, eviction)) => Verdict::Evict(alloc, eviction),
        None => Verdict::Await(awaited.iter().map(|candidate| (candidate.alloc, candidate.usage)).collect()),
    }
}

fn first_in_line(mut line: Vec<Candidate>, breach: Breach) -> Option<(AllocId, Eviction)> {
    line.sort_by_key(Candidate::rank);
    let first = line.first()?;
    let choice = match line.get(1) {
        None => Choice::OnlyCandidate,
        Some(next) if first.is_over_request() != next.is_over_request() => Choice::OverRequest,
        Some(next) if first.priority != next.priority => Choice::LowestPriority,
        Some(_) => Choice::LargestExcess,
    };
    Some(first.evicted(Grounds::Pressure(breach), choice, line.len()))
}

/// Every tenant whose directory holds more than its `ephemeral_disk`.
pub(super) fn outgrown(everyone: &[Holding], leaving: &Leaving) -> Vec<(AllocId, Eviction)> {
    let candidate = |Holding { tenant, directory_usage }: &Holding| {
        let (alloc, priority, request) = (tenant.alloc, tenant.priority, Some(tenant.disk_request_bytes));
        let evictable = priority < CRITICAL_PRIORITY && leaving.get(alloc).is_none();
        evictable.then_some(Candidate { alloc, priority, usage: (*directory_usage)?, request })
    };
    let candidates: Vec<_> = everyone.iter().filter_map(candidate).collect();
    let over = candidates.iter().filter(|candidate| candidate.is_over_request());
    over.map(|victim| victim.evicted(Grounds::EphemeralDisk, Choice::OverRequest, candidates.len())).collect()
}

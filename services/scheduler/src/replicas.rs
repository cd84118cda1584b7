//! Plans a job that asks for a count of each group: service and batch.

use std::collections::{BTreeMap, BTreeSet};

use drayman_events::{AllocId, StopReason, job::Group};
use drayman_state::Alloc;

use crate::{
    draft::{Draft, Outcome},
    drain,
    placer::Placer,
    recruiter::{Recruiter, Vacancy},
    rollout::{Cast, Pace, Stage},
    slot::Need,
};

/// What is left to do for one group once its slots have been tended.
struct Work<'a> {
    group: &'a Group,
    filled: Vec<&'a Alloc>,
    canaries: Vec<&'a Alloc>,
    empty: Vec<Vacancy<'a>>,
    outdated: Vec<&'a Alloc>,
    pace: Pace,
}

/// A group's allocations that are to be replaced, those that serve nobody first.
struct Outdated<'a> {
    group: &'a Group,
    placer: Placer<'a>,
    allocs: Vec<&'a Alloc>,
    /// So many may go whatever the pace.
    idle: usize,
    turns: usize,
}

impl<'a> Outdated<'a> {
    /// Those that go now, if their successors fit.
    fn due(&self) -> &[&'a Alloc] {
        &self.allocs[..self.idle.max(self.turns).min(self.allocs.len())]
    }
}

pub(crate) fn plan(draft: &mut Draft) -> Outcome {
    let mut outcome = Outcome::default();
    draft.release_holds(None);
    let work = tend(draft, &mut outcome);
    let mut groups = Vec::new();
    for Work { group, filled, canaries, empty, mut outdated, mut pace } in work {
        let mut replicas = BTreeMap::new();
        filled.iter().chain(&canaries).for_each(|alloc| *replicas.entry(alloc.node).or_default() += 1);
        if draft.course(group).is_none() {
            outdated.iter().for_each(|alloc| *replicas.entry(alloc.node).or_default() -= 1);
        }
        if pace.unsettled > 0 || !outdated.is_empty() {
            outcome.unfinished.insert(group.name.clone());
        }
        let mut recruiter = Recruiter::new(draft, group, replicas);
        for vacancy in empty {
            let is_new = vacancy.replaces.is_none() && matches!(vacancy.cast, Cast::Current) && !draft.clearing;
            let is_earlier = matches!(vacancy.cast, Cast::Earlier(_));
            if !recruiter.fill(draft, vacancy) {
                *outcome.missing_earlier.entry(group.name.clone()).or_default() += u32::from(is_earlier);
                *outcome.missing.entry(group.name.clone()).or_default() += 1;
                // A replica that there has never been room for does not hold up the others.
                pace.unsettled = pace.unsettled.saturating_sub(is_new.into());
            }
        }
        drain::migrate(draft, group, &filled, &mut recruiter, &mut outcome);
        pace.unsettled += filled.iter().filter(|alloc| draft.is_stopping(alloc)).count() as u32;
        outdated.retain(|alloc| !draft.is_stopping(alloc));
        let allowance = draft.allowance(group, &pace);
        let (mut allocs, serving): (Vec<_>, Vec<_>) = outdated.into_iter().partition(|alloc| draft.is_idle(alloc));
        let idle = if allowance.spares_idle { allocs.len() } else { 0 };
        allocs.extend(serving);
        groups.push(Outdated { group, placer: recruiter.current, allocs, idle, turns: allowance.turns });
    }
    // What is already making way has not yet claimed its new room, so a trial now would count that room twice.
    if !outcome.making_way {
        retire_outdated(draft, &groups, &mut outcome);
    }
    outcome
}

fn tend<'a>(draft: &mut Draft<'a>, outcome: &mut Outcome) -> Vec<Work<'a>> {
    let job = draft.job;
    let (mut slots, mut canaries) = (BTreeMap::<_, Vec<&Alloc>>::new(), BTreeMap::<_, Vec<&Alloc>>::new());
    for alloc in draft.state.sweep_present_allocs_of(&job.spec.key()) {
        if alloc.is_canary {
            canaries.entry((alloc.job_index, &alloc.group, alloc.slot)).or_default().push(alloc);
        } else {
            slots.entry((&alloc.group, alloc.slot)).or_default().push(alloc);
        }
    }
    let mut all = Vec::new();
    for group in job.spec.groups.iter().filter(|_| job.stopped.is_none()) {
        let (filled, trying, empty, outdated, pace) = Default::default();
        let mut work = Work { group, filled, canaries: trying, empty, outdated, pace };
        for slot in 0..group.count {
            tend_replica(draft, &mut work, slot, &slots.remove(&(&group.name, slot)).unwrap_or_default(), outcome);
        }
        for slot in 0..draft.course(group).map_or(0, |course| course.wanted_canaries()) {
            let allocs = canaries.remove(&(job.job_index, &group.name, slot)).unwrap_or_default();
            tend_canary(draft, &mut work, slot, &allocs, outcome);
        }
        all.push(work);
    }
    slots.values().for_each(|allocs| draft.clear_slot(allocs, StopReason::NotNeeded));
    canaries.values().for_each(|allocs| draft.clear_slot(allocs, StopReason::CanaryDropped));
    all
}

fn tend_replica<'a>(
    draft: &mut Draft<'a>,
    work: &mut Work<'a>,
    slot: u32,
    allocs: &[&'a Alloc],
    outcome: &mut Outcome,
) {
    let (group, mut newest) = (work.group, allocs.iter().copied().max_by_key(|alloc| alloc.created.index));
    match draft.tend_slot(group, slot, None, allocs) {
        Need::Nothing => {}
        Need::MakingWay => outcome.making_way = true,
        Need::Placement { replaces, avoid } => {
            let last = allocs.iter().copied().find(|alloc| Some(alloc.id) == replaces);
            let cast = draft.cast_after(group, last);
            // A higher count is part of the change that is held back.
            let is_added = last.is_none_or(|last| last.stop.is_some_and(|stop| stop.reason == StopReason::NotNeeded));
            let may_go_on = draft.course(group).is_some_and(|course| course.stage != Stage::Failed);
            if !(is_added && may_go_on && matches!(cast, Cast::Earlier(_))) {
                work.empty.push(Vacancy { slot, cast, replaces, avoid });
            }
        }
        Need::Filled(alloc) => {
            work.filled.push(alloc);
            // A promotion has stopped the one whose place it took.
            let is_leaving = |old: &&Alloc| old.stop.is_some() && !old.has_ended() && draft.is_in_reach(old);
            draft.clearing |= draft.course(group).is_some() && allocs.iter().any(is_leaving);
            if !draft.keep(group, alloc) {
                return work.outdated.push(alloc);
            }
            newest = Some(alloc);
        }
    }
    draft.gauge(&mut work.pace, group, newest);
}

/// A canary runs beside its slot's replica, so a drain takes it at once.
fn tend_canary<'a>(draft: &mut Draft<'a>, work: &mut Work<'a>, slot: u32, allocs: &[&'a Alloc], outcome: &mut Outcome) {
    match draft.tend_slot(work.group, slot, None, allocs) {
        Need::Nothing => {}
        Need::MakingWay => outcome.making_way = true,
        Need::Placement { replaces, avoid } => work.empty.push(Vacancy { slot, cast: Cast::Canary, replaces, avoid }),
        Need::Filled(alloc) if draft.drain_of(alloc).is_some() => {
            draft.stop(alloc, StopReason::Drain);
            outcome.making_way = true;
        }
        Need::Filled(alloc) => work.canaries.extend(draft.keep(work.group, alloc).then_some(alloc)),
    }
}

/// Stops an outdated allocation only if its successor would fit, so that a change that fits nowhere takes nothing down.
fn retire_outdated(draft: &mut Draft, groups: &[Outdated], outcome: &mut Outcome) {
    let mut fitting = try_successors(draft, groups, Trial::AllAtOnce);
    if fitting.len() < groups.iter().map(|it| it.due().len()).sum() {
        fitting = try_successors(draft, groups, Trial::OneByOne);
    }
    for outdated in groups {
        let mut missing = outdated.due().len() as u32;
        for alloc in outdated.allocs.iter().filter(|alloc| fitting.contains(&alloc.id)) {
            draft.stop(alloc, StopReason::JobChanged);
            (outcome.making_way, missing) = (true, missing.saturating_sub(1));
        }
        if missing > 0 {
            *outcome.missing.entry(outdated.group.name.clone()).or_default() += missing;
            let kept = outdated.due().iter().map(|alloc| alloc.id).filter(|id| !fitting.contains(id));
            outcome.outgrown.extend(kept.take(missing as usize));
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Trial {
    /// Lets groups trade ports or room, but holds only if every successor fits.
    AllAtOnce,
    OneByOne,
}

/// Those whose successors would fit. The board is left as it was: old allocations hold their room until they end.
fn try_successors(draft: &mut Draft, groups: &[Outdated], trial: Trial) -> BTreeSet<AllocId> {
    let (mut freed, mut taken, mut fitting) = (Vec::new(), Vec::new(), BTreeSet::new());
    if trial == Trial::AllAtOnce {
        freed.extend(groups.iter().flat_map(Outdated::due).filter_map(|alloc| draft.room_of(alloc)));
        freed.iter().for_each(|old| draft.give_back(old));
    }
    for outdated in groups {
        let (group, mut placer, before) = (outdated.group, outdated.placer.clone(), fitting.len());
        let allocs = if trial == Trial::AllAtOnce { outdated.due() } else { &outdated.allocs[..] };
        for (place, alloc) in allocs.iter().enumerate() {
            if place >= outdated.idle && fitting.len() - before >= outdated.turns {
                break;
            }
            let Some(old) = draft.room_of(alloc) else { continue };
            if trial == Trial::OneByOne {
                draft.give_back(&old);
            }
            let has_volumes = draft.lacking_volume(group, alloc.slot, old.node).is_none();
            let in_place = draft.fit(group, old.node).ok().filter(|_| has_volumes).inspect(|room| draft.take(room));
            let new = in_place.or_else(|| placer.take_room_for(draft, (alloc.slot, None), None));
            match (trial, &new) {
                (Trial::OneByOne, Some(_)) => freed.push(old),
                (Trial::OneByOne, None) => draft.take(&old),
                (Trial::AllAtOnce, _) => {}
            }
            fitting.extend(new.is_some().then_some(alloc.id));
            taken.extend(new);
        }
    }
    taken.iter().for_each(|new| draft.give_back(new));
    freed.iter().for_each(|old| draft.take(old));
    fitting
}

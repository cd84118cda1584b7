//! Plans a job that asks for a count of each group: service and batch.

use std::collections::{BTreeMap, BTreeSet};

use drayman_events::{AllocId, NodeId, StopReason, job::Group};
use drayman_state::{Alloc, suitability::lacking_volume};

use crate::{
    draft::{Draft, Outcome},
    drain,
    placer::Placer,
    slot::Need,
};

/// What is left to do for one group once its slots have been tended.
struct Work<'a> {
    group: &'a Group,
    filled: Vec<&'a Alloc>,
    empty: Vec<(u32, Option<AllocId>, Option<NodeId>)>,
    outdated: Vec<&'a Alloc>,
}

pub(crate) fn plan(draft: &mut Draft) -> Outcome {
    let mut outcome = Outcome::default();
    let work = tend(draft, &mut outcome);
    let mut placers = Vec::new();
    for Work { group, filled, empty, mut outdated } in work {
        let mut replicas = BTreeMap::new();
        filled.iter().for_each(|alloc| *replicas.entry(alloc.node).or_default() += 1);
        outdated.iter().for_each(|alloc| *replicas.entry(alloc.node).or_default() -= 1);
        let mut placer = Placer::new(group, replicas);
        for (slot, replaces, avoid) in empty {
            match placer.take_room_for(draft, (slot, replaces), avoid) {
                Some(room) => draft.place(room, slot, replaces),
                None => *outcome.missing.entry(group.name.clone()).or_default() += 1,
            }
        }
        drain::migrate(draft, group, &filled, &mut placer, &mut outcome);
        outdated.retain(|alloc| !draft.is_stopping(alloc));
        placers.push((group, placer, outdated));
    }
    // What is already making way has not yet claimed its new room, so a trial now would count that room twice.
    if !outcome.making_way {
        retire_outdated(draft, &placers, &mut outcome);
    }
    outcome
}

fn tend<'a>(draft: &mut Draft<'a>, outcome: &mut Outcome) -> Vec<Work<'a>> {
    let job = draft.job;
    let mut slots = BTreeMap::<_, Vec<&Alloc>>::new();
    for alloc in draft.state.present_allocs_of(&job.spec.key()) {
        slots.entry((&alloc.group, alloc.slot)).or_default().push(alloc);
    }
    let mut all = Vec::new();
    for group in job.spec.groups.iter().filter(|_| job.stopped.is_none()) {
        let mut work = Work { group, filled: Vec::new(), empty: Vec::new(), outdated: Vec::new() };
        for slot in 0..group.count {
            match draft.tend_slot(group, slot, None, &slots.remove(&(&group.name, slot)).unwrap_or_default()) {
                Need::Nothing => {}
                Need::MakingWay => outcome.making_way = true,
                Need::Placement { replaces, avoid } => work.empty.push((slot, replaces, avoid)),
                Need::Filled(alloc) => {
                    work.filled.push(alloc);
                    work.outdated.extend((!draft.keep(group, alloc)).then_some(alloc));
                }
            }
        }
        all.push(work);
    }
    slots.values().for_each(|allocs| draft.clear_slot(allocs, StopReason::NotNeeded));
    all
}

/// Stops an outdated allocation only if its successor would fit, so that a change that fits nowhere takes nothing down.
fn retire_outdated(draft: &mut Draft, groups: &[Outdated], outcome: &mut Outcome) {
    let mut fitting = try_successors(draft, groups, Trial::AllAtOnce);
    if fitting.len() < groups.iter().map(|(.., allocs)| allocs.len()).sum() {
        fitting = try_successors(draft, groups, Trial::OneByOne);
    }
    for alloc in groups.iter().flat_map(|(.., allocs)| allocs) {
        if fitting.contains(&alloc.id) {
            draft.stop(alloc, StopReason::JobChanged);
            outcome.making_way = true;
        } else {
            *outcome.missing.entry(alloc.group.clone()).or_default() += 1;
        }
    }
}

type Outdated<'a> = (&'a Group, Placer<'a>, Vec<&'a Alloc>);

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
        freed.extend(groups.iter().flat_map(|(.., allocs)| allocs).filter_map(|alloc| draft.room_of(alloc)));
        freed.iter().for_each(|old| draft.give_back(old));
    }
    for (group, placer, allocs) in groups {
        let mut placer = placer.clone();
        for alloc in allocs {
            let Some(old) = draft.room_of(alloc) else { continue };
            if trial == Trial::OneByOne {
                draft.give_back(&old);
            }
            let has_volumes = lacking_volume(group, Some(alloc.slot), old.node).is_none();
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

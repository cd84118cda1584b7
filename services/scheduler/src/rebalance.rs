//! Moves allocations that no longer meet their job's constraints or spreads, when an operator asks.
//!
//! A move starts the replacement first. [`crate::slot`] stops the original once that is healthy, and takes the original
//! back if it never is.

use std::collections::BTreeMap;

use drayman_events::{
    Misfit, Placement, Step, StopReason,
    job::{DiskHandover, Group},
};
use drayman_state::{Alloc, Health, Node, Rebalance};

use crate::{
    draft::{Draft, Outcome, Room},
    ranking::{Ranking, Score},
};

/// An allocation that is out of place.
pub(crate) struct Stray<'a> {
    pub alloc: &'a Alloc,
    pub from: &'a Node,
    pub misfit: Misfit,
    /// For its replacement, and not yet taken.
    pub room: Option<Room<'a>>,
}

/// Takes the job's rebalance a step further, if it has one. The rest of the plan has been made.
pub(crate) fn advance(draft: &mut Draft, outcome: &Outcome) {
    let (state, job, key) = (draft.state, draft.job, draft.job.spec.key());
    let Some(eval) = state.rebalancing(&key) else { return };
    let Some(rebalance) = eval.open_rebalance() else { return };
    if job.objection_to_rebalance().is_some() {
        return draft.steps.push(Step::EndRebalance { left: 0 });
    }
    draft.awaits_start = true;
    let mut moving: Vec<&Alloc> = state.present_allocs_of(&key).map(AsRef::as_ref).filter(|it| is_moving(it)).collect();
    // One that has lost its replacement waits for room like any other, perhaps for good.
    moving.retain(|it| draft.is_stopping(it) || state.filling(&key, &it.group, it.slot, None).next().is_some());
    moving.iter().for_each(|original| abandon_if_due(draft, original));
    // The state is about to change, and what is out of place may change with it.
    if !draft.steps.is_empty() {
        return draft.wake_at(Some(draft.now), rebalance.started);
    }
    let mut goes_on = !moving.is_empty() || outcome.making_way;
    // A new version of the job ends it.
    if eval.job_index == job.job_index && !outcome.making_way {
        for group in &job.spec.groups {
            goes_on |= move_group(draft, group, rebalance, &moving);
        }
    }
    if !goes_on {
        let left = job.spec.groups.iter().map(|group| survey(draft, group, |_| true, usize::MAX).len() as u32).sum();
        draft.steps.push(Step::EndRebalance { left });
    }
}

/// One on a silent node is left to the rules for silence.
fn is_moving(alloc: &Alloc) -> bool {
    alloc.is_rebalanced() && !alloc.has_ended() && alloc.verdict.is_none()
}

fn abandon_if_due(draft: &mut Draft, original: &Alloc) {
    let Some(replacement) = original.replaced_by.and_then(|id| draft.state.allocs().get(id)) else { return };
    let Some(group) = draft.state.group_of(replacement) else { return };
    // The original is stopping by now if its replacement has proved itself.
    if draft.is_stopping(original) || !draft.is_in_reach(original) || !replacement.fills_slot() {
        return;
    }
    let deadline = replacement.created.time + group.migrate.unwrap_or_default().healthy_deadline;
    if deadline <= draft.now {
        draft.stop(replacement, StopReason::MoveAbandoned);
    } else {
        draft.wake_at(Some(deadline), replacement.created.index);
    }
}

fn replicas<'a>(draft: &Draft<'a>, group: &Group) -> Vec<&'a Alloc> {
    let allocs = draft.state.present_allocs_of(&draft.job.spec.key()).map(AsRef::as_ref);
    allocs.filter(|alloc| alloc.group == group.name && alloc.fills_slot() && !alloc.is_canary).collect()
}

/// Starts as many moves as the pace allows. False if the group has nothing more to come.
fn move_group(draft: &mut Draft, group: &Group, rebalance: &Rebalance, moving: &[&Alloc]) -> bool {
    let (policy, mut busy) = (group.migrate.unwrap_or_default(), group.count);
    for alloc in replicas(draft, group) {
        match alloc.health(group, draft.now) {
            Health::Settled if moving.iter().any(|original| original.replaced_by == Some(alloc.id)) => {}
            Health::Settled => busy = busy.saturating_sub(1),
            Health::Unsettled(until) => draft.wake_at(until, alloc.modified.index),
        }
    }
    let allowed = policy.max_parallel.saturating_sub(busy) as usize;
    let mut strays = survey(draft, group, |alloc| rebalance.may_move(alloc), allowed.max(1));
    strays.retain(|stray| stray.room.is_some());
    if strays.is_empty() || policy.max_parallel == 0 {
        return false;
    }
    if allowed == 0 {
        // Replicas that it did not touch may be unwell for good.
        let patience = rebalance.advanced_at + policy.healthy_deadline + policy.min_healthy_time;
        draft.wake_at(Some(patience).filter(|until| *until > draft.now), rebalance.started);
        return patience > draft.now;
    }
    for Stray { alloc: original, from, misfit, room } in strays {
        let Some(room) = room else { continue };
        draft.crowding.count(&group.name, from, -1);
        draft.take(&room);
        let (alloc, slot, replaces) = (draft.id_for(&group.name, room.node.id), original.slot, Some(original.id));
        let placement = Placement { alloc, node: room.node.id, group: room.group, slot, ports: room.ports, replaces };
        draft.steps.push(Step::Move(placement, misfit));
        // Its replacement cannot start without the disk, which it gives up only at its end.
        if group.disk_handover == DiskHandover::Migrate {
            draft.stop(original, StopReason::Rebalanced);
        }
    }
    true
}

/// The group's allocations that are out of place, until `most` of them have somewhere to go. The draft is left as it was.
pub(crate) fn survey<'a>(
    draft: &mut Draft<'a>,
    group: &Group,
    may_move: impl Fn(&Alloc) -> bool,
    most: usize,
) -> Vec<Stray<'a>> {
    let (mut allocs, mut counts) = (replicas(draft, group), BTreeMap::new());
    allocs.iter().for_each(|alloc| *counts.entry(alloc.node).or_default() += 1);
    allocs.sort_by_key(|alloc| (counts[&alloc.node], alloc.slot));
    let mut search = Search { group, ranking: Ranking::new(draft, group, &counts), strays: Vec::new(), wanted: most };

    let sought = draft.sought.remove(&group.name);
    let mut suited = BTreeMap::<usize, Vec<_>>::new();
    // An outdated one is its rollout's to replace, and one on a draining node its drain's.
    for alloc in allocs.into_iter().filter(|alloc| alloc.job_index == draft.job.job_index && may_move(alloc)) {
        let Some(node) = draft.node(alloc.node).filter(|node| node.drain.is_none() && node.is_ready()) else {
            continue;
        };
        if search.wanted > 0 && !search.consider(draft, alloc, node) {
            suited.entry(search.ranking.class_of(draft.rules, node)).or_default().push((alloc, node));
        }
    }
    // A better spread is not worth a disk that would be left behind.
    suited.retain(|_, _| group.disk_handover != DiskHandover::Sticky);
    // From where there are most too many. If one of a class can do no better, neither can the others.
    while search.wanted > 0
        && let Some(class) = suited.keys().copied().min_by_key(|class| search.ranking.score(*class).total)
    {
        let next = suited.get_mut(&class).and_then(Vec::pop);
        if !next.is_some_and(|(alloc, node)| search.improve(draft, alloc, node, class)) {
            suited.remove(&class);
        }
    }

    draft.sought.remove(&group.name);
    draft.sought.extend(sought.map(|slot| (group.name.clone(), slot)));
    for stray in &search.strays {
        let Some(room) = &stray.room else { continue };
        draft.give_back(room);
        draft.crowding.count(&group.name, stray.from, 1);
    }
    search.strays
}

struct Search<'a, 'g> {
    group: &'g Group,
    ranking: Ranking<'g>,
    strays: Vec<Stray<'a>>,
    /// How many more moves.
    wanted: usize,
}

impl<'a> Search<'a, '_> {
    fn count(&mut self, draft: &mut Draft, node: &Node, change: i32) {
        draft.crowding.count(&self.group.name, node, change);
        self.ranking.count(node, change);
    }

    fn find_room(&mut self, draft: &mut Draft<'a>, alloc: &Alloc, to_beat: Option<Score>) -> Option<Room<'a>> {
        draft.sought.insert(self.group.name.clone(), alloc.slot);
        // A ranking drops the nodes that fail, and one that lacks this replica's volume may have the next one's.
        let is_particular = self.group.volumes.values().any(|volume| volume.per_alloc || volume.sticky);
        let mut copy = is_particular.then(|| self.ranking.clone());
        copy.as_mut().unwrap_or(&mut self.ranking).find_room(draft, None, to_beat)
    }

    /// Whether the job's rules object to the allocation where it is.
    fn consider(&mut self, draft: &mut Draft<'a>, alloc: &'a Alloc, from: &'a Node) -> bool {
        self.count(draft, from, -1);
        draft.sought.insert(self.group.name.clone(), alloc.slot);
        let Some(filter) = draft.objection(self.group, from) else {
            self.count(draft, from, 1);
            return false;
        };
        let room = self.find_room(draft, alloc, None);
        self.add(draft, Stray { alloc, from, misfit: Misfit::Unsuited(filter), room });
        true
    }

    /// Whether the group would be better spread with the allocation elsewhere.
    fn improve(&mut self, draft: &mut Draft<'a>, alloc: &'a Alloc, from: &'a Node, class: usize) -> bool {
        self.count(draft, from, -1);
        let to_beat = self.ranking.score(class);
        let Some(room) = self.find_room(draft, alloc, Some(to_beat)) else {
            self.count(draft, from, 1);
            return false;
        };
        let better = self.ranking.class_of(draft.rules, room.node);
        let misfit = Misfit::Spread(self.ranking.gainer(class, better).to_owned());
        self.add(draft, Stray { alloc, from, misfit, room: Some(room) });
        true
    }

    /// It has been counted out.
    fn add(&mut self, draft: &mut Draft, stray: Stray<'a>) {
        match &stray.room {
            Some(room) => {
                self.ranking.settle(draft, room);
                self.wanted -= 1;
            }
            None => self.count(draft, stray.from, 1),
        }
        self.strays.push(stray);
    }
}

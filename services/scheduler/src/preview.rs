//! What a drain or a rebalance would do, worked out on a board of its own.

use std::{cmp::Reverse, collections::BTreeMap};

use drayman_events::{
    JobKey, NodeId, Timestamp,
    job::JobKind,
    preview::{MOST_LISTED, Misplaced, Move},
    wire::{Fate, PreviewedMove},
};
use drayman_state::{Alloc, State, suitability::Rules};
use fastrand::Rng;

use crate::{board::Board, draft::Draft, placer::Placer, rebalance};

fn board_of(state: &State) -> Board {
    let mut board = Board::default();
    state.nodes().values().for_each(|node| board.touch(node.id));
    board.begin_round(state);
    board
}

/// Room that one move frees is not counted for the next, so the rebalance itself may get further.
pub fn preview_rebalance(state: &State, key: &JobKey) -> Misplaced {
    let (mut board, mut rng, mut misplaced) = (board_of(state), Rng::with_seed(0), Misplaced::default());
    let Some(job) = state.job(key) else { return misplaced };
    let rules = Rules::new(&job.spec);
    let mut draft = Draft::new(state, job, &rules, Timestamp::default(), &mut board, &mut rng);
    for alloc in state.present_allocs_of(key).filter(|alloc| alloc.fills_slot()) {
        draft.node(alloc.node).into_iter().for_each(|node| draft.crowding.count(&alloc.group, node, 1));
    }
    for group in &job.spec.groups {
        for stray in rebalance::survey(&mut draft, group, |_| true, usize::MAX) {
            if let Some(room) = &stray.room {
                draft.crowding.count(&group.name, stray.from, -1);
                draft.take(room);
                misplaced.movable += 1;
            } else {
                misplaced.stuck += 1;
            }
            let planned = Move { alloc: stray.alloc.id, misfit: stray.misfit, to: stray.room.map(|room| room.node.id) };
            misplaced.moves.push(planned);
        }
    }
    misplaced.moves.truncate(MOST_LISTED);
    misplaced
}

/// The fate of each of the node's allocations, if nothing else changed meanwhile.
pub fn preview_drain(state: &State, node: NodeId, ignore_system: bool) -> Vec<PreviewedMove> {
    let (mut board, mut rng, mut moves) = (board_of(state), Rng::with_seed(0), Vec::new());
    let mut jobs: Vec<_> = state.live_allocs_on(node).filter_map(|alloc| state.job(&alloc.job)).collect();
    jobs.sort_by_key(|job| (Reverse(job.spec.priority), job.job_index));
    jobs.dedup_by_key(|job| job.job_index);

    for job in jobs {
        let (key, rules) = (job.spec.key(), Rules::new(&job.spec));
        let mut draft = Draft::new(state, job, &rules, Timestamp::default(), &mut board, &mut rng);
        draft.closed = Some(node);
        let mut replicas = BTreeMap::<_, BTreeMap<NodeId, u32>>::new();
        for alloc in state.present_allocs_of(&key).filter(|alloc| alloc.fills_slot() && alloc.node != node) {
            *replicas.entry(&alloc.group).or_default().entry(alloc.node).or_default() += 1;
            draft.node(alloc.node).into_iter().for_each(|node| draft.crowding.count(&alloc.group, node, 1));
        }
        let mut placers: BTreeMap<_, _> = job
            .spec
            .groups
            .iter()
            .map(|group| (&group.name, Placer::new(group, replicas.remove(&group.name).unwrap_or_default())))
            .collect();
        for alloc in state.live_allocs_on(node).filter(|alloc| alloc.job == key) {
            let fate = fate(&mut draft, alloc, placers.get_mut(&alloc.group), ignore_system);
            moves.push(PreviewedMove { alloc: alloc.id, fate });
        }
    }
    moves
}

fn fate(draft: &mut Draft, alloc: &Alloc, placer: Option<&mut Placer>, ignore_system: bool) -> Fate {
    let (Some(group), Some(placer), true) = (draft.job.spec.group(&alloc.group), placer, alloc.fills_slot()) else {
        return Fate::Stops;
    };
    match draft.job.spec.kind {
        JobKind::System if ignore_system => Fate::Stays,
        JobKind::System | JobKind::Sysbatch => Fate::Stops,
        JobKind::Batch if draft.may_run_only_once(group, alloc) => Fate::Stops,
        JobKind::Service | JobKind::Batch => match placer.take_room_for(draft, (alloc.slot, None), None) {
            Some(room) => Fate::MovesTo(room.node.id),
            None => Fate::FitsNowhere(draft.explain(&group.name, 1).excluded),
        },
    }
}

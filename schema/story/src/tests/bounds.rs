//! The cost of an answer does not grow with the history.

use std::{cell::Cell, sync::Arc};

use drayman_events::{Logged, Timestamp};
use drayman_state::State;

use super::*;
use crate::{Bounds, Order, Selection, Unavailable};

/// Counts look-ups, and the events that they give.
struct Metered(MemoryAnnals, Cell<usize>);

impl Metered {
    fn spend(&self, cost: usize) -> &MemoryAnnals {
        self.1.set(self.1.get() + cost);
        &self.0
    }
}

impl Annals for Metered {
    fn bounds(&self) -> Result<Bounds, Unavailable> {
        self.0.bounds()
    }

    fn event(&self, index: Index) -> Result<Option<Logged>, Unavailable> {
        self.spend(1).event(index)
    }

    fn select(&self, selection: &Selection, order: Order, limit: usize) -> Result<Vec<Logged>, Unavailable> {
        self.spend(1).select(selection, order, limit).inspect(|events| _ = self.spend(events.len()))
    }

    fn index_at(&self, time: Timestamp) -> Result<Index, Unavailable> {
        self.spend(1).index_at(time)
    }

    fn state_at(&self, index: Index) -> Result<Arc<State>, Unavailable> {
        self.spend(1).state_at(index)
    }

    fn find(&self, kind: crate::Kind, typed: &str, fit: crate::Fit, limit: usize) -> Result<Vec<Subject>, Unavailable> {
        self.spend(1).find(kind, typed, fit, limit)
    }

    fn node_name(&self, node: NodeId) -> Option<String> {
        self.spend(1).node_name(node)
    }
}

fn metered(world: &World) -> (Explanation, usize) {
    let annals = Metered(world.annals(), Cell::new(0));
    (ask(&annals, Subject::Job(world.job.key())), annals.1.get())
}

#[test]
fn a_long_crash_loop_is_summarised_at_the_cost_of_a_short_one() {
    for is_collected in [false, true] {
        let [(_, short), (told, long)] = [10, 100].map(|crashes| {
            let mut world = World::new();
            let mut alloc = world.start(0, None);
            for _ in 0..crashes {
                world.crash(alloc, Exit::Code(1));
                let failed = alloc;
                alloc = world.start(0, Some(failed));
                if is_collected {
                    world.collect(failed);
                }
            }
            metered(&world)
        });
        assert_eq!(short, long);
        let hedge = if is_collected { "at least " } else { "" };
        assert_says(&told.notes[0], &format!("came {hedge}97 more allocations, of which {hedge}97 failed"));
    }
}

#[test]
fn a_job_with_many_failures_is_summarised_at_the_cost_of_one_with_few() {
    let [(_, few), (told, many)] = [10, 100].map(|count| {
        let mut world = World::with(job("web", JobKind::Service, count));
        for slot in 0..count {
            let alloc = world.start_slot(slot, world.nodes[0], None);
            world.crash(alloc, Exit::Code(1));
        }
        metered(&world)
    });
    assert_eq!(few, many);
    assert_says(&told.headline, "with 100 allocations failed on web-1.");
    assert_says(&told.notes[0], "and 92 more");
}

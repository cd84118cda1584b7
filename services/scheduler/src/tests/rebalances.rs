use drayman_events::{MetaChange, Misfit, StopReason, job::DiskHandover, preview::Move};

use super::{preferences::*, *};
use crate::preview_rebalance;

impl Story {
    fn rebalance(&mut self, job: &Job) {
        let eval = self.log.id();
        self.ask(Command::RebalanceJob { job: job.key(), eval });
    }

    fn move_node(&mut self, name: &str, rack: &str) {
        let changes = [("rack".to_owned(), MetaChange::Set(rack.to_owned()))].into();
        self.ask(Command::ApplyMeta { node: self.node(name), changes });
        self.settle();
    }

    /// How many moves it began, and how many allocations it left out of place if it is over.
    fn rebalanced(&self, job: &Job) -> (u32, Option<u32>) {
        let evals = self.log.state.evals_of(&job.key()).filter_map(|eval| eval.rebalance.as_ref());
        evals.max_by_key(|it| it.started).map(|it| (it.moves, it.left)).unwrap()
    }

    fn stop_reason(&self, alloc: &Alloc) -> Option<StopReason> {
        self.log.state.allocs().get(alloc.id).unwrap().stop.map(|stop| stop.reason)
    }
}

/// Its only replica is on `a1`, which no longer suits it. `a2` would.
fn stranded() -> (Story, Job, Arc<Alloc>) {
    let (mut story, mut web) = (Story::with_racks(&["a1"]), service("web", 1));
    web.constraints.push(constraint("${meta.rack}", Operator::Equal, "a"));
    story.run(&web);
    story.log.add_node(in_rack("a2", "a"));
    story.move_node("a1", "b");
    let original = story.allocs(&web).remove(0);
    (story, web, original)
}

#[test]
fn an_original_runs_until_its_replacement_is_healthy() {
    let (mut story, web, original) = stranded();
    let misfit = Misfit::Unsuited(Filter::Constraint("${meta.rack} = a".to_owned()));
    let expected = Move { alloc: original.id, misfit, to: Some(story.node("a2")) };
    assert_eq!(preview_rebalance(&story.log.state, &web.key()).moves, [expected]);
    story.rebalance(&web);
    story.settle();
    story.pass(9);
    assert_eq!((story.spread(&web), story.stop_reason(&original)), (vec![("a2", 1)], None));
    story.pass(1);
    assert_eq!((story.stop_reason(&original), story.rebalanced(&web)), (Some(StopReason::Rebalanced), (1, Some(0))));
}

#[test]
fn an_original_stays_if_its_replacement_fails_never_starts_or_fits_nowhere() {
    let mishaps: [fn(&mut Story, &Job); 2] = [
        |story, web| story.log.end(story.allocs(web)[0].id, Ending::Failed),
        |story, _| story.log.now = story.log.now + Span::from_secs(300),
    ];
    for mishap in mishaps {
        let (mut story, web, original) = stranded();
        story.rebalance(&web);
        story.schedule();
        mishap(&mut story, &web);
        story.settle();
        assert_eq!((story.allocs(&web)[0].id, story.rebalanced(&web)), (original.id, (1, Some(1))));

        story.move_node("a2", "b");
        story.rebalance(&web);
        story.settle();
        assert_eq!((story.allocs(&web)[0].id, story.rebalanced(&web)), (original.id, (0, Some(1))));
    }
}

#[test]
fn a_spread_is_mended_with_the_fewest_moves_at_the_pace_through_a_takeover() {
    let (mut story, mut web) = (Story::with_racks(&["a1", "a2"]), service("web", 7));
    web.spreads.push(over_racks(&[]));
    web.groups[0].migrate.as_mut().unwrap().max_parallel = 3;
    story.run(&web);
    story.log.add_node(in_rack("b", "b"));
    story.log.add_node(in_rack("c", "c"));
    assert_eq!(preview_rebalance(&story.log.state, &web.key()).movable, 4);
    story.rebalance(&web);
    story.settle();
    story.restart_scheduler();
    story.pass(9);
    assert_eq!(story.rebalanced(&web), (3, None));
    story.pass(1);
    story.pass(10);
    assert_eq!((story.racks(&web), story.rebalanced(&web)), (vec![("a", 3), ("b", 2), ("c", 2)], (4, Some(0))));
    assert_eq!(preview_rebalance(&story.log.state, &web.key()).moves, []);
}

#[test]
fn only_the_excess_over_a_distinct_property_moves_and_an_affinity_moves_nothing() {
    let (mut story, mut web) = (Story::with_racks(&["a", "b"]), service("web", 2));
    web.constraints.push(constraint("${meta.rack}", Operator::DistinctProperty, "1"));
    web.affinities.push(for_rack("c", 50));
    story.run(&web);
    story.log.add_node(in_rack("c", "c"));
    story.log.add_node(in_rack("d", "d"));
    assert_eq!(preview_rebalance(&story.log.state, &web.key()).moves, []);
    story.move_node("b", "a");
    story.rebalance(&web);
    story.settle();
    story.pass(10);
    assert_eq!((story.spread(&web)[1], story.rebalanced(&web)), (("c", 1), (1, Some(0))));
}

#[test]
fn stopping_the_job_ends_its_rebalance() {
    let (mut story, web, _) = stranded();
    story.rebalance(&web);
    story.settle();
    story.log.stop(&web, true);
    story.settle();
    assert_eq!(story.rebalanced(&web), (1, Some(0)));
    assert!(story.log.state.allocs().values().all(|alloc| alloc.has_ended()));
}

#[test]
fn a_sticky_disk_is_not_left_for_a_spread_and_a_migrating_one_is_given_up_at_once() {
    for (handover, moves) in [(DiskHandover::Sticky, 0), (DiskHandover::Migrate, 1)] {
        let (mut story, mut web) = (Story::with_racks(&["a"]), service("web", 2));
        web.spreads.push(over_racks(&[]));
        web.groups[0].disk_handover = handover;
        story.run(&web);
        story.log.add_node(in_rack("b", "b"));
        story.rebalance(&web);
        story.schedule();
        assert_eq!([story.count("AllocMoveStarted"), story.count("AllocStopRequested")], [moves; 2]);
    }
}

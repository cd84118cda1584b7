use drayman_events::{Dimension, MetaChange, wire::Fate};
use drayman_state::{AllocStatus, DrainEnding, DrainWait};

use super::*;

fn within(seconds: u64) -> DrainSpec {
    DrainSpec { deadline: Some(Span::from_secs(seconds)), ..DrainSpec::default() }
}

impl Story {
    fn waits(&self, name: &str) -> Vec<DrainWait> {
        self.log.state.drain_waits(self.node(name), self.log.now).into_iter().map(|(_, wait)| wait).collect()
    }

    fn drain_ending(&self, name: &str) -> Option<DrainEnding> {
        self.log.state.nodes().get(self.node(name)).unwrap().last_drain.as_ref().map(|past| past.ending)
    }

    /// The fewest allocations that were running at any point since `from`.
    fn fewest_running(&self, from: usize) -> usize {
        let mut state = State::new(Scope::Work);
        let running = self.log.entries.iter().map(|entry| {
            state.apply(entry);
            state
                .allocs()
                .values()
                .filter(|alloc| alloc.status() == AllocStatus::Running && alloc.stop.is_none())
                .count()
        });
        running.enumerate().filter(|(number, _)| *number >= from).map(|(_, running)| running).min().unwrap()
    }
}

#[test]
fn the_pace_holds_over_two_drains_and_a_takeover() {
    let (mut story, web) = (Story::with_nodes(&["a", "b"]), service("web", 4));
    story.run(&web);
    let from = story.log.entries.len();
    story.log.add_node(profile("c"));
    story.drain("a", within(3600));
    story.drain("b", within(3600));
    for moved in 1..=4 {
        story.pass(if moved == 1 { 0 } else { 1 });
        story.restart_scheduler();
        story.pass(9);
        assert_eq!(story.spread(&web).last(), Some(&("c", moved)));
        assert!(story.waits("a").iter().all(|wait| *wait == DrainWait::Pace { unhealthy: 1, max_parallel: 1 }));
    }
    assert_eq!((story.fewest_running(from), story.count("NodeDrainCompleted")), (3, 2));
}

#[test]
fn start_first_never_leaves_a_gap_even_if_the_first_replacement_fails() {
    let (mut story, web) = (Story::with_nodes(&["a"]), service("web", 1));
    story.run(&web);
    let from = story.log.entries.len();
    story.drain("a", DrainSpec { start_first: true, ..within(3600) });
    story.settle();
    assert_eq!(story.waits("a"), [DrainWait::Room]);

    story.log.add_node(profile("b"));
    story.settle();
    let first = story.allocs(&web)[0].id;
    assert_eq!(story.waits("a"), [DrainWait::Replacement(first)]);
    story.log.end(first, Ending::Failed);
    story.pass(30);
    story.pass(9);
    assert_eq!((story.count("AllocPlaced"), story.count("AllocStopRequested")), (3, 0));
    story.pass(1);
    assert_eq!((story.spread(&web), story.drain_ending("a")), (vec![("b", 1)], Some(DrainEnding::Completed)));
    assert_eq!(story.fewest_running(from), 1);
}

#[test]
fn start_first_keeps_the_old_copy_and_says_why_when_no_further_replacement_is_allowed() {
    let (mut story, mut web) = (Story::with_nodes(&["a", "b"]), service("web", 1));
    web.groups[0].reschedule.iter_mut().for_each(|policy| {
        (policy.unlimited, policy.attempts, policy.interval) = (false, 1, Span::from_secs(3600));
    });
    story.run(&web);
    story.drain("a", DrainSpec { start_first: true, ..within(600) });
    story.settle();
    story.log.end(story.allocs(&web)[0].id, Ending::Failed);
    story.pass(30);
    let second = story.allocs(&web)[0].id;
    assert_eq!(story.waits("a"), [DrainWait::Replacement(second)]);
    story.log.end(second, Ending::Failed);
    story.pass(569);
    assert_eq!((story.waits("a"), story.count("AllocStopRequested")), (vec![DrainWait::FailedReplacement(second)], 0));
    story.pass(1);
    assert_eq!(story.drain_ending("a"), Some(DrainEnding::Completed));
}

#[test]
fn a_canceled_drain_keeps_the_old_copy_if_its_replacement_has_failed() {
    let (mut story, web) = (Story::with_nodes(&["a", "b"]), service("web", 1));
    story.run(&web);
    let old = story.allocs(&web)[0].id;
    story.drain("a", DrainSpec { start_first: true, ..within(3600) });
    story.settle();
    story.log.end(story.allocs(&web)[0].id, Ending::Failed);
    story.reopen(story.node("a"));
    story.pass(3600);
    assert_eq!((story.allocs(&web)[0].id, story.count("AllocPlaced")), (old, 2));
}

#[test]
fn a_drain_without_room_stalls_until_its_deadline_and_is_complete_only_when_its_work_has_ended() {
    let (mut story, web) = (Story::with_nodes(&["a"]), service("web", 3));
    story.run(&web);
    story.drain("a", within(60));
    story.settle();
    story.pass(59);
    assert_eq!(story.waits("a"), [DrainWait::Room; 2]);

    story.log.now = story.log.now + Span::from_secs(1);
    story.schedule();
    assert_eq!((story.waits("a"), story.drain_ending("a")), (vec![DrainWait::Stopping; 2], None));
    story.settle();
    assert_eq!((story.drain_ending("a"), story.waiting(&web).unwrap().0), (Some(DrainEnding::Completed), 3));
    story.reopen(story.node("a"));
    story.settle();
    assert_eq!(story.spread(&web), [("a", 3)]);
}

#[test]
fn batch_work_has_until_the_deadline_and_system_jobs_go_last() {
    for ignore_system in [false, true] {
        let mut story = Story::with_nodes(&["a"]);
        let (logs, again, mut once) =
            (job("logs", JobKind::System, 1), job("again", JobKind::Batch, 1), job("once", JobKind::Batch, 1));
        once.groups[0].reschedule.as_mut().unwrap().unlimited = false;
        [&logs, &again, &once].into_iter().for_each(|job| story.run(job));
        story.drain("a", DrainSpec { ignore_system, ..within(60) });
        story.pass(59);
        assert_eq!(story.count("AllocStopRequested"), 0);
        assert_eq!(story.waits("a").contains(&DrainWait::Last), !ignore_system);

        story.pass(1);
        let (stops, ends) = (story.indexes("AllocStopRequested"), story.indexes("AllocEnded"));
        assert_eq!(
            (stops.len(), story.drain_ending("a")),
            (if ignore_system { 2 } else { 3 }, Some(DrainEnding::Completed))
        );
        assert!(ignore_system || stops[2] > ends[1]);
        story.reopen(story.node("a"));
        story.settle();
        assert_eq!([&logs, &again, &once].map(|job| story.allocs(job).len()), [1, 1, 0]);
    }
}

#[test]
fn a_drain_is_abandoned_if_its_node_goes_down_first() {
    let (mut story, web) = (Story::with_nodes(&["a", "b"]), service("web", 1));
    story.run(&web);
    story.drain("a", within(60));
    story.schedule();
    story.log.mark_down(story.node("a"));
    story.settle();
    assert_eq!((story.drain_ending("a"), story.spread(&web)), (Some(DrainEnding::Abandoned), vec![("b", 1)]));
}

#[test]
fn what_a_removed_node_still_runs_when_it_returns_is_stopped() {
    let (mut story, web) = (Story::with_nodes(&["a"]), service("web", 1));
    story.run(&web);
    story.log.mark_down(story.node("a"));
    story.ask(Command::RemoveNode { node: story.node("a"), drain: within(60) });
    story.settle();
    story.log.mark_up(story.node("a"));
    story.settle();
    assert_eq!((story.count("AllocEnded"), story.waiting(&web)), (1, Some((1, vec![(Filter::NodeRemoved, 1)]))));
}

#[test]
fn a_preview_says_where_everything_would_go() {
    let mut story = Story::with_nodes(&["a"]);
    let (logs, web) = (job("logs", JobKind::System, 1), service("web", 3));
    story.run(&logs);
    story.run(&web);
    let b = story.log.add_node(profile("b"));
    story.run(&service("other", 1));
    let fates = |ignore| {
        crate::preview_drain(&story.log.state, story.node("a"), ignore)
            .into_iter()
            .map(|it| it.fate)
            .collect::<Vec<_>>()
    };
    let nowhere = Fate::FitsNowhere(vec![(Filter::Exhausted(Dimension::Memory), 1), (Filter::Draining, 1)]);
    assert_eq!(fates(false), [Fate::Stops, Fate::MovesTo(b), Fate::MovesTo(b), nowhere]);
    assert_eq!(fates(true)[0], Fate::Stays);
}

#[test]
fn metadata_starts_waiting_work_moves_no_service_and_outruns_a_plan_in_flight() {
    let (mut story, mut web) = (Story::with_nodes(&["a"]), service("web", 1));
    web.constraints.push(constraint("${meta.role}", Operator::Equal, "edge"));
    story.run(&web);
    let node = story.node("a");
    let role = |change| Command::ApplyMeta { node, changes: [("role".to_owned(), change)].into() };
    story.ask(role(MetaChange::Set("edge".to_owned())));
    let in_flight = Scheduler::new(&story.log.state, 9).round(&story.log.state, story.log.now).remove(0);
    story.ask(role(MetaChange::Unset));
    let refused = story.log.submit(story.log.holder(Role::Scheduler), in_flight).unwrap_err();
    assert!(refused.reason.contains("${meta.role} = edge"), "{refused}");

    for change in [MetaChange::Set("edge".to_owned()), MetaChange::Unset] {
        story.ask(role(change));
        story.settle();
        assert_eq!((story.spread(&web), story.count("AllocPlaced")), (vec![("a", 1)], 1));
    }
}

#[test]
fn replicas_that_have_only_just_been_updated_keep_the_pace_too() {
    let (mut story, web) = (Story::with_nodes(&["a"]), service("web", 3));
    story.run(&web);
    story.run(&changed(&web));
    let from = story.log.entries.len();
    story.log.add_node(profile("b"));
    story.drain("a", within(3600));
    (0..6).for_each(|_| story.pass(9));
    assert_eq!((story.spread(&web), story.fewest_running(from)), (vec![("b", 3)], 2));
}

#[test]
fn start_first_keeps_the_old_copy_for_a_replacement_that_never_runs() {
    let (mut story, web) = (Story::with_nodes(&["a", "b"]), service("web", 1));
    story.run(&web);
    story.drain("a", DrainSpec { start_first: true, ..within(3600) });
    for (seconds, stops) in [(0, 0), (3599, 0), (1, 1)] {
        story.log.now = story.log.now + Span::from_secs(seconds);
        story.restart_scheduler();
        story.schedule();
        assert_eq!((story.count("AllocPlaced"), story.count("AllocStopRequested")), (2, stops));
    }
}

use drayman_events::{
    AllocId,
    job::{DisconnectPolicy, Reconcile},
};
use drayman_state::AllocStatus;

use super::*;

const WAIT_A_MINUTE: DisconnectPolicy = DisconnectPolicy {
    lost_after: Some(Span::from_secs(60)),
    replace: true,
    stop_on_client_after: None,
    reconcile: Reconcile::BestScore,
};

/// A service of one on `a`, which has just fallen silent, with `b` to spare.
fn cut_off(policy: DisconnectPolicy) -> (Story, Job, AllocId) {
    let (mut story, mut web) = (Story::with_nodes(&["a", "b"]), service("web", 1));
    web.groups[0].disconnect = Some(policy);
    story.run(&web);
    let original = story.allocs(&web)[0].id;
    story.pass(5);
    story.log.mark_down(story.node("a"));
    story.settle();
    (story, web, original)
}

fn status(story: &Story, alloc: AllocId) -> AllocStatus {
    story.log.state.allocs().get(alloc).unwrap().status()
}

#[test]
fn reconcile_chooses_between_the_original_and_its_replacement() {
    use Reconcile::*;
    for (reconcile, kept) in [(BestScore, "a"), (KeepOriginal, "a"), (LongestRunning, "a"), (KeepReplacement, "b")] {
        let (mut story, web, original) = cut_off(DisconnectPolicy { reconcile, ..WAIT_A_MINUTE });
        assert_eq!((status(&story, original), story.spread(&web)), (AllocStatus::Unknown, vec![("b", 1)]));
        story.log.mark_up(story.node("a"));
        story.settle();
        assert_eq!((story.spread(&web), story.count("AllocEnded"), story.count("AllocLost")), (vec![(kept, 1)], 1, 0));
    }
}

#[test]
fn an_original_that_was_kept_is_rescheduled_like_any_other() {
    let (mut story, web, original) = cut_off(WAIT_A_MINUTE);
    story.log.mark_up(story.node("a"));
    story.settle();
    story.log.end(original, Ending::Failed);
    story.pass(29);
    assert_eq!(story.spread(&web), []);
    story.pass(1);
    assert_eq!(story.allocs(&web)[0].replaces, Some(original));
}

#[test]
fn it_is_lost_when_its_window_ends_and_its_replacement_then_stays() {
    let (mut story, web, original) = cut_off(WAIT_A_MINUTE);
    story.restart_scheduler();
    story.pass(59);
    assert_eq!(status(&story, original), AllocStatus::Unknown);
    story.pass(1);
    assert_eq!(status(&story, original), AllocStatus::Lost);
    story.log.mark_up(story.node("a"));
    story.settle();
    assert_eq!(story.spread(&web), [("b", 1)]);
}

#[test]
fn without_replace_it_is_waited_for_until_its_node_is_removed() {
    let (mut story, web, original) = cut_off(DisconnectPolicy { replace: false, ..WAIT_A_MINUTE });
    story.pass(3600);
    story.log.mark_down(story.node("a"));
    story.settle();
    assert_eq!((status(&story, original), story.count("AllocPlaced")), (AllocStatus::Unknown, 1));
    story.ask(Command::RemoveNode { node: story.node("a"), drain: DrainSpec::default() });
    story.settle();
    assert_eq!((status(&story, original), story.spread(&web)), (AllocStatus::Lost, vec![("b", 1)]));
}

#[test]
fn without_replace_it_is_still_waited_for_when_its_node_is_unlisted() {
    let (mut story, _, original) = cut_off(DisconnectPolicy { replace: false, ..WAIT_A_MINUTE });
    let (source, names) = ("file".to_owned(), ["b".to_owned()].into());
    let roster = Command::SyncRoster { source, names, drain_deadline: Span::ZERO };
    story.log.must(story.log.holder(drayman_events::Role::Heartbeater), roster);
    story.settle();
    assert_eq!((story.count("NodeLeft"), story.count("AllocStopRequested")), (1, 1));
    story.restart_scheduler();
    story.settle();
    assert_eq!((status(&story, original), story.count("AllocPlaced")), (AllocStatus::Unknown, 1));
}

#[test]
fn it_is_not_replaced_before_its_agent_would_have_stopped_it() {
    let after = Some(Span::from_secs(20));
    let (mut story, web, _) =
        cut_off(DisconnectPolicy { lost_after: None, stop_on_client_after: after, ..WAIT_A_MINUTE });
    story.pass(19);
    assert_eq!(story.spread(&web), []);
    story.pass(1);
    assert_eq!(story.spread(&web), [("b", 1)]);
}

#[test]
fn a_node_that_is_held_down_stops_its_copy_once_the_replacement_runs() {
    let (mut story, web) = (Story::with_nodes(&["a", "b"]), service("web", 1));
    story.run(&web);
    story.ask(Command::JudgeNode { node: story.node("a"), problem: Some("bad disk".to_owned()) });
    story.schedule();
    assert_eq!((story.spread(&web), story.count("AllocStopRequested")), (vec![("b", 1)], 0));
    story.settle();
    assert_eq!(story.count("AllocStopRequested"), 1);
}

#[test]
fn a_purged_node_that_registers_again_keeps_what_nothing_has_replaced() {
    let (mut story, jobs) = (Story::with_nodes(&["a"]), [service("web", 1), job("logs", JobKind::System, 1)]);
    jobs.iter().for_each(|job| story.run(job));
    let node = story.node("a");
    story.ask(Command::PurgeNode { node });
    story.settle();
    assert_eq!(story.count("AllocLost"), 2);
    story.log.must(Actor::Node(node), Command::RegisterNode { profile: profile("a").into(), pressure: Vec::new() });
    story.settle();
    assert_eq!((story.count("AllocFound"), story.count("AllocPlaced"), story.count("EvalBlocked")), (2, 2, 2));
    assert!(jobs.iter().all(|job| story.waiting(job).is_none()));
}

fn collect(story: &mut Story, alloc: AllocId) {
    let seen = story.log.state.allocs().get(alloc).unwrap().modified.index;
    story.log.must(story.log.holder(Role::Gc), Command::Collect(drayman_events::Garbage::Alloc(alloc, seen)));
}

#[test]
fn batch_work_that_finished_on_a_silent_node_stops_its_replacement_and_never_runs_again() {
    let (mut story, report) = (Story::with_nodes(&["a", "b"]), job("report", JobKind::Batch, 1));
    story.run(&report);
    let original = story.allocs(&report).remove(0);
    story.log.mark_down(original.node);
    story.settle();
    story.log.end(original.id, Ending::Succeeded);
    story.log.mark_up(original.node);
    story.settle();
    let replacement = story.log.state.allocs().get(original.id).unwrap().replaced_by.unwrap();
    collect(&mut story, replacement);
    story.restart_scheduler();
    story.settle();

    let state = &story.log.state;
    assert_eq!((story.count("AllocPlaced"), story.spread(&report)), (2, vec![]));
    assert!(!state.may_collect_alloc(state.allocs().get(original.id).unwrap()));
    assert!(state.may_collect_job(state.job(&report.key()).unwrap()));
}

#[test]
fn a_job_stops_waiting_for_a_lost_allocation_that_is_collected() {
    let (mut story, logs) = (Story::with_nodes(&["a", "b"]), job("logs", JobKind::System, 1));
    story.run(&logs);
    let stopping = story.allocs(&logs).remove(0);
    story.ask(Command::RemoveNode { node: stopping.node, drain: DrainSpec::default() });
    story.schedule();
    story.log.mark_down(stopping.node);
    story.schedule();
    story.log.mark_up(stopping.node);
    story.log.register(logs.clone());
    story.schedule();
    assert_eq!(story.log.state.pending_evals(&logs.key()).count(), 1);

    collect(&mut story, stopping.id);
    story.schedule();
    assert_eq!(story.log.state.pending_evals(&logs.key()).count(), 0);
}

#[test]
fn a_sysbatch_job_that_finishes_stops_its_older_versions_lost_work() {
    let (mut story, patch) = (Story::with_nodes(&["a", "b"]), job("patch", JobKind::Sysbatch, 1));
    story.run(&patch);
    let silent = story.allocs(&patch).remove(0);
    story.log.mark_down(silent.node);
    story.run(&changed(&patch));
    story.log.end(story.allocs(&patch)[0].id, Ending::Succeeded);
    story.settle();
    assert!(story.log.state.allocs().get(silent.id).unwrap().stop.is_some());
}

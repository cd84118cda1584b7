//! The life of allocations and their tasks.

use drayman_events::wire::SliceHead;

use super::*;

#[test]
fn a_finished_allocation_never_runs_again_and_is_forgotten_only_once_its_end_is_recorded() {
    let mut story = Story::running(JobKind::Batch, &["a"], |_| {});
    let stale = story.log.state.slice(story.node, 1.into());
    story.exits("a", 0);
    assert_eq!(story.ending(), Some(Ending::Succeeded));

    assert_eq!(story.restart_agent(), NOTHING);
    story.core.follow(&stale, story.now);
    assert_eq!(story.settle(), NOTHING);
    assert_eq!((story.follow(), story.saved.records.len()), (Vec::new(), 1));
    story.acknowledge();
    assert_eq!((story.saved.records.len(), story.core.next_wake()), (0, None));
}

#[test]
fn a_stop_keeps_its_timetable_across_agent_restarts() {
    let mut story = Story::running(JobKind::Service, &["a"], |group| {
        (group.shutdown_delay, group.tasks[0].shutdown_delay) = (seconds(7), seconds(3));
    });
    story.settings.max_kill_timeout = Some(seconds(2));
    assert_eq!(story.stop(), NOTHING);
    story.now.steady = story.now.steady + seconds(4);
    assert_eq!(story.restart_agent(), ["adopt a 1"]);
    assert_eq!((story.started("a"), story.follow()), (Vec::new(), Vec::new()));
    assert_eq!(story.wait(), (seconds(6), vec!["signal a".to_owned()]));
    assert_eq!(story.restart_agent(), ["adopt a 1", "signal a"]);
    assert_eq!(story.wait(), (seconds(2), vec!["kill a".to_owned()]));
    assert_eq!(story.ending(), None);
    story.exits("a", 137);
    assert_eq!((story.ending(), story.changes("a").len()), (Some(Ending::Stopped), 4));
}

#[test]
fn an_allocation_that_is_stopped_before_it_is_seen_never_starts() {
    let mut story = Story::new(JobKind::Service, &["a"], |group| group.shutdown_delay = seconds(9));
    assert_eq!((story.stop(), story.ending()), (Vec::new(), Some(Ending::Stopped)));
}

#[test]
fn a_stop_that_meets_a_start_signals_once_there_is_a_process() {
    let mut story = Story::new(JobKind::Batch, &["a"], |_| {});
    story.follow();
    assert_eq!(story.stop(), NOTHING);
    assert_eq!(story.started("a"), ["signal a"]);
    story.exits("a", 0);
    assert_eq!(story.ending(), Some(Ending::Stopped));
}

#[test]
fn a_lost_allocation_is_neither_started_nor_stopped() {
    let mut story = Story::new(JobKind::Service, &["a"], |_| {});
    let lose = |story: &mut Story| {
        story.log.mark_down(story.node);
        story.plan(Step::MarkLost(story.alloc));
        story.follow()
    };
    assert_eq!(lose(&mut story), NOTHING);
    story.log.mark_up(story.node);
    story.plan(Step::MarkFound(story.alloc));
    assert_eq!(story.follow(), ["start a 1"]);
    story.started("a");
    assert_eq!((lose(&mut story), story.core.next_wake()), (Vec::new(), None));
}

#[test]
fn an_allocation_that_ran_without_a_record_fails_and_does_not_start() {
    let mut story = Story::running(JobKind::Batch, &["a", "b"], |_| {});
    story.exits("a", 0);
    story.saved.records.clear();
    story.restart_agent();
    assert_eq!((story.follow(), story.ending()), (Vec::new(), Some(Ending::Failed)));
}

#[test]
fn an_allocation_that_the_slice_lacks_is_left_running_with_one_warning() {
    let mut story = Story::running(JobKind::Service, &["a"], |_| {});
    let empty = MemoryLog::default().state.slice(story.node, 2.into());
    for expected in [&["warn"][..], &[]] {
        story.core.follow(&empty, story.now);
        assert_eq!(story.settle(), expected);
    }
    assert_eq!(story.core.running_tasks(), 1);
}

#[test]
fn a_service_restarts_even_after_exit_0_until_its_attempts_are_used_up_across_agent_restarts() {
    let mut story = Story::running(JobKind::Service, &["a"], |group| group.tasks[0].restart.attempts = 2);
    for run in 2..=3 {
        story.exits("a", 0);
        story.restart_agent();
        let (waited, actions) = story.wait();
        assert!((seconds(1)..=Span::from_millis(1250)).contains(&waited), "{waited}");
        assert_eq!(actions, [format!("start a {run}")]);
        story.started("a");
    }
    story.exits("a", 0);
    assert_eq!(story.ending(), Some(Ending::Failed));
}

#[test]
fn mode_delay_waits_for_the_next_interval_which_has_fresh_attempts() {
    let mut story = Story::running(JobKind::Batch, &["a"], |group| {
        (group.tasks[0].restart.attempts, group.tasks[0].restart.mode) = (1, RestartMode::Delay);
    });
    let mut fail = || {
        story.exits("a", 1);
        let (waited, _) = story.wait();
        story.started("a");
        waited
    };
    assert_eq!(fail() + fail(), seconds(60));
    assert!(fail() < seconds(2));
}

#[test]
fn a_failed_start_is_retried_only_if_that_can_help() {
    let mut story = Story::new(JobKind::Batch, &["a"], |group| group.tasks[0].restart.attempts = 5);
    story.follow();
    story.observe("a", Observation::StartFailed(StartError { message: "é".repeat(9000), transient: true }));
    assert!(matches!(&story.changes("a")[0], TaskChange::StartFailed { error } if error.len() == 1024));
    assert_eq!(story.wait().1, ["start a 2"]);
    story.observe("a", Observation::StartFailed(StartError::lasting("no such file")));
    assert_eq!(story.ending(), Some(Ending::Failed));
}

#[test]
fn a_run_that_was_recorded_but_never_started_is_started_afresh_and_uses_no_attempt() {
    let mut story = Story::new(JobKind::Batch, &["a"], |_| {});
    story.follow();
    assert_eq!(story.restart_agent(), ["adopt a 1"]);
    assert_eq!(story.observe("a", Observation::NeverStarted), ["start a 2"]);
    assert_eq!(story.changes("a"), []);
}

#[test]
fn a_task_that_fails_for_good_stops_its_siblings_but_one_that_finishes_does_not() {
    let mut story = Story::running(JobKind::Batch, &["a", "b", "c"], |_| {});
    assert_eq!(story.exits("a", 0), NOTHING);
    assert_eq!((story.exits("b", 1), story.ending()), (vec!["signal c".to_owned()], None));
    story.exits("c", 130);
    assert_eq!(story.ending(), Some(Ending::Failed));
    let why = TaskStopCause::SiblingFailed("b".into());
    assert_eq!(story.changes("c")[1], TaskChange::Stopping { why, delay: Span::ZERO, kill_timeout: seconds(5) });
}

#[test]
fn an_allocation_that_the_same_log_has_moved_past_is_stopped_but_not_for_a_relay_that_is_behind() {
    let mut story = Story::running(JobKind::Service, &["a"], |_| {});
    let mut slice = story.log.state.slice(story.node, 1.into());
    let (head, node) = (slice.head, slice.node.clone());
    slice.allocs.clear();
    let cases = [
        (SliceHead { index: story.listed().created.index, ..head }, node.clone(), &["warn"][..]),
        (SliceHead { incarnation: 2.into(), ..head }, node.clone(), &[]),
        (head, None, &[]),
        (head, node, &["signal a"]),
    ];
    for (head, node, expected) in cases {
        (slice.head, slice.node) = (head, node);
        story.core.follow(&slice, story.now);
        assert_eq!(story.settle(), expected);
    }
    assert!(matches!(story.changes("a")[1], TaskChange::Stopping { why: TaskStopCause::Forgotten, .. }));
}

#[test]
fn stop_on_client_after_counts_from_the_last_answered_heartbeat() {
    let mut story = Story::running(JobKind::Service, &["a"], |group| {
        group.disconnect = Some(job::DisconnectPolicy {
            lost_after: None,
            replace: true,
            stop_on_client_after: Some(seconds(10)),
            reconcile: job::Reconcile::BestScore,
        });
    });
    for silence in [9, 4] {
        story.heartbeat();
        assert_eq!((story.settle(), story.core.next_wake()), (Vec::new(), None));
        story.now.steady = story.now.steady + seconds(silence);
        story.core.heard(None, story.now);
        assert_eq!(story.settle(), NOTHING);
    }
    assert_eq!(story.wait(), (seconds(6), vec!["signal a".to_owned()]));
    assert!(matches!(story.changes("a")[1], TaskChange::Stopping { why: TaskStopCause::Disconnected, .. }));
}

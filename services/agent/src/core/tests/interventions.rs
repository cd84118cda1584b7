//! Restarts, signals and failures that come from outside a task.

use drayman_events::{RestartCause, Signal, intervention::Restarted};

use super::{hooks::hooked, *};

fn restart(story: &mut Story, cause: RestartCause) -> Vec<String> {
    story.core.restart_tasks(story.alloc, &["a".into()], cause, story.now);
    story.settle()
}

#[test]
fn a_restart_is_graceful_and_counts_only_if_a_check_caused_it() {
    let mut story = Story::running(JobKind::Service, &["a", "b"], |group| {
        let task = &mut group.tasks[0];
        (task.shutdown_delay, task.restart.attempts, task.restart.mode) = (seconds(3), 0, RestartMode::Fail);
    });
    for (cause, run) in [(RestartCause::Operator, 1), (RestartCause::Template, 2)] {
        assert_eq!(restart(&mut story, cause.clone()), NOTHING);
        let why = TaskStopCause::Restart(cause);
        assert!(matches!(story.changes("a").pop(), Some(TaskChange::Stopping { why: told, .. }) if told == why));
        assert_eq!(story.restart_agent(), [format!("adopt a {run}"), "adopt b 1".to_owned()]);
        assert_eq!(story.wait(), (seconds(3), vec!["signal a".to_owned()]));
        assert_eq!(story.exits("a", 130), [format!("start a {}", run + 1)]);
        story.started("a");
    }
    restart(&mut story, RestartCause::Check("alive".to_owned()));
    story.wait();
    assert_eq!(story.exits("a", 130), ["signal b"]);
    story.exits("b", 0);
    assert_eq!(story.ending(), Some(Ending::Failed));
}

#[test]
fn a_change_during_a_start_is_not_missed_and_a_stop_overrules_a_restart() {
    let mut story = Story::new(JobKind::Service, &["a"], |_| {});
    story.follow();
    assert_eq!(restart(&mut story, RestartCause::Template), NOTHING);
    assert_eq!(story.started("a"), ["signal a"]);
    assert_eq!((story.stop(), story.exits("a", 0), story.ending()), (vec![], vec![], Some(Ending::Stopped)));
}

#[test]
fn a_task_that_is_given_up_fails_however_it_exits() {
    let mut story = Story::running(JobKind::Batch, &["a"], |group| group.shutdown_delay = seconds(3));
    assert!(story.core.signal_task(story.alloc, "a", Signal::Hup));
    story.core.fail_task(story.alloc, "a", "its script failed".to_owned(), story.now);
    assert_eq!(story.settle(), ["SIGHUP a"]);
    story.exits("a", 0);
    let ended = TaskChange::Ended { ending: Ending::Failed, reason: "its script failed".to_owned() };
    assert_eq!((story.changes("a").pop(), story.ending()), (Some(ended), Some(Ending::Failed)));
    assert!(!story.core.signal_task(story.alloc, "a", Signal::Hup));
}

#[test]
fn restarting_all_tasks_goes_through_the_hooks_again() {
    let mut story = hooked(JobKind::Service, &["sweep", "main", "init"]);
    story.follow();
    story.exits("init", 0);
    story.started("main");
    assert_eq!(story.core.restart_for_operator(story.alloc, &Restarted::All, false, story.now).len(), 1);
    assert_eq!(story.settle(), ["signal main"]);
    assert_eq!(story.exits("main", 0), ["start init 2"]);
    assert_eq!(story.exits("init", 0), ["start main 2"]);
}

#[test]
fn work_that_finished_before_its_signal_is_neither_restarted_nor_called_stopped() {
    // The wall clock's reading at the exit, at the signal and at the news of the exit, and the time from signal to news.
    for (is_restart, [exit, signal, news], lateness, has_finished) in [
        (true, [101, 110, 110], 0, true),
        (false, [101, 110, 110], 0, true),
        (false, [111, 110, 111], 1, false),
        (false, [51, 110, 51], 1, false),
        (false, [111, 110, 500], 1, false),
    ] {
        let mut story = Story::running(JobKind::Batch, &["a"], |group| group.shutdown_delay = seconds(3));
        let start = story.now.wall;
        if is_restart {
            restart(&mut story, RestartCause::Operator);
        } else {
            story.stop();
        }
        story.now = Now { wall: start + seconds(signal), steady: story.now.steady + seconds(110) };
        assert_eq!(story.restart_agent(), ["adopt a 1", "signal a"]);
        story.now = Now { wall: start + seconds(news), steady: story.now.steady + seconds(lateness) };
        let exited = Observation::Exited { at: start + seconds(exit), exit: Exit::Code(0) };
        assert_eq!(story.observe("a", exited), NOTHING);
        assert_eq!(story.ending(), Some(if has_finished { Ending::Succeeded } else { Ending::Stopped }));
    }
}

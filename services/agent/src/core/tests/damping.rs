//! What comes and goes as fast as it can, for an hour.

use std::sync::Arc;

use drayman_events::{
    Breach, DriverHealth, PressureSignal, Rate, Relief, RestartCause, Severity, Signal, evictor::Report,
    job::RestartPolicy,
};

use super::*;
use crate::core::{DriverState, damping::NOTES};

const HOUR: Span = seconds(3600);

impl Story {
    /// Does it at the start of the hour, and after each `step`.
    fn for_an_hour(&mut self, step: Span, mut act: impl FnMut(&mut Self)) {
        let end = self.now.steady + HOUR;
        act(self);
        while self.now.steady < end {
            self.now.steady = self.now.steady + step;
            act(self);
        }
    }

    fn recorded(&self, event: &str) -> u64 {
        self.log.events().filter(|logged| logged.event.name() == event).count() as u64
    }

    fn is_starting(&self) -> bool {
        self.core.runs(self.alloc).next().is_some()
    }
}

fn restless(attempts: u32, interval: Span) -> Story {
    Story::running(JobKind::Service, &["a"], |group| {
        let restart = &mut group.tasks[0].restart;
        *restart = RestartPolicy { attempts, interval, delay: Span::ZERO, ..*restart };
    })
}

#[test]
fn a_task_that_fails_without_a_delay_restarts_seldom_and_every_failure_is_recorded() {
    let crash: fn(&mut Story) = |story| _ = (story.started("a"), story.exits("a", 1));
    let fail_to_download: fn(&mut Story) = |story| {
        story.observe("a", Observation::Preparing("downloading".to_owned()));
        story.observe("a", Observation::StartFailed(StartError { message: "404".to_owned(), transient: true }));
    };
    for (fail, event) in [(crash, "TaskExited"), (fail_to_download, "TaskStartFailed")] {
        let (mut story, mut failures) = (restless(u32::MAX, Span::from_nanos(1)), 0);
        story.exits("a", 1);
        let before = story.recorded(event);
        story.for_an_hour(seconds(5), |story| {
            story.restart_agent();
            for _ in 0..100 {
                if story.is_starting() {
                    fail(story);
                    failures += 1;
                }
            }
        });
        assert_eq!((failures, story.recorded(event) - before), (Rate::QUICK.most_in(HOUR), failures));
        assert_eq!(story.changes("a").pop(), Some(TaskChange::Restarting { delay: Rate::QUICK.period }));
    }
}

#[test]
fn damping_does_not_keep_a_task_from_using_up_its_attempts() {
    let mut story = restless(30, seconds(60));
    for _ in 0..30 {
        if story.exits("a", 1).is_empty() {
            story.wait();
        }
        story.started("a");
    }
    story.exits("a", 1);
    assert_eq!(story.ending(), Some(Ending::Failed));
}

#[test]
fn a_task_whose_template_keeps_changing_runs_on_until_it_may_restart() {
    let mut story = restless(0, HOUR);
    let change = |story: &mut Story| {
        story.core.restart_tasks(story.alloc, &["a".into()], RestartCause::Template, story.now);
        if story.settle() == ["signal a"] {
            assert_eq!(story.exits("a", 0).len(), 1, "its next run starts at once");
            story.started("a");
        }
    };
    story.for_an_hour(seconds(1), change);
    assert_eq!(story.recorded("TaskRestarting"), Rate::QUICK.most_in(HOUR));
    change(&mut story);
    assert_eq!(story.wait(), (Rate::QUICK.period, vec!["signal a".to_owned()]));
}

#[test]
fn a_templates_signals_are_recorded_seldom_and_the_rest_are_counted() {
    let (mut story, mut sent) = (restless(0, HOUR), 0);
    story.for_an_hour(seconds(1), |story| {
        story.observe("a", Observation::Signalled(Signal::Hup));
        sent += 1;
    });
    assert_eq!(story.recorded("TaskSignalled"), NOTES.most_in(HOUR));

    story.observe("a", Observation::Templated("the last".to_owned()));
    story.exits("a", 1);
    let changes = story.changes("a");
    let told = |change: &TaskChange| match change {
        TaskChange::Signalled { .. } => 1,
        TaskChange::Templated { message } => message.split(' ').find_map(|word| word.parse().ok()).unwrap_or(0),
        _ => 0,
    };
    assert_eq!(changes.iter().map(told).sum::<usize>(), sent);
    assert!(matches!(&changes[..], [.., TaskChange::Templated { message }, _, _] if message == "the last"));
}

fn registered() -> Story {
    let mut story = restless(0, HOUR);
    story.answer();
    story.acknowledge();
    story
}

fn restart_and_register(story: &mut Story) -> bool {
    story.saved.waiting.clear();
    story.restart_agent();
    story.follow();
    story.answer().is_some()
}

#[test]
fn an_agent_that_restarts_in_a_loop_records_nothing_and_never_waits() {
    let mut story = registered();
    let before = story.log.state.index();
    story.for_an_hour(seconds(5), |story| assert!(restart_and_register(story)));
    assert_eq!(story.log.state.index(), before);
}

#[test]
fn an_agent_whose_profile_differs_at_each_start_registers_seldom_but_tells_of_a_lost_driver_at_once() {
    let mut story = registered();
    let before = story.recorded("NodeRegistered");
    let change = |story: &mut Story| {
        Arc::make_mut(&mut story.settings.profile).capacity.memory_mb += 1;
        restart_and_register(story)
    };
    story.for_an_hour(seconds(5), |story| _ = change(story));
    assert_eq!(story.recorded("NodeRegistered") - before, Rate::SLOW.most_in(HOUR) - 1);

    assert!(!change(&mut story));
    assert_eq!(story.wait().0, Rate::SLOW.period);
    story.answer();
    assert_eq!(story.listed().profile, story.settings.profile);

    let health = DriverHealth { detected: true, healthy: false, description: String::new() };
    story.core.fingerprinted("raw_exec", DriverState { health, attributes: Default::default() }, story.now);
    story.answer();
    assert!(!story.listed().profile.has_driver("raw_exec"));
}

#[test]
fn an_agent_that_leaves_in_a_loop_joins_seldom() {
    let mut story = registered();
    story.stop();
    story.exits("a", 0);
    let drain = drayman_config::DrainOnShutdown { deadline: HOUR, force: true, ignore_system_jobs: false };
    story.settings.on_terminate = OnSignal::Drain(drain);
    let before = story.log.state.index();
    story.for_an_hour(seconds(5), |story| {
        restart_and_register(story);
        story.follow();
        story.signal();
        story.answer();
        story.follow();
        story.now.steady = story.now.steady + seconds(5);
        story.settle();
        assert!(story.listed().departure.is_some());
    });
    let (joins, events) = (story.recorded("NodeJoined"), story.log.state.index().0 - before.0);
    assert!((100..=Rate::SLOW.most_in(HOUR)).contains(&joins) && events <= 4 * joins, "{joins} {events}");
}

#[test]
fn a_health_check_that_flaps_fails_at_once_and_recovers_seldom() {
    let mut story = registered();
    let check = |story: &mut Story, outcome| {
        story.core.checked(outcome);
        story.answer();
        story.follow();
        story.listed().health_problem.is_none()
    };
    story.for_an_hour(seconds(1), |story| {
        assert!(!check(story, Err("too hot".to_owned())));
        check(story, Ok(()));
    });
    assert_eq!(story.recorded("NodeHealthChanged"), 2 * Rate::SLOW.most_in(HOUR));

    assert!(!check(&mut story, Err("too hot".to_owned())) && !check(&mut story, Ok(())));
    assert_eq!(story.wait().0, Rate::SLOW.period);
    assert!(check(&mut story, Ok(())));
}

#[test]
fn an_agent_that_restarts_in_a_loop_under_pressure_seldom_repeats_that_it_can_do_nothing() {
    let mut story = registered();
    let (signal, severity) = (PressureSignal::Memory, Severity::Hard);
    let before = Breach { signal, severity, threshold: 9, target: 9, available: 1, capacity: 99 };
    story.core.report(Report::PressureStarted(before), story.now);
    story.settle();
    story.for_an_hour(seconds(5), |story| {
        restart_and_register(story);
        let after = Relief::OutOfReach { available: 1, evictable: 0 };
        story.core.report(Report::Reclaimed { before, cleanups: Vec::new(), after }, story.now);
        story.settle();
    });
    assert_eq!(story.recorded("NodeReclaimed"), Rate::SLOW.most_in(HOUR));
}

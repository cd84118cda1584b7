//! Evictions, once the evictor has decided on them.

use drayman_events::{Choice, Eviction, Grounds, PressureSignal, Severity};

use super::{pressure::breach, *};

pub(super) fn eviction(severity: Severity) -> Eviction {
    let grounds = Grounds::Pressure(drayman_events::Breach { severity, ..breach(PressureSignal::Memory) });
    Eviction { grounds, usage: Some(9), request: Some(1), priority: 50, choice: Choice::OnlyCandidate, candidates: 1 }
}

impl Story {
    fn evict(&mut self, severity: Severity) -> Vec<String> {
        self.core.evict(self.alloc, eviction(severity), self.now);
        self.settle()
    }

    fn evictions(&self) -> usize {
        self.history.reports.iter().filter(|(_, report)| matches!(report, Command::ReportEviction { .. })).count()
    }
}

fn slow_to_stop(delay: u64, kill_timeout: u64) -> Story {
    Story::running(JobKind::Service, &["a"], |group| {
        (group.shutdown_delay, group.tasks[0].kill_timeout) = (seconds(delay), seconds(kill_timeout));
    })
}

#[test]
fn an_urgent_eviction_is_reported_first_kills_every_task_at_once_and_restarts_none() {
    let mut story = Story::running(JobKind::Service, &["a", "b"], |group| group.shutdown_delay = seconds(9));
    let reported = story.history.reports.len();
    assert_eq!(story.evict(Severity::Hard), ["kill a", "kill b"]);
    assert!(matches!(story.history.reports[reported].1, Command::ReportEviction { .. }));
    let why = TaskStopCause::Evicted(eviction(Severity::Hard).grounds);
    assert_eq!(story.changes("a")[1], TaskChange::Stopping { why, delay: Span::ZERO, kill_timeout: Span::ZERO });

    assert_eq!(story.exits("a", 137), NOTHING);
    assert!(story.core.tenants(|_| "".into())[0].stopping);
    assert_eq!(story.exits("b", 137), NOTHING);
    assert_eq!((story.ending(), story.core.next_wake()), (Some(Ending::Stopped), None));
    assert_eq!((story.core.tenants(|_| "".into()), story.core.finished_allocs()), (vec![], vec![story.alloc]));
    assert_eq!((story.evict(Severity::Hard), story.evictions()), (vec![], 1));
}

#[test]
fn delay_and_kill_timeout_together_fit_the_most_grace_even_across_an_agent_restart() {
    for ((delay, kill_timeout), expected) in [((3, 5), (3, 5)), ((60, 10), (20, 10)), ((1, 29), (1, 29))] {
        let mut story = slow_to_stop(delay, kill_timeout);
        assert_eq!(story.evict(Severity::Soft), NOTHING);
        assert_eq!((story.restart_agent(), story.follow()), (vec!["adopt a 1".to_owned()], vec![]));
        assert_eq!(story.wait(), (seconds(expected.0), vec!["signal a".to_owned()]));
        assert_eq!(story.wait(), (seconds(expected.1), vec!["kill a".to_owned()]));
    }
    let mut story = slow_to_stop(60, 600);
    assert_eq!(story.evict(Severity::Soft), ["signal a"]);
    assert_eq!(story.wait(), (seconds(30), vec!["kill a".to_owned()]));
}

#[test]
fn a_second_eviction_cuts_the_first_short_only_if_it_is_urgent_and_is_not_reported() {
    for waits in 0..2 {
        let mut story = slow_to_stop(10, 10);
        story.evict(Severity::Soft);
        (0..waits).for_each(|_| _ = story.wait());
        let due = story.core.next_wake();
        story.now.steady = story.now.steady + seconds(1);
        assert_eq!((story.evict(Severity::Soft), story.core.next_wake()), (vec![], due));
        assert_eq!((story.evict(Severity::Hard), story.evictions()), (vec!["kill a".to_owned()], 1));
    }
}

#[test]
fn an_eviction_hurries_a_slow_stop() {
    let mut story = slow_to_stop(0, 600);
    assert_eq!(story.stop(), ["signal a"]);
    assert_eq!(story.evict(Severity::Soft), NOTHING);
    assert_eq!(story.wait(), (seconds(30), vec!["kill a".to_owned()]));
}

#[test]
fn a_task_that_is_evicted_while_it_starts_is_killed_as_soon_as_it_has_a_process() {
    let mut story = Story::new(JobKind::Service, &["a"], |_| {});
    story.follow();
    assert_eq!(story.evict(Severity::Hard), NOTHING);
    assert_eq!(story.started("a"), ["kill a"]);
}

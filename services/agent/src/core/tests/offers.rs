//! Deregistration, then the delay, then the signal.

use std::collections::BTreeMap;

use drayman_events::{Rate, catalogue::Instance, job::CheckStatus};

use super::*;
use crate::core::{Opening, Tenure};

impl Story {
    pub fn openings(&self) -> BTreeMap<Tenure, Opening> {
        self.core.openings()
    }

    fn offer(&mut self, tenure: &Tenure, health: CheckStatus) {
        let instance = Instance {
            key: tenure.key.clone(),
            name: "web".to_owned(),
            address: "192.0.2.1".to_owned(),
            port: 80,
            tags: Vec::new(),
            meta: BTreeMap::new(),
            health: Some(health),
            checks: Vec::new(),
            problem: None,
        };
        self.core.offer(tenure, instance);
        self.settle();
    }

    fn health(&self) -> Vec<Option<CheckStatus>> {
        self.log.state.catalogue(None).map(|it| it.instance.health).collect()
    }
}

fn serving(delay: u64) -> (Story, Tenure) {
    let mut story = Story::running(JobKind::Service, &["a"], |group| {
        (group.services, group.shutdown_delay) = (vec![fixtures::service("web")], seconds(delay));
        group.tasks[0].restart.attempts = 3;
    });
    let (tenure, _) = story.openings().pop_first().unwrap();
    story.offer(&tenure, CheckStatus::Passing);
    story.acknowledge();
    assert_eq!(story.health(), [Some(CheckStatus::Passing)]);
    (story, tenure)
}

#[test]
fn the_delay_begins_once_the_withdrawal_is_recorded_whatever_stops_the_task() {
    let stops: [fn(&mut Story, &Tenure); 3] = [
        |story, _| _ = story.stop(),
        |story, tenure| story.core.restart_for_check(tenure, "up".to_owned(), story.now),
        |story, _| story.core.fail_task(story.alloc, "a", "a template failed".to_owned(), story.now),
    ];
    for stop in stops {
        let (mut story, tenure) = serving(7);
        stop(&mut story, &tenure);
        assert_eq!((story.settle(), story.health()), (Vec::new(), Vec::new()));
        story.now.steady = story.now.steady + seconds(2);
        story.offer(&tenure, CheckStatus::Passing);
        story.acknowledge();
        assert_eq!((story.wait(), story.health()), ((seconds(7), vec!["signal a".to_owned()]), Vec::new()));
    }
}

#[test]
fn a_signal_without_a_delay_waits_for_the_record_but_not_for_ever() {
    let (mut story, _) = serving(0);
    assert_eq!(story.stop(), NOTHING);
    assert_eq!(story.wait(), (seconds(5), vec!["signal a".to_owned()]));
}

#[test]
fn a_task_that_dies_is_withdrawn_and_its_next_run_starts_afresh() {
    let (mut story, first) = serving(0);
    story.exits("a", 1);
    assert_eq!((story.health(), story.openings().len()), (Vec::new(), 0));
    story.acknowledge();
    assert_eq!(story.wait().1, ["start a 2"]);
    story.started("a");
    story.offer(&first, CheckStatus::Passing);
    let (second, _) = story.openings().pop_first().unwrap();
    assert_eq!((story.health(), story.core.offered(&second)), (Vec::new(), None));
}

#[test]
fn a_new_agent_keeps_what_was_offered_and_reports_nothing() {
    let (mut story, tenure) = serving(0);
    let reports = story.history.reports.len();
    assert_eq!(story.restart_agent(), ["adopt a 1"]);
    story.started("a");
    story.offer(&tenure, CheckStatus::Passing);
    assert_eq!((story.history.reports.len(), story.health().len()), (reports, 1));
}

#[test]
fn an_instance_beyond_the_limit_is_critical_and_says_why() {
    let (mut story, tenure) = serving(0);
    let small = story.core.offered(&tenure).unwrap().clone();
    for (bytes, fits) in [(127 * 1024, true), (128 * 1024, false), (32 << 20, false)] {
        story.core.offer(&tenure, Instance { tags: vec!["x".repeat(bytes)], ..small.clone() });
        let Instance { health, problem, .. } = story.core.offered(&tenure).unwrap();
        assert_eq!(*health, Some(if fits { CheckStatus::Passing } else { CheckStatus::Critical }));
        assert_eq!(problem.as_ref().is_some_and(|problem| problem.contains("128 KiB")), !fits);
    }
}

#[test]
fn a_check_that_flaps_during_an_outage_costs_two_reports() {
    let (mut story, tenure) = serving(0);
    let reports = story.history.reports.len();
    for health in [CheckStatus::Critical, CheckStatus::Warning].repeat(10) {
        story.offer(&tenure, health);
    }
    story.acknowledge();
    assert_eq!((story.history.reports.len(), story.health()), (reports + 2, vec![Some(CheckStatus::Warning)]));
}

#[test]
fn a_check_that_flaps_fails_at_once_and_recovers_seldom() {
    let (mut story, tenure) = serving(0);
    let before = story.log.state.index();
    for _ in 0..3600 {
        story.now.steady = story.now.steady + seconds(1);
        for health in [CheckStatus::Passing, CheckStatus::Warning, CheckStatus::Critical] {
            story.offer(&tenure, health);
            story.acknowledge();
        }
        assert_eq!(story.health(), [Some(CheckStatus::Critical)]);
    }
    assert_eq!(story.log.state.index().0 - before.0, 3 * Rate::QUICK.most_in(seconds(3600)) - 1);

    story.offer(&tenure, CheckStatus::Passing);
    assert_eq!(story.health(), [Some(CheckStatus::Critical)]);
    assert!(story.wait().0 <= Rate::QUICK.period);
    assert_eq!((story.health(), story.core.next_wake()), (vec![Some(CheckStatus::Passing)], None));
}

//! The cluster's picture of what the node is short of.

use drayman_events::{
    Breach,
    PressureSignal::{self, Memory, NodefsBytes},
    Relief, Severity,
    evictor::Report,
};

use super::{eviction::eviction, *};

pub(super) fn breach(signal: PressureSignal) -> Breach {
    Breach { signal, severity: Severity::Hard, threshold: 10, target: 10, available: 1, capacity: 100 }
}

fn reclaimed(available: u64) -> Report {
    Report::Reclaimed { before: breach(Memory), cleanups: vec![], after: Relief::TooLittle { available } }
}

impl Story {
    fn report(&mut self, report: Report) {
        self.core.report(report, self.now);
        self.settle();
    }

    /// Lets reports and slices pass until nothing more is said. Gives the pressure that the cluster then knows of.
    fn listed_pressure(&mut self) -> Vec<PressureSignal> {
        for _ in 0..3 {
            self.follow();
            self.acknowledge();
        }
        assert_eq!(self.core.unacknowledged_reports(), 0);
        self.listed().pressure.keys().copied().collect()
    }
}

fn pressed() -> Story {
    let mut story = Story::running(JobKind::Service, &["a"], |_| {});
    story.answer();
    story.report(Report::PressureStarted(breach(Memory)));
    story
}

#[test]
fn pressure_outlasts_the_agent_unless_its_threshold_has_been_taken_away() {
    let mut story = pressed();
    story.report(Report::PressureStarted(breach(NodefsBytes)));
    story.settings.watched.remove(&NodefsBytes);
    story.restart_agent();
    assert_eq!((story.core.pressure(), story.listed_pressure()), ([Memory].into(), vec![Memory]));
}

#[test]
fn a_purged_node_comes_back_with_its_pressure() {
    let mut story = pressed();
    story.listed_pressure();
    story.operate(Command::PurgeNode { node: story.node });
    story.now.steady = story.now.steady + seconds(5);
    story.heartbeat();
    story.answer();
    assert!(story.listed().pressure.contains_key(&Memory), "it is open to work for a moment");
    assert_eq!(story.listed_pressure(), [Memory]);
}

#[test]
fn pressure_that_only_the_log_remembers_is_ended() {
    let mut story = pressed();
    let report = Report::PressureStarted(breach(NodefsBytes));
    story.log.must(Actor::Node(story.node), Command::ReportPressure { at: story.now.wall, report });
    assert_eq!(story.listed_pressure(), [Memory]);
}

#[test]
fn a_slice_that_lags_causes_one_repeat_and_no_loop() {
    let mut story = pressed();
    let reported = story.history.reports.len();
    (0..5).for_each(|_| story.acknowledge());
    assert_eq!(story.history.reports.len(), reported + 1);
}

#[test]
fn a_new_node_keeps_its_story_until_it_has_registered() {
    let mut story = Story::new(JobKind::Service, &["a"], |_| {});
    story.report(Report::PressureStarted(breach(Memory)));
    story.report(reclaimed(2));
    assert_eq!(story.history.reports, []);
    story.answer();
    assert!(story.listed().pressure[&Memory].relief.is_some());
}

#[test]
fn days_of_pressure_without_the_cluster_fill_no_outbox_and_an_eviction_keeps_its_reason() {
    let mut story = pressed();
    for round in 0..2000 {
        story.report(Report::PressureEnded(Memory));
        story.report(Report::PressureStarted(breach(Memory)));
        story.report(reclaimed(round));
    }
    assert_eq!((story.core.unacknowledged_reports(), story.count(&Action::Say(Notice::Abridging))), (512, 1));

    story.core.evict(story.alloc, eviction(Severity::Hard), story.now);
    story.settle();
    let told: Vec<_> = story.history.reports[512..].iter().map(|(_, report)| report).collect();
    assert!(matches!(told[2], Command::ReportPressure { report, .. } if *report == reclaimed(1999)), "{told:?}");
    assert!(matches!(told[3], Command::ReportEviction { .. }), "{told:?}");

    story.report(Report::PressureEnded(Memory));
    assert_eq!(story.listed_pressure(), []);
}

#[test]
fn a_node_neither_registers_nor_returns_before_its_first_readings_unless_they_never_come() {
    for readings_come in [true, false] {
        let mut story = Story::new(JobKind::Service, &["a"], |_| {});
        story.core.await_readings(story.now);
        assert_eq!((story.answer(), story.core.heartbeat().unreported), (None, true));
        if readings_come {
            story.core.measured();
        } else {
            assert_eq!(story.wait().0, seconds(5));
        }
        assert!(matches!(story.answer(), Some(Command::RegisterNode { .. })));
        assert!(!story.core.heartbeat().unreported);
    }
}

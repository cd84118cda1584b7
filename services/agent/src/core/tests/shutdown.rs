//! From a signal to the exit.

use drayman_config::DrainOnShutdown;
use drayman_events::{Departure, DrainSpec};

use super::*;

const DRAIN: DrainOnShutdown = DrainOnShutdown { deadline: seconds(100), force: false, ignore_system_jobs: false };

/// A registered agent with a service, `a`, that takes 25 s to stop, and a system job, `s`, that takes 15 s.
/// Also gives the service's allocation.
fn busy(on_signal: OnSignal) -> (Story, AllocId) {
    let mut story = Story::new(JobKind::Service, &["a"], |group| group.shutdown_delay = seconds(20));
    story.settings.on_terminate = on_signal;
    story.restart_agent();
    story.heartbeat();
    story.answer();
    story.follow();
    story.started("a");
    let service = story.alloc;
    story.place("system", JobKind::System, &["s"], |group| group.shutdown_delay = seconds(10));
    story.follow();
    story.started("s");
    story.acknowledge();
    (story, service)
}

impl Story {
    fn exits_in(&mut self, alloc: AllocId, task: &str, code: i32) -> Vec<String> {
        let present = std::mem::replace(&mut self.alloc, alloc);
        let actions = self.exits(task, code);
        self.alloc = present;
        actions
    }

    /// Goes on to the next action on a task, and says how long that took.
    fn next_action(&mut self) -> (Span, String) {
        let began = self.now.steady;
        let action = std::iter::repeat_with(|| self.wait().1).flatten().next().unwrap();
        (self.now.steady.since(began), action)
    }

    fn asked_deadline(&mut self) -> Option<Span> {
        let Command::DrainSelf(DrainSpec { deadline, .. }) = self.answer()? else { panic!("it asks for no drain") };
        deadline
    }
}

#[test]
fn at_the_deadline_services_stop_before_system_jobs_and_the_agent_exits_once_its_leave_is_recorded() {
    let (mut story, service) = busy(OnSignal::Drain(DRAIN));
    assert_eq!((story.signal(), story.asked_deadline()), (Vec::new(), Some(seconds(100))));
    story.follow();
    assert_eq!(story.next_action(), (seconds(120), "signal a".to_owned()));
    story.exits_in(service, "a", 143);
    assert_eq!(story.next_action(), (seconds(10), "signal s".to_owned()));
    story.exits("s", 1);
    assert_eq!((story.ending(), story.listed().departure), (Some(Ending::Stopped), Some(Departure::Shutdown)));
    assert_eq!(story.core.parting(), None);
    story.acknowledge();
    assert_eq!(story.core.parting(), Some(&Parting::Left));
}

#[test]
fn out_of_reach_every_stop_fits_before_the_deadline_and_the_next_agent_delivers_leave_before_it_registers() {
    let (mut story, service) = busy(OnSignal::Drain(DRAIN));
    story.core.heard(None, story.now);
    story.signal();
    assert_eq!(story.next_action(), (seconds(80), "signal a".to_owned()));
    assert_eq!(story.next_action(), (seconds(5), "kill a".to_owned()));
    story.exits_in(service, "a", 137);
    assert_eq!(story.next_action(), (seconds(10), "signal s".to_owned()));
    story.exits("s", 0);
    assert_eq!((story.wait().0, story.core.parting()), (seconds(2), Some(&Parting::Unreported)));
    assert!(matches!(story.history.reports.last(), Some((_, Command::Leave))));

    story.restart_agent();
    assert_eq!(story.answer(), None);
    story.acknowledge();
    assert!(matches!(story.answer(), Some(Command::RegisterNode { .. })));
    assert_eq!(story.listed().closed_to_work(), None);
}

#[test]
fn it_leaves_only_once_the_drain_shows_and_reports_what_was_placed_meanwhile_as_stopped() {
    let (mut story, service) =
        busy(OnSignal::Drain(DrainOnShutdown { force: true, ignore_system_jobs: true, ..DRAIN }));
    story.signal();
    story.next_action();
    story.exits_in(service, "a", 0);
    story.acknowledge();
    story.place("late", JobKind::Batch, &["b"], |_| {});
    assert_eq!((story.asked_deadline(), story.listed().departure), (Some(Span::ZERO), None));
    assert_eq!((story.follow(), story.ending()), (Vec::new(), Some(Ending::Stopped)));
    story.acknowledge();
    assert_eq!((story.core.parting(), story.core.running_tasks()), (Some(&Parting::Left), 1));
}

#[test]
fn a_drain_that_an_outage_ended_is_asked_for_again_once_with_the_time_that_is_left() {
    let (mut story, _) = busy(OnSignal::Drain(DRAIN));
    story.signal();
    assert_eq!((story.asked_deadline(), story.asked_deadline()), (Some(seconds(100)), None));
    story.log.mark_down(story.node);
    assert_eq!((story.follow(), story.asked_deadline()), (Vec::new(), None));
    story.now.steady = story.now.steady + seconds(30);
    story.log.mark_up(story.node);
    story.follow();
    assert_eq!((story.asked_deadline(), story.asked_deadline()), (Some(seconds(70)), None));
}

#[test]
fn it_stays_while_a_migrating_disk_is_fetched_but_not_for_nobody_nor_past_the_deadline() {
    let drained = || {
        let mut story = Story::new(JobKind::Service, &["a"], |group| group.disk_handover = job::DiskHandover::Migrate);
        story.settings.on_terminate = OnSignal::Drain(DRAIN);
        story.restart_agent();
        story.heartbeat();
        story.answer();
        story.follow();
        story.started("a");
        story.signal();
        story.answer();
        story.stop();
        story.exits("a", 0);
        story.acknowledge();
        assert_eq!((story.ending(), story.listed().departure), (Some(Ending::Stopped), None));
        story
    };
    let mut story = drained();
    story.core.handed_over(story.alloc);
    story.settle();
    assert_eq!(story.listed().departure, Some(Departure::Shutdown));

    for (is_fetched, stays) in [(false, 15), (true, 100)] {
        let mut story = drained();
        let left = (1..200).find(|_| {
            story.now.steady = story.now.steady + seconds(1);
            story.heartbeat();
            if is_fetched {
                story.core.handing_over(story.alloc, story.now.steady);
            }
            story.settle();
            story.listed().departure.is_some()
        });
        assert_eq!(left, Some(stays));
    }
}

#[test]
fn a_second_signal_forces_the_drain_without_delays_and_a_third_kills() {
    let (mut story, _) = busy(OnSignal::Drain(DRAIN));
    story.signal();
    story.answer();
    assert_eq!((story.signal(), story.asked_deadline()), (vec!["signal a".to_owned()], Some(Span::ZERO)));
    assert_eq!(story.signal(), ["kill a", "kill s"]);
}

#[test]
fn a_task_that_gets_sigterm_along_with_its_agent_has_not_failed() {
    let (mut story, _) = busy(OnSignal::Drain(DRAIN));
    story.signal();
    story.observe("s", Observation::Exited { at: story.now.wall, exit: Exit::Signal(15) });
    assert_eq!(story.ending(), Some(Ending::Stopped));
}

#[test]
fn a_reload_does_not_cancel_the_drain() {
    let (mut story, _) = busy(OnSignal::Drain(DRAIN));
    story.signal();
    story.answer();
    story.core.reload([("a".to_owned(), "b".to_owned())].into());
    assert_eq!((story.follow(), story.answer()), (Vec::new(), None));
}

#[test]
fn without_the_setting_a_signal_touches_nothing() {
    let (mut story, _) = busy(OnSignal::Detach);
    assert_eq!((story.signal(), story.answer()), (Vec::new(), None));
    assert_eq!(story.core.parting(), Some(&Parting::Detached));
}

#[test]
fn an_agent_that_stops_its_tasks_cuts_delays_short_takes_no_work_and_stays_a_member() {
    let (mut story, service) = busy(OnSignal::StopTasks);
    let system = story.alloc;
    assert_eq!(story.signal(), ["signal a", "signal s"]);
    story.place("late", JobKind::Batch, &["b"], |_| {});
    assert_eq!((story.follow(), story.answer()), (Vec::new(), None));
    assert_eq!(story.signal(), ["kill a", "kill s"]);
    story.exits_in(service, "a", 137);
    story.exits_in(system, "s", 137);
    story.acknowledge();
    assert_eq!((story.core.parting(), story.listed().departure), (Some(&Parting::Stopped), None));
}

#[test]
fn a_removal_makes_it_stay_for_the_system_jobs_that_it_would_have_left_running() {
    let (mut story, service) = busy(OnSignal::Drain(DrainOnShutdown { ignore_system_jobs: true, ..DRAIN }));
    story.signal();
    story.asked_deadline();
    story.operate(Command::RemoveNode { node: story.node, drain: DrainSpec::default() });
    story.next_action();
    story.exits_in(service, "a", 0);
    assert_eq!((story.listed().departure, story.next_action().1.as_str()), (None, "signal s"));
    story.exits("s", 0);
    story.acknowledge();
    assert_eq!((story.core.parting(), story.core.running_tasks()), (Some(&Parting::Left), 0));
}

#[test]
fn on_a_node_that_is_held_down_it_waits_for_no_deadline() {
    let (mut story, _) = busy(OnSignal::Drain(DRAIN));
    story.operate(Command::JudgeNode { node: story.node, problem: Some("bad disk".to_owned()) });
    story.signal();
    assert_eq!(story.next_action(), (seconds(20), "signal a".to_owned()));
}

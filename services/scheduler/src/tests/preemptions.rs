use drayman_events::{
    AllocId, Preemption,
    job::{Port, UpdatePolicy},
};

use super::*;

/// `size` is in quarters of a node.
pub(super) fn ranked(id: &str, kind: JobKind, priority: u8, count: u32, size: u64) -> Job {
    let mut job = Job { priority, ..job(id, kind, count) };
    job.groups[0].tasks[0].memory_mb = 256 * size;
    job
}

impl Story {
    pub(super) fn let_services_preempt(&mut self) {
        let preemption = Preemption { service: true, ..Preemption::default() };
        self.ask(Command::ConfigureScheduler { preemption, expect: None });
    }

    /// The job of each victim, with its successor.
    fn victims(&self) -> Vec<(&str, AllocId)> {
        let allocs = self.log.state.allocs().values();
        let mut victims: Vec<_> =
            allocs.filter_map(|alloc| Some((alloc.job.id.as_str(), alloc.preempted_by.as_ref()?.alloc))).collect();
        victims.sort();
        victims
    }
}

#[test]
fn a_service_preempts_once_it_may_and_only_beyond_the_gap() {
    let (mut story, low) = (Story::with_nodes(&["a"]), ranked("low", JobKind::Service, 50, 4, 1));
    let (near, high) = (ranked("near", JobKind::Service, 60, 1, 1), ranked("high", JobKind::Service, 61, 1, 2));
    [&low, &near, &high].into_iter().for_each(|job| story.run(job));
    assert_eq!(story.victims(), []);

    story.let_services_preempt();
    story.settle();
    assert_eq!(story.victims(), [("low", story.allocs(&high)[0].id); 2]);
    let missing = |job| story.waiting(job).map(|(missing, _)| missing);
    assert_eq!([&low, &near, &high].map(missing), [Some(2), Some(1), None]);

    story.log.add_node(profile("b"));
    story.settle();
    assert_eq!(story.spread(&low), [("a", 2), ("b", 2)]);
}

#[test]
fn the_least_important_go_and_none_in_vain() {
    let mut story = Story::with_nodes(&["a"]);
    story.let_services_preempt();
    for (id, priority, size) in [("least", 10, 1), ("less", 20, 2), ("vital", 90, 1)] {
        story.run(&ranked(id, JobKind::Service, priority, 1, size));
    }
    story.log.add_node(profile("b"));
    story.run(&ranked("middling", JobKind::Service, 30, 2, 2));
    story.run(&ranked("huge", JobKind::Service, 80, 1, 5));
    assert_eq!(story.victims(), []);

    let high = ranked("high", JobKind::Service, 80, 1, 2);
    story.run(&high);
    assert_eq!((story.spread(&high), story.victims()), (vec![("a", 1)], vec![("less", story.allocs(&high)[0].id)]));
}

#[test]
fn room_is_held_while_victims_end_one_by_one_even_through_a_takeover() {
    let (mut story, low) = (Story::with_nodes(&["a"]), ranked("low", JobKind::Service, 20, 4, 1));
    let high = ranked("high", JobKind::Service, 80, 1, 3);
    story.let_services_preempt();
    story.run(&low);
    story.log.register(high.clone());
    story.schedule();
    let victims: Vec<_> = story.log.state.allocs().values().filter(|it| it.stop.is_some()).map(|it| it.id).collect();
    for (number, victim) in victims.into_iter().enumerate() {
        assert_eq!((story.count("AllocPlaced"), story.waiting(&high)), (4, None));
        if number == 1 {
            story.restart_scheduler();
        }
        story.log.end(victim, Ending::Stopped);
        story.schedule();
    }
    assert_eq!((story.count("AllocPreempted"), story.count("AllocPlaced"), story.allocs(&high).len()), (3, 5, 1));
}

#[test]
fn a_system_job_preempts_by_default_for_room_for_a_port_and_for_its_own_growth() {
    let mut story = Story::with_nodes(&["a"]);
    let port = Port { label: "http".to_owned(), fixed: Some(80), ..Port::default() };
    let (filler, mut proxy) = (ranked("filler", JobKind::Batch, 10, 2, 1), ranked("proxy", JobKind::Service, 30, 1, 1));
    let mut edge = ranked("edge", JobKind::System, 50, 1, 1);
    proxy.groups[0].ports.push(port.clone());
    edge.groups[0].ports.push(port);
    [&filler, &proxy, &edge].into_iter().for_each(|job| story.run(job));
    assert_eq!(story.victims(), [("proxy", story.allocs(&edge)[0].id)]);

    edge.groups[0].tasks[0].memory_mb = 768;
    story.run(&edge);
    let grown = &story.allocs(&edge)[0];
    assert_eq!((grown.resources.memory_mb, story.victims()[0], story.victims().len()), (768, ("filler", grown.id), 2));
}

#[test]
fn a_service_that_grows_preempts_only_for_the_difference() {
    let (mut story, low) = (Story::with_nodes(&["a"]), ranked("low", JobKind::Service, 20, 2, 1));
    story.let_services_preempt();
    story.run(&low);
    story.run(&ranked("high", JobKind::Service, 80, 1, 2));
    let grown = ranked("high", JobKind::Service, 80, 1, 3);
    story.run(&grown);
    assert_eq!((story.victims(), story.allocs(&low).len()), (vec![("low", story.allocs(&grown)[0].id)], 1));
}

#[test]
fn held_room_is_let_go_when_its_job_stops() {
    let (mut story, low) = (Story::with_nodes(&["a"]), ranked("low", JobKind::Service, 20, 4, 1));
    let high = ranked("high", JobKind::Service, 80, 1, 2);
    story.let_services_preempt();
    story.run(&low);
    story.log.register(high.clone());
    story.schedule();
    story.log.stop(&high, false);
    story.schedule();
    story.settle();
    assert_eq!((story.count("AllocPreempted"), story.spread(&low)), (2, vec![("a", 4)]));
}

#[test]
fn a_rolling_update_preempts_for_one_turn_at_a_time() {
    let (mut story, low) = (Story::with_nodes(&["a", "b"]), ranked("low", JobKind::Service, 20, 4, 1));
    story.let_services_preempt();
    story.run(&ranked("high", JobKind::Service, 80, 2, 2));
    story.run(&low);
    let mut grown = ranked("high", JobKind::Service, 80, 2, 3);
    grown.groups[0].update = Some(UpdatePolicy::default());
    story.run(&grown);
    assert_eq!(story.count("AllocPreempted"), 1);
    story.pass(10);
    story.pass(10);
    assert_eq!((story.count("AllocPreempted"), story.count("DeploymentSucceeded")), (2, 1));
}

use drayman_events::{
    AllocId, Breach, Cause, Choice, Eviction, Grounds, PressureSignal, Relief, Severity, evictor::Report,
};
use drayman_state::JobStatus;

use super::*;

const BREACH: Breach = Breach {
    signal: PressureSignal::NodefsInodes,
    severity: Severity::Hard,
    threshold: 100,
    target: 100,
    available: 3,
    capacity: 2000,
};

impl Story {
    fn tell(&mut self, name: &str, report: Report) {
        self.log.must(Actor::Node(self.node(name)), Command::ReportPressure { at: self.log.now, report });
    }

    fn evict(&mut self, alloc: AllocId, grounds: Grounds) {
        let choice = Choice::OnlyCandidate;
        let eviction = Eviction { grounds, usage: Some(900), request: None, priority: 50, choice, candidates: 1 };
        let node = self.log.state.allocs().get(alloc).unwrap().node;
        self.log.must(Actor::Node(node), Command::ReportEviction { alloc, at: self.log.now, eviction });
        self.settle();
    }
}

#[test]
fn an_evicted_allocation_is_replaced_elsewhere_at_once_and_each_step_names_its_cause() {
    let (mut story, web) = (Story::with_nodes(&["a"]), service("web", 1));
    story.run(&web);
    story.log.add_node(profile("b"));
    story.tell("a", Report::PressureStarted(BREACH));
    story.tell("a", Report::Reclaimed { before: BREACH, cleanups: vec![], after: Relief::TooLittle { available: 9 } });
    story.evict(story.allocs(&web)[0].id, Grounds::Pressure(BREACH));
    assert_eq!(story.spread(&web), [("b", 1)]);

    let last = |name: &str| story.log.events().filter(|logged| logged.event.name() == name).last().unwrap();
    for pair in ["NodePressureStarted", "NodeReclaimed", "AllocEvicted", "AllocPlaced"].windows(2) {
        assert_eq!(last(pair[1]).cause, Cause::Event(last(pair[0]).index), "{pair:?}");
    }
}

#[test]
fn work_pinned_to_a_node_under_pressure_waits_quietly_until_it_ends() {
    for kind in [JobKind::Service, JobKind::System, JobKind::Batch, JobKind::Sysbatch] {
        let (mut story, pinned) = (Story::with_nodes(&["a"]), job("pinned", kind, 1));
        story.run(&pinned);
        story.tell("a", Report::PressureStarted(BREACH));
        story.evict(story.allocs(&pinned)[0].id, Grounds::Pressure(BREACH));
        let quiet = story.log.state.index();
        story.tell("a", Report::PressureStarted(BREACH));
        story.pass(600);
        assert_eq!(story.log.state.index(), quiet);
        assert_eq!(story.waiting(&pinned), Some((1, vec![(Filter::Pressure(BREACH.signal), 1)])), "{kind:?}");

        story.tell("a", Report::PressureEnded(BREACH.signal));
        story.settle();
        assert_eq!(story.spread(&pinned), [("a", 1)], "{kind:?}");
    }
}

#[test]
fn work_that_is_evicted_wherever_it_goes_waits_ever_longer() {
    let (mut story, hog) = (Story::with_nodes(&["a", "b"]), service("hog", 1));
    story.run(&hog);
    story.evict(story.allocs(&hog)[0].id, Grounds::EphemeralDisk);
    for delay in [30, 60, 120] {
        story.evict(story.allocs(&hog)[0].id, Grounds::EphemeralDisk);
        story.restart_scheduler();
        story.pass(delay - 1);
        assert_eq!(story.spread(&hog), []);
        story.pass(1);
    }
    story.pass(3600);
    story.evict(story.allocs(&hog)[0].id, Grounds::EphemeralDisk);
    assert_eq!(story.allocs(&hog).len(), 1, "an hour's good run starts the count again");
}

#[test]
fn evicted_batch_work_that_may_run_only_once_does_not_run_again() {
    let (mut story, mut once) = (Story::with_nodes(&["a", "b"]), job("once", JobKind::Batch, 1));
    let policy = once.groups[0].reschedule.as_mut().unwrap();
    (policy.unlimited, policy.attempts) = (false, 0);
    story.run(&once);
    story.evict(story.allocs(&once)[0].id, Grounds::EphemeralDisk);
    story.pass(100_000);
    assert_eq!(story.count("AllocPlaced"), 1);
    assert_eq!(story.log.state.job_status(story.log.state.job(&once.key()).unwrap()), JobStatus::Dead);
}

#[test]
fn an_eviction_is_recorded_although_its_node_was_purged_before_the_report_came() {
    let (mut story, web) = (Story::with_nodes(&["a"]), service("web", 1));
    story.run(&web);
    let (node, alloc) = (story.node("a"), story.allocs(&web)[0].id);
    story.log.must(Actor::anonymous(), Command::PurgeNode { node });
    story.evict(alloc, Grounds::Pressure(BREACH));
    assert_eq!(story.count("AllocEvicted"), 1);
}

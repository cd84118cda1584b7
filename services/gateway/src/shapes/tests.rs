use drayman_events::{
    Actor, AllocId, Breach, Choice, Command, Conclusion, Dimension, Ending, EvalId, Eviction, Exit, Filter, Grounds,
    Job, NodeId, Placement, Plan, PressureSignal, Relief, Role, Severity, Shortfall, Span, Step, StopReason,
    TaskChange, Trigger, evictor::Report, job::JobKind, wire::TaskStats,
};
use drayman_state::fixtures::{self, MemoryLog};
use serde_json::{Value, json};

use super::{alloc, eval, job, node, stats};
use crate::views::{AllocView, EvalView, JobView};

/// One service on one node.
struct Story {
    log: MemoryLog,
    job: Job,
    node: NodeId,
    eval: EvalId,
}

impl Story {
    fn new() -> Self {
        let (mut log, job) = (MemoryLog::default(), fixtures::job("web", JobKind::Service, 3));
        let (node, eval) = (log.add_node(fixtures::profile("one")), log.register(job.clone()));
        Self { log, job, node, eval }
    }

    fn plan(&mut self, steps: Vec<Step>, conclusion: Option<Conclusion>) {
        let (job, cause) = (self.job.key(), self.log.state.index());
        let job_index = self.log.state.job(&job).unwrap().job_index;
        let plan = Plan {
            job,
            job_index,
            eval: self.eval,
            trigger: Trigger::AllocChanged,
            cause,
            seen: cause,
            steps,
            conclusion,
        };
        self.log.must(self.log.holder(Role::Scheduler), Command::Plan(plan));
    }

    fn place(&mut self, slot: u32, replaces: Option<AllocId>) -> AllocId {
        let (alloc, node) = (self.log.id(), self.node);
        let placement = Placement { alloc, node, group: "main".into(), slot, ports: Vec::new(), replaces };
        self.plan(vec![Step::Place(placement)], None);
        alloc
    }

    fn alloc(&self, id: AllocId) -> Value {
        let state = &self.log.state;
        alloc::stub(&AllocView::new(state, state.allocs().get(id).unwrap()).unwrap(), alloc::Parts::USUAL)
    }

    fn tally(&self) -> Value {
        let view = JobView::listed(&self.log.state, self.log.state.job(&self.job.key()).unwrap()).1.unwrap();
        job::summary(&view)["Summary"]["main"].take()
    }
}

fn pick(object: &Value, names: &[&str]) -> Value {
    names.iter().map(|name| object[name].clone()).collect()
}

#[test]
fn a_stopped_or_lost_run_is_told_apart_from_a_finished_one() {
    let mut story = Story::new();
    let [finished, stopped, lost] = [0, 1, 2].map(|slot| story.place(slot, None));
    story.log.end(finished, Ending::Succeeded);
    story.plan(vec![Step::Stop(stopped, StopReason::NotNeeded)], None);
    story.log.end(stopped, Ending::Stopped);
    story.log.mark_down(story.node);
    story.plan(vec![Step::MarkLost(lost)], None);

    let standing = |story: &Story, id| pick(&story.alloc(id), &["ClientStatus", "DesiredStatus", "Ending"]);
    assert_eq!(standing(&story, finished), json!(["complete", "run", "succeeded"]));
    assert_eq!(standing(&story, stopped), json!(["complete", "stop", "stopped"]));
    assert_eq!(standing(&story, lost), json!(["lost", "stop", null]));
    assert_eq!(pick(&story.tally(), &["Complete", "Lost", "Running"]), json!([2, 1, 0]));

    story.log.end(lost, Ending::Failed);
    assert_eq!(standing(&story, lost), json!(["failed", "stop", "failed"]));
}

#[test]
fn a_task_is_pending_until_reported_and_ends_on_its_exit_code() {
    let mut story = Story::new();
    let id = story.place(0, None);
    let task = |story: &Story| story.alloc(id)["TaskStates"]["main"].take();
    assert_eq!(pick(&task(&story), &["State", "Events"]), json!(["pending", []]));

    let changes = [
        TaskChange::Started,
        TaskChange::Exited { exit: Exit::Signal(9) },
        TaskChange::Restarting { delay: Span::from_secs(1) },
        TaskChange::Started,
        TaskChange::Exited { exit: Exit::Code(0) },
        TaskChange::Ended { ending: Ending::Succeeded, reason: "done".to_owned() },
    ];
    changes.into_iter().for_each(|change| story.log.report(id, change));
    let task = task(&story);
    assert_eq!(pick(&task, &["State", "Failed", "Restarts"]), json!(["dead", false, 1]));
    let events = task["Events"].as_array().unwrap().iter().map(|event| pick(event, &["Type", "ExitCode", "Signal"]));
    assert_eq!(
        events.collect::<Value>(),
        json!([
            ["Started", 0, 0],
            ["Terminated", 137, 9],
            ["Restarting", 0, 0],
            ["Started", 0, 0],
            ["Terminated", 0, 0]
        ])
    );
}

#[test]
fn a_rescheduled_allocation_names_its_forerunners() {
    let mut story = Story::new();
    let mut line = vec![story.place(0, None)];
    for attempt in 0..2 {
        story.log.end(line[attempt], Ending::Failed);
        story.log.now = story.log.now + Span::from_secs(30);
        line.push(story.place(0, Some(line[attempt])));
    }
    assert_eq!(pick(&story.alloc(line[1]), &["PreviousAllocation", "NextAllocation"]), json!([line[0], line[2]]));
    let tracker = story.alloc(line[2])["RescheduleTracker"].take();
    let events = tracker["Events"].as_array().unwrap().iter().map(|event| pick(event, &["PrevAllocID", "Delay"]));
    assert_eq!(events.collect::<Value>(), json!([[line[0], 30_000_000_000u64], [line[1], 30_000_000_000u64]]));

    story.log.end(line[2], Ending::Failed);
    let due = story.log.now + Span::from_secs(60);
    story.plan(vec![Step::DelayReschedule(line[2], due)], None);
    assert_eq!(pick(&story.alloc(line[2]), &["RescheduleAt", "RescheduleDenied"]), json!([due, false]));

    let next = story.place(0, Some(line[2]));
    assert_eq!(story.alloc(line[2])["RescheduleAt"], Value::Null);
    story.log.end(next, Ending::Failed);
    story.plan(vec![Step::DelayReschedule(next, due)], None);
    story.log.stop(&story.job, false);
    assert_eq!(story.alloc(next)["RescheduleAt"], Value::Null);
}

#[test]
fn work_that_is_waited_for_is_unknown_and_outlives_the_record_of_its_node() {
    let mut story = Story::new();
    let id = story.place(0, None);
    story.log.mark_down(story.node);
    story.plan(vec![Step::MarkUnknown(id, None)], None);
    assert_eq!(pick(&story.tally(), &["Unknown", "Lost", "Starting"]), json!([1, 0, 0]));

    story.log.must(Actor::anonymous(), Command::PurgeNode { node: story.node });
    let shown = pick(&story.alloc(id), &["ClientStatus", "DesiredStatus", "NodeName", "Violation"]);
    assert_eq!(shown, json!(["unknown", "run", "", null]));
}

#[test]
fn a_shortfall_shows_every_filter_with_its_count() {
    let mut story = Story::new();
    let excluded = vec![(Filter::NodeDown, 1), (Filter::Datacenter, 2), (Filter::Exhausted(Dimension::Memory), 4)];
    let shortfalls = vec![Shortfall { group: "main".into(), missing: 3, nodes: 7, excluded }];
    let blocked = story.log.id();
    story.plan(Vec::new(), Some(Conclusion::Blocked { eval: blocked, shortfalls }));

    let state = &story.log.state;
    let shown = eval::whole(&EvalView::new(state, state.evals().get(story.eval).unwrap()).unwrap());
    assert_eq!(
        pick(&shown, &["Status", "BlockedEval", "QueuedAllocations"]),
        json!(["complete", blocked, {"main": 3}])
    );
    let metrics = json!({
        "NodesEvaluated": 7, "CoalescedFailures": 2,
        "NodesFiltered": 3, "ConstraintFiltered": {"node is down": 1, "not in the job's datacenters": 2},
        "NodesExhausted": 4, "DimensionExhausted": {"memory": 4},
    });
    assert_eq!(shown["FailedTGAllocs"]["main"], super::blank::placement_metrics(metrics));
    assert_eq!(story.tally()["Queued"], 3);
}

const BREACH: Breach = Breach {
    signal: PressureSignal::NodefsBytes,
    severity: Severity::Hard,
    threshold: 8 << 20,
    target: 8 << 20,
    available: 3 << 20,
    capacity: 64 << 20,
};

#[test]
fn evicted_work_has_failed_unless_it_finished_and_is_never_lost() {
    let mut story = Story::new();
    let [stopped, finished, unheard] = [0, 1, 2].map(|slot| story.place(slot, None));
    let eviction = Eviction {
        grounds: Grounds::Pressure(BREACH),
        usage: Some(40 << 20),
        request: Some(10 << 20),
        priority: 50,
        choice: Choice::OverRequest,
        candidates: 3,
    };
    for alloc in [stopped, finished, unheard] {
        let evict = Command::ReportEviction { alloc, at: story.log.now, eviction: eviction.clone() };
        story.log.must(Actor::Node(story.node), evict);
    }
    story.log.end(stopped, Ending::Stopped);
    story.log.end(finished, Ending::Succeeded);
    story.log.mark_down(story.node);
    story.plan(vec![Step::MarkLost(unheard)], None);
    let due = story.log.now + Span::from_secs(30);
    story.plan(vec![Step::DelayReschedule(stopped, due)], None);

    let standings = [stopped, finished, unheard].map(|id| pick(&story.alloc(id), &["DesiredStatus", "ClientStatus"]));
    assert_eq!(json!(standings), json!([["evict", "failed"], ["evict", "complete"], ["evict", "failed"]]));
    assert_eq!(pick(&story.tally(), &["Failed", "Complete", "Lost"]), json!([2, 1, 0]));
    let shown = story.alloc(stopped);
    let why = "evicted for disk pressure: nodefs.available was 3.0 MiB, below the hard threshold of 8.0 MiB; \
        it used 40.0 MiB and had asked for 10.0 MiB; of 3 candidates it alone was over its request";
    assert_eq!(pick(&shown, &["DesiredDescription", "RescheduleAt"]), json!([why, due]));
    let facts = pick(&shown["Eviction"], &["Grounds", "Signal", "Usage", "Choice"]);
    assert_eq!(facts, json!(["pressure", "nodefs.available", 40 << 20, "over_request"]));
}

#[test]
fn pressure_shows_beside_the_other_properties_until_it_ends() {
    let mut story = Story::new();
    let mut after = |report| {
        story.log.must(Actor::Node(story.node), Command::ReportPressure { at: story.log.now, report });
        node::stub(story.log.state.nodes().get(story.node).unwrap())
    };
    after(Report::PressureStarted(BREACH));
    let relief = Relief::Enough { available: 9 << 20 };
    let pressed = after(Report::Reclaimed { before: BREACH, cleanups: Vec::new(), after: relief });
    let standing = pick(&pressed, &["Status", "Scheduling", "StatusDescription"]);
    assert_eq!(standing, json!(["ready", "eligible", "under disk pressure"]));
    assert_eq!(
        pick(&pressed["Pressure"][0], &["Signal", "Available", "LastCleanup"]),
        json!(["nodefs.available", 3 << 20, "measured again: 9.0 MiB available, which is enough"])
    );
    assert_eq!(pick(&after(Report::PressureEnded(BREACH.signal)), &["Pressure", "StatusDescription"]), json!([[], ""]));
}

#[test]
fn only_what_was_measured_is_called_measured() {
    let task = |used, cache| TaskStats {
        at: Default::default(),
        memory_rss_bytes: 10,
        memory_used_bytes: used,
        memory_cache_bytes: cache,
        pids: 1,
        cpu_used_mhz: 0.0,
        cpu_percent: 0.0,
    };
    let shown = stats::alloc(&[("bare".into(), task(None, None)), ("held".into(), task(Some(30), Some(5)))].into());
    let memory = |of: &Value| pick(&of["ResourceUsage"]["MemoryStats"], &["RSS", "Usage", "WorkingSet", "Measured"]);
    assert_eq!(memory(&shown["Tasks"]["bare"]), json!([10, 0, 10, ["RSS"]]));
    assert_eq!(memory(&shown["Tasks"]["held"]), json!([10, 35, 30, ["RSS", "Cache", "Usage"]]));
    assert_eq!(memory(&shown), json!([20, 45, 40, ["RSS", "Cache", "Usage"]]));
}

#[test]
fn only_a_node_that_was_away_is_said_to_be_back() {
    let mut log = MemoryLog::default();
    let id = log.add_node(fixtures::profile("a"));
    let messages = |log: &MemoryLog| {
        let events = node::events(log.state.nodes().get(id).unwrap());
        events.as_array().unwrap().iter().map(|event| event["Message"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(messages(&log), ["Node registered"]);
    log.mark_down(id);
    log.mark_up(id);
    assert_eq!(messages(&log), ["Node registered", "Node is back"]);
}

//! Stories over histories that `decide` really made.

mod allocs;
mod bounds;
mod clearance;
mod nodes;
mod restores;
mod waiting;

use drayman_events::{
    Actor, AllocId, Breach, Choice, Command, Conclusion, DrainSpec, Ending, Eviction, Exit, Grounds, Index, Job,
    NodeId, Placement, Plan, PressureSignal, Relief, Role, Severity, Span, Step, TaskChange, Trigger, evictor::Report,
    job::JobKind,
};
use drayman_state::fixtures::{MemoryLog, job, profile};

use crate::{Annals, Explanation, MemoryAnnals, Subject, why};

/// The nodes `web-1` and `web-2`, and the job `web`.
struct World {
    log: MemoryLog,
    job: Job,
    nodes: [NodeId; 2],
}

fn ada() -> Actor {
    Actor::Operator("ada".into())
}

impl World {
    fn new() -> Self {
        Self::with(job("web", JobKind::Service, 1))
    }

    fn with(job: Job) -> Self {
        let mut log = MemoryLog::default();
        let nodes = ["web-1", "web-2"].map(|name| log.add_node(profile(name)));
        let mut world = Self { log, job, nodes };
        world.submit();
        world
    }

    fn submit(&mut self) {
        let (spec, eval) = (self.job.clone().into(), self.log.id());
        self.log.must(ada(), Command::RegisterJob { spec, submission: None, eval, expect: None });
    }

    fn plan_to(&mut self, steps: Vec<Step>, conclusion: Conclusion) {
        let (key, eval, seen) = (self.job.key(), self.log.id(), self.log.state.index());
        let job_index = self.log.state.job(&key).unwrap().job_index;
        let (trigger, conclusion) = (Trigger::AllocChanged, Some(conclusion));
        let plan = Plan { job: key, job_index, eval, trigger, cause: seen, seen, steps, conclusion };
        self.log.must(self.log.holder(Role::Scheduler), Command::Plan(plan));
    }

    fn plan(&mut self, step: Step) {
        self.plan_to(vec![step], Conclusion::Satisfied);
    }

    fn start_slot(&mut self, slot: u32, node: NodeId, replaces: Option<AllocId>) -> AllocId {
        let alloc = self.log.id();
        self.plan(Step::Place(Placement { alloc, node, group: "main".into(), slot, ports: Vec::new(), replaces }));
        self.log.report(alloc, TaskChange::Started);
        alloc
    }

    fn start(&mut self, node: usize, replaces: Option<AllocId>) -> AllocId {
        self.start_slot(0, self.nodes[node], replaces)
    }

    fn crash(&mut self, alloc: AllocId, exit: Exit) {
        self.log.report(alloc, TaskChange::Exited { exit });
        self.log.report(alloc, TaskChange::Ended { ending: Ending::Failed, reason: String::new() });
        self.log.end(alloc, Ending::Failed);
    }

    fn drain(&mut self, actor: Actor, reason: &str) {
        let spec = DrainSpec { reason: reason.to_owned(), ..DrainSpec::default() };
        self.log.must(actor, Command::StartDrain { node: self.nodes[0], spec });
    }

    fn evict(&mut self, alloc: AllocId) {
        let (signal, severity) = (PressureSignal::NodefsInodes, Severity::Hard);
        let before = Breach { signal, severity, threshold: 50, target: 50, available: 10, capacity: 1000 };
        let (agent, at, after) = (Actor::Node(self.nodes[0]), self.log.now, Relief::TooLittle { available: 10 });
        for report in [Report::PressureStarted(before), Report::Reclaimed { before, cleanups: Vec::new(), after }] {
            self.log.must(agent.clone(), Command::ReportPressure { at, report });
        }
        let (grounds, choice) = (Grounds::Pressure(before), Choice::OnlyCandidate);
        let eviction = Eviction { grounds, usage: Some(900), request: None, priority: 50, choice, candidates: 1 };
        self.log.must(agent, Command::ReportEviction { alloc, at, eviction });
        self.log.end(alloc, Ending::Stopped);
    }

    fn collect(&mut self, alloc: AllocId) {
        let garbage = drayman_events::Garbage::Alloc(alloc, self.log.state.allocs().get(alloc).unwrap().modified.index);
        self.log.must(self.log.holder(Role::Gc), Command::Collect(garbage));
    }

    fn pass(&mut self, seconds: u64) {
        self.log.now = self.log.now + Span::from_secs(seconds);
    }

    fn annals(&self) -> MemoryAnnals {
        self.log.events().cloned().collect()
    }

    /// With all that has happened so far expired.
    fn expired(&self) -> MemoryAnnals {
        let events = self.log.events().filter(|logged| logged.event.is_audit()).cloned().collect();
        MemoryAnnals { base: self.log.state.clone(), events }
    }

    fn why(&self, subject: Subject) -> Explanation {
        ask(&self.annals(), subject)
    }

    fn why_job(&self) -> Explanation {
        self.why(Subject::Job(self.job.key()))
    }
}

fn ask(annals: &dyn Annals, subject: Subject) -> Explanation {
    let at: Index = annals.bounds().unwrap().head.index;
    why(annals, &subject, at).unwrap()
}

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

fn kinds(explanation: &Explanation) -> Vec<&str> {
    explanation.steps.iter().map(|step| step.kind.as_str()).collect()
}

fn findings(explanation: &Explanation) -> Vec<&str> {
    explanation.findings.iter().map(|finding| finding.sentence.as_str()).collect()
}

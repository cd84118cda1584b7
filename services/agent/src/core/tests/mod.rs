mod allocs;
mod damping;
mod drivers;
mod eviction;
mod finished;
mod full_disk;
mod hooks;
mod interventions;
mod offers;
mod presence;
mod pressure;
mod recount;
mod shutdown;

use drayman_events::{
    Actor, AllocId, Command, Conclusion, Ending, Exit, Job, NodeId, Placement, Plan, Role, Span, Step, StopReason,
    TaskChange, TaskStopCause, Trigger,
    job::{self, JobKind, RestartMode},
    wire::{Answer, HeartbeatReply},
};
use drayman_state::fixtures::{self, MemoryLog};

use super::{
    Action, Core, Effects, ExitSignal, Halt, Notice, Now, Observation, OnSignal, Parting, RunId, Saved, Settings,
    StartError, Steady,
};

/// A core on virtual time, whose reports go to a log that must accept them.
pub(crate) struct Story {
    core: Core,
    log: MemoryLog,
    job: Job,
    node: NodeId,
    alloc: AllocId,
    now: Now,
    saved: Saved,
    settings: Settings,
    /// The request that is open.
    asked: Option<Command>,
    /// All effects so far.
    pub history: Effects,
}

const fn seconds(count: u64) -> Span {
    Span::from_secs(count)
}

impl Story {
    /// One allocation is placed, of a job whose tasks have these names.
    pub fn new(kind: JobKind, tasks: &[&str], edit: impl FnOnce(&mut job::Group)) -> Self {
        let mut log = MemoryLog::default();
        let node = log.add_node(fixtures::profile("node"));
        let now = Now { wall: log.now, steady: Steady(1) };
        let mut story = Self {
            core: Core::restore(Saved::default(), settings(node), 1, now),
            now,
            job: fixtures::job("job", kind, 1),
            node,
            alloc: log.id(),
            log,
            saved: Saved::default(),
            settings: settings(node),
            asked: None,
            history: Effects::default(),
        };
        story.place("job", kind, tasks, edit);
        story.heartbeat();
        story
    }

    /// The story goes on with this job and its allocation.
    fn place(&mut self, id: &str, kind: JobKind, tasks: &[&str], edit: impl FnOnce(&mut job::Group)) {
        (self.job, self.alloc) = (fixtures::job(id, kind, 1), self.log.id());
        let group = &mut self.job.groups[0];
        group.tasks = tasks.iter().map(|name| job::Task { name: (*name).into(), ..group.tasks[0].clone() }).collect();
        edit(group);
        self.log.register(self.job.clone());
        let (alloc, node) = (self.alloc, self.node);
        self.plan(Step::Place(Placement { alloc, node, group: "main".into(), slot: 0, ports: vec![], replaces: None }));
    }

    /// The same with every task started.
    pub fn running(kind: JobKind, tasks: &[&str], edit: impl FnOnce(&mut job::Group)) -> Self {
        let mut story = Self::new(kind, tasks, edit);
        assert_eq!(story.follow().len(), tasks.len());
        tasks.iter().for_each(|task| _ = story.started(task));
        story
    }

    fn plan(&mut self, step: Step) {
        let job_index = self.log.state.job(&self.job.key()).unwrap().job_index;
        let plan = Plan {
            job: self.job.key(),
            job_index,
            eval: self.log.id(),
            trigger: Trigger::NodeChanged,
            cause: job_index,
            seen: self.log.state.index(),
            steps: vec![step],
            conclusion: Some(Conclusion::Satisfied),
        };
        self.log.must(self.log.holder(Role::Scheduler), Command::Plan(plan));
    }

    /// Stores and reports what has followed, and gives the actions on tasks, other than `Forget`.
    fn settle(&mut self) -> Vec<String> {
        let effects = self.core.advance(self.now);
        self.history.append(effects.clone());
        assert!(effects.reports.iter().all(|(number, _)| *number > self.saved.reported));
        self.saved.commit(&effects, 0);
        for (_, report) in effects.reports {
            self.log.must(Actor::Node(self.node), report);
        }
        let describe = |action| match action {
            Action::Start(run, _) => Some(format!("start {} {}", run.task, run.number)),
            Action::Adopt(run, ..) => Some(format!("adopt {} {}", run.task, run.number)),
            Action::Halt(_, Halt::Abandon) => None,
            Action::Halt(run, Halt::Signal) => Some(format!("signal {}", run.task)),
            Action::Halt(run, Halt::Kill) => Some(format!("kill {}", run.task)),
            Action::Signal(run, signal) => Some(format!("{signal} {}", run.task)),
            Action::Say(Notice::AllocUnlisted(_)) => Some("warn".to_owned()),
            Action::Ask(request) => {
                assert_eq!(self.asked.replace(request), None, "one request at a time");
                None
            }
            Action::Forget(_) | Action::Heartbeat | Action::Say(_) => None,
        };
        effects.actions.into_iter().filter_map(describe).collect()
    }

    fn follow(&mut self) -> Vec<String> {
        self.core.follow(&self.log.state.slice(self.node, 1.into()), self.now);
        self.settle()
    }

    fn stop(&mut self) -> Vec<String> {
        self.plan(Step::Stop(self.alloc, StopReason::NotNeeded));
        self.follow()
    }

    fn observe(&mut self, task: &str, observation: Observation) -> Vec<String> {
        let number = self.saved.records[&self.alloc].tasks[task].runs;
        self.core.observe(&RunId { alloc: self.alloc, task: task.into(), number }, observation, self.now);
        self.settle()
    }

    fn started(&mut self, task: &str) -> Vec<String> {
        self.observe(task, Observation::Started { at: self.now.wall })
    }

    pub fn exits(&mut self, task: &str, code: i32) -> Vec<String> {
        self.observe(task, Observation::Exited { at: self.now.wall, exit: Exit::Code(code) })
    }

    /// Goes to the core's next wake-up, and says how long that took.
    fn wait(&mut self) -> (Span, Vec<String>) {
        let wake = self.core.next_wake().expect("something should be due");
        (wake.since(std::mem::replace(&mut self.now.steady, wake)), self.settle())
    }

    fn restart_agent(&mut self) -> Vec<String> {
        self.core = Core::restore(self.saved.clone(), self.settings.clone(), 2, self.now);
        self.asked = None;
        self.settle()
    }

    fn heartbeat(&mut self) {
        let head = self.log.state.nodes().get(self.node).map(|_| self.log.state.slice_head(self.node, 1.into()));
        self.core.heard(Some(HeartbeatReply { ttl: seconds(3), grace: seconds(5), head }), self.now);
    }

    /// Records the open request, and gives it. The slice is left as it was.
    fn answer(&mut self) -> Option<Command> {
        self.settle();
        let request = self.asked.take()?;
        let refused = self.log.submit(Actor::Node(self.node), request.clone()).err();
        self.core.answered(Answer { index: self.log.state.index(), refused }, self.now);
        self.settle();
        Some(request)
    }

    fn acknowledge(&mut self) {
        self.core.acknowledge(self.saved.reported);
        self.saved.waiting.clear();
        self.settle();
    }

    fn signal(&mut self) -> Vec<String> {
        self.core.signal(ExitSignal::Terminate, self.now);
        self.settle()
    }

    fn operate(&mut self, command: Command) -> Vec<String> {
        self.log.must(Actor::anonymous(), command);
        self.follow()
    }

    fn listed(&self) -> &drayman_state::Node {
        self.log.state.nodes().get(self.node).unwrap()
    }

    fn count(&self, action: &Action) -> usize {
        self.history.actions.iter().filter(|taken| *taken == action).count()
    }

    fn ending(&self) -> Option<Ending> {
        self.log.state.allocs().get(self.alloc).unwrap().ending()
    }

    fn changes(&self, task: &str) -> Vec<TaskChange> {
        let changes = self.log.events().filter_map(|logged| logged.event.task_change());
        changes.filter(|(name, ..)| name.as_str() == task).map(|(.., change)| change).collect()
    }
}

const NOTHING: [&str; 0] = [];

pub(crate) fn settings(node: NodeId) -> Settings {
    Settings::new(node, fixtures::profile("node").into(), &Default::default(), false)
}

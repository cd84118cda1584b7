use drayman_events::{
    Actor, AllocId, Command, Conclusion, Ending, Exit, Job, NodeId, Placement, Plan, Role, Span, Step, StopReason,
    TaskChange, TaskStopCause, Trigger,
    job::{self, JobKind, RestartMode},
};
use drayman_state::fixtures::{self, MemoryLog};

use super::{Action, Core, Effects, Halt, Now, Observation, RunId, Saved, StartError, Steady};

/// A core on virtual time, whose reports go to a log that must accept them.
pub(crate) struct Story {
    core: Core,
    log: MemoryLog,
    job: Job,
    node: NodeId,
    alloc: AllocId,
    now: Now,
    saved: Saved,
    max_kill_timeout: Option<Span>,
    /// All effects so far.
    pub history: Effects,
}

const fn seconds(count: u64) -> Span {
    Span::from_secs(count)
}

impl Story {
    /// One allocation is placed, of a job whose tasks have these names.
    pub fn new(kind: JobKind, tasks: &[&str], edit: impl FnOnce(&mut job::Group)) -> Self {
        let mut job = fixtures::job("job", kind, 1);
        let group = &mut job.groups[0];
        group.tasks = tasks.iter().map(|name| job::Task { name: (*name).into(), ..group.tasks[0].clone() }).collect();
        edit(group);
        let mut log = MemoryLog::default();
        let (node, alloc) = (log.add_node(fixtures::profile("node")), log.id());
        log.register(job.clone());
        let mut story = Self {
            core: Core::restore(Saved::default(), None, 1),
            now: Now { wall: log.now, steady: Steady(1) },
            log,
            job,
            node,
            alloc,
            saved: Saved::default(),
            max_kill_timeout: None,
            history: Effects::default(),
        };
        let placement = Placement { alloc, node, group: "main".into(), slot: 0, ports: Vec::new(), replaces: None };
        story.plan(Step::Place(placement));
        story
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
            steps: vec![step],
            conclusion: Some(Conclusion::Satisfied),
        };
        self.log.must(self.log.holder(Role::Scheduler), Command::Plan(plan));
    }

    /// Stores and reports what has followed, and gives the actions other than `Forget`.
    fn settle(&mut self) -> Vec<String> {
        let effects = self.core.advance(self.now);
        self.history.append(effects.clone());
        for (id, record) in effects.records {
            self.saved.records.remove(&id);
            self.saved.records.extend(record.map(|record| (id, record)));
        }
        for (number, report) in effects.reports {
            assert_eq!(number, self.saved.reported + 1);
            self.saved.reported = number;
            self.log.must(Actor::Node(self.node), report);
        }
        let describe = |action| match action {
            Action::Start(run, _) => Some(format!("start {} {}", run.task, run.number)),
            Action::Adopt(run, ..) => Some(format!("adopt {} {}", run.task, run.number)),
            Action::Halt(run, Halt::Signal) => Some(format!("signal {}", run.task)),
            Action::Halt(run, Halt::Kill) => Some(format!("kill {}", run.task)),
            Action::WarnUnlisted(_) => Some("warn".to_owned()),
            Action::Forget(_) => None,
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
        self.core = Core::restore(self.saved.clone(), self.max_kill_timeout, 2);
        self.settle()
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

#[test]
fn a_finished_allocation_never_runs_again_and_is_forgotten_only_once_its_end_is_recorded() {
    let mut story = Story::running(JobKind::Batch, &["a"], |_| {});
    let stale = story.log.state.slice(story.node, 1.into());
    story.exits("a", 0);
    assert_eq!(story.ending(), Some(Ending::Succeeded));

    assert_eq!(story.restart_agent(), NOTHING);
    story.core.follow(&stale, story.now);
    assert_eq!(story.settle(), NOTHING);
    assert_eq!((story.follow(), story.saved.records.len()), (Vec::new(), 1));
    story.core.acknowledge(story.saved.reported);
    story.settle();
    assert_eq!((story.saved.records.len(), story.core.next_wake()), (0, None));
}

#[test]
fn a_stop_keeps_its_timetable_across_agent_restarts() {
    let mut story = Story::running(JobKind::Service, &["a"], |group| {
        (group.shutdown_delay, group.tasks[0].shutdown_delay) = (seconds(7), seconds(3));
    });
    story.max_kill_timeout = Some(seconds(2));
    assert_eq!(story.stop(), NOTHING);
    story.now.steady = story.now.steady + seconds(4);
    assert_eq!(story.restart_agent(), ["adopt a 1"]);
    assert_eq!((story.started("a"), story.follow()), (Vec::new(), Vec::new()));
    assert_eq!(story.wait(), (seconds(6), vec!["signal a".to_owned()]));
    assert_eq!(story.restart_agent(), ["adopt a 1", "signal a"]);
    assert_eq!(story.wait(), (seconds(2), vec!["kill a".to_owned()]));
    assert_eq!(story.ending(), None);
    story.exits("a", 137);
    assert_eq!((story.ending(), story.changes("a").len()), (Some(Ending::Stopped), 4));
}

#[test]
fn an_allocation_that_is_stopped_before_it_is_seen_never_starts() {
    let mut story = Story::new(JobKind::Service, &["a"], |group| group.shutdown_delay = seconds(9));
    assert_eq!((story.stop(), story.ending()), (Vec::new(), Some(Ending::Stopped)));
}

#[test]
fn a_stop_that_meets_a_start_signals_once_there_is_a_process() {
    let mut story = Story::new(JobKind::Batch, &["a"], |_| {});
    story.follow();
    assert_eq!(story.stop(), NOTHING);
    assert_eq!(story.started("a"), ["signal a"]);
    story.exits("a", 0);
    assert_eq!(story.ending(), Some(Ending::Stopped));
}

#[test]
fn a_lost_allocation_is_neither_started_nor_stopped() {
    let mut story = Story::new(JobKind::Service, &["a"], |_| {});
    let lose = |story: &mut Story| {
        story.log.mark_down(story.node);
        story.plan(Step::MarkLost(story.alloc));
        story.follow()
    };
    assert_eq!(lose(&mut story), NOTHING);
    story.log.mark_up(story.node);
    story.plan(Step::MarkFound(story.alloc));
    assert_eq!(story.follow(), ["start a 1"]);
    story.started("a");
    assert_eq!((lose(&mut story), story.core.next_wake()), (Vec::new(), None));
}

#[test]
fn an_allocation_that_ran_without_a_record_fails_and_does_not_start() {
    let mut story = Story::running(JobKind::Batch, &["a", "b"], |_| {});
    story.exits("a", 0);
    story.saved.records.clear();
    story.restart_agent();
    assert_eq!((story.follow(), story.ending()), (Vec::new(), Some(Ending::Failed)));
}

#[test]
fn an_allocation_that_the_slice_lacks_is_left_running_with_one_warning() {
    let mut story = Story::running(JobKind::Service, &["a"], |_| {});
    let empty = MemoryLog::default().state.slice(story.node, 2.into());
    for expected in [&["warn"][..], &[]] {
        story.core.follow(&empty, story.now);
        assert_eq!(story.settle(), expected);
    }
    assert_eq!(story.core.running_tasks(), 1);
}

#[test]
fn a_service_restarts_even_after_exit_0_until_its_attempts_are_used_up_across_agent_restarts() {
    let mut story = Story::running(JobKind::Service, &["a"], |group| group.tasks[0].restart.attempts = 2);
    for run in 2..=3 {
        story.exits("a", 0);
        story.restart_agent();
        let (waited, actions) = story.wait();
        assert!((seconds(1)..=Span::from_millis(1250)).contains(&waited), "{waited}");
        assert_eq!(actions, [format!("start a {run}")]);
        story.started("a");
    }
    story.exits("a", 0);
    assert_eq!(story.ending(), Some(Ending::Failed));
}

#[test]
fn mode_delay_waits_for_the_next_interval_which_has_fresh_attempts() {
    let mut story = Story::running(JobKind::Batch, &["a"], |group| {
        (group.tasks[0].restart.attempts, group.tasks[0].restart.mode) = (1, RestartMode::Delay);
    });
    let mut fail = || {
        story.exits("a", 1);
        let (waited, _) = story.wait();
        story.started("a");
        waited
    };
    assert_eq!(fail() + fail(), seconds(60));
    assert!(fail() < seconds(2));
}

#[test]
fn a_failed_start_is_retried_only_if_that_can_help() {
    let mut story = Story::new(JobKind::Batch, &["a"], |group| group.tasks[0].restart.attempts = 5);
    story.follow();
    story.observe("a", Observation::StartFailed(StartError { message: "é".repeat(9000), transient: true }));
    assert!(matches!(&story.changes("a")[0], TaskChange::StartFailed { error } if error.len() == 1024));
    assert_eq!(story.wait().1, ["start a 2"]);
    story.observe("a", Observation::StartFailed(StartError::lasting("no such file")));
    assert_eq!(story.ending(), Some(Ending::Failed));
}

#[test]
fn a_run_that_was_recorded_but_never_started_is_started_afresh_and_uses_no_attempt() {
    let mut story = Story::new(JobKind::Batch, &["a"], |_| {});
    story.follow();
    assert_eq!(story.restart_agent(), ["adopt a 1"]);
    assert_eq!(story.observe("a", Observation::NeverStarted), ["start a 2"]);
    assert_eq!(story.changes("a"), []);
}

#[test]
fn a_task_that_fails_for_good_stops_its_siblings_but_one_that_finishes_does_not() {
    let mut story = Story::running(JobKind::Batch, &["a", "b", "c"], |_| {});
    assert_eq!(story.exits("a", 0), NOTHING);
    assert_eq!((story.exits("b", 1), story.ending()), (vec!["signal c".to_owned()], None));
    story.exits("c", 130);
    assert_eq!(story.ending(), Some(Ending::Failed));
    let why = TaskStopCause::SiblingFailed("b".into());
    assert_eq!(story.changes("c")[1], TaskChange::Stopping { why, delay: Span::ZERO, kill_timeout: seconds(5) });
}

#[test]
fn a_leaving_agent_cuts_delays_short_and_kills_when_asked_again() {
    let mut story = Story::running(JobKind::Service, &["a"], |group| group.shutdown_delay = seconds(60));
    assert_eq!(story.stop(), NOTHING);
    for expected in ["signal a", "kill a"] {
        story.core.leave(story.now);
        assert_eq!(story.settle(), [expected]);
    }
}

#[test]
fn a_leaving_agent_takes_no_new_work() {
    let mut story = Story::new(JobKind::Service, &["a"], |_| {});
    story.core.leave(story.now);
    assert_eq!((story.follow(), story.core.live_allocs()), (Vec::new(), 0));
}

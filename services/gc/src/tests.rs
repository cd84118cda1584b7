use drayman_config::Gc;
use drayman_events::{
    AccessChange, Actor, AllocId, Command, Conclusion, Ending, Garbage, Index, Job, NewToken, NodeId, Placement, Plan,
    Rights, Role, SecretHash, Span, Step, Trigger,
    job::{DisconnectPolicy, JobKind, Reconcile},
};
use drayman_state::fixtures::{MemoryLog, job, profile};

use crate::{all_garbage, collect::batches, garbage, sweep::awaiting_verdict};

const SETTINGS: Gc = Gc {
    interval: Span::from_secs(1),
    eval_threshold: Span::from_secs(10),
    batch_eval_threshold: Span::from_secs(20),
    job_threshold: Span::from_secs(30),
    node_threshold: Span::from_secs(40),
    deployment_threshold: Span::from_secs(50),
    token_threshold: Span::from_secs(50),
};

struct Story {
    log: MemoryLog,
    node: NodeId,
}

impl Story {
    fn new() -> Self {
        let mut log = MemoryLog::default();
        Self { node: log.add_node(profile("a")), log }
    }

    fn plan(&mut self, job: &Job, steps: Vec<Step>) {
        let (key, new_eval, state) = (job.key(), self.log.id(), &self.log.state);
        let plan = Plan {
            job_index: state.job(&key).unwrap().job_index,
            eval: state.pending_evals(&key).next().map_or(new_eval, |eval| eval.id),
            job: key,
            trigger: Trigger::AllocChanged,
            cause: state.index(),
            seen: state.index(),
            steps,
            conclusion: Some(Conclusion::Satisfied),
        };
        self.log.must(self.log.holder(Role::Scheduler), Command::Plan(plan));
    }

    fn place(&mut self, job: &Job, replaces: Option<AllocId>) -> AllocId {
        let alloc = self.log.id();
        let placement =
            Placement { alloc, node: self.node, group: "main".into(), slot: 0, ports: Vec::new(), replaces };
        self.plan(job, vec![Step::Place(placement)]);
        alloc
    }

    fn run(&mut self, job: &Job) -> AllocId {
        self.log.register(job.clone());
        self.place(job, None)
    }

    /// Lets time pass, and has the recorder accept all that is then old enough.
    fn collect_after(&mut self, seconds: u64) -> Vec<Garbage> {
        self.log.now = self.log.now + Span::from_secs(seconds);
        self.accept(garbage(&self.log.state, &SETTINGS, self.log.now))
    }

    fn collect_all(&mut self) -> Vec<Garbage> {
        self.accept(all_garbage(&self.log.state, self.log.now))
    }

    fn accept(&mut self, found: Vec<Garbage>) -> Vec<Garbage> {
        found.iter().for_each(|item| _ = self.log.must(self.log.holder(Role::Gc), Command::Collect(item.clone())));
        found
    }
}

#[test]
fn a_replaced_allocation_goes_with_its_evaluation_at_the_threshold_for_its_job_type() {
    for (kind, threshold) in [(JobKind::Service, 10), (JobKind::Batch, 20)] {
        let (mut story, job) = (Story::new(), job("j", kind, 1));
        let failed = story.run(&job);
        let eval = story.log.state.allocs().get(failed).unwrap().eval;
        story.log.end(failed, Ending::Failed);
        story.place(&job, Some(failed));
        assert_eq!(story.collect_after(threshold - 1), []);
        let found = story.collect_after(1);
        assert!(matches!(found[..], [Garbage::Alloc(a, _), Garbage::Eval(e)] if (a, e) == (failed, eval)), "{found:?}");
        assert_eq!(story.collect_all(), [], "the successor runs, and keeps its evaluation");
    }
}

#[test]
fn finished_batch_work_stays_until_its_job_goes_with_it() {
    for kind in [JobKind::Batch, JobKind::Sysbatch] {
        let (mut story, job) = (Story::new(), job("j", kind, 1));
        let alloc = story.run(&job);
        assert_eq!(story.collect_after(100), []);
        story.log.end(alloc, Ending::Succeeded);
        assert_eq!(story.collect_after(29), []);
        assert!(matches!(story.collect_after(1)[..], [Garbage::Job(..)]));
        let state = &story.log.state;
        assert!(state.versions().is_empty() && state.evals().is_empty() && state.allocs().is_empty());
    }
}

#[test]
fn a_service_scaled_to_zero_stays_until_it_is_stopped() {
    let (mut story, job) = (Story::new(), job("j", JobKind::Service, 0));
    story.log.register(job.clone());
    story.plan(&job, Vec::new());
    assert!(matches!(story.collect_all()[..], [Garbage::Eval(_)]));
    story.log.stop(&job, false);
    assert_eq!(story.collect_all(), [], "the scheduler has yet to look");
    story.plan(&job, Vec::new());
    assert!(matches!(story.collect_all()[..], [Garbage::Job(..)]));
}

#[test]
fn the_newest_six_versions_stay_and_so_does_one_that_still_runs() {
    let (mut story, job) = (Story::new(), job("j", JobKind::Service, 1));
    story.run(&job);
    for priority in 1..=9 {
        story.log.register(Job { priority, ..job.clone() });
        story.plan(&job, Vec::new());
    }
    assert_eq!(story.collect_after(9), [], "their evaluations name them");
    story.collect_after(1);
    let versions: Vec<_> = story.log.state.versions_of(&job.key()).map(|version| version.version).collect();
    assert_eq!(versions, [0, 4, 5, 6, 7, 8, 9]);
}

#[test]
fn a_dead_node_goes_once_its_work_is_judged_and_its_lost_work_goes_after_it() {
    let (mut story, job) = (Story::new(), job("j", JobKind::Service, 1));
    let alloc = story.run(&job);
    story.log.mark_down(story.node);
    assert!(awaiting_verdict(&story.log.state, alloc));
    assert_eq!(story.collect_all(), []);
    story.plan(&job, vec![Step::MarkLost(alloc)]);
    assert!(!awaiting_verdict(&story.log.state, alloc));
    assert!(matches!(story.collect_after(39)[..], [Garbage::Eval(_)]));
    assert!(matches!(story.collect_after(1)[..], [Garbage::Node(..)]));
    assert!(matches!(story.collect_after(0)[..], [Garbage::Alloc(..), Garbage::Eval(_)]));
}

#[test]
fn a_node_that_left_goes_but_a_tombstone_and_a_held_node_stay() {
    let mut story = Story::new();
    let [removed, held, left] = ["removed", "held", "left"].map(|name| story.log.add_node(profile(name)));
    story.log.mark_down(removed);
    story.log.must(Actor::anonymous(), Command::RemoveNode { node: removed, drain: Default::default() });
    story.log.must(Actor::anonymous(), Command::JudgeNode { node: held, problem: Some("broken".into()) });
    story.log.must(Actor::Node(left), Command::Leave);
    assert_eq!(story.collect_after(39), []);
    assert!(matches!(story.collect_after(1)[..], [Garbage::Node(node, _)] if node == left));
    assert_eq!(story.collect_all(), []);
}

#[test]
fn lost_work_outlasts_its_node_if_forgetting_it_could_start_a_second_copy() {
    let mut exclusive = job("j", JobKind::Service, 1);
    exclusive.groups[0].disconnect = Some(DisconnectPolicy {
        lost_after: None,
        replace: true,
        stop_on_client_after: Some(Span::from_secs(3600)),
        reconcile: Reconcile::BestScore,
    });
    for job in [exclusive, job("j", JobKind::Batch, 1), job("j", JobKind::Sysbatch, 1)] {
        let mut story = Story::new();
        let lost = story.run(&job);
        story.log.mark_down(story.node);
        story.plan(&job, vec![Step::MarkLost(lost)]);
        // An open evaluation keeps the job from going whole.
        story.log.register(job.clone());
        assert!(matches!(story.collect_all()[..], [.., Garbage::Node(..)]));
        assert_eq!(story.collect_all(), [], "{:?}", job.kind);
    }
}

#[test]
fn batches_are_bounded_and_keep_the_order() {
    let evals = (0..600).map(|id: u128| Garbage::Eval(id.into()));
    let found: Vec<_> = evals.chain((0..40).map(|index| Garbage::JobVersion(Index(index)))).collect();
    assert_eq!(batches(&found).map(<[_]>::len).collect::<Vec<_>>(), [256, 256, 88 + 16, 16, 8]);
    assert_eq!(batches(&found).collect::<Vec<_>>().concat(), found);
}

#[test]
fn a_token_goes_some_time_after_it_has_expired() {
    let mut story = Story::new();
    let [_, first, second] = [None, Some(100), Some(200)].map(|seconds| {
        let (id, secret_hash) = (story.log.id(), SecretHash::of(&format!("{seconds:?}")));
        let (rights, lifetime) = (Rights::Management, seconds.map(Span::from_secs));
        let token = NewToken { id, name: String::new(), rights, global: false, lifetime, secret_hash };
        story.log.must(Actor::anonymous(), Command::Access(AccessChange::CreateToken(token)));
        Garbage::Token(id)
    });
    assert_eq!(story.collect_all(), []);
    assert_eq!(story.collect_after(149), []);
    assert_eq!(story.collect_after(1), [first]);
    assert_eq!(story.collect_after(50), []);
    assert_eq!(story.collect_all(), [second]);
}

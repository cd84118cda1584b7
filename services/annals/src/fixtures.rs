//! The endless history of a busy cluster. Every event comes from the real `decide`.

use std::collections::{BTreeMap, VecDeque};

use drayman_events::{
    Actor, AllocId, Command, Conclusion, Ending, Exit, Garbage, Job, JobKey, MetaChange, NodeId, Origin, Placement,
    Plan, Resources, Role, Sender, Span, Step, StopReason, TaskChange, Timestamp, Trigger, job::JobKind, record::Entry,
};
use drayman_state::{Scope, State, fixtures};

#[derive(Debug, Clone, Copy)]
pub struct Fleet {
    pub nodes: usize,
    pub jobs: usize,
    pub replicas: u32,
}

/// Jobs are rolled out anew, stopped and replaced by others; nodes are labelled, renamed, cordoned, lost and replaced;
/// and finished work is collected a little later.
#[derive(Debug)]
pub struct Traffic {
    pub state: State,
    /// Of the next command. It may be set back.
    pub now: Timestamp,
    fleet: Fleet,
    random: fastrand::Rng,
    nodes: Vec<NodeId>,
    jobs: Vec<JobKey>,
    /// Jobs with something to collect, oldest first.
    untidy: VecDeque<JobKey>,
    commands: u64,
    made: VecDeque<Entry>,
}

impl Iterator for Traffic {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        while self.made.is_empty() {
            self.step();
        }
        self.made.pop_front()
    }
}

impl Traffic {
    pub fn new(fleet: Fleet, seed: u64, now: Timestamp) -> Self {
        let (nodes, jobs, untidy, commands, made) = Default::default();
        let (state, random) = (State::new(Scope::Work), fastrand::Rng::with_seed(seed));
        let mut traffic = Self { state, now, fleet, random, nodes, jobs, untidy, commands, made };
        for role in [Role::Recorder, Role::Scheduler, Role::Heartbeater, Role::Gc] {
            traffic.submit(Actor::Service(role, traffic.state.epoch(role).next()), Command::ClaimEpoch);
        }
        let (namespace, description, meta) = ("payments".into(), String::new(), BTreeMap::new());
        traffic.submit(Actor::anonymous(), Command::ApplyNamespace { namespace, description, meta });
        traffic
    }

    fn step(&mut self) {
        self.state.take_changes();
        if self.nodes.len() < self.fleet.nodes {
            let node = self.id();
            self.nodes.push(node);
            return self.introduce(node);
        }
        if self.jobs.len() < self.fleet.jobs {
            let namespace = ["default", "default", "payments"][self.random.usize(..3)].into();
            let key = JobKey { namespace, id: format!("job-{}", self.random.usize(..self.fleet.jobs * 4)).into() };
            if !self.jobs.contains(&key) {
                self.roll_out(&key);
                self.jobs.push(key);
            }
            return;
        }
        let (job, node) = (self.random.usize(..self.jobs.len()), self.random.usize(..self.nodes.len()));
        match self.random.u32(..100) {
            0..40 => self.roll_out(&self.jobs[job].clone()),
            40..45 => self.retire(job),
            45..85 => self.label(self.nodes[node]),
            85..90 => self.introduce(self.nodes[node]),
            90..97 => [false, true].into_iter().for_each(|eligible| {
                self.submit(Actor::anonymous(), Command::SetEligibility { node: self.nodes[node], eligible });
            }),
            _ => self.lose(node),
        }
        if self.untidy.len() > self.fleet.jobs / 10 {
            self.untidy.pop_front().into_iter().for_each(|key| self.collect(&key));
        }
    }

    fn id<T: From<u128>>(&mut self) -> T {
        self.random.u128(..).into()
    }

    fn submit(&mut self, actor: Actor, command: Command) {
        self.commands += 1;
        self.now = self.now + Span::from_nanos(self.random.u64(..200_000_000));
        let origin = Origin { sender: Sender::Session(1.into()), number: self.commands };
        let entry = self.state.decide(actor, origin, command, self.now);
        assert_eq!(entry.refused, None, "command {}", self.commands);
        self.state.apply(&entry);
        self.made.push_back(entry);
    }

    fn submit_as(&mut self, role: Role, command: Command) {
        self.submit(Actor::Service(role, self.state.epoch(role)), command);
    }

    fn introduce(&mut self, node: NodeId) {
        let mut profile = fixtures::profile(&format!("node-{}", self.commands));
        profile.capacity = Resources { cpu_mhz: 256_000, memory_mb: 1 << 20, disk_mb: 1 << 22 };
        profile.attributes.extend((0..16).map(|number| (format!("fingerprint.fact{number}"), node.short())));
        self.submit(Actor::Node(node), Command::RegisterNode { profile: profile.into(), pressure: Vec::new() });
    }

    fn label(&mut self, node: NodeId) {
        let change = if self.random.bool() { MetaChange::Set(self.commands.to_string()) } else { MetaChange::Unset };
        let changes = [(format!("label{}", self.random.u8(..4)), change)].into();
        self.submit(Actor::anonymous(), Command::ApplyMeta { node, changes });
    }

    fn lose(&mut self, place: usize) {
        let node = self.nodes.swap_remove(place);
        let since = self.state.nodes().get(node).expect("a known node").liveness_changed.index;
        self.submit_as(Role::Heartbeater, Command::MarkNodeDown { node, since, reason: "silent".to_owned() });
        for alloc in self.state.live_allocs_on(node).cloned().collect::<Vec<_>>() {
            self.plan(&alloc.job, vec![Step::MarkLost(alloc.id)]);
        }
        self.submit(Actor::anonymous(), Command::PurgeNode { node });
    }

    fn plan(&mut self, key: &JobKey, steps: Vec<Step>) {
        let (job_index, seen) = (self.state.job(key).expect("a known job").job_index, self.state.index());
        let pending = self.state.pending_evals(key).next().map(|eval| (eval.id, eval.created.index));
        let (eval, cause) = pending.unwrap_or_else(|| (self.id(), seen));
        let (job, trigger, conclusion) = (key.clone(), Trigger::JobRegistered, Some(Conclusion::Satisfied));
        let plan = Plan { job, job_index, eval, trigger, cause, seen, steps, conclusion };
        self.submit_as(Role::Scheduler, Command::Plan(plan));
    }

    fn report(&mut self, alloc: AllocId, node: NodeId, change: TaskChange) {
        self.submit(Actor::Node(node), Command::ReportTask { alloc, task: "main".into(), at: self.now, change });
    }

    /// Stops what the job runs, and starts that many replicas in its place.
    fn replace(&mut self, key: &JobKey, replicas: u32, reason: StopReason) {
        let old: Vec<_> = self.state.allocs_of(key).filter(|alloc| alloc.fills_slot()).cloned().collect();
        let place = |slot| {
            let replaces = old.iter().find(|alloc| alloc.slot == slot).map(|alloc| alloc.id);
            let (alloc, node) = (self.id(), self.nodes[self.random.usize(..self.nodes.len())]);
            Placement { alloc, node, group: "main".into(), slot, ports: Vec::new(), replaces }
        };
        let new: Vec<_> = (0..replicas).map(place).collect();
        let stops = old.iter().map(|alloc| Step::Stop(alloc.id, reason));
        self.plan(key, stops.chain(new.iter().cloned().map(Step::Place)).collect());
        for alloc in old {
            let ending = Ending::Stopped;
            self.report(alloc.id, alloc.node, TaskChange::Exited { exit: Exit::Code(0) });
            self.report(alloc.id, alloc.node, TaskChange::Ended { ending, reason: "it was asked to stop".to_owned() });
            self.submit(Actor::Node(alloc.node), Command::ReportAllocEnded { alloc: alloc.id, at: self.now, ending });
        }
        new.iter().for_each(|placed| self.report(placed.alloc, placed.node, TaskChange::Started {}));
        self.untidy.push_back(key.clone());
    }

    fn roll_out(&mut self, key: &JobKey) {
        let plain = fixtures::job(&key.id, JobKind::Service, self.fleet.replicas);
        let meta = [("release".to_owned(), self.commands.to_string())].into();
        let (spec, eval) = (Job { namespace: key.namespace.clone(), meta, ..plain }.into(), self.id());
        self.submit(Actor::anonymous(), Command::RegisterJob { spec, submission: None, eval, expect: None });
        self.replace(key, self.fleet.replicas, StopReason::JobChanged);
    }

    fn retire(&mut self, place: usize) {
        let (job, eval) = (self.jobs.swap_remove(place), self.id());
        let stop = Command::StopJob { job: job.clone(), eval, purge: false, skip_shutdown_delay: false };
        self.submit(Actor::anonymous(), stop);
        self.replace(&job, 0, StopReason::JobStopped);
    }

    fn collect(&mut self, key: &JobKey) {
        let state = &self.state;
        if let Some(job) = state.job(key).filter(|job| state.may_collect_job(job)) {
            let job = Garbage::Job(key.clone(), state.last_activity(job).index);
            return self.submit_as(Role::Gc, Command::Collect(job));
        }
        let allocs = state.allocs_of(key).filter(|alloc| state.may_collect_alloc(alloc));
        let evals = state.evals_of(key).filter(|eval| state.may_collect_eval(eval));
        let versions = state.versions_of(key).filter(|version| state.may_collect_version(version));
        let garbage: Vec<_> = (allocs.map(|alloc| Garbage::Alloc(alloc.id, alloc.modified.index)))
            .chain(evals.map(|eval| Garbage::Eval(eval.id)))
            .chain(versions.map(|version| Garbage::JobVersion(version.job_index)))
            .collect();
        garbage.into_iter().for_each(|item| self.submit_as(Role::Gc, Command::Collect(item)));
    }
}

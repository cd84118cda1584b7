//! Turns events into due jobs, and due jobs into plans.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use drayman_events::{
    Actor, Command, Event, Index, JobKey, Logged, NodeId, Plan, Role, Span, Step, Timestamp, Trigger, job::Group,
    wire::Answer,
};
use drayman_state::{Alloc, JobVersion, State, suitability::Rules};
use fastrand::Rng;

use crate::{
    agenda::{Agenda, Due, Reach},
    board::Board,
    draft::Draft,
    drain,
    every_node::{self, Coverage},
    launcher::Launcher,
    plans::{self, Written},
    preempt, rebalance, replicas, restored, watch,
};

/// A round takes no further job after this many, so that urgent work that has come meanwhile goes next.
const STEPS_PER_ROUND: usize = 4000;

#[derive(Debug, Default)]
pub struct Scheduler {
    agenda: Agenda,
    board: Board,
    launcher: Launcher,
    rng: Rng,
    /// Nodes that may have room that they lacked or have finished a drain, each with the event that says so.
    opened: BTreeMap<NodeId, Index>,
    /// Nodes with new work that waiting work may preempt: its lowest priority, and the event that placed it.
    stocked: BTreeMap<NodeId, (u8, Index)>,
    /// Jobs with work that fits nowhere.
    waiting: BTreeMap<JobKey, Arc<Rules>>,
    /// Jobs that run on every node.
    everywhere: BTreeMap<JobKey, Coverage>,
    awaiting_start: BTreeSet<JobKey>,
    /// Jobs that have stopped allocations for the sake of their successors. The room that this frees is theirs first.
    making_way: BTreeSet<JobKey>,
    /// How many rounds in a row each job's plans were refused in.
    refusals: BTreeMap<JobKey, u32>,
    last_round: BTreeMap<JobKey, (Due, u32)>,
    /// The job of each of the last round's commands, in order.
    planned: Vec<JobKey>,
    /// For the jobs that the last round planned in parts.
    endings: BTreeMap<JobKey, Plan>,
    /// The time of its first round.
    took_over: Option<Timestamp>,
}

impl Scheduler {
    /// Everything is due once, because nothing says what the last scheduler had got to.
    pub fn new(state: &State, seed: u64) -> Self {
        let mut scheduler = Self { launcher: Launcher::new(state), ..Self::with_no_job_due(state, seed) };
        for job in state.jobs(..) {
            let due = Due { trigger: Trigger::Takeover, cause: state.index(), reach: Reach::Everywhere };
            let key = job.spec.key();
            scheduler.agenda.add(&key, due);
            let made_way = |alloc: &Arc<Alloc>| alloc.stop.is_some_and(|stop| stop.index > job.job_index);
            if state.pending_evals(&key).next().is_some() && state.present_allocs_of(&key).any(made_way) {
                scheduler.making_way.insert(key);
            }
        }
        scheduler
    }

    pub(crate) fn with_no_job_due(state: &State, seed: u64) -> Self {
        let mut scheduler = Self { rng: Rng::with_seed(seed), ..Self::default() };
        state.nodes().values().for_each(|node| scheduler.open(node.id, state.index()));
        scheduler
    }

    /// `state` has yet to apply the event.
    pub fn observe(&mut self, state: &State, logged: &Logged) {
        self.launcher.observe(logged);
        let (about, cause) = (logged.event.about(), logged.index);
        let job = || about.job.map(|(namespace, id)| JobKey::new(namespace, id));
        let due = |trigger| Due { trigger, cause, reach: about.node.map_or(Reach::Everywhere, Reach::node) };
        let starts_deployment = matches!(logged.event, Event::DeploymentStarted(_));
        if let Some(job) = job().filter(|job| starts_deployment || state.active_deployment(job).is_some()) {
            self.agenda.add(&job, Due { trigger: Trigger::Deployment, cause, reach: Reach::Everywhere });
        }
        if preempt::makes_victims(state, &logged.event) {
            self.waiting.keys().for_each(|job| self.agenda.add(job, due(Trigger::Waiting)));
        }
        // A replica that has waited for its sticky volume's node may now go elsewhere.
        if matches!(logged.event, Event::NodeRemoved(_) | Event::NodePurged(_)) {
            let is_tied =
                |key: &&JobKey| state.job(key).is_some_and(|job| job.spec.groups.iter().any(Group::has_sticky_volume));
            self.waiting.keys().filter(is_tied).for_each(|job| self.agenda.add(job, due(Trigger::NodeChanged)));
        }
        match &logged.event {
            Event::EvalRequested(event) if !matches!(logged.actor, Actor::Service(Role::Scheduler, _)) => {
                self.agenda.add(&JobKey::new(&event.namespace, &event.job), due(event.trigger));
            }
            Event::EvalRequested(event) if event.trigger == Trigger::Launched => {
                self.agenda.add(&JobKey::new(&event.namespace, &event.job), due(event.trigger));
            }
            Event::AllocPlaced(event) => {
                self.board.touch(event.node);
                if let Some(job) = state.versions().get(event.job_index).filter(|_| !self.waiting.is_empty()) {
                    let lowest = self.stocked.entry(event.node).or_insert((u8::MAX, cause));
                    *lowest = (job.spec.priority, cause).min(*lowest);
                }
            }
            Event::AllocCollected(event)
                if let Some(alloc) = state.allocs().get(event.alloc).filter(|alloc| alloc.has_ended()) =>
            {
                // What a slot needs is read from the last that was in it.
                if alloc.replaced_by.is_none() {
                    self.agenda.add(&alloc.job, due(Trigger::AllocChanged));
                }
            }
            // A lost allocation that is collected frees its room as if it had ended.
            Event::AllocEnded(_) | Event::AllocCollected(_) => {
                let (Some(job), Some(node)) = (job(), about.node) else { return };
                self.agenda.add(&job, due(Trigger::AllocChanged));
                // System jobs wait for the others to go.
                if state.nodes().get(node).is_some_and(|node| node.drain.is_some()) {
                    self.everywhere.keys().for_each(|job| self.agenda.add(job, due(Trigger::NodeChanged)));
                }
                self.open(node, cause);
            }
            Event::AllocFound(event) => {
                self.agenda.add(&JobKey::new(&event.namespace, &event.job), due(Trigger::AllocChanged))
            }
            // A drain may have been waiting for this one to get well.
            Event::AllocEvicted(event) => {
                self.agenda.add(&JobKey::new(&event.namespace, &event.job), due(Trigger::AllocChanged))
            }
            Event::NodeReclaimed(_) | Event::NodeTidied(_) => {}
            Event::TaskStarted(_) | Event::ServiceRegistered(_) | Event::ServiceCheckChanged(_) => {
                if let Some(job) = job().filter(|job| self.awaiting_start.contains(job)) {
                    self.agenda.add(&job, due(Trigger::AllocChanged));
                }
            }
            Event::JobCollected(event) => self.forget(&JobKey::new(&event.namespace, &event.job)),
            event => {
                // Any event about a node itself.
                let (Some(node), None) = (about.node, about.alloc) else { return };
                self.everywhere.keys().for_each(|job| self.agenda.add(job, due(Trigger::NodeChanged)));
                // One of an earlier version can be updated in place once the node suits the new one.
                let is_behind =
                    |alloc: &Alloc| state.job(&alloc.job).is_some_and(|job| job.job_index != alloc.job_index);
                let touched =
                    state.live_allocs_on(node).filter(|alloc| !bears_only_on_new_work(event) || is_behind(alloc));
                touched.for_each(|alloc| self.agenda.add(&alloc.job, due(Trigger::NodeChanged)));
                self.open(node, cause);
            }
        }
    }

    fn open(&mut self, node: NodeId, cause: Index) {
        self.board.touch(node);
        self.opened.insert(node, cause);
        for hold in self.board.holds.on(node) {
            self.agenda.add(&hold.job, Due { trigger: Trigger::AllocChanged, cause, reach: Reach::node(node) });
        }
    }

    /// The answers to the last round's commands, in order.
    pub fn answered(&mut self, answers: &[Answer], now: Timestamp) {
        // Work may have been turned away for room that a refused plan had taken.
        if let Some(answer) = answers.iter().find(|answer| answer.refused.is_some()) {
            self.opened.extend(self.board.planned_nodes().map(|node| (node, answer.index)));
        }
        for (job, answer) in std::mem::take(&mut self.planned).into_iter().zip(answers) {
            if answer.refused.is_some() {
                self.refused(job, now);
            }
        }
    }

    /// That is usually a race, so the first retry is at once.
    fn refused(&mut self, job: JobKey, now: Timestamp) {
        self.endings.remove(&job);
        let Some((due, refusals)) = self.last_round.remove(&job) else { return };
        match refusals {
            0 => self.agenda.add(&job, Due { reach: Reach::Everywhere, ..due }),
            _ => self.agenda.set_alarm(&job, now + Span::from_millis(5 << refusals.min(10)), due.cause),
        }
        self.refusals.insert(job, refusals + 1);
    }

    /// When a round is due though nothing has happened.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.agenda.next_alarm().into_iter().chain(self.launcher.wake_at()).min()
    }

    pub fn waiting_jobs(&self) -> usize {
        self.waiting.len()
    }

    /// Commands for what is due, highest priority first. `state` must show what became of the last round's.
    /// If there are none, nothing is left to do until the next event or [`Scheduler::wake_at`].
    pub fn round(&mut self, state: &State, now: Timestamp) -> Vec<Command> {
        self.last_round.clear();
        self.planned.clear();
        self.board.begin_round(state);
        let opened = std::mem::take(&mut self.opened);
        self.wake_waiting(state, &opened);
        let due = self.agenda.take_due(now).into_iter();
        let mut due: Vec<_> = due.filter_map(|(key, due)| Some((state.job(&key)?, key, due))).collect();
        due.sort_by_key(|(job, key, _)| (!self.making_way.contains(key), Reverse(job.spec.priority), job.job_index));

        // These go first, and the further look at their jobs waits a round, so that callers hear sooner.
        let mut endings = std::mem::take(&mut self.endings);
        endings.retain(|_, ending| plans::still_ends(state, ending));
        self.planned.extend(endings.keys().cloned());
        let (mut plans, mut steps) = (Vec::from_iter(endings.values().cloned().map(Command::Plan)), 0);
        let held_until = state.wait_for_recounts(now);
        for (job, key, due) in due {
            if let Some(until) = held_until.filter(|_| state.predates_restore(job)) {
                self.agenda.set_alarm(&key, until, due.cause);
            } else if steps >= STEPS_PER_ROUND || endings.contains_key(&key) || self.board.holds.has_victim_of(&key) {
                self.agenda.add(&key, due);
            } else if self.is_worth_a_look(state, job, &key, &due) {
                let planned = self.look_at(state, job, &key, &due, now);
                let size = |command: &Command| if let Command::Plan(plan) = command { plan.steps.len() + 1 } else { 1 };
                steps += planned.iter().map(size).sum::<usize>();
                self.planned.extend(planned.iter().map(|_| key.clone()));
                plans.extend(planned);
                let refusals = self.refusals.remove(&key).unwrap_or(0);
                self.last_round.insert(key, (due, refusals));
            }
        }
        let completions = opened.into_keys().filter_map(|node| drain::completion(state, node));
        let launches = self.launcher.round(state, now, &mut self.rng);
        plans.into_iter().chain(completions).chain(launches).collect()
    }

    fn wake_waiting(&mut self, state: &State, opened: &BTreeMap<NodeId, Index>) {
        let stocked = std::mem::take(&mut self.stocked);
        let lowest = stocked.values().map(|(priority, _)| *priority).min().unwrap_or(u8::MAX);
        for (key, rules) in &self.waiting {
            let Some(job) = state.job(key) else { continue };
            // A look cannot preempt what its own round has placed.
            let outranks = lowest < job.spec.priority && state.may_preempt(&job.spec);
            let stocked = outranks.then_some(&stocked).into_iter().flatten().map(|(node, (_, cause))| (node, cause));
            let chances = opened.iter().chain(stocked);
            for (node, cause) in chances.filter(|(node, _)| may_take(state, &self.board, job, rules, **node)) {
                self.agenda.add(key, Due { trigger: Trigger::Waiting, cause: *cause, reach: Reach::node(*node) });
            }
        }
    }

    /// Not if it was due only for room that a job before it in this round has taken.
    fn is_worth_a_look(&self, state: &State, job: &JobVersion, key: &JobKey, due: &Due) -> bool {
        match (due.trigger, &due.reach, self.waiting.get(key)) {
            (Trigger::Waiting, Reach::Nodes(nodes), Some(rules)) => {
                nodes.iter().any(|node| may_take(state, &self.board, job, rules, *node))
            }
            _ => true,
        }
    }

    fn look_at(&mut self, state: &State, job: &JobVersion, key: &JobKey, due: &Due, now: Timestamp) -> Vec<Command> {
        let job = &*job.as_scheduled();
        let rules = Arc::new(Rules::new(&job.spec));
        let mut draft = Draft::new(state, job, &rules, now, &mut self.board, &mut self.rng);
        let mut coverage = self.everywhere.remove(key).unwrap_or_default();
        let everywhere = job.spec.kind.runs_on_every_node();
        if !job.is_stand_in() {
            draft.set_courses();
        }
        let mut outcome = if job.is_stand_in() && job.stopped.is_none() {
            restored::plan_stand_in(&mut draft)
        } else if everywhere {
            every_node::plan(&mut draft, &mut coverage, &due.reach)
        } else {
            replicas::plan(&mut draft)
        };
        outcome.making_way |= draft.clearing && !outcome.missing.is_empty();
        if !everywhere {
            preempt::make_way(&mut draft, &mut outcome);
            rebalance::advance(&mut draft, &outcome);
        }
        self.opened.extend(draft.settle_holds(&outcome).into_iter().map(|node| (node, due.cause)));
        let Written { plans, ending } = plans::write(&mut draft, due, &outcome, everywhere.then_some(&coverage));
        let tending = watch::tend(&mut draft, &outcome, plans.is_empty(), *self.took_over.get_or_insert(now));
        let (alarm, awaits_start) = (draft.alarm, draft.awaits_start);

        self.forget(key);
        if everywhere && job.stopped.is_none() {
            self.everywhere.insert(key.clone(), coverage);
        }

        self.waiting.extend((!outcome.missing.is_empty()).then(|| (key.clone(), rules)));

        self.endings.extend(ending.map(|ending| (key.clone(), ending)));
        self.making_way.extend(outcome.making_way.then(|| key.clone()));

        self.awaiting_start.extend(awaits_start.then(|| key.clone()));
        if let Some((at, cause)) = alarm {
            self.agenda.set_alarm(key, at, cause);
        }
        // What was placed for an earlier version may do for the present one as it is.
        let is_earlier = |step: &Step| matches!(step, Step::PlaceEarlier(..));
        if plans.len() > 1 || plans.iter().flat_map(|plan| &plan.steps).any(is_earlier) {
            let reach = Reach::Nodes(BTreeSet::new());
            self.agenda.add(key, Due { trigger: Trigger::AllocChanged, cause: due.cause, reach });
        }
        // Verdicts go first, since a plan may replace what they are about.
        tending.into_iter().chain(plans.into_iter().map(Command::Plan)).collect()
    }

    fn forget(&mut self, key: &JobKey) {
        self.everywhere.remove(key);
        self.waiting.remove(key);
        self.making_way.remove(key);
        self.awaiting_start.remove(key);
    }
}

/// Whether some group of the job might now go on the node, perhaps in place of one of its own allocations.
fn may_take(state: &State, board: &Board, job: &JobVersion, rules: &Rules, node: NodeId) -> bool {
    let Some(node) = state.nodes().get(node).filter(|node| node.closed_to_work().is_none()) else { return false };
    let runs_older =
        || state.versions_of(&job.spec.key()).rev().skip(1).any(|old| state.runs_version_on(node.id, old.job_index));
    let mut suited = job.spec.groups.iter().filter(|group| rules.objection(group, node).is_none());
    // What waits may be of the version that a deployment holds back.
    let mut rollouts = state.unfinished_deployment(&job.spec.key()).into_iter().flat_map(|it| it.groups.values());
    rollouts.any(|rollout| rollout.terms.baseline.is_some())
        || suited.any(|group| {
            board.fit(state, node, group, 0).is_ok()
                || runs_older()
                || preempt::way(state, board, &job.spec, group, node).is_some()
        })
}

/// What already runs on the node stays, except in a job that runs everywhere.
fn bears_only_on_new_work(event: &Event) -> bool {
    use Event::*;
    matches!(
        event,
        NodeMetaSet(_)
            | NodeMetaUnset(_)
            | NodeMetaReset(_)
            | NodeEligibilityChanged(_)
            | NodeHealthChanged(_)
            | NodeRecounted(_)
            | NodePressureStarted(_)
            | NodePressureEnded(_)
    )
}

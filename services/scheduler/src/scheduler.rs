//! Turns events into due jobs, and due jobs into plans.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use drayman_events::{
    Actor, Conclusion, Event, Index, JobKey, Logged, NodeId, Plan, Role, Span, Step, Timestamp, Trigger, codec,
    record::TARGET_RECORD_BYTES,
};
use drayman_state::{Alloc, JobVersion, State};
use fastrand::Rng;

use crate::{
    agenda::{Agenda, Due, Reach},
    board::Board,
    draft::{Draft, Outcome},
    every_node::{self, Coverage},
    replicas,
    rules::{Crowding, Rules},
};

/// About what an event has besides its step: IDs and names.
const EVENT_OVERHEAD_BYTES: usize = 100;
/// Further groups' shortfalls are recorded without their filters, so that the plan still fits a record.
const EXPLANATION_BYTES: usize = 256 * 1024;
/// A round takes no further job after this many, so that urgent work that has come meanwhile goes next.
const STEPS_PER_ROUND: usize = 4000;

#[derive(Debug, Default)]
pub struct Scheduler {
    agenda: Agenda,
    board: Board,
    rng: Rng,
    /// Nodes that may have room that they lacked, each with the event that says so.
    opened: BTreeMap<NodeId, Index>,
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
}

impl Scheduler {
    /// Everything is due once, because nothing says what the last scheduler had got to.
    pub fn new(state: &State, seed: u64) -> Self {
        let mut scheduler = Self { rng: Rng::with_seed(seed), ..Self::default() };
        state.nodes().values().for_each(|node| scheduler.board.touch(node.id));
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

    /// `state` has yet to apply the event.
    pub fn observe(&mut self, state: &State, logged: &Logged) {
        let (about, cause) = (logged.event.about(), logged.index);
        let job = || about.job.map(|(namespace, id)| JobKey::new(namespace, id));
        let due = |trigger| Due { trigger, cause, reach: about.node.map_or(Reach::Everywhere, Reach::node) };
        match &logged.event {
            Event::EvalRequested(event) if !matches!(logged.actor, Actor::Service(Role::Scheduler, _)) => {
                self.agenda.add(&JobKey::new(&event.namespace, &event.job), due(event.trigger));
            }
            Event::AllocPlaced(event) => self.board.touch(event.node),
            Event::AllocEnded(event) => {
                self.agenda.add(&JobKey::new(&event.namespace, &event.job), due(Trigger::AllocChanged));
                self.open(event.node, cause);
            }
            Event::TaskStarted(_) => {
                if let Some(job) = job().filter(|job| self.awaiting_start.contains(job)) {
                    self.agenda.add(&job, due(Trigger::AllocChanged));
                }
            }
            _ => {
                // Any event about a node itself.
                let (Some(node), None) = (about.node, about.alloc) else { return };
                let affected = state.live_allocs_on(node).map(|alloc| &alloc.job).chain(self.everywhere.keys());
                affected.for_each(|job| self.agenda.add(job, due(Trigger::NodeChanged)));
                self.open(node, cause);
            }
        }
    }

    fn open(&mut self, node: NodeId, cause: Index) {
        self.board.touch(node);
        self.opened.insert(node, cause);
    }

    /// A plan from the last round was refused. That is usually a race, so the first retry is at once.
    pub fn refused(&mut self, job: JobKey, now: Timestamp) {
        let Some((due, refusals)) = self.last_round.remove(&job) else { return };
        match refusals {
            0 => self.agenda.add(&job, Due { reach: Reach::Everywhere, ..due }),
            _ => self.agenda.set_alarm(&job, now + Span::from_millis(5 << refusals.min(10)), due.cause),
        }
        self.refusals.insert(job, refusals + 1);
    }

    /// When a round is due though nothing has happened.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.agenda.next_alarm()
    }

    pub fn waiting_jobs(&self) -> usize {
        self.waiting.len()
    }

    /// Plans for what is due, highest priority first. `state` must show what became of the last round's plans.
    /// If there are no plans, nothing is left to do until the next event or [`Scheduler::wake_at`].
    pub fn round(&mut self, state: &State, now: Timestamp) -> Vec<Plan> {
        self.last_round.clear();
        self.board.begin_round(state);
        self.wake_waiting(state);
        let due = self.agenda.take_due(now).into_iter();
        let mut due: Vec<_> = due.filter_map(|(key, due)| Some((state.job(&key)?, key, due))).collect();
        due.sort_by_key(|(job, key, _)| (!self.making_way.contains(key), Reverse(job.spec.priority), job.job_index));

        let (mut plans, mut steps) = (Vec::new(), 0);
        for (job, key, due) in due {
            if steps >= STEPS_PER_ROUND {
                self.agenda.add(&key, due);
            } else if self.is_worth_a_look(state, job, &key, &due) {
                let planned = self.look_at(state, job, &key, &due, now);
                steps += planned.iter().map(|plan| plan.steps.len() + 1).sum::<usize>();
                plans.extend(planned);
                let refusals = self.refusals.remove(&key).unwrap_or(0);
                self.last_round.insert(key, (due, refusals));
            }
        }
        plans
    }

    fn wake_waiting(&mut self, state: &State) {
        let opened = std::mem::take(&mut self.opened);
        for (key, rules) in &self.waiting {
            let Some(job) = state.job(key) else { continue };
            for (node, cause) in opened.iter().filter(|(node, _)| may_take(state, &self.board, job, rules, **node)) {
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

    fn look_at(&mut self, state: &State, job: &JobVersion, key: &JobKey, due: &Due, now: Timestamp) -> Vec<Plan> {
        let rules = Arc::new(Rules::new(&job.spec));
        let (board, rng, crowding) = (&mut self.board, &mut self.rng, Crowding::new(&rules));
        let mut draft = Draft {
            state,
            job,
            rules: &rules,
            now,
            board,
            crowding,
            rng,
            steps: Vec::new(),
            alarm: None,
            awaits_start: false,
            clearing: false,
        };
        let mut coverage = self.everywhere.remove(key).unwrap_or_default();
        let everywhere = job.spec.kind.runs_on_every_node();
        let mut outcome = if everywhere {
            every_node::plan(&mut draft, &mut coverage, &due.reach)
        } else {
            replicas::plan(&mut draft)
        };
        outcome.making_way |= draft.clearing && !outcome.missing.is_empty();
        let conclusion = conclude(&mut draft, key, &outcome, everywhere.then_some(&coverage));
        let Draft { steps, alarm, awaits_start, .. } = draft;

        if everywhere && job.stopped.is_none() {
            self.everywhere.insert(key.clone(), coverage);
        }
        self.waiting.remove(key);
        self.waiting.extend((!outcome.missing.is_empty()).then(|| (key.clone(), rules)));
        self.making_way.remove(key);
        self.making_way.extend(outcome.making_way.then(|| key.clone()));
        self.awaiting_start.remove(key);
        self.awaiting_start.extend(awaits_start.then(|| key.clone()));
        if let Some((at, cause)) = alarm {
            self.agenda.set_alarm(key, at, cause);
        }
        self.write_plans(state, job, due, steps, conclusion)
    }

    fn write_plans(
        &mut self,
        state: &State,
        job: &JobVersion,
        due: &Due,
        steps: Vec<Step>,
        conclusion: Option<Conclusion>,
    ) -> Vec<Plan> {
        let key = job.spec.key();
        let (pending, blocked) = (state.pending_evals(&key).last(), state.blocked_eval(&key));
        let concludes_anew = match (&conclusion, blocked) {
            (None, _) => false,
            (Some(Conclusion::Blocked { shortfalls, .. }), Some(blocked)) => {
                pending.is_some() || *shortfalls != blocked.shortfalls
            }
            (Some(Conclusion::Satisfied), None) => pending.is_some(),
            (Some(_), _) => true,
        };
        if steps.is_empty() && !concludes_anew {
            return Vec::new();
        }
        let open = pending.or(blocked.filter(|_| steps.iter().all(|step| matches!(step, Step::Place(_)))));
        let eval = open.map_or_else(|| self.rng.u128(..).into(), |eval| eval.id);
        let cause = pending.map_or(due.cause, |eval| eval.created.index);
        let plan = |steps, conclusion| Plan {
            job: key.clone(),
            job_index: job.job_index,
            eval,
            trigger: due.trigger,
            cause,
            steps,
            conclusion,
        };
        let mut parts = split(steps);
        if parts.len() <= 1 {
            return vec![plan(parts.pop().unwrap_or_default(), conclusion)];
        }
        // Any part may be refused, so only the next look can conclude.
        self.agenda.add(&key, Due { trigger: Trigger::AllocChanged, cause, reach: Reach::Nodes(BTreeSet::new()) });
        parts.into_iter().map(|steps| plan(steps, None)).collect()
    }
}

/// Into parts that each make a record of about the target size.
fn split(steps: Vec<Step>) -> Vec<Vec<Step>> {
    let (mut parts, mut bytes) = (Vec::<Vec<Step>>::new(), 0);
    for step in steps {
        let size = codec::encoded_len(&step) + EVENT_OVERHEAD_BYTES;
        bytes += size;
        match parts.last_mut().filter(|_| bytes <= TARGET_RECORD_BYTES) {
            Some(part) => part.push(step),
            None => {
                parts.push(vec![step]);
                bytes = size;
            }
        }
    }
    parts
}

/// Whether some group of the job might now go on the node, perhaps in place of one of its own allocations.
fn may_take(state: &State, board: &Board, job: &JobVersion, rules: &Rules, node: NodeId) -> bool {
    let Some(node) = state.nodes().get(node).filter(|node| node.closed_to_work().is_none()) else { return false };
    let runs_older =
        || state.versions_of(&job.spec.key()).rev().skip(1).any(|old| state.runs_version_on(node.id, old.job_index));
    let mut suited = job.spec.groups.iter().filter(|group| rules.objection(group, node).is_none());
    suited.any(|group| board.fit(state, node, group, 0).is_ok() || runs_older())
}

/// The explanation is recorded once: it is made again only when somebody asks, or the amount of waiting work changes.
fn conclude(draft: &mut Draft, key: &JobKey, outcome: &Outcome, coverage: Option<&Coverage>) -> Option<Conclusion> {
    if outcome.making_way {
        return None;
    }
    if outcome.missing.is_empty() {
        return Some(Conclusion::Satisfied);
    }
    let (asked, blocked) = (draft.state.pending_evals(key).next().is_some(), draft.state.blocked_eval(key));
    let recorded = blocked.map(|blocked| &blocked.shortfalls).filter(|recorded| {
        !asked && recorded.iter().map(|shortfall| (&shortfall.group, &shortfall.missing)).eq(&outcome.missing)
    });
    let mut bytes = 0;
    let explain = |(group, missing): (_, &u32)| {
        let mut shortfall = coverage.map_or_else(|| draft.explain(group, *missing), |all| all.explain(group, *missing));
        bytes += codec::encoded_len(&shortfall);
        shortfall.excluded.retain(|_| bytes <= EXPLANATION_BYTES);
        shortfall
    };
    let shortfalls = recorded.cloned().unwrap_or_else(|| outcome.missing.iter().map(explain).collect());
    Some(Conclusion::Blocked {
        eval: blocked.map_or_else(|| draft.rng.u128(..).into(), |blocked| blocked.id),
        shortfalls,
    })
}

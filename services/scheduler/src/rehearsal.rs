//! What a submission would do, found by making it: the real scheduler runs on a copy of the state.

use std::collections::BTreeMap;

use drayman_events::{
    Actor, AllocId, Command, Document, Ending, Event, GroupName, Index, Job, JobKey, Origin, Refused, Role, Sender,
    StopReason, Timestamp,
    preview::{MOST_LISTED, Rehearsal, Updates},
};
use drayman_state::{Alloc, Rollout, State};

use crate::Scheduler;

/// Victims end, then outdated allocations, and then their successors are placed. Nothing takes many more rounds.
const MOST_ROUNDS: usize = 12;

/// Whatever is told to stop there ends at once, and nothing ever starts. So a rollout gets as far as its first batch.
struct Stage {
    state: State,
    scheduler: Scheduler,
    now: Timestamp,
    /// Each victim of the job, with its successor.
    preempted: Vec<(AllocId, AllocId)>,
}

impl Stage {
    fn submit(&mut self, job: &JobKey, actor: Actor, command: Command) -> Result<(), Refused> {
        let entry =
            self.state.decide(actor, Origin { sender: Sender::Session(0.into()), number: 0 }, command, self.now);
        for logged in &entry.events {
            if let Event::AllocPreempted(it) = &logged.event
                && (&it.by.namespace, &it.by.job) == (&job.namespace, &job.id)
            {
                self.preempted.push((it.alloc, it.by.alloc));
            }
            self.scheduler.observe(&self.state, logged);
            self.state.evolve(logged);
        }
        entry.refused.map_or(Ok(()), Err)
    }

    /// False if nothing happened.
    fn round(&mut self, job: &JobKey) -> bool {
        let (before, scheduler) =
            (self.state.index(), Actor::Service(Role::Scheduler, self.state.epoch(Role::Scheduler)));
        // What is refused here would be refused in earnest too, and so is no part of the outcome.
        for command in self.scheduler.round(&self.state, self.now) {
            _ = self.submit(job, scheduler.clone(), command);
        }
        let ready = self.state.nodes().values().filter(|node| node.is_ready());
        let stopping = ready.flat_map(|node| self.state.live_allocs_on(node.id)).filter(|alloc| alloc.stop.is_some());
        for (node, alloc) in stopping.map(|alloc| (alloc.node, alloc.id)).collect::<Vec<_>>() {
            _ = self.submit(
                job,
                Actor::Node(node),
                Command::ReportAllocEnded { alloc, at: self.now, ending: Ending::Stopped },
            );
        }
        self.state.index() > before
    }
}

/// Fails if the submission would be refused.
pub fn rehearse(state: &State, mut spec: Document<Job>, now: Timestamp) -> Result<Rehearsal, Refused> {
    let (key, mut rng) = (spec.key(), fastrand::Rng::with_seed(!state.index().0));
    let scheduler = Scheduler::with_no_job_due(state, rng.u64(..));
    let mut stage = Stage { state: state.clone(), scheduler, now, preempted: Vec::new() };
    let job_index = state.job(&key).filter(|job| !job.is_purged()).map_or(Index::ZERO, |job| job.job_index);
    let mut register = |spec: &Document<Job>| {
        let command =
            Command::RegisterJob { spec: spec.clone(), submission: None, eval: rng.u128(..).into(), expect: None };
        stage.submit(&spec.key(), Actor::anonymous(), command)
    };
    register(&spec)?;
    // A periodic or parameterized job runs nothing itself, so the plan is for its next child.
    if spec.is_parent() {
        let id = format!("{}/planned", spec.id).into();
        spec = Job { id, periodic: None, parameterized: None, ..Job::clone(&spec) }.into();
        register(&spec)?;
    }
    let key = spec.key();
    for _ in 0..MOST_ROUNDS {
        if !stage.round(&key) || stage.state.pending_evals(&key).next().is_none() {
            break;
        }
    }

    let Stage { state: after, preempted, .. } = stage;
    let mut groups = tally(state, &after, &spec);
    for successor in preempted.iter().filter_map(|(_, successor)| after.allocs().get(*successor)) {
        groups.entry(successor.group.clone()).or_default().preemptions += 1;
    }
    let shortfalls = after.blocked_eval(&key).map(|eval| eval.shortfalls.clone()).unwrap_or_default();
    for shortfall in &shortfalls {
        count_missing(
            &after,
            &spec,
            &shortfall.group,
            shortfall.missing,
            groups.entry(shortfall.group.clone()).or_default(),
        );
    }
    Ok(Rehearsal {
        job_index,
        groups,
        shortfalls,
        preempted: preempted.into_iter().map(|(victim, _)| victim).take(MOST_LISTED).collect(),
    })
}

/// What became of each of the job's allocations between the two states.
fn tally(before: &State, after: &State, job: &Job) -> BTreeMap<GroupName, Updates> {
    let mut groups: BTreeMap<_, _> = job.groups.iter().map(|group| (group.name.clone(), Updates::default())).collect();
    let was_replica = |id: AllocId| before.allocs().get(id).is_some_and(|alloc| alloc.fills_slot());
    for alloc in after.allocs_of(&job.key()) {
        let fate: fn(&mut Updates) -> &mut u32 =
            match (before.allocs().get(alloc.id), alloc.stop.map(|stop| stop.reason)) {
                (None, _) if alloc.is_canary => |it| &mut it.canary,
                // Its forerunner is counted.
                (None, _) if alloc.replaces.is_some_and(was_replica) => continue,
                (None, _) => |it| &mut it.place,
                (Some(old), _) if !old.fills_slot() => continue,
                (_, Some(StopReason::JobChanged)) => |it| &mut it.destructive,
                (_, Some(StopReason::Drain)) => |it| &mut it.migrate,
                (_, Some(_)) => |it| &mut it.stop,
                (_, None) if !alloc.fills_slot() => |it| &mut it.migrate,
                (Some(old), None) if old.job_index != alloc.job_index => |it| &mut it.in_place,
                (Some(_), None) => |it| &mut it.ignore,
            };
        *fate(groups.entry(alloc.group.clone()).or_default()) += 1;
    }
    groups
}

/// Counts work that fits nowhere as what it would have been.
fn count_missing(after: &State, job: &Job, group: &GroupName, missing: u32, updates: &mut Updates) {
    let (key, count) = (job.key(), job.group(group).map_or(0, |group| group.count));
    let allocs = after.present_allocs_of(&key).map(AsRef::as_ref);
    let replicas: Vec<&Alloc> = allocs.filter(|it| it.group == *group && it.fills_slot() && !it.is_canary).collect();
    let newest = after.job(&key).map(|job| job.job_index);
    let outdated = replicas.iter().filter(|alloc| Some(alloc.job_index) != newest).count() as u32;
    let empty = if job.kind.runs_on_every_node() { 0 } else { count.saturating_sub(replicas.len() as u32) };
    let replacing = missing.saturating_sub(empty).min(outdated);
    updates.place += missing - replacing;
    if after.unfinished_deployment(&key).and_then(|it| it.groups.get(group)).is_some_and(Rollout::awaits_promotion) {
        updates.canary += replacing;
    } else {
        updates.destructive += replacing;
        updates.ignore = updates.ignore.saturating_sub(replacing);
    }
}

//! Checks a command against the state, and says which events follow from it.

/// Builds an event about a node from its ID and name.
macro_rules! of_node {
    ($node:expr, $event:ident { $($fields:tt)* }) => {
        drayman_events::event::$event { node: $node.id, name: $node.profile.name.clone(), $($fields)* }
    };
}

/// Builds an event about an allocation from its own fields.
macro_rules! of_alloc {
    ($alloc:expr, $event:ident { $($fields:tt)* }) => {
        drayman_events::event::$event {
            alloc: $alloc.id,
            node: $alloc.node,
            namespace: $alloc.job.namespace.clone(),
            job: $alloc.job.id.clone(),
            $($fields)*
        }
    };
}

mod access;
mod amendments;
pub(crate) mod deployments;
mod discovery;
mod drains;
mod enrolment;
mod garbage;
mod interventions;
mod jobs;
mod launches;
mod levels;
mod liveness;
mod membership;
pub(crate) mod meta;
mod namespaces;
mod placement;
mod plan;
mod pools;
mod pressure;
mod recount;
mod refusal;
mod reports;
mod services;
mod variables;

use drayman_events::{
    Actor, Cause, Command, Epoch, Event, Index, Logged, NodeId, Origin, Role, Timestamp,
    event::{EpochClaimed, FORMAT_LEVEL, FormatLevelRaised},
    record::Entry,
};

use self::{deployments::Asker, refusal::Refusal};
use crate::State;

/// The events of one command so far, each with the event that it answers.
struct Decision {
    now: Timestamp,
    last: Index,
    events: Vec<(Option<Index>, Event)>,
}

impl Decision {
    /// Adds an event that the request itself brought about, and returns its index.
    fn record(&mut self, event: impl Into<Event>) -> Index {
        self.push(None, event.into())
    }

    fn because(&mut self, cause: Index, event: impl Into<Event>) -> Index {
        self.push(Some(cause), event.into())
    }

    fn push(&mut self, cause: Option<Index>, event: Event) -> Index {
        // Nothing can answer an event that has yet to happen.
        self.events.push((cause.filter(|cause| (Index(1)..=self.last).contains(cause)), event));
        self.last = self.last.next();
        self.last
    }
}

impl State {
    /// What becomes of `command`: its events, or a refusal. Needs [`crate::Scope::Work`] or more.
    pub fn decide(&self, actor: Actor, origin: Origin, command: Command, now: Timestamp) -> Entry {
        let mut decision = Decision { now, last: self.index(), events: Vec::new() };
        let outcome =
            self.dispatch(&actor, command, &mut decision).and_then(|()| levels::check_events(self, &decision));
        if let Err(refusal) = outcome {
            return Entry { time: now, actor, origin, refused: Some(refusal.into()), events: Default::default() };
        }
        let logged = |((cause, event), index): ((Option<Index>, Event), u64)| Logged {
            index: Index(index),
            time: now,
            actor: actor.clone(),
            cause: cause.map_or(Cause::Request(origin), Cause::Event),
            event,
        };
        let events = decision.events.into_iter().zip(self.index().next().0..).map(logged).collect();
        Entry { time: now, actor, origin, refused: None, events }
    }

    fn dispatch(&self, actor: &Actor, command: Command, out: &mut Decision) -> Result<(), Refusal> {
        use {Actor::*, Command::*};
        match (actor, command) {
            (Service(role, epoch), ClaimEpoch) => self.claim_epoch(*role, *epoch, out),
            (Service(role, epoch), _)
                if *epoch != self.epoch(*role) || *epoch == Epoch::ZERO || self.cluster.vacated.contains(role) =>
            {
                Err(Refusal::StaleEpoch(*role, self.epoch(*role)))
            }
            (Service(Role::Scheduler, _), Plan(plan)) => plan::decide(self, plan, out),
            (Service(Role::Scheduler, _), TendDeployment { deployment, act, eval, seen }) => {
                deployments::steer(self, deployment, act, eval, Asker::Scheduler(seen), out)
            }
            (Service(Role::Scheduler, _), CompleteDrain { node, started }) => {
                drains::complete(self, self.node(node)?, started, out)
            }
            (Service(Role::Scheduler, _), Launch { job, eval, launch }) => {
                launches::launch(self, job, eval, launch, out)
            }
            (Service(Role::Heartbeater, _), command) => self.for_heartbeater(actor, command, out),
            (Service(Role::Gc, _), Collect(item)) => garbage::collect(self, item, out),
            (Injection, Access(_) | RaiseFormatLevel { .. }) => Err(Refusal::NotAllowed(actor.clone())),
            (Operator(_) | Injection, command) => self.for_operator(actor, command, out),
            (Node(node), command) => self.for_agent(*node, command, out),
            _ => Err(Refusal::NotAllowed(actor.clone())),
        }
    }

    fn for_heartbeater(&self, actor: &Actor, command: Command, out: &mut Decision) -> Result<(), Refusal> {
        use Command::*;
        match command {
            MarkNodeDown { node, since, reason } => liveness::mark_silent(self, self.node(node)?, since, reason, out),
            MarkNodeUp { node } => liveness::mark_heard(self, self.node(node)?, out),
            SetBrake(brake) => liveness::set_brake(self, brake, out),
            SyncRoster { source, names, drain_deadline } => discovery::sync(self, source, &names, drain_deadline, out),
            StopDiscovery => discovery::stop(self, out),
            _ => Err(Refusal::NotAllowed(actor.clone())),
        }
    }

    fn for_operator(&self, actor: &Actor, command: Command, out: &mut Decision) -> Result<(), Refusal> {
        use Command::*;
        match command {
            RegisterJob { spec, submission, eval, expect } => jobs::register(self, spec, submission, eval, expect, out),
            StopJob { job, eval, purge, skip_shutdown_delay } => {
                jobs::stop(self, job, eval, purge, skip_shutdown_delay, out)
            }
            EvaluateJob { job, eval, retry_now } => jobs::evaluate(self, job, eval, retry_now, out),
            AmendJob { amendment, eval } => amendments::amend(self, amendment, eval, out),
            SteerDeployment { deployment, act, eval } => {
                deployments::steer(self, deployment, act, eval, Asker::Operator, out)
            }
            ApplyMeta { node, changes } => meta::apply(self.node(node)?, changes, out),
            SetEligibility { node, eligible } => drains::set_eligibility(self.node(node)?, eligible, out),
            StartDrain { node, spec } => drains::start_for_operator(self, self.node(node)?, spec, out),
            CancelDrain { node, mark_eligible, reason } => drains::cancel(self.node(node)?, mark_eligible, reason, out),
            RemoveNode { node, drain } => membership::remove(self, self.node(node)?, drain, out),
            ReadmitNode { node } => membership::readmit(self, self.node(node)?, out),
            PurgeNode { node } => {
                membership::purge(self.node(node)?, "an operator asked", out)?;
                enrolment::revoke_any(self, node, "the node was purged".to_owned(), Some(out.last), out);
                Ok(())
            }
            JudgeNode { node, problem } => liveness::judge(self, self.node(node)?, problem, out),
            DeleteService { alloc, key } => services::delete(self, alloc, key, out),
            ForceLaunch { job, eval } => launches::force(self, job, eval, out),
            DispatchJob { job, eval, request } => launches::dispatch(self, job, eval, request, out),
            ApplyPool { pool, description, meta } => pools::apply(self, pool, description, meta, out),
            DeletePool(pool) => pools::delete(self, pool, out),
            ApplyLimitedNamespace { namespace, description, meta, limits } => {
                namespaces::apply(self, namespace.clone(), description, meta, out)?;
                namespaces::limit(self, namespace, limits, out)
            }
            ConfigureScheduler { preemption, expect } => placement::configure(self, preemption, expect, out),
            RebalanceJob { job, eval } => placement::rebalance(self, job, eval, out),
            RaiseFormatLevel { level } => levels::raise(self, level, out),
            AcceptRoster => discovery::accept(self, out),
            StopAlloc { alloc, eval, skip_shutdown_delay } => {
                interventions::stop(self, alloc, eval, skip_shutdown_delay, out)
            }
            Intervene(alloc, intervention) => interventions::note(self, alloc, intervention, out),
            Access(change) => access::change(self, change, out),
            WriteVariable { name, items, expect } => variables::write(self, name, items, expect, out),
            DeleteVariable { name, expect } => variables::delete(self, name, expect, out),
            ApplyNamespace { namespace, description, meta } => {
                namespaces::apply(self, namespace, description, meta, out)
            }
            DeleteNamespace(namespace) => namespaces::delete(self, namespace, out),
            _ => Err(Refusal::NotAllowed(actor.clone())),
        }
    }

    fn for_agent(&self, node: NodeId, command: Command, out: &mut Decision) -> Result<(), Refusal> {
        use Command::*;
        match command {
            RegisterNode { profile, pressure } => membership::register(self, node, profile, pressure, out),
            DrainSelf(spec) => drains::start_for_shutdown(self, self.node(node)?, spec, out),
            Leave => membership::leave(self, self.node(node)?, out),
            ReportHealth { problem } => liveness::report_health(self.node(node)?, problem, out),
            ReportTask { alloc, task, at, change } => reports::task(self, node, alloc, task, at, change, out),
            ReportAllocEnded { alloc, at, ending } => reports::alloc_ended(self, node, alloc, at, ending, out),
            ReportServices { alloc, at, instances } => services::report(self, node, alloc, at, instances, out),
            ReportPressure { at, report } => pressure::report(self.node(node)?, at, report, out),
            ReportEviction { alloc, at, eviction } => pressure::evicted(self, node, alloc, at, eviction, out),
            ReportTidied { at, rule, cleaned } => pressure::tidied(self.node(node)?, at, rule, cleaned, out),
            RecountAlloc(account) => recount::alloc(self, self.node(node)?, &account, out),
            RecountPastWork(work) => recount::past_work(self, self.node(node)?, &work, out),
            FinishRecount { owed_since } => recount::finish(self.node(node)?, owed_since, out),
            _ => Err(Refusal::NotAllowed(Actor::Node(node))),
        }
    }

    fn node(&self, id: NodeId) -> Result<&crate::Node, Refusal> {
        self.nodes.get(id).map(AsRef::as_ref).ok_or(Refusal::NoSuchNode(id))
    }

    fn claim_epoch(&self, role: Role, epoch: Epoch, out: &mut Decision) -> Result<(), Refusal> {
        if epoch != self.epoch(role).next() {
            return Err(Refusal::StaleEpoch(role, self.epoch(role)));
        }
        if self.index() == Index::ZERO {
            out.record(FormatLevelRaised { level: FORMAT_LEVEL });
        }
        out.record(EpochClaimed { role, epoch });
        Ok(())
    }
}

#[cfg(test)]
mod tests;

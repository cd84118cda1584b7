//! Checks a command against the state, and says which events follow from it.

mod jobs;
mod nodes;
mod plan;
mod refusal;
mod reports;

use drayman_events::{
    Actor, Cause, Command, Epoch, Event, Index, Logged, Origin, Role, Timestamp,
    event::{EpochClaimed, FORMAT_LEVEL, FormatLevelRaised},
    record::Entry,
};

use self::refusal::Refusal;
use crate::State;

/// The events of one command so far, each with the event that it answers.
struct Decision {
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
        let mut decision = Decision { last: self.index(), events: Vec::new() };
        let outcome = self.dispatch(&actor, command, &mut decision).and_then(|()| self.check_format_level(&decision));
        if let Err(refusal) = outcome {
            return Entry { time: now, actor, origin, refused: Some(refusal.into()), events: Vec::new() };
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
            (Service(role, epoch), _) if *epoch != self.epoch(*role) || *epoch == Epoch::ZERO => {
                Err(Refusal::StaleEpoch(*role, self.epoch(*role)))
            }
            (Service(Role::Scheduler, _), Plan(plan)) => plan::decide(self, plan, out),
            (Service(Role::Heartbeater, _), MarkNodeDown { node, ready_index, reason }) => {
                nodes::mark_down(self, node, ready_index, reason, out)
            }
            (Service(Role::Heartbeater, _), MarkNodeUp { node }) => nodes::mark_up(self, node, out),
            (Operator(_), RegisterJob { spec, submission, eval, expect }) => {
                jobs::register(self, spec, submission, eval, expect, out)
            }
            (Operator(_), StopJob { job, eval, purge, skip_shutdown_delay }) => {
                jobs::stop(self, job, eval, purge, skip_shutdown_delay, out)
            }
            (Node(node), RegisterNode { profile }) => nodes::register(self, *node, profile, out),
            (Node(node), ReportTask { alloc, task, at, change }) => {
                reports::task(self, *node, alloc, task, at, change, out)
            }
            (Node(node), ReportAllocEnded { alloc, at, ending }) => {
                reports::alloc_ended(self, *node, alloc, at, ending, out)
            }
            _ => Err(Refusal::NotAllowed(actor.clone())),
        }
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

    /// Keeps out of the log what a process that has yet to be upgraded could not read.
    fn check_format_level(&self, decision: &Decision) -> Result<(), Refusal> {
        let mut level = self.cluster.format_level;
        for (_, event) in &decision.events {
            match event {
                Event::FormatLevelRaised(raised) => level = raised.level,
                event if event.level() > level => return Err(Refusal::FormatLevel(event.name(), event.level())),
                _ => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;

//! Counts each node's silence, but only while this process knows that it would have heard.

mod brake;
mod watch;

use std::collections::{BTreeMap, BTreeSet};

use drayman_config::{HeartbeatBrake, Server};
use drayman_events::{
    Command, Incarnation, NodeId, Rate, Span, Timestamp,
    wire::{Answer, Heartbeat, HeartbeatReply},
};
use drayman_state::{Membership, Node, State};

use self::{
    brake::{Braking, Ruling},
    watch::Watch,
};
use crate::turn::Turn;

/// After an outage, agents need this long to reconnect, however short the TTL.
const MIN_FRESH_GRACE: Span = Span::from_secs(3);
/// Any more TTL is told as grace. A successor cannot know what agents were told, but it knows this bound.
const MAX_TOLD_TTL: Span = Span::from_secs(15);
/// The TTL grows with the fleet to keep heartbeats to this rate, up to [`MAX_TOLD_TTL`].
const HEARTBEATS_A_SECOND: u64 = 2000;
/// An agent beats three times in a TTL, so it has called by now, whatever its last heartbeater said.
const TAKEOVER_GRACE: Span = Span::from_nanos(MAX_TOLD_TTL.as_nanos() / 3 + MIN_FRESH_GRACE.as_nanos());

#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub ttl: Span,
    pub grace: Span,
    pub brake: HeartbeatBrake,
}

impl From<&Server> for Options {
    fn from(server: &Server) -> Self {
        Self { ttl: server.min_heartbeat_ttl, grace: server.heartbeat_grace, brake: server.heartbeat_brake }
    }
}

impl Options {
    pub fn probe_interval(self) -> Span {
        Span::from_nanos(self.ttl.as_nanos() / 4).clamp(Span::from_millis(50), Span::from_millis(500))
    }

    fn limit(self) -> Span {
        self.ttl + self.grace
    }

    /// The silence that counts towards the brake. It is well short of the limit even where there is little grace.
    fn lateness(self) -> Span {
        self.ttl.min(Span::from_nanos(self.limit().as_nanos() / 2))
    }
}

/// One tenure's view of who is alive. Every [`Span`] that is a time is on one monotonic clock.
///
/// Call [`Monitor::take_verdicts`] after every input and every change of the state.
#[derive(Debug)]
pub struct Monitor {
    options: Options,
    started_at: Span,
    watches: BTreeMap<NodeId, Watch>,
    /// Nobody is judged before this.
    fresh_until: Span,
    last_probe: Span,
    /// The last probe, until the nodes have been judged by it.
    unjudged: Option<Span>,
    returned: BTreeSet<NodeId>,
    /// The returns that the recorder has been asked for, each with the time.
    returning: Vec<(NodeId, Span)>,
    braking: Braking,
    turn: Turn,
}

impl Monitor {
    pub fn new(options: Options, now: Span) -> Self {
        let mut monitor = Self {
            options,
            started_at: now,
            watches: BTreeMap::new(),
            fresh_until: now,
            last_probe: now,
            unjudged: None,
            returned: BTreeSet::new(),
            returning: Vec::new(),
            braking: Braking::new(options.brake),
            turn: Turn::Free,
        };
        monitor.went_deaf(now);
        monitor
    }

    /// Something may have been missed, so every node gets a fresh grace.
    pub fn went_deaf(&mut self, now: Span) {
        self.fresh_until = now + self.options.limit().max(MIN_FRESH_GRACE);
    }

    pub fn heard(
        &mut self,
        state: &State,
        incarnation: Incarnation,
        id: NodeId,
        heartbeat: Heartbeat,
        now: Span,
    ) -> HeartbeatReply {
        let node = state.nodes().get(id);
        if let Some(node) = node {
            self.watches.entry(id).or_insert_with(|| Watch::new(node, now)).hear(now);
            if !heartbeat.unreported && node.awaits_heartbeat(state.roster()) {
                self.returned.insert(id);
            } else {
                self.returned.remove(&id);
            }
        }
        // It never shrinks in a tenure, since an agent may not have heard.
        let for_fleet = Span::from_secs(3 * self.watches.len() as u64 / HEARTBEATS_A_SECOND);
        self.options.ttl = self.options.ttl.max(for_fleet.min(MAX_TOLD_TTL));
        let ttl = self.options.ttl.min(MAX_TOLD_TTL);
        let grace = Span::from_nanos(self.options.limit().as_nanos() - ttl.as_nanos());
        HeartbeatReply { ttl, grace, head: node.map(|_| state.slice_head(id, incarnation)) }
    }

    /// The recorder answered, and every heartbeat that reached NATS before `sent_at` has been heard.
    pub fn probe_returned(&mut self, sent_at: Span, now: Span) {
        self.notice_gap(now);
        (self.last_probe, self.unjudged) = (sent_at, Some(sent_at));
    }

    fn notice_gap(&mut self, now: Span) {
        if now > self.last_probe + self.options.probe_interval().times(4) {
            self.went_deaf(now);
        }
    }

    /// What to record, in order. After a batch there is no more until [`Monitor::answered`] or
    /// [`Monitor::unanswered`], and until `state` shows the answers.
    pub fn take_verdicts(&mut self, state: &State, now: Span, wall: Timestamp) -> Vec<Command> {
        if !self.turn.is_free(state) {
            return Vec::new();
        }
        let awaited = |id: &NodeId| state.nodes().get(*id).is_some_and(|node| node.awaits_heartbeat(state.roster()));
        let returned = std::mem::take(&mut self.returned).into_iter().filter(awaited);
        self.returning = returned.filter(|id| self.may_return(*id, now)).map(|id| (id, now)).collect();
        let mut verdicts: Vec<_> = self.returning.iter().map(|&(node, _)| Command::MarkNodeUp { node }).collect();
        if let Some(heard_up_to) = self.unjudged.take() {
            self.notice_gap(now);
            self.follow(state, now);
            if heard_up_to > self.fresh_until {
                verdicts.extend(self.judge(state, heard_up_to, now, wall));
            }
        }
        if !verdicts.is_empty() {
            self.turn = Turn::Asked;
        }
        verdicts
    }

    pub fn answered(&mut self, answers: &[Answer]) {
        self.turn = Turn::answered(answers);
        for (id, at) in self.returning.drain(..) {
            self.watches.entry(id).and_modify(|watch| watch.count_return(at));
        }
    }

    /// The batch was given up. What is still true comes up again, after a fresh grace.
    pub fn unanswered(&mut self, now: Span) {
        self.turn = Turn::Free;
        self.returned.clear();
        self.went_deaf(now);
    }

    fn may_return(&self, id: NodeId, now: Span) -> bool {
        self.watches.get(&id).is_none_or(|watch| watch.may_return(now))
    }

    fn follow(&mut self, state: &State, now: Span) {
        self.watches.retain(|id, _| state.nodes().get(*id).is_some_and(|node| node.should_be_heard()));
        for node in state.nodes().values().filter(|node| node.should_be_heard()) {
            self.watches.entry(node.id).or_insert_with(|| Watch::new(node, now)).follow(node, now);
        }
        self.braking.follow(state, now);
    }

    fn judge(&mut self, state: &State, heard_up_to: Span, now: Span, wall: Timestamp) -> Vec<Command> {
        let (limit, lateness) = (self.options.limit(), self.options.lateness());
        let all_have_called = heard_up_to > self.started_at + TAKEOVER_GRACE;
        let (mut due, mut late, mut members) = (Vec::<&Node>::new(), Vec::new(), 0);
        for (node, watch) in state.nodes().values().filter_map(|node| Some((node, self.watches.get(&node.id)?))) {
            if (all_have_called || watch.was_heard())
                && watch.is_silent_for(limit, heard_up_to)
                && watch.is_open_to_verdict(node, now, wall)
            {
                due.push(node);
            }
            if node.is_ready() && node.membership() == Membership::Member {
                members += 1;
                late.extend((watch.is_silent_for(lateness, heard_up_to) && !watch.is_given_up()).then_some(node.id));
            }
        }
        let mark_down = |node: &Node| Command::MarkNodeDown {
            node: node.id,
            since: node.liveness_changed.index,
            reason: match (node.is_ready(), self.may_return(node.id, now)) {
                (true, true) => format!("no heartbeat for {limit}"),
                (true, false) => format!(
                    "no heartbeat for {limit}; it keeps falling silent, so its return may take up to {}",
                    Rate::SLOW.period
                ),
                (false, _) => "it did not reconnect within lost_after".to_owned(),
            },
        };
        let due: Vec<_> = due.into_iter().map(mark_down).collect();
        match self.braking.rule(late.len(), members, !due.is_empty(), now) {
            Ruling::Proceed => due,
            Ruling::Engage(brake) => vec![Command::SetBrake(Some(brake))],
            Ruling::Hold => Vec::new(),
            Ruling::Release => {
                // The rest may be on their way back too.
                self.went_deaf(now);
                vec![Command::SetBrake(None)]
            }
            Ruling::GiveUp => {
                late.iter().for_each(|id| _ = self.watches.entry(*id).and_modify(Watch::give_up));
                std::iter::once(Command::SetBrake(None)).chain(due).collect()
            }
        }
    }
}

#[cfg(test)]
mod tests;

//! Keeps the cluster's picture of the node true: its registration, its health and its shutdown drain.
//!
//! These are requests about the present, so they bypass the outbox: a later agent must not repeat them. One is open at
//! a time. A slice can show that one needs repeating only once it has moved past the answer, so none loops.

use std::{collections::BTreeMap, sync::Arc};

use drayman_events::{
    Command, Departure, Document, DrainPurpose, Index, NodeProfile, Rate, RefusalKind, Refused, Span,
    wire::{Answer, HeartbeatReply, SliceHead},
};
use drayman_state::{Membership, Node, slice::Slice};

use super::{Action, Core, Notice, Now, Parting, Steady, alloc::bounded, damping};

/// The heartbeater may not know a node for a moment after its registration.
const REGISTRATION_LATENESS: Span = Span::from_secs(1);

#[derive(Debug)]
pub(super) struct Presence {
    open: Option<Command>,
    must_register: bool,
    /// A driver is lost, which the cluster must hear at once.
    is_urgent: bool,
    /// When the registration, and the report of a recovery, that are held back are due.
    held: [Option<Steady>; 2],
    registered: Option<(Index, Steady)>,
    /// What to go back to if a reloaded profile is refused.
    accepted: Arc<NodeProfile>,
    standing: Standing,
    health: Health,
    /// Where the answer to the last `DrainSelf` was.
    pub drain_asked: Option<Index>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Standing {
    Member,
    Unlisted,
    Removed,
}

#[derive(Debug)]
struct Health {
    /// How many runs in a row must fail, and how many have.
    limit: u32,
    failures: u32,
    /// `None` until the command has passed once, or failed often enough.
    verdict: Option<Result<(), String>>,
    /// Whether the last report was of a problem, and where its answer was.
    told: Option<(bool, Index)>,
}

impl Presence {
    pub fn new(profile: Arc<NodeProfile>, health_failures: Option<u32>) -> Self {
        let verdict = health_failures.is_none().then_some(Ok(()));
        Self {
            open: None,
            must_register: true,
            is_urgent: false,
            held: [None; 2],
            registered: None,
            accepted: profile,
            standing: Standing::Member,
            health: Health { limit: health_failures.unwrap_or(1), failures: 0, verdict, told: None },
            drain_asked: None,
        }
    }
}

impl Core {
    /// A heartbeat was answered, or with `None` it was not. The loss of the connection counts as a miss too.
    pub fn heard(&mut self, reply: Option<HeartbeatReply>, now: Now) {
        self.contact.note(reply.is_some(), now.steady);
        let settled = self.presence.registered.is_some_and(|(_, at)| at + REGISTRATION_LATENESS <= now.steady);
        let is_unknown = |reply: HeartbeatReply| reply.head.is_none_or(|head| self.lacks_registration(head));
        if reply.is_some_and(is_unknown) && settled && !self.is_registering() {
            self.presence.must_register = true;
        }
    }

    /// The log that took it may have been replaced before this agent saw any of it.
    fn lacks_registration(&self, head: SliceHead) -> bool {
        let is_current = self.slice.as_ref().is_some_and(|slice| slice.head == head) && self.shutdown.is_none();
        is_current
            && self.listed_node().is_some_and(|node| node.profile != self.presence.accepted || shows_shutdown(node))
    }

    /// The answer to the last [`Action::Ask`].
    pub fn answered(&mut self, Answer { index, refused }: Answer, now: Now) {
        match (self.presence.open.take(), refused) {
            (Some(Command::RegisterNode { profile, .. }), None) => {
                (self.presence.accepted, self.presence.registered) = (profile.0, Some((index, now.steady)));
                self.context.actions.extend([Action::Say(Notice::Registered), Action::Heartbeat]);
            }
            (Some(Command::RegisterNode { profile, .. }), Some(refused)) => {
                self.registration_refused(&profile.0, refused);
            }
            (Some(request), refused) => {
                match request {
                    Command::ReportHealth { problem } => self.presence.health.told = Some((problem.is_some(), index)),
                    _ => self.presence.drain_asked = self.presence.drain_asked.map(|_| index),
                }
                self.context.actions.extend(refused.map(Notice::Refused).map(Action::Say));
            }
            (None, _) => {}
        }
    }

    fn registration_refused(&mut self, profile: &Arc<NodeProfile>, refused: Refused) {
        // Its credential is revoked, and NATS is about to throw it off. As in any outage, it looks after its tasks.
        if refused.kind == RefusalKind::Forbidden {
            return self.context.say(Notice::Refused(refused));
        }
        if *profile == self.presence.accepted {
            self.parting = Some(Parting::Refused(refused));
            return;
        }
        if *profile == self.node.profile {
            Arc::make_mut(&mut self.node).profile = self.presence.accepted.clone();
        }
        self.presence.must_register = true;
        self.context.say(Notice::ReloadRefused(refused));
    }

    /// The configuration has been read again.
    pub fn reload(&mut self, static_meta: BTreeMap<String, String>) {
        // Registering would cancel the drain.
        if self.shutdown.is_some() {
            return self.context.say(Notice::ReloadTooLate);
        }
        Arc::make_mut(&mut Arc::make_mut(&mut self.node).profile).static_meta = static_meta;
        self.presence.must_register = true;
    }

    /// The outcome of one run of the health command.
    pub fn checked(&mut self, outcome: Result<(), String>) {
        let health = &mut self.presence.health;
        health.failures = if outcome.is_ok() { 0 } else { health.failures.saturating_add(1) };
        if outcome.is_err() && health.failures < health.limit {
            return;
        }
        let outcome = outcome.map_err(bounded);
        match (health.verdict.replace(outcome.clone()), outcome) {
            (None | Some(Ok(())), Err(problem)) => self.context.say(Notice::Unhealthy(problem)),
            (Some(Err(_)), Ok(())) => self.context.say(Notice::Healthy),
            (None | Some(Ok(())), Ok(())) | (Some(Err(_)), Err(_)) => {}
        }
    }

    pub(super) fn register_again(&mut self, is_urgent: bool) {
        self.presence.is_urgent |= is_urgent;
        self.presence.must_register = true;
    }

    pub(super) fn has_registered(&self) -> bool {
        self.presence.registered.is_some() || self.listed_node().is_some()
    }

    /// Whether it has registered, and has been told its work.
    pub fn is_active(&self) -> bool {
        self.presence.registered.is_some() && self.slice.is_some()
    }

    /// Call this before `slice` replaces the last one.
    pub(super) fn follow_node(&mut self, slice: &Slice) {
        if self.slice.as_ref().is_some_and(|last| last.head.incarnation != slice.head.incarnation) {
            // The log has gone backwards, so the places of earlier answers mean nothing.
            let presence = &mut self.presence;
            (presence.registered, presence.health.told, presence.drain_asked) = (None, None, None);
            presence.must_register = true;
        }
        let Some(node) = &slice.node else { return };
        if node.dynamic_meta != self.node.dynamic_meta {
            Arc::make_mut(&mut self.node).dynamic_meta = node.dynamic_meta.clone();
            self.meta_changed = true;
        }
        let (standing, notice) = match node.membership() {
            Membership::Removed(removal) => (Standing::Removed, Notice::Removed { reason: removal.reason.clone() }),
            Membership::Left(Departure::Unlisted) => (Standing::Unlisted, Notice::Unlisted),
            _ if drain_purpose(node) == Some(DrainPurpose::Discovery) => (Standing::Unlisted, Notice::Unlisted),
            // That hides whether the source lists it.
            Membership::Left(Departure::Shutdown) if self.presence.standing == Standing::Unlisted => return,
            Membership::Left(Departure::Shutdown) | Membership::Member => (Standing::Member, Notice::Listed),
        };
        match (std::mem::replace(&mut self.presence.standing, standing), standing) {
            (before, after) if before == after => {}
            (Standing::Removed, Standing::Member) => self.context.say(Notice::Readmitted),
            (Standing::Removed, _) => self.context.actions.extend([Notice::Readmitted, notice].map(Action::Say)),
            _ => self.context.say(notice),
        }
    }

    /// Opens the next request, if one is due. Gives the time of one that is held back.
    pub(super) fn ask(&mut self, now: Now) -> Option<Steady> {
        if self.presence.open.is_some() || self.parting.is_some() {
            return None;
        }
        let first = if self.shutdown.is_some() { Ok(self.drain_request(now.steady)) } else { self.registration(now) };
        let second = if matches!(first, Ok(Some(_))) { Ok(None) } else { self.health_report(now.steady) };
        let held = [&first, &second].map(|request| request.as_ref().err().copied());
        let earlier = std::mem::replace(&mut self.presence.held, held);
        for ((until, earlier), notice) in
            held.into_iter().zip(earlier).zip([Notice::RegistrationHeld, Notice::RecoveryHeld])
        {
            if let Some(until) = until.filter(|_| earlier.is_none()) {
                self.context.say(notice(until.since(now.steady)));
            }
        }
        self.presence.open = [first, second].into_iter().flatten().flatten().next();
        self.context.actions.extend(self.presence.open.clone().map(Action::Ask));
        Steady::earliest(held)
    }

    /// Here and for the health report, the error is when a request that is held back is due.
    fn registration(&mut self, now: Now) -> Result<Option<Command>, Steady> {
        let is_shown_gone = self.listed_node().is_some_and(shows_shutdown) && self.slice_follows_registration();
        // An earlier agent's `Leave` must not undo it.
        if !(self.presence.must_register || is_shown_gone) || self.context.outbox.holds_inherited() {
            return Ok(None);
        }
        if self.pressure.unmeasured_until.is_some() {
            return Ok(None);
        }
        self.dampers.register(&self.node.profile, self.presence.is_urgent, now.steady)?;
        (self.presence.must_register, self.presence.is_urgent) = (false, false);
        // A slice may be from before a purge, so what it shows of the pressure counts for nothing.
        let pressure = self.pressure.conditions.values().map(|breach| (now.wall, *breach)).collect();
        Ok(Some(Command::RegisterNode { profile: Document(self.node.profile.clone()), pressure }))
    }

    fn drain_request(&mut self, now: Steady) -> Option<Command> {
        let spec = self.shutdown.as_ref()?.drain_spec(now)?;
        let is_undrained = |node: &Node| node.is_ready() && drain_purpose(node) < Some(DrainPurpose::Shutdown);
        let is_due = match self.presence.drain_asked {
            None => self.slice.is_none() || self.listed_node().is_some() || !self.presence.must_register,
            Some(answered) => self.slice_is_past(answered) && self.listed_node().is_some_and(is_undrained),
        };
        is_due.then(|| {
            self.presence.drain_asked = Some(Index::ZERO);
            Command::DrainSelf(spec)
        })
    }

    fn health_report(&mut self, now: Steady) -> Result<Option<Command>, Steady> {
        let report = self.news_of_health();
        if matches!(report, Some(Command::ReportHealth { problem: None })) {
            damping::take(&mut self.dampers.recoveries, Rate::SLOW, now)?;
        }
        Ok(report)
    }

    fn news_of_health(&self) -> Option<Command> {
        let Health { verdict, told, .. } = &self.presence.health;
        let problem = verdict.as_ref()?.as_ref().err();
        let differs = self.listed_node()?.health_problem.is_some() != problem.is_some();
        let is_news = told.is_none_or(|(unwell, answered)| unwell != problem.is_some() || self.slice_is_past(answered));
        (differs && is_news).then(|| Command::ReportHealth { problem: problem.cloned() })
    }

    /// Whether the slice holds all the work that this node will be given before it leaves.
    pub(super) fn is_closed(&self) -> bool {
        let Some(slice) = self.slice.as_ref().filter(|_| !self.is_registering()) else { return false };
        let Some(node) = &slice.node else { return self.presence.must_register };
        if shows_shutdown(node) {
            return self.slice_follows_registration();
        }
        node.membership() != Membership::Member
            || node.is_held_down()
            || drain_purpose(node) > Some(DrainPurpose::Shutdown)
    }

    /// The node as the cluster has it.
    pub(super) fn listed_node(&self) -> Option<&Node> {
        self.slice.as_ref()?.node.as_deref()
    }

    fn is_registering(&self) -> bool {
        matches!(self.presence.open, Some(Command::RegisterNode { .. }))
    }

    fn slice_follows_registration(&self) -> bool {
        self.presence.registered.is_none_or(|(answered, _)| self.slice_is_past(answered))
    }

    fn slice_is_past(&self, index: Index) -> bool {
        self.slice.as_ref().is_some_and(|slice| slice.head.index > index)
    }
}

fn drain_purpose(node: &Node) -> Option<DrainPurpose> {
    node.drain.as_ref().map(|drain| drain.purpose)
}

/// Whether a shutdown has left a mark on it that registering would remove.
fn shows_shutdown(node: &Node) -> bool {
    node.removal.is_none()
        && (node.departure == Some(Departure::Shutdown) || drain_purpose(node) == Some(DrainPurpose::Shutdown))
}

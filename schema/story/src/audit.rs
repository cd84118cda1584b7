//! What an audit event does not say in a field of its own: why it happened, and who asked.

use drayman_events::{Actor, Cause, DrainPurpose, Event, Index, Logged, NodeId, event};
use serde::Serialize;

use crate::{
    Annals, Order, Selection, Unavailable, sentence,
    words::{actor_label, with_reason},
};

const NONE_GIVEN: &str = "no reason given";
const MOST_CAUSES: usize = 4;

/// Borrowed as the event is.
macro_rules! reason_field {
    ($event:expr) => {
        match $event {
            Event::NodeDown(event::NodeDown { reason, .. })
            | Event::NodeDisconnected(event::NodeDisconnected { reason, .. })
            | Event::NodeRemoved(event::NodeRemoved { reason, .. })
            | Event::NodePurged(event::NodePurged { reason, .. })
            | Event::NodeCredentialRevoked(event::NodeCredentialRevoked { reason, .. })
            | Event::NodeDrainStarted(event::NodeDrainStarted { reason, .. })
            | Event::NodeDrainCanceled(event::NodeDrainCanceled { reason, .. })
            | Event::NodeDrainAbandoned(event::NodeDrainAbandoned { reason, .. }) => Some(reason),
            _ => None,
        }
    };
}

/// It draws only on other audit events, so it reads the same when its neighbours have expired.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Account {
    /// The event's own if it has one. Never empty.
    pub reason: String,
    /// Whoever set it off, which for a consequence is not its actor. Such as `operator:ada` or `node:web-1`.
    pub asked_by: String,
}

impl Account {
    /// Serializes as the flat event, with `reason` and `asked_by`.
    pub fn row(self, mut logged: Logged) -> impl Serialize {
        #[derive(Serialize)]
        struct Row {
            #[serde(flatten)]
            logged: Logged,
            #[serde(skip_serializing_if = "Option::is_none")]
            reason: Option<String>,
            asked_by: String,
        }

        let mut reason = Some(self.reason);
        if let Some(own) = reason_field!(&mut logged.event) {
            *own = reason.take().unwrap_or_default();
        }
        Row { logged, reason, asked_by: self.asked_by }
    }
}

pub fn account(annals: &dyn Annals, logged: &Logged) -> Result<Account, Unavailable> {
    let mut chain = vec![logged.clone()];
    while let Some(earlier) = chain.last().filter(|_| chain.len() <= MOST_CAUSES).map(|last| prompt(annals, last)) {
        let Some(earlier) = earlier? else { break };
        chain.push(earlier);
    }
    let first = chain.last().unwrap_or(logged);
    let name = |id: NodeId| {
        let own = logged.event.node_name().filter(|_| logged.event.about().node == Some(id));
        own.map(str::to_owned).or_else(|| annals.node_name(id))
    };
    let reason = match (own_reason(&logged.event), chain.get(1)) {
        (Some(own), _) => own.to_owned(),
        (None, prompt) => worded(logged, prompt, &name),
    };
    Ok(Account { reason, asked_by: actor_label(&first.actor, &name) })
}

/// The audit event that this one follows from.
fn prompt(annals: &dyn Annals, logged: &Logged) -> Result<Option<Logged>, Unavailable> {
    let last = |types: &[&'static str]| {
        let (indexes, node) = (Index::ZERO..=logged.index, logged.event.about().node);
        let selection = Selection { indexes, node, types: types.to_vec(), ..Selection::default() };
        Ok(annals.select(&selection, Order::NewestFirst, 1)?.pop())
    };
    match (&logged.event, logged.cause) {
        // Its cause may be the verdict that cut the drain short.
        (Event::NodeDrainCompleted(_) | Event::NodeDrainAbandoned(_), _) => last(&["NodeDrainStarted"]),
        (Event::AllocLost(_), _) => last(&["NodeDown", "NodeDisconnected", "NodeLeft", "NodePurged"]),
        (Event::NodeDrainStarted(drain), _)
            if drain.purpose == DrainPurpose::Removal && matches!(logged.actor, Actor::Node(_)) =>
        {
            last(&["NodeRemoved"])
        }
        // A drain makes its node ineligible first, in the same request.
        (Event::NodeEligibilityChanged(it), Cause::Request(_)) => {
            let neighbour = if it.eligible { logged.index.0.saturating_sub(1) } else { logged.index.next().0 };
            let is_drain = |it: &Logged| matches!(it.event, Event::NodeDrainStarted(_) | Event::NodeDrainCanceled(_));
            Ok(annals.event(Index(neighbour))?.filter(|it| it.cause == logged.cause && is_drain(it)))
        }
        (_, Cause::Event(index)) => Ok(annals.event(index)?.filter(|cause| cause.event.is_audit())),
        (_, Cause::Request(_)) => Ok(None),
    }
}

fn own_reason(event: &Event) -> Option<&str> {
    reason_field!(event).map(String::as_str).filter(|reason| !reason.is_empty())
}

fn worded(logged: &Logged, prompt: Option<&Logged>, name: &dyn Fn(NodeId) -> Option<String>) -> String {
    let prompt = prompt.map(|prompt| &prompt.event);
    let following = |text: &str| with_reason(text, prompt.and_then(own_reason).unwrap_or_default());
    match (&logged.event, prompt) {
        (Event::NodeJoined(_), _) if matches!(logged.actor, Actor::Node(_)) => "its agent registered".to_owned(),
        (Event::NodeJoined(_), _) => "it is listed again, and was heard from".to_owned(),
        (Event::NodeUp(_), _) => "it was heard from again".to_owned(),
        (Event::NodeLeft(it), _) => it.why.to_string(),
        (Event::NodeDrainStarted(it), _) if it.purpose != DrainPurpose::Operator => it.purpose.to_string(),
        (Event::NodeDrainCompleted(_), _) => following("all the work that had to go has ended"),
        (Event::NodeEligibilityChanged(it), Some(_)) if it.eligible => {
            following("made eligible, as its drain was canceled")
        }
        (Event::NodeEligibilityChanged(_), Some(_)) => following("made ineligible for a drain"),
        (Event::NodeEligibilityChanged(it), None) => {
            format!("made {}; {NONE_GIVEN}", if it.eligible { "eligible" } else { "ineligible" })
        }
        (Event::AllocLost(_), Some(Event::NodeLeft(left))) => format!("its node left: {}", left.why),
        (Event::AllocLost(_), Some(Event::NodePurged(_))) => following("its node was purged"),
        (Event::AllocLost(_), _) => following("its node is down"),
        (Event::AllocEvicted(it), _) => format!("evicted {}", it.eviction.explain()),
        (Event::AllocPreempted(it), _) => format!("preempted for {}", crate::sentence::parts::preemptor(&it.by)),
        (Event::NodeEnrolled(_), _) => sentence(logged, name),
        (event, _) if event.about().node.is_none() => sentence(logged, name),
        _ => NONE_GIVEN.to_owned(),
    }
}

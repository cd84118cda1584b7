//! The nodes that a discovery source lists.

use std::collections::BTreeSet;

use drayman_events::{Departure, DrainPurpose, Event, Logged, NodeId, Span, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Liveness, Membership, Node, Stamp, State};

/// Drops this close together count as one, since a failing source may lose its entries one by one.
const ONE_DROP: Span = Span::from_secs(60);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// Empty while agents simply register themselves.
    pub source: String,
    /// Names or IDs. `None` admits every node.
    pub names: Option<BTreeSet<String>>,
    pub drain_deadline: Span,
    pub held: Option<HeldRoster>,
    pub modified: Stamp,
}

/// A list that would have dropped most members, and waits for an operator.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldRoster {
    pub names: BTreeSet<String>,
    pub would_leave: u32,
    pub members: u32,
}

pub(crate) fn lists(names: Option<&BTreeSet<String>>, id: NodeId, name: &str) -> bool {
    names.is_none_or(|names| names.contains(name) || names.contains(&id.to_string()))
}

impl Roster {
    pub fn lists(&self, id: NodeId, name: &str) -> bool {
        lists(self.names.as_ref(), id, name)
    }

    fn with(&self, added: &[String], dropped: &[String]) -> BTreeSet<String> {
        let mut names = self.names.clone().unwrap_or_default();
        names.extend(added.iter().cloned());
        dropped.iter().for_each(|name| _ = names.remove(name));
        names
    }

    #[must_use]
    pub(crate) fn evolved(&self, logged: &Logged) -> Self {
        let modified = Stamp::from(logged);
        match &logged.event {
            Event::DiscoveryChanged(event) => {
                let names = Some(self.with(&event.added, &event.dropped));
                Self { source: event.source.clone(), names, drain_deadline: event.drain_deadline, held: None, modified }
            }
            Event::DiscoveryHeld(event) => {
                let names = self.with(&event.added, &event.dropped);
                let held = Some(HeldRoster { names, would_leave: event.would_leave, members: event.members });
                Self {
                    source: event.source.clone(),
                    names: self.names.clone(),
                    drain_deadline: event.drain_deadline,
                    held,
                    modified,
                }
            }
            _ => Self { modified, ..Self::default() },
        }
    }
}

impl Node {
    pub(crate) fn is_being_dropped(&self) -> bool {
        self.drain.as_ref().is_some_and(|drain| drain.purpose == DrainPurpose::Discovery)
    }

    /// When the source dropped it, if it was a live member then and is not one to stay now.
    fn dropped_at(&self) -> Option<Timestamp> {
        let past = self.last_drain.as_ref().filter(|_| self.departure == Some(Departure::Unlisted));
        let drain = self.drain.as_ref().or(past.map(|past| &past.drain))?;
        (drain.purpose == DrainPurpose::Discovery).then_some(drain.started.time)
    }
}

impl State {
    /// How many of how many live members the list would cost, if that is most of them.
    pub(crate) fn mass_drop(&self, names: &BTreeSet<String>, at: Timestamp) -> Option<(u32, u32)> {
        let (mut dropped, mut members, mut is_news) = (0, 0, false);
        for node in self.nodes.values().filter(|node| !matches!(node.liveness, Liveness::Down { .. })) {
            let is_staying = node.membership() == Membership::Member && !node.is_being_dropped();
            if is_staying || node.dropped_at().is_some_and(|dropped| at.since(dropped) < ONE_DROP) {
                let is_unlisted = !lists(Some(names), node.id, &node.profile.name);
                (dropped, members) = (dropped + u32::from(is_unlisted), members + 1);
                is_news |= is_staying && is_unlisted;
            }
        }
        (is_news && dropped * 2 > members).then_some((dropped, members))
    }

    /// Whether recording this result would change nothing. A held list is due again once it would not drop most.
    pub fn has_taken_in(&self, source: &str, names: &BTreeSet<String>, drain_deadline: Span) -> bool {
        let roster = self.roster();
        let latest = roster.held.as_ref().map(|held| &held.names).or(roster.names.as_ref());
        (roster.source.as_str(), latest, roster.drain_deadline) == (source, Some(names), drain_deadline)
            && (roster.held.is_none() || self.mass_drop(names, roster.modified.time).is_some())
    }
}

//! The nodes that a discovery source lists.

use std::collections::BTreeSet;

use drayman_events::{Event, Logged, NodeId, Span};
use serde::{Deserialize, Serialize};

use crate::Stamp;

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

    /// Whether recording this result would change nothing.
    pub fn is_current(&self, source: &str, names: &BTreeSet<String>, drain_deadline: Span) -> bool {
        let latest = self.held.as_ref().map(|held| &held.names).or(self.names.as_ref());
        (self.source.as_str(), latest, self.drain_deadline) == (source, Some(names), drain_deadline)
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

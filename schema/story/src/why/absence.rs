//! Why a node could not keep its work. These rest on audit events, so they can be told for good.

use drayman_events::{Cause, Departure, DrainPurpose, Event, Index, Logged, NodeId};

use super::inquiry::{Found, Inquiry};
use crate::{Subject, words::quoted};

impl Inquiry<'_> {
    /// Such as `web-3 went down (no heartbeat for 20s)`.
    pub fn silence(&mut self, node: NodeId, by: Index) -> Found<String> {
        let types = ["NodeDown", "NodeDisconnected", "NodeLeft", "NodePurged"];
        self.what_befell(node, &types, by, "went out of reach")
    }

    /// Such as `web-3 was drained by operator ada ("kernel upgrade")`.
    pub fn expulsion(&mut self, node: NodeId, by: Index) -> Found<String> {
        self.what_befell(node, &["NodeDrainStarted", "NodeRemoved", "NodeLeft"], by, "was drained")
    }

    fn what_befell(&mut self, node: NodeId, types: &[&'static str], by: Index, vaguely: &str) -> Found<String> {
        let what = match self.last(&Subject::Node(node), types, by)? {
            Some(logged) => self.befell(&logged)?,
            None => None,
        };
        Ok(format!("{} {}", self.node(node), what.as_deref().unwrap_or(vaguely)))
    }

    /// Follows the node's name.
    pub fn befell(&mut self, logged: &Logged) -> Found<Option<String>> {
        self.cite_with_causes(logged)?;
        let by = self.who(&logged.actor);
        Ok(Some(match &logged.event {
            Event::NodeDown(it) if it.held => format!("was declared down by {by}{}", quoted(&it.reason)),
            Event::NodeDown(it) => format!("went down ({})", it.reason),
            Event::NodeDisconnected(it) => format!("went out of reach ({})", it.reason),
            Event::NodeLeft(it) if it.why == Departure::Shutdown => "shut down".to_owned(),
            Event::NodeLeft(_) => "left, as the discovery source does not list it".to_owned(),
            Event::NodePurged(it) => format!("was purged by {by} ({})", it.reason),
            Event::NodeRemoved(it) => format!("was removed by {by}{}", quoted(&it.reason)),
            Event::NodeDrainStarted(it) => match (it.purpose, logged.cause) {
                // It goes on after another that lay over it, and whoever ended that one did not ask for this.
                (DrainPurpose::Operator, Cause::Event(asked)) if asked < logged.index => {
                    return self.event(asked)?.map_or(Ok(None), |asked| self.befell(&asked));
                }
                (DrainPurpose::Operator, _) => format!("was drained by {by}{}", quoted(&it.reason)),
                (DrainPurpose::Shutdown, _) => "began a graceful shutdown".to_owned(),
                (DrainPurpose::Discovery, _) => "was dropped by the discovery source".to_owned(),
                (DrainPurpose::Removal, _) => {
                    let removed = self.last(&Subject::Node(it.node), &["NodeRemoved"], logged.index)?;
                    return removed.map_or(Ok(None), |removed| self.befell(&removed));
                }
            },
            _ => return Ok(None),
        }))
    }
}

//! A node may be judged only for a silence that was real and its own. Work may be lost only with its node.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use drayman_events::{Command, Event, Logged, NodeId, Origin, Span, Timestamp, event::NodeDown, record::Entry};

use super::{Check, Note, Scene};
use crate::net::Addr;

/// A verdict may rest on a probe that is this old.
const PROBE_AGE: Span = Span::from_secs(2);

#[derive(Default)]
pub struct Liveness {
    /// When each node's heartbeats reached NATS. The end of an outage counts as one.
    heard: BTreeMap<NodeId, Vec<Timestamp>>,
    /// Verdicts that had no ground when they were reached, and so must never be recorded.
    groundless: Vec<(Origin, &'static str)>,
}

impl Liveness {
    fn objection(&self, node: NodeId, scene: &Scene) -> Option<&'static str> {
        let (now, settings) = (scene.now(), &scene.cluster.world.settings);
        let limit = settings.min_heartbeat_ttl + settings.heartbeat_grace;
        let host = &scene.cluster.hosts[Addr::Agent(node)];
        if host.is_running() && host.troubled_until + limit + PROBE_AGE < now {
            return Some("its agent was running, and its link was sound");
        }
        let heard = || self.heard.get(&node).into_iter().flatten().copied();
        let began = heard().filter(|at| *at + PROBE_AGE <= now).max().unwrap_or_default();
        let ended = heard().filter(|at| *at > began).fold(now, Timestamp::min);
        (ended.since(began) < limit).then_some("it had not been silent for its TTL and grace")
    }
}

impl Check for Liveness {
    fn note(&mut self, note: &Note, scene: &Scene) -> Result<()> {
        match note {
            Note::Heard(node) => self.heard.entry(*node).or_default().push(scene.now()),
            Note::Outage(until) => self.heard.values_mut().for_each(|heard| heard.push(*until)),
            Note::Issued(origin, Command::MarkNodeDown { node, .. }) => {
                self.groundless.extend(self.objection(*node, scene).map(|why| (*origin, why)));
            }
            _ => {}
        }
        Ok(())
    }

    fn event(&mut self, logged: &Logged, entry: &Entry, scene: &Scene) -> Result<()> {
        match &logged.event {
            Event::NodeDown(NodeDown { held: false, .. }) | Event::NodeDisconnected(_) => {
                if let Some((_, why)) = self.groundless.iter().find(|(origin, _)| *origin == entry.origin) {
                    bail!("event {} gives a node up, although {why}", logged.index);
                }
            }
            Event::AllocLost(lost) => {
                // A purged node is unknown. One that has left and was then removed will not be heard again.
                let is_gone = scene.state.nodes().get(lost.node).is_none_or(|node| {
                    node.liveness != drayman_state::Liveness::Ready
                        || (node.departure.is_some() && node.removal.is_some())
                });
                ensure!(is_gone, "{} is lost, although its node is neither down nor gone", lost.alloc);
            }
            _ => {}
        }
        Ok(())
    }
}

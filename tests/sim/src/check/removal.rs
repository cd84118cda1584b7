//! Knows which nodes are removed from the operators' commands alone.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use drayman_events::{Command, Event, NodeId, record::Entry};

use super::{Check, Scene, placement::is_recount};

#[derive(Clone, Default)]
pub struct Removal(BTreeSet<NodeId>);

impl Check for Removal {
    fn back_up(&self) -> Option<Box<dyn Check>> {
        Some(Box::new(self.clone()))
    }

    fn accepted(&mut self, command: &Command, entry: &Entry, scene: &Scene) -> Result<()> {
        match command {
            Command::RemoveNode { node, .. } => _ = self.0.insert(*node),
            Command::ReadmitNode { node } => _ = self.0.remove(node),
            _ => {}
        }
        let tombstones = scene.state.nodes().values().filter(|node| node.removal.is_some()).map(|node| &node.id);
        ensure!(tombstones.eq(&self.0), "the tombstones are not those of {:?}", self.0);
        for logged in &entry.events {
            let lets_in = match logged.event {
                Event::AllocPlaced(_) => !is_recount(logged),
                Event::NodeJoined(_) => true,
                _ => false,
            };
            let is_removed = logged.event.about().node.is_some_and(|node| self.0.contains(&node));
            ensure!(!(lets_in && is_removed), "event {} lets a removed node in", logged.index);
        }
        Ok(())
    }
}

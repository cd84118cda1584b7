//! Works out each node's dynamic metadata from the commands alone.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use drayman_events::{Actor, Command, Garbage, MetaChange, NodeId, record::Entry};

use super::{Check, Scene};

#[derive(Clone, Default)]
pub struct Meta(BTreeMap<NodeId, Model>);

#[derive(Clone, Default)]
struct Model {
    static_keys: BTreeSet<String>,
    dynamic: BTreeMap<String, Option<String>>,
}

impl Check for Meta {
    fn back_up(&self) -> Option<Box<dyn Check>> {
        Some(Box::new(self.clone()))
    }

    fn accepted(&mut self, command: &Command, entry: &Entry, scene: &Scene) -> Result<()> {
        match (command, &entry.actor) {
            (Command::RegisterNode { profile, .. }, Actor::Node(node)) => {
                self.0.entry(*node).or_default().static_keys = profile.static_meta.keys().cloned().collect();
            }
            (Command::ApplyMeta { node, changes }, _) => {
                let dynamic = &mut self.0.entry(*node).or_default().dynamic;
                for (key, change) in changes {
                    match change {
                        MetaChange::Set(value) => dynamic.insert(key.clone(), Some(value.clone())),
                        MetaChange::Unset => dynamic.insert(key.clone(), None),
                        MetaChange::Reset => dynamic.remove(key),
                    };
                }
            }
            (Command::PurgeNode { node } | Command::Collect(Garbage::Node(node, _)), _) => {
                self.0.entry(*node).or_default().dynamic.clear();
            }
            _ => {}
        }
        for node in scene.state.nodes().values() {
            let Model { static_keys, dynamic } = self.0.entry(node.id).or_default();
            dynamic.retain(|key, value| value.is_some() || static_keys.contains(key));
            ensure!(
                node.dynamic_meta == *dynamic,
                "node {} has {:?} in place of {dynamic:?}",
                node.id,
                node.dynamic_meta
            );
        }
        Ok(())
    }
}

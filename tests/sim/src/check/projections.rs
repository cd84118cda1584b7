//! A service's state must equal a replay when it is loaded, and then change as the replay does with each record.

use std::{collections::BTreeMap, rc::Rc};

use anyhow::{Context, Result, ensure};
use drayman_events::{Incarnation, Index, NodeId};
use drayman_state::{Alloc, Change, Scope, State, slice::Slice};

use super::Note;
use crate::{jetstream::Stored, world::log_start};

/// The checker's own state is the replay at [`Scope::Decisions`].
const NARROW_SCOPES: [Scope; 2] = [Scope::Nodes, Scope::Work];

pub struct Projections {
    /// Oldest first. A process may be reading one that has been replaced.
    logs: Vec<(Incarnation, Projected)>,
    /// What each node's agent holds.
    pub held: BTreeMap<NodeId, Slice>,
}

type ChangesByScope = [Vec<Change>; 3];

#[derive(Clone)]
pub struct Projected {
    replays: [State; 2],
    /// Each with what it changed.
    records: Vec<(Rc<Stored>, Rc<ChangesByScope>)>,
    /// Each node's slice after each event about it.
    slices: BTreeMap<(NodeId, Index), Rc<Slice>>,
}

impl Projections {
    pub fn new() -> Self {
        let first = Projected { replays: NARROW_SCOPES.map(State::new), records: Vec::new(), slices: BTreeMap::new() };
        Self { logs: vec![(log_start().incarnation, first)], held: BTreeMap::new() }
    }

    pub fn present(&mut self) -> &mut Projected {
        &mut self.logs.last_mut().expect("there is always a log").1
    }

    fn log(&self, incarnation: Incarnation) -> Result<&Projected> {
        Ok(&self.logs.iter().find(|(other, _)| *other == incarnation).context("there never was such a log")?.1)
    }

    pub fn restore(&mut self, incarnation: Incarnation, projected: Projected) {
        self.logs.push((incarnation, projected));
    }

    pub fn add(&mut self, stored: &Rc<Stored>, of_decisions: Vec<Change>) {
        let Projected { replays, records, .. } = self.present();
        let [of_nodes, of_work] = replays.each_mut().map(|state| {
            stored.record.entries.iter().for_each(|entry| state.apply(entry));
            state.take_changes()
        });
        records.push((stored.clone(), [of_nodes, of_work, of_decisions].into()));
    }

    /// `state` has just applied an event, which may be about a node. A restore changes all, and moves no head.
    pub fn add_slices(&mut self, state: &State, node: Option<NodeId>) {
        let is_restore = state.cluster().restored.is_some_and(|at| at.index == state.index());
        for node in is_restore.then(|| state.nodes().values()).into_iter().flatten().map(|it| it.id).chain(node) {
            let slice = state.slice(node, log_start().incarnation);
            self.present().slices.insert((node, slice.head.index), slice.into());
        }
    }

    pub fn note(&mut self, note: &Note) -> Result<()> {
        match note {
            Note::Loaded { position, state, is_snapshot } => {
                let (mut replay, serial) = (State::new(state.scope()), position.serial);
                let records = self.log(position.incarnation)?.records[..serial as usize].iter();
                records.flat_map(|(stored, _)| &stored.record.entries).for_each(|entry| replay.apply(entry));
                let source = if *is_snapshot { "snapshot" } else { "checkpoint" };
                ensure!(state.entities().eq(replay.entities()), "a {source} at record {serial} differs");
            }
            Note::Projected { position, scope, changes } => {
                let record = self.log(position.incarnation)?.records.get(position.serial as usize - 1);
                let expected = &record.context("a record was applied that is not in the log")?.1[*scope as usize];
                let is_same = changes.iter().map(row).eq(expected.iter().map(row));
                ensure!(is_same, "{scope:?} differs at record {}", position.serial);
            }
            Note::Sliced(node, slice) => {
                // The slice of a node that the cluster does not know has no head to compare at.
                if slice.node.is_some() {
                    let expected = self.log(slice.head.incarnation)?.slices.get(&(*node, slice.head.index));
                    let expected = expected.with_context(|| format!("node {node} holds a slice that never was"))?;
                    ensure!(agree(slice, expected), "node {node} holds {slice:#?} in place of {expected:#?}");
                }
                self.held.insert(*node, slice.clone());
            }
            _ => {}
        }
        Ok(())
    }
}

fn row(change: &Change) -> impl PartialEq {
    (&change.key, &change.entity)
}

/// Leaves out the incarnation, and what an allocation learns from events on other nodes, such as its replacement.
pub fn agree(ours: &Slice, theirs: &Slice) -> bool {
    fn own(alloc: &std::sync::Arc<Alloc>) -> impl PartialEq {
        (alloc.id, alloc.job_index, alloc.stop, alloc.phase, alloc.verdict, &alloc.tasks)
    }
    (ours.head.index, &ours.node, &ours.versions) == (theirs.head.index, &theirs.node, &theirs.versions)
        && ours.allocs.values().map(own).eq(theirs.allocs.values().map(own))
}

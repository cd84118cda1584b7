//! A service's state must equal a replay when it starts, and then change as the replay does with each record.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use drayman_events::{Index, Logged, NodeId, record::Record};
use drayman_state::{Change, Scope, State, slice::Slice};

use super::Note;
use crate::world::log_start;

pub struct Projections {
    records: Vec<Record>,
    /// For each scope, a replay and what each record changed in it.
    replays: BTreeMap<Scope, (State, Vec<Vec<Change>>)>,
    /// Each node's slice after each event about it.
    slices: BTreeMap<(NodeId, Index), Slice>,
    /// What each node's agent holds.
    pub held: BTreeMap<NodeId, Slice>,
}

impl Projections {
    pub fn new() -> Self {
        let replays =
            [Scope::Nodes, Scope::Work, Scope::Decisions].map(|scope| (scope, (State::new(scope), Vec::new())));
        Self { records: Vec::new(), replays: replays.into(), slices: BTreeMap::new(), held: BTreeMap::new() }
    }

    pub fn add(&mut self, record: Record) {
        for (state, changes) in self.replays.values_mut() {
            record.entries.iter().for_each(|entry| state.apply(entry));
            changes.push(state.take_changes());
        }
        self.records.push(record);
    }

    /// `state` has just applied the event.
    pub fn add_slice(&mut self, state: &State, logged: &Logged) {
        if let Some(node) = logged.event.about().node {
            self.slices.insert((node, logged.index), state.slice(node, log_start().incarnation));
        }
    }

    pub fn note(&mut self, note: &Note) -> Result<()> {
        match note {
            Note::Restored { serial, state } => {
                let mut replay = State::new(state.scope());
                let records = &self.records[..*serial as usize];
                records.iter().flat_map(|record| &record.entries).for_each(|entry| replay.apply(entry));
                ensure!(state.entities().eq(replay.entities()), "a checkpoint at record {serial} differs");
            }
            Note::Projected { serial, scope, changes } => {
                let expected = &self.replays[scope].1[*serial as usize - 1];
                let row = |change: &Change| (change.key.clone(), change.entity.clone());
                ensure!(changes.iter().map(row).eq(expected.iter().map(row)), "{scope:?} differs at record {serial}");
            }
            Note::Sliced(node, slice) => {
                // The slice of a node that the cluster does not know has no head to compare at.
                if slice.node.is_some() {
                    let expected = &self.slices[&(*node, slice.head.index)];
                    ensure!(agree(slice, expected), "node {node} holds {slice:#?} in place of {expected:#?}");
                }
                self.held.insert(*node, slice.clone());
            }
            _ => {}
        }
        Ok(())
    }
}

/// Leaves out what an allocation learns from events on other nodes, such as its replacement.
pub fn agree(ours: &Slice, theirs: &Slice) -> bool {
    let allocs = |slice: &Slice| -> Vec<_> {
        let own = slice.allocs.values();
        own.map(|alloc| (alloc.id, alloc.job_index, alloc.stop, alloc.phase, alloc.verdict, alloc.tasks.clone()))
            .collect()
    };
    (ours.head, &ours.node, &ours.versions, allocs(ours))
        == (theirs.head, &theirs.node, &theirs.versions, allocs(theirs))
}

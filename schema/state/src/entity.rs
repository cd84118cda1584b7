//! The state as a stream of self-describing entities, for snapshots, checkpoints and comparing projections.

use std::{hash::Hash, sync::Arc};

use drayman_events::{Index, codec};
use serde::{Deserialize, Serialize};

use crate::{
    Alloc, Cluster, Deployment, Eval, JobVersion, Ledger, Node, Registered, Roster, Scope, State, Table, alloc::Kin,
    map::HashMap, receipt::Receipt,
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entity {
    Cluster(Box<Cluster>),
    Node(Arc<Node>),
    JobVersion(Arc<JobVersion>),
    Eval(Arc<Eval>),
    Deployment(Arc<Deployment>),
    Ledger(Arc<Ledger>),
    Alloc(Arc<Alloc>),
    Roster(Arc<Roster>),
    Receipt(Arc<Receipt>),
    Registered(Registered),
}

impl Entity {
    /// What a replay at `scope` would have made of this entity, which is from a wider one.
    pub fn narrowed(mut self, scope: Scope) -> Option<Self> {
        match &mut self {
            _ if scope == Scope::Everything => {}
            Self::JobVersion(_) | Self::Eval(_) | Self::Alloc(_) if scope < Scope::Work => return None,
            Self::Deployment(_) | Self::Ledger(_) if scope < Scope::Work => return None,
            Self::Deployment(_) | Self::Ledger(_) => {}
            Self::Registered(Registered::Launch(_)) if scope < Scope::Work => return None,
            Self::Receipt(_) if scope < Scope::Decisions => return None,
            Self::Cluster(cluster) if scope < Scope::Work => {
                (cluster.collected, cluster.catalogue) = (Index::ZERO, None)
            }
            Self::JobVersion(version) => Arc::make_mut(version).submission = None,
            Self::Alloc(alloc) => {
                Arc::make_mut(alloc).tasks.values_mut().for_each(|task| task.changes = Default::default())
            }
            Self::Cluster(_)
            | Self::Node(_)
            | Self::Eval(_)
            | Self::Roster(_)
            | Self::Receipt(_)
            | Self::Registered(_) => {}
        }
        Some(self)
    }
}

/// An entity that was written, or removed.
#[derive(Debug, Clone)]
pub struct Change {
    /// The same for every change to one entity.
    pub key: Vec<u8>,
    pub entity: Option<Entity>,
}

fn changes_in<K: Ord + Hash + Copy + Serialize, V: Clone>(
    kind: char,
    table: &mut Table<K, V>,
    wrap: fn(Arc<V>) -> Entity,
) -> impl Iterator<Item = Change> {
    table.take_changed().map(move |(id, row)| {
        let mut key = Vec::with_capacity(1 + size_of::<K>());
        codec::put(&mut key, &(kind, id));
        Change { key, entity: row.map(wrap) }
    })
}

impl State {
    pub fn entities(&self) -> impl Iterator<Item = Entity> {
        self.entities_with(self.allocs.values())
    }

    /// Far quicker. The order differs from run to run, so it must never show.
    pub fn entities_in_any_order(&self) -> impl Iterator<Item = Entity> {
        self.entities_with(self.allocs.in_any_order())
    }

    fn entities_with<'a>(&'a self, allocs: impl Iterator<Item = &'a Arc<Alloc>>) -> impl Iterator<Item = Entity> {
        std::iter::once(Entity::Cluster(self.cluster.clone().into()))
            .chain(self.nodes.values().cloned().map(Entity::Node))
            .chain(self.versions.values().cloned().map(Entity::JobVersion))
            .chain(self.evals.values().cloned().map(Entity::Eval))
            .chain(self.deployments.values().cloned().map(Entity::Deployment))
            .chain(self.ledgers.values().cloned().map(Entity::Ledger))
            .chain(allocs.cloned().map(Entity::Alloc))
            .chain(self.roster.values().cloned().map(Entity::Roster))
            .chain(self.receipts.values().cloned().map(Entity::Receipt))
            .chain(self.registers.rows().map(Entity::Registered))
    }

    /// What a checkpoint must write to be up to date again.
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::iter::once(Change { key: vec![b'c'], entity: Some(Entity::Cluster(self.cluster.clone().into())) })
            .chain(changes_in('n', &mut self.nodes, Entity::Node))
            .chain(changes_in('j', &mut self.versions, Entity::JobVersion))
            .chain(changes_in('e', &mut self.evals, Entity::Eval))
            .chain(changes_in('D', &mut self.deployments, Entity::Deployment))
            .chain(changes_in('L', &mut self.ledgers, Entity::Ledger))
            .chain(changes_in('a', &mut self.allocs, Entity::Alloc))
            .chain(changes_in('d', &mut self.roster, Entity::Roster))
            .chain(changes_in('r', &mut self.receipts, Entity::Receipt))
            .chain(self.registers.take_changes())
            .collect()
    }

    /// For a state that no checkpoint holds any of, such as one from a snapshot.
    pub fn mark_all_changed(&mut self) {
        self.nodes.mark_all_changed();
        self.versions.mark_all_changed();
        self.evals.mark_all_changed();
        self.deployments.mark_all_changed();
        self.ledgers.mark_all_changed();
        self.allocs.mark_all_changed();
        self.roster.mark_all_changed();
        self.receipts.mark_all_changed();
        self.registers.mark_all_changed();
    }

    /// Takes each entity as it is read, up to the first error.
    pub fn try_from_entities<E>(scope: Scope, entities: impl Iterator<Item = Result<Entity, E>>) -> Result<Self, E> {
        let mut outcome = Ok(());
        let state =
            Self::from_entities(scope, entities.map_while(|row| row.map_err(|error| outcome = Err(error)).ok()));
        outcome.map(|()| state)
    }

    /// The entities may come in any order.
    pub fn from_entities(scope: Scope, entities: impl IntoIterator<Item = Entity>) -> Self {
        let (mut state, mut kin) = (Self::new(scope), Kin::default());
        let mut allocs_by_job = HashMap::<_, Vec<_>>::default();
        for entity in entities {
            match entity {
                Entity::Cluster(cluster) => state.cluster = *cluster,
                Entity::Node(node) => state.nodes.insert(node.id, node, Index::ZERO),
                Entity::JobVersion(version) => {
                    state.indexes.add_version(&version);
                    state.versions.insert(version.job_index, version, Index::ZERO);
                }
                Entity::Deployment(deployment) => state.add_deployment(deployment, Index::ZERO),
                Entity::Ledger(ledger) => state.ledgers.insert(ledger.create_index, ledger, Index::ZERO),
                Entity::Eval(eval) => {
                    state.indexes.refresh_eval(&eval);
                    state.evals.insert(eval.id, eval, Index::ZERO);
                }
                Entity::Alloc(mut alloc) => {
                    Arc::get_mut(&mut alloc).into_iter().for_each(|alloc| kin.adopt(alloc));
                    if state.allocs.get(alloc.id).is_none() {
                        allocs_by_job.entry(alloc.job.clone()).or_default().push(alloc.id);
                    }
                    state.allocs.insert(alloc.id, alloc, Index::ZERO);
                }
                Entity::Roster(roster) => state.roster.insert((), roster, Index::ZERO),
                Entity::Receipt(receipt) => state.receipts.insert(receipt.sender, receipt, Index::ZERO),
                Entity::Registered(row) => state.registers.load(row),
            }
        }
        allocs_by_job.into_iter().for_each(|(job, ids)| state.indexes.add_allocs(&job, ids));
        let index = state.index();
        state.nodes.settle(index);
        state.versions.settle(index);
        state.evals.settle(index);
        state.deployments.settle(index);
        state.ledgers.settle(index);
        state.allocs.settle(index);
        state.roster.settle(index);
        state.receipts.settle(index);
        state.registers.settle(index);
        state
    }
}

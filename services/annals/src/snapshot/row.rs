//! One entity in a snapshot.

use std::io;

use drayman_events::{AllocId, DeploymentId, Document, EvalId, Index, JobKey, NodeId, codec};
use drayman_state::{Entity, State};
use serde::{Deserialize, Serialize};

use crate::{keys::hash, pack::damaged};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Identity {
    Cluster,
    Node(NodeId),
    JobVersion(Index),
    Eval(EvalId),
    Deployment(DeploymentId),
    Ledger(Index),
    Alloc(AllocId),
    Roster,
    /// By a hash of its key.
    Registered(u128),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Form {
    Whole {
        /// Its last change if that tells its versions apart, so that one in memory is shared and not decoded.
        modified: Index,
        /// From [`job_hash`], so that one job is loaded without decoding the others. Zero if it has no job.
        job: u32,
    },
    Removed,
    /// A node of which only `slice_index` has moved, as it does with every event of its allocations.
    Touched(Index),
}

impl Identity {
    /// Rows are in this order, which is much quicker to compare than the bytes of IDs.
    pub fn rank(self) -> (u8, u128) {
        match self {
            Self::Cluster => (0, 0),
            Self::Node(id) => (1, id.as_u128()),
            Self::JobVersion(index) => (2, index.0.into()),
            Self::Eval(id) => (3, id.as_u128()),
            Self::Deployment(id) => (20, id.as_u128()),
            Self::Ledger(index) => (21, index.0.into()),
            Self::Alloc(id) => (4, id.as_u128()),
            Self::Roster => (5, 0),
            Self::Registered(hash) => (6, hash),
        }
    }
}

pub type Heading = (Identity, Form);

/// `None` for what snapshots leave out.
pub fn heading(entity: &Entity) -> Option<Heading> {
    let (identity, modified) = match entity {
        Entity::Cluster(_) => (Identity::Cluster, Index::ZERO),
        Entity::Node(node) => (Identity::Node(node.id), Index::ZERO),
        Entity::JobVersion(version) => (Identity::JobVersion(version.job_index), Index::ZERO),
        Entity::Eval(eval) => (Identity::Eval(eval.id), eval.modified.index),
        Entity::Deployment(deployment) => (Identity::Deployment(deployment.id), Index::ZERO),
        Entity::Ledger(ledger) => (Identity::Ledger(ledger.create_index), Index::ZERO),
        Entity::Alloc(alloc) => (Identity::Alloc(alloc.id), alloc.modified.index),
        Entity::Roster(_) => (Identity::Roster, Index::ZERO),
        Entity::Registered(row) => (registered(&row.key()), Index::ZERO),
        Entity::Receipt(_) => return None,
    };
    Some((identity, Form::Whole { modified, job: job_of(entity).map_or(0, |job| job_hash(&job)) }))
}

fn registered(key: &[u8]) -> Identity {
    let mut hash = [0; 16];
    blake3::Hasher::new().update(key).finalize_xof().fill(&mut hash);
    Identity::Registered(u128::from_be_bytes(hash))
}

pub fn job_of(entity: &Entity) -> Option<JobKey> {
    match entity {
        Entity::JobVersion(version) => Some(version.spec.key()),
        Entity::Eval(eval) => Some(eval.job.clone()),
        Entity::Deployment(deployment) => Some(deployment.job.clone()),
        Entity::Ledger(ledger) => Some(ledger.job.clone()),
        Entity::Alloc(alloc) => Some(alloc.job.clone()),
        Entity::Cluster(_) | Entity::Node(_) | Entity::Roster(_) | Entity::Receipt(_) | Entity::Registered(_) => None,
    }
}

pub fn job_hash(job: &JobKey) -> u32 {
    (hash(&job.namespace).rotate_left(7) ^ hash(&job.id)) as u32
}

/// From the key of a [`drayman_state::Change`].
pub fn removal(whole: &[u8]) -> io::Result<Heading> {
    let mut key = whole;
    let identity = codec::take(&mut key).and_then(|kind: char| match kind {
        'n' => codec::decode(key).map(Identity::Node),
        'j' => codec::decode(key).map(Identity::JobVersion),
        'e' => codec::decode(key).map(Identity::Eval),
        'D' => codec::decode(key).map(Identity::Deployment),
        'L' => codec::decode(key).map(Identity::Ledger),
        'a' => codec::decode(key).map(Identity::Alloc),
        'g' => Ok(registered(whole)),
        _ => Err(codec::DecodeError::Malformed(format!("an entity of the unknown kind {kind:?} was removed"))),
    });
    Ok((identity.map_err(damaged)?, Form::Removed))
}

pub fn encode(out: &mut Vec<u8>, entity: Entity) {
    match entity {
        Entity::Alloc(alloc) => codec::put(out, &alloc),
        Entity::Eval(eval) => codec::put(out, &eval),
        // Jobs and nodes have only a JSON form.
        other => codec::put(out, &Document::from(other)),
    }
}

/// `related` is a state at any point of the same log.
pub fn decode(identity: Identity, modified: Index, body: &[u8], related: &State) -> io::Result<Entity> {
    let json = || codec::decode::<Document<Entity>>(body).map(|entity| Entity::clone(&entity));
    let entity = match identity {
        Identity::Alloc(id) => {
            let shared = related.allocs().get(id).filter(|alloc| alloc.modified.index == modified);
            shared.cloned().map_or_else(|| codec::decode(body), Ok).map(Entity::Alloc)
        }
        Identity::Eval(id) => {
            let shared = related.evals().get(id).filter(|eval| eval.modified.index == modified);
            shared.cloned().map_or_else(|| codec::decode(body), Ok).map(Entity::Eval)
        }
        Identity::Deployment(_) | Identity::Ledger(_) => json(),
        Identity::JobVersion(at) => related.versions().get(at).cloned().map(Entity::JobVersion).map_or_else(json, Ok),
        Identity::Cluster | Identity::Node(_) | Identity::Roster | Identity::Registered(_) => json(),
    };
    entity.map_err(damaged)
}

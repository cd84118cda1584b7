//! A state in one file, in the form that is quickest to load. Only the build that wrote it reads it.

use std::io;

use drayman_events::{AllocId, Document, EvalId, Index, codec};
use drayman_state::{Entity, Stamp, State};
use serde::{Deserialize, Serialize};

use crate::pack::{Label, Pack, PackWriter, Place, damaged, put_row, take_row};

const CHUNK_BYTES: usize = 128 << 10;

/// Names an entity and its last change, so that one that is in memory already is shared and not decoded.
#[derive(Serialize, Deserialize)]
enum Heading {
    Alloc(AllocId, Index),
    Eval(EvalId, Index),
    JobVersion(Index),
    Other,
}

#[derive(Debug)]
pub struct Snapshot {
    pub label: Label,
    pub stamp: Stamp,
    pack: Pack,
    chunks: Vec<Place>,
}

pub fn stamp_of(state: &State) -> Stamp {
    Stamp { index: state.index(), time: state.cluster().time }
}

impl Snapshot {
    pub fn write(state: &State, mut out: PackWriter) -> io::Result<Self> {
        let (mut chunks, mut chunk, mut body) = (Vec::new(), Vec::new(), Vec::new());
        for entity in state.entities().filter(|entity| !matches!(entity, Entity::Receipt(_))) {
            let heading = match &entity {
                Entity::Alloc(alloc) => Heading::Alloc(alloc.id, alloc.modified.index),
                Entity::Eval(eval) => Heading::Eval(eval.id, eval.modified.index),
                Entity::JobVersion(version) => Heading::JobVersion(version.job_index),
                _ => Heading::Other,
            };
            body.clear();
            match entity {
                Entity::Alloc(alloc) => codec::put(&mut body, &alloc),
                Entity::Eval(eval) => codec::put(&mut body, &eval),
                // Jobs and nodes' profiles have only a JSON form.
                other => codec::put(&mut body, &Document::from(other)),
            }
            put_row(&mut chunk, &heading, &body);
            if chunk.len() >= CHUNK_BYTES {
                chunks.push(out.write(&chunk)?);
                chunk.clear();
            }
        }
        chunks.push(out.write(&chunk)?);
        let (stamp, pack) = (stamp_of(state), out.pack.clone());
        Ok(Self { label: out.finish(&(stamp, &chunks))?, stamp, pack, chunks })
    }

    pub fn open(pack: Pack, label: Label) -> io::Result<Self> {
        let (stamp, chunks) = pack.value(label.footer)?;
        Ok(Self { label, stamp, pack, chunks })
    }

    /// What it takes before compression, which is also a measure of the time to load it.
    pub fn plain_bytes(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.plain_bytes).sum()
    }

    /// A chunk at a time. `related` is a state at any point of the same log.
    pub fn entities(&self, related: &State) -> impl Iterator<Item = io::Result<Vec<Entity>>> + Send {
        self.chunks.iter().map(move |place| {
            let chunk = self.pack.read(*place)?;
            let (mut rest, mut entities) = (chunk.as_slice(), Vec::new());
            while !rest.is_empty() {
                let (heading, body) = take_row::<Heading>(&mut rest)?;
                entities.push(heading.shared_with(related).map_or_else(|| heading.decode(body), Ok)?);
            }
            Ok(entities)
        })
    }
}

impl Heading {
    fn shared_with(&self, state: &State) -> Option<Entity> {
        match *self {
            Self::Alloc(id, at) => {
                state.allocs().get(id).filter(|it| it.modified.index == at).cloned().map(Entity::Alloc)
            }
            Self::Eval(id, at) => state.evals().get(id).filter(|it| it.modified.index == at).cloned().map(Entity::Eval),
            Self::JobVersion(index) => state.versions().get(index).cloned().map(Entity::JobVersion),
            Self::Other => None,
        }
    }

    fn decode(&self, body: &[u8]) -> io::Result<Entity> {
        let entity = match self {
            Self::Alloc(..) => codec::decode(body).map(Entity::Alloc),
            Self::Eval(..) => codec::decode(body).map(Entity::Eval),
            Self::JobVersion(_) | Self::Other => codec::decode::<Document<Entity>>(body).map(|it| Entity::clone(&it)),
        };
        entity.map_err(damaged)
    }
}

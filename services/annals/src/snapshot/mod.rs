//! A state in one file, whole or as its changes since the snapshot before. Only the build that wrote it reads it.
//!
//! Applying an event takes several times as long as loading a row, and a whole state is too large to write often. So
//! changes are written often, and merged with the last whole state before anything is decoded.

mod merge;
mod row;

use std::{collections::BTreeMap, io, sync::Arc};

use drayman_events::NodeId;
use drayman_state::{Change, Entity, Node, Stamp, State, fetched_ahead};

pub use self::merge::merge;
use self::row::{Form, Heading, Identity};
use crate::pack::{Label, Pack, PackWriter, Place, put_row};

const CHUNK_BYTES: usize = 128 << 10;

#[derive(Debug)]
pub struct Snapshot {
    pub label: Label,
    pub stamp: Stamp,
    pub is_whole: bool,
    pack: Pack,
    chunks: Vec<Place>,
}

/// A state that knows what has changed in it since a snapshot.
pub struct Tracked {
    pub state: State,
    nodes_before: BTreeMap<NodeId, Arc<Node>>,
}

pub fn stamp_of(state: &State) -> Stamp {
    Stamp { index: state.index(), time: state.cluster().time }
}

impl Tracked {
    /// `state` is the snapshot's.
    pub fn new(mut state: State) -> Self {
        state.take_changes();
        Self { nodes_before: state.nodes().values().map(|node| (node.id, Arc::clone(node))).collect(), state }
    }

    fn changes(&mut self) -> io::Result<Vec<(Heading, Option<Entity>)>> {
        let is_only_touched = |node: &Node| {
            let before = self.nodes_before.get(&node.id);
            before.is_some_and(|before| Node { slice_index: node.slice_index, ..Node::clone(before) } == *node)
        };
        let row = |Change { key, entity }| match entity {
            None => Some(row::removal(&key).map(|heading| (heading, None))),
            Some(Entity::Node(node)) if is_only_touched(&node) => {
                Some(Ok(((Identity::Node(node.id), Form::Touched(node.slice_index)), None)))
            }
            Some(entity) => Some(Ok((row::heading(&entity)?, Some(entity)))),
        };
        fetched_ahead(self.state.take_changes(), |change| change.entity.as_ref()).filter_map(row).collect()
    }
}

impl Snapshot {
    pub fn whole(state: &State, out: PackWriter) -> io::Result<Self> {
        let entities = fetched_ahead(state.entities_in_any_order(), |entity| Some(entity));
        let rows = entities.filter_map(|entity| Some((row::heading(&entity)?, Some(entity))));
        Self::write(rows.collect(), stamp_of(state), true, out)
    }

    pub fn of_changes(tracked: &mut Tracked, out: PackWriter) -> io::Result<Self> {
        Self::write(tracked.changes()?, stamp_of(&tracked.state), false, out)
    }

    fn write(
        mut rows: Vec<(Heading, Option<Entity>)>,
        stamp: Stamp,
        is_whole: bool,
        mut out: PackWriter,
    ) -> io::Result<Self> {
        rows.sort_unstable_by_key(|((identity, _), _)| identity.rank());
        let (mut chunks, mut chunk, mut body) = (Vec::new(), Vec::new(), Vec::new());
        for (heading, entity) in fetched_ahead(rows, |(_, entity)| entity.as_ref()) {
            body.clear();
            entity.into_iter().for_each(|entity| row::encode(&mut body, entity));
            put_row(&mut chunk, &heading, &body);
            if chunk.len() >= CHUNK_BYTES {
                chunks.push(out.write(&chunk)?);
                chunk.clear();
            }
        }
        chunks.push(out.write(&chunk)?);
        let pack = out.pack.clone();
        Ok(Self { label: out.finish(&(stamp, is_whole, &chunks))?, stamp, is_whole, pack, chunks })
    }

    pub fn open(pack: Pack, label: Label) -> io::Result<Self> {
        let (stamp, is_whole, chunks) = pack.value(label.footer)?;
        Ok(Self { label, stamp, is_whole, pack, chunks })
    }

    /// What it takes before compression, which is also a measure of the time to load it.
    pub fn plain_bytes(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.plain_bytes).sum()
    }
}

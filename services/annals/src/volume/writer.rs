use std::{
    io,
    sync::{Arc, PoisonError, RwLockWriteGuard},
};

use drayman_events::{Logged, codec};
use drayman_state::State;

use super::{Block, Contents, Footer, Names, Volume};
use crate::{
    Sizes,
    keys::{Key, OpenPostings, Ordinal, Postings},
    pack::{PackWriter, put_row},
};

pub struct VolumeWriter {
    pub volume: Arc<Volume>,
    out: PackWriter,
    sizes: Sizes,
    names: Names,
    events: Ordinal,
    plain_bytes: usize,
    body: Vec<u8>,
}

impl Volume {
    fn contents_mut(&self) -> RwLockWriteGuard<'_, Contents> {
        self.contents.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Contents {
    fn write_tail(&mut self, out: &mut PackWriter) -> io::Result<()> {
        if let Some(block) = self.blocks.last_mut().filter(|block| block.place.is_none()) {
            block.place = Some(out.write(&self.tail)?);
            self.tail.clear();
        }
        Ok(())
    }
}

impl VolumeWriter {
    pub fn new(out: PackWriter, sizes: Sizes) -> Self {
        let postings = Postings::Open(OpenPostings::default());
        let contents = Contents { blocks: Vec::new(), tail: Vec::new(), postings, sealed: None };
        let volume = Volume { pack: out.pack.clone(), contents: contents.into() }.into();
        Self { volume, out, sizes, names: Names::new(), events: 0, plain_bytes: 0, body: Vec::new() }
    }

    pub fn is_full(&self) -> bool {
        self.plain_bytes >= self.sizes.volume_bytes
    }

    /// Indexes must rise, but may jump. Gives the event's size.
    pub fn push(&mut self, logged: &Logged) -> io::Result<usize> {
        let Logged { index, time, actor, cause, event } = logged;
        self.body.clear();
        codec::put(&mut self.body, &(time, actor, cause));
        codec::put_event(&mut self.body, event);
        self.names.extend(event.about().node.zip(event.node_name().map(str::to_owned)));

        let contents = &mut *self.volume.contents_mut();
        let block = match contents.blocks.last_mut() {
            Some(block) if block.place.is_none() => block,
            _ => {
                let (first_ordinal, place) = (self.events, None);
                contents.blocks.push_mut(Block { first_ordinal, first: *index, last: *index, latest: *time, place })
            }
        };
        (block.last, block.latest) = (*index, block.latest.max(*time));
        put_row(&mut contents.tail, &(index.0 - block.first.0), &self.body);
        if let Postings::Open(open) = &mut contents.postings {
            Key::all_of(event).for_each(|key| open.entry(key).or_default().push(self.events));
        }
        self.events += 1;
        self.plain_bytes += self.body.len();
        if contents.tail.len() >= self.sizes.block_bytes {
            contents.write_tail(&mut self.out)?;
        }
        Ok(self.body.len())
    }

    /// Lists what the state holds, so that it can be found although no retained event names it.
    pub fn inherit(&mut self, state: &State) {
        self.names.extend(state.nodes().values().map(|node| (node.id, node.profile.name.clone())));
        let keys = (state.nodes().values().map(|node| Key::Node(node.id)))
            .chain(state.jobs(..).map(|job| Key::Job(job.spec.id.clone(), job.spec.namespace.clone())))
            .chain(state.allocs().values().map(|alloc| Key::Alloc(alloc.id)));
        self.volume.contents_mut().postings = Postings::Open(keys.map(|key| (key, Default::default())).collect());
    }

    pub fn seal(mut self) -> io::Result<Arc<Volume>> {
        self.volume.contents_mut().write_tail(&mut self.out)?;
        let contents = self.volume.contents();
        let pages = match &contents.postings {
            Postings::Open(open) => Postings::write(open, &mut self.out, self.sizes.page_bytes)?,
            Postings::Sealed(pages) => pages.clone(),
        };
        let names = self.out.write(&codec::encode(&self.names))?;
        let footer = Footer { blocks: contents.blocks.clone(), pages, names };
        drop(contents);
        let sealed = Some((self.out.finish(&footer)?, names));
        let Footer { blocks, pages, .. } = footer;
        *self.volume.contents_mut() = Contents { blocks, tail: Vec::new(), postings: Postings::Sealed(pages), sealed };
        Ok(self.volume)
    }
}

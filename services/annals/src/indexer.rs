use std::{
    fmt, io,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use drayman_events::{Index, Logged};
use drayman_state::{Stamp, State};
use drayman_story::{Annals, Order, Selection};
use serde::{Serialize, de::DeserializeOwned};
use tracing::warn;

use crate::{
    IndexedAnnals, Sizes,
    folder::Folder,
    shelf::Shelf,
    snapshot::{Snapshot, Tracked, stamp_of},
    states,
    volume::{Volume, VolumeWriter},
};

/// Builds the index. Every call may block, and after an error the indexer must be opened afresh.
///
/// `C` is the caller's place in its source, and is stored so that it can go on from there after a restart.
pub struct Indexer<C = ()> {
    folder: Folder,
    shelf: Arc<Shelf>,
    head: Stamp,
    /// Writes the last of the shelf's `kept`, or of its `volumes`.
    writer: Option<VolumeWriter>,
    cursor: Option<C>,
    /// The state at the head, for the next snapshot. It is held only while events come fast.
    tracked: Option<Tracked>,
    last_snapshot_at: Option<Instant>,
    bytes_since_snapshot: usize,
}

impl<C> fmt::Debug for Indexer<C> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Indexer").field("head", &self.head).finish_non_exhaustive()
    }
}

fn misuse(problem: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, problem)
}

impl<C: Serialize + DeserializeOwned> Indexer<C> {
    /// Empty. Its files are in the system's temporary directory, but have no names, so nothing is ever left there.
    pub fn temporary() -> Self {
        Self::empty(Folder::new(None), Sizes::default())
    }

    /// Goes on from what `path` holds if that is whole, and else empties it. The folder must be this indexer's alone.
    pub fn open(path: PathBuf) -> io::Result<Self> {
        Self::open_with(path, Sizes::default())
    }

    pub(crate) fn open_with(path: PathBuf, sizes: Sizes) -> io::Result<Self> {
        let mut indexer = Self::empty(Folder::new(Some(path.clone())), sizes);
        if let Err(error) = indexer.resume() {
            warn!(path = %path.display(), "indexing the history afresh, because its index cannot be used: {error}");
        }
        if indexer.cursor.is_none() {
            indexer.clear()?;
        }
        Ok(indexer)
    }

    fn empty(folder: Folder, sizes: Sizes) -> Self {
        let shelf = Shelf { sizes, ..Shelf::default() }.into();
        Self {
            folder,
            shelf,
            head: Stamp::default(),
            writer: None,
            cursor: None,
            tracked: None,
            last_snapshot_at: None,
            bytes_since_snapshot: 0,
        }
    }

    fn resume(&mut self) -> io::Result<()> {
        let Some(manifest) = self.folder.load::<C>()? else { return Ok(()) };
        self.shelf = Shelf::open(&self.folder, &manifest, self.shelf.sizes)?.into();
        self.head = self.shelf.base();
        if let Some((_, index)) = self.shelf.volumes.last().and_then(|volume| volume.indexes()) {
            self.head.index = index;
            self.head = self.annals().event(index).map_err(io::Error::other)?.as_ref().map_or(self.head, Stamp::from);
        }
        (self.cursor, self.bytes_since_snapshot) = (Some(manifest.cursor), self.shelf.bytes_since_snapshot());
        Ok(())
    }

    /// Forgets everything.
    pub fn clear(&mut self) -> io::Result<()> {
        self.shelf = Shelf { sizes: self.shelf.sizes, ..Shelf::default() }.into();
        (self.head, self.writer, self.cursor, self.tracked, self.bytes_since_snapshot) = Default::default();
        self.folder.clear()
    }

    pub fn cursor(&self) -> Option<&C> {
        self.cursor.as_ref()
    }

    pub fn annals(&self) -> IndexedAnnals {
        IndexedAnnals { shelf: Arc::clone(&self.shelf), head: self.head }
    }

    /// Gives the state where history begins. It comes before any [`Self::append`], and only if something has expired.
    pub fn begin_with(&mut self, base: &State) -> io::Result<()> {
        if self.head.index > Index::ZERO {
            return Err(misuse(format!("a base came after event {}", self.head.index)));
        }
        if base.index() > Index::ZERO {
            self.set_base(base)?;
            self.head = stamp_of(base);
        }
        Ok(())
    }

    /// Adds audit events from before the base, in order. They come before any [`Self::append`].
    pub fn keep<'a>(&mut self, events: impl IntoIterator<Item = &'a Logged>) -> io::Result<()> {
        for logged in events {
            let last = self.shelf.kept.last().and_then(|volume| volume.indexes()).unwrap_or_default().1;
            if logged.index <= last || self.cursor.is_some() {
                return Err(misuse(format!("audit event {} is out of order", logged.index)));
            }
            self.write(logged, |shelf| &mut shelf.kept)?;
            self.writer.take_if(|writer| writer.is_full()).map(VolumeWriter::seal).transpose()?;
        }
        Ok(())
    }

    /// Adds the next events, which may be none. `cursor` is just after them.
    pub fn append<'a>(&mut self, events: impl IntoIterator<Item = &'a Logged>, cursor: C) -> io::Result<()> {
        if self.cursor.is_none() {
            self.seal()?;
            self.gather_names()?;
        }
        for logged in events {
            if logged.index != self.head.index.next() {
                return Err(misuse(format!("event {} follows event {}", logged.index, self.head.index)));
            }
            self.bytes_since_snapshot += self.write(logged, |shelf| &mut shelf.volumes)?;
            if let Some((node, name)) = logged.event.about().node.zip(logged.event.node_name()) {
                self.shelf.rename([(node, name.to_owned())]);
            }
            self.tracked.iter_mut().for_each(|tracked| tracked.state.evolve(logged));
            self.head = logged.into();
        }
        self.cursor = Some(cursor);
        let is_full = self.writer.as_ref().is_some_and(VolumeWriter::is_full);
        if is_full || self.bytes_since_snapshot >= self.shelf.bytes_between_snapshots() {
            self.take_snapshot()?;
        }
        if is_full {
            self.seal()?;
            self.save()?;
        }
        Ok(())
    }

    /// Makes the state at `index` the base, and deletes the events up to there but for the audit.
    pub fn expire(&mut self, index: Index) -> io::Result<()> {
        if index <= self.shelf.base().index {
            return Ok(());
        }
        if index > self.head.index {
            return Err(misuse(format!("the base {index} is after the last event, {}", self.head.index)));
        }
        let base = states::rebuild(&self.shelf, index)?;
        self.seal()?;
        let shelf = Arc::make_mut(&mut self.shelf);
        let reached = shelf.volumes.partition_point(|volume| volume.indexes().is_some_and(|(first, _)| first <= index));
        let expired: Vec<_> = shelf.volumes.drain(..reached).collect();
        // Or else every expiry would leave one more small file for good.
        let unfilled = shelf.kept.pop_if(|last| last.plain_bytes() < shelf.sizes.volume_bytes / 2);

        let audit = Selection { indexes: Index::ZERO..=index, audit_only: true, ..Selection::default() };
        let kept = self.copy(unfilled.iter().chain(&expired), &audit)?;
        let later = Selection { indexes: index.next()..=self.head.index, ..Selection::default() };
        let remainder = self.copy(expired.last(), &later)?;
        let shelf = Arc::make_mut(&mut self.shelf);
        shelf.kept.extend(kept);
        shelf.volumes.splice(..0, remainder);
        shelf.states = Arc::default();
        self.set_base(&base.state)?;
        states::free(base);
        self.gather_names()?;
        self.save()
    }

    /// Frees the states that nobody has used for that long, and says whether any is left to free later.
    pub fn rest(&mut self, unused_for: Duration) -> bool {
        let is_unused = self.last_snapshot_at.is_none_or(|at| at.elapsed() >= unused_for);
        self.tracked.take_if(|_| is_unused).into_iter().for_each(states::free);
        self.shelf.states.release(unused_for) || self.tracked.is_some()
    }

    fn new_writer(&mut self) -> io::Result<VolumeWriter> {
        Ok(VolumeWriter::new(self.folder.create()?, self.shelf.sizes))
    }

    fn write(&mut self, logged: &Logged, list: fn(&mut Shelf) -> &mut Vec<Arc<Volume>>) -> io::Result<usize> {
        if let Some(writer) = &mut self.writer {
            return writer.push(logged);
        }
        let writer = self.new_writer()?;
        list(Arc::make_mut(&mut self.shelf)).push(Arc::clone(&writer.volume));
        self.writer.insert(writer).push(logged)
    }

    fn seal(&mut self) -> io::Result<()> {
        self.writer.take().map_or(Ok(()), |writer| writer.seal().map(drop))
    }

    /// Every volume must be sealed. The events of the next one are read again after a restart.
    fn save(&self) -> io::Result<()> {
        self.cursor.as_ref().map_or(Ok(()), |cursor| self.folder.save(&self.shelf.manifest(cursor)))
    }

    fn take_snapshot(&mut self) -> io::Result<()> {
        let mut tracked = self.tracked.take().map_or_else(|| states::rebuild(&self.shelf, self.head.index), Ok)?;
        let snapshot = match self.shelf.needs_whole_snapshot() {
            true => Snapshot::whole(&tracked.state, self.folder.create()?)?,
            false => Snapshot::of_changes(&mut tracked, self.folder.create()?)?,
        };
        Arc::make_mut(&mut self.shelf).snapshots.push(snapshot.into());
        (self.tracked, self.bytes_since_snapshot) = (Some(Tracked::new(tracked.state)), 0);
        self.last_snapshot_at = Some(Instant::now());
        Ok(())
    }

    fn set_base(&mut self, base: &State) -> io::Result<()> {
        let (snapshot, mut inherited) = (Snapshot::whole(base, self.folder.create()?)?, self.new_writer()?);
        inherited.inherit(base);
        let shelf = Arc::make_mut(&mut self.shelf);
        shelf.inherited = Some(inherited.seal()?);
        // Changes since an earlier point lead on from the base just as well.
        shelf.snapshots.retain(|later| later.stamp.index > base.index());
        shelf.snapshots.insert(0, snapshot.into());
        Ok(())
    }

    fn gather_names(&mut self) -> io::Result<()> {
        Arc::make_mut(&mut self.shelf).names = Arc::default();
        self.shelf.gather_names()
    }

    /// Writes the selected events into new volumes.
    fn copy<'a>(
        &mut self,
        sources: impl IntoIterator<Item = &'a Arc<Volume>>,
        selection: &Selection,
    ) -> io::Result<Vec<Arc<Volume>>> {
        let (mut copies, mut open) = (Vec::new(), None);
        for source in sources {
            for batch in source.select(selection, Order::OldestFirst) {
                for logged in &batch? {
                    let writer = match &mut open {
                        Some(writer) => writer,
                        None => open.insert(self.new_writer()?),
                    };
                    writer.push(logged)?;
                }
            }
            copies.extend(open.take_if(|writer| writer.is_full()).map(VolumeWriter::seal).transpose()?);
        }
        copies.extend(open.map(VolumeWriter::seal).transpose()?);
        Ok(copies)
    }
}

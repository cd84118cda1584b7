//! Reading an export from end to end. Nothing is made of it until all of it has been verified.

use std::{fs::File, io};

use drayman_annals::{IndexedAnnals, Indexer};
use drayman_archive::export::{ExportError, ExportReader, Item};
use drayman_events::{Index, Logged};
use drayman_state::{Stamp, State};
use drayman_story::Bounds;

use super::Progress;
use crate::{handlers::replay::point::Point, http::Failure};

/// How often a state drops its list of changed rows, which would grow with the file.
const SETTLE_EVERY: u64 = 4096;

pub struct Pass<'a> {
    reader: ExportReader<&'a File>,
    size: u64,
    watcher: &'a mut dyn FnMut(Progress),
    pub bounds: Bounds,
}

#[derive(Debug)]
pub enum Problem {
    Export(ExportError),
    Index(io::Error),
    Question(Failure),
}

impl<'a> Pass<'a> {
    /// With the state at the base.
    pub fn start(file: &'a File, watcher: &'a mut dyn FnMut(Progress)) -> Result<(Self, State), Problem> {
        let (reader, state) = ExportReader::open(file).map_err(Problem::Export)?;
        let base = Stamp { index: state.index(), time: state.cluster().time };
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        Ok((Self { reader, size, watcher, bounds: Bounds { base, head: base } }, state))
    }

    fn each(&mut self, mut take: impl FnMut(&Item) -> io::Result<()>) -> Result<(), Problem> {
        let mut reported = 0;
        while let Some(item) = self.reader.next().transpose().map_err(Problem::Export)? {
            take(&item).map_err(Problem::Index)?;
            if let Item::Record(record, _) = &item {
                self.bounds.head = record.events().last().map_or(self.bounds.head, Stamp::from);
            }
            if self.reader.bytes_read() > reported {
                reported = self.reader.bytes_read();
                (self.watcher)(Progress::Read { bytes: reported, of: self.size });
            }
        }
        Ok(())
    }

    /// Its files have no names, so they go with the process however that ends.
    pub fn index(&mut self, base: State) -> Result<IndexedAnnals, Problem> {
        let mut indexer = Indexer::temporary();
        indexer.begin_with(&base).map_err(Problem::Index)?;
        drop(base);
        self.each(|item| match item {
            Item::Audit(logged) => indexer.keep([logged]),
            Item::Record(record, _) => indexer.append(record.events(), ()),
        })?;
        indexer.append([], ()).map_err(Problem::Index)?;
        Ok(indexer.annals())
    }

    /// The state at a point, or at the end, for the cost of decoding.
    pub fn replay(&mut self, mut state: State, point: Option<Point>) -> Result<State, Problem> {
        let lies_beyond = |stamp: Stamp| match point {
            None => false,
            Some(Point::Index(index)) => stamp.index > index,
            Some(Point::Time(time)) => stamp.time > time,
        };
        let mut first_beyond = Some(self.bounds.base).filter(|base| lies_beyond(*base)).map(|base| base.index);
        let mut meet = |logged: &Logged| {
            if first_beyond.is_none() && lies_beyond(logged.into()) {
                first_beyond = Some(logged.index);
            }
            first_beyond.is_none()
        };
        self.each(|item| {
            match item {
                Item::Audit(logged) => _ = meet(logged),
                Item::Record(record, _) => {
                    state.evolve_all(&record.events().filter(|logged| meet(logged)).collect::<Vec<_>>());
                    if record.position.serial % SETTLE_EVERY == 0 {
                        state.take_changes();
                    }
                }
            }
            Ok(())
        })?;
        if let Some(point) = point {
            let index = match (point, first_beyond) {
                (Point::Index(index), _) => index,
                (Point::Time(_), Some(first)) => Index(first.0.saturating_sub(1)),
                (Point::Time(_), None) => state.index(),
            };
            point.check(index, self.bounds).map_err(Problem::Question)?;
        }
        Ok(state)
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        (self.watcher)(Progress::Ended);
    }
}

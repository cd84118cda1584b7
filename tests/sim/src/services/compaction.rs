//! Runs the real compaction a step at a time, so that gc can die or stall before any of them.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    future::poll_fn,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker},
};

use anyhow::{Result, ensure};
use drayman_archive::{Segment, Snapshot};
use drayman_bus::{Cursor, Extent, Kind, Listing, Object, Step};
use drayman_events::{Incarnation, Span, Timestamp, wire::Compacted};
use drayman_gc::{Storage, compact};
use drayman_state::Scope;

use crate::{
    check::Note,
    jetstream::{JetStream, Read, Wanted},
    node::Fuse,
    world::Io,
};

const RETRY_DELAY: Span = Span::from_secs(2);

#[derive(Default)]
pub struct Compactions {
    /// Whichever gc is active compacts, until one has finished.
    pub is_due: bool,
    /// How many more steps are taken before gc dies, or else stalls for that long.
    pub fuse: (Fuse, Option<Span>),
}

#[derive(Default)]
pub struct Compactor {
    run: Option<Pin<Box<dyn Future<Output = Result<Compacted>>>>>,
    now: Rc<Cell<Timestamp>>,
    step_at: Timestamp,
}

impl Compactor {
    pub fn poll(&mut self, io: &mut Io) {
        if !(self.run.is_some() || io.world.compactions.is_due) || !io.is_connected() || !io.is_due(self.step_at) {
            return;
        }
        let run = self.run.get_or_insert_with(|| {
            io.world.tell(format_args!("{} compacts", io.addr));
            let remote = Remote { jetstream: io.world.jetstream.clone(), now: self.now.clone() };
            let (extent, retention) = (remote.jetstream.borrow().extent, io.world.settings.history.retention);
            let wall = io.wall();
            Box::pin(async move { compact(&remote, extent, retention, wall).await })
        });
        let (fuse, stall) = &mut io.world.compactions.fuse;
        if fuse.burns_out() {
            (io.exits, io.stalls) = (stall.is_none(), *stall);
            io.note(Note::Reached("Compaction cut short"));
            return io.wake_at(io.now());
        }
        self.now.set(io.now());
        let mut pause = io.world.net.delay(io.addr, io.world.now, &mut io.world.dice);
        if let Poll::Ready(outcome) = run.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            io.world.tell(format_args!("{} has compacted: {outcome:?}", io.addr));
            io.world.compactions.is_due &= outcome.is_err();
            (self.run, pause) = (None, RETRY_DELAY);
        }
        io.note(Note::Archived);
        self.step_at = io.now() + pause;
        io.wake_at(self.step_at);
    }
}

struct Remote {
    jetstream: Rc<RefCell<JetStream>>,
    now: Rc<Cell<Timestamp>>,
}

impl Remote {
    /// Ends the step, and begins the next with the request.
    async fn ask<T>(&self, request: impl FnOnce(&mut JetStream) -> Result<T>) -> Result<T> {
        let mut has_waited = false;
        poll_fn(|_| if std::mem::replace(&mut has_waited, true) { Poll::Ready(()) } else { Poll::Pending }).await;
        request(&mut self.jetstream.borrow_mut())
    }
}

impl Storage for Remote {
    type Reader = (Cursor, VecDeque<Step>);

    async fn list(&self, log: Incarnation) -> Result<Listing> {
        self.ask(|jetstream| Ok(jetstream.list(log))).await
    }

    async fn newest_snapshot(&self, listing: &Listing) -> Result<Option<Snapshot>> {
        let Some(newest) = listing.newest_snapshot() else { return Ok(None) };
        self.snapshot(newest).await.map(Some)
    }

    async fn snapshot(&self, object: &Object) -> Result<Snapshot> {
        self.ask(|jetstream| Ok(Snapshot::decode(jetstream.get(object)?, Scope::Everything)?)).await
    }

    async fn segment(&self, object: &Object) -> Result<Segment> {
        self.ask(|jetstream| Ok(Segment::decode(jetstream.get(object)?)?)).await
    }

    async fn bytes(&self, object: &Object) -> Result<Vec<u8>> {
        self.ask(|jetstream| Ok(jetstream.get(object)?.to_vec())).await
    }

    async fn put(&self, log: Incarnation, kind: Kind, bytes: Vec<u8>, sequence: u64) -> Result<()> {
        let put = |jetstream: &mut JetStream| {
            ensure!(jetstream.full_until <= self.now.get(), "the disk is full");
            jetstream.put((log, kind, sequence), bytes, self.now.get())
        };
        self.ask(put).await
    }

    async fn trim(&self, cursor: Cursor) -> Result<()> {
        self.ask(|jetstream| jetstream.trim(cursor)).await
    }

    async fn sweep(&self, extent: Extent) -> Result<()> {
        let listing = self.list(extent.incarnation.expect("there is always a log")).await?;
        for object in listing.spare() {
            let delete = |jetstream: &mut JetStream| {
                jetstream.delete(object);
                Ok(())
            };
            self.ask(delete).await?;
        }
        Ok(())
    }

    fn read_after(&self, cursor: Cursor) -> Self::Reader {
        (cursor, VecDeque::new())
    }

    async fn step(&self, (cursor, steps): &mut Self::Reader) -> Result<Step> {
        if steps.is_empty() {
            let read = |it: &mut JetStream| it.read(Some(*cursor), Wanted::History, it.extent.last_sequence);
            let (reads, end) = self.ask(read).await?;
            steps.extend(reads.into_iter().map(|read| match read {
                Read::Record(stored, at) => Step::Record(stored.record.clone(), at, stored.message.clone().into()),
                Read::Snapshot(state, cursor) => Step::Snapshot { state, audit: Vec::new(), cursor },
            }));
            steps.push_back(Step::CaughtUp(end));
            *cursor = end;
        }
        Ok(steps.pop_front().expect("every read ends with its catching up"))
    }

    async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        Ok(work())
    }
}

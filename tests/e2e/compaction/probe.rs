//! Reads a cluster's history from NATS, and remembers all of it, so that it knows what compaction must have kept.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_nats::jetstream;
use drayman_bus::{Archive, Bus, Cursor, Extent, Listing, LogReader, LogStream, Step};
use drayman_events::{
    Index, Logged, Span,
    record::Record,
    subjects,
    wire::{self, CompactNow, Compacted},
};
use drayman_harness::{Sandbox, wait_for, wait_until};
use drayman_state::{Scope, State};
use tokio::runtime::{Builder, Runtime};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Probe {
    pub bus: Bus,
    /// Every record there has ever been.
    seen: Arc<Mutex<Vec<Record>>>,
    runtime: Runtime,
}

/// What a reader was given until it had caught up.
pub struct Reading {
    pub state: State,
    pub base: Index,
    pub audit: Vec<Logged>,
    pub events: Vec<Logged>,
    pub cursor: Cursor,
}

impl Probe {
    pub fn connect(sandbox: &Sandbox) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let bus = runtime.block_on(Bus::connect(&sandbox.nats_url(), "probe", None)).unwrap();
        let seen = Arc::<Mutex<Vec<Record>>>::default();
        let (records, reading) = (seen.clone(), bus.clone());
        runtime.spawn(async move {
            let mut reader = LogReader::retained(&reading, None);
            while let Ok(step) = reader.step().await {
                match step {
                    Step::Record(record, ..) => records.lock().unwrap().push(record),
                    Step::CaughtUp(_) => {}
                    Step::Snapshot { .. } => panic!("records expired before the probe had read them"),
                }
            }
        });
        Self { bus, seen, runtime }
    }

    pub fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await }).expect("an answer in time")
    }

    pub fn extent(&self) -> Extent {
        self.run(async { LogStream::new(&self.bus).extent().await }).unwrap().unwrap()
    }

    pub fn listing(&self) -> Listing {
        let incarnation = self.extent().incarnation.unwrap();
        self.run(async { Archive::new(&self.bus).list(incarnation).await }).unwrap()
    }

    pub fn store(&self) -> jetstream::stream::Stream {
        self.run(async { jetstream::new(self.bus.client().clone()).get_stream("OBJ_DRAYMAN").await }).unwrap()
    }

    fn request(retention: Option<Span>) -> Vec<u8> {
        wire::encode(&CompactNow { after: Index::ZERO, retention })
    }

    pub fn try_compact(&self, retention: Option<Span>) -> Result<Compacted, String> {
        let ask =
            || self.run(self.bus.request(subjects::COMPACT_NOW.into(), Self::request(retention).into(), PATIENCE));
        wire::decode(&wait_for("gc to answer", || ask().ok())).unwrap()
    }

    #[track_caller]
    pub fn compact(&self) -> Compacted {
        self.try_compact(None).unwrap()
    }

    #[track_caller]
    pub fn expire_all(&self) -> Compacted {
        self.assert_intact();
        self.try_compact(Some(Span::ZERO)).unwrap()
    }

    /// Asks, and does not wait for the answer.
    pub fn begin_to_expire_all(&self) -> tokio::task::JoinHandle<()> {
        let (bus, request) = (self.bus.clone(), Self::request(Some(Span::ZERO)));
        self.runtime.spawn(async move {
            while bus.request(subjects::COMPACT_NOW.into(), request.clone().into(), PATIENCE).await.is_err() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        })
    }

    pub fn read(&self, start: impl FnOnce(&Bus) -> LogReader) -> Reading {
        self.read_to(Index::ZERO, start)
    }

    /// Goes on until it has caught up at `index` or beyond.
    pub fn read_to(&self, index: Index, start: impl FnOnce(&Bus) -> LogReader) -> Reading {
        self.run(async {
            let mut reader = start(&self.bus);
            let (mut state, mut base, mut audit, mut events) =
                (State::new(Scope::Everything), Index::ZERO, vec![], vec![]);
            loop {
                match reader.step().await.unwrap() {
                    Step::Snapshot { state: loaded, audit: kept, .. } => {
                        (base, state, audit, events) = (loaded.index(), *loaded, kept, Vec::new());
                    }
                    Step::Record(record, ..) => {
                        record.entries.iter().for_each(|entry| state.apply(entry));
                        events.extend(record.events().cloned());
                    }
                    Step::CaughtUp(cursor) if cursor.position.index < index => {}
                    Step::CaughtUp(cursor) => return Reading { state, base, audit, events, cursor },
                }
            }
        })
    }

    pub fn retained(&self) -> Reading {
        self.read(|bus| LogReader::retained(bus, None))
    }

    /// The state and the events that there would be without compaction.
    fn uncompacted(&self, until: Cursor) -> (State, Vec<Logged>) {
        let count = until.position.serial as usize;
        wait_until("the probe to catch up", || self.seen.lock().unwrap().len() >= count);
        let (records, mut state) = (self.seen.lock().unwrap()[..count].to_vec(), State::new(Scope::Everything));
        records.iter().flat_map(|record| &record.entries).for_each(|entry| state.apply(entry));
        (state, records.iter().flat_map(Record::events).cloned().collect())
    }

    /// Both ways to the present give the true state, and every event is there unless it has expired and is no audit's.
    #[track_caller]
    pub fn assert_intact(&self) -> Reading {
        let quick = self.read(|bus| LogReader::start(bus, None));
        assert!(quick.state.entities().eq(self.uncompacted(quick.cursor).0.entities()));

        let retained = self.retained();
        let (state, events) = self.uncompacted(retained.cursor);
        assert!(retained.state.entities().eq(state.entities()));
        let (expired, kept) = events.split_at(retained.base.0 as usize);
        assert_eq!(retained.events, kept);
        assert!(retained.audit.iter().eq(expired.iter().filter(|logged| logged.event.is_audit())));
        retained
    }

    /// The store holds these many objects, and not a chunk or a marker besides.
    #[track_caller]
    pub fn assert_no_litter(&self, objects: u64) {
        assert_eq!(self.listing().spare(), Vec::<&drayman_bus::Object>::new());
        assert_eq!(self.store().cached_info().state.subjects_count, 2 * objects);
    }
}

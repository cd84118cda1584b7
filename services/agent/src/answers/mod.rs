//! Answers questions about logs, files and usage, and takes requests to tidy up, or to restart, signal or enter a task.

mod files;
mod interventions;
mod logs;
mod sessions;
mod stats;
mod wakeups;

use std::{io, sync::Arc, time::Duration};

use async_nats::Subscriber;
use drayman_bus::Bus;
use drayman_events::{
    AllocId, TaskName,
    wire::{self, LogChunk, LogCursor, LogStream, NodeError, NodeRequest},
};
use drayman_state::Node;
use futures_util::StreamExt;
use tokio::{
    sync::{Semaphore, watch},
    time::Instant,
};

use self::{sessions::Sessions, wakeups::Wakeups};
use crate::{
    core::{Core, Files},
    driver::Drivers,
    evictor::{self, LatestReadings},
    housekeeping::Housekeeper,
    layout::{self, DataDir, LogFiles},
    prepare::Departures,
    runner::SharedCore,
};

const MAX_OPEN_QUESTIONS: usize = 1024;
const MAX_CHUNK_BYTES: u64 = 256 * 1024;
const MAX_WAIT: Duration = Duration::from_secs(60);
/// A caller may hear of an allocation a moment before its node does.
const SLICE_LATENESS: Duration = Duration::from_millis(500);
/// Between looks at what cannot be watched, as when it does not exist yet.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Answerer {
    core: watch::Receiver<Core>,
    node: Arc<Node>,
    core_mhz: u64,
    data: DataDir,
    drivers: Drivers,
    housekeeper: Arc<Housekeeper>,
    readings: watch::Receiver<LatestReadings>,
    wakeups: Wakeups,
    departures: Arc<Departures>,
    shared: SharedCore,
    sessions: Sessions,
    /// Questions must leave threads for the store and for starting tasks.
    threads: Semaphore,
}

impl Answerer {
    pub fn new(core: watch::Receiver<Core>, node: Arc<Node>, core_mhz: u64, evictor: &evictor::Link) -> Self {
        Self {
            core,
            node,
            core_mhz,
            data: evictor.data.clone(),
            drivers: evictor.drivers.clone(),
            housekeeper: evictor.housekeeper.clone(),
            readings: evictor.readings.subscribe(),
            wakeups: Wakeups::default(),
            departures: Departures::new(evictor.core.clone(), evictor.data.clone()).into(),
            shared: evictor.core.clone(),
            sessions: Sessions::default(),
            threads: Semaphore::new(4),
        }
    }

    pub async fn serve(self, bus: Bus, mut questions: Subscriber) {
        let (answerer, seats) = (Arc::new(self), Arc::new(Semaphore::new(MAX_OPEN_QUESTIONS)));
        while let Some(message) = questions.next().await {
            let Some(reply) = Bus::reply_subject(&message) else { continue };
            let (answerer, bus, seat) = (answerer.clone(), bus.clone(), seats.clone().try_acquire_owned());
            tokio::spawn(async move {
                let answer = match (&seat, wire::decode(&message.payload)) {
                    (Ok(_), Ok(request)) => answerer.answer(request).await,
                    (Err(_), _) => refusal(NodeError::Failed("the agent has too many open questions".to_owned())),
                    (_, Err(error)) => {
                        refusal(NodeError::Invalid(format!("the agent cannot read the question: {error}")))
                    }
                };
                bus.publish(reply, answer).await;
            });
        }
    }

    async fn answer(&self, request: NodeRequest) -> Vec<u8> {
        match request {
            NodeRequest::ReadLog { alloc, task, stream, from, wait } => {
                wire::encode(&self.read_log(alloc, task, stream, from, MAX_WAIT.min(wait.into())).await)
            }
            NodeRequest::ReadDisk { alloc, claim, offset } => {
                wire::encode(&Ok::<_, NodeError>(self.departures.read(alloc, claim, offset).await))
            }
            NodeRequest::Restart { alloc, tasks, skip_shutdown_delay } => {
                wire::encode(&self.restart(alloc, &tasks, skip_shutdown_delay))
            }
            NodeRequest::Signal { alloc, task, signal } => wire::encode(&self.signal(alloc, task, signal)),
            NodeRequest::Exec { alloc, session, step } => self.exec(alloc, session, step).await.unwrap_or_else(refusal),
            NodeRequest::HostStats => wire::encode(&self.host_stats().await),
            NodeRequest::AllocStats { alloc } => wire::encode(&self.alloc_stats(alloc).await),
            NodeRequest::Tidy { alloc } => wire::encode(&self.housekeeper.tidy(alloc).await),
            NodeRequest::StatFile { alloc, path } => wire::encode(&self.stat_file(alloc, &path).await),
            NodeRequest::ListFiles { alloc, path, after } => wire::encode(&self.list_files(alloc, &path, after).await),
            NodeRequest::ReadFile { alloc, path, from, most, wait } => {
                wire::encode(&self.read_file(alloc, &path, from, most, MAX_WAIT.min(wait.into())).await)
            }
        }
    }

    async fn read_log(
        &self,
        alloc: AllocId,
        task: TaskName,
        stream: LogStream,
        mut from: LogCursor,
        wait: Duration,
    ) -> Result<LogChunk, NodeError> {
        let deadline = Instant::now() + wait;
        self.find_task(alloc, &task, wait).await?;
        let (mut core, mut wakeup) = (self.core.clone(), None);
        loop {
            // Before reading, so that a task that has ended has also written all that it will.
            let live = core.borrow_and_update().is_live(alloc, &task);
            let (directory, name) = (self.data.alloc(alloc), task.clone());
            let (files, mut chunk) = self
                .off_thread(move || match LogFiles::open(&directory, &name, stream) {
                    Ok(files) => logs::read(&files, from).map(|chunk| (Some(files), chunk)),
                    Err(error) if error.kind() == io::ErrorKind::NotFound => Ok((None, logs::nothing(from))),
                    Err(error) => Err(error),
                })
                .await?;
            chunk.finished = chunk.at_end && !live;
            if !chunk.data.is_empty() || chunk.finished || Instant::now() >= deadline {
                return Ok(chunk);
            }
            from = LogCursor::At { file: chunk.file, offset: chunk.offset };
            match &wakeup {
                None => {
                    // Reads again before it sleeps, since a write may have come just before the watch began.
                    wakeup = files.and_then(|files| self.wakeups.watch(files.directory(), files.prefix()).ok());
                    if wakeup.is_none() {
                        tokio::time::sleep(POLL_INTERVAL.min(wait)).await;
                    }
                }
                Some(wakeup) => tokio::select! {
                    () = wakeup.written() => {}
                    _ = core.wait_for(|core| !core.is_live(alloc, &task)) => {}
                    () = tokio::time::sleep_until(deadline) => {}
                },
            }
        }
    }

    async fn find_task(&self, alloc: AllocId, task: &str, wait: Duration) -> Result<(), NodeError> {
        let missing = |what: String| Err(NodeError::NotFound(what));
        let no_task = || missing(format!("allocation {} has no task {task:?}", alloc.short()));
        if self.core.borrow().files(alloc).is_some_and(|files| files != Files::Kept) {
            return missing(format!("the logs of allocation {} were cleaned up", alloc.short()));
        }
        let directory = self.data.alloc(alloc);
        if !directory.exists() {
            let mut core = self.core.clone();
            let arrival = core.wait_for(|core| core.assignment(alloc).is_some());
            _ = tokio::time::timeout(wait.max(SLICE_LATENESS), arrival).await;
        }
        match self.core.borrow().assignment(alloc).map(|assignment| assignment.group.task(task)) {
            Some(Some(spec)) if spec.logs.disabled => missing(format!("the logs of task {task:?} are disabled")),
            Some(Some(_)) => Ok(()),
            Some(None) => no_task(),
            None if !directory.exists() => missing(format!("this node has no logs of allocation {}", alloc.short())),
            None if layout::is_file_name(task) && task != "alloc" && directory.join(task).exists() => Ok(()),
            None => no_task(),
        }
    }

    async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T, NodeError> {
        let _turn = self.threads.acquire().await;
        crate::blocking(work).await.map_err(|error| NodeError::Failed(format!("the agent cannot read that: {error}")))
    }
}

/// An error is encoded the same whatever the answer would have been.
fn refusal(error: NodeError) -> Vec<u8> {
    wire::encode(&Err::<(), _>(error))
}

//! Keeps a node's slice current from the relay's feed, and fetches it whole after any gap.
//!
//! A gap that is only suspected is put to the relay first. If it is merely slow, or a whole fleet has reconnected, whole
//! slices would swamp it.

use std::{pin::pin, time::Duration};

use anyhow::bail;
use async_nats::Subscriber;
use drayman_events::{
    Index, NodeId,
    codec::DecodeError,
    event::FORMAT_LEVEL,
    subjects::{self, FromNode},
    wire::{self, SliceHead, SyncReply, SyncRequest},
};
use drayman_state::slice::{Feed, Gap, Slice};
use futures_util::{
    FutureExt, StreamExt,
    future::{Fuse, FusedFuture},
};
use tokio::{sync::watch, time::Instant};
use tracing::{debug, warn};

use crate::{Bus, Owned};

const PATIENCE: Duration = Duration::from_secs(2);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(500);
/// A heartbeat's answer may overtake the feed by a little.
const FEED_LATENESS: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct SliceFollower {
    slice: watch::Receiver<Option<Slice>>,
    heard: watch::Sender<Option<SliceHead>>,
    outdated: watch::Receiver<Option<u32>>,
    _task: Owned,
}

/// All of a slice that a build of any age can read.
#[derive(serde::Deserialize)]
struct Heading {
    format_level: u32,
}

impl SliceFollower {
    pub async fn start(bus: &Bus, node: NodeId) -> anyhow::Result<Self> {
        let (publish, slice) = watch::channel(None);
        let (heard, hear) = watch::channel(None);
        let task =
            Task { bus: bus.clone(), node, feed: bus.subscribe(subjects::feed(node)).await?, slice: publish, hear };
        let (give_up, outdated) = watch::channel(None);
        let task = async move { _ = give_up.send(Some(task.run().await)) };
        Ok(Self { slice, heard, outdated, _task: Owned::spawn(task) })
    }

    /// Returns if the log turns out to be at a format level that this build does not know. No slice follows.
    pub fn outdated(&self) -> impl Future<Output = DecodeError> + use<> {
        let mut outdated = self.outdated.clone();
        async move {
            let level = outdated.wait_for(Option::is_some).await.ok().and_then(|level| *level);
            let Some(level) = level else { return std::future::pending().await };
            DecodeError::UnknownLevel(level)
        }
    }

    /// `None` until the relay has been reached once.
    pub fn watch(&self) -> watch::Receiver<Option<Slice>> {
        self.slice.clone()
    }

    /// Passes on where a heartbeat's answer says the head is.
    pub fn compare(&self, head: SliceHead) {
        self.heard.send_replace(Some(head));
    }
}

struct Task {
    bus: Bus,
    node: NodeId,
    feed: Subscriber,
    slice: watch::Sender<Option<Slice>>,
    hear: watch::Receiver<Option<SliceHead>>,
}

impl Task {
    /// Ends only on a format level that is too high, which it gives.
    async fn run(mut self) -> u32 {
        let mut failures = 0u32;
        loop {
            self.bus.wait_until_connected().await;
            let connection = self.bus.connection();
            // What has come so far is older than the slice will be, and would pile up while the relay does not answer.
            while let Some(Some(_)) = self.feed.next().now_or_never() {}
            match self.fetch().await {
                Ok(Err(Heading { format_level })) => return format_level,
                Ok(Ok(slice)) => {
                    metrics::counter!("drayman_slice_fetches_total").increment(1);
                    failures = 0;
                    self.slice.send_replace(Some(slice));
                    let Gap = self.follow(connection).await;
                }
                Err(error) if failures == 20 => warn!("still cannot fetch this node's work from the relay: {error:#}"),
                Err(error) => debug!("cannot fetch the slice: {error:#}"),
            }
            tokio::time::sleep(MAX_RETRY_DELAY.min(Duration::from_millis(5) * failures)).await;
            failures = failures.saturating_add(1);
        }
    }

    async fn fetch(&self) -> anyhow::Result<Result<Slice, Heading>> {
        let (mut request, mut whole) = (SyncRequest::Begin, Vec::new());
        loop {
            let reply =
                self.bus.request(FromNode::Sync.subject(self.node), wire::encode(&request).into(), PATIENCE).await?;
            let SyncReply::Chunk { head, bytes, last } = wire::decode(&reply)? else { bail!("the transfer expired") };
            whole.extend(bytes);
            if last {
                let heading: Heading = serde_json::from_slice(&whole)?;
                return Ok(if heading.format_level > FORMAT_LEVEL {
                    Err(heading)
                } else {
                    Ok(serde_json::from_slice(&whole)?)
                });
            }
            request = SyncRequest::Continue { head, offset: whole.len() as u64 };
        }
    }

    async fn follow(&mut self, mut connection: watch::Receiver<bool>) -> Gap {
        let mut expected: Option<(SliceHead, Instant)> = None;
        let mut checking = pin!(Fuse::terminated());
        loop {
            let overdue = async move {
                let Some((head, by)) = expected else { return std::future::pending().await };
                tokio::time::sleep_until(by).await;
                head
            };
            tokio::select! {
                biased;
                Some(message) = self.feed.next() => {
                    if let Err(gap) = self.take(&message.payload) {
                        return gap;
                    }
                    // The relay is only slow.
                    expected = None;
                }
                Ok(()) = connection.changed() => checking.set(self.ask_for_head().fuse()),
                Ok(()) = self.hear.changed(), if expected.is_none() => {
                    let head = *self.hear.borrow_and_update();
                    expected = head.filter(|head| self.lacks(*head)).map(|head| (head, Instant::now() + FEED_LATENESS));
                }
                head = overdue => {
                    if self.lacks(head) && checking.is_terminated() {
                        checking.set(self.ask_for_head().fuse());
                    }
                    expected = None;
                }
                // Without an answer, the next heartbeat raises the doubt again. A new relay repeats every head unasked.
                (asked_at, head) = &mut checking => {
                    let slice = self.slice.borrow();
                    if slice.as_ref().zip(head).is_some_and(|(slice, head)| slice.is_adrift(asked_at, head)) {
                        return Gap;
                    }
                }
            }
        }
    }

    /// Gives our own head too, as it is now.
    fn ask_for_head(&self) -> impl Future<Output = (Index, Option<SliceHead>)> + use<> {
        let (bus, subject) = (self.bus.clone(), FromNode::Sync.subject(self.node));
        let ours = self.slice.borrow().as_ref().map_or(Index::ZERO, |slice| slice.head.index);
        async move {
            let reply = bus.request(subject, wire::encode(&SyncRequest::Head).into(), PATIENCE).await;
            let Ok(Ok(SyncReply::Head(head))) = reply.map(|reply| wire::decode(&reply)) else { return (ours, None) };
            (ours, Some(head))
        }
    }

    fn lacks(&self, head: SliceHead) -> bool {
        self.slice.borrow().as_ref().is_none_or(|slice| slice.lacks(head))
    }

    fn take(&self, message: &[u8]) -> Result<(), Gap> {
        let feed = Feed::decode(message).map_err(|error| {
            warn!("cannot read a message from the relay: {error}");
            Gap
        })?;
        let mut outcome = Err(Gap);
        self.slice.send_if_modified(|slice| {
            outcome = slice.as_mut().map_or(Err(Gap), |slice| slice.follow(feed));
            outcome.as_ref().is_ok_and(|events| !events.is_empty())
        });
        outcome.map(drop)
    }
}

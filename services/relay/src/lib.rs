//! Sends each node its slice of the log on core NATS, mirrors every event as JSON for people, and takes their
//! injections.
//!
//! No feed is acknowledged. Each message names the one before it, so a node sees a gap and asks for its whole
//! slice again.

mod feeds;
mod injection;
mod mirror;
mod transfers;

use std::{convert::Infallible, time::Duration};

use async_nats::Message;
use drayman_bus::{Bus, Context, Interrupted, Seat};
use drayman_events::{
    NodeId, Role,
    subjects::{self, FromNode},
    wire::{self, SyncRequest},
};
use drayman_state::{
    Scope,
    slice::{EncodedVersions, Feed},
};
use futures_util::StreamExt;
use tokio::time::Instant;
use tracing::debug;

pub use self::{feeds::Feeds, transfers::Transfers};
use self::{injection::Injections, mirror::Mirror};

/// The loss of a burst's last message would otherwise show only at the node's next heartbeat.
const HEAD_REPEAT_DELAY: Duration = Duration::from_millis(200);

/// Returns only on an error that waiting cannot mend.
pub async fn run(context: Context) -> anyhow::Result<Infallible> {
    // A counter that first appears at 1 shows no increase.
    for name in ["events", "sync_chunks", "unmirrored"] {
        metrics::counter!(format!("drayman_relay_{name}_total")).increment(0);
    }
    for outcome in ["accepted", "refused"] {
        metrics::counter!("drayman_relay_injections_total", "outcome" => outcome).increment(0);
    }
    drayman_bus::hold(&context, Role::Relay, Scope::Work, async |seat| serve(&context.bus, seat).await).await
}

async fn serve(bus: &Bus, seat: &mut Seat) -> Result<Infallible, Interrupted> {
    let mut requests = bus.subscribe(FromNode::Sync.of_every_node()).await?;
    let mut connection = bus.connection();
    let (mut feeds, mut transfers) = (Feeds::default(), Transfers::default());
    let mirror = Mirror::start(bus);
    let (mut questions, mut injections) = (injection::start(bus).await?, Injections::default());
    let (started, mut repeat_at, mut paused_until) = (Instant::now(), None, None);
    // Nobody was sending while the role was vacant.
    feeds.doubt_all(seat.state());
    send(bus, feeds.take_heads(seat.state(), seat.incarnation())).await;
    loop {
        let incarnation = seat.incarnation();
        tokio::select! {
            followed = seat.follow(|state, logged| {
                feeds.observe(state, logged, incarnation);
                mirror.offer(logged);
                injections.observe(logged);
            }) => followed?,
            Some(request) = requests.next() => {
                send(bus, subjects::sending_node(&request.subject).and_then(|node| feeds.take_news_of(node))).await;
                answer(bus, seat, &mut transfers, &request, started).await;
            }
            Some(question) = questions.recv() => injections.take_question(question),
            Ok(()) = connection.changed() => feeds.doubt_all(seat.state()),
            () = tokio::time::sleep_until(repeat_at.unwrap_or(started)), if repeat_at.is_some() => {
                repeat_at = None;
                send(bus, feeds.take_heads(seat.state(), incarnation)).await;
            }
            () = tokio::time::sleep_until(paused_until.unwrap_or(started)), if feeds.has_news() => {}
        }
        if paused_until.is_none_or(|until| until <= Instant::now()) {
            let news = feeds.take_news();
            paused_until = feeds::pause_after(news.len()).map(|pause| Instant::now() + pause);
            send(bus, news).await;
        }
        injections.answer(seat.state());
        if feeds.has_doubts() {
            repeat_at.get_or_insert_with(|| Instant::now() + HEAD_REPEAT_DELAY);
        }
    }
}

async fn send(bus: &Bus, feeds: impl IntoIterator<Item = (NodeId, Feed)>) {
    let mut versions = EncodedVersions::default();
    for (node, feed) in feeds {
        metrics::counter!("drayman_relay_events_total").increment(feed.items.len() as u64);
        for message in feed.encode_with(&mut versions) {
            bus.publish(subjects::feed(node), message).await;
        }
    }
}

async fn answer(bus: &Bus, seat: &Seat, transfers: &mut Transfers, message: &Message, started: Instant) {
    let (Some(node), Some(reply_to)) = (subjects::sending_node(&message.subject), Bus::reply_subject(message)) else {
        return;
    };
    match wire::decode(&message.payload) {
        Ok(request) => {
            metrics::counter!("drayman_relay_sync_chunks_total").increment((request != SyncRequest::Head).into());
            let reply = transfers.answer(seat.state(), seat.incarnation(), node, request, started.elapsed().into());
            bus.publish(reply_to, wire::encode(&reply)).await;
        }
        Err(error) => debug!(%node, "cannot read a request for a slice: {error}"),
    }
}

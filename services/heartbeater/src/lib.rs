//! Decides which nodes are alive.
//!
//! Heartbeats are core NATS and are never logged; only a change of verdict is. [`Monitor`] is the pure core.

mod monitor;

use std::{convert::Infallible, time::Duration};

use async_nats::Message;
use drayman_bus::{Bus, Context, Interrupted, Seat};
use drayman_events::{
    Role, SessionId, Span,
    subjects::{self, FromNode},
    wire::{self, Heartbeat},
};
use drayman_state::Scope;
use futures_util::{FutureExt, StreamExt, future::Fuse};
use tokio::time::Instant;
use tracing::{debug, info};

pub use self::monitor::{Monitor, Options};

/// A verdict that takes longer to record may be out of date, and is reached afresh.
const VERDICT_PATIENCE: Duration = Duration::from_secs(1);

/// Returns only on an error that waiting cannot mend.
pub async fn run(context: Context, options: Options) -> anyhow::Result<Infallible> {
    drayman_bus::hold(&context, Role::Heartbeater, Scope::Nodes, async |seat| serve(&context.bus, seat, options).await)
        .await
}

async fn serve(bus: &Bus, seat: &mut Seat, options: Options) -> Result<Infallible, Interrupted> {
    let mut heartbeats = bus.subscribe(FromNode::Heartbeat.of_every_node()).await?;
    let mut connection = bus.connection();
    let (started, session) = (Instant::now(), drayman_bus::random_id::<SessionId>());
    let now = || Span::from(started.elapsed());
    let mut monitor = Monitor::new(options, now());
    let (client, actor) = seat.sender();

    let probe = async || {
        let interval = Duration::from(options.probe_interval());
        tokio::time::sleep(interval).await;
        let sent_at = now();
        drayman_bus::is_held(bus, Role::Recorder, interval * 2).await?;
        // It queues behind every heartbeat that came before it.
        bus.publish(subjects::HEARTBEAT_PROBE.to_owned(), wire::encode(&(session, sent_at))).await;
        Ok::<(), drayman_bus::Unanswered>(())
    };
    let record = async |verdicts| tokio::time::timeout(VERDICT_PATIENCE, client.submit_all(&actor, verdicts)).await;
    let mut probing = std::pin::pin!(probe());
    let mut recording = std::pin::pin!(Fuse::terminated());
    let mut busy = false;
    loop {
        tokio::select! {
            followed = seat.follow(|_, _| {}) => followed?,
            Some(message) = heartbeats.next() => match wire::decode::<(SessionId, Span)>(&message.payload) {
                Ok((prober, sent_at)) if prober == session => monitor.probe_returned(seat.state(), sent_at, now()),
                _ => answer(bus, seat, &mut monitor, &message, now()).await,
            },
            probed = &mut probing => {
                if probed.is_err() {
                    monitor.went_deaf(now());
                }
                probing.set(probe());
            }
            Ok(()) = connection.changed() => monitor.went_deaf(now()),
            recorded = &mut recording => {
                busy = false;
                if Result::is_err(&recorded) {
                    monitor.went_deaf(now());
                }
            }
        }
        if !busy && monitor.has_verdicts() {
            let verdicts = monitor.take_verdicts(seat.state());
            verdicts.iter().for_each(|verdict| info!(?verdict, "recording a verdict"));
            metrics::counter!("drayman_heartbeater_verdicts_total").increment(verdicts.len() as u64);
            recording.set(record(verdicts).fuse());
            busy = true;
        }
    }
}

async fn answer(bus: &Bus, seat: &Seat, monitor: &mut Monitor, message: &Message, now: Span) {
    let (Some(node), Some(reply_to)) = (subjects::sending_node(&message.subject), Bus::reply_subject(message)) else {
        return;
    };
    match wire::decode::<Heartbeat>(&message.payload) {
        Ok(_) => {
            metrics::counter!("drayman_heartbeats_total").increment(1);
            bus.publish(reply_to, wire::encode(&monitor.heard(seat.state(), seat.incarnation(), node, now))).await;
        }
        Err(error) => debug!(%node, "cannot read a heartbeat: {error}"),
    }
}

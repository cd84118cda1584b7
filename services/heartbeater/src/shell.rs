//! Feeds the cores from the bus, the clocks and the discovery source, and records what they decide.

use std::{convert::Infallible, pin::pin, time::Duration};

use async_nats::Message;
use drayman_bus::{Bus, Interrupted, Seat};
use drayman_config::Server;
use drayman_events::{
    Event, Logged, Role, SessionId, Span,
    subjects::{self, FromNode},
    wire::{self, Heartbeat},
};
use futures_util::{FutureExt, StreamExt, future::Fuse};
use metrics::counter;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, error, info, warn};

use crate::{
    Discoverer, FetchError, Listing, Monitor, Options, gauges::Gauges, revocations::Revocations, source::Fetcher,
};

/// A command that takes longer to record may be out of date, and is decided afresh.
const PATIENCE: Duration = Duration::from_secs(1);

pub async fn serve(bus: &Bus, seat: &mut Seat, settings: &Server) -> Result<Infallible, Interrupted> {
    let mut heartbeats = bus.subscribe(FromNode::Heartbeat.of_every_node()).await?;
    let mut connection = bus.connection();
    let (started, session) = (Instant::now(), drayman_bus::random_id::<SessionId>());
    let now = || Span::from(started.elapsed());
    let options = Options::from(settings);
    let (mut monitor, mut discoverer) = (Monitor::new(options, now()), Discoverer::new(settings.discovery.clone()));
    let mut gauges = Gauges::default();
    let (client, actor) = seat.sender();

    let probe = async || {
        let interval = Duration::from(options.probe_interval());
        sleep(interval).await;
        let sent_at = now();
        drayman_bus::is_held(bus, Role::Recorder, interval * 2).await?;
        // It queues behind every heartbeat that came before it.
        bus.publish(subjects::HEARTBEAT_PROBE.to_owned(), wire::encode(&(session, sent_at))).await;
        Ok::<(), drayman_bus::Unanswered>(())
    };
    let fetch = async |mut fetcher: Fetcher, pause_first: bool| {
        let Some(discovery) = &settings.discovery else { return std::future::pending().await };
        if pause_first {
            sleep(discovery.interval.into()).await;
        }
        (now(), fetcher.fetch(discovery).await, fetcher)
    };
    let record = async |commands| timeout(PATIENCE, client.submit_all(&actor, commands)).await;
    let (mut probing, mut fetching) = (pin!(probe()), pin!(fetch(Fetcher::default(), false)));
    let (mut recording_verdicts, mut recording_roster) = (pin!(Fuse::terminated()), pin!(Fuse::terminated()));
    let mut revocations = Revocations::default();
    let mut enforcing = pin!(revocations.enforce(bus));
    loop {
        revocations.refresh(seat.state());
        let verdicts = monitor.take_verdicts(seat.state(), now(), drayman_bus::now());
        if !verdicts.is_empty() {
            verdicts.iter().for_each(|verdict| info!(?verdict, "recording a verdict"));
            counter!("drayman_heartbeater_verdicts_total").increment(verdicts.len() as u64);
            recording_verdicts.set(record(verdicts).fuse());
        }
        if let Some(command) = discoverer.take_command(seat.state(), now()) {
            recording_roster.set(record(vec![command]).fuse());
        }
        tokio::select! {
            followed = seat.follow(|_, logged| remark_on(logged)) => followed?,
            Some(message) = heartbeats.next() => match wire::decode::<(SessionId, Span)>(&message.payload) {
                Ok((prober, sent_at)) if prober == session => monitor.probe_returned(sent_at, now()),
                _ => answer(bus, seat, &mut monitor, &message, now()).await,
            },
            probed = &mut probing => {
                if probed.is_err() {
                    monitor.went_deaf(now());
                }
                gauges.refresh(seat.state());
                probing.set(probe());
            }
            Err(error) = &mut enforcing => return Err(error.into()),
            Ok(()) = connection.changed() => monitor.went_deaf(now()),
            (began_at, fetched, fetcher) = &mut fetching => {
                take_result(&mut discoverer, fetched, began_at);
                fetching.set(fetch(fetcher, true));
            }
            recorded = &mut recording_verdicts => match recorded {
                Ok(answers) => monitor.answered(&answers),
                Err(_) => monitor.unanswered(now()),
            },
            recorded = &mut recording_roster => match recorded {
                Ok(answers) => {
                    for refused in answers.iter().filter_map(|answer| answer.refused.as_ref()) {
                        error!("the recorder refuses the discovery source's list: {refused}");
                    }
                    discoverer.answered(&answers);
                }
                Err(_) => discoverer.unanswered(),
            },
        }
    }
}

async fn answer(bus: &Bus, seat: &Seat, monitor: &mut Monitor, message: &Message, now: Span) {
    let (Some(node), Some(reply_to)) = (subjects::sending_node(&message.subject), Bus::reply_subject(message)) else {
        return;
    };
    match wire::decode::<Heartbeat>(&message.payload) {
        Ok(heartbeat) => {
            counter!("drayman_heartbeats_total").increment(1);
            let reply = monitor.heard(seat.state(), seat.incarnation(), node, heartbeat, now);
            bus.publish(reply_to, wire::encode(&reply)).await;
        }
        Err(error) => debug!(%node, "cannot read a heartbeat: {error}"),
    }
}

fn take_result(discoverer: &mut Discoverer, fetched: Result<Listing, FetchError>, began_at: Span) {
    counter!("drayman_discovery_fetches_total").increment(1);
    match fetched {
        Ok(listing) => {
            if discoverer.fetched(listing, began_at) {
                info!("the discovery source works again");
            }
        }
        Err(error) => {
            counter!("drayman_discovery_failures_total", "kind" => error.kind.name()).increment(1);
            if discoverer.fetch_failed(error.kind) {
                warn!("discovery failed, so membership stays as it is: {error}");
            }
        }
    }
}

fn remark_on(logged: &Logged) {
    match &logged.event {
        Event::BrakeEngaged(brake) => {
            warn!("{} of {} nodes fell silent together, so none is marked down for now", brake.silent, brake.nodes);
        }
        Event::DiscoveryHeld(held) => warn!(
            "the discovery source's list would drop {} of {} members, so it is held until an operator accepts it",
            held.would_leave, held.members
        ),
        _ => {}
    }
}

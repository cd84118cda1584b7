//! What the agent tells the cluster: that its node exists, that it is alive, and what happened.

use std::{convert::Infallible, time::Duration};

use anyhow::bail;
use drayman_bus::{Bus, CommandClient, Condition, Health, SliceFollower};
use drayman_events::{
    Actor, Command, Document, NodeId, Sender, codec,
    subjects::FromNode,
    wire::{self, Heartbeat, HeartbeatReply, MAX_REQUEST_COMMANDS, Request, TARGET_MESSAGE_BYTES},
};
use drayman_state::Node;
use tokio::{
    sync::{Notify, mpsc, watch},
    time::Instant,
};
use tracing::{debug, info, warn};

const FIRST_INTERVAL: Duration = Duration::from_secs(1);
const MIN_INTERVAL: Duration = Duration::from_millis(10);

/// Ends only if the cluster refuses the node.
pub async fn stay_present(
    bus: &Bus,
    node: &Node,
    slice: &SliceFollower,
    health: &Health,
) -> anyhow::Result<Infallible> {
    let (unknown, told_unknown) = watch::channel(());
    let registered = Notify::new();
    tokio::select! {
        refusal = keep_registered(bus, node, slice, health, told_unknown, &registered) => refusal,
        never = heartbeat(bus, node.id, slice, &unknown, &registered) => match never {},
    }
}

async fn keep_registered(
    bus: &Bus,
    node: &Node,
    slice: &SliceFollower,
    health: &Health,
    mut told_unknown: watch::Receiver<()>,
    registered: &Notify,
) -> anyhow::Result<Infallible> {
    let client = CommandClient::start(bus, Some(node.id));
    loop {
        let command = Command::RegisterNode { profile: Document(node.profile.clone()) };
        if let Some(refused) = client.submit(Actor::Node(node.id), command).await.refused {
            bail!("the cluster refuses this node: {refused}");
        }
        info!(node = %node.id, name = node.profile.name, "registered");
        registered.notify_one();
        told_unknown.mark_unchanged();
        slice.watch().wait_for(Option::is_some).await?;
        health.set(Condition::Active);
        told_unknown.changed().await?;
    }
}

async fn heartbeat(
    bus: &Bus,
    node: NodeId,
    slice: &SliceFollower,
    unknown: &watch::Sender<()>,
    registered: &Notify,
) -> Infallible {
    let payload = bytes::Bytes::from(wire::encode(&Heartbeat { session: drayman_bus::random_id() }));
    let mut interval = FIRST_INTERVAL;
    loop {
        bus.wait_until_connected().await;
        let (mut connection, sent) = (bus.connection(), Instant::now());
        let reply = bus.request(FromNode::Heartbeat.subject(node), payload.clone(), interval).await;
        let next = match reply.map(|reply| wire::decode::<HeartbeatReply>(&reply)) {
            Ok(Ok(reply)) => {
                interval = (Duration::from(reply.ttl) / 3).max(MIN_INTERVAL);
                match reply.head {
                    Some(head) => slice.compare(head),
                    None => unknown.send_replace(()),
                }
                interval
            }
            unanswered => {
                debug!(?unanswered, "a heartbeat got no answer");
                metrics::counter!("drayman_agent_missed_heartbeats_total").increment(1);
                interval.min(FIRST_INTERVAL)
            }
        };
        tokio::select! {
            () = tokio::time::sleep_until(sent + next) => {}
            Ok(()) = connection.changed() => {}
            () = registered.notified() => {}
        }
    }
}

/// Sends the stored reports in order, and tells the number of the last one answered.
pub async fn send_reports(
    bus: Bus,
    node: NodeId,
    mut outbox: mpsc::UnboundedReceiver<(u64, Command)>,
    acknowledged: watch::Sender<u64>,
) {
    let mut left_over = None;
    loop {
        let first = if left_over.is_some() { left_over.take() } else { outbox.recv().await };
        let Some((first_number, first)) = first else { return };
        let mut bytes = codec::encoded_len(&first);
        let mut commands = vec![(Actor::Node(node), first)];
        while let Ok((number, report)) = outbox.try_recv() {
            bytes += codec::encoded_len(&report);
            if bytes > TARGET_MESSAGE_BYTES || commands.len() == MAX_REQUEST_COMMANDS {
                left_over = Some((number, report));
                break;
            }
            commands.push((Actor::Node(node), report));
        }
        let request = Request { sender: Sender::Outbox(node), first_number, commands };
        let answers = drayman_bus::deliver(&bus, Some(node), &request).await;
        for (answer, (_, report)) in answers.iter().zip(&request.commands) {
            if let Some(refused) = &answer.refused {
                metrics::counter!("drayman_agent_refused_reports_total").increment(1);
                warn!(?report, "dropping a report that the cluster refuses: {refused}");
            }
        }
        acknowledged.send_replace(first_number + answers.len() as u64 - 1);
    }
}

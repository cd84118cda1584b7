//! Carries what the core tells the cluster, and brings back the answers.

use std::{sync::Arc, time::Duration};

use drayman_bus::{Bus, SliceFollower};
use drayman_events::{
    Actor, Command, NodeId, Sender, Span, codec,
    subjects::FromNode,
    wire::{self, Answer, HeartbeatReply, MAX_REQUEST_COMMANDS, Request, TARGET_MESSAGE_BYTES},
};
use tokio::{
    sync::{Notify, mpsc, watch},
    time::Instant,
};
use tracing::{debug, warn};

use crate::{
    core::Core,
    runner::{Inbox, Input},
};

const FIRST_INTERVAL: Duration = Duration::from_secs(1);
const MIN_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Uplink {
    pub bus: Bus,
    pub node: NodeId,
    pub ping_interval: Span,
    /// No command is sent on a connection until it has been checked for a twin.
    pub alone: watch::Receiver<bool>,
    pub inbox: Inbox,
}

impl Uplink {
    /// It has its own timer, so that a slow disk never holds it up.
    pub async fn heartbeat(mut self, core: watch::Receiver<Core>, slice: SliceFollower, now: Arc<Notify>) {
        // Only the first waits: after a reconnection, the node's grace may be running out.
        _ = self.alone.wait_for(|alone| *alone).await;
        let (mut interval, mut has_warned) = (FIRST_INTERVAL, false);
        loop {
            if !self.bus.is_connected() {
                _ = self.inbox.send(Input::Heard(None));
                self.bus.wait_until_connected().await;
            }
            let (mut connection, sent) = (self.bus.connection(), Instant::now());
            let payload = wire::encode(&core.borrow().heartbeat());
            let reply = self.bus.request(FromNode::Heartbeat.subject(self.node), payload.into(), interval).await;
            let (reply, next) = match reply.map(|reply| wire::decode::<HeartbeatReply>(&reply)) {
                Ok(Ok(reply)) => {
                    interval = (Duration::from(reply.ttl) / 3).max(MIN_INTERVAL);
                    let (needed, allowed) = (self.ping_interval.times(4), reply.ttl + reply.grace);
                    if needed > allowed && !std::mem::replace(&mut has_warned, true) {
                        warn!(
                            "this node is down after {allowed} of silence, and may need {needed} to leave a NATS server \
                             that hangs; lower client.ping_interval, or raise server.heartbeat_grace"
                        );
                    }
                    reply.head.into_iter().for_each(|head| slice.compare(head));
                    (Some(reply), interval)
                }
                unanswered => {
                    debug!(?unanswered, "a heartbeat got no answer");
                    metrics::counter!("drayman_agent_missed_heartbeats_total").increment(1);
                    (None, interval.min(FIRST_INTERVAL))
                }
            };
            _ = self.inbox.send(Input::Heard(reply));
            tokio::select! {
                () = tokio::time::sleep_until(sent + next) => {}
                Ok(()) = connection.changed() => {}
                () = now.notified() => {}
            }
        }
    }

    pub async fn send_requests(mut self, mut requests: mpsc::UnboundedReceiver<Command>) {
        let (sender, mut first_number) = (Sender::Session(drayman_bus::random_id()), 0);
        while let Some(command) = requests.recv().await {
            first_number += 1;
            let request = Request { sender, first_number, commands: vec![(Actor::Node(self.node), command)] };
            let Some(answers) = self.deliver(&request).await else { return };
            answers.into_iter().for_each(|answer| _ = self.inbox.send(Input::Answered(answer)));
        }
    }

    /// Sends the stored reports in order.
    pub async fn send_reports(mut self, mut outbox: mpsc::UnboundedReceiver<(u64, Command)>) {
        let mut left_over = None;
        loop {
            let first = if left_over.is_some() { left_over.take() } else { outbox.recv().await };
            let Some((first_number, first)) = first else { return };
            let (mut last_number, mut bytes) = (first_number, codec::encoded_len(&first));
            let mut commands = vec![(Actor::Node(self.node), first)];
            while let Ok((number, report)) = outbox.try_recv() {
                bytes += codec::encoded_len(&report);
                if bytes > TARGET_MESSAGE_BYTES || commands.len() == MAX_REQUEST_COMMANDS || number != last_number + 1 {
                    left_over = Some((number, report));
                    break;
                }
                last_number = number;
                commands.push((Actor::Node(self.node), report));
            }
            let request = Request { sender: Sender::Outbox(self.node), first_number, commands };
            let Some(answers) = self.deliver(&request).await else { return };
            for (answer, (_, report)) in answers.into_iter().zip(request.commands) {
                if let Some(refused) = answer.refused {
                    metrics::counter!("drayman_agent_refused_reports_total").increment(1);
                    warn!(?report, "dropping a report that the cluster refuses: {refused}");
                    _ = self.inbox.send(Input::ReportRefused(report.into(), refused));
                }
            }
            _ = self.inbox.send(Input::Acknowledged(last_number));
        }
    }

    /// `None` if the agent is exiting.
    async fn deliver(&mut self, request: &Request) -> Option<Vec<Answer>> {
        loop {
            self.alone.wait_for(|alone| *alone).await.ok()?;
            tokio::select! {
                biased;
                changed = self.alone.changed() => changed.ok()?,
                answers = drayman_bus::deliver(&self.bus, Some(self.node), request) => return Some(answers),
            }
        }
    }
}

//! The agent's heartbeat timer.

use drayman_events::{
    Span, Timestamp,
    wire::{Heartbeat, HeartbeatReply},
};

use crate::{
    bus::Asking,
    net::{Body, Message, Subject},
    world::Io,
};

const FIRST_INTERVAL: Span = Span::from_secs(1);

pub struct Heartbeats {
    asking: Asking,
    interval: Span,
    sent_at: Timestamp,
    is_hurried: bool,
}

impl Heartbeats {
    pub fn new() -> Self {
        Self { asking: Asking::default(), interval: FIRST_INTERVAL, sent_at: Timestamp::default(), is_hurried: false }
    }

    /// The next goes as soon as the last is over.
    pub fn hurry(&mut self) {
        self.is_hurried = true;
    }

    /// The outcome, if the message settles a heartbeat.
    pub fn receive(&mut self, message: &Message) -> Option<Option<HeartbeatReply>> {
        let reply = if let Body::HeartbeatReply(reply) = message.body { Some(reply) } else { None };
        self.asking.takes(message).then(|| self.settle(reply))
    }

    pub fn is_missed(&mut self, io: &mut Io) -> bool {
        let timed_out = self.asking.has_timed_out(io);
        if timed_out {
            self.settle(None);
        }
        timed_out || (!io.is_connected() && io.is_due(self.sent_at + self.interval))
    }

    fn settle(&mut self, reply: Option<HeartbeatReply>) -> Option<HeartbeatReply> {
        self.interval = reply.map_or(self.interval, |reply| Span::from_nanos(reply.ttl.as_nanos() / 3));
        let pause = if reply.is_some() { self.interval } else { self.interval.min(FIRST_INTERVAL) };
        self.asking.again_at(self.sent_at + pause);
        reply
    }

    pub fn send(&mut self, heartbeat: Heartbeat, io: &mut Io) {
        let now = io.now();
        if !self.asking.is_open() && std::mem::take(&mut self.is_hurried) {
            self.asking.again_at(now);
        }
        self.asking.poll(io, Subject::Heartbeats, self.interval, || {
            self.sent_at = now;
            Body::Heartbeat(heartbeat)
        });
    }
}

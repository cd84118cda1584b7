//! What `drayman-bus` does for the real shells, with the same time-outs.

mod client;
mod follower;
mod seat;
mod slice;

use drayman_events::{Span, Timestamp};

pub use self::{
    client::{Client, Ticket},
    follower::{Disk, Follower},
    seat::{ASK_INTERVAL_MS, Duty, Holder, Seat, Vacancy},
    slice::SliceFollower,
};
use crate::{
    net::{Body, Message, Subject},
    world::{Call, Io},
};

/// A request that is made again and again.
#[derive(Debug, Default)]
pub struct Asking {
    call: Option<Call>,
    next_at: Timestamp,
    failures: u64,
}

impl Asking {
    /// Sends `body` if it is time to.
    pub fn poll(&mut self, io: &mut Io, subject: Subject, patience: Span, body: impl FnOnce() -> Body) {
        if self.call.is_none() && io.is_connected() && io.is_due(self.next_at) {
            self.call = Some(io.request(subject, body(), patience));
        }
    }

    pub fn is_open(&self) -> bool {
        self.call.is_some()
    }

    pub fn has_timed_out(&mut self, io: &mut Io) -> bool {
        self.call.take_if(|call| io.is_due(call.deadline)).is_some()
    }

    pub fn takes(&mut self, message: &Message) -> bool {
        self.call.take_if(|call| call.is_answered_by(message)).is_some()
    }

    pub fn again_at(&mut self, at: Timestamp) {
        (self.call, self.next_at) = (None, at);
    }

    pub fn back_off(&mut self, io: &Io, most: Span) {
        self.failures += 1;
        self.again_at(io.now() + Span::from_millis(5 * self.failures).min(most));
    }
}

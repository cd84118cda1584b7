//! What the monitor knows of one node.

use drayman_events::{Damper, Index, Rate, Span, Timestamp};
use drayman_state::{Liveness, Node};

#[derive(Debug)]
pub struct Watch {
    /// Its last heartbeat, or its return, or else when it was first seen.
    silent_since: Span,
    was_heard: bool,
    /// The brake has waited for this silence in vain, and does not wait for it again.
    given_up: bool,
    liveness_changed: Index,
    followed_at: Span,
    /// The earliest end of a disconnect window that was seen to open, whatever becomes of the wall clock.
    window_ends: Span,
    returns: Damper,
}

impl Watch {
    pub fn new(node: &Node, now: Span) -> Self {
        Self {
            silent_since: now,
            was_heard: false,
            given_up: false,
            liveness_changed: node.liveness_changed.index,
            followed_at: now,
            window_ends: Span::ZERO,
            returns: Damper::default(),
        }
    }

    pub fn hear(&mut self, now: Span) {
        (self.silent_since, self.was_heard, self.given_up) = (now, true, false);
    }

    pub fn follow(&mut self, node: &Node, now: Span) {
        if std::mem::replace(&mut self.liveness_changed, node.liveness_changed.index) != node.liveness_changed.index {
            match node.liveness {
                Liveness::Ready => (self.silent_since, self.given_up) = (now, false),
                Liveness::Disconnected { until, .. } => {
                    self.window_ends = self.followed_at + until.since(node.liveness_changed.time);
                }
                Liveness::Down { .. } => {}
            }
        }
        self.followed_at = now;
    }

    /// Each return moves work, so a node that keeps going away is taken back seldom.
    pub fn may_return(&self, now: Span) -> bool {
        self.returns.due(Rate::SLOW) <= now
    }

    pub fn count_return(&mut self, at: Span) {
        self.returns.spend(Rate::SLOW, at);
    }

    pub fn give_up(&mut self) {
        self.given_up = true;
    }

    pub fn is_given_up(&self) -> bool {
        self.given_up
    }

    pub fn was_heard(&self) -> bool {
        self.was_heard
    }

    pub fn is_silent_for(&self, span: Span, heard_up_to: Span) -> bool {
        heard_up_to > self.silent_since + span
    }

    /// Whether silence would take the node a step further down.
    pub fn is_open_to_verdict(&self, node: &Node, now: Span, wall: Timestamp) -> bool {
        match node.liveness {
            Liveness::Ready => true,
            Liveness::Disconnected { until, .. } => wall >= until && now >= self.window_ends,
            Liveness::Down { .. } => false,
        }
    }
}

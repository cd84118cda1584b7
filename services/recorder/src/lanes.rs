//! Whose turn it is, and who must wait outside.
//!
//! Services, nodes and callers queue apart, so a flood from one of them turns none of the others away.

use std::collections::VecDeque;

use drayman_events::{Actor, Sender};

/// In each lane, as encoded. That is 64 records' worth, and many short strings take eight times as much decoded.
pub(crate) const MAX_QUEUED_BYTES: usize = 8 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    Services,
    Nodes,
    Callers,
}

impl Lane {
    pub fn of(actor: &Actor) -> Self {
        match actor {
            Actor::Service(..) => Self::Services,
            Actor::Node(_) => Self::Nodes,
            Actor::Operator(_) | Actor::Injection => Self::Callers,
        }
    }

    /// A caller is better served by a prompt no than by a long wait. The others would only ask again.
    pub const fn max_commands(self) -> usize {
        match self {
            Self::Callers => 2048,
            Self::Services | Self::Nodes => 32_768,
        }
    }
}

/// What one request takes up, until all of it is decided.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Load {
    pub lane: Lane,
    pub commands: usize,
    pub bytes: usize,
}

#[derive(Debug, Default)]
struct Queue {
    /// Each sender has a turn before any has a second.
    turns: VecDeque<Sender>,
    commands: usize,
    bytes: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Lanes {
    queues: Box<[Queue; 3]>,
    /// The lane that has the first claim on the present record.
    leading: usize,
}

impl Lanes {
    pub fn is_empty(&self) -> bool {
        self.queues.iter().all(|queue| queue.turns.is_empty())
    }

    pub fn commands(&self) -> usize {
        self.queues.iter().map(|queue| queue.commands).sum()
    }

    pub fn is_full(&self, lane: Lane) -> bool {
        let queue = &self.queues[lane as usize];
        queue.bytes > MAX_QUEUED_BYTES || queue.commands >= lane.max_commands()
    }

    pub fn enter(&mut self, sender: Sender, load: Load) {
        let queue = &mut self.queues[load.lane as usize];
        (queue.commands, queue.bytes) = (queue.commands + load.commands, queue.bytes + load.bytes);
        queue.turns.push_back(sender);
    }

    /// Each lane leads every third record.
    pub fn begin_record(&mut self) {
        self.leading = (self.leading + 1) % self.queues.len();
    }

    /// The turn ends in [`Self::leave`] or [`Self::wait_again`].
    pub fn next_turn(&mut self) -> Option<Sender> {
        let lanes = self.queues.len();
        (0..lanes).find_map(|place| self.queues[(self.leading + place) % lanes].turns.pop_front())
    }

    pub fn wait_again(&mut self, sender: Sender, load: Load) {
        self.queues[load.lane as usize].turns.push_back(sender);
    }

    pub fn leave(&mut self, load: Load) {
        let queue = &mut self.queues[load.lane as usize];
        (queue.commands, queue.bytes) = (queue.commands - load.commands, queue.bytes - load.bytes);
    }
}

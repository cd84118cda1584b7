//! What the recorder remembers of each sender, so that a resent command takes effect once.

use std::{collections::VecDeque, sync::Arc};

use drayman_events::{
    Origin, Refused, Sender, Span,
    record::Entry,
    wire::{Answer, MAX_REQUEST_COMMANDS},
};
use serde::{Deserialize, Serialize};

use crate::{Stamp, State};

/// Far longer than any process goes on resending one request while the log grows.
const SESSION_MEMORY: Span = Span::from_secs(3600);
/// These stay whatever their age, so that a clock step forgets nobody who is still talking.
const SESSIONS_ALWAYS_KEPT: usize = 64;
const RECEIPTS_READ_PER_SESSION: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub(crate) sender: Sender,
    last_number: u64,
    last: Stamp,
    /// How many of its commands the log holds. Their numbers cannot tell, since an outbox's numbers jump.
    recorded: u64,
    /// Among the commands that the sender may still ask about: each with its number, and its place in that count.
    refusals: VecDeque<(u64, u64, Refused)>,
}

impl Receipt {
    fn note(&mut self, entry: &Entry, at: Stamp) {
        (self.last_number, self.last) = (entry.origin.number, at);
        self.recorded += 1;
        if !self.refusals.is_empty() {
            self.refusals.retain(|(_, place, _)| self.recorded - place < MAX_REQUEST_COMMANDS as u64);
        }
        if let Some(refused) = &entry.refused {
            self.refusals.push_back((self.last_number, self.recorded, refused.clone()));
        }
    }
}

impl State {
    /// The answer to a command that the log already holds.
    pub fn earlier_answer(&self, origin: Origin) -> Option<Answer> {
        let receipt = self.receipts.get(origin.sender).filter(|receipt| origin.number <= receipt.last_number)?;
        let refusal = receipt.refusals.iter().find(|(number, ..)| *number == origin.number);
        Some(Answer { index: receipt.last.index, refused: refusal.map(|(.., refused)| refused.clone()) })
    }

    pub(crate) fn note_receipt(&mut self, entry: &Entry) {
        let sender = entry.origin.sender;
        let last = Stamp { index: self.index(), time: entry.time };
        if let Some(receipt) = self.receipts.edit(sender, last.index) {
            return receipt.note(entry, last);
        }
        // A search reads every receipt, so it is the rarer the more there are.
        let stride = (self.receipts.len() / RECEIPTS_READ_PER_SESSION).next_power_of_two();
        if matches!(sender, Sender::Session(_)) && self.receipts.len().is_multiple_of(stride) {
            self.forget_idle_senders(last);
        }
        let mut receipt = Receipt { sender, last_number: 0, last, recorded: 0, refusals: VecDeque::new() };
        receipt.note(entry, last);
        self.receipts.insert(sender, receipt, last.index);
    }

    fn forget_idle_senders(&mut self, now: Stamp) {
        let is_idle = |last: Stamp| now.time.since(last.time) > SESSION_MEMORY;
        let may_go = |receipt: &&Arc<Receipt>| match receipt.sender {
            Sender::Session(_) => true,
            // A node that is known may repeat its reports however long it has been away.
            Sender::Outbox(node) => {
                is_idle(receipt.last) && self.nodes.get(node).is_none() && self.allocs_on(node).next().is_none()
            }
        };
        let senders = self.receipts.values().filter(may_go).map(|receipt| (receipt.last, receipt.sender));
        let mut senders: Vec<_> = senders.collect();
        senders.sort_by_key(|(last, _)| std::cmp::Reverse(last.index));
        for (last, sender) in senders.into_iter().skip(SESSIONS_ALWAYS_KEPT) {
            if is_idle(last) {
                self.receipts.remove(sender, now.index);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use drayman_events::{Actor, Command, Timestamp};

    use super::*;
    use crate::{
        Scope,
        fixtures::{MemoryLog, profile},
    };

    #[test]
    fn a_refusal_is_remembered_for_a_requests_worth_of_commands_however_their_numbers_jump() {
        let (mut state, node) = (State::new(Scope::Decisions), 1.into());
        let origin = |count: usize| Origin { sender: Sender::Outbox(node), number: count as u64 * 1_000_000 };
        for count in 1..=MAX_REQUEST_COMMANDS + 1 {
            state.apply(&state.decide(Actor::Node(node), origin(count), Command::Leave, Timestamp::default()));
            let is_remembered = state.earlier_answer(origin(1)).unwrap().refused.is_some();
            assert_eq!(is_remembered, count <= MAX_REQUEST_COMMANDS);
        }
    }

    #[test]
    fn the_outbox_of_a_forgotten_node_is_forgotten_too() {
        let mut log = MemoryLog::default();
        let (known, forgotten) = (log.add_node(profile("known")), log.id());
        let (mut state, began) = (log.state, log.now);
        let mut send = |sender, seconds| {
            let (origin, now) = (Origin { sender, number: 1 }, began + Span::from_secs(seconds));
            // Each records an event, since the newest senders are told by their index.
            let problem =
                Some(String::new()).filter(|_| state.nodes.values().all(|node| node.health_problem.is_none()));
            state.apply(&state.decide(Actor::Node(known), origin, Command::ReportHealth { problem }, now));
        };
        [known, forgotten].into_iter().for_each(|node| send(Sender::Outbox(node), 0));
        (0..=SESSIONS_ALWAYS_KEPT as u128).for_each(|session| send(Sender::Session((1000 + session).into()), 3601));
        let is_remembered = |node| state.earlier_answer(Origin { sender: Sender::Outbox(node), number: 1 }).is_some();
        assert_eq!([known, forgotten].map(is_remembered), [true, false]);
    }
}

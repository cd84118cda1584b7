//! Sends numbered commands until they are answered, one request at a time.

use std::collections::{BTreeMap, VecDeque};

use drayman_events::{
    Actor, Command, NodeId, Origin, Refused, Sender, Span,
    wire::{Answer, MAX_REQUEST_COMMANDS, Reply, Request},
};

use super::Asking;
use crate::{
    check::Note,
    net::{Body, Message, Subject},
    world::{Call, Io},
};

const PATIENCE: Span = Span::from_secs(1);
const MAX_RETRY_DELAY: Span = Span::from_millis(250);

/// The numbers of commands that were submitted together: the first, and the one after the last.
#[derive(Debug, Clone, Copy)]
pub struct Ticket(u64, u64);

pub struct Client {
    sender: Sender,
    /// What the log calls it.
    recorded_as: Sender,
    next_number: u64,
    queue: VecDeque<Request>,
    asking: Asking,
    /// Attempts at the open request that have timed out. A slow recorder may still answer one.
    earlier: Vec<Call>,
    answers: BTreeMap<u64, Answer>,
    /// Until the sender takes them.
    pub refused: Vec<(Command, Refused)>,
}

impl Client {
    pub fn new(sender: Sender) -> Self {
        let (queue, asking, earlier, answers, refused) = Default::default();
        Self { sender, recorded_as: sender, next_number: 1, queue, asking, earlier, answers, refused }
    }

    pub fn session(io: &mut Io) -> Self {
        Self::new(Sender::Session(io.world.dice.id()))
    }

    pub fn session_of(node: NodeId, io: &mut Io) -> Self {
        let client = Self::session(io);
        Self { recorded_as: drayman_recorder::recorded_sender(Some(node), client.sender), ..client }
    }

    pub fn submit(&mut self, actor: &Actor, commands: Vec<Command>, io: &mut Io) -> Ticket {
        let (first, sender) = (self.next_number, self.sender);
        for part in commands.chunks(MAX_REQUEST_COMMANDS) {
            for (command, number) in part.iter().zip(self.next_number..) {
                io.note(Note::Issued(Origin { sender: self.recorded_as, number }, command.clone()));
            }
            let commands = part.iter().map(|command| (actor.clone(), command.clone())).collect();
            self.queue.push_back(Request { sender, first_number: self.next_number, commands });
            self.next_number += part.len() as u64;
        }
        self.poll(io);
        Ticket(first, self.next_number)
    }

    /// For an outbox, whose numbers are the core's.
    pub fn submit_numbered(&mut self, actor: &Actor, reports: &[(u64, Command)], io: &mut Io) {
        for run in reports.chunk_by(|(earlier, _), (later, _)| earlier + 1 == *later) {
            self.next_number = run[0].0;
            self.submit(actor, run.iter().map(|(_, report)| report.clone()).collect(), io);
        }
    }

    /// The commands may still take effect.
    pub fn give_up(&mut self, Ticket(first, end): Ticket) {
        let is_kept = |request: &Request| !(first..end).contains(&request.first_number);
        if !self.queue.front().is_none_or(is_kept) {
            (self.asking, self.earlier) = Default::default();
        }
        self.queue.retain(is_kept);
    }

    pub fn give_up_all(&mut self) {
        self.give_up(Ticket(0, self.next_number));
    }

    pub fn answers(&self, Ticket(first, end): Ticket) -> Option<Vec<Answer>> {
        (first..end).map(|number| self.answers.get(&number).cloned()).collect()
    }

    pub fn last_answered(&self) -> Option<u64> {
        self.answers.last_key_value().map(|(number, _)| *number)
    }

    pub fn receive(&mut self, message: &Message, io: &mut Io) {
        if !self.asking.takes(message) && !self.earlier.iter().any(|call| call.is_answered_by(message)) {
            return;
        }
        let Body::Reply(Reply::Answers(answers)) = &message.body else {
            return self.asking.back_off(io, MAX_RETRY_DELAY);
        };
        let request = self.queue.pop_front().expect("only a queued request is asked");
        assert_eq!(answers.len(), request.commands.len(), "the recorder answers each command");
        for ((answer, (_, command)), number) in answers.iter().zip(request.commands).zip(request.first_number..) {
            self.refused.extend(answer.refused.clone().map(|refused| (command, refused)));
            io.note(Note::Answered(Origin { sender: self.recorded_as, number }, answer.clone()));
            self.answers.insert(number, answer.clone());
        }
        (self.asking, self.earlier) = Default::default();
    }

    pub fn poll(&mut self, io: &mut Io) {
        let Some(request) = self.queue.front() else { return };
        let open = self.asking.call;
        if self.asking.has_timed_out(io) {
            self.earlier.extend(open);
            self.asking.back_off(io, MAX_RETRY_DELAY);
        }
        self.asking.poll(io, Subject::Commands, PATIENCE, || Body::Request(request.clone()));
    }
}

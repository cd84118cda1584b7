use drayman_bus::Cursor;
use drayman_events::{Role, Span, wire::Reply};
use drayman_recorder::{Batch, Recorder};
use drayman_state::{Scope, State};

use crate::{
    bus::{Asking, Follower, Vacancy},
    net::{Body, Input, Message, ReturnPath, Subject},
    world::{Io, Process},
};

const APPEND_PATIENCE: Span = Span::from_millis(400);
/// The real one tries every 50 ms, which would be all that a run does while the disk is full.
const MAX_RETRY_DELAY: Span = Span::from_millis(250);

pub struct Shell {
    follower: Follower,
    tenure: Tenure,
}

enum Tenure {
    Standby(State, Vacancy),
    Serving(Recorder<ReturnPath>, Option<Box<Append>>),
}

/// The one record in flight.
struct Append {
    batch: Batch<ReturnPath>,
    asking: Asking,
    /// The stream has answered or has timed out, so the slot tells what happened.
    is_over: bool,
}

enum Slot {
    Undecided,
    Ours,
    Lost,
}

impl Append {
    fn new(batch: Batch<ReturnPath>) -> Box<Self> {
        Box::new(Self { batch, asking: Asking::default(), is_over: false })
    }

    /// `after` is the sequence of the record before.
    fn poll(&mut self, after: u64, io: &mut Io) -> Slot {
        self.is_over |= self.asking.has_timed_out(io);
        if io.is_connected() && std::mem::take(&mut self.is_over) {
            let (jetstream, position) = (io.world.jetstream.borrow(), self.batch.position);
            match jetstream.message(after + 1) {
                Some(stored) if stored.message == self.batch.record => return Slot::Ours,
                Some(_) => return Slot::Lost,
                None if jetstream.extent.first_sequence > after + 1 => {
                    let is_head = jetstream.list(position.incarnation).head().is_some_and(|it| it.end() == position);
                    return if is_head { Slot::Ours } else { Slot::Lost };
                }
                None => self.asking.back_off(io, MAX_RETRY_DELAY),
            }
        }
        let append = || Body::Append { record: self.batch.record.clone(), after };
        self.asking.poll(io, Subject::Log, APPEND_PATIENCE, append);
        Slot::Undecided
    }
}

impl Shell {
    pub fn start(io: &mut Io) -> Self {
        let (follower, state) = Follower::open(Scope::Decisions, io);
        Self { follower, tenure: Tenure::Standby(state, Vacancy::default()) }
    }
}

impl Process for Shell {
    fn listens(&self, subject: Subject) -> bool {
        matches!((&self.tenure, subject), (Tenure::Serving(..), Subject::Commands | Subject::Active(Role::Recorder)))
    }

    fn receive(&mut self, input: Input, io: &mut Io) {
        let Input::Message(message) = input else { return };
        let path = message.return_path();
        match (&mut self.tenure, message) {
            (Tenure::Standby(_, vacancy), message) => vacancy.receive(&message, io),
            (_, Message { body: Body::Ping, .. }) => io.reply(path, Body::Pong),
            (Tenure::Serving(recorder, _), Message { body: Body::Request(request), from, .. }) => {
                if let Err(reply) = recorder.admit(from.node(), request, path) {
                    assert_eq!(reply, Reply::Busy, "no real sender's request is rejected");
                    io.reply(path, Body::Reply(reply));
                }
            }
            (Tenure::Serving(_, Some(append)), message) => append.is_over |= append.asking.takes(&message),
            (Tenure::Serving(_, None), _) => {}
        }
    }

    fn poll(&mut self, io: &mut Io) {
        if let Tenure::Standby(state, vacancy) = &mut self.tenure {
            self.follower.poll(state, io, |_, _| {});
            if vacancy.poll(Role::Recorder, io) && self.follower.is_current(io) {
                let (extent, cursor) = (io.world.jetstream.borrow().extent, self.follower.cursor);
                let is_first = extent.is_restored() && extent.origin == cursor.sequence;
                let take_over = if is_first { Recorder::take_over_restored } else { Recorder::take_over };
                let state = std::mem::replace(state, State::new(Scope::Decisions));
                let (recorder, claim) = take_over(state, cursor.position, io.world.dice.id(), io.wall());
                self.tenure = Tenure::Serving(recorder, Some(Append::new(claim)));
            }
        }
        let Tenure::Serving(recorder, in_flight) = &mut self.tenure else { return };
        // It would hear of the stream's deletion, or look when it reconnects.
        if io.is_connected() && !io.world.jetstream.borrow().extent.is_log_of(self.follower.cursor.position) {
            *self = Self::start(io);
            return self.poll(io);
        }
        while in_flight.is_some() || !recorder.is_idle() {
            let append = in_flight.get_or_insert_with(|| Append::new(recorder.next_batch(io.wall())));
            let after = self.follower.cursor.sequence;
            match append.poll(after, io) {
                Slot::Undecided => return,
                Slot::Ours => {
                    let cursor = Cursor { position: append.batch.position, sequence: after + 1 };
                    self.follower.reached(cursor, recorder.state_mut(), io);
                    for (path, answers) in append.batch.replies.drain(..) {
                        io.reply(path, Body::Reply(Reply::Answers(answers)));
                    }
                    *in_flight = None;
                }
                Slot::Lost => {
                    *self = Self::start(io);
                    return self.poll(io);
                }
            }
        }
    }
}

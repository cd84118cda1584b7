//! Stands by until a role is vacant, claims it, and serves until it is deposed.

use drayman_bus::Progress;
use drayman_events::{Actor, Command, Epoch, Incarnation, Logged, RefusalKind, Role, Span, wire::Answer};
use drayman_state::{Scope, State};

use super::{Asking, Client, Follower, Ticket};
use crate::{
    net::{Body, Input, Message, Subject},
    world::{Io, Process},
};

pub const ASK_INTERVAL_MS: u64 = 250;
const HOLDER_PATIENCE: Span = Span::from_secs(2);

/// What a service does during one tenure.
pub trait Duty {
    const ROLE: Role;
    const SCOPE: Scope;
    const SUBJECTS: &[Subject] = &[];

    fn begin(seat: &Seat, io: &mut Io) -> Self;
    /// `state` has yet to apply the event.
    fn observe(&mut self, _state: &State, _logged: &Logged, _incarnation: Incarnation) {}
    fn receive(&mut self, _input: Input, _seat: &mut Seat, _io: &mut Io) {}
    fn poll(&mut self, seat: &mut Seat, io: &mut Io);
}

pub struct Seat {
    pub state: State,
    pub client: Client,
    follower: Follower,
    role: Role,
    epoch: Epoch,
}

impl Seat {
    pub fn incarnation(&self) -> Incarnation {
        self.follower.cursor.position.incarnation
    }

    pub fn submit(&mut self, commands: Vec<Command>, io: &mut Io) -> Ticket {
        self.client.submit(&Actor::Service(self.role, self.epoch), commands, io)
    }

    /// The answers, once the state shows what became of the commands.
    pub fn outcome(&self, ticket: Ticket) -> Option<Vec<Answer>> {
        self.client.answers(ticket).filter(|answers| answers.iter().all(|answer| answer.index <= self.state.index()))
    }
}

/// Asks for a role's holder until nobody answers.
#[derive(Default)]
pub struct Vacancy {
    asking: Asking,
    is_vacant: bool,
}

impl Vacancy {
    pub fn receive(&mut self, message: &Message, io: &Io) {
        if self.asking.takes(message) {
            self.is_vacant = matches!(message.body, Body::Nobody);
            self.asking.again_at(io.now() + Span::from_millis(ASK_INTERVAL_MS));
        }
    }

    pub fn poll(&mut self, role: Role, io: &mut Io) -> bool {
        self.is_vacant |= self.asking.has_timed_out(io);
        if !self.is_vacant && !io.world.is_plainly_held(role, io.addr) {
            self.asking.poll(io, Subject::Active(role), HOLDER_PATIENCE, || Body::Ping);
        }
        self.is_vacant
    }
}

enum Tenure<D> {
    Standby(Vacancy),
    Claiming(Ticket),
    Serving(D),
}

pub struct Holder<D> {
    seat: Seat,
    tenure: Tenure<D>,
}

impl<D: Duty> Holder<D> {
    pub fn start(io: &mut Io) -> Self {
        let (follower, state) = Follower::open(D::SCOPE, io);
        let seat = Seat { state, client: Client::session(io), follower, role: D::ROLE, epoch: Epoch::ZERO };
        Self { seat, tenure: Tenure::Standby(Vacancy::default()) }
    }

    fn is_deposed(&self) -> bool {
        let lost_claim = |answer: &Answer| answer.refused.as_ref().is_some_and(|no| no.kind == RefusalKind::Deposed);
        match self.tenure {
            Tenure::Standby(_) => false,
            _ if self.seat.state.epoch(D::ROLE) > self.seat.epoch => true,
            Tenure::Claiming(claim) => self.seat.outcome(claim).is_some_and(|answers| answers.iter().any(lost_claim)),
            Tenure::Serving(_) => false,
        }
    }
}

impl<D: Duty> Process for Holder<D> {
    fn listens(&self, subject: Subject) -> bool {
        match self.tenure {
            Tenure::Standby(_) => false,
            Tenure::Claiming(_) => subject == Subject::Active(D::ROLE),
            Tenure::Serving(_) => subject == Subject::Active(D::ROLE) || D::SUBJECTS.contains(&subject),
        }
    }

    fn receive(&mut self, input: Input, io: &mut Io) {
        if let Input::Message(message) = &input {
            self.seat.client.receive(message, io);
            match &mut self.tenure {
                Tenure::Standby(vacancy) => vacancy.receive(message, io),
                _ if matches!(message.body, Body::Ping) => io.reply(message.return_path(), Body::Pong),
                _ => {}
            }
        }
        if let Tenure::Serving(duty) = &mut self.tenure {
            duty.receive(input, &mut self.seat, io);
        }
    }

    fn poll(&mut self, io: &mut Io) {
        let incarnation = self.seat.incarnation();
        let progress = self.seat.follower.poll(&mut self.seat.state, io, |state, logged| {
            if let Tenure::Serving(duty) = &mut self.tenure {
                duty.observe(state, logged, incarnation);
            }
        });
        if progress == Progress::StartedOver || self.is_deposed() {
            self.seat.client.give_up_all();
            self.tenure = Tenure::Standby(Vacancy::default());
        }
        let seat = &mut self.seat;
        if let Tenure::Standby(vacancy) = &mut self.tenure
            && vacancy.poll(D::ROLE, io)
            && seat.follower.is_current(io)
        {
            seat.epoch = seat.state.epoch(D::ROLE).next();
            self.tenure = Tenure::Claiming(seat.submit(vec![Command::ClaimEpoch], io));
        }
        if matches!(self.tenure, Tenure::Claiming(claim) if seat.outcome(claim).is_some()) {
            self.tenure = Tenure::Serving(D::begin(seat, io));
        }
        if let Tenure::Serving(duty) = &mut self.tenure {
            duty.poll(seat, io);
        }
        seat.client.poll(io);
    }
}

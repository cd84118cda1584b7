//! Unlike the real shell it never waits for the scheduler before a pass, since safety must not depend on that.

use drayman_events::{Command, Role, Timestamp};
use drayman_gc::{all_garbage, garbage};
use drayman_state::Scope;

use super::compaction::Compactor;
use crate::{
    bus::{Duty, Seat, Ticket},
    net::{Body, Input, Message, Subject},
    world::Io,
};

pub struct Shell {
    due: Timestamp,
    is_asked: bool,
    pass: Option<(Run, Ticket)>,
    compactor: Compactor,
}

#[derive(Clone, Copy)]
enum Run {
    Timed(Timestamp),
    Asked,
}

impl Duty for Shell {
    const ROLE: Role = Role::Gc;
    const SCOPE: Scope = Scope::Work;
    const SUBJECTS: &[Subject] = &[Subject::CollectNow];

    fn begin(_: &Seat, io: &mut Io) -> Self {
        Self {
            due: io.now() + io.world.settings.gc.interval,
            is_asked: false,
            pass: None,
            compactor: Compactor::default(),
        }
    }

    fn receive(&mut self, input: Input, _: &mut Seat, _: &mut Io) {
        self.is_asked |= matches!(input, Input::Message(Message { body: Body::CollectNow, .. }));
    }

    fn poll(&mut self, seat: &mut Seat, io: &mut Io) {
        self.compactor.poll(io);
        if let Some((run, ticket)) = self.pass {
            let Some(answers) = seat.outcome(ticket) else { return };
            self.pass = None;
            if answers.iter().any(|answer| answer.refused.is_none()) {
                self.send_pass(run, seat, io);
            }
        }
        if self.pass.is_none() && std::mem::take(&mut self.is_asked) {
            self.send_pass(Run::Asked, seat, io);
        }
        while self.pass.is_none() && io.is_due(self.due) {
            self.due = io.now() + io.world.settings.gc.interval;
            self.send_pass(Run::Timed(io.wall()), seat, io);
        }
    }
}

impl Shell {
    fn send_pass(&mut self, run: Run, seat: &mut Seat, io: &mut Io) {
        let found = match run {
            Run::Timed(started) => garbage(&seat.state, &io.world.settings.gc, started),
            Run::Asked => all_garbage(&seat.state, io.wall()),
        };
        if !found.is_empty() {
            self.pass = Some((run, seat.submit(found.into_iter().map(Command::Collect).collect(), io)));
        }
    }
}

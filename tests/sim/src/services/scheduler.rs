use drayman_events::{Incarnation, Logged, Role, Span};
use drayman_scheduler::Scheduler;
use drayman_state::{Scope, State};

use crate::{
    bus::{Duty, Seat, Ticket},
    world::Io,
};

const LONGEST_SLEEP: Span = Span::from_secs(10);

pub struct Shell {
    scheduler: Scheduler,
    submitted: Option<Ticket>,
}

impl Duty for Shell {
    const ROLE: Role = Role::Scheduler;
    const SCOPE: Scope = Scope::Work;

    fn begin(seat: &Seat, io: &mut Io) -> Self {
        Self { scheduler: Scheduler::new(&seat.state, io.world.dice.seed()), submitted: None }
    }

    fn observe(&mut self, state: &State, logged: &Logged, _: Incarnation) {
        self.scheduler.observe(state, logged);
    }

    fn poll(&mut self, seat: &mut Seat, io: &mut Io) {
        if let Some(ticket) = self.submitted {
            let Some(answers) = seat.outcome(ticket) else { return };
            self.scheduler.answered(&answers, io.wall());
        }
        let commands = self.scheduler.round(&seat.state, io.wall());
        self.submitted = (!commands.is_empty()).then(|| seat.submit(commands, io));
        if let Some(at) = self.scheduler.wake_at().filter(|_| self.submitted.is_none()) {
            io.wake_at(io.now() + at.since(io.wall()).min(LONGEST_SLEEP));
        }
    }
}

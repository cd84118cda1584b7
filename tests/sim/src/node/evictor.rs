//! The evictor's shell, with a meter for the machine's supply.

use std::collections::VecDeque;

use drayman_events::{
    NodeId, PressureSignal,
    evictor::{Ask, Reading, Reply, Tenant},
};
use drayman_evictor::{Evictor as Core, Holding, Lane, Measurement, Step, Survey, Unit};

use super::supply::Part;
use crate::{
    check::Note,
    net::{Addr, Input, Subject},
    world::{Io, Process, START},
};

/// More steps than this in one turn is a loop.
const MOST_STEPS: u32 = 1000;

pub struct Evictor {
    node: NodeId,
    core: Core,
    /// Those whose tenants have been asked for, oldest first.
    surveys: VecDeque<Survey>,
    has_shown: bool,
}

impl Evictor {
    pub fn start(node: NodeId, io: &mut Io) -> Self {
        let machine = io.world.machine(node);
        let pressure = machine.briefing.take().expect("only its agent starts an evictor");
        let core = Core::new(machine.config.client.eviction.clone(), &pressure);
        io.note(Note::Briefed(node, pressure));
        Self { node, core, surveys: VecDeque::new(), has_shown: false }
    }

    fn measure(&mut self, io: &mut Io) {
        let now = io.now();
        let machine = io.world.machine(self.node);
        let (supply, available) = (&machine.supply, machine.available(now));
        let read = |signal: &PressureSignal| {
            let reading = Reading { available: available[*signal as usize], capacity: machine.capacity(*signal) };
            let works = supply.works(Part::Meter(*signal), now);
            (*signal, if works { Ok(reading) } else { Err("the kernel does not say".to_owned()) })
        };
        let measurement = Measurement { readings: supply.signals().iter().map(read).collect(), layout: supply.layout };
        io.note(Note::Measured(self.node));
        self.core.measured(measurement, io.monotonic().into());
    }

    fn size_up(&mut self, lane: Lane, tenants: Vec<Tenant>, io: &mut Io) {
        let place = self.surveys.iter().position(|survey| Lane::of(survey.ask) == lane);
        let survey = place.and_then(|place| self.surveys.remove(place)).expect("tenants are named only when asked for");
        let now = io.now();
        let machine = io.world.machine(self.node);
        let walked = survey.directories.filter(|_| machine.supply.works(Part::Usage, now)).map(|unit| match unit {
            Unit::Bytes => PressureSignal::NodefsBytes,
            Unit::Inodes => PressureSignal::NodefsInodes,
        });
        let walk = |tenant: Tenant| Holding {
            directory_usage: walked.map(|signal| machine.usage(tenant.alloc, signal, now)),
            tenant,
        };
        let holdings = tenants.into_iter().map(walk).collect();
        self.core.sized_up(survey.lane, holdings, io.monotonic().into());
    }
}

impl Process for Evictor {
    fn listens(&self, _: Subject) -> bool {
        false
    }

    fn receive(&mut self, input: Input, io: &mut Io) {
        match input {
            Input::Reply(Reply::Cleaned(cleaned)) => self.core.cleaned(cleaned, io.monotonic().into()),
            Input::Reply(Reply::Tenants(tenants)) => self.size_up(Lane::Quick, tenants, io),
            Input::Reply(Reply::Layers(tenants)) => self.size_up(Lane::Disk, tenants, io),
            Input::Alarm => self.measure(io),
            other => unreachable!("an evictor is not sent {other:?}"),
        }
    }

    fn poll(&mut self, io: &mut Io) {
        for _ in 0..MOST_STEPS {
            let ask = match self.core.next(io.monotonic().into()) {
                Step::SleepUntil(until) => return io.wake_at(START + until.into()),
                Step::Measure => {
                    self.measure(io);
                    continue;
                }
                // After the first, these only feed the metrics.
                Step::Tell(Ask::Show(_)) if std::mem::replace(&mut self.has_shown, true) => continue,
                Step::Tell(ask) => ask,
                Step::CleanUp(cleanup) => Ask::CleanUp(cleanup),
                Step::SizeUp(survey) => {
                    self.surveys.push_back(survey);
                    Ask::Tenants(survey.ask)
                }
            };
            if io.world.machine(self.node).evictor_fuse.burns_out() {
                io.exits = true;
                return;
            }
            io.note(Note::Asked(self.node, ask.clone()));
            io.hand(Addr::Agent(self.node), Input::Ask(ask));
        }
        panic!("an evictor never sleeps");
    }
}

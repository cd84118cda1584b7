//! The control plane's shells. Each follows the real one, and leaves every decision to the real core.

mod compaction;
mod gateway;
mod gc;
mod heartbeater;
mod recorder;
mod relay;
mod scheduler;

use drayman_events::Role;

pub use self::compaction::Compactions;
use crate::{
    bus::Holder,
    net::Addr,
    node::{Agent, Evictor},
    world::{Io, Process},
};

pub const ROLES: [Role; 5] = [Role::Recorder, Role::Relay, Role::Scheduler, Role::Heartbeater, Role::Gc];

pub fn start(io: &mut Io) -> Box<dyn Process> {
    match io.addr {
        Addr::Service(Role::Recorder, _) => Box::new(recorder::Shell::start(io)),
        Addr::Service(Role::Relay, _) => Box::new(Holder::<relay::Shell>::start(io)),
        Addr::Service(Role::Scheduler, _) => Box::new(Holder::<scheduler::Shell>::start(io)),
        Addr::Service(Role::Heartbeater, _) => Box::new(Holder::<heartbeater::Shell>::start(io)),
        Addr::Service(Role::Gc, _) => Box::new(Holder::<gc::Shell>::start(io)),
        Addr::Gateway => Box::new(gateway::Shell::start(io)),
        Addr::Agent(node) => Box::new(Agent::start(node, io)),
        Addr::Evictor(node) => Box::new(Evictor::start(node, io)),
    }
}

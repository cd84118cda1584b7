//! Only the gateway's way to the recorder: it numbers its callers' commands.

use drayman_events::Actor;

use crate::{
    bus::Client,
    net::{Body, Input, Subject},
    world::{Io, Process},
};

pub struct Shell(Client);

impl Shell {
    pub fn start(io: &mut Io) -> Self {
        Self(Client::session(io))
    }
}

impl Process for Shell {
    fn listens(&self, _: Subject) -> bool {
        false
    }

    fn receive(&mut self, input: Input, io: &mut Io) {
        match input {
            Input::Order(command) => _ = self.0.submit(&Actor::anonymous(), vec![command], io),
            Input::Message(message) => self.0.receive(&message, io),
            Input::Collect => io.publish(Subject::CollectNow, Body::CollectNow),
            _ => {}
        }
    }

    fn poll(&mut self, io: &mut Io) {
        self.0.poll(io);
    }
}

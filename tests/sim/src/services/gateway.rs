//! Of the gateway, its way to the recorder and its answers to nodes' templates.

use drayman_bus::Progress;
use drayman_events::{
    Actor, Index, NodeId, Timestamp,
    lookup::{Findings, Lookup},
};
use drayman_state::{Scope, State, Variable};

use crate::{
    bus::{Client, Follower},
    net::{Addr, Body, Input, Message, ReturnPath, Subject},
    world::{Io, Process},
};

pub struct Shell {
    client: Client,
    /// Only templates read it.
    projection: Option<(Follower, State)>,
    held: Vec<Held>,
}

/// A question that waits for news.
struct Held {
    path: ReturnPath,
    node: NodeId,
    lookup: Lookup,
    until: Timestamp,
    /// When the variables and the catalogue had last changed, at the last look.
    seen: Option<(Index, Index)>,
}

impl Shell {
    pub fn start(io: &mut Io) -> Self {
        let projection = io.world.features.templates.then(|| Follower::open(Scope::Work, io));
        Self { client: Client::session(io), projection, held: Vec::new() }
    }
}

impl Process for Shell {
    fn listens(&self, subject: Subject) -> bool {
        subject == Subject::Lookup
    }

    fn receive(&mut self, input: Input, io: &mut Io) {
        match input {
            Input::Order(command) => _ = self.client.submit(&Actor::anonymous(), vec![*command], io),
            Input::Message(Message { from: from @ Addr::Agent(node), call, body: Body::Lookup(lookup), .. }) => {
                let until = io.now() + lookup.hold.map(|(_, hold)| hold).unwrap_or_default();
                self.held.push(Held { path: ReturnPath { to: from, call }, node, lookup, until, seen: None });
            }
            Input::Message(message) => self.client.receive(&message, io),
            Input::Collect => io.publish(Subject::CollectNow, Body::CollectNow),
            _ => {}
        }
    }

    fn poll(&mut self, io: &mut Io) {
        self.client.poll(io);
        let Some((follower, state)) = &mut self.projection else { return };
        let has_started_over = follower.poll(state, io, |_, _| {}) == Progress::StartedOver;
        let edition = Some((state.registers().variables.modified(), state.catalogue_index()));
        // Nothing is encrypted here: a variable's sealed text is its one item.
        let open = |variable: &Variable| Ok([("value".to_owned(), variable.items.data.clone())].into());
        self.held.retain_mut(|held| {
            let is_over = io.is_due(held.until) || has_started_over;
            if std::mem::replace(&mut held.seen, edition) == edition && !is_over {
                return true;
            }
            let found = state.look_up(held.node, &held.lookup, io.wall(), &open);
            let waits = !is_over && matches!(found, Ok(Findings { facts: None, .. }));
            if !waits {
                io.reply(held.path, Body::Findings(found));
            }
            waits
        });
    }
}

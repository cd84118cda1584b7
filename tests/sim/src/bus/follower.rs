//! Keeps a state current from the stream, with checkpoints.

use std::collections::BTreeMap;

use drayman_events::{
    Logged, Span, Timestamp,
    record::{Position, Reading},
};
use drayman_state::{Change, Entity, Scope, State};

use crate::{
    check::Note,
    world::{Io, World, log_start},
};

const CHECKPOINT_INTERVAL: Span = Span::from_secs(1);

pub struct Checkpoint {
    position: Position,
    rows: BTreeMap<Vec<u8>, Entity>,
}

pub struct Follower {
    pub position: Position,
    /// How much of the stream is on its way here, and when it arrives.
    coming: Option<(usize, Timestamp)>,
    unsaved: Vec<Change>,
    save_at: Timestamp,
}

impl Follower {
    pub fn open(scope: Scope, io: &mut Io) -> (Self, State) {
        let checkpoint = io.world.checkpoints.get(&io.addr);
        let position = checkpoint.map_or_else(log_start, |checkpoint| checkpoint.position);
        let reread = |row| serde_json::to_vec(row).and_then(|json| serde_json::from_slice(&json));
        let rows = checkpoint.into_iter().flat_map(|checkpoint| checkpoint.rows.values());
        let state = State::from_entities(scope, rows.map(|row| reread(row).expect("an entity reads back")));
        io.note(Note::Restored { serial: position.serial, state: Box::new(state.clone()) });
        (Self { position, coming: None, unsaved: Vec::new(), save_at: io.now() }, state)
    }

    /// Applies the records that have arrived. Shows `before` each event with the state that it meets.
    pub fn poll(&mut self, state: &mut State, io: &mut Io, mut before: impl FnMut(&State, &Logged)) {
        while io.is_connected() && !self.is_current(io) {
            let World { net, dice, stream, now, .. } = io.world;
            let (end, at) = *self.coming.get_or_insert_with(|| (stream.len(), *now + net.delay(io.addr, *now, dice)));
            if !io.is_due(at) {
                return;
            }
            self.coming = None;
            for place in self.position.serial as usize..end {
                let Ok(Reading::Next(record)) = self.position.read(&io.world.stream[place]) else {
                    panic!("message {place} does not continue the log");
                };
                record.entries.iter().for_each(|entry| state.apply_with(entry, &mut before));
                self.reached(record.position, state, io);
            }
        }
    }

    pub fn is_current(&self, io: &Io) -> bool {
        io.is_connected() && self.position.serial == io.world.stream.len() as u64
    }

    /// `state` has applied the next record, which ends at `position`.
    pub fn reached(&mut self, position: Position, state: &mut State, io: &mut Io) {
        let changes = state.take_changes();
        io.note(Note::Projected { serial: position.serial, scope: state.scope(), changes: changes.clone() });
        self.position = position;
        self.unsaved.extend(changes);
        if io.now() < self.save_at {
            return;
        }
        self.save_at = io.now() + CHECKPOINT_INTERVAL;
        let checkpoint = io.world.checkpoints.entry(io.addr).or_insert(Checkpoint { position, rows: BTreeMap::new() });
        checkpoint.position = position;
        for Change { key, entity } in self.unsaved.drain(..) {
            match entity {
                Some(entity) => checkpoint.rows.insert(key, entity),
                None => checkpoint.rows.remove(&key),
            };
        }
    }
}

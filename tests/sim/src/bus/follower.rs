//! Keeps a state current from the log, with checkpoints.

use std::{collections::BTreeMap, rc::Rc};

use drayman_bus::{Cursor, Progress, ReadError};
use drayman_events::{Logged, Span, Timestamp};
use drayman_state::{Change, Scope, State};

use crate::{
    check::{KEPT, Note},
    jetstream::{Read, Wanted},
    world::{Io, World, log_start},
};

const CHECKPOINT_INTERVAL: Span = Span::from_secs(1);

#[derive(Default)]
pub struct Disk {
    /// What was written to it, in order.
    pub checkpoint: Option<(Cursor, Vec<Rc<Vec<Change>>>)>,
    pub full_until: Timestamp,
}

pub struct Follower {
    pub cursor: Cursor,
    has_caught_up: bool,
    unsaved: Vec<Rc<Vec<Change>>>,
    /// The checkpoint is of a state that has since been thrown away.
    starts_over: bool,
    save_at: Timestamp,
}

impl Follower {
    pub fn open(scope: Scope, io: &mut Io) -> (Self, State) {
        let checkpoint = io.world.disks[io.addr].checkpoint.as_ref();
        let cursor = checkpoint.map_or(Cursor { position: log_start(), sequence: 0 }, |(cursor, _)| *cursor);
        let written = checkpoint.into_iter().flat_map(|(_, written)| written).flat_map(|changes| changes.iter());
        let rows: BTreeMap<_, _> = written.map(|change| (&change.key, &change.entity)).collect();
        let reread = |row| serde_json::to_vec(row).and_then(|json| serde_json::from_slice(&json));
        let rows = rows.into_values().flatten().map(|row| reread(row).expect("an entity reads back"));
        let state = State::from_entities(scope, rows);
        io.note(Note::Loaded { position: cursor.position, state: Box::new(state.clone()), is_snapshot: false });
        io.world.net.links[io.addr].push = None;
        (Self { cursor, has_caught_up: false, unsaved: Vec::new(), starts_over: false, save_at: io.now() }, state)
    }

    /// Applies the records that have arrived. Shows `before` each event with the state that it meets.
    pub fn poll(&mut self, state: &mut State, io: &mut Io, mut before: impl FnMut(&State, &Logged)) -> Progress {
        let mut progress = Progress::Continued;
        while io.is_connected() && !self.is_current(io) {
            let World { net, dice, jetstream, now, .. } = io.world;
            let (end, at) = net.links[io.addr]
                .push
                .unwrap_or_else(|| (jetstream.borrow().extent.last_sequence, *now + net.delay(io.addr, *now, dice)));
            io.world.net.links[io.addr].push = Some((end, at)).filter(|_| !io.is_due(at));
            if io.now() < at {
                return progress;
            }
            let wanted = Wanted::State { scope: state.scope(), has_caught_up: self.has_caught_up };
            let read = io.world.jetstream.borrow().read(Some(self.cursor), wanted, end);
            let (reads, cursor) = match read {
                Ok(read) => read,
                Err(error) if matches!(error.downcast_ref(), Some(ReadError::Replaced)) => {
                    let (start, _) = io.world.jetstream.borrow().extent.locate(None).expect("there is always a log");
                    (*state, self.has_caught_up) = (State::new(state.scope()), false);
                    progress = self.start_over(start);
                    continue;
                }
                Err(error) => {
                    io.note(Note::Broke(KEPT, error.context(format!("{} cannot read the log", io.addr))));
                    return progress;
                }
            };
            for read in reads {
                match read {
                    Read::Record(stored, cursor) => {
                        if cursor.sequence == 0 {
                            io.note(Note::Reached("Read a segment"));
                        }
                        state.apply_record_with(&stored.record, &mut before);
                        self.reached(cursor, state, io);
                    }
                    Read::Snapshot(loaded, cursor) => {
                        *state = State::clone(&loaded);
                        io.note(Note::Loaded { position: cursor.position, state: loaded, is_snapshot: true });
                        progress = self.start_over(cursor);
                        state.mark_all_changed();
                        self.unsaved.push(state.take_changes().into());
                    }
                }
            }
            self.cursor = cursor;
        }
        if io.is_connected() {
            (self.has_caught_up, io.world.net.links[io.addr].push) = (true, None);
        }
        progress
    }

    fn start_over(&mut self, cursor: Cursor) -> Progress {
        (self.cursor, self.starts_over) = (cursor, true);
        self.unsaved.clear();
        Progress::StartedOver
    }

    pub fn is_current(&self, io: &Io) -> bool {
        io.is_connected() && self.cursor.sequence == io.world.jetstream.borrow().extent.last_sequence
    }

    /// `state` has applied the next record, which ends at `cursor`.
    pub fn reached(&mut self, cursor: Cursor, state: &mut State, io: &mut Io) {
        let changes = Rc::new(state.take_changes());
        io.note(Note::Projected { position: cursor.position, scope: state.scope(), changes: changes.clone() });
        self.cursor = cursor;
        self.unsaved.push(changes);
        if io.now() < self.save_at || io.is_disk_full() {
            return;
        }
        self.save_at = io.now() + CHECKPOINT_INTERVAL;
        let checkpoint = &mut io.world.disks[io.addr].checkpoint;
        let starts_over = std::mem::take(&mut self.starts_over);
        let mut written = checkpoint.take().filter(|_| !starts_over).map_or_else(Vec::new, |(_, written)| written);
        written.append(&mut self.unsaved);
        *checkpoint = Some((cursor, written));
    }
}

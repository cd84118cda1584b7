//! Rebuilds past states, and holds a few of them, so that the next one near by is cheap.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    thread,
    time::{Duration, Instant},
};

use drayman_events::Index;
use drayman_state::{Scope, State};
use drayman_story::{Order, Selection};

use crate::{shelf::Shelf, snapshot::Snapshot};

/// They share the rows that have not changed between them.
const MOST_HELD: usize = 4;
/// Replaying this many events takes about as long as loading one allocation.
const EVENTS_PER_ALLOC: u64 = 2;
/// Less work than this is not worth a second thread.
const PARALLEL_BYTES: usize = 1 << 20;
const PARALLEL_EVENTS: u64 = 10_000;
const BATCHES_AHEAD: usize = 16;

#[derive(Debug, Default)]
pub struct States {
    /// Each with its last use, the latest last.
    held: Mutex<Vec<(Arc<State>, Instant)>>,
    /// One at a time bounds memory, and the next in line can often start from the result.
    rebuilding: Mutex<()>,
}

impl States {
    fn held(&self) -> MutexGuard<'_, Vec<(Arc<State>, Instant)>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The last that is not after `index`.
    fn nearest(&self, index: Index) -> Option<Arc<State>> {
        let mut held = self.held();
        let (state, used) = held.iter_mut().filter(|it| it.0.index() <= index).max_by_key(|it| it.0.index())?;
        *used = Instant::now();
        Some(Arc::clone(state))
    }

    fn hold(&self, state: Arc<State>) {
        let mut held = self.held();
        held.push((state, Instant::now()));
        held.sort_by_key(|(_, used)| *used);
        if held.len() > MOST_HELD {
            let oldest = held.remove(0);
            // Freeing a large state takes a good part of the time to build one.
            _ = thread::Builder::new().spawn(move || drop(oldest));
        }
    }

    /// Says whether any is left.
    pub fn release(&self, unused_for: Duration) -> bool {
        let unused: Vec<_> = self.held().extract_if(.., |(_, used)| used.elapsed() >= unused_for).collect();
        drop(unused);
        !self.held().is_empty()
    }

    /// `index` must be on the shelf.
    pub fn at(&self, shelf: &Shelf, index: Index) -> io::Result<Arc<State>> {
        if let Some(state) = self.nearest(index).filter(|state| state.index() == index) {
            return Ok(state);
        }
        let _alone = self.rebuilding.lock().unwrap_or_else(PoisonError::into_inner);
        let snapshot = shelf.snapshot_before(index);
        let beats_snapshot = |state: &Arc<State>| {
            let reach = state.index().0 + state.allocs().len() as u64 * EVENTS_PER_ALLOC;
            snapshot.is_none_or(|snapshot| reach >= snapshot.stamp.index.0)
        };
        // Events cannot be undone, so a step back needs a state from a little earlier.
        let margin = shelf.sizes.margin_events;
        let mut state = match self.nearest(index).filter(beats_snapshot) {
            Some(state) if state.index() == index => return Ok(state),
            Some(state) => {
                let earlier = state.index().0.checked_sub(1).and_then(|before| self.nearest(Index(before)));
                if earlier.is_some_and(|earlier| index.0 - earlier.index().0 <= 2 * margin) {
                    self.held().retain(|(held, _)| !Arc::ptr_eq(held, &state));
                }
                Arc::unwrap_or_clone(state)
            }
            None => {
                let related = self.held().last().map(|(state, _)| Arc::clone(state));
                let state = load(snapshot, related.as_deref())?;
                if state.index() < index && index.0 - state.index().0 <= 2 * margin {
                    self.hold(state.clone().into());
                }
                state
            }
        };
        if index.0 - state.index().0 > 2 * margin {
            advance(shelf, &mut state, Index(index.0 - margin))?;
            self.hold(state.clone().into());
        }
        advance(shelf, &mut state, index)?;
        let state = Arc::new(state);
        self.hold(Arc::clone(&state));
        Ok(state)
    }
}

/// A state of the caller's own.
pub fn rebuild(shelf: &Shelf, index: Index) -> io::Result<State> {
    let mut state = load(shelf.snapshot_before(index), None)?;
    advance(shelf, &mut state, index)?;
    Ok(state)
}

fn load(snapshot: Option<&Snapshot>, related: Option<&State>) -> io::Result<State> {
    let empty = State::new(Scope::Everything);
    let Some(snapshot) = snapshot else { return Ok(empty) };
    let entities = snapshot.entities(related.unwrap_or(&empty));
    piped(entities, snapshot.plain_bytes() >= PARALLEL_BYTES, |batches| {
        State::from_entities(Scope::Everything, batches.flatten())
    })
}

fn advance(shelf: &Shelf, state: &mut State, to: Index) -> io::Result<()> {
    let selection = Selection { indexes: state.index().next()..=to, ..Selection::default() };
    let events = shelf.volumes.iter().flat_map(|volume| volume.select(&selection, Order::OldestFirst));
    piped(events, to.0 - state.index().0 >= PARALLEL_EVENTS, |batches| {
        batches.for_each(|batch| batch.iter().for_each(|logged| state.evolve(logged)));
    })?;
    // The state notes what a checkpoint would have to write, and the notes would pile up.
    state.take_changes();
    Ok(())
}

/// Gives `consume` the batches up to the first error. If `parallel`, another thread makes them meanwhile.
fn piped<T: Send, R>(
    mut batches: impl Iterator<Item = io::Result<T>> + Send,
    parallel: bool,
    consume: impl FnOnce(&mut dyn Iterator<Item = T>) -> R,
) -> io::Result<R> {
    let until_error = |batches: &mut dyn Iterator<Item = io::Result<T>>| {
        let mut failure = None;
        let result = consume(&mut batches.map_while(|batch| batch.map_err(|error| failure = Some(error)).ok()));
        failure.map_or(Ok(result), Err)
    };
    if !parallel {
        return until_error(&mut batches);
    }
    thread::scope(|scope| {
        let (out, made) = mpsc::sync_channel(BATCHES_AHEAD);
        thread::Builder::new().spawn_scoped(scope, move || _ = batches.try_for_each(|batch| out.send(batch)))?;
        until_error(&mut made.into_iter())
    })
}

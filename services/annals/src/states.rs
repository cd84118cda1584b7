//! Rebuilds past states, and holds a few of them, so that the next one near by is cheap.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    thread,
    time::{Duration, Instant},
};

use drayman_events::{Index, JobKey};
use drayman_state::{Cluster, Entity, Scope, Stamp, State};
use drayman_story::{Order, Selection, Subject};

use crate::{
    shelf::Shelf,
    snapshot::{self, Snapshot, Tracked},
};

/// They share the rows that have not changed between them.
const MOST_HELD: usize = 3;
/// Loading this many allocations takes about as long as replaying one event.
const ALLOCS_PER_EVENT: u64 = 2;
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
            _ = thread::Builder::new().spawn(move || free(oldest));
        }
    }

    /// Says whether any is left.
    pub fn release(&self, unused_for: Duration) -> bool {
        let unused: Vec<_> = self.held().extract_if(.., |(_, used)| used.elapsed() >= unused_for).collect();
        unused.into_iter().for_each(free);
        !self.held().is_empty()
    }

    /// `index` must be on the shelf.
    pub fn at(&self, shelf: &Shelf, index: Index) -> io::Result<Arc<State>> {
        if let Some(state) = self.nearest(index).filter(|state| state.index() == index) {
            return Ok(state);
        }
        let _alone = self.rebuilding.lock().unwrap_or_else(PoisonError::into_inner);
        let chain = shelf.chain_to(index);
        let beats_snapshot = |state: &Arc<State>| {
            let reach = state.index().0 + state.allocs().len() as u64 / ALLOCS_PER_EVENT;
            chain.last().is_none_or(|snapshot| reach >= snapshot.stamp.index.0)
        };
        let margin = shelf.sizes.margin_events;
        let mut state = match self.nearest(index).filter(beats_snapshot) {
            Some(state) if state.index() == index => return Ok(state),
            Some(state) => {
                // It is moved on, which saves a copy, unless a step back would need it.
                let is_spare = |other: &State| other.index() < state.index() && index.0 - other.index().0 <= 2 * margin;
                let mut held = self.held();
                if held.iter().any(|(other, _)| is_spare(other)) {
                    held.retain(|(other, _)| !Arc::ptr_eq(other, &state));
                }
                drop(held);
                Arc::unwrap_or_clone(state)
            }
            None => {
                let distance = |state: &Arc<State>| state.index().0.abs_diff(index.0);
                let related = self.held().iter().map(|(state, _)| Arc::clone(state)).min_by_key(distance);
                // Events cannot be undone, so whoever is stepping back needs a state from a little earlier.
                let is_stepping = related.as_ref().is_some_and(|related| distance(related) <= margin);
                let start = Index(index.0.saturating_sub(if is_stepping { margin } else { 0 })).max(shelf.base().index);
                let mut state = load(shelf.chain_to(start), related.as_deref())?;
                if start < index {
                    advance(shelf, &mut state, start)?;
                    state.take_changes();
                    self.hold(state.clone().into());
                }
                state
            }
        };
        advance(shelf, &mut state, index)?;
        // The state notes what a checkpoint would have to write, and the notes would pile up.
        state.take_changes();
        let state = Arc::new(state);
        self.hold(Arc::clone(&state));
        Ok(state)
    }
}

/// Drops a state, and gives its memory back to the system.
pub fn free<T>(state: T) {
    drop(state);
    // glibc would keep it for the thread that built the state, and the next is built on another.
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    // SAFETY: it takes no pointer, and may be called from any thread.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// A state of the caller's own.
pub fn rebuild(shelf: &Shelf, index: Index) -> io::Result<Tracked> {
    let mut tracked = Tracked::new(load(shelf.chain_to(index), None)?);
    advance(shelf, &mut tracked.state, index)?;
    Ok(tracked)
}

/// One job alone, with the index and time of `at`.
pub fn rebuild_job(shelf: &Shelf, job: &JobKey, at: Stamp) -> io::Result<State> {
    let (chain, empty) = (shelf.chain_to(at.index), State::new(Scope::Everything));
    let rows = snapshot::merge(chain, Some(job), &empty)?.collect::<io::Result<Vec<_>>>()?;
    let mut state = State::from_entities(Scope::Everything, rows.into_iter().flatten());
    let first = chain.last().map_or(Index::ZERO, |snapshot| snapshot.stamp.index).next();
    let selection = Selection { indexes: first..=at.index, ..Selection::about(&Subject::Job(job.clone())) };
    for batch in shelf.volumes.iter().flat_map(|volume| volume.select(&selection, Order::OldestFirst)) {
        batch?.iter().for_each(|logged| state.evolve(logged));
    }
    let cluster = Entity::Cluster(Cluster { index: at.index, time: at.time, ..Cluster::default() }.into());
    Ok(State::from_entities(Scope::Everything, state.entities().chain([cluster])))
}

fn load(chain: &[Arc<Snapshot>], related: Option<&State>) -> io::Result<State> {
    let empty = State::new(Scope::Everything);
    let Some(whole) = chain.first() else { return Ok(empty) };
    piped(snapshot::merge(chain, None, related.unwrap_or(&empty))?, whole.plain_bytes() >= PARALLEL_BYTES, |batches| {
        State::from_entities(Scope::Everything, batches.flatten())
    })
}

fn advance(shelf: &Shelf, state: &mut State, to: Index) -> io::Result<()> {
    let selection = Selection { indexes: state.index().next()..=to, ..Selection::default() };
    let events = shelf.volumes.iter().flat_map(|volume| volume.select(&selection, Order::OldestFirst));
    piped(events, to.0 - state.index().0 >= PARALLEL_EVENTS, |batches| {
        batches.for_each(|batch| state.evolve_all(&batch));
    })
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

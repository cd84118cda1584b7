//! The newest frames, written once from one state for all subscribers, for as long as there are any.

use std::{
    collections::VecDeque,
    convert::Infallible,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use drayman_events::Index;
use drayman_state::State;
use tokio::sync::{Semaphore, watch};

use super::{
    filter::Filter,
    frames::{self, Frame, PAGE_BYTES},
};
use crate::{Gateway, http::Failure, topics::Topic};

const WINDOW_BYTES: usize = 16 * 1024 * 1024;
/// Each holds a whole state.
const CATCHING_UP_AT_ONCE: usize = 2;
/// A replaced log may end before the index that is waited for.
const IDLE_CHECK: Duration = Duration::from_secs(10);

/// Where subscribers find each other's window.
#[derive(Debug, Default)]
pub struct SharedWindow(Mutex<Weak<Live>>);

#[derive(Debug)]
pub struct Live {
    pub window: watch::Receiver<Result<Window, Failure>>,
    /// For subscribers that are behind the window.
    pub turns: Semaphore,
}

/// Every frame that follows `after`, up to `through`.
#[derive(Debug)]
pub struct Window {
    after: Index,
    through: Index,
    frames: VecDeque<Frame>,
    bytes: usize,
}

impl Window {
    pub fn starting_after(after: Index) -> Self {
        Self { after, through: after, frames: VecDeque::new(), bytes: 0 }
    }

    pub fn extend(&mut self, frames: Vec<Frame>, through: Index) {
        self.bytes += frames.iter().map(Frame::bytes).sum::<usize>();
        self.frames.extend(frames);
        self.through = through;
        while self.bytes > WINDOW_BYTES
            && let Some(oldest) = self.frames.pop_front()
        {
            (self.after, self.bytes) = (oldest.index, self.bytes - oldest.bytes());
        }
    }

    pub fn reaches_back_to(&self, after: Index) -> bool {
        self.after <= after
    }

    pub fn goes_beyond(&self, after: Index) -> bool {
        self.through > after
    }

    /// A page of the lines that follow `after`, and the index up to which that is all. `None` if they have left.
    pub fn read(&self, after: Index, filter: &Filter) -> Option<(Vec<u8>, Index)> {
        self.reaches_back_to(after).then_some(())?;
        let (mut lines, mut full_at) = (Vec::new(), None);
        let unsent = self.frames.range(self.frames.partition_point(|frame| frame.index <= after)..);
        for frame in unsent.filter(|frame| filter.passes(&frame.heading)) {
            // The frames of one event stay together.
            if full_at.is_some_and(|index| index < frame.index) {
                break;
            }
            lines.extend_from_slice(frame.line_for(filter));
            full_at = (lines.len() >= PAGE_BYTES).then_some(frame.index);
        }
        Some((lines, full_at.unwrap_or(self.through.max(after))))
    }
}

impl Live {
    /// If nobody else subscribes, the window starts after `head`.
    pub fn join(gateway: &Arc<Gateway>, head: Index) -> Arc<Self> {
        let mut shared = gateway.event_window.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(live) = shared.upgrade().filter(|live| live.window.borrow().is_ok()) {
            return live;
        }
        let (gateway, (writer, window)) = (Arc::clone(gateway), watch::channel(Ok(Window::starting_after(head))));
        tokio::spawn(async move {
            tokio::select! {
                () = writer.closed() => {}
                Err(failure) = keep_current(&gateway, head, &writer) => drop(writer.send_replace(Err(failure))),
            }
        });
        let live = Arc::new(Self { window, turns: Semaphore::new(CATCHING_UP_AT_ONCE) });
        *shared = Arc::downgrade(&live);
        live
    }
}

async fn keep_current(
    gateway: &Gateway,
    head: Index,
    writer: &watch::Sender<Result<Window, Failure>>,
) -> Result<Infallible, Failure> {
    let mut state = frames::state_after(gateway, head).await?;
    loop {
        let known = state.index();
        gateway.projection.watch(Topic::Everything, IDLE_CHECK, State::index, |index| *index > known).await?;
        let frames;
        (state, frames) = frames::next_page(gateway, state, Filter::everything()).await?;
        writer.send_modify(|window| _ = window.as_mut().map(|window| window.extend(frames, state.index())));
    }
}

//! What every service shares.
//!
//! - [`Bus`] is the NATS connection to an [`Endpoint`], and [`Context`] what a service is started with.
//! - [`LogReader`] reads and verifies the log. [`Follower`] keeps a state current from it, with checkpoints.
//! - [`Archive`] holds snapshots, and the records that have left the stream.
//! - [`CommandClient`] sends commands until they are answered.
//! - [`hold`] runs a service under an epoch, and stands by while another process has it.
//! - [`SliceFollower`] is a node's view, which needs no JetStream access.
//! - [`telemetry`] has logs, metrics and the health check. [`roll_call`] and [`storage`] say what is running.

mod archive;
pub mod backup;
mod checkpoint;
mod commands;
mod connection;
mod endpoint;
mod follower;
mod head;
mod inbox;
pub mod memory;
mod reader;
mod requests;
mod role;
pub mod roll_call;
mod rotation;
mod slice;
pub mod storage;
mod stream;
pub mod telemetry;
mod watcher;

use std::{
    path::PathBuf,
    time::{SystemTime, UNIX_EPOCH},
};

use drayman_events::{Span, Timestamp};

pub use self::{
    archive::{Archive, ArchiveError, Kind, Listing, Object},
    checkpoint::{Checkpointer, is_lack_of_room},
    commands::{CommandClient, deliver},
    connection::{AskError, Bus, MIN_SERVER_VERSION, Unanswered, server_is_usable},
    endpoint::{Endpoint, is_loopback},
    follower::{Follower, News, Progress},
    head::last_index,
    reader::{Cursor, LogReader, ReadError, Step, Whereabouts},
    role::{Interrupted, Presence, Seat, await_vacancy, hold, is_held, is_still_vacant},
    slice::SliceFollower,
    stream::{AppendError, Extent, LogStream},
    telemetry::{Condition, Health},
};

/// What a service is started with.
#[derive(Debug, Clone)]
pub struct Context {
    pub bus: Bus,
    pub health: Health,
    /// Where the checkpoint goes. Without one, the service replays the log at every start.
    pub checkpoint: Option<PathBuf>,
}

/// Wall time, which is for display and recorded deadlines, never for measuring silence.
pub fn now() -> Timestamp {
    Timestamp::default() + Span::from(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub fn random_id<T: From<u128>>() -> T {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("Linux always has random bytes once it has booted");
    u128::from_be_bytes(bytes).into()
}

/// A spawned task that ends with its owner.
#[derive(Debug)]
struct Owned(tokio::task::JoinHandle<()>);

impl Owned {
    fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(task))
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.abort();
    }
}

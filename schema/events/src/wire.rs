//! Messages between processes, which are never stored. Each starts with a version and goes on in bincode.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Actor, AllocId, Command, Document, Filter, Incarnation, Index, NodeId, PressureSignal, Refused, Sender, SessionId,
    Signal, Span, TaskName, Timestamp,
    codec::{self, DecodeError},
    evictor::Reading,
    intervention::{ExecStep, Restarted},
};

const VERSION: u16 = 1;

/// The most commands in one request, and so how many answers the recorder keeps for a sender that may ask again.
pub const MAX_REQUEST_COMMANDS: usize = 256;
/// A message takes no further part once it is this large.
pub const TARGET_MESSAGE_BYTES: usize = 64 * 1024;

pub fn encode<T: Serialize>(message: &T) -> Vec<u8> {
    codec::encode(&(VERSION, message))
}

pub fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T, DecodeError> {
    take::<()>(&mut bytes)?;
    codec::decode(bytes)
}

/// Reads the version and the first part of a message, and moves past them.
pub fn take<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T, DecodeError> {
    match codec::take(bytes)? {
        VERSION => codec::take(bytes),
        other => Err(DecodeError::UnknownVersion(other)),
    }
}

/// Commands with consecutive numbers. A sender has one request open at a time, and resends it until it is answered.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub sender: Sender,
    pub first_number: u64,
    pub commands: Vec<(Actor, Command)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// One for each command, in order.
    Answers(Vec<Answer>),
    /// The recorder has too much queued. Send the same request again later.
    Busy,
    /// The request as a whole makes no sense, and was not recorded.
    Rejected(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    /// The log's last event once the command was handled. A projection that has reached it shows the outcome.
    pub index: Index,
    pub refused: Option<Refused>,
}

/// How far a node's slice of the log goes: the last event about that node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SliceHead {
    pub incarnation: Incarnation,
    pub index: Index,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// Reports are waiting in its outbox. A node that was down gets no work until they are recorded.
    pub unreported: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeartbeatReply {
    /// The next heartbeat is due well within this.
    pub ttl: Span,
    /// How much longer than `ttl` silence is borne.
    pub grace: Span,
    /// `None` if the cluster does not know the node.
    pub head: Option<SliceHead>,
}

/// Agents with one identity ask and answer each other with this. The one that has run for less time is refused.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Twin {
    pub session: SessionId,
    pub running_for: Span,
    /// Its host and data directory, for the other's error.
    pub place: String,
}

/// Asks gc to collect all that is finished, whatever its age. The answer is the [`Index`] at which it was done.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct CollectNow {
    /// What the caller has seen, which gc must see first.
    pub after: Index,
}

/// Asks gc to snapshot, archive, trim and expire. The answer is a `Result<Compacted, String>`, once all that is done.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct CompactNow {
    /// What the caller has seen, which the snapshot must include.
    pub after: Index,
    /// Instead of the configured one, for this run.
    pub retention: Option<Span>,
}

/// What a compaction did, and what it left.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compacted {
    /// The last event in the newest snapshot.
    pub snapshot_index: Index,
    /// The last event that has expired, or zero. Replay starts there.
    pub base_index: Index,
    /// By this run, as is `expired_events`.
    pub archived_events: u64,
    pub expired_events: u64,
    pub stream_bytes: u64,
    /// Of the segments.
    pub archive_bytes: u64,
    pub snapshot_bytes: u64,
    /// Of the audit events that outlived their segments.
    pub audit_bytes: u64,
}

/// What a drain would do to one allocation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PreviewedMove {
    pub alloc: AllocId,
    pub fate: Fate,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    /// For batch work, only if it has not finished by the deadline.
    MovesTo(NodeId),
    /// With which filter excluded how many nodes.
    FitsNowhere(Vec<(Filter, u32)>),
    /// It stops, and nothing replaces it.
    Stops,
    Stays,
}

/// Asks the relay for one chunk of the node's whole slice. The node sets the pace by asking.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SyncRequest {
    Begin,
    Continue {
        head: SliceHead,
        offset: u64,
    },
    /// Asks for no chunk, but how far the relay has got with the node's feed.
    Head,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum SyncReply {
    Chunk {
        head: SliceHead,
        bytes: Vec<u8>,
        last: bool,
    },
    /// The relay no longer has that transfer. Begin again.
    Expired,
    /// It follows the feed's messages up to there.
    Head(SliceHead),
}

/// A question for an agent. The answer is a `Result<T, NodeError>`, with the `T` named here.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeRequest {
    /// Gives a [`LogChunk`]. If there is nothing new, the agent waits up to `wait` for it.
    ReadLog { alloc: AllocId, task: TaskName, stream: LogStream, from: LogCursor, wait: Span },
    /// Gives a `Document<HostStats>`.
    HostStats,
    /// Gives an [`AllocStats`].
    AllocStats { alloc: AllocId },
    /// Removes all that routine clean-up may, whatever its age, or only that allocation's files. Gives `()`.
    Tidy { alloc: Option<AllocId> },
    /// Gives a [`FileStat`]. This path and the next two start at the allocation's directory.
    StatFile { alloc: AllocId, path: String },
    /// Gives a [`FileListing`] of the first names that sort after `after`.
    ListFiles { alloc: AllocId, path: String, after: Vec<u8> },
    /// Gives a [`FileChunk`] of up to `most` bytes. At the file's very end, the agent waits up to `wait` for more.
    ReadFile { alloc: AllocId, path: String, from: FileCursor, most: u64, wait: Span },
    /// Gives a [`crate::disk::DiskReply`] with a piece of the disk of an allocation that has ended.
    ReadDisk { alloc: AllocId, claim: crate::disk::Claim, offset: u64 },
    /// Gives a `Vec<TaskName>` of the tasks whose runs are to end.
    Restart { alloc: AllocId, tasks: Restarted, skip_shutdown_delay: bool },
    /// Gives a `Vec<TaskName>` of the tasks that get it.
    Signal { alloc: AllocId, task: Option<TaskName>, signal: Signal },
    /// Gives what the step says.
    Exec { alloc: AllocId, session: SessionId, step: ExecStep },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum NodeError {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    Forbidden(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogStream {
    Stdout,
    Stderr,
}

impl LogStream {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogCursor {
    /// This many bytes into the files that rotation has kept.
    AfterStart(u64),
    /// This many bytes before their end.
    BeforeEnd(u64),
    /// Within `<task>.<stream>.<file>`, as an earlier chunk gave it.
    At { file: u64, offset: u64 },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogChunk {
    pub data: Vec<u8>,
    /// With `offset`, the place just after `data`.
    pub file: u64,
    pub offset: u64,
    /// The file and the offset at which the stream ends for now.
    pub end: (u64, u64),
    /// Nothing follows for now.
    pub at_end: bool,
    /// Nothing will follow: this is the end, and the task will not run again.
    pub finished: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileInfo {
    /// Not always UTF-8.
    pub name: Vec<u8>,
    /// `st_mode`: the kind and the permissions.
    pub mode: u32,
    pub size: u64,
    pub modified: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStat {
    pub info: FileInfo,
    /// To judge by its start. `None` unless it is a file that may be read.
    pub is_text: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileListing {
    pub entries: Vec<FileInfo>,
    /// Where the next page starts, if there is one.
    pub more_after: Option<Vec<u8>>,
}

/// So many bytes from either end, or else the other end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileCursor {
    AfterStart(u64),
    BeforeEnd(u64),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileChunk {
    pub data: Vec<u8>,
    /// Just after `data`.
    pub offset: u64,
    pub size: u64,
    /// Differs once another file has taken this one's name.
    pub identity: (u64, u64),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HostStats {
    pub at: Timestamp,
    pub uptime: Span,
    pub memory_total_bytes: u64,
    pub memory_available_bytes: u64,
    pub memory_free_bytes: u64,
    pub cpu_used_mhz: f64,
    /// Of the filesystem that holds allocations.
    pub disk_total_bytes: u64,
    pub disk_available_bytes: u64,
    /// The evictor's latest.
    #[serde(default)]
    pub signals: BTreeMap<PressureSignal, Reading>,
    #[serde(default)]
    pub processors: Vec<ProcessorUse>,
    #[serde(default)]
    pub inodes_used_percent: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ProcessorUse {
    pub name: String,
    pub user_percent: f64,
    /// Interrupts too.
    pub system_percent: f64,
}

/// The usage of each running task.
pub type AllocStats = Document<BTreeMap<TaskName, TaskStats>>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskStats {
    pub at: Timestamp,
    pub memory_rss_bytes: u64,
    /// Its working set: all that it is charged for, less the file cache. `None` without a cgroup.
    #[serde(default)]
    pub memory_used_bytes: Option<u64>,
    #[serde(default)]
    pub memory_cache_bytes: Option<u64>,
    /// Processes and threads.
    #[serde(default)]
    pub pids: u64,
    pub cpu_used_mhz: f64,
    /// Of one processor.
    #[serde(default)]
    pub cpu_percent: f64,
}

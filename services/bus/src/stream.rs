//! The JetStream stream that holds the log.

mod founding;

use std::time::Duration;

use anyhow::{Context, bail};
use async_nats::{
    Subscriber,
    jetstream::{
        self,
        consumer::{AckPolicy, DeliverPolicy, push},
        message::PublishMessage,
        stream::Info,
    },
};
use bytes::Bytes;
use drayman_events::{ClusterId, Incarnation, Timestamp, record::Position, subjects};
use serde_json::json;

pub(crate) use self::founding::Switch;
use crate::{
    Bus, Cursor, MIN_SERVER_VERSION, ReadError,
    requests::{ASK_AGAIN, fetch, info, purge},
    server_is_usable,
};

/// Kept outside the messages, so that junk at the head of the stream cannot pose as the cluster.
const CLUSTER_KEY: &str = "drayman.cluster";
/// Only a restored log has these two.
const INCARNATION_KEY: &str = "drayman.incarnation";
const ORIGIN_KEY: &str = "drayman.origin";
const FLOOR_KEY: &str = "drayman.archive_floor";
const PATIENCE: Duration = Duration::from_secs(2);
/// A leader that has gone never answers. Giving up on a slow one costs only a look in the slot.
const APPEND_PATIENCE: Duration = Duration::from_millis(400);
pub(crate) const CONSUMER_HEARTBEAT: Duration = Duration::from_millis(500);

#[derive(Debug, Clone)]
pub struct LogStream {
    bus: Bus,
    jetstream: jetstream::Context,
}

/// What the stream holds at one moment.
#[derive(Debug, Clone, Copy)]
pub struct Extent {
    /// `None` if Drayman did not make the stream.
    pub cluster: Option<ClusterId>,
    pub incarnation: Option<Incarnation>,
    /// The sequence that stands for the last record that was restored, or zero.
    pub origin: u64,
    /// What the archive held up to this sequence of its own is from a log that was lost, and not replaced by a restore.
    pub archive_floor: u64,
    pub first_sequence: u64,
    pub last_sequence: u64,
    pub bytes: u64,
    pub replicas: usize,
    /// Without one, the figures are those of any replica.
    pub has_leader: bool,
    pub created: Timestamp,
    /// The server's stream still starts at `origin`. The sequences above are given as if it did not.
    pub starts_at_origin: bool,
}

impl Extent {
    pub fn is_restored(&self) -> bool {
        self.origin > 0
    }

    pub fn is_log_of(&self, position: Position) -> bool {
        (self.cluster, self.incarnation) == (Some(position.cluster), Some(position.incarnation))
    }
}

/// The message may or may not have been stored. Look in the slot.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct AppendError(String);

impl LogStream {
    pub fn new(bus: &Bus) -> Self {
        let mut jetstream = jetstream::new(bus.client().clone());
        jetstream.set_timeout(PATIENCE);
        Self { bus: bus.clone(), jetstream }
    }

    pub(crate) fn context(&self) -> jetstream::Context {
        self.jetstream.clone()
    }

    /// An error if the server is too old to be trusted with the log.
    pub async fn check_server(&self) -> anyhow::Result<()> {
        self.bus.wait_until_connected().await;
        let version = self.bus.client().server_info().version;
        if !server_is_usable(&version) {
            bail!("nats-server is version {version}, and Drayman needs {MIN_SERVER_VERSION} or newer");
        }
        Ok(())
    }

    /// Drops every message up to `cursor`, which the archive must hold.
    pub async fn trim(&self, cursor: Cursor) -> anyhow::Result<()> {
        let extent = self.extent().await?.filter(|extent| extent.is_log_of(cursor.position));
        if extent.ok_or(ReadError::Replaced)?.first_sequence.max(1) <= cursor.sequence {
            purge(&self.jetstream, subjects::STREAM, json!({"seq": cursor.sequence + 1})).await?;
        }
        Ok(())
    }

    /// Purges a restored stream past its origin, as must be done before its first record. Repeating it does no harm.
    ///
    /// At a restart, some nats-servers, such as 2.10.27, empty a stream that still starts where it was made to.
    pub async fn pass_origin(&self, extent: Extent) -> anyhow::Result<()> {
        if extent.starts_at_origin {
            purge(&self.jetstream, subjects::STREAM, json!({"seq": extent.origin + 1})).await?;
        }
        Ok(())
    }

    /// `None` if there is no stream.
    pub async fn extent(&self) -> anyhow::Result<Option<Extent>> {
        self.bus.wait_until_connected().await;
        let Some(Info { config, state, created, cluster: group, .. }) = info(&self.jetstream, subjects::STREAM).await?
        else {
            return Ok(None);
        };
        let cluster = config.metadata.get(CLUSTER_KEY).and_then(|id| id.parse().ok());
        let restored = config.metadata.get(INCARNATION_KEY).and_then(|id| id.parse().ok());
        // A stream from an earlier build has no such key, and its first record at its first sequence.
        let origin = config.metadata.get(ORIGIN_KEY).and_then(|origin| origin.parse().ok());
        let origin = origin.unwrap_or(config.first_sequence.unwrap_or(0).saturating_sub(1));
        let starts_at_origin = origin > 0 && state.first_sequence <= origin;
        Ok(Some(Extent {
            cluster,
            incarnation: cluster.map(|cluster| restored.unwrap_or(Position::start(cluster).incarnation)),
            origin,
            archive_floor: config.metadata.get(FLOOR_KEY).and_then(|floor| floor.parse().ok()).unwrap_or(0),
            first_sequence: if starts_at_origin { origin.saturating_add(1) } else { state.first_sequence },
            last_sequence: state.last_sequence.max(origin),
            bytes: state.bytes,
            replicas: config.num_replicas,
            has_leader: group.is_none_or(|group| group.leader.is_some_and(|leader| !leader.is_empty())),
            created: Timestamp::from_unix_nanos(created.unix_timestamp_nanos().try_into().unwrap_or_default()),
            starts_at_origin,
        }))
    }

    /// `None` if that slot is empty, or there is no stream.
    pub async fn message(&self, sequence: u64) -> anyhow::Result<Option<Vec<u8>>> {
        self.bus.wait_until_connected().await;
        let found = fetch(&self.jetstream, subjects::STREAM, json!({"seq": sequence}), ASK_AGAIN).await?;
        Ok(found.map(|message| message.data))
    }

    /// The server's word, at most once, of each deletion of the stream.
    pub async fn deletions(&self) -> anyhow::Result<Subscriber> {
        self.bus.subscribe(format!("$JS.EVENT.ADVISORY.STREAM.DELETED.{}", subjects::STREAM)).await
    }

    /// Stores `record` only if the stream still ends at `last_sequence`.
    pub async fn append(&self, record: Bytes, last_sequence: u64) -> Result<(), AppendError> {
        let message = PublishMessage::build().payload(record).expected_last_sequence(last_sequence);
        let stored = async { self.jetstream.send_publish(subjects::LOG, message).await?.await };
        let mut connection = self.bus.connection();
        _ = connection.wait_for(|connected| *connected).await;
        let acknowledgement = tokio::select! {
            biased;
            stored = stored => stored.map_err(|error| AppendError(error.to_string()))?,
            _ = connection.changed() => return Err(AppendError("the connection was lost".to_owned())),
            () = tokio::time::sleep(APPEND_PATIENCE) => return Err(AppendError("no leader answers".to_owned())),
        };
        if acknowledgement.sequence == last_sequence + 1 {
            Ok(())
        } else {
            Err(AppendError(format!("it was acknowledged as message {}", acknowledgement.sequence)))
        }
    }

    /// Has the server push every message from `start_sequence` on to `inbox`, for as long as somebody listens there.
    pub(crate) async fn push_to(&self, inbox: String, start_sequence: u64) -> anyhow::Result<()> {
        let config = push::Config {
            deliver_subject: inbox,
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence },
            ack_policy: AckPolicy::None,
            max_deliver: 1,
            flow_control: true,
            idle_heartbeat: CONSUMER_HEARTBEAT,
            memory_storage: true,
            num_replicas: 1,
            inactive_threshold: Duration::from_secs(5),
            ..push::Config::default()
        };
        self.jetstream.create_consumer_on_stream(config, subjects::STREAM).await.context("cannot create a consumer")?;
        Ok(())
    }
}

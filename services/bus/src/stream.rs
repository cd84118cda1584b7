//! The JetStream stream that holds the log.

use std::time::Duration;

use anyhow::{Context, bail};
use async_nats::jetstream::{
    self, ErrorCode,
    consumer::{AckPolicy, DeliverPolicy, push},
    context::GetStreamErrorKind,
    message::PublishMessage,
    response::Response,
    stream::{Config, DiscardPolicy, StorageType},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use drayman_events::{ClusterId, subjects};
use serde::Deserialize;

use crate::{Bus, MIN_SERVER_VERSION, server_is_usable};

/// Kept outside the messages, so that junk at the head of the stream cannot pose as the cluster.
const CLUSTER_KEY: &str = "drayman.cluster";
const PATIENCE: Duration = Duration::from_secs(2);
pub(crate) const CONSUMER_HEARTBEAT: Duration = Duration::from_secs(1);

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
    pub first_sequence: u64,
    pub last_sequence: u64,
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

    /// Makes the stream for a new cluster, unless it exists.
    pub async fn ensure(&self, replicas: usize) -> anyhow::Result<()> {
        if self.extent().await?.is_some() {
            return Ok(());
        }
        let config = Config {
            name: subjects::STREAM.to_owned(),
            subjects: vec![subjects::LOG.to_owned()],
            storage: StorageType::File,
            num_replicas: replicas,
            discard: DiscardPolicy::New,
            deny_delete: true,
            metadata: [(CLUSTER_KEY.to_owned(), crate::random_id::<ClusterId>().to_string())].into(),
            ..Config::default()
        };
        self.jetstream.create_stream(config).await.context("cannot create the stream")?;
        Ok(())
    }

    /// `None` if there is no stream.
    pub async fn extent(&self) -> anyhow::Result<Option<Extent>> {
        self.bus.wait_until_connected().await;
        let stream = match self.jetstream.get_stream(subjects::STREAM).await {
            Ok(stream) => stream,
            Err(error) => match error.kind() {
                GetStreamErrorKind::JetStream(error) if error.error_code() == ErrorCode::STREAM_NOT_FOUND => {
                    return Ok(None);
                }
                _ => return Err(error).context("JetStream does not answer; is it enabled?"),
            },
        };
        let info = stream.cached_info();
        Ok(Some(Extent {
            cluster: info.config.metadata.get(CLUSTER_KEY).and_then(|id| id.parse().ok()),
            first_sequence: info.state.first_sequence,
            last_sequence: info.state.last_sequence,
        }))
    }

    /// `None` if that slot is empty, or there is no stream. Its headers are not read, because junk may have any.
    pub async fn message(&self, sequence: u64) -> anyhow::Result<Option<Vec<u8>>> {
        #[derive(Deserialize)]
        struct Found {
            message: Stored,
        }
        #[derive(Deserialize)]
        struct Stored {
            #[serde(default)]
            data: String,
        }

        self.bus.wait_until_connected().await;
        let (subject, request) = (format!("STREAM.MSG.GET.{}", subjects::STREAM), serde_json::json!({"seq": sequence}));
        match self.jetstream.request(subject, &request).await? {
            Response::Ok(Found { message }) => Ok(Some(BASE64_STANDARD.decode(message.data)?)),
            Response::Err { error } => match error.error_code() {
                ErrorCode::NO_MESSAGE_FOUND | ErrorCode::STREAM_NOT_FOUND => Ok(None),
                _ => Err(error).with_context(|| format!("cannot fetch message {sequence}")),
            },
        }
    }

    /// Stores `record` only if the stream still ends at `last_sequence`.
    pub async fn append(&self, record: Bytes, last_sequence: u64) -> Result<(), AppendError> {
        let message = PublishMessage::build().payload(record).expected_last_sequence(last_sequence);
        let stored = async { self.jetstream.send_publish(subjects::LOG, message).await?.await };
        let mut connection = self.bus.connection();
        _ = connection.wait_for(|connected| *connected).await;
        let acknowledgement = tokio::select! {
            stored = stored => stored.map_err(|error| AppendError(error.to_string()))?,
            _ = connection.changed() => return Err(AppendError("the connection was lost".to_owned())),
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

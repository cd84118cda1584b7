//! A JetStream object store, in its standard layout, so that `nats object` can read it.
//!
//! The client library's own reads through consumers that stall, asks replicas that lag, and leaves a marker for each
//! deleted object for good. It also cannot tell an upload that was abandoned from one that is slow.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, ensure};
use async_nats::jetstream::{
    self, ErrorCode,
    message::PublishMessage,
    response::Response,
    stream::{Config, DiscardPolicy, StorageType},
};
use base64::prelude::{BASE64_URL_SAFE, Engine};
use bytes::Bytes;
use drayman_events::{SessionId, Timestamp};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Bus,
    requests::{ASK_AGAIN, ask, fetch, info, purge},
};

const BUCKET: &str = "DRAYMAN";
pub(crate) const STREAM: &str = "OBJ_DRAYMAN";
const CHUNKS: &str = "$O.DRAYMAN.C.";
pub(super) const LABELS: &str = "$O.DRAYMAN.M.";
const CHUNK_BYTES: usize = 256 << 10;
/// Outlasts the election of a leader.
const PATIENCE: Duration = Duration::from_secs(12);
/// An upload that has lost a chunk starts again.
const STORE_PATIENCE: Duration = Duration::from_secs(5);
/// A chunk may be slow only because it is large, and a second copy would not help it.
const ASK_AGAIN_FOR_CHUNK: Duration = Duration::from_secs(2);
const REQUESTS_AT_ONCE: usize = 16;

#[derive(Debug, Clone)]
pub(crate) struct Bucket {
    jetstream: jetstream::Context,
}

/// The message that makes chunks an object. The standard fixes its fields.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Label {
    pub name: String,
    pub description: String,
    bucket: String,
    nuid: String,
    pub size: u64,
    chunks: u64,
    digest: String,
    #[serde(skip_serializing)]
    deleted: bool,
    /// The server's, as is `stored_at`.
    #[serde(skip)]
    pub sequence: u64,
    #[serde(skip)]
    pub stored_at: Timestamp,
}

#[derive(Default, Deserialize)]
struct Contents {
    last_seq: u64,
    #[serde(default)]
    subjects: BTreeMap<String, u64>,
}

fn label_subject(name: &str) -> String {
    format!("{LABELS}{}", BASE64_URL_SAFE.encode(name))
}

fn name_in(subject: &str) -> Option<String> {
    String::from_utf8(BASE64_URL_SAFE.decode(subject.strip_prefix(LABELS)?).ok()?).ok()
}

fn new_nuid() -> String {
    format!("{:032x}", crate::random_id::<SessionId>().as_u128())
}

impl Bucket {
    pub fn new(bus: &Bus) -> Self {
        let mut jetstream = jetstream::new(bus.client().clone());
        jetstream.set_timeout(PATIENCE);
        Self { jetstream }
    }

    /// Zero if there is no store.
    pub async fn last_sequence(&self) -> anyhow::Result<u64> {
        Ok(info(&self.jetstream, STREAM).await?.map_or(0, |info| info.state.last_sequence))
    }

    /// Makes the store, with at least that many replicas.
    pub async fn ensure(&self, replicas: usize) -> anyhow::Result<()> {
        match info(&self.jetstream, STREAM).await?.map(|info| info.config) {
            Some(config) if config.num_replicas >= replicas => {}
            Some(config) => _ = self.jetstream.update_stream(Config { num_replicas: replicas, ..config }).await?,
            None => {
                let config = Config {
                    name: STREAM.to_owned(),
                    description: Some("Drayman's snapshots and archived records".to_owned()),
                    subjects: vec![format!("{CHUNKS}>"), format!("{LABELS}>")],
                    storage: StorageType::File,
                    num_replicas: replicas,
                    discard: DiscardPolicy::New,
                    allow_rollup: true,
                    allow_direct: true,
                    ..Config::default()
                };
                self.jetstream.create_stream(config).await.context("cannot create the object store")?;
            }
        }
        Ok(())
    }

    /// The subjects that start with `prefix`.
    async fn contents(&self, prefix: &str) -> anyhow::Result<Contents> {
        #[derive(Deserialize)]
        struct Page {
            state: Contents,
            #[serde(default)]
            total: usize,
        }

        let mut all = Contents::default();
        loop {
            let request = json!({"subjects_filter": format!("{prefix}>"), "offset": all.subjects.len()});
            let page = ask(&self.jetstream, format!("STREAM.INFO.{STREAM}"), &request, ASK_AGAIN).await?;
            let Page { state, total } = match page {
                Response::Ok(page) => page,
                Response::Err { error } if error.error_code() == ErrorCode::STREAM_NOT_FOUND => return Ok(all),
                Response::Err { error } => return Err(error).context("cannot list the object store"),
            };
            let is_last = state.subjects.is_empty() || all.subjects.len() + state.subjects.len() >= total;
            all.last_seq = state.last_seq;
            all.subjects.extend(state.subjects);
            if is_last {
                return Ok(all);
            }
        }
    }

    /// The objects whose names are `wanted`, as they were at one moment.
    pub(super) async fn list(&self, wanted: impl Fn(&str) -> bool) -> anyhow::Result<Vec<Label>> {
        loop {
            let subjects = self.contents(LABELS).await?.subjects.into_keys();
            let subjects = subjects.filter(|subject| name_in(subject).is_some_and(|name| wanted(&name))).collect();
            if let Some(labels) = self.labels(subjects).await? {
                return Ok(labels);
            }
        }
    }

    /// `None` if one has just been deleted, since what took its place may not be among them.
    async fn labels(&self, subjects: Vec<String>) -> anyhow::Result<Option<Vec<Label>>> {
        let last_of = |subject| fetch(&self.jetstream, STREAM, json!({"last_by_subj": subject}), ASK_AGAIN);
        let requests = stream::iter(subjects).map(last_of);
        let messages: Vec<_> = requests.buffered(REQUESTS_AT_ONCE).try_collect().await?;
        let Some(messages) = messages.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
        let labels = messages.into_iter().filter_map(|message| {
            let label: Label = serde_json::from_slice(&message.data).ok()?;
            (!label.deleted).then_some(Label { sequence: message.sequence, stored_at: message.time, ..label })
        });
        Ok(Some(labels.collect()))
    }

    /// `None` if it has been deleted. If chunks have been lost, it is short.
    pub(super) async fn read(&self, label: &Label) -> anyhow::Result<Option<Vec<u8>>> {
        let bytes = self.chunks_before(label.sequence, label.chunks).await?;
        if bytes.len() as u64 == label.size {
            return Ok(Some(bytes));
        }
        let still = self.labels(vec![label_subject(&label.name)]).await?;
        Ok(still.is_some_and(|labels| !labels.is_empty()).then_some(bytes))
    }

    async fn chunks_before(&self, sequence: u64, count: u64) -> anyhow::Result<Vec<u8>> {
        let chunk = |at| fetch(&self.jetstream, STREAM, json!({"seq": at}), ASK_AGAIN_FOR_CHUNK);
        let mut chunks = stream::iter(sequence.saturating_sub(count)..sequence).map(chunk).buffered(4);
        let mut bytes = Vec::new();
        while let Some(Some(chunk)) = chunks.try_next().await? {
            bytes.extend(chunk.data);
        }
        Ok(bytes)
    }

    /// Stores the chunks, reads them back, and only then makes them an object.
    ///
    /// It fails if anything else is stored meanwhile. That is how [`Bucket::sweep`] keeps what it deletes from ever
    /// becoming an object.
    pub(super) async fn write(&self, name: &str, description: &str, bytes: &Bytes) -> anyhow::Result<Label> {
        let (nuid, mut last, mut chunks) = (new_nuid(), None, 0);
        let mut digest = ring::digest::Context::new(&ring::digest::SHA256);
        for chunk in bytes.chunks(CHUNK_BYTES) {
            last = Some(self.store(format!("{CHUNKS}{nuid}"), bytes.slice_ref(chunk), last).await?);
            digest.update(chunk);
            chunks += 1;
        }
        let sequence = last.context("it is empty")? + 1;
        ensure!(self.chunks_before(sequence, chunks).await? == *bytes, "it does not read back as it was written");
        let label = Label {
            name: format!("{name}-{}", &nuid[..12]),
            description: description.to_owned(),
            bucket: BUCKET.to_owned(),
            nuid,
            size: bytes.len() as u64,
            chunks,
            digest: format!("SHA-256={}", BASE64_URL_SAFE.encode(digest.finish())),
            deleted: false,
            sequence,
            stored_at: crate::now(),
        };
        self.store(label_subject(&label.name), serde_json::to_vec(&label)?.into(), last).await?;
        Ok(label)
    }

    /// Stores an empty object, which is all in its description. It stands for any earlier one of that name.
    pub(super) async fn write_note(&self, name: &str, description: String) -> anyhow::Result<()> {
        let label = Label {
            name: name.to_owned(),
            description,
            bucket: BUCKET.to_owned(),
            nuid: new_nuid(),
            digest: format!("SHA-256={}", BASE64_URL_SAFE.encode(ring::digest::digest(&ring::digest::SHA256, &[]))),
            ..Label::default()
        };
        self.store(label_subject(name), serde_json::to_vec(&label)?.into(), None).await.map(drop)
    }

    pub(super) async fn note(&self, name: &str) -> anyhow::Result<Option<Label>> {
        Ok(self.labels(vec![label_subject(name)]).await?.and_then(|mut labels| labels.pop()))
    }

    /// Spares a later one of the same name.
    pub(super) async fn delete_note(&self, note: &Label) -> anyhow::Result<()> {
        purge(&self.jetstream, STREAM, json!({"filter": label_subject(&note.name), "seq": note.sequence + 1})).await
    }

    async fn store(&self, subject: String, payload: Bytes, after: Option<u64>) -> anyhow::Result<u64> {
        let message = after.into_iter().fold(PublishMessage::build(), PublishMessage::expected_last_sequence);
        let stored = async { self.jetstream.send_publish(subject, message.payload(payload)).await?.await };
        Ok(tokio::time::timeout(STORE_PATIENCE, stored).await.context("the object store does not answer")??.sequence)
    }

    pub(super) async fn delete(&self, label: &Label) -> anyhow::Result<()> {
        self.purge(label_subject(&label.name)).await?;
        self.purge(format!("{CHUNKS}{}", label.nuid)).await
    }

    async fn purge(&self, subject: String) -> anyhow::Result<()> {
        purge(&self.jetstream, STREAM, json!({"filter": subject})).await
    }

    /// Deletes the chunks that belong to no object. An upload that is under way fails, and starts again.
    pub(super) async fn sweep(&self) -> anyhow::Result<()> {
        let mut loose = self.loose(self.contents(CHUNKS).await?.subjects.into_keys().collect()).await?;
        if loose.is_empty() {
            return Ok(());
        }
        let fence = format!("{CHUNKS}{}", new_nuid());
        let fenced_at = self.store(fence.clone(), Bytes::new(), None).await?;
        ensure!(self.contents(LABELS).await?.last_seq >= fenced_at, "the object store answers from the past");
        loose.insert(fence);
        for subject in self.loose(loose).await? {
            self.purge(subject).await?;
        }
        Ok(())
    }

    async fn loose(&self, mut chunks: BTreeSet<String>) -> anyhow::Result<BTreeSet<String>> {
        for label in self.list(|_| true).await? {
            chunks.remove(&format!("{CHUNKS}{}", label.nuid));
        }
        Ok(chunks)
    }
}

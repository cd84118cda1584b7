//! Makes the stream, for a new cluster or for a restored log.
//!
//! NATS cannot swap one stream for another in one request. So a restore first stores a note of the new one in the
//! archive, and whoever finds that note and no stream finishes the switch.

use std::time::Duration;

use anyhow::{Context, ensure};
use async_nats::jetstream::stream::{Config, DiscardPolicy, StorageType};
use drayman_events::{ClusterId, Incarnation, subjects};
use serde::{Deserialize, Serialize};
use tracing::{debug, warn};

use super::{CLUSTER_KEY, FLOOR_KEY, INCARNATION_KEY, LogStream, ORIGIN_KEY};
use crate::{Archive, ReadError, archive::Bucket};

/// More records than a recorder can append between a look at the stream and its deletion.
const SWITCH_MARGIN: u64 = 1_000_000;
const SWITCH_ATTEMPTS: u32 = 20;

/// The stream that a restore is about to make.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Switch {
    cluster: ClusterId,
    pub incarnation: Incarnation,
    first_sequence: u64,
    replicas: usize,
    archive_floor: u64,
}

impl Switch {
    fn config(self) -> Config {
        let mut config = config(self.cluster, self.replicas, self.archive_floor);
        config.metadata.insert(INCARNATION_KEY.to_owned(), self.incarnation.to_string());
        // No record takes that sequence, so none can be appended until `pass_origin` has moved the stream beyond it.
        config.metadata.insert(ORIGIN_KEY.to_owned(), self.first_sequence.to_string());
        Config { first_sequence: Some(self.first_sequence), ..config }
    }

    fn succeed(&mut self, last_sequence: u64, replicas: usize, archive_floor: u64) {
        self.first_sequence = self.first_sequence.max(last_sequence + SWITCH_MARGIN);
        self.replicas = replicas;
        self.archive_floor = self.archive_floor.min(archive_floor);
    }
}

fn config(cluster: ClusterId, replicas: usize, archive_floor: u64) -> Config {
    let metadata = [(CLUSTER_KEY, cluster.to_string()), (FLOOR_KEY, archive_floor.to_string())];
    Config {
        name: subjects::STREAM.to_owned(),
        subjects: vec![subjects::LOG.to_owned()],
        storage: StorageType::File,
        num_replicas: replicas,
        discard: DiscardPolicy::New,
        deny_delete: true,
        metadata: metadata.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
        ..Config::default()
    }
}

impl LogStream {
    /// Unless there is a stream, finishes a restore that was cut short, or else founds a new cluster.
    pub async fn ensure(&self, replicas: usize) -> anyhow::Result<()> {
        let archive = Archive::new(&self.bus);
        if self.extent().await?.is_none() {
            let config = match archive.pending_switch().await? {
                Some(switch) => switch.config(),
                None => {
                    let bucket = Bucket::new(&self.bus);
                    // NATS places replicas only on servers that are up, and one may be down at the first compaction.
                    if replicas > 1 {
                        bucket
                            .ensure(replicas)
                            .await
                            .with_context(|| format!("NATS cannot keep {replicas} replicas"))?;
                    }
                    config(crate::random_id(), replicas, bucket.last_sequence().await?)
                }
            };
            self.jetstream.create_stream(config).await.context("cannot create the stream")?;
            let extent = self.extent().await?.context("the stream was deleted")?;
            archive.warn_of_orphans(extent).await?;
        }
        // Before any record follows, which making the same stream again would not bring back.
        archive.forget_finished_switch().await
    }

    /// Replaces the log with the history that has been uploaded under `incarnation`, which must be a new one.
    ///
    /// The new stream is empty and starts far beyond the old one, so nothing meant for that, an append or a trim, can
    /// touch it. It has as many replicas as the old one, or `replicas` if there is none.
    pub async fn switch_to(&self, incarnation: Incarnation, replicas: usize) -> anyhow::Result<()> {
        let archive = Archive::new(&self.bus);
        let listing = archive.list(incarnation).await?;
        let head = listing.head().context("no history has been uploaded")?.end();
        let snapshot = listing.newest_snapshot().map(|snapshot| snapshot.end().hash);
        ensure!(snapshot == Some(head.hash), "the uploaded records do not lead to the uploaded snapshot");
        archive.kept_audit(&listing).await?;

        let archive_floor = listing.first_sequence().saturating_sub(1);
        let mut switch =
            Switch { cluster: head.cluster, incarnation, first_sequence: SWITCH_MARGIN, replicas, archive_floor };
        if self.extent().await?.is_none() {
            if let Some(cut_short) = archive.pending_switch().await? {
                switch.succeed(cut_short.first_sequence, replicas.max(cut_short.replicas), cut_short.archive_floor);
            }
            let replicated = Bucket::new(&self.bus).ensure(switch.replicas).await;
            replicated.with_context(|| format!("NATS cannot keep {} replicas", switch.replicas))?;
        }
        let mut failures = 0;
        while let Err(error) = self.replace(&archive, &mut switch).await {
            failures += 1;
            ensure!(failures < SWITCH_ATTEMPTS, "cannot replace the stream: {error:#}");
            debug!("cannot replace the stream, and will try again: {error:#}");
            tokio::time::sleep(Duration::from_millis(50) * failures).await;
        }
        if let Err(error) = archive.forget_finished_switch().await {
            warn!("the note of the switch is left for the recorder to delete: {error:#}");
        }
        Ok(())
    }

    async fn replace(&self, archive: &Archive, switch: &mut Switch) -> anyhow::Result<()> {
        let old = self.extent().await?;
        if let Some(old) = old {
            if old.incarnation == Some(switch.incarnation) {
                return Ok(());
            }
            ensure!(old.cluster.is_some(), ReadError::ForeignStream);
            switch.succeed(old.last_sequence, old.replicas, old.archive_floor);
        }
        archive.note_switch(*switch).await?;
        if old.is_some() {
            self.jetstream.delete_stream(subjects::STREAM).await?;
        }
        self.jetstream.create_stream(switch.config()).await?;
        Ok(())
    }
}

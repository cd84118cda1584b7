//! What may be deleted from the archive, and what must stay although the log does not use it.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use drayman_events::{Incarnation, Span, Timestamp};
use tracing::warn;

use super::{Archive, Listing, Object, bucket::Label};
use crate::{Extent, stream::Switch};

/// Another incarnation's objects may be a restore that is under way, until nothing has been added for this long.
const ABANDONED_AFTER: Span = Span::from_secs(24 * 3600);
/// A switch takes seconds. One that never began must not take effect if the stream is lost much later.
const SWITCH_ABANDONED_AFTER: Span = Span::from_secs(600);
const SWITCH_NOTE: &str = "switch";

/// Nobody asked for such a log to be discarded, and its archive may be the only copy of it.
fn is_orphan(objects: &[Object], extent: Extent) -> bool {
    objects.iter().any(|it| Some(it.incarnation) != extent.incarnation && it.label.sequence <= extent.archive_floor)
}

impl Archive {
    pub(crate) async fn note_switch(&self, switch: Switch) -> anyhow::Result<()> {
        self.bucket.write_note(SWITCH_NOTE, serde_json::to_string(&switch)?).await
    }

    pub(crate) async fn pending_switch(&self) -> anyhow::Result<Option<Switch>> {
        Ok(self.switch_note().await?.map(|(switch, _)| switch))
    }

    async fn switch_note(&self) -> anyhow::Result<Option<(Switch, Label)>> {
        let note = self.bucket.note(SWITCH_NOTE).await?;
        Ok(note.and_then(|note| Some((serde_json::from_str(&note.description).ok()?, note))))
    }

    pub(crate) async fn forget_finished_switch(&self) -> anyhow::Result<()> {
        let Some((switch, note)) = self.switch_note().await? else { return Ok(()) };
        if self.is_current(switch.incarnation).await? {
            self.bucket.delete_note(&note).await?;
        }
        Ok(())
    }

    async fn is_current(&self, incarnation: Incarnation) -> anyhow::Result<bool> {
        Ok(self.stream.extent().await?.is_some_and(|extent| extent.incarnation == Some(incarnation)))
    }

    /// Deletes an incarnation that is not the log's, nor about to be, as after a restore that failed.
    pub async fn discard(&self, incarnation: Incarnation) -> anyhow::Result<()> {
        // In this order, since the note goes only after the stream has come.
        let is_next = self.pending_switch().await?.is_some_and(|switch| switch.incarnation == incarnation);
        ensure!(!is_next && !self.is_current(incarnation).await?, "the log may still need that archive");
        self.delete(&self.objects(&format!("{incarnation}/")).await?).await
    }

    /// Deletes what has expired, been superseded, been left half written, or belongs to a log that a restore replaced.
    pub async fn sweep(&self, extent: Extent, now: Timestamp) -> anyhow::Result<()> {
        let mut next = None;
        if let Some((switch, note)) = self.switch_note().await? {
            if Some(switch.incarnation) == extent.incarnation || now.since(note.stored_at) > SWITCH_ABANDONED_AFTER {
                self.bucket.delete_note(&note).await?;
            } else {
                next = Some(switch.incarnation);
            }
        }
        for (incarnation, objects) in self.incarnations().await? {
            let last_stored = objects.iter().map(Object::stored_at).max().unwrap_or_default();
            let is_over =
                (extent.is_restored() && last_stored < extent.created) || now.since(last_stored) > ABANDONED_AFTER;
            if Some(incarnation) == extent.incarnation {
                self.delete(Listing::new(objects).spare()).await?;
            } else if is_over && next != Some(incarnation) && !is_orphan(&objects, extent) {
                // The log may have been restored to it since `extent` was read.
                self.discard(incarnation).await?;
            }
        }
        self.bucket.sweep().await
    }

    /// Names each archive that has outlived its stream.
    pub async fn warn_of_orphans(&self, extent: Extent) -> anyhow::Result<()> {
        if extent.archive_floor == 0 {
            return Ok(());
        }
        for (incarnation, _) in self.incarnations().await?.iter().filter(|(_, objects)| is_orphan(objects, extent)) {
            warn!(
                "the archive holds another log, whose stream is gone, and will keep it; \
                 `drayman log export FILE --nats URL --archive {incarnation}` saves it for a restore"
            );
        }
        Ok(())
    }

    async fn incarnations(&self) -> anyhow::Result<BTreeMap<Incarnation, Vec<Object>>> {
        let mut incarnations = BTreeMap::<_, Vec<_>>::new();
        for object in self.objects("").await? {
            incarnations.entry(object.incarnation).or_default().push(object);
        }
        Ok(incarnations)
    }

    async fn delete(&self, objects: impl IntoIterator<Item = &Object>) -> anyhow::Result<()> {
        for object in objects {
            self.bucket.delete(&object.label).await.with_context(|| format!("cannot delete {}", object.name()))?;
        }
        Ok(())
    }
}

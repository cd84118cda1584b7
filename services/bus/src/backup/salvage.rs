//! Exports a log from its archive alone, after its stream has been lost.

use std::path::Path;

use anyhow::{Context, ensure};
use drayman_archive::{Snapshot, export::ExportWriter};
use drayman_events::{Incarnation, record::Position};
use drayman_state::{Scope, State};

use super::{Draft, Reached, Summary, extent};
use crate::{Archive, Bus};

/// Blocks on the file, so it is for a process with nothing else to do.
pub async fn salvage(bus: &Bus, incarnation: Incarnation, path: &Path, reached: &Reached) -> anyhow::Result<Summary> {
    let current = extent(bus).await?.and_then(|extent| extent.incarnation);
    ensure!(current != Some(incarnation), "that is the present log, whose archive is only part of it; omit --archive");
    let archive = Archive::new(bus);
    let listing = archive.list(incarnation).await?;
    let head = listing.head().with_context(|| format!("the archive holds no log {incarnation}"))?.end();
    let Snapshot { mut position, state } = match listing.base() {
        Some(base) => archive.snapshot(base, Scope::Everything).await?,
        None => Snapshot { position: Position::start(head.cluster), state: State::new(Scope::Everything) },
    };
    let (draft, cannot_write) = (Draft::create(path)?, || format!("cannot write {}", path.display()));
    let mut writer = ExportWriter::start(draft.file(), position, &state).with_context(cannot_write)?;
    archive.kept_audit(&listing).await?.iter().try_for_each(|kept| writer.audit(kept)).with_context(cannot_write)?;
    for object in listing.segments() {
        let segment = archive.segment(object).await?;
        for read in segment.records_after(position) {
            let (record, message) = read.with_context(|| format!("{} cannot be read", object.name()))?;
            writer.record(message).with_context(cannot_write)?;
            position = record.position;
        }
        reached.set(position.index);
    }
    writer.finish(position).with_context(cannot_write)?;
    draft.commit(reached)
}

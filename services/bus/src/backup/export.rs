//! Turns the retained log into an export.

use std::path::Path;

use anyhow::{Context, bail};
use drayman_archive::export::ExportWriter;
use drayman_events::record::Position;
use drayman_state::{Scope, State};
use tokio::{io::AsyncWriteExt, task::spawn_blocking};

use super::{Draft, Reached, Summary, existing_extent, next};
use crate::{Bus, LogReader, Step};

const ATTEMPTS: u32 = 5;

#[derive(Debug, thiserror::Error)]
#[error("records expired before the export had read them; try again")]
pub struct Overtaken;

/// The log as far as it went when the export began, or a little further. Its chain makes it consistent.
#[derive(Debug)]
pub struct Export {
    reader: LogReader,
    /// `None` once it is finished.
    writer: Option<ExportWriter<Vec<u8>>>,
    position: Position,
    reached: Reached,
}

impl Export {
    pub async fn begin(bus: &Bus, reached: &Reached) -> anyhow::Result<Self> {
        existing_extent(bus).await?;
        let mut reader = LogReader::retained(bus, None);
        let (writer, position) = match next(&mut reader).await? {
            Step::Snapshot { state, audit, cursor } => {
                let write = move || {
                    let mut writer = ExportWriter::start(Vec::new(), cursor.position, &state)?;
                    audit.iter().try_for_each(|logged| writer.audit(logged)).map(|()| writer)
                };
                (spawn_blocking(write).await??, cursor.position)
            }
            Step::Record(record, _, message) => {
                let start = Position::start(record.position.cluster);
                let mut writer = ExportWriter::start(Vec::new(), start, &State::new(Scope::Everything))?;
                writer.record(&message)?;
                (writer, record.position)
            }
            Step::CaughtUp(_) => bail!("the log holds no record yet"),
        };
        Ok(Self { reader, writer: Some(writer), position, reached: reached.clone() })
    }

    /// The next part of the file, or `None` after the last.
    pub async fn next_part(&mut self) -> anyhow::Result<Option<Vec<u8>>> {
        while let Some(writer) = &mut self.writer {
            if !writer.output().is_empty() {
                return Ok(Some(std::mem::take(writer.output())));
            }
            match next(&mut self.reader).await? {
                Step::Record(record, _, message) => {
                    writer.record(&message)?;
                    self.position = record.position;
                    self.reached.set(record.position.index);
                }
                Step::Snapshot { .. } => bail!(Overtaken),
                Step::CaughtUp(_) => {
                    return Ok(self.writer.take().map(|writer| writer.finish(self.position)).transpose()?);
                }
            }
        }
        Ok(None)
    }
}

/// Leaves `path` as it was unless it succeeds.
pub async fn export_to(bus: &Bus, path: &Path, reached: &Reached) -> anyhow::Result<Summary> {
    let mut attempts = 1;
    loop {
        match attempt(bus, path, reached.clone()).await {
            Err(error) if error.is::<Overtaken>() && attempts < ATTEMPTS => attempts += 1,
            outcome => return outcome,
        }
    }
}

async fn attempt(bus: &Bus, path: &Path, reached: Reached) -> anyhow::Result<Summary> {
    let (owned, cannot_write) = (path.to_owned(), || format!("cannot write {}", path.display()));
    let draft = spawn_blocking(move || Draft::create(&owned)).await??;
    let mut file = tokio::fs::File::from_std(draft.file().try_clone()?);
    let mut export = Export::begin(bus, &reached).await?;
    while let Some(part) = export.next_part().await? {
        file.write_all(&part).await.with_context(cannot_write)?;
    }
    file.flush().await.with_context(cannot_write)?;
    spawn_blocking(move || draft.commit(&reached)).await?
}

/// Where an export would end now.
pub async fn head(bus: &Bus) -> anyhow::Result<Position> {
    existing_extent(bus).await?;
    let mut reader = LogReader::reporting_to(Default::default(), bus, None, Scope::Nodes);
    loop {
        if let Step::CaughtUp(cursor) = next(&mut reader).await? {
            return Ok(cursor.position);
        }
    }
}

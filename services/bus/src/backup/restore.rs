//! Uploads an export as the archive of a new incarnation, and then switches the log to it.

use std::{
    fs::File,
    io::{BufReader, Read, Seek},
};

use anyhow::{Context, anyhow};
use drayman_archive::{
    Audit, SegmentWriter, Snapshot,
    export::{ExportError, ExportReader, Item},
};
use drayman_events::{Actor, Event, Incarnation, Index, Span, record::Position};
use tokio::{sync::mpsc, task::spawn_blocking};
use tracing::warn;

use super::{Reached, Summary, extent, inspect, next, patiently};
use crate::{Archive, Bus, Kind, LogReader, LogStream, Step};

/// Segments expire whole, so none may span much of the retention period.
const LONGEST_SEGMENT: Span = Span::from_secs(6 * 3600);

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("the export is refused, and nothing was changed: {0}")]
    Damaged(ExportError),
    #[error("the cluster is not empty: {0}. Nothing was changed; --replace discards its whole log")]
    NotEmpty(String),
    #[error("{0:#}")]
    Failed(anyhow::Error),
}

/// Not as a source, or the causes would be printed twice.
impl From<anyhow::Error> for RestoreError {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct RestoreOptions {
    /// Discard a log that has had jobs.
    pub replace: bool,
    /// How many NATS servers are to hold the log. A stream that exists must have that many already.
    pub replicas: Option<usize>,
}

/// Until the switch at its very end, the old log is untouched.
pub async fn restore(
    bus: &Bus,
    file: File,
    options: RestoreOptions,
    reached: &Reached,
) -> Result<Summary, RestoreError> {
    let (mut copy, progress) = (file.try_clone().context("cannot read the export")?, reached.clone());
    let checked =
        spawn_blocking(move || copy.rewind().map_err(ExportError::from).and_then(|()| inspect(copy, &progress)));
    let (summary, head) = checked.await.context("cannot read the export")?.map_err(RestoreError::Damaged)?;

    let (stream, archive, incarnation) = (LogStream::new(bus), Archive::new(bus), crate::random_id());
    check_target(bus, options).await?;
    stream.check_server().await?;
    let switched = async {
        upload(&archive, incarnation, file, head, reached.clone()).await?;
        // A job may have been submitted during the upload.
        check_target(bus, options).await?;
        Ok(stream.switch_to(incarnation, options.replicas.unwrap_or(1)).await?)
    };
    let outcome = switched.await;
    if outcome.is_err()
        && let Err(error) = patiently(archive.discard(incarnation)).await.flatten()
    {
        warn!("what was uploaded is left for gc to delete: {error:#}");
    }
    outcome.map(|()| summary)
}

async fn check_target(bus: &Bus, options: RestoreOptions) -> Result<(), RestoreError> {
    let Some(extent) = extent(bus).await? else { return Ok(()) };
    if options.replicas.is_some_and(|wanted| wanted != extent.replicas) {
        let kept = extent.replicas;
        return Err(anyhow!("a restore keeps the stream's number of replicas, which is {kept}; omit --replicas").into());
    }
    if options.replace {
        return Ok(());
    }
    match sign_of_use(bus).await {
        Ok(sign) => sign.map_or(Ok(()), |sign| Err(RestoreError::NotEmpty(sign))),
        Err(error) => Err(RestoreError::NotEmpty(format!("it has a log that cannot be read ({error:#})"))),
    }
}

/// Nodes and services register by themselves, as do the stand-ins for what nodes run. Only a submitted job counts.
async fn sign_of_use(bus: &Bus) -> anyhow::Result<Option<String>> {
    let mut reader = LogReader::retained(bus, None);
    loop {
        let sign = match next(&mut reader).await? {
            Step::CaughtUp(_) => return Ok(None),
            Step::Record(record, ..) => record.events().find_map(|logged| match (&logged.event, &logged.actor) {
                (_, Actor::Node(_)) => None,
                (Event::JobRegistered(event), _) => Some(format!("job {:?} was registered there", event.job.as_str())),
                _ => None,
            }),
            Step::Snapshot { state, .. } => match state.versions().values().find(|job| !job.is_stand_in()) {
                Some(job) => Some(format!("job {:?} was registered there", job.spec.id.as_str())),
                None => (state.cluster().collected > Index::ZERO)
                    .then(|| "its expired history may have held jobs".to_owned()),
            },
        };
        if sign.is_some() {
            return Ok(sign);
        }
    }
}

async fn upload(
    archive: &Archive,
    incarnation: Incarnation,
    file: File,
    head: Position,
    reached: Reached,
) -> anyhow::Result<()> {
    let (out, mut objects) = mpsc::channel(1);
    let cutter = spawn_blocking(move || {
        cut_into_objects(file, &reached, |kind, bytes| out.blocking_send((kind, bytes)).ok().context("it was ended"))
    });
    while let Some((kind, bytes)) = objects.recv().await {
        archive.put(incarnation, kind, bytes, 0).await?;
    }
    anyhow::ensure!(cutter.await?? == head, "the export changed while it was being read");
    Ok(())
}

/// Makes an archive of an export. Gives its last position.
pub fn cut_into_objects(
    mut file: impl Read + Seek,
    reached: &Reached,
    mut put: impl FnMut(Kind, Vec<u8>) -> anyhow::Result<()>,
) -> anyhow::Result<Position> {
    file.rewind()?;
    let (reader, mut state) = ExportReader::open(BufReader::new(file))?;
    let (base, mut events) = (reader.position(), Vec::new());
    let mut items = reader.peekable();
    while let Some(Ok(Item::Audit(logged))) = items.next_if(|item| matches!(item, Ok(Item::Audit(_)))) {
        events.push(logged);
    }
    if base.serial > 0 {
        put(Kind::Audit, Audit { after: Position::start(base.cluster), end: base, events }.encode())?;
        put(Kind::Base, Snapshot::encode(&state, base))?;
    }

    let (mut segment, mut position) = (SegmentWriter::new(base), base);
    for item in items {
        let Item::Record(record, message) = item? else { continue };
        state.apply_record(&record);
        let is_old = segment.first_time().is_some_and(|first| state.cluster().time.since(first) > LONGEST_SEGMENT);
        if segment.is_full() || is_old {
            put(Kind::Segment, std::mem::replace(&mut segment, SegmentWriter::new(position)).seal())?;
        }
        segment.push(&record, &message);
        position = record.position;
        reached.set(position.index);
    }
    if !segment.is_empty() {
        put(Kind::Segment, segment.seal())?;
        put(Kind::Snapshot, Snapshot::encode(&state, position))?;
    }
    Ok(position)
}

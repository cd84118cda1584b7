//! Where the log ends, for a process that must not answer from a state that is behind.

use anyhow::bail;
use drayman_events::{
    Index,
    record::{Position, Reading},
};

use crate::{Archive, Bus, LogStream};

/// After this much junk, it is quicker to read forwards.
const JUNK_PASSED: usize = 256;

/// A state that has reached this index shows every command that was answered before the call.
pub async fn last_index(bus: &Bus) -> anyhow::Result<Index> {
    let stream = LogStream::new(bus);
    let Some((extent, cluster)) = stream.extent().await?.and_then(|extent| Some((extent, extent.cluster?))) else {
        bail!("NATS holds no log");
    };
    for sequence in (extent.first_sequence.max(1)..=extent.last_sequence).rev().take(JUNK_PASSED) {
        let Some(message) = stream.message(sequence).await? else { continue };
        if let Some(before) = Position::claimed_by(&message).filter(|before| before.cluster == cluster)
            && let Reading::Next(record) = before.read(&message)?
        {
            return Ok(record.position.index);
        }
    }
    // Compaction may leave the stream without a record.
    if extent.last_sequence < extent.first_sequence + JUNK_PASSED as u64
        && let Some(incarnation) = extent.incarnation
        && let Some(head) = Archive::new(bus).list(incarnation).await?.head()
    {
        return Ok(head.end().index);
    }
    Ok(crate::backup::head(bus).await?.index)
}

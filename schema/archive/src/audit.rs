//! The audit events of records that have expired, in the encoding that they had there.

use drayman_events::{Logged, Timestamp, codec, record::Position};

use crate::{
    Coverage, Format, FormatError,
    container::{self, Writer},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Audit {
    pub after: Position,
    pub end: Position,
    /// Every audit event between the two, oldest first.
    pub events: Vec<Logged>,
}

impl Audit {
    pub fn encode(&self) -> Vec<u8> {
        self.encode_into(AuditWriter::default(), self.after)
    }

    /// Encodes these events after those of an `earlier` object, which are never all in memory, and reads them back.
    pub fn encode_after(&self, earlier: Option<&[u8]>) -> Result<Vec<u8>, FormatError> {
        let (mut writer, mut after, mut kept) = (AuditWriter::default(), self.after, 0usize);
        if let Some(earlier) = earlier {
            // A run that died may have stored more.
            let coverage = visit(earlier, |logged| {
                if logged.index <= self.after.index {
                    writer.push(&logged);
                    kept += 1;
                }
            })?;
            if coverage.end.serial < self.after.serial {
                let reached = coverage.end.index;
                return Err(FormatError::malformed(format!("the audit events after index {reached} are missing")));
            }
            after = coverage.after;
        }
        let bytes = self.encode_into(writer, after);
        let mut read_back = Vec::new();
        visit(&bytes, |logged| if kept > 0 { kept -= 1 } else { read_back.push(logged) })?;
        let is_same = kept == 0 && read_back == self.events;
        is_same.then_some(bytes).ok_or_else(|| FormatError::malformed("they differ from the log's"))
    }

    fn encode_into(&self, mut writer: AuditWriter, after: Position) -> Vec<u8> {
        self.events.iter().for_each(|logged| writer.push(logged));
        let (first_time, last_time) = writer.times.unwrap_or_default();
        writer.items.seal(Format::Audit, &Coverage { after, end: self.end, first_time, last_time })
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        let mut events = Vec::new();
        let Coverage { after, end, .. } = visit(bytes, |logged| events.push(logged))?;
        Ok(Self { after, end, events })
    }
}

#[derive(Default)]
struct AuditWriter {
    items: Writer,
    /// The earliest and the latest.
    times: Option<(Timestamp, Timestamp)>,
}

impl AuditWriter {
    fn push(&mut self, Logged { index, time, actor, cause, event }: &Logged) {
        self.items.push(|out| {
            codec::put(out, &(index, time, actor, cause));
            codec::put_event(out, event);
        });
        let (first, last) = self.times.unwrap_or((*time, *time));
        self.times = Some((first.min(*time), last.max(*time)));
    }
}

fn visit(bytes: &[u8], mut each: impl FnMut(Logged)) -> Result<Coverage, FormatError> {
    let (coverage, chunks) = container::open(Format::Audit, bytes)?;
    let mut last = coverage.after.index;
    for chunk in chunks {
        let mut rest = &chunk?[..];
        while !rest.is_empty() {
            let (index, time, actor, cause) = codec::take(&mut rest)?;
            if index <= last || index > coverage.end.index {
                return Err(FormatError::malformed(format!("event {index} is out of place")));
            }
            each(Logged { index, time, actor, cause, event: codec::take_event(&mut rest)? });
            last = index;
        }
    }
    Ok(coverage)
}

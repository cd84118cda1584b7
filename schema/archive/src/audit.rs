//! The audit events of records that have expired, in the encoding that they had there.

use drayman_events::{Logged, codec, record::Position};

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
        let mut writer = Writer::default();
        for Logged { index, time, actor, cause, event } in &self.events {
            writer.push(|out| {
                codec::put(out, &(index, time, actor, cause));
                codec::put_event(out, event);
            });
        }
        let times = || self.events.iter().map(|logged| logged.time);
        let (first_time, last_time) = (times().min().unwrap_or_default(), times().max().unwrap_or_default());
        writer.seal(Format::Audit, &Coverage { after: self.after, end: self.end, first_time, last_time })
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        let (Coverage { after, end, .. }, chunks) = container::open(Format::Audit, bytes)?;
        let (mut events, mut last) = (Vec::new(), after.index);
        for chunk in chunks {
            let mut rest = &chunk?[..];
            while !rest.is_empty() {
                let (index, time, actor, cause) = codec::take(&mut rest)?;
                if index <= last || index > end.index {
                    return Err(FormatError::malformed(format!("event {index} is out of place")));
                }
                events.push(Logged { index, time, actor, cause, event: codec::take_event(&mut rest)? });
                last = index;
            }
        }
        Ok(Self { after, end, events })
    }
}

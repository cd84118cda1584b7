use std::io::{self, Write};

use drayman_events::{Logged, codec, record::Position};
use drayman_state::State;

use super::blocks::{BlockWriter, Kind};

/// A block takes no further item once it is this large.
const TARGET_BLOCK_BYTES: usize = 1 << 20;

/// Give it the kept audit events, then the records, and finish. What it is given is not checked: a reader does that.
#[derive(Debug)]
pub struct ExportWriter<W> {
    blocks: BlockWriter<W>,
    kind: Kind,
    items: Vec<u8>,
}

impl<W: Write> ExportWriter<W> {
    /// `state` is the one at `base`, in [`drayman_state::Scope::Everything`].
    pub fn start(out: W, base: Position, state: &State) -> io::Result<Self> {
        let mut writer = Self { blocks: BlockWriter::start(out)?, kind: Kind::Entities, items: Vec::new() };
        writer.blocks.write(Kind::Base, &codec::encode(&base))?;
        state.entities().try_for_each(|entity| writer.push(Kind::Entities, &serde_json::to_vec(&entity)?))?;
        Ok(writer)
    }

    /// An audit event from before the base.
    pub fn audit(&mut self, logged: &Logged) -> io::Result<()> {
        let mut item = codec::encode(&(logged.index, logged.time, &logged.actor, logged.cause));
        codec::put_event(&mut item, &logged.event);
        self.push(Kind::Audit, &item)
    }

    /// A record as the stream holds it.
    pub fn record(&mut self, message: &[u8]) -> io::Result<()> {
        self.push(Kind::Records, message)
    }

    /// Lets the caller take away what has been written so far.
    pub fn output(&mut self) -> &mut W {
        &mut self.blocks.out
    }

    /// `head` is the position after the last record.
    pub fn finish(mut self, head: Position) -> io::Result<W> {
        self.close_block()?;
        self.blocks.write(Kind::End, &codec::encode(&head))?;
        self.blocks.out.flush()?;
        Ok(self.blocks.out)
    }

    fn push(&mut self, kind: Kind, item: &[u8]) -> io::Result<()> {
        if kind != self.kind || self.items.len() >= TARGET_BLOCK_BYTES {
            self.close_block()?;
            self.kind = kind;
        }
        self.items.extend(u32::try_from(item.len()).map_err(io::Error::other)?.to_be_bytes());
        self.items.extend_from_slice(item);
        Ok(())
    }

    fn close_block(&mut self) -> io::Result<()> {
        if !self.items.is_empty() {
            self.blocks.write(self.kind, &self.items)?;
            self.items.clear();
        }
        Ok(())
    }
}

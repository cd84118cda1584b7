//! A whole history in one file: the base state, the audit events kept from before it, and every record since.
//!
//! Both ends hold one block at a time, besides the base state. `docs/backup.md` gives the layout.

mod blocks;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use drayman_events::record::ChainError;

pub use self::{
    reader::{ExportReader, Item},
    writer::ExportWriter,
};

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("it is not a Drayman export")]
    NoExport,
    #[error("its format version, {0}, is unknown to this build: it is damaged, or was written by a newer one")]
    UnknownVersion(u16),
    #[error("its format level, {0}, is unknown to this build; it was written by a newer one, so upgrade this process")]
    UnknownLevel(u32),
    #[error("it ends too soon, after {0} bytes: it was cut short, or a length in it is damaged")]
    CutShort(u64),
    #[error("the block at byte {offset} {problem}")]
    Damaged { offset: u64, problem: String },
    #[error("something follows its end at byte {0}")]
    Trailing(u64),
    #[error(transparent)]
    Chain(#[from] ChainError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

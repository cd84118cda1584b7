use drayman_events::{codec::DecodeError, record::ChainError};

use crate::Format;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("it is not {}", .0.name())]
    NotA(Format),
    #[error("its checksum does not match, so it is damaged or cut short")]
    Checksum,
    #[error("its version, {0}, is unknown to this build; it was written by a newer one, so upgrade this process")]
    UnknownVersion(u16),
    #[error("its format level, {0}, is unknown to this build; it was written by a newer one, so upgrade this process")]
    UnknownLevel(u32),
    #[error("a part of it is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("it is malformed: {0}")]
    Malformed(String),
    #[error("record {0} is damaged")]
    DamagedRecord(u64),
    #[error(transparent)]
    Chain(#[from] ChainError),
    #[error(transparent)]
    Event(#[from] DecodeError),
}

impl FormatError {
    /// Whether the object is sound, and only needs a newer build.
    pub fn needs_upgrade(&self) -> bool {
        match self {
            Self::UnknownLevel(_) => true,
            Self::Chain(error) => error.needs_upgrade(),
            _ => false,
        }
    }

    pub(crate) fn malformed(problem: impl ToString) -> Self {
        Self::Malformed(problem.to_string())
    }
}

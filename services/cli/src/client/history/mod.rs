//! The commands that read the event log.

mod describe;
mod log;
mod pressure;
mod replay;

pub use self::{log::Log, replay::Replay};

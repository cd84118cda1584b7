//! The commands that read the event log.

mod audit;
mod describe;
mod log;
mod pressure;
mod replay;
mod upkeep;
mod why;

pub use self::{audit::Audit, log::Log, replay::Replay, why::Why};

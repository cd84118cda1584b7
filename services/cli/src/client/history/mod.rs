//! The commands that read the event log.

mod audit;
mod describe;
mod log;
mod meter;
mod pressure;
mod replay;
mod source;
mod upkeep;
mod when;
mod why;

pub use self::{audit::Audit, log::Log, replay::Replay, why::Why};

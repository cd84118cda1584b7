//! The commands that read the event log.

mod audit;
mod log;
mod meter;
mod names;
mod replay;
mod source;
mod stretch;
mod told;
mod upkeep;
mod when;
mod why;

pub use self::{audit::Audit, log::Log, replay::Replay, why::Why};

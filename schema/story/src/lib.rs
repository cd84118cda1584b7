//! Reads a history, and tells it in plain sentences. Nothing here does I/O or reads a clock.

mod annals;
mod audit;
mod clearance;
mod memory;
pub mod naming;
mod screened;
mod sentence;
#[cfg(test)]
mod tests;
mod when;
mod why;
mod words;

pub use self::{
    annals::{Annals, Bounds, Fit, Kind, Order, Selection, Subject, Unavailable},
    audit::{Account, account},
    clearance::{Clearance, Realm},
    memory::MemoryAnnals,
    screened::Screened,
    sentence::sentence,
    when::When,
    why::{Explanation, Finding, Mention, Step, Unexplained, why},
    words::{NodeNames, counted},
};

//! Reads a history, and tells it in plain sentences. Nothing here does I/O or reads a clock.

mod annals;
mod audit;
mod memory;
pub mod naming;
mod sentence;
#[cfg(test)]
mod tests;
mod why;
mod words;

pub use self::{
    annals::{Annals, Bounds, Order, Selection, Subject, Unavailable},
    audit::{Account, account},
    memory::MemoryAnnals,
    sentence::sentence,
    why::{Explanation, Finding, Mention, Step, Unexplained, why},
    words::NodeNames,
};

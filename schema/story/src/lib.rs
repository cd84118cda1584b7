//! Reads a history, and tells it in plain sentences. Nothing here does I/O or reads a clock.

mod annals;
mod memory;
mod sentence;
mod why;
mod words;

pub use self::{
    annals::{Annals, Bounds, Order, Selection, Subject, Unavailable},
    memory::MemoryAnnals,
    sentence::sentence,
    why::{Explanation, Finding, Mention, Step, Unexplained, why},
    words::NodeNames,
};

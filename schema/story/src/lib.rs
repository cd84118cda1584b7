//! Reads a history, and tells it in plain sentences. Nothing here does I/O or reads a clock.

mod annals;
mod memory;
mod sentence;

pub use self::{
    annals::{Annals, Bounds, Order, Selection, Subject, Unavailable},
    memory::MemoryAnnals,
    sentence::sentence,
};

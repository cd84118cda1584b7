//! The formats of snapshots, archive segments, kept audit events and exports.
//!
//! They are not caches: each is versioned, and has golden files that every later build must open.

mod audit;
mod container;
mod entities;
mod error;
pub mod export;
mod level;
mod segment;
mod snapshot;
#[cfg(test)]
mod tests;

pub use self::{
    audit::Audit,
    container::{Coverage, Format},
    error::FormatError,
    segment::{Segment, SegmentWriter},
    snapshot::Snapshot,
};

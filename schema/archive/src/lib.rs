//! The formats of snapshots, archive segments and exports.
//!
//! They are not caches: each is versioned, and has golden files that every later build must open.

pub mod export;

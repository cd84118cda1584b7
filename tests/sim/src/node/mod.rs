//! A node: its machine, and the shells around the cores of its agent and its evictor.

mod agent;
mod checks;
mod evictor;
mod fetches;
mod heartbeats;
mod machine;
mod steward;
mod store;
mod supply;
mod templates;

pub use self::{
    agent::Agent,
    evictor::Evictor,
    machine::{Fuse, Machine, Program, Run},
    supply::{Hog, Part},
};

//! A node: its machine, and the shells around the cores of its agent and its evictor.

mod agent;
mod evictor;
mod heartbeats;
mod machine;
mod steward;
mod store;
mod supply;

pub use self::{
    agent::Agent,
    evictor::Evictor,
    machine::{Fuse, Machine, Program},
    supply::{Hog, Part},
};

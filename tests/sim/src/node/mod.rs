//! A node: its machine, and the shell around the agent's core.

mod agent;
mod heartbeats;
mod machine;
mod store;

pub use self::{
    agent::Agent,
    machine::{Machine, Program},
};

//! Keeps a node healthy: measures, has its agent clean up, measures again, and evicts only if it must.
//!
//! [`Evictor`] is the pure core. Its shell is one thread that writes no file, so that it goes on working when the node
//! has no PID or block to spare.

mod alarm;
mod core;
mod link;
mod measure;
mod shell;
mod sizing;

pub use self::{
    core::{Evictor, Holding, Lane, Layout, Measurement, Step, Survey, Unit},
    shell::run,
};

//! Keeps a node healthy: measures, has its agent clean up, measures again, and evicts only if it must.

mod core;

pub use self::core::{Evictor, Holding, Lane, Layout, Measurement, Step, Survey, Unit};

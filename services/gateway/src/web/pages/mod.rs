//! A module for each page.

pub mod alloc;
pub mod allocs;
pub mod events;
pub mod find;
pub mod job;
pub mod jobs;
pub mod node;
pub mod nodes;
pub mod overview;

use std::time::Duration;

/// How long a page waits for a node's usage figures.
const AGENT_PATIENCE: Duration = Duration::from_secs(1);

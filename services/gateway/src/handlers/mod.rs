//! What each route does.

pub mod allocs;
pub mod cluster;
pub mod drains;
pub mod evals;
pub mod history;
pub mod job_writes;
pub mod jobs;
pub mod membership;
pub mod metadata;
pub mod nodes;
pub mod stats;
pub mod task_logs;
pub mod tidy;

//! What each route does.

pub mod allocs;
pub mod audit;
pub mod cluster;
pub mod drains;
pub mod evals;
pub mod event_stream;
pub mod history;
pub mod job_writes;
pub mod jobs;
pub mod membership;
pub mod metadata;
pub mod nodes;
pub mod replay;
pub mod stats;
pub mod status;
pub mod task_logs;
pub mod tidy;
pub mod upkeep;
pub mod why;

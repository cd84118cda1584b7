//! What each route does.

pub mod acl;
pub mod allocs;
pub mod audit;
pub mod cluster;
pub mod drains;
pub mod enrolment;
pub mod evals;
pub mod evaluate;
pub mod event_stream;
pub mod files;
pub mod history;
pub mod job_writes;
pub mod jobs;
pub mod membership;
pub mod metadata;
pub mod namespaces;
pub mod nodes;
mod relay;
pub mod replay;
pub mod search;
pub mod servers;
pub mod stats;
pub mod status;
pub mod task_logs;
pub mod tidy;
pub mod upkeep;
pub mod why;

//! Makes allocations match jobs.

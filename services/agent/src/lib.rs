//! Runs a node's allocations and reports what happened.

//! Starts real clusters for end-to-end tests and benchmarks.

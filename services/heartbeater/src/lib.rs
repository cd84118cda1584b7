//! Decides which nodes are alive.

//! Exports, checks and restores a whole history.

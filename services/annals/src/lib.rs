//! An indexed copy of the history.

//! The history routes, answered from an export with no cluster.

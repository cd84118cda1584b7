//! Stories of a node that runs short, on virtual time.

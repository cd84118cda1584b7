//! Sends each node its slice of the log, and mirrors events as JSON.

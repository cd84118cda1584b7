//! Nomad's HTTP API over Drayman's log.

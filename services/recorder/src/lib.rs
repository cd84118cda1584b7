//! The log's only writer.

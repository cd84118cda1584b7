//! A whole history in one file.

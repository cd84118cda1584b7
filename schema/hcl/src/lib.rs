//! HCL2, HCL1 and JSON read into one document tree, with diagnostics that point at the source.
//!
//! The `read_*` functions return `None` after a syntax error. A value that cannot be evaluated becomes
//! [`Value::Invalid`] and reading goes on, so that the caller can add its own findings to the same [`Report`].

mod diagnostic;
mod hcl1;
mod hcl2;
mod json;
mod report;
mod source;
mod syntax;
#[cfg(test)]
mod tests;
mod tree;
mod wording;

pub use diagnostic::{Diagnostic, Diagnostics, Location, Severity};
pub use hcl1::read_hcl1;
pub use hcl2::{Inputs, read_hcl2};
pub use json::read_json;
pub use report::Report;
pub use source::{MAX_SOURCE_BYTES, Place, Source};
pub use tree::{Entry, Name, Node, Value};
pub use wording::{did_you_mean, nearest, quote, shortened};

/// How deep blocks, lists and objects may nest. It is also the limit built into the HCL2 parser.
const MAX_DEPTH: usize = 64;

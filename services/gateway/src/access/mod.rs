//! Who is calling, and whether they may.
//!
//! Every route has a [`Rule`], which is checked before its handler runs. A handler that shows rows of many namespaces
//! filters them by its [`Caller`]'s grants. No handler need watch for a token's end: a read that is waiting starts
//! again when its caller's grants change, and an answer that is being streamed is cut off.

mod caller;
mod directory;
mod freshness;
mod gate;
mod keeper;
mod rule;
mod secret;

pub use self::{
    caller::Caller,
    gate::pass,
    keeper::Access,
    rule::{Rule, words},
    secret::Secret,
};
use crate::http::Failure;

/// Nomad's clients match the whole text.
pub fn denied() -> Failure {
    Failure::new(axum::http::StatusCode::FORBIDDEN, "Permission denied")
}

pub fn require(allowed: bool) -> Result<(), Failure> {
    if allowed { Ok(()) } else { Err(denied()) }
}

//! The mechanics of requests and answers, apart from any one route.

mod body;
mod bulk;
mod failure;
pub mod guard;
mod query;
pub mod quota;
pub mod reply;
pub mod stream;
pub mod websocket;

pub use self::{
    body::{Fields, discard, raw, spool},
    failure::Failure,
    query::Query,
};

pub type Outcome = Result<axum::response::Response, Failure>;

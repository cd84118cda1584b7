//! JSON answers.

use axum::{http::header::CONTENT_TYPE, response::IntoResponse};
use serde::{Serialize, Serializer};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::{Failure, Outcome, Query};

/// A longer list is rendered on a thread of its own, so that it holds up no other request.
const SHORT_LIST: usize = 32;
/// An answer's memory is counted only once it is rendered, so few are rendered at a time.
static RENDERERS: Semaphore = Semaphore::const_new(8);

/// A list that holds only one row as a tree at a time.
pub struct Rows<T, F>(pub Vec<T>, pub F);

impl<T, F: Fn(&T) -> Value> Serialize for Rows<T, F> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(self.0.iter().map(&self.1))
    }
}

fn render(value: &impl Serialize, pretty: bool) -> Outcome {
    let mut body = if pretty { serde_json::to_vec_pretty(value) } else { serde_json::to_vec(value) }?;
    body.extend(pretty.then_some(b'\n'));
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}

pub fn json(query: &Query, value: &impl Serialize) -> Outcome {
    render(value, query.pretty())
}

/// Runs work on a long list where it holds up no other request.
pub async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Failure> {
    let turn = RENDERERS.acquire().await;
    Ok(tokio::task::spawn_blocking(move || (work(), turn)).await?.0)
}

pub async fn large(query: &Query, value: impl Serialize + Send + 'static) -> Outcome {
    let pretty = query.pretty();
    aside(move || render(&value, pretty)).await?
}

pub async fn list<T: Send + 'static>(
    query: &Query,
    rows: Vec<T>,
    shape: impl Fn(&T) -> Value + Send + 'static,
) -> Outcome {
    if rows.len() <= SHORT_LIST { json(query, &Rows(rows, shape)) } else { large(query, Rows(rows, shape)).await }
}

//! A node's metadata. It lives in the log, so the node itself is never asked.

use std::{collections::BTreeMap, time::Instant};

use axum::body::Body;
use drayman_events::{Command, MetaChange, NodeId};
use drayman_hcl::quote;
use drayman_state::State;
use serde_json::{Map, Value};

use crate::{
    call::Call,
    http::{Failure, Fields, Outcome},
    page::Seen,
    shapes::node,
    topics::Topic,
};

const READ_SECONDS: &str = "drayman_gateway_meta_read_seconds";
const APPLY_SECONDS: &str = "drayman_gateway_meta_apply_seconds";

/// What happens before a series first appears is in no rate.
pub fn declare_metrics() {
    _ = [READ_SECONDS, APPLY_SECONDS].map(|name| metrics::histogram!(name));
}

async fn answer(call: &Call, id: NodeId) -> Outcome {
    let look = |state: &State| Seen::row(state.nodes().get(id).cloned(), |node| node.modified.index);
    call.one(call.watch(Topic::Node(id), look).await?, "node", |node| node::metadata(node))
}

pub async fn read(call: Call) -> Outcome {
    let started = Instant::now();
    let outcome = answer(&call, call.query.required("node_id")?).await;
    if call.known_index()?.is_none() {
        metrics::histogram!(READ_SECONDS).record(started.elapsed());
    }
    outcome
}

pub async fn apply(call: Call, body: Body) -> Outcome {
    let started = Instant::now();
    let mut fields = Fields::read(body).await?;
    let node = match (call.query.parsed::<NodeId>("node_id")?, fields.take_id("NodeID")?) {
        (Some(one), Some(other)) if one != other => {
            return Err(Failure::invalid(format!("\"node_id\" names node {one}, but \"NodeID\" names {other}")));
        }
        (Some(node), _) | (_, Some(node)) => node,
        (None, None) => {
            return Err(Failure::invalid("name the node with \"?node_id=\" or with \"NodeID\" in the body"));
        }
    };
    let changes = changes(fields.take("Meta")?, fields.take("Reset")?)?;
    fields.finish()?;
    call.change(Command::ApplyMeta { node, changes }).await?;
    let outcome = answer(&call, node).await;
    metrics::histogram!(APPLY_SECONDS).record(started.elapsed());
    outcome
}

fn changes(meta: Map<String, Value>, reset: Vec<String>) -> Result<BTreeMap<String, MetaChange>, Failure> {
    if meta.is_empty() && reset.is_empty() {
        return Err(Failure::invalid("the body names no key in \"Meta\" or \"Reset\""));
    }
    let mut changes: BTreeMap<_, _> = reset.into_iter().map(|key| (key, MetaChange::Reset)).collect();
    for (key, value) in meta {
        if changes.contains_key(&key) {
            return Err(Failure::invalid(format!("the key {} is in both \"Meta\" and \"Reset\"", quote(&key))));
        }
        let change = match value {
            Value::String(value) => MetaChange::Set(value),
            Value::Null => MetaChange::Unset,
            _ => return Err(Failure::invalid(format!("the value of {} must be a string or null", quote(&key)))),
        };
        changes.insert(key, change);
    }
    Ok(changes)
}

//! Asks a node to run its routine clean-up now.

use std::time::Duration;

use axum::response::IntoResponse;
use drayman_events::{AllocId, NodeId, wire::NodeRequest};

use super::allocs;
use crate::{
    call::Call,
    http::{Failure, Outcome},
};

/// The node answers when it is done, and a large directory or image takes a while.
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn node(call: Call) -> Outcome {
    let id = super::nodes::named_or_only(&call).await?;
    call.read(|state| state.nodes().get(id).map(drop)).await?.ok_or_else(|| Failure::missing("node"))?;
    tidy(&call, id, None).await
}

pub async fn alloc(call: Call) -> Outcome {
    let alloc = allocs::named(&call).await?.alloc;
    if !alloc.has_ended() {
        return Err(Failure::invalid(format!("the allocation {} has not ended, so its files are kept", alloc.id)));
    }
    tidy(&call, alloc.node, Some(alloc.id)).await
}

async fn tidy(call: &Call, node: NodeId, alloc: Option<AllocId>) -> Outcome {
    call.caller.confirm(&call.gateway).await?;
    call.gateway.bus.ask_node::<()>(node, &NodeRequest::Tidy { alloc }, PATIENCE).await?;
    Ok(().into_response())
}

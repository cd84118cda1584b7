//! Usage figures, which are asked of the node and never logged.

use std::{collections::BTreeMap, time::Duration};

use drayman_bus::AskError;
use drayman_events::{
    Document,
    wire::{AllocStats, HostStats, NodeError, NodeRequest},
};

use super::allocs;
use crate::{
    call::Call,
    http::{Failure, Outcome},
    shapes::stats,
};

const PATIENCE: Duration = Duration::from_secs(3);

pub async fn of_node(call: Call) -> Outcome {
    let id = super::nodes::named_or_only(&call).await?;
    let node = call.read(|state| state.nodes().get(id).cloned()).await?.ok_or_else(|| Failure::missing("node"))?;
    let host: Document<HostStats> = call.gateway.bus.ask_node(id, &NodeRequest::HostStats, PATIENCE).await?;
    call.json(&stats::host(&node, &host))
}

pub async fn of_alloc(call: Call) -> Outcome {
    let alloc = allocs::named(&call).await?.alloc;
    let (request, idle) = (NodeRequest::AllocStats { alloc: alloc.id }, AllocStats::from(BTreeMap::new()));
    if alloc.has_ended() {
        return call.json(&stats::alloc(&idle));
    }
    match call.gateway.bus.ask_node::<AllocStats>(alloc.node, &request, PATIENCE).await {
        // It has yet to reach its node, or has just ended there.
        Err(AskError::Node(NodeError::NotFound(_))) => call.json(&stats::alloc(&idle)),
        tasks => call.json(&stats::alloc(&tasks?.0)),
    }
}

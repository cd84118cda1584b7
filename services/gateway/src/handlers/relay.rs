//! Asks an allocation's agent for one part of a long answer after another.

use std::time::Duration;

use drayman_bus::{AskError, Bus};
use drayman_events::{
    NodeId, Span,
    wire::{NodeError, NodeRequest},
};
use drayman_state::Alloc;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::{
    call::Call,
    http::{Failure, stream::Sink},
};

/// How long the agent holds a question when there is nothing new, and so the time between heartbeats.
pub const LONG_POLL: Span = Span::from_secs(1);
const ANSWER_PATIENCE: Duration = Duration::from_secs(4);
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// How long an agent may be away before the answer has begun, and after.
const FIRST_ABSENCE: Duration = Duration::from_secs(3);
const LATER_ABSENCE: Duration = Duration::from_secs(60);

pub struct Relay {
    bus: Bus,
    node: NodeId,
    /// A node hears of an allocation a moment after the gateway does.
    on_its_way: bool,
    /// The answer is JSON frames, between which a heartbeat may go.
    framed: bool,
}

#[derive(Clone, Copy)]
pub enum Stage<'a> {
    First,
    /// The answer is under way.
    Later(&'a Sink),
}

impl Relay {
    pub fn new(call: &Call, alloc: &Alloc, framed: bool) -> Self {
        let on_its_way = alloc.tasks.is_empty() && !alloc.has_ended();
        Self { bus: call.gateway.bus.clone(), node: alloc.node, on_its_way, framed }
    }

    /// Rides out the agent's absence, and its not finding what is asked for if the allocation is new.
    pub async fn ask<T: DeserializeOwned>(&self, request: &NodeRequest, stage: Stage<'_>) -> Result<T, Failure> {
        let deadline = Instant::now() + if let Stage::First = stage { FIRST_ABSENCE } else { LATER_ABSENCE };
        let mut last_heartbeat = Instant::now();
        loop {
            match self.bus.ask_node(self.node, request, ANSWER_PATIENCE).await {
                Err(error) if self.may_pass(&error, request, stage) && Instant::now() < deadline => {}
                answer => return Ok(answer?),
            }
            if let Stage::Later(sink) = stage
                && last_heartbeat.elapsed() >= Duration::from(LONG_POLL)
            {
                self.heartbeat(sink).await;
                last_heartbeat = Instant::now();
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    fn may_pass(&self, error: &AskError, request: &NodeRequest, stage: Stage<'_>) -> bool {
        match (error, stage) {
            (AskError::Unanswered(_), _) => true,
            (AskError::Node(NodeError::NotFound(_)), Stage::First) => self.on_its_way,
            // An agent that has just started may not know the task yet. A file is there or not.
            (AskError::Node(NodeError::NotFound(_)), _) => matches!(request, NodeRequest::ReadLog { .. }),
            _ => false,
        }
    }

    pub async fn heartbeat(&self, sink: &Sink) {
        if self.framed {
            sink.send("{}").await;
        }
    }
}

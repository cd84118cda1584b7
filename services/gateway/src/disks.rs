//! Passes a migrating disk from the node that has it to the node of its successor, and to no other.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Context;
use drayman_bus::{AskError, Bus};
use drayman_events::{
    NodeId,
    disk::{Claim, DiskReply, FetchDisk, NoDisk},
    job::DiskHandover,
    subjects::{self, FromNode},
    wire::{self, NodeRequest},
};
use drayman_state::State;
use futures_util::StreamExt;

use crate::Gateway;

const PIECES_AT_ONCE: usize = 64;
/// Less than the asking node's.
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn relay(gateway: &Arc<Gateway>) -> anyhow::Result<Infallible> {
    let questions = gateway.bus.client().queue_subscribe(FromNode::Disk.of_every_node(), "gateways".to_owned());
    let questions = questions.await.context("cannot listen for migrating disks")?;
    let serving = questions.for_each_concurrent(PIECES_AT_ONCE, |message| async move {
        let (node, inbox) = (subjects::sending_node(&message.subject), Bus::reply_subject(&message));
        if let (Some(node), Some(inbox), Ok(fetch)) = (node, inbox, wire::decode(&message.payload)) {
            let reply = answer(gateway, node, fetch).await;
            gateway.bus.publish(inbox, wire::encode(&reply)).await;
        }
    });
    serving.await;
    std::future::pending().await
}

async fn answer(gateway: &Gateway, asker: NodeId, fetch: FetchDisk) -> DiskReply {
    let source = gateway.projection.read(|state| source(state, asker, fetch)).await;
    match source.unwrap_or(Err(DiskReply::Wait)) {
        Ok((node, request)) => match gateway.bus.ask_node(node, &request, PATIENCE).await {
            Ok(reply) => reply,
            // If that lasts, the node is declared down.
            Err(AskError::Unanswered(_)) => DiskReply::Wait,
            Err(error) => DiskReply::Broken(error.to_string()),
        },
        Err(reply) => reply,
    }
}

/// Whom to ask for what, or else the answer.
fn source(state: &State, asker: NodeId, fetch: FetchDisk) -> Result<(NodeId, NodeRequest), DiskReply> {
    let gone = |why: &str| DiskReply::Nothing(NoDisk::Gone(why.to_owned()));
    let untaken = |why: &str| DiskReply::Nothing(NoDisk::Untaken(why.to_owned()));
    // This gateway may be behind the node.
    let heir = state.allocs().get(fetch.alloc).filter(|heir| heir.node == asker).ok_or(DiskReply::Wait)?;
    let group = state.versions().get(heir.job_index).and_then(|version| version.spec.group(&heir.group));
    let group = group.filter(|group| group.disk_handover == DiskHandover::Migrate && !heir.has_ended());
    let group = group.filter(|_| heir.disk_sources().any(|source| source == fetch.forerunner));
    let group = group.ok_or_else(|| gone("this allocation has no claim to it"))?;
    let old = state.allocs().get(fetch.forerunner).ok_or_else(|| untaken("it has been collected"))?;
    // Once it has run, an earlier one's copy is out of date.
    let out_of_reach = |why| if old.has_started() { gone(why) } else { untaken(why) };
    if !state.nodes().get(old.node).is_some_and(|node| node.is_ready()) {
        return Err(out_of_reach("its node is down or has left"));
    }
    match (old.has_ended(), old.verdict) {
        (false, Some(_)) => Err(out_of_reach("it was given up while out of reach")),
        (false, None) => Err(DiskReply::Wait),
        (true, _) => {
            Ok((old.node, NodeRequest::ReadDisk { alloc: old.id, claim: Claim::of(group), offset: fetch.offset }))
        }
    }
}

use std::sync::Arc;

use axum::body::Body;
use drayman_events::{Index, NodeId, job::ALL_POOLS};
use drayman_state::{Node, State};
use serde_json::{Value, json};

use crate::{
    call::Call,
    http::{Failure, Fields, Outcome},
    page::{PageSize, Seen, id_range},
    shapes::{drain, merged, node},
    topics::Topic,
    views::{NodeView, listed_node},
};

pub async fn list(call: Call) -> Outcome {
    in_pool(&call, ALL_POOLS).await
}

pub async fn in_pool(call: &Call, pool: &str) -> Outcome {
    let (ids, size) = (id_range(&call.query, NodeId::starting_with)?, PageSize::of(&call.query)?);
    let (with_resources, with_os) = (call.query.flag("resources")?, call.query.flag("os")?);
    let only_removed = call.query.flag("removed")?;
    let look = |state: &State| {
        let nodes = ids.iter().flat_map(|ids| state.nodes().range(ids.clone()));
        let show = |node: &&Arc<Node>| {
            let (modified, shown) = listed_node(state, node, only_removed);
            (modified, shown.filter(|node| pool == ALL_POOLS || node.profile.pool == pool))
        };
        size.take(nodes, show, |node| node.id.to_string())
    };
    let shape = move |node: &Arc<Node>| {
        let os = with_os.then(|| json!({"Attributes": {"os.name": node.profile.attributes.get("os.name")}}));
        [with_resources.then(|| node::resources(node)), os].into_iter().flatten().fold(node::stub(node), merged)
    };
    let subject = |node: &Arc<Node>| {
        let labels = json!({"Attributes": node.profile.attributes, "Meta": node.meta()});
        merged(merged(node::stub(node), node::resources(node)), labels)
    };
    call.list_filtered_by(call.watch(Topic::Nodes, look).await?, shape, subject).await
}

pub async fn one(call: Call) -> Outcome {
    let (id, known) = (call.uuid()?, call.known_index()?);
    // What a drain waits for depends on other nodes' work. A caller that is ahead may know of a drain already.
    let may_drain =
        |state: &State| known > Some(state.index()) || state.nodes().get(id).is_some_and(|node| node.drain.is_some());
    let topic = if call.read(may_drain).await? { Topic::Everything } else { Topic::Node(id) };
    let look = |state: &State| {
        let view = state.nodes().get(id).map(|node| NodeView::new(state, node, drayman_bus::now()));
        Seen::row(view, |view| view.modified)
    };
    call.one(call.watch(topic, look).await?, "node", |view| {
        let mut shown = node::whole(view);
        let rows = shown.pointer_mut("/DrainStrategy/Waiting").and_then(Value::as_array_mut).into_iter().flatten();
        rows.zip(&view.waiting)
            .filter(|(_, it)| !call.may_read(&it.alloc.job))
            .for_each(|(row, _)| drain::conceal(row));
        shown
    })
}

/// `node_id` may be left out where there is one node, as it may on Nomad's development agent.
pub async fn named_or_only(call: &Call) -> Result<NodeId, Failure> {
    if call.query.text("node_id").is_none()
        && let [only] = call.read(|state| Vec::from_iter(state.nodes().values().take(2).map(|it| it.id))).await?[..]
    {
        return Ok(only);
    }
    call.query.required("node_id")
}

/// The node in the path, and a body that may name it again.
pub async fn body_about(call: &Call, body: Body) -> Result<(NodeId, Fields), Failure> {
    let (id, mut fields) = (call.uuid()?, Fields::read(body).await?);
    match fields.take_id::<NodeId>("NodeID")? {
        Some(other) if other != id => {
            Err(Failure::invalid(format!("the path names node {id}, but \"NodeID\" names {other}")))
        }
        Some(_) | None => Ok((id, fields)),
    }
}

/// Nomad's answer to a change of a node. The scheduler opens its own evaluations, later.
pub fn updated(call: &Call, index: Index) -> Outcome {
    let reply = json!({"NodeModifyIndex": index, "EvalIDs": null, "EvalCreateIndex": 0, "Index": index});
    call.receipt(index, reply)
}

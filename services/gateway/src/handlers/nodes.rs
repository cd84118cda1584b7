use std::{collections::BTreeMap, sync::Arc};

use drayman_events::{Index, NodeId, job::ALL_POOLS};
use drayman_state::{Node, State};
use serde_json::json;

use super::cluster::list_names;
use crate::{
    call::Call,
    http::Outcome,
    page::{PageSize, Seen, id_range},
    shapes::{merged, node},
    topics::Topic,
};

pub async fn list(call: Call) -> Outcome {
    let (ids, size) = (id_range(&call.query, NodeId::starting_with)?, PageSize::of(&call.query)?);
    let (with_resources, with_os) = (call.query.flag("resources")?, call.query.flag("os")?);
    let look = |state: &State| {
        let nodes = ids.iter().flat_map(|ids| state.nodes().range(ids.clone()));
        size.take(nodes, |node| (node.modified.index, Some(Arc::clone(node))), |node| node.id.to_string())
    };
    let shape = move |node: &Arc<Node>| {
        let os = with_os.then(|| json!({"Attributes": {"os.name": node.profile.attributes.get("os.name")}}));
        [with_resources.then(|| node::resources(node)), os].into_iter().flatten().fold(node::stub(node), merged)
    };
    call.list(call.watch(Topic::Nodes, look).await?, shape).await
}

pub async fn one(call: Call) -> Outcome {
    let id = call.uuid()?;
    let look = |state: &State| Seen::row(state.nodes().get(id).cloned(), |node| node.modified.index);
    call.one(call.watch(Topic::Node(id), look).await?, "node", |node| node::whole(node))
}

/// A pool exists for as long as a node names it.
pub async fn pools(call: Call) -> Outcome {
    list_names(&call, Topic::Nodes, |state| {
        let mut pools = BTreeMap::from([(ALL_POOLS, "Every node"), ("default", "Nodes that name no pool")]);
        let mut modified = Index::ZERO;
        for node in state.nodes().values() {
            pools.entry(&node.profile.pool).or_default();
            modified = modified.max(node.profile_index);
        }
        (pools, modified)
    })
    .await
}

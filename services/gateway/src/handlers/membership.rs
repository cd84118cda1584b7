//! Who belongs to the cluster: removal, purging, outside verdicts and discovery.

use std::collections::BTreeSet;

use axum::{body::Body, http::StatusCode};
use drayman_events::{Command, DrainSpec, NodeId, Span};
use drayman_hcl::quote;
use drayman_state::{HeldRoster, Roster, State};
use serde_json::{Value, json};

use super::nodes::{body_about, updated};
use crate::{
    call::Call,
    http::{Failure, Fields, Outcome},
    page::Seen,
    shapes::node,
};

const DEFAULT_DEADLINE: Span = Span::from_secs(3600);

/// The node whose whole ID or unique name is in the path.
async fn named(call: &Call) -> Result<NodeId, Failure> {
    let look = |state: &State| match call.id.parse::<drayman_events::NodeId>().ok().and_then(|id| state.nodes().get(id))
    {
        Some(node) => vec![node.id],
        None => state.nodes().values().filter(|node| node.profile.name == call.id).map(|node| node.id).collect(),
    };
    match call.read(look).await?.as_slice() {
        [] => Err(Failure::missing("node")),
        [id] => Ok(*id),
        ids => {
            let ids = ids.iter().map(NodeId::to_string).collect::<Vec<_>>().join(", ");
            let problem = format!("several nodes have the name {}; use one of their IDs: {ids}", quote(&call.id));
            Err(Failure::new(StatusCode::CONFLICT, problem))
        }
    }
}

async fn change_and_show(call: &Call, id: NodeId, command: Command) -> Outcome {
    let index = call.change(command).await?;
    let found = call.read(|state| state.nodes().get(id).cloned()).await?;
    call.one(Seen::new(found, [index]), "node", |node| node::stub(node))
}

pub async fn remove(call: Call) -> Outcome {
    let deadline = Some(call.query.parsed("deadline")?.unwrap_or(DEFAULT_DEADLINE));
    // Zero sets no deadline, as in a drain.
    let deadline = if call.query.flag("force")? { Some(Span::ZERO) } else { deadline.filter(|it| *it > Span::ZERO) };
    let reason = call.query.text("reason").unwrap_or_default().to_owned();
    let (node, drain) = (named(&call).await?, DrainSpec { deadline, reason, ..DrainSpec::default() });
    change_and_show(&call, node, Command::RemoveNode { node, drain }).await
}

pub async fn readmit(call: Call, body: Body) -> Outcome {
    Fields::expect_none(body).await?;
    let node = named(&call).await?;
    change_and_show(&call, node, Command::ReadmitNode { node }).await
}

pub async fn purge(call: Call, body: Body) -> Outcome {
    Fields::expect_none(body).await?;
    updated(&call, call.change(Command::PurgeNode { node: call.uuid()? }).await?)
}

pub async fn judge(call: Call, body: Body) -> Outcome {
    let (node, mut fields) = body_about(&call, body).await?;
    let problem = match (fields.take("Healthy")?, fields.take::<String>("Reason")?) {
        (None, _) => return Err(Failure::invalid("the body has no \"Healthy\"; send true or false")),
        (Some(true), _) => None,
        (Some(false), reason) if reason.is_empty() => Some("an outside system found it unhealthy".to_owned()),
        (Some(false), reason) => Some(reason),
    };
    fields.finish()?;
    change_and_show(&call, node, Command::JudgeNode { node, problem }).await
}

pub async fn status(call: Call) -> Outcome {
    let look = |state: &State| {
        let nodes: Vec<_> = state.nodes().values().cloned().collect();
        (state.index(), state.cluster().brake, state.roster().clone(), nodes)
    };
    let (index, brake, roster, nodes) = call.read(look).await?;
    let brake = brake.map(|(brake, since)| json!({"Silent": brake.silent, "Nodes": brake.nodes, "Since": since.time}));
    let known = nodes.iter().flat_map(|node| [node.id.to_string(), node.profile.name.clone()]);
    let discovery = (!roster.source.is_empty()).then(|| discovery(roster, &known.collect()));
    call.indexed(index, call.json(&json!({"Brake": brake, "Discovery": discovery})))
}

fn discovery(Roster { source, names, held, .. }: Roster, known: &BTreeSet<String>) -> Value {
    let listed = names.unwrap_or_default();
    let held = held.map(
        |HeldRoster { names, would_leave, members }| json!({"WouldLeave": would_leave, "Members": members, "Listed": names}),
    );
    json!({"Source": source, "Listed": listed, "Missing": listed.difference(known).collect::<Vec<_>>(), "Held": held})
}

pub async fn accept(call: Call, body: Body) -> Outcome {
    Fields::expect_none(body).await?;
    call.change(Command::AcceptRoster).await?;
    status(call).await
}

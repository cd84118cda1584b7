//! The credentials with which nodes sign in to NATS. A node's private key never comes here.

use axum::{body::Body, http::StatusCode};
use drayman_events::{AccessChange, Command, CredentialKey, Index, NodeId};
use drayman_state::{Enrolment, State};
use serde_json::{Value, json};

use crate::{
    call::Call,
    http::{Failure, Fields, Outcome},
    routes::{Route, routes},
};

pub const ROUTES: &[Route] = routes! {
    Get    "/v1/drayman/enrolments"     ["revoked"] list => Node(Read);
    Put    "/v1/drayman/enrolments"     []          enrol => Node(Write);
    Delete "/v1/drayman/enrolments/:id" ["reason"]  revoke => Node(Write);
};

fn shape(Enrolment { key, node, name, enrolled, revoked }: &Enrolment) -> Value {
    json!({"ID": node, "Name": name, "Key": key, "Enrolled": enrolled.time, "Revoked": revoked.map(|at| at.time)})
}

async fn list(call: Call) -> Outcome {
    let with_revoked = call.query.flag("revoked")?;
    let look = |state: &State| {
        let shown = state.registers().enrolments.values().filter(|it| with_revoked || it.revoked.is_none());
        (state.index(), shown.cloned().collect::<Vec<_>>())
    };
    let (index, mut shown) = call.read(look).await?;
    shown.sort_by(|one, other| (&one.name, one.enrolled.index).cmp(&(&other.name, other.enrolled.index)));
    call.indexed(index, call.json(&shown.iter().map(|enrolment| shape(enrolment)).collect()))
}

async fn enrol(call: Call, body: Body) -> Outcome {
    let mut fields = Fields::read(body).await?;
    let (name, key) = (fields.take::<String>("Name")?, CredentialKey::from(fields.take::<String>("Key")?));
    let given: Option<NodeId> = fields.take_id("ID")?;
    fields.finish()?;
    let Some(folder) = call.gateway.bus.cluster_credentials() else {
        let problem = "this gateway runs without --credentials, so it can enrol no node, and nodes need no enrolment";
        return Err(Failure::new(StatusCode::CONFLICT, problem));
    };
    // A request that is sent again gets the same node.
    let earlier = call.read(|state| state.registers().enrolments.get(&key).map(|enrolment| enrolment.node)).await?;
    let node = given.or(earlier).unwrap_or_else(drayman_bus::random_id);
    let jwt = folder.authority.sign_node(node, &name, &key).map_err(|error| Failure::invalid(error.to_string()))?;
    let index = call.change(Command::Access(AccessChange::Enrol { node, name, key: key.clone() })).await?;
    let mut answer = shown(&call, &key).await?;
    (answer["JWT"], answer["CA"]) = (jwt.into(), folder.ca.as_str().into());
    respond(&call, index, &answer)
}

/// The path holds a node's whole ID, or the name that it was enrolled under.
async fn revoke(call: Call) -> Outcome {
    let look = |state: &State| {
        let named = || state.registers().enrolments.values().find(|it| it.revoked.is_none() && it.name == call.id);
        let by_id = call.id.parse().ok().and_then(|node| state.enrolment_of(node));
        by_id.or_else(|| named().map(AsRef::as_ref)).map(|enrolment| (enrolment.node, enrolment.key.clone()))
    };
    let (node, key) = call.read(look).await?.ok_or_else(|| Failure::missing("enrolment"))?;
    let reason = call.query.text("reason").unwrap_or_default().to_owned();
    let index = call.change(Command::Access(AccessChange::Revoke { node, reason })).await?;
    respond(&call, index, &shown(&call, &key).await?)
}

async fn shown(call: &Call, key: &CredentialKey) -> Result<Value, Failure> {
    let found = call.read(|state| state.registers().enrolments.get(key).map(|enrolment| shape(enrolment))).await?;
    found.ok_or_else(|| Failure::unavailable("the log was replaced meanwhile; try again"))
}

fn respond(call: &Call, index: Index, answer: &Value) -> Outcome {
    call.indexed(index, call.json(answer))
}

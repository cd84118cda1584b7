//! Nomad's node pool API.

use std::sync::Arc;

use axum::{body::Body, response::IntoResponse};
use drayman_acl::{Level, PoolCapability};
use drayman_events::{Command, Index, Span};
use drayman_hcl::quote;
use drayman_state::{Pool, State};
use serde_json::{Map, Value, json};

use super::{jobs, nodes};
use crate::{
    access::require,
    call::Call,
    http::{Failure, Fields, Outcome},
    page::{PageSize, Seen},
    routes::{LIST, Route, routes},
    topics::Topic,
};

pub const ROUTES: &[Route] = routes! {
    Get    "/v1/node/pools"          [LIST]                 list     => Filtered;
    Put    "/v1/node/pools"          []                     apply    => Pool(PoolCapability::Write);
    Get    "/v1/node/pool/:id/nodes" [LIST, "resources os"] of_nodes => Pool(PoolCapability::Read);
    Get    "/v1/node/pool/:id/jobs"  [LIST, "meta"]         of_jobs  => Pool(PoolCapability::Read);
    Get    "/v1/node/pool/:id"       ["index wait"]         one      => Pool(PoolCapability::Read);
    Put    "/v1/node/pool/:id"       []                     apply    => Pool(PoolCapability::Write);
    Delete "/v1/node/pool/:id"       []                     delete   => Pool(PoolCapability::Delete);
};

/// What Nomad fills in, and its clients send back.
const USUAL_IDENTITY_TTL: Span = Span::from_secs(24 * 3600);

pub fn shape(pool: &Pool) -> Value {
    json!({
        "Name": pool.name,
        "Description": pool.description,
        "Meta": (!pool.meta.is_empty()).then_some(&pool.meta),
        "SchedulerConfiguration": null,
        "NodeIdentityTTL": USUAL_IDENTITY_TTL.as_nanos(),
        "Hash": null,
        "CreateIndex": pool.created.index,
        "ModifyIndex": pool.modified.index,
    })
}

fn modified(state: &State) -> Index {
    state.nodes().values().map(|node| node.profile_index).fold(state.registers().pools.modified(), Index::max)
}

async fn list(call: Call) -> Outcome {
    let [prefix, first] = ["prefix", "next_token"].map(|name| call.query.text(name).unwrap_or_default());
    let size = PageSize::of(&call.query)?;
    let look = |state: &State| {
        let (mut pools, modified) = (state.pools(), modified(state));
        pools.retain(|name, _| {
            name.starts_with(prefix) && *name >= first && call.caller.grants.node_pool(name, PoolCapability::Read)
        });
        let show = |pool: &Arc<Pool>| (modified, Some(Arc::clone(pool)));
        size.take(pools.into_values(), show, |pool| pool.name.clone()).changed_at([modified])
    };
    call.list(call.watch(Topic::Nodes, look).await?, |pool| shape(pool)).await
}

async fn one(call: Call) -> Outcome {
    let look = |state: &State| Seen::new(state.pools().remove(call.id.as_str()), [modified(state)]);
    call.one(call.watch(Topic::Nodes, look).await?, "node pool", |pool| shape(pool))
}

async fn check_exists(call: &Call) -> Result<(), Failure> {
    if call.read(|state| state.has_pool(&call.id)).await? { Ok(()) } else { Err(Failure::missing("node pool")) }
}

async fn of_nodes(call: Call) -> Outcome {
    require(call.caller.grants.node(Level::Read))?;
    check_exists(&call).await?;
    nodes::in_pool(&call, &call.id).await
}

async fn of_jobs(call: Call) -> Outcome {
    check_exists(&call).await?;
    jobs::in_pool(&call, Some(&call.id)).await
}

async fn apply(call: Call, body: Body) -> Outcome {
    let mut fields = Fields::read(body).await?;
    let (name, description, meta): (String, _, _) =
        (fields.take("Name")?, fields.take("Description")?, fields.take("Meta")?);
    let unsupported = |name| Failure::invalid(format!("the field {name:?} is not supported here, and must be empty"));
    let settings = Fields::from(fields.take::<Map<_, _>>("SchedulerConfiguration")?);
    settings.finish().map_err(|_| unsupported("SchedulerConfiguration"))?;
    let ttl = match fields.take("NodeIdentityTTL")? {
        Value::String(text) if !text.is_empty() => text.parse().ok(),
        Value::String(_) | Value::Null => Some(Span::ZERO),
        other => other.as_u64().map(Span::from_nanos),
    };
    if !matches!(ttl, Some(Span::ZERO | USUAL_IDENTITY_TTL)) {
        return Err(unsupported("NodeIdentityTTL"));
    }
    // Clients send back what they have read.
    fields.take::<u64>("CreateIndex")?;
    fields.take::<u64>("ModifyIndex")?;
    fields.finish()?;
    if !name.is_empty() && !call.id.is_empty() && name != call.id {
        let (name, other) = (quote(&name), quote(&call.id));
        return Err(Failure::invalid(format!("the pool's name is {name}, but the path names {other}")));
    }
    let pool = if name.is_empty() { call.id.clone() } else { name };
    require(call.caller.grants.node_pool(&pool, PoolCapability::Write))?;
    change(&call, Command::ApplyPool { pool, description, meta }).await
}

async fn delete(call: Call) -> Outcome {
    change(&call, Command::DeletePool(call.id.clone())).await
}

async fn change(call: &Call, command: Command) -> Outcome {
    call.indexed(call.change(command).await?, Ok(().into_response()))
}

//! What Nomad's clients ask about its servers and their upkeep. Gateways stand in for them.

use axum::{body::Body, http::header::CONTENT_TYPE, response::IntoResponse};
use serde_json::{Value, json};

use crate::{
    call::Call,
    http::{Failure, Fields, Outcome},
    page::Seen,
    routes::{LIST, Route, routes},
    shapes::metrics,
    topics::Topic,
};

pub const ROUTES: &[Route] = routes! {
    Get "/v1/agent/servers"               []         super::cluster::peers => Agent(Read);
    Put "/v1/agent/join"                  ["address..."] join              => Management;
    Put "/v1/agent/force-leave"           ["node prune"] force_leave       => Management;
    Get "/v1/metrics"                     ["format"] metrics               => Agent(Read);
    Get "/v1/operator/raft/configuration" []         configuration         => Management;
    Put "/v1/system/reconcile/summaries"  []         reconcile             => Management;
    Get "/v1/volumes"                     [LIST, "type node_id plugin_id node_pool"] none => Filtered;
    Get "/v1/plugins"                     [LIST, "type"] none              => Filtered;
};

/// This gateway's own. Every other process serves its own too.
async fn metrics(call: Call) -> Outcome {
    let text = call.gateway.health.metrics();
    match call.query.text("format") {
        Some("prometheus") => Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4")], text).into_response()),
        None => call.json(&metrics::summary(&text, drayman_bus::now())),
        Some(_) => Err(Failure::invalid("the query parameter \"format\" must be \"prometheus\" or absent")),
    }
}

/// Like the leader and the peers, it names the gateway that was asked.
async fn configuration(call: Call) -> Outcome {
    let address = call.gateway.address;
    let server = json!({
        "ID": address, "Node": "drayman", "Address": address, "Leader": true, "Voter": true, "RaftProtocol": "none",
    });
    call.json(&json!({"Servers": [server], "Index": call.gateway.projection.index()}))
}

/// As when Nomad reaches none of the addresses.
async fn join(call: Call, body: Body) -> Outcome {
    Fields::expect_none(body).await?;
    call.json(&json!({"num_joined": 0, "error": "Drayman's servers join as they start: see `drayman server --join`"}))
}

/// As when Nomad has no such member.
async fn force_leave(_: Call, body: Body) -> Outcome {
    Fields::expect_none(body).await?;
    Ok("nothing was done: a process that has ended leaves the list of members by itself\n".into_response())
}

/// A summary is worked out at each read, so it cannot be adrift.
async fn reconcile(_: Call, body: Body) -> Outcome {
    Fields::expect_none(body).await.map(|()| ().into_response())
}

/// There are no CSI plugins, and a host volume is part of its node.
async fn none(call: Call) -> Outcome {
    let seen = call.watch(Topic::Nothing, |_| Seen::new(Vec::<Value>::new(), [])).await?;
    call.list(seen, Value::clone).await
}

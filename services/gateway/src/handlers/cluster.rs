//! Routes about the cluster as a whole.

use std::time::Duration;

use axum::{body::Body, http::StatusCode, response::IntoResponse};
use drayman_events::{subjects, wire::CollectNow};
use drayman_state::State;
use serde_json::json;

use crate::{
    call::Call,
    http::{Failure, Fields, Outcome},
};

const COLLECTION_PATIENCE: Duration = Duration::from_secs(50);

pub async fn collect_garbage(call: Call, body: Body) -> Outcome {
    Fields::expect_none(body).await?;
    let question = CollectNow { after: call.read(State::index).await? };
    let index = call.ask("gc", subjects::COLLECT_NOW, &question, COLLECTION_PATIENCE).await?;
    call.await_shown(index).await?;
    call.indexed(index, Ok(().into_response()))
}

pub async fn regions(call: Call) -> Outcome {
    call.json(&json!([call.gateway.region.0]))
}

async fn check_ready(call: &Call) -> Result<(), Failure> {
    call.read(|_| ()).await?;
    if call.gateway.bus.is_connected() { Ok(()) } else { Err(Failure::unavailable("NATS cannot be reached")) }
}

/// Every gateway takes writes, so each names itself.
pub async fn leader(call: Call) -> Outcome {
    check_ready(&call).await?;
    call.json(&json!(call.gateway.address))
}

pub async fn peers(call: Call) -> Outcome {
    call.json(&json!([call.gateway.address]))
}

pub async fn agent(call: Call) -> Outcome {
    let (address, version) = (call.gateway.address, env!("CARGO_PKG_VERSION"));
    call.json(&json!({
        "config": {
            "Region": call.gateway.region.0,
            "Version": {"Version": version},
            "ACL": {"Enabled": call.gateway.access.settings.enabled},
            // Without this, Nomad's CLI points people to web pages that are not there.
            "UI": {"Enabled": false, "ShowCLIHints": false},
        },
        "member": {
            "Name": "drayman",
            "Addr": address.ip(),
            "Port": address.port(),
            "Status": "alive",
            "Tags": {"region": call.gateway.region.0, "build": version},
        },
        "stats": {"drayman": {"index": call.gateway.projection.index().to_string()}},
    }))
}

pub async fn health(call: Call) -> Outcome {
    let Failure { status, message } = check_ready(&call).await.err().unwrap_or(Failure::new(StatusCode::OK, "ok"));
    Ok((status, call.json(&json!({"server": {"ok": status.is_success(), "message": message}}))?).into_response())
}

//! Routes about the cluster as a whole.

use std::{collections::BTreeMap, time::Duration};

use axum::{body::Body, http::StatusCode, response::IntoResponse};
use drayman_events::{Index, subjects, wire::CollectNow};
use drayman_state::State;
use serde_json::{Value, json};

use crate::{
    call::Call,
    http::{Failure, Fields, Outcome, REGION},
    page::{PageSize, Seen},
    topics::Topic,
};

const COLLECTION_PATIENCE: Duration = Duration::from_secs(50);

/// Lists things that are only a name and a description. `look` also gives the last change among them.
pub async fn list_names(call: &Call, topic: Topic, look: fn(&State) -> (BTreeMap<&str, &str>, Index)) -> Outcome {
    let [prefix, first] = ["prefix", "next_token"].map(|name| call.query.text(name).unwrap_or_default());
    let size = PageSize::of(&call.query)?;
    let look = |state: &State| {
        let (names, modified) = look(state);
        let names = names.into_iter().filter(|(name, _)| name.starts_with(prefix) && *name >= first);
        let show = |(name, text): &(&str, &str)| (modified, Some(json!({"Name": name, "Description": text})));
        let page = size.take(names, show, |(name, _)| (*name).to_owned());
        Seen { index: page.index.max(modified), ..page }
    };
    call.list(call.watch(topic, look).await?, Value::clone).await
}

pub async fn namespaces(call: Call) -> Outcome {
    list_names(&call, Topic::Nothing, |_| ([("default", "Holds every job")].into(), Index::ZERO)).await
}

/// A changed job replaces its allocations without a deployment, so there are none.
async fn without_deployments(call: &Call, none: Value) -> Outcome {
    let seen = call.watch(Topic::Nothing, |_| Seen::new((), [])).await?;
    call.indexed(seen.index, call.json(&none))
}

pub async fn deployment(call: Call) -> Outcome {
    without_deployments(&call, Value::Null).await
}

pub async fn deployments(call: Call) -> Outcome {
    without_deployments(&call, json!([])).await
}

pub async fn collect_garbage(call: Call, body: Body) -> Outcome {
    Fields::expect_none(body).await?;
    let question = CollectNow { after: call.read(State::index).await? };
    let index = call.ask("gc", subjects::COLLECT_NOW, &question, COLLECTION_PATIENCE).await?;
    call.await_shown(index).await?;
    call.indexed(index, Ok(().into_response()))
}

pub async fn regions(call: Call) -> Outcome {
    call.json(&json!([REGION]))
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
            "Region": REGION,
            "Version": {"Version": version},
            "ACL": {"Enabled": false},
            // Without this, Nomad's CLI points people to web pages that are not there.
            "UI": {"Enabled": false, "ShowCLIHints": false},
        },
        "member": {
            "Name": "drayman",
            "Addr": address.ip(),
            "Port": address.port(),
            "Status": "alive",
            "Tags": {"region": REGION, "build": version},
        },
        "stats": {"drayman": {"index": call.gateway.projection.index().to_string()}},
    }))
}

pub async fn health(call: Call) -> Outcome {
    let Failure { status, message } = check_ready(&call).await.err().unwrap_or(Failure::new(StatusCode::OK, "ok"));
    Ok((status, call.json(&json!({"server": {"ok": status.is_success(), "message": message}}))?).into_response())
}

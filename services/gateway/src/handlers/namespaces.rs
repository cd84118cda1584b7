//! Nomad's namespace API.

use std::sync::Arc;

use axum::{body::Body, response::IntoResponse};
use base64::{Engine, prelude::BASE64_STANDARD};
use drayman_events::{Command, Namespace, NamespaceLimits, Permitted};
use drayman_hcl::quote;
use drayman_state::{NamespaceEntry, Stamp, State};
use serde_json::{Map, Value, json};

use crate::{
    access::require,
    call::Call,
    http::{Failure, Fields, Outcome},
    page::{PageSize, Seen},
    routes::{Route, routes},
    topics::Topic,
};

pub const ROUTES: &[Route] = routes! {
    Get    "/v1/namespaces"    ["index wait prefix per_page next_token filter= reverse=false"] list => Filtered;
    Put    "/v1/namespace"     []             apply => Management;
    Get    "/v1/namespace/:id" ["index wait"] one => Filtered;
    Put    "/v1/namespace/:id" []             apply => Management;
    Delete "/v1/namespace/:id" []             delete => Management;
};

/// What Nomad can attach to a namespace, and nothing here would enforce.
const SETTINGS: [&str; 3] = ["NodePoolConfiguration", "VaultConfiguration", "ConsulConfiguration"];

fn entry(state: &State, name: &Namespace) -> Option<Arc<NamespaceEntry>> {
    let unwritten = || {
        let (description, at) = ("Holds the jobs that name no namespace".to_owned(), Stamp::default());
        Arc::new(NamespaceEntry {
            name: name.clone(),
            description,
            meta: [].into(),
            limits: NamespaceLimits::default(),
            created: at,
            modified: at,
        })
    };
    state.registers().namespaces.get(name).cloned().or_else(|| state.has_namespace(name).then(unwritten))
}

fn shape(entry: &NamespaceEntry) -> Value {
    let mut shown = json!({
        "Name": entry.name,
        "Description": entry.description,
        "Meta": (!entry.meta.is_empty()).then_some(&entry.meta),
        "Quota": "",
        // Clients only compare it with the one that they saw last.
        "Hash": BASE64_STANDARD.encode(entry.modified.index.0.to_be_bytes()),
        "Capabilities": (!entry.limits.is_empty()).then(|| capabilities(&entry.limits)),
        "CreateIndex": entry.created.index,
        "ModifyIndex": entry.modified.index,
    });
    SETTINGS.iter().for_each(|name| shown[name] = Value::Null);
    shown
}

fn capabilities(NamespaceLimits { drivers, network_modes }: &NamespaceLimits) -> Value {
    let names = |names: &[String]| if names.is_empty() { Value::Null } else { json!(names) };
    json!({
        "EnabledTaskDrivers": names(&drivers.enabled), "DisabledTaskDrivers": names(&drivers.disabled),
        "EnabledNetworkModes": names(&network_modes.enabled), "DisabledNetworkModes": names(&network_modes.disabled),
    })
}

fn limits(mut fields: Fields) -> Result<NamespaceLimits, Failure> {
    let mut permitted = |kind: &str| -> Result<_, Failure> {
        Ok(Permitted {
            enabled: fields.take(&format!("Enabled{kind}"))?,
            disabled: fields.take(&format!("Disabled{kind}"))?,
        })
    };
    let limits = NamespaceLimits { drivers: permitted("TaskDrivers")?, network_modes: permitted("NetworkModes")? };
    fields.finish().map(|()| limits)
}

async fn list(call: Call) -> Outcome {
    let [prefix, first] = ["prefix", "next_token"].map(|name| call.query.text(name).unwrap_or_default());
    let size = PageSize::of(&call.query)?;
    let look = |state: &State| {
        let table = &state.registers().namespaces;
        let mut names: Vec<_> = table.values().map(|it| it.name.clone()).chain([Namespace::default()]).collect();
        names.retain(|name| name.starts_with(prefix) && **name >= *first && call.caller.grants.sees_namespace(name));
        names.sort();
        names.dedup();
        let page = size.take(names.into_iter(), |name| (table.modified(), entry(state, name)), Namespace::to_string);
        Seen { index: page.index.max(table.modified()), ..page }
    };
    call.list(call.watch(Topic::Everything, look).await?, |entry| shape(entry)).await
}

async fn one(call: Call) -> Outcome {
    require(call.caller.grants.sees_namespace(&call.id))?;
    let name = Namespace::from(call.id.as_str());
    let look = |state: &State| Seen::new(entry(state, &name), [state.registers().namespaces.modified()]);
    call.one(call.watch(Topic::Everything, look).await?, "Namespace", |entry| shape(entry))
}

async fn apply(call: Call, body: Body) -> Outcome {
    let mut fields = Fields::read(body).await?;
    let (name, description, meta): (String, _, _) =
        (fields.take("Name")?, fields.take("Description")?, fields.take("Meta")?);
    let limits = limits(fields.take::<Map<_, _>>("Capabilities")?.into())?;
    for name in SETTINGS {
        let unsupported = |_| Failure::invalid(format!("the field {name:?} is not supported here, and must be empty"));
        Fields::from(fields.take::<Map<_, _>>(name)?).finish().map_err(unsupported)?;
    }
    // Clients send back what they have read.
    fields.take::<String>("Hash")?;
    fields.take::<u64>("CreateIndex")?;
    fields.take::<u64>("ModifyIndex")?;
    fields.finish()?;
    if !name.is_empty() && !call.id.is_empty() && name != call.id {
        let (name, other) = (quote(&name), quote(&call.id));
        return Err(Failure::invalid(format!("the namespace's name is {name}, but the path names {other}")));
    }
    let namespace = if name.is_empty() { call.id.as_str() } else { &name }.into();
    change(&call, Command::ApplyLimitedNamespace { namespace, description, meta, limits }).await
}

async fn delete(call: Call) -> Outcome {
    change(&call, Command::DeleteNamespace(call.id.as_str().into())).await
}

async fn change(call: &Call, command: Command) -> Outcome {
    call.indexed(call.change(command).await?, Ok(().into_response()))
}

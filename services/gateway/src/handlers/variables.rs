//! Nomad's variables API.

use std::sync::Arc;

use axum::{body::Body, http::StatusCode, response::IntoResponse};
use drayman_acl::VariableCapability as Right;
use drayman_events::{
    Command, Index, Namespace, RefusalKind,
    variable::{Items, MAX_ITEMS_BYTES, VariableName},
    wire::Answer,
};
use drayman_hcl::quote;
use drayman_state::{Stamp, State, Variable};
use serde_json::{Value, json};

use crate::{
    access::require,
    call::Call,
    http::{Failure, Fields, Outcome},
    page::{PageSize, Seen},
    routes::{BLOCKING, LIST, Route, routes},
    topics::Topic,
};

pub const ROUTES: &[Route] = routes! {
    Get    "/v1/vars"    [LIST]     list   => Variables(Right::List);
    Get    "/v1/var/:id" [BLOCKING] one    => Variables(Right::Read);
    Put    "/v1/var/:id" ["cas"]    write  => Variables(Right::Write);
    Delete "/v1/var/:id" ["cas"]    delete => Variables(Right::Destroy);
};

fn may(call: &Call, name: &VariableName, right: Right) -> bool {
    call.caller.grants.variable(&name.namespace, &name.path, right)
}

/// The variable in the path, if the caller has that right to it.
fn named(call: &Call, namespace: Option<Namespace>, right: Right) -> Result<VariableName, Failure> {
    let namespace = namespace.or_else(|| call.query.namespace());
    let namespace = namespace.ok_or_else(|| Failure::invalid("the namespace \"*\" is only for lists"))?;
    let name = VariableName { namespace, path: call.id.as_str().into() };
    require(may(call, &name, right)).map(|()| name)
}

/// For a search.
pub fn paths<'a>(call: &'a Call, state: &'a State) -> impl Iterator<Item = String> + 'a {
    let (asked, names) = (call.query.namespace(), state.registers().variables.values().map(|it| &it.name));
    let names = names.filter(move |name| asked.as_ref().is_none_or(|asked| *asked == name.namespace));
    names.filter(|name| may(call, name, Right::List)).map(|name| name.path.to_string())
}

fn outline(name: &VariableName, created: Stamp, modified: Stamp) -> Value {
    json!({
        "Namespace": name.namespace,
        "Path": name.path,
        "CreateIndex": created.index,
        "CreateTime": created.time.unix_nanos(),
        "ModifyIndex": modified.index,
        "ModifyTime": modified.time.unix_nanos(),
    })
}

fn shape(variable: &Variable, items: Option<Items>) -> Value {
    let mut shown = outline(&variable.name, variable.created, variable.modified);
    shown["Items"] = json!(items);
    shown
}

async fn list(call: Call) -> Outcome {
    let (namespace, prefix) = (call.query.namespace(), call.query.text("prefix").unwrap_or_default());
    let start = VariableName { namespace: namespace.clone().unwrap_or_else(|| "".into()), path: prefix.into() };
    // Neither a namespace nor a path has a dot.
    let resume = call.query.text("next_token").map(|token| {
        let (namespace, path) = token.split_once('.').unwrap_or((token, ""));
        VariableName { namespace: namespace.into(), path: path.into() }
    });
    let (start, size) = (resume.into_iter().fold(start, Ord::max), PageSize::of(&call.query)?);
    let look = |state: &State| {
        let table = &state.registers().variables;
        let rows = table.range(start.clone()..).take_while(|it| {
            namespace.as_ref().is_none_or(|only| it.name.namespace == *only && it.name.path.starts_with(prefix))
        });
        let show = |it: &&Arc<Variable>| {
            let is_shown = it.name.path.starts_with(prefix) && may(&call, &it.name, Right::List);
            (it.modified.index, is_shown.then(|| Arc::clone(it)))
        };
        size.take(rows, show, |it| format!("{}.{}", it.name.namespace, it.name.path)).changed_at([table.modified()])
    };
    call.list(call.watch(Topic::Variables, look).await?, |it| outline(&it.name, it.created, it.modified)).await
}

async fn one(call: Call) -> Outcome {
    let name = named(&call, None, Right::Read)?;
    let look = |state: &State| {
        let table = &state.registers().variables;
        let found = table.get(&name).cloned();
        let changed = found.as_ref().map_or(table.modified(), |variable| variable.modified.index);
        Seen::new(found, [changed])
    };
    let seen = call.watch(Topic::Variables, look).await?;
    let items = seen.value.as_ref().map(|variable| call.gateway.keyring.open(variable)).transpose()?;
    call.one(seen, "variable", |variable| shape(variable, items))
}

async fn write(call: Call, body: Body) -> Outcome {
    let mut fields = Fields::read(body).await?;
    let (namespace, path, items): (String, String, Items) =
        (fields.take("Namespace")?, fields.take("Path")?, fields.take("Items")?);
    // Clients send back what they have read.
    for name in ["CreateIndex", "CreateTime", "ModifyIndex", "ModifyTime"] {
        fields.take::<i64>(name)?;
    }
    fields.finish()?;
    let name = named(&call, (!namespace.is_empty()).then(|| namespace.into()), Right::Write)?;
    if !path.is_empty() && path.trim_matches('/') != call.id {
        let (path, other) = (quote(&path), quote(&call.id));
        return Err(Failure::invalid(format!("the variable's path is {path}, but the address names {other}")));
    }
    name.path.check().map_err(|error| Failure::invalid(format!("{} is invalid: {error}", quote(&call.id))))?;
    check_items(&items)?;
    let key = call.read(|state| state.variables_key().map(str::to_owned)).await?;
    let sealed = call.gateway.keyring.seal(key.as_deref(), &name, &items)?;
    let command = Command::WriteVariable { name: name.clone(), items: sealed.clone(), expect: expected(&call)? };
    let index = match change(&call, &name, command).await? {
        Ok(index) => index,
        Err(conflict) => return conflict,
    };
    // Another write may have followed. The caller is told of its own, so that its next check-and-set fails.
    let stamps = call.read(|state| {
        let now = Stamp { index, time: state.cluster().time };
        let found = state.registers().variables.get(&name).filter(|found| found.created.index <= index);
        found.map_or((now, now), |found| (found.created, if found.items == sealed { found.modified } else { now }))
    });
    let (created, modified) = stamps.await?;
    let items = may(&call, &name, Right::Read).then_some(items);
    call.indexed(index, call.json(&shape(&Variable { name, items: sealed, created, modified }, items)))
}

fn check_items(items: &Items) -> Result<(), Failure> {
    match items.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() {
        _ if items.is_empty() => Err(Failure::invalid("a variable needs at least one item in \"Items\"")),
        bytes if bytes > MAX_ITEMS_BYTES => {
            Err(Failure::invalid(format!("the items take {bytes} bytes, and the limit is {MAX_ITEMS_BYTES}")))
        }
        _ => Ok(()),
    }
}

async fn delete(call: Call) -> Outcome {
    let name = named(&call, None, Right::Destroy)?;
    let command = Command::DeleteVariable { name: name.clone(), expect: expected(&call)? };
    match change(&call, &name, command).await? {
        Ok(index) => call.indexed(index, Ok(StatusCode::NO_CONTENT.into_response())),
        Err(conflict) => conflict,
    }
}

fn expected(call: &Call) -> Result<Option<Index>, Failure> {
    Ok(call.query.parsed("cas")?.map(Index))
}

/// A failed check-and-set is answered with the variable as it is now.
async fn change(call: &Call, name: &VariableName, command: Command) -> Result<Result<Index, Outcome>, Failure> {
    let Answer { index, refused } = call.write(command).await?;
    match refused {
        None => return Ok(Ok(index)),
        Some(refused) if refused.kind != RefusalKind::Conflict => return Err(refused.into()),
        Some(_) => {}
    }
    let current = match call.read(|state| state.registers().variables.get(name).cloned()).await? {
        Some(it) => shape(&it, call.gateway.keyring.open(&it).ok().filter(|_| may(call, name, Right::Read))),
        None => outline(name, Stamp::default(), Stamp::default()),
    };
    Ok(Err(call.indexed(index, Ok((StatusCode::CONFLICT, call.json(&current)?).into_response()))))
}

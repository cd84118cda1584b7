//! Policies. A client token may read those that it names.

use std::sync::Arc;

use axum::body::Body;
use drayman_events::{AccessChange, PolicyName, Rights};
use drayman_hcl::quote;
use drayman_state::{Policy, State};
use serde_json::{Map, Value};

use super::change;
use crate::{
    access::require,
    call::Call,
    http::{Failure, Fields, Outcome},
    page::{PageSize, Seen},
    shapes::access,
    topics::Topic,
};

/// Goes by the token as it is in `state`, since a policy that grants nothing may leave it unnoticed by the gate.
fn is_named(call: &Call, state: &State, policy: &PolicyName) -> bool {
    let token = call.caller.token.as_ref().and_then(|token| state.registers().tokens.get(token.id));
    token.is_some_and(|token| matches!(&token.rights, Rights::Policies(names) if names.contains(policy)))
}

pub async fn list(call: Call) -> Outcome {
    list_of(&call, call.caller.grants.is_management()).await
}

pub async fn own(call: Call) -> Outcome {
    list_of(&call, false).await
}

async fn list_of(call: &Call, all: bool) -> Outcome {
    let [prefix, resume] = ["prefix", "next_token"].map(|name| call.query.text(name).unwrap_or_default());
    let (first, size) = (PolicyName::from(prefix.max(resume)), PageSize::of(&call.query)?);
    let look = |state: &State| {
        let table = &state.registers().policies;
        let rows = table.range(&first..).take_while(|policy| policy.name.starts_with(prefix));
        let rows = rows.filter(|policy| all || is_named(call, state, &policy.name));
        let show = |policy: &&Arc<Policy>| (policy.modified.index, Some(Arc::clone(policy)));
        let own = call.caller.token.iter().filter(|_| !all).filter_map(|it| state.registers().tokens.get(it.id));
        size.take(rows, show, |policy| policy.name.to_string())
            .changed_at(own.map(|token| token.modified.index).chain([table.modified()]))
    };
    call.list(call.watch(Topic::Access, look).await?, |policy| access::policy_stub(policy)).await
}

pub async fn one(call: Call) -> Outcome {
    let name = PolicyName::from(call.id.as_str());
    let may_read = |state: &State| call.caller.grants.is_management() || is_named(&call, state, &name);
    require(call.read(may_read).await?)?;
    let look = |state: &State| {
        let table = &state.registers().policies;
        let found = table.get(&name).filter(|_| may_read(state)).cloned();
        let modified = found.as_ref().map_or(table.modified(), |policy| policy.modified.index);
        Seen::new(found, [modified])
    };
    call.one(call.watch(Topic::Access, look).await?, "ACL policy", |policy| access::policy(policy))
}

pub async fn apply(call: Call, body: Body) -> Outcome {
    let mut fields = Fields::read(body).await?;
    let (name, description, rules): (String, _, String) =
        (fields.take("Name")?, fields.take("Description")?, fields.take("Rules")?);
    Fields::from(fields.take::<Map<_, _>>("JobACL")?).finish().map_err(|_| {
        Failure::invalid("the field \"JobACL\" is not supported: tasks have no identity that a policy could apply to")
    })?;
    // Clients send back what they have read.
    ["CreateIndex", "ModifyIndex", "Hash"].into_iter().try_for_each(|name| fields.take::<Value>(name).map(drop))?;
    fields.finish()?;
    if !name.is_empty() && name != call.id {
        let (name, other) = (quote(&name), quote(&call.id));
        return Err(Failure::invalid(format!("the policy's name is {name}, but the path names {other}")));
    }
    let checked = move || drayman_acl::parse("Rules", rules.as_bytes()).map(|_| rules);
    let rules = tokio::task::spawn_blocking(checked).await??;
    change(&call, AccessChange::ApplyPolicy { policy: call.id.as_str().into(), description, rules }).await
}

pub async fn delete(call: Call) -> Outcome {
    change(&call, AccessChange::DeletePolicy(call.id.as_str().into())).await
}

//! Tokens. Only a hash of a secret is kept, so one is shown when it is made, and to the caller who has just sent it.

use std::{collections::BTreeSet, sync::Arc};

use axum::body::Body;
use drayman_config::Acl;
use drayman_events::{AccessChange, Command, NewToken, PolicyName, Rights, Span, Timestamp, TokenId};
use drayman_state::{State, Token};
use serde_json::Value;

use super::change;
use crate::{
    access::{Secret, denied, require},
    call::Call,
    http::{Failure, Fields, Outcome},
    page::{PageSize, Seen, id_range},
    shapes::access,
    topics::Topic,
};

const KIND: &str = "ACL token";

pub async fn list(call: Call) -> Outcome {
    let (ids, size) = (id_range(&call.query, TokenId::starting_with)?, PageSize::of(&call.query)?);
    let only_global = call.query.flag("global")?;
    let look = |state: &State| {
        let table = &state.registers().tokens;
        let rows = ids.iter().flat_map(|ids| table.range(ids.clone())).filter(|token| token.global || !only_global);
        let show = |token: &&Arc<Token>| (token.modified.index, Some(Arc::clone(token)));
        size.take(rows, show, |token| token.id.to_string()).changed_at([table.modified()])
    };
    call.list(call.watch(Topic::Access, look).await?, |token| access::token_stub(token)).await
}

pub async fn own(call: Call) -> Outcome {
    let id = call.caller.token.as_ref().ok_or_else(denied)?.id;
    show(&call, id, call.caller.secret.as_ref()).await
}

pub async fn one(call: Call) -> Outcome {
    let is_own = call.caller.token.as_ref().is_some_and(|token| call.id.parse() == Ok(token.id));
    require(is_own || call.caller.grants.is_management())?;
    show(&call, call.uuid()?, None).await
}

async fn show(call: &Call, id: TokenId, secret: Option<&Secret>) -> Outcome {
    let look = |state: &State| {
        let table = &state.registers().tokens;
        let found = table.get(id).cloned();
        let modified = found.as_ref().map_or(table.modified(), |token| token.modified.index);
        Seen::new(found, [modified])
    };
    call.one(call.watch(Topic::Access, look).await?, KIND, |token| access::token(token, secret.map(Secret::reveal)))
}

pub async fn write_and_show(call: &Call, id: TokenId, change: AccessChange, secret: Option<&Secret>) -> Outcome {
    call.change(Command::Access(change)).await?;
    show(call, id, secret).await
}

pub async fn delete(call: Call) -> Outcome {
    change(&call, AccessChange::DeleteToken(call.uuid()?)).await
}

/// Makes a token, unless the path or the body names one to update.
pub async fn write(call: Call, body: Body) -> Outcome {
    let asked = Asked::read(Fields::read(body).await?)?;
    let in_path = if call.id.is_empty() { None } else { Some(call.uuid::<TokenId>()?) };
    match (in_path, asked.id) {
        (None, None) => create(&call, asked).await,
        (Some(one), Some(other)) if one != other => {
            Err(Failure::invalid(format!("the path names token {one}, but \"AccessorID\" names {other}")))
        }
        (Some(id), _) | (_, Some(id)) => update(&call, id, asked).await,
    }
}

async fn create(call: &Call, asked: Asked) -> Outcome {
    if asked.secret.is_some() {
        return Err(Failure::invalid("the field \"SecretID\" must be empty: the gateway chooses the secret"));
    }
    let (secret, lifetime) = (Secret::random(), asked.lifetime(call.gateway.access.settings, drayman_bus::now())?);
    let (id, Asked { name, rights, global, .. }) = (drayman_bus::random_id(), asked);
    let token = NewToken { id, name, rights, global: global.unwrap_or(false), lifetime, secret_hash: secret.hash() };
    write_and_show(call, id, AccessChange::CreateToken(token), Some(&secret)).await
}

async fn update(call: &Call, id: TokenId, asked: Asked) -> Outcome {
    let known = call.read(|state| state.registers().tokens.get(id).cloned()).await?;
    let known = known.ok_or_else(|| Failure::missing(KIND))?;
    let fixed = [
        ("SecretID", asked.secret.is_some_and(|secret| secret.hash() != known.secret_hash)),
        ("Global", asked.global.is_some_and(|global| global != known.global)),
        ("ExpirationTTL", asked.ttl.is_some() && asked.ttl != access::lifetime(&known)),
        ("ExpirationTime", asked.end.is_some() && asked.end != known.expires_at),
    ];
    if let Some((field, _)) = fixed.into_iter().find(|(_, changed)| *changed) {
        return Err(Failure::invalid(format!("a token's {field:?} cannot be changed; make a new token")));
    }
    let change = AccessChange::UpdateToken { token: id, name: asked.name, rights: asked.rights };
    write_and_show(call, id, change, None).await
}

/// A token as a request describes it.
struct Asked {
    id: Option<TokenId>,
    secret: Option<Secret>,
    name: String,
    rights: Rights,
    global: Option<bool>,
    ttl: Option<Span>,
    end: Option<Timestamp>,
}

impl Asked {
    fn read(mut fields: Fields) -> Result<Self, Failure> {
        if !fields.take::<Vec<Value>>("Roles")?.is_empty() {
            return Err(Failure::invalid("ACL roles are not supported; name the policies in \"Policies\""));
        }
        let policies: BTreeSet<PolicyName> = fields.take("Policies")?;
        let rights = match fields.take::<String>("Type")?.as_str() {
            "client" => Rights::Policies(policies),
            "management" if policies.is_empty() => Rights::Management,
            "management" => return Err(Failure::invalid("a management token may do everything, and has no policies")),
            _ => return Err(Failure::invalid("the field \"Type\" must be \"client\" or \"management\"")),
        };
        let asked = Self {
            id: fields.take_id("AccessorID")?,
            secret: Some(fields.take::<String>("SecretID")?).filter(|it| !it.is_empty()).map(|it| Secret::new(&it)),
            name: fields.take("Name")?,
            rights,
            global: fields.take("Global")?,
            ttl: ttl(fields.take("ExpirationTTL")?)?,
            end: fields.take("ExpirationTime")?,
        };
        // Clients send back what they have read.
        for name in ["CreateTime", "CreateIndex", "ModifyIndex", "Hash"] {
            fields.take::<Value>(name)?;
        }
        fields.finish().map(|()| asked)
    }

    fn lifetime(&self, bounds: Acl, now: Timestamp) -> Result<Option<Span>, Failure> {
        let lifetime = match (self.ttl, self.end) {
            (None, None) => return Ok(None),
            (Some(ttl), None) => ttl,
            (None, Some(end)) => end.since(now),
            (Some(_), Some(_)) => {
                return Err(Failure::invalid("give \"ExpirationTTL\" or \"ExpirationTime\", not both"));
            }
        };
        let Acl { min_lifetime: least, max_lifetime: most, .. } = bounds;
        if (least..=most).contains(&lifetime) {
            return Ok(Some(lifetime));
        }
        Err(Failure::invalid(format!(
            "a token that expires must last from {least} to {most}, not {lifetime}; \
             token_min_expiration_ttl and token_max_expiration_ttl set these bounds"
        )))
    }
}

/// Text such as `8h`, or nanoseconds. Empty or zero sets none.
fn ttl(given: Value) -> Result<Option<Span>, Failure> {
    let invalid = |problem: String| Failure::invalid(format!("the field \"ExpirationTTL\" is invalid: {problem}"));
    let span = match given {
        Value::Null => Span::ZERO,
        Value::String(text) if text.is_empty() => Span::ZERO,
        Value::String(text) => text.parse::<Span>().map_err(|error| invalid(error.to_string()))?,
        other => Span::from_nanos(other.as_u64().ok_or_else(|| invalid("write a duration such as \"8h\"".into()))?),
    };
    Ok(Some(span).filter(|span| *span > Span::ZERO))
}

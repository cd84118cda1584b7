use drayman_events::{Rights, Span};
use drayman_state::{Policy, Token};
use serde_json::{Value, json};

use super::merged;

pub fn policy_stub(policy: &Policy) -> Value {
    json!({
        "Name": policy.name,
        "Description": policy.description,
        "JobACL": null,
        "CreateIndex": policy.created.index,
        "ModifyIndex": policy.modified.index,
    })
}

pub fn policy(policy: &Policy) -> Value {
    merged(policy_stub(policy), json!({"Rules": policy.rules}))
}

pub fn token_stub(token: &Token) -> Value {
    let (kind, policies) = match &token.rights {
        Rights::Management => ("management", None),
        Rights::Policies(names) => ("client", Some(names)),
    };
    json!({
        "AccessorID": token.id,
        "Name": token.name,
        "Type": kind,
        "Policies": policies,
        "Roles": null,
        "Global": token.global,
        "CreateTime": token.created.time,
        "ExpirationTime": token.expires_at,
        "CreateIndex": token.created.index,
        "ModifyIndex": token.modified.index,
    })
}

pub fn token(token: &Token, secret: Option<&str>) -> Value {
    let ttl = lifetime(token).map(|span| span.to_string()).unwrap_or_default();
    merged(token_stub(token), json!({"SecretID": secret.unwrap_or_default(), "ExpirationTTL": ttl}))
}

pub fn lifetime(token: &Token) -> Option<Span> {
    token.expires_at.map(|end| end.since(token.created.time))
}

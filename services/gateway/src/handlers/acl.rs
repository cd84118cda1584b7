//! Nomad's ACL API.

mod bootstrap;
mod policies;
mod tokens;

use axum::{http::StatusCode, response::IntoResponse};
use drayman_events::{AccessChange, Command};

use crate::{
    call::Call,
    http::{Failure, Outcome},
    routes::{BLOCKING, LIST, Route, routes},
};

pub const ROUTES: &[Route] = routes! {
    Put    "/v1/acl/bootstrap"   []               bootstrap::run   => Public;
    Get    "/v1/acl/policies"    [LIST]           policies::list   => Holder;
    Get    "/v1/acl/policy/self" [LIST]           policies::own    => Holder;
    Get    "/v1/acl/policy/:id"  [BLOCKING]       policies::one    => Holder;
    Put    "/v1/acl/policy/:id"  []               policies::apply  => Management;
    Delete "/v1/acl/policy/:id"  []               policies::delete => Management;
    Get    "/v1/acl/tokens"      [LIST, "global"] tokens::list     => Management;
    Put    "/v1/acl/token"       []               tokens::write    => Management;
    Get    "/v1/acl/token/self"  [BLOCKING]       tokens::own      => Holder;
    Get    "/v1/acl/token/:id"   [BLOCKING]       tokens::one      => Holder;
    Put    "/v1/acl/token/:id"   []               tokens::write    => Management;
    Delete "/v1/acl/token/:id"   []               tokens::delete   => Management;
};

/// By the start of their paths.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("role", "ACL roles"),
    ("auth-method", "auth methods"),
    ("login", "auth methods"),
    ("oidc", "auth methods"),
    ("binding-rule", "binding rules"),
    ("identity", "identity tokens"),
    ("token/onetime", "one-time tokens"),
];

/// Refuses the routes that cannot be served here, saying why.
pub fn check_served(path: &str, enabled: bool) -> Result<(), Failure> {
    let Some(rest) = path.strip_prefix("/v1/acl/") else { return Ok(()) };
    if let Some((_, feature)) = UNSUPPORTED.iter().find(|(start, _)| rest.starts_with(start)) {
        let problem = format!("{feature} are not supported; make a token that names its policies");
        return Err(Failure::new(StatusCode::NOT_FOUND, problem));
    }
    // Nomad's clients look for the first three words.
    let off = || Failure::invalid("ACL support disabled; set acl { enabled = true } in the gateway's configuration");
    enabled.then_some(()).ok_or_else(off)
}

/// A write whose answer has no body.
async fn change(call: &Call, change: AccessChange) -> Outcome {
    call.indexed(call.change(Command::Access(change)).await?, Ok(().into_response()))
}

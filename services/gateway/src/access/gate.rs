//! Applies a route's rule to a request, for as long as its answer lasts.

use std::{io, sync::Arc};

use axum::{
    body::{Body, HttpBody},
    http::request::Parts,
    response::Response,
};
use futures_util::{StreamExt, stream};

use super::{Caller, Rule, Secret, denied};
use crate::{
    Gateway,
    call::Call,
    http::{Failure, Outcome, Query, guard, websocket::Handshake},
    routes::{Route, Verb},
    web,
};

pub async fn pass(gateway: Arc<Gateway>, route: &Route, head: &Parts, id: String, query: Query, body: Body) -> Outcome {
    let mut call = Call { caller: Caller::unidentified(&gateway), gateway, id, query, handshake: Handshake::of(head) };
    let writes = route.verb != Verb::Get;
    let secret = Secret::of_request(&head.method, writes, &head.headers).filter(|_| route.rule != Rule::Public);
    // The pages' own forms change nothing but a cookie.
    if writes && secret.is_none() && !route.pattern.starts_with("/ui/") {
        guard::check_tokenless_write(&head.headers, &call.gateway.hosts)?;
    }
    if route.rule == Rule::Public || !call.gateway.access.settings.enabled {
        return (route.handler)(call, body).await;
    }
    if let Err(failure) = admit(&mut call, route.rule, secret.as_ref()).await {
        return if route.rule == Rule::Page { web::refused(&head.uri, failure) } else { Err(failure) };
    }
    if writes {
        return (route.handler)(call, body).await;
    }
    loop {
        call.caller = tokio::select! {
            biased;
            changed = call.caller.changed(&call.gateway) => changed?,
            outcome = (route.handler)(call.clone(), Body::empty()) => return Ok(guarded(outcome?, call, route.rule)),
        };
        route.rule.check(&call).await?;
    }
}

async fn admit(call: &mut Call, rule: Rule, secret: Option<&Secret>) -> Result<(), Failure> {
    call.caller = Caller::identify(&call.gateway, secret).await?;
    match rule.check(call).await {
        // The right may have been granted through another gateway a moment ago.
        Err(failure) if failure == denied() && secret.is_some() => call.gateway.access.freshness.now().await?,
        outcome => return outcome,
    }
    call.caller = call.caller.again(&call.gateway).await?;
    rule.check(call).await
}

/// Cuts a streamed answer off when its caller may no longer have it.
fn guarded(response: Response, call: Call, rule: Rule) -> Response {
    if response.body().size_hint().exact().is_some() {
        return response;
    }
    response.map(|body| {
        let open = Some((body.into_data_stream(), Box::pin(lapse(call, rule))));
        Body::from_stream(stream::unfold(open, async |open| {
            let (mut chunks, mut lapse) = open?;
            tokio::select! {
                biased;
                failure = &mut lapse => Some((Err(axum::Error::new(io::Error::other(failure.message))), None)),
                chunk = chunks.next() => Some((chunk?, Some((chunks, lapse)))),
            }
        }))
    })
}

async fn lapse(mut call: Call, rule: Rule) -> Failure {
    loop {
        call.caller = match call.caller.changed(&call.gateway).await {
            Ok(caller) if rule.is_whole() => caller,
            // The handler filters by the grants that it started with.
            Ok(_) => return denied(),
            Err(failure) => return failure,
        };
        if let Err(failure) = rule.check(&call).await {
            return failure;
        }
    }
}

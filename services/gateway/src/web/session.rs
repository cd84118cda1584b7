//! Signing in and out. The token itself is the cookie, so any gateway takes it, and deleting the token ends the session.

use std::time::Duration;

use axum::{
    body::{Body, to_bytes},
    http::{HeaderValue, StatusCode, Uri, header::SET_COOKIE},
    response::{IntoResponse, Redirect, Response},
};
use drayman_story::Clearance;
use maud::{Markup, html};

use super::{address::Address, frame, visit::Visit};
use crate::{
    access::{Caller, Secret},
    call::Call,
    http::{Failure, Outcome, Query},
};

pub const NOT_ADMITTED: &str = "This cluster shows its pages only to a token that may read jobs or nodes.";
const HOME: &str = "/ui/";
const MOST_FORM_BYTES: usize = 16 * 1024;
const PATIENCE: Duration = Duration::from_secs(30);

/// Answers a request for a page whose caller was not admitted.
pub fn refused(uri: &Uri, failure: Failure) -> Outcome {
    if failure.status != StatusCode::FORBIDDEN {
        return Err(failure);
    }
    Ok(form(failure.status, &uri.to_string(), NOT_ADMITTED))
}

pub async fn show(call: Call) -> Outcome {
    check_enabled(&call)?;
    Ok(form(StatusCode::OK, call.query.text("next").unwrap_or(HOME), "The pages show what the token may see."))
}

pub async fn sign_in(call: Call, body: Body) -> Outcome {
    check_enabled(&call)?;
    let fields = read_form(body, "token next").await?;
    let (secret, next) = (Secret::new(fields.text("token").unwrap_or_default()), fields.text("next").unwrap_or(HOME));
    let problem = match Caller::identify(&call.gateway, Some(&secret)).await.map(|it| Clearance::of(it.grants)) {
        Ok(clearance) if clearance.sees_anything() => return leave_for(&call, own_page(next), secret.reveal()),
        Ok(_) => "That token may read neither jobs nor nodes.",
        Err(failure) if failure.status == StatusCode::FORBIDDEN => "That token is not known, or has expired.",
        Err(failure) => return Err(failure),
    };
    Ok(form(StatusCode::FORBIDDEN, next, problem))
}

pub async fn sign_out(call: Call, body: Body) -> Outcome {
    read_form(body, "").await?;
    leave_for(&call, HOME, "")
}

fn check_enabled(call: &Call) -> Result<(), Failure> {
    let off = || Failure::new(StatusCode::NOT_FOUND, "access control is off, so there is no signing in");
    call.gateway.access.settings.enabled.then_some(()).ok_or_else(off)
}

/// Anybody may send one, so it takes none of the memory that is kept for the API's bodies.
async fn read_form(body: Body, names: &str) -> Result<Query, Failure> {
    let bytes = tokio::time::timeout(PATIENCE, to_bytes(body, MOST_FORM_BYTES)).await.ok().and_then(Result::ok);
    // A form is encoded as a query is.
    let uri = bytes.and_then(|bytes| Uri::try_from([b"/?", &bytes[..]].concat()).ok());
    let unreadable = || Failure::invalid(format!("the body is not a form of at most {MOST_FORM_BYTES} bytes"));
    Query::parse(&uri.ok_or_else(unreadable)?, &[names])
}

/// Anybody can write a link to the form, so it leads nowhere but to these pages.
fn own_page(next: &str) -> &str {
    if next.starts_with(HOME) && next.bytes().all(|byte| byte.is_ascii_graphic()) { next } else { HOME }
}

/// An empty secret removes the cookie. Its path is the root, since the log pane reads from the API.
fn leave_for(call: &Call, next: &str, secret: &str) -> Outcome {
    let life = if secret.is_empty() { "; Max-Age=0" } else { "" };
    let mut response = Redirect::to(next).into_response();
    // Only the browser knows of a proxy's TLS. Over HTTPS the second replaces the first, and over HTTP it is ignored.
    let kinds: &[&str] = if call.gateway.is_tls { &["; Secure"] } else { &["", "; Secure"] };
    for secure in kinds {
        let cookie = format!("{}={secret}; Path=/; HttpOnly; SameSite=Strict{secure}{life}", Secret::COOKIE);
        let unfit = |_| Failure::invalid("that token does not fit in a cookie");
        response.headers_mut().append(SET_COOKIE, HeaderValue::try_from(cookie).map_err(unfit)?);
    }
    Ok(response)
}

pub fn form(status: StatusCode, next: &str, message: &str) -> Response {
    let next = own_page(next);
    let body = html! {
        form #sign-in .card method="post" action="/ui/sign-in" {
            h1 { "Sign in" }
            p role="status" { (message) }
            label {
                "Token"
                input #token type="password" name="token" required autofocus autocomplete="off"
                    placeholder="Its secret ID";
            }
            input type="hidden" name="next" value=(next);
            button { "Sign in" }
            // A browser keeps the cookie back when it follows a link from another site.
            p.more { "Signed in already? " a href=(next) { "Go on to the page." } }
        }
    };
    frame::respond_bare(status, "Sign in", &body)
}

/// Who is signed in, and the way in or out.
pub fn corner(visit: &Visit) -> Markup {
    html! {
        @if let Some(token) = &visit.call.caller.token {
            form #session method="post" action="/ui/sign-out" {
                span.dim { "Signed in as " }
                b { @if token.name.is_empty() { (token.id.short()) } @else { (token.name) } }
                button { "Sign out" }
            }
        } @else if visit.call.gateway.access.settings.enabled {
            a.button #session href=(Address::new("/ui/sign-in").with("next", &visit.address)) { "Sign in" }
        }
    }
}

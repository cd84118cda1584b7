//! The web pages. Each is rendered here, whole, from its address alone; one script keeps it fresh.
//!
//! A `visit` is a request with its moment. `pages` read the state through it, and are made of `parts` inside a `frame`.
//! `docs/web.md` is the manual.

mod address;
mod changes;
mod frame;
mod moment;
mod pages;
mod parts;
mod session;
mod timeline;
mod visit;

use axum::{
    http::header::{CACHE_CONTROL, CONTENT_TYPE},
    response::IntoResponse,
};

use self::pages::{alloc, allocs, events, find, job, jobs, node, nodes, overview};
pub use self::session::refused;
use crate::{
    call::Call,
    http::Outcome,
    routes::{Route, routes},
};

const LIST: &str = "at q status page";

/// The rows from `/ui/clients` on are addresses that Nomad's command line prints.
pub const ROUTES: &[Route] = routes! {
    Get "/"                   ["at"]                            find::home => Page;
    Get "/ui"                 ["at"]                            find::home => Page;
    Get "/ui/"                ["at"]                            overview::show => Page;
    Get "/ui/nodes"           [LIST]                            nodes::show => Page;
    Get "/ui/nodes/:id"       [LIST]                            node::show => Page;
    Get "/ui/jobs"            [LIST]                            jobs::show => Page;
    Get "/ui/jobs/:id"        [LIST]                            job::show => Page;
    Get "/ui/allocations"     [LIST]                            allocs::show => Page;
    Get "/ui/allocations/:id" ["at task stream"]                alloc::show => Page;
    Get "/ui/events"          ["at node job alloc type before"] events::show => Page;
    Get "/ui/timeline"        ["at q page span to"]             timeline::show => Page;
    Get "/ui/find"            ["at q"]                          find::show => Page;
    Get "/ui/changes"         []                                changes::stream => Filtered;
    Get "/ui/sign-in"         ["next"]                          session::show => Public;
    Put "/ui/sign-in"         []                                session::sign_in => Public;
    Put "/ui/sign-out"        []                                session::sign_out => Public;
    Get "/ui/app.js"          ["v"]                             script => Public;
    Get "/ui/app.css"         ["v"]                             style => Public;
    Get "/ui/icon.svg"        ["v"]                             icon => Public;
    Get "/ui/clients"         ["at"]                            find::clients => Page;
    Get "/ui/clients/:id"     ["at"]                            find::clients => Page;
    Get "/ui/evaluations"     ["at currentEval"]                find::evaluation => Page;
    Get "/ui/:id"             ["at"]                            find::nothing => Page;
};

const SCRIPT: &str = include_str!("assets/app.js");
const STYLE: &str = include_str!("assets/app.css");
const ICON: &str = include_str!("assets/icon.svg");

/// Pages ask for these with a hash of their content, so a browser may keep them.
fn asset(content_type: &'static str, content: &'static str) -> Outcome {
    Ok(([(CONTENT_TYPE, content_type), (CACHE_CONTROL, "max-age=86400")], content).into_response())
}

async fn script(_: Call) -> Outcome {
    asset("text/javascript; charset=utf-8", SCRIPT)
}

async fn style(_: Call) -> Outcome {
    asset("text/css; charset=utf-8", STYLE)
}

async fn icon(_: Call) -> Outcome {
    asset("image/svg+xml", ICON)
}

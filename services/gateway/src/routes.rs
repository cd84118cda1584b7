//! The tables of routes, and the way from a request to its row.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use axum::{
    body::Body,
    extract::Request,
    http::{
        HeaderValue, Method, StatusCode,
        header::{ALLOW, X_CONTENT_TYPE_OPTIONS},
    },
    response::{IntoResponse, Response},
};
use drayman_hcl::quote;
use futures_util::future::BoxFuture;
use percent_encoding::percent_decode_str;

use crate::{
    Gateway,
    access::{self, Rule},
    call::Call,
    handlers::{
        acl, allocs, audit, cluster, drains, enrolment, evals, event_stream, history, job_writes, jobs, membership,
        metadata, namespaces, nodes, replay, stats, task_logs, tidy, upkeep, why,
    },
    http::{Failure, Outcome, Query, discard, guard, quota::Client},
    web,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Get,
    Put,
    Delete,
    /// A write without a body, which Nomad's clients send as a GET.
    Act,
    /// A WebSocket. It counts as a write, since any web page can open one.
    Socket,
}

pub struct Route {
    pub verb: Verb,
    pub pattern: &'static str,
    pub rule: Rule,
    /// As [`Query::parse`] takes them.
    pub parameters: &'static [&'static str],
    pub handler: fn(Call, Body) -> BoxFuture<'static, Outcome>,
}

/// Only the handler of a `Put` is given the body. The other writes take their options in the query, and refuse any in a
/// body. A row ends in its [`Rule`].
macro_rules! routes {
    (@handler Put $handler:path) => { |call, body| Box::pin($handler(call, body)) };
    (@handler Get $handler:path) => { |call, _| Box::pin($handler(call)) };
    (@handler $write:ident $handler:path) => {
        |call, body| Box::pin(async { $crate::http::Fields::expect_none(body).await?; $handler(call).await })
    };
    ($($verb:ident $pattern:literal $parameters:tt $handler:path => $rule:expr;)*) => {
        &[$(Route {
            verb: $crate::routes::Verb::$verb,
            pattern: $pattern,
            rule: {
                use $crate::access::words::*;
                $rule
            },
            parameters: &$parameters,
            handler: routes!(@handler $verb $handler),
        }),*]
    };
}
pub(crate) use routes;

pub const BLOCKING: &str = "index wait";
pub const LIST: &str = "index wait prefix per_page next_token filter reverse";

/// The first pattern that fits is the one, so longer ones go first: a job's ID may hold `/`.
const CLUSTER: &[Route] = routes! {
    Get    "/v1/jobs"                         [LIST, "meta"]           jobs::list               => Namespace(ListJobs);
    Put    "/v1/jobs"                         [] job_writes::register => Somewhere(RegisterJob);
    Put    "/v1/jobs/parse"                   []                       job_writes::parse        => Namespace(ParseJob);
    Put    "/v1/validate/job"                 []                       job_writes::validate     => Somewhere(ReadJob);
    Get    "/v1/job/:id/allocations"          [BLOCKING, "all"]        allocs::of_job           => Namespace(ReadJob);
    Get    "/v1/job/:id/evaluations"          [BLOCKING, "all"]        evals::of_job            => Namespace(ReadJob);
    Get    "/v1/job/:id/summary"              [BLOCKING]               jobs::summary            => Namespace(ReadJob);
    Get    "/v1/job/:id/versions"             [BLOCKING, "diffs diff_version"] jobs::versions => Namespace(ReadJob);
    Get    "/v1/job/:id/submission"           [BLOCKING, "version"]    jobs::submission         => Namespace(ReadJob);
    Get    "/v1/job/:id"                      [BLOCKING]               jobs::one                => Namespace(ReadJob);
    Put    "/v1/job/:id"                      [] job_writes::register => Somewhere(RegisterJob);
    Delete "/v1/job/:id"                      ["purge no_shutdown_delay global eval_priority=0"]
                                               job_writes::stop => Namespace(DeregisterJob);

    Get    "/v1/allocations"                  [LIST, "resources task_states"] allocs::list => Namespace(ReadJob);
    Get    "/v1/allocation/:id"               [BLOCKING]               allocs::one              => Alloc(ReadJob);
    Get    "/v1/evaluations"                  [LIST, "job status"]     evals::list              => Namespace(ReadJob);
    Get    "/v1/evaluations/count"            ["index wait prefix filter job status"] evals::count            => Namespace(ReadJob);
    Get    "/v1/evaluation/:id/allocations"   [BLOCKING]               allocs::of_eval          => Eval(ReadJob);
    Get    "/v1/evaluation/:id"               [BLOCKING, "related"]    evals::one               => Eval(ReadJob);

    Get    "/v1/nodes"                        [LIST, "resources os removed"] nodes::list              => Node(Read);
    Delete "/v1/nodes/:id"                    ["deadline force reason"] membership::remove       => Node(Write);
    Put    "/v1/nodes/:id"                    []                       membership::readmit      => Node(Write);
    Get    "/v1/node/:id/allocations"         [BLOCKING]               allocs::of_node          => Node(Read);
    Put    "/v1/node/:id/drain"               ["dry_run"]              drains::update           => Node(Write);
    Put    "/v1/node/:id/eligibility"         []                       drains::set_eligibility  => Node(Write);
    Put    "/v1/node/:id/health"              []                       membership::judge        => Node(Write);
    Put    "/v1/node/:id/purge"               []                       membership::purge        => Node(Write);
    Get    "/v1/node/:id"                     [BLOCKING]               nodes::one               => Node(Read);

    Get    "/v1/client/metadata"              [BLOCKING, "node_id"]    metadata::read           => Node(Read);
    Put    "/v1/client/metadata"              ["node_id"]              metadata::apply          => Node(Write);
    Get    "/v1/client/fs/logs/:id"           ["task type follow plain origin offset"]
                                                                        task_logs::read          => Alloc(ReadLogs);
    Get    "/v1/client/stats"                 ["node_id"]              stats::of_node           => Node(Read);
    Get    "/v1/client/allocation/:id/stats"  []                       stats::of_alloc          => Alloc(ReadJob);
    Act    "/v1/client/gc"                    ["node_id"]              tidy::node               => Node(Write);
    Act    "/v1/client/allocation/:id/gc"     []                       tidy::alloc              => Alloc(GcAllocation);

    Get    "/v1/regions"                      []                       cluster::regions         => Public;
    Get    "/v1/status/leader"                []                       cluster::leader          => Public;
    Get    "/v1/status/peers"                 []                       cluster::peers           => Public;
    Get    "/v1/agent/self"                   []                       cluster::agent           => Agent(Read);
    Get    "/v1/agent/health"                 ["type=server"]          cluster::health          => Public;
    Put    "/v1/system/gc"                    []                       cluster::collect_garbage => Management;

    Get    "/v1/drayman/membership"           []                       membership::status       => Node(Read);
    Put    "/v1/drayman/membership/accept"    []                       membership::accept       => Node(Write);
};

fn all() -> impl Iterator<Item = &'static Route> {
    let tables = [
        crate::handlers::pools::ROUTES,
        crate::handlers::launches::ROUTES,
        crate::handlers::services::ROUTES,
        crate::handlers::evaluate::ROUTES,
        crate::handlers::deployments::ROUTES,
        crate::handlers::job_versions::ROUTES,
        crate::handlers::scaling::ROUTES,
        crate::handlers::interventions::ROUTES,
        crate::handlers::exec::ROUTES,
        crate::handlers::plan::ROUTES,
        crate::handlers::rebalance::ROUTES,
        crate::handlers::scheduler::ROUTES,
        CLUSTER,
        crate::handlers::search::ROUTES,
        crate::handlers::servers::ROUTES,
        acl::ROUTES,
        namespaces::ROUTES,
        crate::handlers::variables::ROUTES,
        crate::handlers::files::ROUTES,
        history::ROUTES,
        replay::ROUTES,
        why::ROUTES,
        audit::ROUTES,
        upkeep::ROUTES,
        enrolment::ROUTES,
        crate::handlers::status::ROUTES,
        event_stream::ROUTES,
        web::ROUTES,
    ];
    tables.into_iter().flatten()
}

/// Every method and pattern that is served, for tests that must leave none out.
pub fn listing() -> impl Iterator<Item = (&'static str, &'static str)> {
    all().flat_map(|route| route.verb.methods().iter().map(|method| (*method, route.pattern)))
}

/// Each route's main method, its pattern and the query parameters that it takes.
pub fn parameters() -> impl Iterator<Item = (&'static str, &'static str, BTreeSet<&'static str>)> {
    all().map(|route| (route.verb.methods()[0], route.pattern, Query::names(route.parameters).collect()))
}

impl Verb {
    const fn methods(self) -> &'static [&'static str] {
        match self {
            Self::Get => &["GET", "HEAD"],
            Self::Put => &["PUT", "POST"],
            Self::Delete => &["DELETE"],
            Self::Socket => &["GET"],
            Self::Act => &["GET", "PUT", "POST"],
        }
    }
}

/// What stands for `:id`, if `path` fits `pattern`.
fn capture<'a>(pattern: &str, path: &'a str) -> Option<&'a str> {
    let Some((before, after)) = pattern.split_once(":id") else { return (pattern == path).then_some("") };
    let id = path.strip_prefix(before)?.strip_suffix(after).filter(|id| !id.is_empty())?;
    let fits = !id.contains('/') || matches!(before, "/ui/" | "/ui/jobs/" | "/v1/job/" | "/v1/var/" | "/v1/service/");
    fits.then_some(id)
}

fn find(path: &str) -> Option<(&'static str, &str)> {
    all().find_map(|route| Some((route.pattern, capture(route.pattern, path)?)))
}

pub async fn dispatch(gateway: Arc<Gateway>, request: Request) -> Response {
    let started = Instant::now();
    let route = find(request.uri().path()).map_or("unknown", |(pattern, _)| pattern);
    let method = request.method().as_str();
    let known = |name: &&&str| **name == method;
    let method = all().flat_map(|route| route.verb.methods()).find(known).map_or("other", |name| name);
    let blocking = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair.starts_with("index=")));

    let mut response = handle(gateway, request).await.into_response();
    // Errors and task logs hold users' text, which a browser must not take for a page.
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    let status = response.status().as_str().to_owned();
    metrics::counter!("drayman_gateway_requests_total", "route" => route, "method" => method, "status" => status)
        .increment(1);
    if !blocking {
        metrics::histogram!("drayman_gateway_request_seconds", "route" => route, "method" => method)
            .record(started.elapsed());
    }
    response
}

async fn handle(gateway: Arc<Gateway>, request: Request) -> Outcome {
    let (head, body) = request.into_parts();
    guard::check(&head.method, &head.headers, &gateway.hosts)?;
    let path = head.uri.path();
    acl::check_served(path, gateway.access.settings.enabled)?;
    let unknown = || Failure::new(StatusCode::NOT_FOUND, format!("the route {} is not supported", quote(path)));
    let (pattern, id) = find(path).ok_or_else(unknown)?;
    let routes = || all().filter(|route| route.pattern == pattern);
    let Some(route) = routes().find(|route| route.verb.methods().contains(&head.method.as_str())) else {
        return Ok(wrong_method(&head.method, routes()));
    };
    if matches!(route.verb, Verb::Act | Verb::Socket) && head.method == Method::GET {
        guard::check_writing_get(&head.headers)?;
    }
    // A search is a POST, but only reads.
    let is_write = !head.method.is_safe() && !pattern.starts_with("/v1/search");
    let _turn = match is_write.then(|| gateway.writes.take(Client::current(), 1)).transpose() {
        Ok(turn) => turn,
        Err(refusal) => {
            discard(body).await;
            return Err(refusal);
        }
    };
    let id = percent_decode_str(id).decode_utf8().map_err(|_| Failure::invalid("the ID in the path is not UTF-8"))?;
    let query = Query::parse(&head.uri, route.parameters)?;
    gateway.region.check(query.text("region").unwrap_or_default())?;
    access::pass(gateway, route, &head, id.into_owned(), query, body).await
}

fn wrong_method<'a>(method: &Method, routes: impl Iterator<Item = &'a Route>) -> Response {
    let allowed = routes.flat_map(|route| route.verb.methods()).copied().collect::<Vec<_>>().join(", ");
    let failure = Failure::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes {allowed}, not {method}"));
    ([(ALLOW, allowed)], failure).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_route_hides_another() {
        for route in all() {
            assert_eq!(find(&route.pattern.replace(":id", "x")).map(|(pattern, _)| pattern), Some(route.pattern));
        }
    }

    #[test]
    fn only_a_jobs_id_may_hold_a_slash() {
        assert_eq!(find("/v1/job/a/b"), Some(("/v1/job/:id", "a/b")));
        assert_eq!(find("/v1/job/a/b/summary"), Some(("/v1/job/:id/summary", "a/b")));
        assert_eq!(find("/v1/job/a%2Fsummary"), Some(("/v1/job/:id", "a%2Fsummary")));
        assert_eq!(find("/v1/job/summary"), Some(("/v1/job/:id", "summary")));
        assert_eq!(find("/v1/job/plan"), Some(("/v1/job/:id", "plan")));
        for path in ["/v1/job/", "/v1/node/a/b/drain"] {
            assert_eq!(find(path), None, "{path}");
        }
    }
}

//! Every route of the gateway's own table, against what this file says that it should need.

use serde_json::json;

use super::{Guarded, UNKNOWN_SECRET, text};

const PUBLIC: &[&str] = &[
    "/v1/acl/bootstrap",
    "/v1/agent/health",
    "/v1/regions",
    "/v1/status/leader",
    "/v1/status/peers",
    "/ui/sign-in",
    "/ui/sign-out",
    "/ui/app.js",
    "/ui/app.css",
    "/ui/icon.svg",
];

/// These serve any token with some right, and show it only its part.
const FILTERED: &[&str] = &[
    "/v1/event/stream",
    "/v1/namespaces",
    "/v1/namespace/:id",
    "/v1/node/pools",
    "/v1/drayman/log",
    "/v1/drayman/audit",
    "/v1/drayman/why",
    "/v1/drayman/replay",
    "/v1/drayman/diff",
    "/v1/drayman/steps",
    "/v1/drayman/find",
    "/v1/volumes",
    "/v1/plugins",
];

const CAPABILITIES: &[&str] = &[
    "list-jobs",
    "read-job",
    "parse-job",
    "register-job",
    "deregister-job",
    "delete-service-registration",
    "alloc-exec",
    "alloc-lifecycle",
    "read-logs",
    "read-fs",
    "gc-allocation",
    "evaluate-job",
    "dispatch-job",
    "revert-job",
    "stable-job",
    "scale-job",
    "promote-deployment",
    "fail-deployment",
    "pause-deployment",
    "set-alloc-health-deployment",
    "plan-job",
];
const OTHER_RIGHTS: &[&str] = &[
    "node-read",
    "node-write",
    "pool",
    "agent-read",
    "operator-read",
    "operator-write",
    "variables",
    "token",
    "something",
    "management",
];

/// A route that is not named here must need management.
fn right_for(method: &str, pattern: &str) -> &'static str {
    let reads = matches!(method, "GET" | "HEAD") && !pattern.ends_with("/gc");
    let under = |starts: &[&str]| starts.iter().any(|start| pattern.starts_with(start));
    let of_nodes = ["/v1/node", "/v1/client/", "/v1/drayman/membership", "/v1/drayman/enrolments"];
    match (pattern, reads) {
        _ if PUBLIC.contains(&pattern) => "nothing",
        (_, true) if FILTERED.contains(&pattern) || pattern == "/" || under(&["/ui"]) => "something",
        ("/v1/acl/policies" | "/v1/acl/policy/self" | "/v1/acl/token/self", true) => "token",
        ("/v1/jobs", true) => "list-jobs",
        ("/v1/search" | "/v1/search/fuzzy", _) => "something",
        ("/v1/vars" | "/v1/var/:id", _) => "variables",
        ("/v1/metrics", _) => "agent-read",
        ("/v1/job/:id/evaluate", _) => "evaluate-job",
        ("/v1/services" | "/v1/service/:id" | "/v1/drayman/service-targets", true) => "read-job",
        ("/v1/service/:id", false) => "delete-service-registration",
        ("/v1/job/:id/revert", _) => "revert-job",
        ("/v1/job/:id/stable", _) => "stable-job",
        ("/v1/job/:id/scale", false) => "scale-job",
        ("/v1/scaling/policies" | "/v1/scaling/policy/:id", _) => "read-job",
        ("/v1/deployment/promote/:id", _) => "promote-deployment",
        ("/v1/deployment/fail/:id", _) => "fail-deployment",
        ("/v1/deployment/pause/:id", _) => "pause-deployment",
        ("/v1/deployment/allocation-health/:id", _) => "set-alloc-health-deployment",
        ("/v1/job/:id/dispatch" | "/v1/job/:id/dispatch/payload" | "/v1/job/:id/periodic/force", _) => "dispatch-job",
        _ if under(&["/v1/node/pool"]) => "pool",
        ("/v1/job/:id/plan", _) => "plan-job",
        ("/v1/job/:id/rebalance", false) => "alloc-lifecycle",
        ("/v1/operator/scheduler/configuration", true) => "operator-read",
        ("/v1/operator/scheduler/configuration", false) => "operator-write",
        ("/v1/jobs/parse", _) => "parse-job",
        ("/v1/validate/job", _) => "read-job",
        ("/v1/job/:id", _) if method == "DELETE" => "deregister-job",
        ("/v1/jobs" | "/v1/job/:id", false) => "register-job",
        ("/v1/client/allocation/:id/exec" | "/v1/job/:id/action", _) => "alloc-exec",
        ("/v1/client/allocation/:id/restart" | "/v1/client/allocation/:id/signal", _) => "alloc-lifecycle",
        ("/v1/allocation/:id/stop", _) => "alloc-lifecycle",
        ("/v1/client/fs/logs/:id", true) => "read-logs",
        ("/v1/client/allocation/:id/gc", _) => "gc-allocation",
        (_, true) if under(&["/v1/client/fs/"]) => "read-fs",
        (_, true) if under(&["/v1/job/", "/v1/alloc", "/v1/eval", "/v1/deploy", "/v1/client/alloc"]) => "read-job",
        (_, true) if under(&of_nodes) => "node-read",
        (_, false) if under(&of_nodes) => "node-write",
        (_, true) if under(&["/v1/agent/", "/v1/drayman/status", "/v1/drayman/targets"]) => "agent-read",
        _ => "management",
    }
}

fn only(right: &str) -> String {
    match right {
        "node-read" => r#"node { policy = "read" }"#.to_owned(),
        "node-write" => r#"node { policy = "write" }"#.to_owned(),
        // The list of a pool's nodes needs both.
        "pool" => r#"node_pool "*" { policy = "write" } node { policy = "read" }"#.to_owned(),
        "agent-read" => r#"agent { policy = "read" }"#.to_owned(),
        "operator-read" => r#"operator { policy = "read" }"#.to_owned(),
        "operator-write" => r#"operator { policy = "write" }"#.to_owned(),
        "token" => r#"node { policy = "deny" }"#.to_owned(),
        "variables" => {
            r#"namespace "default" { variables { path "*" { capabilities = ["read", "write", "destroy"] } } }"#
                .to_owned()
        }
        "something" => all_but("management"),
        capability => format!(r#"namespace "default" {{ capabilities = [{capability:?}] }}"#),
    }
}

/// Even the right itself, in every other namespace.
fn all_but(right: &str) -> String {
    let brings_it = |other: &&str| *other == right || (*other, right) == ("read-fs", "read-logs");
    let capabilities: Vec<_> = CAPABILITIES.iter().copied().filter(|it| !brings_it(it)).collect();
    let (node, agent) = match right {
        "token" | "something" => return only("token"),
        "node-read" => ("deny", "write"),
        "node-write" => ("read", "write"),
        "agent-read" => ("write", "deny"),
        _ => ("write", "write"),
    };
    let pools = if right == "pool" { "deny" } else { "write" };
    let operator = match right {
        "operator-read" => "deny",
        "operator-write" => "read",
        _ => agent,
    };
    format!(
        r#"namespace "default" {{ capabilities = {capabilities:?} }}
           namespace "*" {{ policy = "write" }}
           node_pool "*" {{ policy = {pools:?} }}
           node {{ policy = {node:?} }}
           agent {{ policy = {agent:?} }}
           operator {{ policy = {operator:?} }}"#
    )
}

#[test]
fn every_route_serves_only_those_who_have_its_right() {
    let mut guarded = Guarded::start();
    let (node, alloc) = (guarded.add_agent(), guarded.run("default", "web"));
    let job = json!({"Job": guarded.job("web")}).to_string();
    let (alloc, eval) = (text(&alloc["ID"]), text(&alloc["EvalID"]));
    let read = |path| guarded.root.get(path);
    let (deployment, policy) =
        (text(&read("/v1/job/web/deployment")["ID"]), text(&read("/v1/scaling/policies")[0]["ID"]));
    let (mut wrong, mut walked) = (Vec::new(), 0);
    for right in CAPABILITIES.iter().chain(OTHER_RIGHTS).chain(&["nothing"]).copied() {
        let token = |name: &str, rules: String| Some(guarded.token(&format!("{name}-{right}"), &rules).secret);
        let is_public = right == "nothing";
        let mut callers =
            vec![("no token", None, is_public), ("an unknown token", Some(UNKNOWN_SECRET.to_owned()), is_public)];
        if !matches!(right, "nothing" | "token") {
            callers.push(("a token with all other rights", token("all-but", all_but(right)), false));
        }
        if !matches!(right, "nothing" | "management") {
            callers.push(("a token with that right", token("only", only(right)), true));
        }
        for (method, pattern) in drayman_gateway::route_listing().filter(|it| right_for(it.0, it.1) == right) {
            let id = match pattern {
                _ if pattern.contains("/deployment/") => &deployment,
                _ if pattern.contains("/scaling/") => &policy,
                _ if pattern.contains("/evaluation/") => &eval,
                _ if pattern.contains("/allocation/") || pattern.contains("/fs/") => &alloc,
                _ if pattern.contains("/node") => &node,
                "/v1/namespace/:id" => "default",
                _ => "web",
            };
            // Those who are let in must change nothing: the job is as it was, and any other body is malformed.
            let body = match (method, pattern) {
                ("GET" | "HEAD", _) => "",
                ("PUT" | "POST", "/v1/jobs" | "/v1/job/:id" | "/v1/job/:id/plan" | "/v1/validate/job") => &job,
                _ => "{",
            };
            // All topics together need management.
            let path = pattern.replace(":id", id) + if pattern == "/v1/event/stream" { "?topic=Job" } else { "" };
            for (who, secret, admitted) in &callers {
                let status = guarded.open(method, &path, secret.as_deref(), body).status();
                if (status != 403) != *admitted || status.is_server_error() {
                    wrong.push(format!("{method} {pattern} needs {right}, and gave {who} {status}"));
                }
            }
            walked += 1;
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert_eq!(walked, drayman_gateway::route_listing().count());
}

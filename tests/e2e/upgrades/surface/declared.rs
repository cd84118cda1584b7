//! What can be had without a cluster: the router's table, the configuration's keys, subjects, events and variables.

use std::{fs, path::Path};

use drayman_events::{Event, NodeId, Role, subjects};
use drayman_harness::{Sandbox, shell_job, surface::Surface};
use regex_lite::Regex;
use serde_json::Value;

use super::schema::{self, Direction};
use crate::upgrades::repository;

fn routes(surface: &mut Surface) {
    drayman_gateway::route_listing().for_each(|(method, pattern)| surface.add(&format!("route {pattern}"), method));
    for (method, pattern, names) in drayman_gateway::route_parameters() {
        names.iter().for_each(|name| surface.add(&format!("parameters {method} {pattern}"), name));
    }
}

fn configuration(surface: &mut Surface) {
    for (path, types) in drayman_config::keys() {
        let (section, key) = path.rsplit_once('.').unwrap_or(("", &path));
        let place = format!("configuration .{section}");
        surface.add(&place, key);
        for kind in types {
            surface.add(&place, format!("{key}:{kind}"));
            surface.imply(&place, key);
        }
    }
}

fn nats(surface: &mut Surface) {
    use subjects::*;
    let node = NodeId::from(1);
    let fixed = [LOG, COMMANDS, COLLECT_NOW, COMPACT_NOW, PREVIEW, INJECT, INJECTION_REFUSED, EVERY_MIRROR];
    let others = [HEARTBEAT_PROBE, PEOPLE_INBOX, CONTROL_INBOX, drayman_bus::roll_call::SUBJECT];
    let of_node = [feed, ask, answer_prefix, inbox_prefix].map(|subject| subject(node));
    let made = FromNode::ALL.map(|kind| kind.subject(node)).into_iter().chain(of_node);
    let made = made.chain(drayman_bus::roll_call::ROLES.map(|role: Role| active(role)));
    for subject in fixed.into_iter().chain(others).map(str::to_owned).chain(made) {
        surface.add("subjects", subject.replace(&node.to_string(), "NODE"));
    }
    surface.add("streams", STREAM);
}

fn schema_of(kind: &str) -> Value {
    fs::read_to_string(repository(&format!("schema/events/json-schema/{kind}.schema.json"))).unwrap().parse().unwrap()
}

fn events(surface: &mut Surface) {
    for (name, tag) in Event::NAMES.iter().zip(Event::TAGS) {
        surface.add(&format!("event {name}"), format!("tag={tag}"));
    }
    Event::AUDIT_NAMES.iter().for_each(|name| surface.add(&format!("event {name}"), "audited"));
    schema::describe(&schema_of("event"), "event", Direction::Output, surface);
    schema::describe(&schema_of("injection"), "injection", Direction::Input, surface);
}

/// Some metrics appear only when something fails, so no scrape has them all.
fn metric_names(folder: &Path, pattern: &Regex, surface: &mut Surface) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        // The pages' cookie has such a name.
        if path.is_dir() && !path.ends_with("web") {
            metric_names(&path, pattern, surface);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let source = fs::read_to_string(path).unwrap();
            let names =
                source.lines().filter(|line| line.contains("\"drayman_")).flat_map(|line| pattern.captures_iter(line));
            names.for_each(|name| surface.add(&format!("metric {}", &name[1]), "named"));
        }
    }
}

/// The parser does not know these. One counts if a bad value of it changes what a command says.
fn variables(surface: &mut Surface) {
    let sandbox = Sandbox::new(crate::DRAYMAN);
    sandbox.write(
        "job.hcl",
        "variable \"name\" { default = \"a\" }\n".to_owned()
            + &shell_job("job", "batch", "true", "", "env { A = var.name }"),
    );
    let (secure, store) = (format!("https://{}", sandbox.http_address()), sandbox.path("dev"));
    let said = |args: &[&str], variable: Option<&str>| {
        let mut command = sandbox.drayman_command(args);
        command.env("NOMAD_ADDR", &secure).envs(variable.map(|name| (name, "bad \u{1} value")));
        let output = sandbox.begin(command).wait();
        output.stdout + &output.stderr
    };
    let names = ["ADDR", "TOKEN", "CACERT", "CAPATH", "CLIENT_CERT", "CLIENT_KEY", "TLS_SERVER_NAME", "SKIP_VERIFY"];
    let both = |name| [format!("DRAYMAN_{name}"), format!("NOMAD_{name}")];
    let export = repository("schema/archive/golden/export-1.drayman").display().to_string();
    let probes: [(&[&str], Vec<_>); 3] = [
        (&["status"], names.into_iter().flat_map(both).collect()),
        (&["log", "--json", "--file", &export], both("NAMESPACE").into()),
        (&["job", "run", "--output", "job.hcl"], vec!["NOMAD_VAR_name".to_owned()]),
    ];
    for (args, names) in probes {
        let without = said(args, None);
        names.iter().filter(|name| said(args, Some(name)) != without).for_each(|name| surface.add("variables", name));
    }
    let (http, nats) = (sandbox.http_address().to_string(), sandbox.nats_address().to_string());
    let server = ["server", "--data-dir", store.to_str().unwrap(), "--http-addr", &http, "--nats-addr", &nats];
    if said(&server, Some("DRAYMAN_NATS_SERVER")).contains("value") {
        surface.add("variables", "DRAYMAN_NATS_SERVER");
    }
}

#[test]
fn the_surface_keeps_every_released_route_key_subject_event_and_variable() {
    let mut surface = Surface::default();
    [routes, configuration, nats, events, variables].iter().for_each(|describe| describe(&mut surface));
    metric_names(&repository("services"), &Regex::new("\"(drayman_[a-z_]*[a-z])\"").unwrap(), &mut surface);
    surface.hold_to("interface.txt");

    // A list from a build that had one more of each kind.
    for line in [
        "route /v1/jobs = PATCH",
        "route /v1/gone = GET",
        "parameters GET /v1/jobs = gone",
        "configuration .client = gone",
        "configuration .client = gc_interval:list",
        "subjects = drayman.gone",
        "metric drayman_gone_total = named",
        "event Gone = tag=9",
        "event JobStopped = tag=202",
        "event JobStopped = audited",
        "variables = DRAYMAN_GONE",
    ] {
        assert_eq!(surface.lost_since(&Surface::parse(line)), [line]);
    }
}

#[test]
fn a_field_of_an_event_that_goes_or_changes_is_caught() {
    let recorded = Surface::recorded("interface.txt");
    let lost = |kind: &str, direction, change: fn(&mut Value)| {
        let (mut changed, mut surface) = (schema_of(kind), Surface::default());
        change(&mut changed["$defs"]["JobStopped"]);
        schema::describe(&changed, kind, direction, &mut surface);
        let lost =
            surface.lost_since(&recorded).into_iter().find(|line| line.starts_with(&format!("{kind} JobStopped =")));
        let of_field = |item: &&str| item.starts_with("purge");
        lost.unwrap_or_default().split(' ').filter(of_field).collect::<Vec<_>>().join(" ")
    };
    let output = |change| lost("event", Direction::Output, change);
    assert_eq!(output(|_| {}), "");
    assert_eq!(
        output(|it| _ = it["properties"].as_object_mut().unwrap().remove("purge")),
        "purge:always purge:boolean"
    );
    assert_eq!(output(|it| it["properties"]["purge"]["type"] = "string".into()), "purge:boolean");
    assert_eq!(output(|it| it["properties"]["purge"]["type"] = vec!["boolean", "null"].into()), "purge:always");
    assert_eq!(lost("injection", Direction::Input, |it| it["required"] = vec!["purge"].into()), "purge:optional");
}

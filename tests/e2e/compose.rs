//! docker-compose.yml and ops/Dockerfile, with the README's tour.

mod project;
mod tour;

use std::collections::BTreeMap;

use drayman_harness::{Api, docker::needs_docker, needs, wait_for, wait_until};
use serde_json::Value;

use self::project::{Project, compose_tool, service_of};

const SERVICES: [&str; 6] = ["recorder", "relay", "scheduler", "heartbeater", "gc", "gateway"];
const AGENTS: [&str; 3] = ["agent-1", "agent-2", "agent-3"];

/// One story, since a start takes longer than any of its parts.
#[test]
fn the_compose_file_gives_a_cluster_that_can_be_toured_stopped_killed_and_scaled() {
    let tool = compose_tool();
    if !needs_docker() || !needs("Docker Compose", tool.is_some()) {
        return;
    }
    let project = Project::new(tool.unwrap());
    let tour = tour::Tour::from_readme();
    tour.start(&project);
    let api = project.api("gateway", 4646);

    everything_is_healthy_and_private(&project);
    the_examples_run(&api);
    grafana_has_its_files_and_its_data_source(&project);
    tour.take(&project, &api);
    a_stop_drains_and_a_kill_loses(&project, &api);
    scaling_adds_nodes(&project, &api);
    prometheus_scrapes_every_process(&project, AGENTS.len() + 2);
    down_and_up_keeps_everything(&project, &api);
}

fn everything_is_healthy_and_private(project: &Project) {
    let mut expected = [&SERVICES[..], &AGENTS, &["nats", "prometheus", "grafana"]].concat();
    expected.sort_unstable();
    wait_until("every container to be healthy", || {
        let containers = project.containers();
        let healthy = containers.iter().filter(|container| container["State"]["Health"]["Status"] == "healthy");
        let mut healthy: Vec<_> = healthy.map(service_of).collect();
        healthy.sort_unstable();
        healthy == expected
    });
    let containers = project.containers();
    assert!(containers.iter().all(|container| container["RestartCount"] == 0));
    let ports = containers.iter().filter_map(|container| container["NetworkSettings"]["Ports"].as_object());
    let bindings = ports.flat_map(|ports| ports.values().filter_map(Value::as_array).flatten());
    assert_eq!(bindings.map(|binding| text(&binding["HostIp"])).collect::<Vec<_>>(), ["127.0.0.1"; 4]);

    // The check can fail: the API's port has no /health.
    project.shell(
        "docker compose exec -T gateway drayman status
         if docker compose exec -T gateway bash /etc/drayman/is-healthy 4646; then exit 1; fi",
    );
    // An orphan that nobody reaped would stay in /proc.
    let orphan = "pid=$(sleep 0.1 >/dev/null & echo $!); while [ -e /proc/$pid ]; do sleep 0.1; done";
    project.shell(&format!("docker compose exec -T agent-1 timeout 30 bash -c '{orphan}'"));
}

fn the_examples_run(api: &Api) {
    for (job, count) in [("web", 6), ("cache", 3), ("flaky", 1)] {
        wait_until(job, || running(api, job).len() == count);
    }
}

/// Grafana itself is not run.
fn grafana_has_its_files_and_its_data_source(project: &Project) {
    let checks = r#"
        cd /etc/grafana/provisioning
        ls "$GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH" "$(sed -n "s/^ *path: //p" dashboards/*.y*ml)"/*.json
        wget -q -O - "$(sed -n "s/^ *url: //p" datasources/*.y*ml)/api/v1/query?query=1""#;
    let said = project.shell(&format!("docker compose exec -T grafana bash -ec '{checks}'"));
    assert!(said.contains(r#""status":"success""#), "{said}");
}

fn a_stop_drains_and_a_kill_loses(project: &Project, api: &Api) {
    let before = nodes(api);
    let (stopped, moved) = busiest(api);
    project.shell(&format!("docker compose stop {stopped}"));
    assert_eq!(project.container(&stopped)["State"]["ExitCode"], 0);
    let node = node(api, &stopped);
    assert_eq!((text(&node["Status"]), text(&node["LastDrain"]["Status"])), ("left", "complete"));
    assert!(moved.iter().all(|id| status(api, id) == "complete"));
    wait_until("the drained work to run elsewhere", || running(api, "web").len() == 6);
    project.shell(&format!("docker compose start {stopped}"));
    await_ready(api, &AGENTS);

    let (killed, lost) = busiest(api);
    project.shell(&format!("docker compose kill {killed}"));
    wait_until("the loss", || lost.iter().all(|id| status(api, id) == "lost"));
    assert_eq!(self::node(api, &killed)["Status"], "down");
    wait_until("the replacements", || running(api, "web").len() == 6);
    project.shell(&format!("docker compose start {killed}"));
    await_ready(api, &AGENTS);
    assert_eq!(nodes(api), before, "each came back as the node that it was");
}

fn scaling_adds_nodes(project: &Project, api: &Api) {
    project.shell("docker compose up --detach --no-deps --scale extra-agent=2 extra-agent");
    await_ready(api, &[&AGENTS[..], &["agent-4", "agent-5"]].concat());
    wait_until("the system job on every node", || running(api, "cache").len() == 5);
}

fn prometheus_scrapes_every_process(project: &Project, agents: usize) {
    let prometheus = project.api("prometheus", 9090);
    let mut expected = [&SERVICES[..], &vec!["agent"; agents]].concat();
    expected.sort_unstable();
    wait_until("Prometheus to scrape every process", || {
        let answer = prometheus.get("/api/v1/query?query=drayman_build_info%20and%20on(instance)%20up==1");
        let series = answer["data"]["result"].as_array().unwrap();
        let mut scraped: Vec<_> = series.iter().map(|series| text(&series["metric"]["service"])).collect();
        scraped.sort_unstable();
        scraped == expected
    });
}

fn down_and_up_keeps_everything(project: &Project, api: &Api) {
    project.shell("docker compose exec -T gateway drayman job stop --purge flaky");
    let (before, history) = (nodes(api), events(project));
    project.shell("docker compose down");
    assert_eq!(project.containers(), [] as [Value; 0]);

    project.shell("docker compose up --detach --scale extra-agent=2");
    let api = project.api("gateway", 4646);
    await_ready(&api, &before.keys().map(String::as_str).collect::<Vec<_>>());
    wait_until("the work to run again", || running(&api, "web").len() == 6 && running(&api, "cache").len() == 5);
    assert_eq!(nodes(&api), before, "new containers carry on the old nodes");
    assert_eq!(project.container("examples")["State"]["ExitCode"], 0);
    assert_eq!(api.send("GET", "/v1/job/flaky", "").status, 404, "a purged example stays so");

    let now = events(project);
    let (earlier, since) = now.split_at(history.len());
    assert_eq!(earlier, history);
    let count = |kind| since.iter().filter(|event| event["type"] == kind).count();
    assert_eq!(["NodeDrainCompleted", "NodeLeft", "NodeDown", "AllocLost"].map(count), [5, 5, 0, 0]);
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

fn events(project: &Project) -> Vec<Value> {
    let lines = project.shell("docker compose exec -T gateway drayman log --json");
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Each node's ID, by its name.
fn nodes(api: &Api) -> BTreeMap<String, String> {
    let list = api.list("/v1/nodes");
    let ids: BTreeMap<_, _> = list.iter().map(|node| (text(&node["Name"]).into(), text(&node["ID"]).into())).collect();
    assert_eq!(ids.len(), list.len(), "two nodes have one name: {list:?}");
    ids
}

fn node(api: &Api, name: &str) -> Value {
    api.get(&format!("/v1/node/{}", nodes(api)[name]))
}

fn await_ready(api: &Api, names: &[&str]) {
    wait_until("every node to be ready", || {
        let list = api.list("/v1/nodes");
        names.iter().all(|name| list.iter().any(|node| node["Name"] == *name && node["Status"] == "ready"))
    });
}

fn running(api: &Api, job: &str) -> Vec<Value> {
    let mut allocs = api.list(&format!("/v1/job/{job}/allocations"));
    allocs.retain(|alloc| alloc["ClientStatus"] == "running" && alloc["DesiredStatus"] == "run");
    allocs
}

fn status(api: &Api, alloc: &str) -> Value {
    api.get(&format!("/v1/allocation/{alloc}"))["ClientStatus"].take()
}

/// The node with the most of `web`, and the IDs of those allocations.
fn busiest(api: &Api) -> (String, Vec<String>) {
    let allocs = wait_for("all of web", || Some(running(api, "web")).filter(|allocs| allocs.len() == 6));
    let mut by_node = BTreeMap::<String, Vec<String>>::new();
    for alloc in &allocs {
        by_node.entry(text(&alloc["NodeName"]).into()).or_default().push(text(&alloc["ID"]).into());
    }
    by_node.into_iter().max_by_key(|(_, ids)| ids.len()).unwrap()
}

//! How soon one task starts: with each driver, and with the log on three hosts.

use drayman_harness::{
    Api, Cluster,
    docker::{Docker, needs_docker},
    hosts::{HOSTS, Hosts},
    needs_root, wait_until,
};
use serde_json::{Value, json};

use crate::{
    DRAYMAN, measure,
    tasks::{PIPE, Starts, body, spec},
};

pub fn in_each_setting() {
    assert!(needs_root() && needs_docker(), "cgroups and the exec driver need root, and the rest needs Docker");
    println!("submit to process started");
    let (mut cluster, docker) = (Cluster::new(DRAYMAN, "").with_agents(0), Docker::new());
    let (starts, image) = (Starts::new(&cluster), docker.image("task"));
    let volume = format!("host_volume \"starts\" {{ path = {:?} }}", cluster.path("starts"));
    cluster.add_agent(
        "agent-1",
        &format!("client {{\n{volume}\n}}\nplugin \"docker\" {{\nconfig {{ enabled = true }}\n}}"),
    );
    let api = cluster.api();
    sample("raw_exec", 200, &api, &starts, |id| spec(id, "batch", 1, &starts.script));
    sample("exec", 100, &api, &starts, |id| isolated(id, "exec"));
    sample("docker", 30, &api, &starts, |id| {
        let mut job = isolated(id, "docker");
        job["TaskGroups"][0]["Tasks"][0]["Config"]["image"] = image.as_str().into();
        job
    });
    drop((docker, cluster));

    let hosts = Hosts::start(DRAYMAN);
    let (starts, script) = (Starts::new(hosts.files()), format!("echo > /work/{PIPE}"));
    sample("three-replicas", 200, &hosts.api(HOSTS[0]), &starts, |id| spec(id, "batch", 1, &script));
}

fn isolated(id: &str, driver: &str) -> Value {
    let mut job = spec(id, "batch", 1, &format!("echo > /{PIPE}"));
    let group = &mut job["TaskGroups"][0];
    group["Volumes"] = json!({"starts": {"Name": "starts", "Type": "host", "Source": "starts"}});
    group["Tasks"][0]["VolumeMounts"] = json!([{"Volume": "starts", "Destination": "/starts"}]);
    group["Tasks"][0]["Driver"] = driver.into();
    job
}

fn sample(setting: &str, count: usize, api: &Api, starts: &Starts, job: impl Fn(&str) -> Value) {
    let one = |number| {
        let id = format!("{setting}-{number}");
        let body = body(&job(&id));
        let latency = starts.time(1, || drop(api.send("PUT", "/v1/jobs", &body).json()));
        wait_until("the task to end", || api.get(&format!("/v1/job/{id}/summary"))["Summary"]["main"]["Complete"] == 1);
        latency
    };
    println!("  {setting}: {}", measure::summary((0..count).map(one).collect()));
}

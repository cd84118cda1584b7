//! The service catalogue and its checks, with real web servers as tasks.

mod consumers;
mod grpc;
mod stops;

use std::net::Ipv4Addr;

use drayman_harness::{
    Cluster,
    docker::{Docker, docker_job, needs_docker},
    shell_job, tool, wait_for, wait_until,
};
use serde_json::{Value, json};

use crate::{
    DRAYMAN,
    api::pick,
    nomad_cli::{assert_says, nomad},
    workload::SMALL,
};

const HTTP_CHECK: &str = "check {\nname = \"page\"\ntype = \"http\"\npath = \"/index.html\"\n\
    interval = \"200ms\"\ntimeout = \"20s\"\n}";
const DRAINS_ON_INTERRUPT: &str = "leave_on_interrupt = true\nclient {\ndrain_on_shutdown { deadline = \"1m\" }\n}";

fn patient_cluster() -> Cluster {
    Cluster::new(DRAYMAN, "server { heartbeat_grace = \"5m\" }").with_agents(0)
}

/// All agents share one address, so each gives its tasks another, `meta.ip`, where ports cannot clash.
fn add_agent(cluster: &mut Cluster, number: u8, config: &str) -> String {
    let config = format!("client {{\nmeta {{ ip = \"{}\" }}\n}}\n{config}", ip(cluster, number));
    cluster.add_agent(&format!("agent-{number}"), &config)
}

fn ip(cluster: &Cluster, agent: u8) -> Ipv4Addr {
    let std::net::IpAddr::V4(own) = cluster.address(0).ip() else { unreachable!() };
    Ipv4Addr::from_bits(own.to_bits() + u32::from(agent))
}

/// The job and service `web`. Each task serves its folder `www-ALLOC`, once `prelude` has run.
fn web(prelude: &str, group: &str, service: &str, task: &str) -> String {
    let script = format!(
        "www=$TMPDIR/www-$NOMAD_ALLOC_ID; mkdir -p $www; echo $NOMAD_ALLOC_ID > $www/index.html; {prelude}
         exec {} httpd -f -p $IP:$NOMAD_PORT_http -h $www",
        tool("DRAYMAN_TEST_BUSYBOX", "busybox").display()
    );
    let group = format!(
        "network {{\nport \"http\" {{}}\n}}\n{group}
         service {{\nname = \"web\"\nprovider = \"nomad\"\nport = \"http\"\naddress = \"${{meta.ip}}\"\n{service}\n}}"
    );
    shell_job("web", "service", &script, &group, &format!("env {{ IP = \"${{meta.ip}}\" }}\n{SMALL}\n{task}"))
}

#[track_caller]
fn await_instances(cluster: &Cluster, service: &str, count: usize) -> Vec<Value> {
    wait_for(&format!("{count} instances of {service}"), || {
        Some(cluster.api().list(&format!("/v1/service/{service}"))).filter(|found| found.len() == count)
    })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn services_are_listed_chosen_checked_and_deleted_through_both_command_lines() {
    let mut cluster = patient_cluster();
    let node = add_agent(&mut cluster, 1, "");
    let checks = format!(
        r#"tags = ["public", "slot-${{NOMAD_ALLOC_INDEX}}"]
           {HTTP_CHECK}
           check {{
             name     = "socket"
             type     = "tcp"
             interval = "200ms"
             timeout  = "20s"
           }}"#
    );
    let admin = r#"service {
        name = "web-admin"
        port = "http"
        check {
          name     = "script"
          type     = "script"
          command  = "/bin/sh"
          args     = ["-c", "echo in $NOMAD_TASK_NAME; exit $(cat $TMPDIR/code)"]
          interval = "200ms"
          timeout  = "20s"
        }
      }"#;
    cluster.write("code", "0");
    cluster.write("web.hcl", web("", "count = 3", &checks, admin));
    let run = cluster.nomad(&["job", "run", "-detach", "web.hcl"]);
    assert_says(&format!("{}{}", run.stdout, run.stderr), &["built-in catalogue"]);
    let (instances, admins) = (await_instances(&cluster, "web", 3), await_instances(&cluster, "web-admin", 3));
    let (api, first) = (cluster.api(), &instances[0]);
    let (alloc, id) = (text(&first["AllocID"]), text(&first["ID"]));
    assert_eq!(
        pick(first, &["ServiceName", "Namespace", "NodeID", "Datacenter", "JobID", "Address"]),
        json!(["web", "default", node, "dc1", "web", ip(&cluster, 1)])
    );
    assert_eq!(admins[0]["Address"], "127.0.0.1");

    assert_says(&nomad(&cluster, &["service", "list"]), &["web [public,slot-0,slot-1,slot-2]", "web-admin []"]);
    let address = format!("{}:{}", ip(&cluster, 1), first["Port"]);
    assert_says(&nomad(&cluster, &["service", "info", "web"]), &[&address, &alloc[..8]]);
    let checked = nomad(&cluster, &["alloc", "checks", &alloc[..8]]);
    assert_says(&checked, &["Status of 3 Nomad Service Checks", "StatusCode = 200", "Output = in main"]);
    assert_says(&nomad(&cluster, &["alloc", "status", alloc]), &["web (group) page healthiness success"]);
    assert_says(&cluster.drayman(&["service", "list"]).ok(), &["web-admin", "public, slot-0"]);
    assert_says(&cluster.drayman(&["service", "info", "web"]).ok(), &[&address, "passing"]);
    assert_eq!(api.list("/v1/job/web/services").len(), 6);
    assert_eq!(api.list(&format!("/v1/allocation/{alloc}/services")).len(), 2);
    assert_eq!(api.list("/v1/service/web?filter=Tags%20contains%20%22slot-1%22").len(), 1);
    let page = api.send("GET", "/v1/service/web?per_page=2", "");
    let rest = api.list(&format!("/v1/service/web?next_token={}", page.headers["x-nomad-nexttoken"].to_str().unwrap()));
    assert_eq!((page.json(), rest), (json!(instances[..2]), instances[2..].to_vec()));
    let choose = |count: u8| api.list(&format!("/v1/service/web?choose={count}%7Cme"));
    assert!(choose(2).len() == 2 && choose(2).contains(&choose(1)[0]) && choose(9) == instances);
    assert_eq!(api.send("GET", "/v1/service/web?choose=2", "").status, 400);

    // A failing instance gets no traffic, and a waiting reader hears of that.
    let (index, page) = (api.send("GET", "/v1/service/web", "").index(), format!("www-{alloc}/index.html"));
    std::fs::remove_file(cluster.path(&page)).unwrap();
    assert_eq!(api.list(&format!("/v1/service/web?index={index}")), instances[1..]);
    assert_eq!(api.list("/v1/service/web?health=any")[0]["Health"], "critical");
    assert_says(&cluster.drayman(&["alloc", "checks", alloc]).ok(), &["critical", "HTTP 404 Not Found"]);
    cluster.write(&page, "back");
    await_instances(&cluster, "web", 3);
    cluster.write("code", "2");
    await_instances(&cluster, "web-admin", 0);
    cluster.write("code", "1");
    wait_until("warnings", || await_instances(&cluster, "web-admin", 3).iter().all(|it| it["Health"] == "warning"));

    nomad(&cluster, &["service", "delete", "web", id]);
    cluster.drayman(&["service", "delete", "web", text(&instances[1]["ID"])]).ok();
    assert_eq!(api.list("/v1/service/web"), instances[2..]);
    assert_eq!(api.send("DELETE", &format!("/v1/service/web/{id}"), "").status, 404);
    let elsewhere = format!("/v1/service/web/{}?namespace=other", text(&instances[2]["ID"]));
    assert_eq!(api.send("DELETE", &elsewhere, "").status, 404);
}

#[test]
fn a_container_is_listed_at_its_own_address_and_checked_from_inside() {
    if !needs_docker() {
        return;
    }
    let mut cluster = patient_cluster();
    let docker = Docker::new();
    cluster.add_agent("agent-1", "plugin \"docker\" {\nconfig { enabled = true }\n}");
    let service = r#"service {
        name         = "inner"
        port         = "http"
        address_mode = "driver"
        check {
          type     = "script"
          command  = "/bin/sh"
          args     = ["-c", "test -d ${NOMAD_TASK_DIR} && hostname -i"]
          interval = "500ms"
          timeout  = "20s"
        }
      }"#;
    let (image, group) = (docker.image("web"), "network {\nport \"http\" { to = 80 }\n}");
    cluster.submit(&docker_job("web", "service", &image, "exec sleep 600", group, service, ""));
    let instance = await_instances(&cluster, "inner", 1).remove(0);
    let checks = cluster.api().get(&format!("/v1/client/allocation/{}/checks", text(&instance["AllocID"])));
    let seen_inside = &checks.as_object().unwrap().values().next().unwrap()["Output"];
    assert_eq!(pick(&instance, &["Address", "Port"]), json!([seen_inside, 80]));
}

#[test]
fn a_canary_lists_its_own_tags_until_promoted_and_a_change_of_tags_restarts_nothing() {
    let mut cluster = patient_cluster();
    add_agent(&mut cluster, 1, "");
    let version = |prelude: &str, tag: &str| {
        let service = format!("tags = [{tag:?}]\ncanary_tags = [\"trial\"]\n{HTTP_CHECK}");
        cluster.submit(&web(prelude, "update {\ncanary = 1\nmin_healthy_time = \"100ms\"\n}", &service, ""));
    };
    let await_tags = |tags: Value| {
        wait_until(&format!("the tags {tags}"), || cluster.api().get("/v1/services")[0]["Services"][0]["Tags"] == tags)
    };
    let deployment = || cluster.api().get("/v1/job/web/deployment");
    version("", "old");
    wait_until("the first version", || deployment()["Status"] == "successful");
    version(":;", "new");
    await_tags(json!(["old", "trial"]));
    wait_until("a healthy canary", || deployment()["TaskGroups"]["main"]["HealthyAllocs"] == 1);
    cluster.nomad(&["job", "promote", "-detach", "web"]).ok();
    await_tags(json!(["new"]));
    version(":;", "newer");
    await_tags(json!(["newer"]));
    assert_eq!(["TaskStarted", "ServiceDeregistered"].map(|kind| cluster.events_of_type(kind).len()), [2, 1]);
}

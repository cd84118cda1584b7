//! Containers outlive their agent, and its connection to the engine.

use super::*;

#[test]
fn a_container_is_adopted_with_no_line_of_output_lost_or_doubled() {
    let Some(mut scene) = Scene::new("") else { return };
    let script =
        "i=0; until [ -e /alloc/data/go ]; do seq $((i+1)) $((i+500)); echo $i >&2; i=$((i+500)); sleep 0.05; done
        echo $i > /local/count";
    scene.run("job", &scene.docker.image("app"), script, "");
    let alloc = scene.await_alloc("job", "running");
    for _ in 0..3 {
        let length = |scene: &Scene| scene.path(&alloc, "alloc/logs/main.stdout.0").metadata().map_or(0, |it| it.len());
        let before = length(&scene);
        wait_until("more output", || length(&scene) > before + 20_000);
        scene.restart_agent("");
    }
    scene.go(&alloc);
    let said = scene.result("job");
    let count: u64 = std::fs::read_to_string(scene.path(&alloc, "main/local/count")).unwrap().trim().parse().unwrap();
    assert!(said == (1..=count).map(|line| format!("{line}\n")).collect::<String>());
    let complaints: String = (0..count).step_by(500).map(|line| format!("{line}\n")).collect();
    assert_eq!(scene.output(&alloc, "stderr"), complaints);
    assert_eq!(scene.told("job", "TaskStarted", "task").len(), 1);
}

#[test]
fn an_agent_learns_what_became_of_its_containers_while_it_was_away() {
    let Some(mut scene) = Scene::new("") else { return };
    let (image, script) = (scene.docker.image("app"), format!("echo first; {AWAIT_GO}; echo last words; exit 42"));
    ["exited", "removed"].iter().for_each(|job| scene.run(job, &image, &script, ""));
    let [exited, removed] = ["exited", "removed"].map(|job| scene.await_alloc(job, "running"));
    scene.await_output(&exited, "first");
    scene.cluster.kill(AGENT);
    scene.go(&exited);
    scene.docker.run(&["wait", &container(&exited)]).ok();
    scene.docker.run(&["rm", "--force", &container(&removed)]).ok();
    scene.cluster.start(AGENT);

    ["exited", "removed"].iter().for_each(|job| _ = scene.await_alloc(job, "failed"));
    assert_eq!(scene.told("exited", "TaskExited", "exit"), [json!({"code": 42})]);
    assert_eq!(scene.output(&exited, "stdout"), "first\nlast words\n");
    assert!(scene.told("removed", "TaskExited", "exit")[0]["unknown"].is_string());
    scene.await_no_container();
}

#[test]
fn a_container_that_was_created_but_not_started_is_replaced_and_the_task_runs_once() {
    let Some(mut scene) = Scene::without_agent() else { return };
    let relay = Relay::start(&scene.cluster);
    scene.start_agent(&Relay::endpoint(&scene.cluster));
    relay.hold("/start");
    scene.run("job", &scene.docker.image("app"), "echo ran >> /local/runs; cat /local/runs", "");
    relay.await_request("/start");
    assert_eq!(scene.docker.containers().len(), 1);
    scene.restart_agent("");
    assert_eq!(scene.result("job"), "ran\n");
    scene.await_no_container();
}

#[test]
fn a_stopping_container_gets_its_signal_once_though_the_agent_restarts() {
    let Some(mut scene) = Scene::new("") else { return };
    let script = format!("trap 'echo signalled' TERM; echo ready; {AWAIT_GO}");
    let image = scene.docker.image("app");
    scene.cluster.submit(&docker_job("job", "service", &image, &script, NO_RETRY, "kill_timeout = \"30s\"", ""));
    let alloc = scene.await_alloc("job", "running");
    scene.await_output(&alloc, "ready");
    scene.stop("job");
    let note = scene.cluster.path(AGENT).join("agent/docker/runs").join(container(&alloc)).join("signalled");
    wait_until("the agent to note the signal", || note.exists());
    let relay = Relay::start(&scene.cluster);
    scene.restart_agent(&Relay::endpoint(&scene.cluster));
    relay.await_request("/wait");
    scene.go(&alloc);
    assert_eq!(scene.result("job"), "ready\nsignalled\n");
    assert!(relay.requests("/kill").is_empty());
}

#[test]
fn an_engine_that_stops_answering_ends_no_task_and_its_orders_wait() {
    let Some(mut scene) = Scene::without_agent() else { return };
    let relay = Relay::start(&scene.cluster);
    scene.start_agent(&Relay::endpoint(&scene.cluster));
    let script = format!("trap 'exit 9' TERM; echo before; {AWAIT_GO}; echo during; while :; do sleep 0.05; done");
    let image = scene.docker.image("app");
    scene.cluster.submit(&docker_job("job", "service", &image, &script, NO_RETRY, "kill_timeout = \"30s\"", ""));
    let alloc = scene.await_alloc("job", "running");
    scene.await_output(&alloc, "before");

    relay.cut();
    scene.go(&alloc);
    let node = scene.await_driver(true, false);
    assert_has(node["Drivers"]["docker"]["HealthDescription"].as_str().unwrap(), "does not answer");
    scene.stop("job");
    relay.await_request("/kill");
    assert!(scene.cluster.events_of_type("TaskExited").is_empty());

    relay.mend();
    assert_eq!(scene.result("job"), "before\nduring\n");
    assert_eq!(scene.told("job", "TaskExited", "exit"), [json!({"code": 9})]);
    scene.await_driver(true, true);
}

#[test]
fn work_waits_for_a_missing_engine_and_an_idle_agent_only_pings_it() {
    let Some(mut scene) = Scene::without_agent() else { return };
    scene.start_agent(&Relay::endpoint(&scene.cluster));
    let node = scene.await_driver(false, false);
    assert_has(node["Drivers"]["docker"]["HealthDescription"].as_str().unwrap(), "no Docker engine at");

    let relay = Relay::start(&scene.cluster);
    let attributes = &scene.await_driver(true, true)["Attributes"];
    let version = scene.docker.run(&["version", "--format", "{{.Server.Version}}"]).ok();
    assert_eq!([&attributes["driver.docker.version"], &attributes["driver.docker.os_type"]], [version.trim(), "linux"]);
    assert_has(attributes["driver.docker.runtimes"].as_str().unwrap(), "runc");
    relay.await_request("/_ping");
    assert_eq!(relay.requests("").len() - relay.requests("/_ping").len(), 2, "{:?}", relay.requests(""));
    // An older engine would refuse the client's version.
    assert_eq!(relay.requests(" /v1."), [""; 0]);

    scene.restart_agent("enabled = false");
    assert_eq!(scene.await_driver(false, false)["Drivers"]["docker"]["HealthDescription"], "disabled");
    scene.run("job", &scene.docker.image("app"), "true", "");
    assert!(scene.cluster.api().list("/v1/job/job/allocations").is_empty());
    scene.restart_agent("");
    scene.result("job");
}

#[test]
fn an_agent_that_has_lost_its_store_stops_its_containers_but_not_those_of_the_directory_it_was_copied_from() {
    let Some(mut scene) = Scene::new("") else { return };
    scene.run("job", &scene.docker.image("app"), "trap exit TERM; while :; do sleep 0.1; done", "");
    let alloc = scene.await_alloc("job", "running");
    scene.cluster.kill(AGENT);
    std::fs::remove_file(scene.cluster.path(AGENT).join("agent/state.redb")).unwrap();
    scene.cluster.begin(scene.cluster.command("cp", &["-a", AGENT, "agent-clone"])).wait().ok();

    scene.cluster.add_agent("agent-clone", "plugin \"docker\" {\nconfig {\nenabled = true\n}\n}");
    assert_eq!(scene.docker.inspect(&container(&alloc))["State"]["Running"], true);
    scene.cluster.start(AGENT);
    scene.await_no_container();
}

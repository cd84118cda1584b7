//! Pulling from a real registry.

use std::{fs, os::unix::fs::PermissionsExt};

use drayman_harness::{Signal, docker::Registry};

use super::*;

const PULL: &str = "POST /images/create";

#[test]
fn an_image_is_pulled_if_it_is_missing_or_latest_or_forced() {
    let Some(scene) = Scene::new("") else { return };
    let registry = scene.docker.registry();
    let which = |job: &str, image: &str, config: &str| {
        scene.run(job, image, "cat /image", config);
        (scene.result(job), !scene.told(job, "TaskPreparing", "message").is_empty())
    };
    let [tagged, latest] = registry.publish_all(["app:1", "moving:latest"]);
    let ((first, pulled), (first_latest, _)) = (which("missing", &tagged, ""), which("latest", &latest, ""));
    assert!(pulled);
    assert_eq!(scene.told("missing", "TaskPreparing", "message")[0], format!("Downloading image {tagged}"));
    let digest = scene.docker.inspect(&tagged)["RepoDigests"][0].as_str().unwrap().to_owned();
    assert_eq!(which("present", &tagged, ""), (first.clone(), false));
    assert_eq!(which("digest", &digest, ""), (first.clone(), false));
    assert_eq!(which("forced", &tagged, "force_pull = true"), (first, true));

    let old = scene.docker.inspect(&latest)["Id"].as_str().unwrap().to_owned();
    registry.publish("moving:latest");
    scene.docker.run(&["tag", &old, &latest]).ok();
    assert_ne!(which("untagged", latest.strip_suffix(":latest").unwrap(), "").0, first_latest);

    scene.cluster.submit(&docker_job("absent", "batch", &tagged.replace("app:1", "app:2"), "true", "", "", ""));
    assert_has(&scene.refusal("absent"), "app:2 not found");
}

#[test]
fn an_untagged_image_that_was_made_on_the_node_runs_when_its_pull_fails() {
    let Some(scene) = Scene::new("") else { return };
    let registry = scene.docker.registry();
    let image = format!("{}/{}", registry.address, scene.docker.name("built"));
    scene.docker.run(&["tag", &scene.docker.image("app"), &image]).ok();
    scene.run("local", &image, "echo ran", "");
    scene.run("forced", &image, "true", "force_pull = true");
    assert_eq!(scene.result("local"), "ran\n");
    assert_has(scene.told("local", "TaskPreparing", "message").last().unwrap().as_str().unwrap(), "built or loaded");
    assert_has(&scene.refusal("forced"), "built:latest not found");
}

#[test]
fn a_private_registry_takes_the_tasks_credentials_or_else_the_nodes() {
    let Some(mut scene) = Scene::without_agent() else { return };
    let file = scene.cluster.write("auth.json", "{}");
    scene.start_agent(&format!("auth {{ config = {file:?} }}"));
    let (private, public) = (scene.docker.private_registry(), scene.docker.registry());
    let (secret, open) = (private.publish("secret:latest"), public.publish("open:latest"));
    let auth = |password| format!("auth {{\nusername = {:?}\npassword = {password:?}\n}}", Registry::USER);
    scene.run("anonymous", &secret, "true", "");
    scene.run("wrong", &secret, "true", &auth("wrong-password"));
    scene.run("retried", &secret, "true", &format!("{}\nauth_soft_fail = true", auth("wrong-password")));
    scene.run("right", &secret, "true", &auth(Registry::PASSWORD));
    assert_has(&scene.refusal("anonymous"), "no basic auth credentials");
    assert_has(&scene.refusal("wrong"), "unauthorized");
    // Its first pull was refused for the password, and its second for having none.
    assert_has(&scene.refusal("retried"), "no basic auth credentials");
    assert_has(&json!(scene.told("retried", "TaskPreparing", "message")).to_string(), "unauthorized");
    scene.result("right");

    scene.cluster.write("auth.json", private.auth_file());
    scene.run("node", &secret, "true", "");
    scene.result("node");

    scene.cluster.write("auth.json", "not JSON");
    scene.run("hard", &open, "true", "");
    scene.run("soft", &open, "true", "auth_soft_fail = true");
    assert_has(&scene.refusal("hard"), "auth.json: line 1");
    scene.result("soft");
}

#[test]
fn the_nodes_credentials_may_come_from_a_credential_helper() {
    let Some(Scene { docker, cluster, .. }) = &Scene::without_agent() else { return };
    let registry = docker.private_registry();
    let answer = json!({"Username": Registry::USER, "Secret": Registry::PASSWORD});
    let script = format!("#!/bin/sh\n[ \"$1 $(cat)\" = 'get {}' ] && echo '{answer}'", registry.address);
    fs::set_permissions(cluster.write("docker-credential-test", script), fs::Permissions::from_mode(0o755)).unwrap();
    let file = cluster.write("auth.json", json!({"credHelpers": {registry.address.to_string(): "test"}}).to_string());
    cluster.configure_agent(AGENT, &format!("plugin \"docker\" {{\nconfig {{\nauth {{ config = {file:?} }}\n}}\n}}"));
    let mut agent = cluster.drayman_command(&["agent", "--nats", &cluster.nats_url()]);
    agent.args(["base", "cluster", AGENT].map(|name| format!("--config={name}.hcl")));
    agent.env("PATH", format!("{}:{}", cluster.path("").display(), std::env::var("PATH").unwrap()));
    let _agent = cluster.spawn(AGENT, agent);
    cluster.submit(&docker_job("job", "batch", &registry.publish("secret:1"), "true", NO_RETRY, "", ""));
    cluster.await_allocs("job", "complete", 1);
}

#[test]
fn tasks_share_a_pull_that_goes_on_when_one_of_them_is_stopped() {
    let Some(mut scene) = Scene::without_agent() else { return };
    let relay = Relay::start(&scene.cluster);
    scene.start_agent(&Relay::endpoint(&scene.cluster));
    let registry = scene.docker.registry();
    let image = registry.publish("app:1");
    relay.hold(PULL);
    for job in ["first", "second", "third"] {
        scene.run(job, &image, "echo ran", "");
    }
    let progress = json!(format!("Downloading image {image}: waiting for the registry"));
    for job in ["first", "second", "third"] {
        wait_until("word of the pull", || scene.told(job, "TaskPreparing", "message").contains(&progress));
    }
    scene.stop("first");
    scene.await_alloc("first", "complete");
    assert!(scene.told("first", "TaskStarted", "task").is_empty());
    relay.mend();
    assert_eq!([scene.result("second"), scene.result("third")], ["ran\n"; 2]);
    assert_eq!(relay.requests(PULL).len(), 1);
}

#[test]
fn a_pull_that_hangs_ends_with_the_name_of_its_timeout() {
    let Some(scene) = Scene::new("pull_activity_timeout = \"3s\"") else { return };
    let registry = scene.docker.registry();
    let image = format!("{}/{}", registry.address, scene.docker.name("app"));
    registry.process.signal(Signal::STOP);
    scene.run("slow", &format!("{image}:1"), "true", "image_pull_timeout = \"200ms\"");
    scene.run("stalled", &format!("{image}:2"), "true", "");
    assert_has(&scene.refusal("slow"), "`image_pull_timeout`, 200ms");
    assert_has(&scene.refusal("stalled"), "`pull_activity_timeout`, 3s");
}

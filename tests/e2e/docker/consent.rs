//! What reaches beyond a container needs the operator's consent.

use super::*;

fn mount(kind: &str, source: &str, target: &str) -> String {
    format!("mount {{\ntype = {kind:?}\nsource = {source:?}\ntarget = {target:?}\n}}\n")
}

#[test]
fn without_consent_a_task_is_refused_with_the_name_of_the_setting() {
    let Some(scene) = Scene::new("pids_limit = 50") else { return };
    let (image, outside) = (scene.docker.image("app"), scene.cluster.path("logs").display().to_string());
    let cases = [
        ("privileged", "privileged = true".to_owned(), "`allow_privileged = true`"),
        ("caps", "cap_add = [\"NET_RAW\"]".to_owned(), "net_raw, which is not in `allow_caps`"),
        ("pids", "pids_limit = 51".to_owned(), "`pids_limit` is 51"),
        ("absolute", format!("volumes = [\"{outside}:/x\"]"), "`volumes { enabled = true }`"),
        ("dots", "volumes = [\"new/../../..:/x\"]".to_owned(), "`volumes { enabled = true }`"),
        ("bind", mount("bind", &outside, "/x"), "`volumes { enabled = true }`"),
        ("named", mount("volume", &scene.docker.name("data"), "/x"), "`volumes { enabled = true }`"),
        ("label", "labels = { \"drayman.node_id\" = \"x\" }".to_owned(), "kept for the agent's own"),
    ];
    cases.iter().for_each(|(job, config, _)| scene.run(job, &image, "true", config));
    cases.iter().for_each(|(job, _, words)| assert_has(&scene.refusal(job), words));
    assert!(scene.cluster.events_of_type("TaskStarted").is_empty());
}

#[test]
fn a_link_that_a_task_leaves_in_its_allocation_does_not_lead_its_next_run_outside() {
    let Some(scene) = Scene::new("") else { return };
    let (image, outside) = (scene.docker.image("app"), scene.cluster.path("logs").display().to_string());
    for (job, name, volume) in [("volume", "local/sub", "local/sub:/x"), ("standard", "secrets", "tmp:/x")] {
        let script = format!("mv /task/{name} /task/old; ln -s {outside} /task/{name}; exit 1");
        let (group, config) = ("restart { delay = \"10ms\" }", format!("volumes = [\".:/task\", {volume:?}]"));
        scene.cluster.submit(&docker_job(job, "batch", &image, &script, group, "", &config));
        assert_has(&scene.refusal(job), "outside its allocation");
        assert_eq!(scene.told(job, "TaskStarted", "task").len(), 1);
    }
}

#[test]
fn a_task_may_mount_its_allocations_own_files_and_has_only_the_allowed_capabilities() {
    let Some(scene) = Scene::new("") else { return };
    let image = scene.docker.image("app");
    let unnamed = "mount {\ntype = \"volume\"\ntarget = \"/own\"\n}";
    let config = format!("volumes = [\"local/new:/new:ro\"]\n{}{unnamed}", mount("bind", "../alloc/data", "/data"));
    let script = "echo hi | tee /local/new/f > /data/f; cat /new/f /alloc/data/f; touch /new/g 2>&1; touch /own/f";
    scene.run("files", &image, script, &config);
    scene.run("usual", &image, "grep CapEff /proc/self/status", "");
    scene.run("few", &image, "grep CapEff /proc/self/status", "cap_drop = [\"all\"]\ncap_add = [\"chown\"]");
    assert_eq!(scene.result("files"), "hi\nhi\ntouch: /new/g: Read-only file system\n");
    // An engine's own choice is a80425fb, with net_raw.
    assert_eq!(
        [scene.result("usual"), scene.result("few")],
        ["CapEff:\t00000000a80405fb\n", "CapEff:\t0000000000000001\n"]
    );
    scene.await_no_container();
}

#[test]
fn with_consent_a_task_gets_privileges_host_paths_and_named_volumes() {
    let consent = "allow_privileged = true\nallow_caps = [\"net_admin\"]\nvolumes { enabled = true }";
    let Some(mut scene) = Scene::without_agent() else { return };
    let relay = Relay::start(&scene.cluster);
    scene.start_agent(&format!("{}{consent}", Relay::endpoint(&scene.cluster)));
    let attributes = &scene.await_driver(true, true)["Attributes"];
    assert_eq!(
        [&attributes["driver.docker.privileged.enabled"], &attributes["driver.docker.volumes.enabled"]],
        ["true"; 2]
    );
    let (image, host) = (scene.docker.image("app"), scene.cluster.write("from-host", "hello\n"));
    let volume = mount("volume", &scene.docker.name("data"), "/data");
    let config = format!("volumes = [\"{}:/file\"]\ncap_add = [\"net_admin\"]\n{volume}", host.display());
    scene.run("first", &image, "cp /file /data/kept; grep CapEff /proc/self/status", &config);
    assert_eq!(scene.result("first"), "CapEff:\t0000000000001000\n");
    scene.await_no_container();

    scene.run("second", &image, "cat /data/kept", &volume);
    assert_eq!(scene.result("second"), "hello\n");

    // It is never started, since an engine that itself lacks a capability cannot start it.
    relay.hold("/start");
    scene.run("privileged", &image, "true", "privileged = true");
    wait_until("a third start", || relay.requests("/start").len() == 3);
    let alloc = scene.await_alloc("privileged", "pending");
    assert_eq!(scene.docker.inspect(&container(&alloc))["HostConfig"]["Privileged"], true);
}

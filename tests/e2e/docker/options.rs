//! Host volumes, `user`, and the rarer options.

use super::{AGENT, NO_RETRY, Scene, assert_has, docker_job};
use crate::volumes::{mount, offer, volume};

#[test]
fn a_container_gets_its_volumes_user_and_options_as_far_as_its_node_consents() {
    let Some(mut scene) = Scene::without_agent() else { return };
    let volumes = offer(&scene.cluster, "data", false) + &offer(&scene.cluster, "certs", true);
    scene.node = scene.cluster.add_agent(AGENT, &volumes);
    let (image, network) = (scene.docker.image("options"), scene.docker.name("net"));
    scene.docker.run(&["network", "create", "--internal", &network]).ok();

    let group = volume("data", "") + &volume("certs", "read_only = true") + NO_RETRY;
    let task = mount("data", "/data") + &mount("certs", "/certs") + "user = \"1234:99\"";
    let options = format!(
        "tty = true\ngroup_add = [\"77\"]\nsecurity_opt = [\"no-new-privileges\"]\nmemory_hard_limit = 512
        logging {{\ntype = \"json-file\"\nconfig {{ max-size = \"1m\" }}\n}}
        network_mode = {network:?}\nnetwork_aliases = [\"db\"]\nmac_address = \"02:00:00:00:07:01\""
    );
    let script = format!(
        "cat /data/name; touch /data/made; touch /certs/a 2>&1 | grep -o Read-only; id -u; id -G; [ -t 1 ] && echo terminal
        {}; printf end",
        super::AWAIT_GO
    );
    scene.cluster.submit(&docker_job("all", "batch", &image, &script, &group, &task, &options));
    let alloc = scene.await_alloc("all", "running");
    let made = scene.docker.inspect(&super::container(&alloc));
    assert_eq!(made["HostConfig"]["Memory"], 512 << 20);
    assert_eq!(made["HostConfig"]["LogConfig"]["Config"]["max-size"], "1m");
    assert_has(&made["NetworkSettings"]["Networks"][&network]["Aliases"].to_string(), "\"db\"");
    assert_eq!(made["NetworkSettings"]["Networks"][&network]["MacAddress"], "02:00:00:00:07:01");
    scene.go(&alloc);
    assert_eq!(scene.result("all"), "data\r\nRead-only\r\n1234\r\n99 77\r\nterminal\r\nend");
    assert!(scene.cluster.path("data/made").exists());

    let (service, option) = ("service {\nname = \"own\"\nport = 80\n}", "advertise_ipv6_address = true");
    scene.cluster.submit(&docker_job("own", "batch", &image, super::AWAIT_GO, NO_RETRY, service, option));
    let listed = drayman_harness::wait_for("the service", || scene.cluster.api().list("/v1/service/own").pop());
    let made = scene.docker.inspect(&super::container(listed["AllocID"].as_str().unwrap()));
    let addresses = ["GlobalIPv6Address", "IPAddress"].map(|key| &made["NetworkSettings"]["Networks"]["bridge"][key]);
    assert_eq!(Some(&listed["Address"]), addresses.into_iter().find(|address| *address != ""));

    // The test brings the file, as an artifact would.
    let (saved, loaded) = (scene.cluster.path("image.tar"), scene.docker.image("loaded"));
    scene.docker.run(&["save", "--output", saved.to_str().unwrap(), &loaded]).ok();
    scene.docker.run(&["rmi", &loaded]).ok();
    let restart = "restart {\nattempts = 100\ndelay = \"300ms\"\n}";
    scene.cluster.submit(&docker_job("loaded", "batch", &loaded, "echo loaded", restart, "", "load = \"image.tar\""));
    let local = scene.path(&scene.await_alloc("loaded", "pending"), "main/local");
    drayman_harness::wait_until("its directory", || std::fs::rename(&saved, local.join("image.tar")).is_ok());
    assert_eq!(scene.result("loaded"), "loaded\n");

    let refused = [
        ("pid", "pid_mode = \"host\"", "`allow_privileged = true`"),
        ("seccomp", "security_opt = [\"seccomp=unconfined\"]", "`allow_privileged = true`"),
        ("device", "devices { host_path = \"/dev/null\" }", "`allow_privileged = true`"),
        ("runtime", "runtime = \"other\"", "`allow_runtimes`"),
        ("driver", "volume_driver = \"local\"\nvolumes = [\"name:/a\"]", "`volumes { enabled = true }`"),
    ];
    refused.iter().for_each(|(job, options, _)| scene.run(job, &image, "true", options));
    refused.iter().for_each(|(job, _, words)| assert_has(&scene.refusal(job), words));
}

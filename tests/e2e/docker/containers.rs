//! What a container is given, and how it ends.

use std::{
    fs,
    io::Read,
    net::{TcpStream, UdpSocket},
};

use super::*;

#[test]
fn a_container_has_nomads_directories_and_variables_and_nothing_of_the_agents() {
    let Some(scene) = Scene::new("") else { return };
    let script = "id -u; for d in $NOMAD_ALLOC_DIR/data $NOMAD_TASK_DIR $NOMAD_SECRETS_DIR; do echo $d > $d/f; done
        echo \"[$TMPDIR] $PATH\"; echo oops >&2; touch /made/f; exit 3";
    scene.run("job", &scene.docker.image_with("app", &["USER 1234"]), script, "volumes = [\"local/a/b:/made\"]");
    let alloc = scene.await_alloc("job", "failed");
    assert_eq!(scene.told("job", "TaskExited", "exit"), [json!({"code": 3})]);
    assert_eq!([scene.output(&alloc, "stdout"), scene.output(&alloc, "stderr")], ["1234\n[] /bin\n", "oops\n"]);
    let written = ["alloc/data/f", "main/local/f", "main/secrets/f"].map(|file| scene.path(&alloc, file));
    assert_eq!(written.map(|file| fs::read_to_string(file).unwrap()), ["/alloc/data\n", "/local\n", "/secrets\n"]);
    assert!(scene.path(&alloc, "main/local/a/b/f").exists());
    scene.await_no_container();
}

#[test]
fn options_are_filled_in_and_take_effect() {
    let Some(scene) = Scene::new("") else { return };
    let config = r#"
        entrypoint = ["/bin/env", "TASK=${NOMAD_TASK_NAME}"]
        work_dir = "${NOMAD_TASK_DIR}"
        init = true
        hostname = "in-${node.datacenter}"
        labels = { owner = "${NOMAD_JOB_ID}" }
        extra_hosts = ["db:127.0.0.9"]
        dns_servers = ["127.0.0.8"]
        dns_search_domains = ["example.test"]
        dns_options = ["ndots:3"]
        readonly_rootfs = true
        shm_size = 2097152
        ulimit = { nofile = "100:200" }
        sysctl = { "net.core.somaxconn" = "77" }
        mount {
          type = "tmpfs"
          target = "/scratch"
          tmpfs_options { size = 1048576 }
        }"#;
    let script = format!(
        "echo $TASK $PWD $(hostname) $(ulimit -Sn):$(ulimit -Hn) $(cat /proc/sys/net/core/somaxconn /proc/1/comm)
        cat /etc/hosts /etc/resolv.conf; touch /new 2>&1; grep -E 'scratch|shm' /proc/mounts; echo done; {AWAIT_GO}"
    );
    scene.run("job", &scene.docker.image("app"), &script, config);
    let alloc = scene.await_alloc("job", "running");
    let labels = &scene.docker.inspect(&container(&alloc))["Config"]["Labels"];
    assert_eq!([&labels["owner"], &labels["drayman.node_id"]], ["job", &scene.node]);
    scene.go(&alloc);
    let said = scene.result("job");
    let facts = ["main /local in-dc1 100:200 77 docker-init\n", "127.0.0.9\tdb", "Read-only", "=2048k", "=1024k"];
    let resolver = ["nameserver 127.0.0.8", "search example.test", "options ndots:3"];
    facts.into_iter().chain(resolver).for_each(|words| assert_has(&said, words));
}

#[test]
fn a_port_of_the_node_leads_to_the_container_by_tcp_and_udp() {
    let Some(scene) = Scene::new("") else { return };
    // A port that is free here, since other tests' nodes have this address too.
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let group = format!("{NO_RETRY}\nnetwork {{\nport \"web\" {{\nstatic = {port}\nto = 69\n}}\n}}");
    let script = "nc -ll -p $NOMAD_PORT_web -e echo $NOMAD_HOST_PORT_web";
    let image = scene.docker.image("app");
    scene.cluster.submit(&docker_job("job", "service", &image, script, &group, "", "ports = [\"web\"]"));
    let alloc = scene.await_alloc("job", "running");
    wait_until("an answer by TCP", || {
        let mut answer = String::new();
        _ = TcpStream::connect(("127.0.0.1", port)).and_then(|mut stream| stream.read_to_string(&mut answer));
        answer == format!("{port}\n")
    });
    // Nothing listens for these, which the container's kernel counts.
    let (socket, name) = (UdpSocket::bind("127.0.0.1:0").unwrap(), container(&alloc));
    wait_until("a datagram to arrive", || {
        socket.send_to(b"hello", ("127.0.0.1", port)).unwrap();
        scene.docker.run(&["exec", &name, "awk", "/^Udp: [0-9]/ { print $3 }", "/proc/net/snmp"]).ok() != "0\n"
    });
    let binding = json!([{"HostIp": "127.0.0.1", "HostPort": port.to_string()}]);
    assert_eq!(scene.docker.inspect(&name)["NetworkSettings"]["Ports"], json!({"69/tcp": binding, "69/udp": binding}));
}

#[test]
fn the_network_mode_decides_what_a_container_is_connected_to() {
    let Some(scene) = Scene::new("") else { return };
    let image = scene.docker.image("app");
    scene.run("host", &image, "readlink /proc/self/ns/net", "network_mode = \"host\"");
    scene.run("none", &image, "ls /sys/class/net | grep -c eth; true", "network_mode = \"none\"");
    scene.run("typo", &image, "true", &format!("network_mode = {:?}", scene.docker.name("nowhere")));
    assert_eq!(scene.result("host").trim(), fs::read_link("/proc/self/ns/net").unwrap().to_str().unwrap());
    assert_eq!(scene.result("none"), "0\n");
    assert_has(&scene.refusal("typo"), "nowhere not found");
    scene.await_no_container();
}

#[test]
fn a_stop_sends_the_tasks_signal_or_else_the_images_and_then_kills() {
    let Some(scene) = Scene::new("") else { return };
    let (plain, own) = (scene.docker.image("plain"), scene.docker.name("own:1"));
    let mould = scene.docker.run(&["create", "--stop-signal", "SIGUSR1", &plain, "true"]).ok();
    scene.docker.run(&["commit", mould.trim(), &own]).ok();
    let traps = "trap 'exit 11' TERM; trap 'exit 12' USR1; trap 'exit 13' HUP; echo ready";
    let cases = [
        ("usual", &plain, "kill_timeout = \"30s\"", 11),
        ("image", &own, "kill_timeout = \"30s\"", 12),
        ("task", &own, "kill_timeout = \"30s\"\nkill_signal = \"SIGHUP\"", 13),
        ("deaf", &own, "kill_timeout = \"100ms\"\nkill_signal = \"SIGUSR2\"", 137),
    ];
    for (job, image, task, _) in cases {
        scene.cluster.submit(&docker_job(job, "service", image, &format!("{traps}; {AWAIT_GO}"), NO_RETRY, task, ""));
    }
    for (job, .., code) in cases {
        scene.await_output(&scene.await_alloc(job, "running"), "ready");
        scene.stop(job);
        scene.await_alloc(job, "complete");
        assert_eq!(scene.told(job, "TaskExited", "exit"), [json!({"code": code})], "{job}");
    }
}

#[test]
fn a_command_that_the_image_lacks_fails_at_once_and_says_so() {
    let Some(scene) = Scene::new("") else { return };
    let image = scene.docker.image("app");
    scene.cluster.submit(&docker_job("job", "batch", &image, "true", "", "", "entrypoint = [\"/bin/nothing\"]"));
    assert_has(&scene.refusal("job"), "/bin/nothing");
    assert!(scene.cluster.events_of_type("TaskStarted").is_empty());
    scene.await_no_container();
}

#[test]
fn output_is_kept_byte_for_byte_in_rotating_files_through_a_tasks_restart() {
    let Some(scene) = Scene::new("") else { return };
    let script = r"printf 'a\377\n'; head -c 1500000 /dev/zero | tr '\0' x; echo; printf end
        [ -e /local/again ] || { touch /local/again; exit 1; }";
    let (image, logs) = (scene.docker.image("app"), "logs {\nmax_files = 2\nmax_file_size = 1\n}");
    scene.cluster.submit(&docker_job("job", "batch", &image, script, "restart { delay = \"10ms\" }", logs, ""));
    scene.cluster.submit(&docker_job("quiet", "batch", &image, "echo hello", "", "logs { disabled = true }", ""));
    let alloc = scene.await_alloc("job", "complete");
    let all = [&b"a\xff\n"[..], &vec![b'x'; 1_500_000], b"\nend"].concat().repeat(2);
    let read = |number| fs::read(scene.path(&alloc, &format!("alloc/logs/main.stdout.{number}"))).ok();
    assert!([0, 1, 2].map(read) == [None, Some(all[1 << 20..2 << 20].to_vec()), Some(all[2 << 20..].to_vec())]);
    let quiet = scene.await_alloc("quiet", "complete");
    assert_eq!(fs::read_dir(scene.path(&quiet, "alloc/logs")).unwrap().count(), 0);
}

//! `drayman dev`, `drayman server`, and the scripts that a newcomer runs.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use drayman_harness::{Output, Process, SERVICES, Sandbox, Signal, is_alive, signal, tool, wait_for, wait_until};

use crate::{
    DRAYMAN,
    workload::{SMALL, await_starts, witness},
};

fn ops(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../ops").join(name)
}

fn on_own_ports(sandbox: &Sandbox, mut command: Command) -> Command {
    command.args([
        "--http-addr",
        &sandbox.http_address().to_string(),
        "--nats-addr",
        &sandbox.nats_address().to_string(),
    ]);
    command
}

fn start(sandbox: &Sandbox, args: &[&str]) -> Process {
    let process = sandbox.begin(on_own_ports(sandbox, sandbox.drayman_command(args)));
    wait_until("the cluster to be ready", || process.stdout().contains("Drayman is ready"));
    process
}

fn interrupt(sandbox: &Sandbox, process: Process) -> String {
    process.signal(Signal::INT);
    let output = process.wait().ok();
    wait_until("every process to have ended", || sandbox.processes().is_empty());
    output
}

#[track_caller]
fn assert_fails(output: Output, expected: &[&str]) {
    assert!(output.code == Some(1) && expected.iter().all(|text| output.stderr.contains(text)), "{output:?}");
}

#[test]
fn dev_restarts_what_dies_ends_everything_on_ctrl_c_and_resumes_from_its_folder() {
    let sandbox = Sandbox::new(DRAYMAN);
    let args = ["dev", "--data-dir", "data", "--agents", "2"];
    let dev = start(&sandbox, &args);
    sandbox.submit(&witness(&sandbox, "web", "service", "", SMALL));
    let task = await_starts(&sandbox, "web.main[0]", 1)[0];

    let pid = |name: &str| sandbox.read(&format!("data/run/{name}.pid")).trim().parse::<u32>().ok();
    for name in SERVICES.iter().chain(&["nats-server", "agent-1", "agent-2"]) {
        let old = pid(name).unwrap();
        let first_argument =
            fs::read_to_string(format!("/proc/{old}/cmdline")).unwrap().split('\0').nth(1).unwrap().to_owned();
        assert!(name.starts_with(&first_argument) || *name == "nats-server", "{name} runs as {first_argument}");
        signal(old, Signal::KILL);
        wait_for(&format!("a new {name}"), || pid(name).filter(|new| *new != old));
    }
    wait_until("the new gateway", || sandbox.drayman(&["job", "status"]).code == Some(0));
    sandbox.submit(&witness(&sandbox, "later", "service", "", SMALL));
    await_starts(&sandbox, "later.main[0]", 1);
    assert!(is_alive(task));
    let second = sandbox.begin(on_own_ports(&sandbox, sandbox.drayman_command(&args))).wait();
    assert_fails(second, &["another cluster is running"]);

    interrupt(&sandbox, dev);
    let dev = start(&sandbox, &args);
    await_starts(&sandbox, "web.main[0]", 2);
    assert_eq!((sandbox.api().list("/v1/nodes").len(), sandbox.events_of_type("AllocLost").len()), (2, 0));
    dev.signal(Signal::KILL);
    wait_until("the children of a killed dev to end", || sandbox.processes().is_empty());
}

#[test]
fn a_closed_terminal_ends_dev_and_its_tasks() {
    let sandbox = Sandbox::new(DRAYMAN);
    let dev = start(&sandbox, &["dev"]);
    sandbox.submit(&witness(&sandbox, "web", "service", "", SMALL));
    let task = await_starts(&sandbox, "web.main[0]", 1)[0];
    dev.signal(Signal::HUP);
    dev.wait().ok();
    wait_until("every process to have ended", || sandbox.processes().is_empty() && !is_alive(task));
}

#[test]
fn dev_says_what_it_lacks_and_leaves_nothing_running() {
    let sandbox = Sandbox::new(DRAYMAN);
    let dev = |edit: &dyn Fn(&mut Command) -> &mut Command| {
        let mut command = on_own_ports(&sandbox, sandbox.drayman_command(&["dev"]));
        edit(&mut command);
        sandbox.begin(command).wait()
    };
    let advice = ["2.10.23 or newer", "ops/get-nats-server"];
    assert_fails(dev(&|dev| dev.env_remove("DRAYMAN_NATS_SERVER").env("PATH", sandbox.path("empty"))), &advice);
    let old = executable(&sandbox, "old-nats", "#!/bin/sh\necho 'nats-server: v2.9.10'\n");
    assert_fails(dev(&|dev| dev.env("DRAYMAN_NATS_SERVER", &old)), &[advice[0], "is v2.9.10"]);

    sandbox.write("typo.hcl", "client {\n  node_clas = \"big\"\n}\n");
    assert_fails(dev(&|dev| dev.args(["--config", "typo.hcl"])), &["typo.hcl:2", "node_class"]);
    sandbox.write("interface.hcl", "client {\n  network_interface = \"nowhere0\"\n}\n");
    assert_fails(dev(&|dev| dev.args(["--config", "interface.hcl"])), &["nowhere0", "agent-1 could not start"]);
    let _taken = TcpListener::bind(sandbox.nats_address()).unwrap();
    assert_fails(dev(&|dev| dev), &["cannot listen on", "--nats-addr"]);
    assert_eq!(sandbox.processes(), [] as [u32; 0]);
}

/// Written by a child, since a file that this process has had open for writing may be busy in another test's fork.
fn executable(sandbox: &Sandbox, name: &str, script: &str) -> PathBuf {
    sandbox.write("script", script);
    sandbox.begin(sandbox.command("install", &["-D", "script", name])).wait().ok();
    assert_ne!(fs::metadata(sandbox.path(name)).unwrap().permissions().mode() & 0o100, 0);
    sandbox.path(name)
}

#[test]
fn server_runs_a_control_plane_with_json_logs_and_metrics_on_loopback() {
    let sandbox = Sandbox::new(DRAYMAN);
    let server = start(&sandbox, &["server", "--data-dir", "data", "--log-format", "json"]);
    assert_eq!(sandbox.api().list("/v1/nodes").len(), 0);
    for service in SERVICES {
        let address: std::net::SocketAddr = sandbox.read(&format!("data/run/{service}.addr")).trim().parse().unwrap();
        let metrics = drayman_harness::Api::new(address).send("GET", "/metrics", "").body;
        assert!(
            address.ip().is_loopback() && metrics.contains(&format!("drayman_active{{service=\"{service}\"}} 1")),
            "{metrics}"
        );
    }
    let logs = server.stderr();
    let lines: Vec<serde_json::Value> = logs.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["target"] == "drayman_recorder" && line["message"] == "active"), "{logs}");
    interrupt(&sandbox, server);
}

#[test]
fn ops_run_prints_the_examples_output_and_the_address() {
    let sandbox = Sandbox::new(DRAYMAN);
    let mut command = on_own_ports(&sandbox, sandbox.command(ops("run"), &[]));
    command.env("DRAYMAN_BIN", DRAYMAN).env("DRAYMAN_NATS_SERVER", tool("DRAYMAN_NATS_SERVER", "nats-server"));
    let run = sandbox.begin(command);
    wait_until("the example to have run", || run.stdout().contains("Ctrl-C ends the cluster"));

    sandbox.drayman(&["job", "run", ops("examples/clock.nomad.hcl").to_str().unwrap()]).ok();
    let output = interrupt(&sandbox, run);
    assert!(output.contains("Hello from hello.greeter[0] on dev-1"), "{output}");
    assert!(output.contains(&format!("The API is at http://{}", sandbox.http_address())), "{output}");
    let left = fs::read_dir(sandbox.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(left.collect::<Vec<_>>(), ["logs"]);
}

#[test]
fn a_downloaded_nats_server_is_installed_only_if_it_has_its_published_checksum() {
    let sandbox = Sandbox::new(DRAYMAN);
    let name = format!("nats-server-v2.15.1-linux-{}", if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" });
    executable(&sandbox, &format!("{name}/nats-server"), "#!/bin/sh\necho 'nats-server: v2.15.1'\n");
    // One that is too old is on PATH, and must be passed over.
    executable(&sandbox, "bin/nats-server", "#!/bin/sh\necho 'nats-server: v2.9.10'\n");
    let pack = format!("tar czf {name}.tar.gz {name} && sha256sum {name}.tar.gz > SHA256SUMS");
    sandbox.begin(sandbox.command("sh", &["-c", &pack])).wait().ok();

    let (releases, folder) = (TcpListener::bind(sandbox.address(8080)).unwrap(), sandbox.path(""));
    let serving = std::thread::spawn(move || {
        for (number, connection) in releases.incoming().take(4).enumerate() {
            let mut connection = connection.unwrap();
            let head: Vec<_> =
                BufReader::new(&connection).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let file = head[0].split(' ').nth(1).unwrap().strip_prefix("/v2.15.1/").unwrap();
            let mut body = fs::read(folder.join(file)).unwrap();
            body.extend((number == 0).then_some(0));
            write!(connection, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
            connection.write_all(&body).unwrap();
        }
    });
    let fetch = || {
        let mut command = sandbox.command(ops("get-nats-server"), &["tools"]);
        command
            .env("DRAYMAN_NATS_SOURCES", "release")
            .env("DRAYMAN_NATS_RELEASES", format!("http://{}", sandbox.address(8080)));
        command
            .env("PATH", format!("{}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap()))
            .env("no_proxy", "*");
        sandbox.begin(command).wait()
    };
    assert_fails(fetch(), &["does not have its published checksum"]);
    assert!(!sandbox.path("tools").exists());
    assert_eq!(fetch().ok().trim(), sandbox.path("tools/nats-server").to_str().unwrap());
    serving.join().unwrap();
    assert_eq!(fetch().stderr, "", "one that is already there is not fetched again");
}

//! Three servers, each on a loopback address of its own.

use std::net::{IpAddr, SocketAddr};

use drayman_harness::{Signal, is_alive, shell_job, wait_for};
use serde_json::Value;

use super::{
    raw::{Raw, is_admitted, run},
    *,
};

fn host(sandbox: &Sandbox, number: u8, port: u16) -> SocketAddr {
    let IpAddr::V4(first) = sandbox.nats_address().ip() else { unreachable!() };
    let [a, b, c, _] = first.octets();
    ([a, b, c, number], port).into()
}

fn begin_host(sandbox: &Sandbox, number: u8) -> Process {
    let join = [1, 2, 3].map(|peer| host(sandbox, peer, 6222).to_string()).join(",");
    let [http, nats] = [4646, 4222].map(|port| host(sandbox, number, port).to_string());
    let mut command = sandbox.drayman_command(&["server", "--credentials", FOLDER, "--join", &join]);
    command.args(["--data-dir", &format!("host-{number}"), "--http-addr", &http, "--nats-addr", &nats]);
    // The first one's API stays plain, for the harness to watch.
    if number > 1 {
        let tls = "tls {\n http = true\n cert_file = \"keys/server.pem\"\n key_file = \"keys/server-key.pem\"\n}";
        command.arg("--config").arg(sandbox.write(&format!("tls-{number}.hcl"), tls));
    }
    sandbox.begin(command)
}

#[track_caller]
fn over_https(sandbox: &Sandbox, args: &[&str]) -> String {
    let mut command = sandbox.drayman_command(args);
    command.env("DRAYMAN_ADDR", format!("https://{}", host(sandbox, 2, 4646))).env("DRAYMAN_CACERT", "keys/ca.pem");
    sandbox.begin(command).wait().ok()
}

#[test]
fn three_servers_run_a_job_over_tls_and_a_purge_shuts_its_node_out_of_them_all() {
    let sandbox = with_credentials();
    let uncovered = begin_host(&sandbox, 1).wait().stderr;
    let [second, third] = [2, 3].map(|number| host(&sandbox, number, 0).ip().to_string());
    assert!(uncovered.contains(&format!("the certificate is not for {second}")), "{uncovered}");
    sandbox.drayman(&["credentials", "renew", FOLDER, "--host", &second, "--host", &third]).ok();
    let [_first, _second, third] = [1, 2, 3].map(|number| begin_host(&sandbox, number)).map(ready);
    let stream = run(async {
        Raw::connect(&sandbox, CONTROL, "_INBOX").await.request("$JS.API.STREAM.INFO.DRAYMAN", b"").await
    });
    assert_eq!(serde_json::from_slice::<Value>(&stream).unwrap()["config"]["num_replicas"], 3);

    // The node's server is not the gateway's, so questions and answers cross a route.
    let enrolled = over_https(&sandbox, &["node", "enrol", "web-1", "--out", "web-1.creds"]);
    enrol(&sandbox, "spare");
    let mut agent = begin_agent(&sandbox, &sandbox.nats_url(), "web-1", "web-1.creds", &[]);
    let script = "echo $$ > $TMPDIR/pid; echo \"inherited: [$DRAYMAN_CREDENTIALS$DRAYMAN_TOKEN]\"; exec sleep 600";
    sandbox.write("job.hcl", shell_job("job", "service", script, "", ""));
    over_https(&sandbox, &["job", "run", "--detach", "job.hcl"]);
    let alloc = sandbox.await_allocs("job", "running", 1).remove(0);
    assert!(enrolled.contains(alloc["NodeID"].as_str().unwrap()) && alloc["NodeName"] == "web-1", "{alloc}");
    let logs = || over_https(&sandbox, &["alloc", "logs", alloc["ID"].as_str().unwrap()]);
    assert_eq!(wait_for("the task's output", || Some(logs()).filter(|text| !text.is_empty())), "inherited: []\n");
    assert!(is_admitted(&sandbox, host(&sandbox, 3, 4222), "web-1.creds"));

    third.signal(Signal::TERM);
    third.wait().ok();
    let purged = over_https(&sandbox, &["node", "purge", "web-1"]);
    assert!(purged.contains("its credential revoked"), "{purged}");
    wait_until("the agent to be thrown off", || agent.stderr().contains("NATS refuses this node's credential"));
    let _third = ready(begin_host(&sandbox, 3));
    for server in [1, 2, 3].map(|number| host(&sandbox, number, 4222)) {
        wait_until("the server to refuse the node", || !is_admitted(&sandbox, server, "web-1.creds"));
        assert!(is_admitted(&sandbox, server, "spare.creds"));
    }

    assert_eq!(sandbox.api().try_get("/v1/nodes").unwrap(), Value::Array(Vec::new()));
    assert!(agent.exited().is_none() && is_alive(sandbox.read("pid").trim().parse().unwrap()));
    let said = agent.stderr();
    assert_eq!(said.matches("NATS refuses").count(), 1, "{said}");
    assert!(!said.contains("authorization violation") && !said.contains("Permissions Violation"), "{said}");
    let audit = sandbox.drayman(&["audit"]).ok();
    assert!(audit.contains("spare") && audit.contains("the node was purged"), "{audit}");
}

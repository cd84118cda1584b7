//! SIGHUP to `drayman server`.

use std::path::Path;

use drayman_harness::{Api, SERVICES, Signal, nats_servers, wait_for};

use super::{
    raw::{is_admitted, run, with_tls},
    *,
};

const ADDED: &str = "added.example";
const TLS: &str = r#"tls { http = true, cert_file = "keys/server.pem", key_file = "keys/server-key.pem" }"#;

/// Only the certificate is checked against the name. It is not looked up.
fn nats_has_added_name(sandbox: &Sandbox) -> bool {
    let options = with_tls(sandbox).tls_server_name(ADDED).credentials(&sandbox.read(CONTROL)).unwrap();
    run(async { options.connect(sandbox.nats_url()).await.is_ok() })
}

fn expiry(sandbox: &Sandbox) -> Option<f64> {
    let heartbeater = Api::new(sandbox.read("server/run/heartbeater.addr").trim().parse().unwrap());
    let metrics = heartbeater.send("GET", "/metrics", "").body;
    let line = metrics.lines().find(|line| line.starts_with("drayman_certificate_expiry_timestamp_seconds"))?;
    line.rsplit(' ').next()?.parse().ok()
}

fn renew_on(nats_server: &Path) {
    let sandbox = with_credentials();
    let (http, nats) = (sandbox.http_address().to_string(), sandbox.nats_address().to_string());
    let mut command = sandbox.drayman_command(&["server", "--data-dir", "server", "--credentials", FOLDER]);
    command.args(["--http-addr", &http, "--nats-addr", &nats, "--config"]).arg(sandbox.write("tls.hcl", TLS));
    command.env("DRAYMAN_NATS_SERVER", nats_server);
    let server = ready(sandbox.begin(command));
    let over_https = |args: &[&str]| {
        let mut command = sandbox.drayman_command(args);
        command.env("DRAYMAN_ADDR", format!("https://{http}")).env("DRAYMAN_CACERT", "keys/ca.pem");
        sandbox.begin(command).wait().ok()
    };
    for name in ["good", "revoked"] {
        over_https(&["node", "enrol", name, "--out", &format!("{name}.creds")]);
    }
    over_https(&["node", "revoke", "revoked"]);
    wait_until("the revocation", || !is_admitted(&sandbox, sandbox.nats_address(), "revoked.creds"));
    let agent = begin_agent(&sandbox, &sandbox.nats_url(), "good", "good.creds", &[]);
    await_registration(&agent);
    let pids = || -> Vec<_> {
        SERVICES.iter().chain(&["nats-server"]).map(|name| sandbox.read(&format!("server/run/{name}.pid"))).collect()
    };
    let (before, expired_at) = (pids(), wait_for("the expiry", || expiry(&sandbox)));

    // With no change in the files, only the signal makes the gateway read them.
    server.signal(Signal::HUP);
    wait_until("the gateway to heed it", || server.stderr().contains("read the TLS certificates again"));
    sandbox.drayman(&["credentials", "renew", FOLDER, "--host", ADDED, "--days", "3000"]).ok();
    server.signal(Signal::HUP);
    wait_until("NATS to show the new certificate", || nats_has_added_name(&sandbox));
    wait_until("the new expiry", || expiry(&sandbox) > Some(expired_at));

    assert!(!is_admitted(&sandbox, sandbox.nats_address(), "revoked.creds"));
    over_https(&["node", "meta", "apply", "good", "rack=r7"]);
    assert_eq!(pids(), before);
    let said = server.stderr() + &agent.stderr();
    assert!(!said.contains("lost the connection") && !said.contains("[ERR] Failed to reload"), "{said}");
    server.signal(Signal::TERM);
    server.wait().ok();
}

#[test]
fn sighup_gives_a_server_its_renewed_certificate_and_disturbs_nothing() {
    nats_servers().iter().for_each(|nats_server| renew_on(nats_server));
}

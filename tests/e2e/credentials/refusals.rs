//! Mistakes with credentials, and revocations that must last.

use std::net::TcpListener;

use drayman_harness::{Output, Signal, tool};

use super::{raw::is_admitted, *};

#[track_caller]
fn assert_refused(output: Output, why: &str) {
    assert!(output.code == Some(1) && output.stderr.contains(why), "{output:?}");
}

fn stop(process: Process) {
    process.signal(Signal::TERM);
    process.wait().ok();
}

#[test]
fn a_revocation_outlasts_a_restore_and_a_restart_and_only_a_new_enrolment_undoes_it() {
    let sandbox = with_credentials();
    let (nats, address) = (sandbox.nats_url(), sandbox.nats_address());
    let server = ready(begin(&sandbox, "server", &["--credentials", FOLDER]));
    let id = enrol(&sandbox, "a").to_string();
    enrol(&sandbox, "b");
    assert_refused(sandbox.drayman(&["node", "enroll", "a", "--out", "new.creds"]), "holds a credential for the name");
    assert_refused(sandbox.drayman(&["node", "enrol", "c", "--out", "a.creds"]), "is not overwritten");
    assert!(!sandbox.path("new.creds").exists());

    sandbox.write("name.hcl", "name = \"b\"");
    let renamed = begin_agent(&sandbox, &nats, "a", "a.creds", &["--config", "name.hcl"]);
    assert_refused(renamed.wait(), "was enrolled as \"a\"");
    assert_refused(begin_agent(&sandbox, &nats, "a", "b.creds", &[]).wait(), &format!("belongs to node {id}"));
    assert_refused(begin_agent(&sandbox, &nats, "a", FOLDER, &[]).wait(), "an agent needs its file");
    assert_refused(sandbox.drayman(&["relay", "--nats", &nats, "--credentials", "a.creds"]), "the cluster's folder");

    sandbox.drayman(&["log", "export", "before", "--nats", &nats, "--credentials", FOLDER]).ok();
    sandbox.drayman(&["node", "revoke", "a", "--reason", "stolen"]).ok();
    wait_until("the revocation", || !is_admitted(&sandbox, address, "a.creds"));
    let listed = |more: &[&str]| sandbox.drayman(&[&["node", "enrolments"], more].concat()).ok().contains(&id[..8]);
    assert!(!listed(&[]) && listed(&["--revoked"]));
    sandbox.drayman(&["log", "restore", "before", "--replace"]).ok();
    stop(server);

    assert_refused(begin(&sandbox, "server", &[]).wait(), "pass --credentials");
    let join = format!("{},{}", sandbox.address(6222), sandbox.address(6223));
    assert_refused(begin(&sandbox, "server", &["--credentials", FOLDER, "--join", &join]).wait(), "would delete");
    let _server = ready(begin(&sandbox, "server", &["--credentials", FOLDER]));
    assert!(!is_admitted(&sandbox, address, "a.creds"));
    // The list that NATS is sent next comes from a log that knows nothing of the first.
    sandbox.drayman(&["node", "revoke", "b"]).ok();
    wait_until("the second revocation", || !is_admitted(&sandbox, address, "b.creds"));
    assert!(!is_admitted(&sandbox, address, "a.creds"));

    sandbox.drayman(&["node", "enrol", "a", "--id", &id, "--out", "new.creds"]).ok();
    let agent = begin_agent(&sandbox, &nats, "a", "new.creds", &[]);
    await_registration(&agent);
    let twin = begin_agent(&sandbox, &nats, "twin", "new.creds", &[]);
    assert_refused(twin.wait(), "is already running as node");
}

#[test]
fn a_nats_server_of_ones_own_takes_the_fragment_and_another_clusters_credentials_are_no_use() {
    let sandbox = with_credentials();
    sandbox.write(
        "own.conf",
        format!("listen: \"{}\"\njetstream {{ store_dir: own }}\ninclude keys/nats.conf\n", sandbox.nats_address()),
    );
    let _nats = sandbox.spawn("nats", sandbox.command(tool("DRAYMAN_NATS_SERVER", "nats-server"), &["-c", "own.conf"]));
    let recorder = |folder| {
        sandbox.begin(sandbox.drayman_command(&["recorder", "--nats", &sandbox.nats_url(), "--credentials", folder]))
    };
    sandbox.drayman(&["credentials", "init", "foreign"]).ok();
    let (own, foreign) = (recorder(FOLDER), recorder("foreign"));
    wait_until("the recorder", || own.stderr().contains("active"));
    wait_until("the other to distrust the server", || foreign.stderr().contains("invalid peer certificate"));
}

#[test]
fn dev_runs_with_credentials() {
    let sandbox = with_credentials();
    let dev = ready(begin(&sandbox, "dev", &["--credentials", FOLDER, "--config", "agent.hcl"]));
    assert_eq!(sandbox.events_of_type("NodeRegistered").len(), 1);
    assert!(is_admitted(&sandbox, sandbox.nats_address(), CONTROL));
    stop(dev);
}

#[test]
fn beyond_loopback_nats_needs_credentials_or_the_flag() {
    let sandbox = with_credentials();
    // Whatever passes the check finds this port taken, and so listens nowhere.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (far, http) = (format!("0.0.0.0:{}", taken.local_addr().unwrap().port()), sandbox.http_address().to_string());
    let server =
        |more: &[&str]| sandbox.drayman(&[&["server", "--data-dir", "server", "--http-addr", &http], more].concat());
    assert_refused(server(&["--nats-addr", &far]), "pass --credentials, or --allow-insecure");
    assert_refused(server(&["--nats-addr", &far, "--allow-insecure"]), "cannot listen on");
    assert_refused(server(&["--nats-addr", &far, "--credentials", FOLDER]), "cannot listen on");
    let (nats, join) =
        (sandbox.nats_address().to_string(), format!("{},{}", sandbox.address(6222), sandbox.address(6223)));
    assert_refused(server(&["--nats-addr", &nats, "--join", &join, "--route-addr", &far]), "--allow-insecure");
    assert_refused(server(&["--nats", &far]), "is beyond loopback");
    for process in [&["relay"][..], &["gateway", "--http-addr", &http], &["agent"], &["log", "verify"]] {
        assert_refused(sandbox.drayman(&[process, &["--nats", &far]].concat()), "is beyond loopback");
    }

    let mut allowed = sandbox.drayman_command(&["relay", "--nats", &far]);
    allowed.env("DRAYMAN_ALLOW_INSECURE", "true");
    let _relay = sandbox.begin(allowed);
    taken.set_nonblocking(true).unwrap();
    wait_until("the relay to connect", || taken.accept().is_ok());
}

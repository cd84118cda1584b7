//! TLS on the HTTP API, with both command lines.

use drayman_harness::{Cluster, Output, Sandbox, Signal, shell_job, wait_until};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::DRAYMAN;

/// Writes `NAME.pem`, and with it signs `NAME-server.pem` and `NAME-client.pem`, whose keys end in `-key.pem`.
fn authority(sandbox: &Sandbox, name: &str) {
    let mut own = CertificateParams::default();
    own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    own.distinguished_name.push(DnType::CommonName, name);
    let issuer = CertifiedIssuer::self_signed(own, KeyPair::generate().unwrap()).unwrap();
    sandbox.write(&format!("{name}.pem"), issuer.pem());
    let server = vec![sandbox.http_address().ip().to_string(), "server.global.nomad".to_owned()];
    for (holder, names) in [("server", server), ("client", vec!["cli.global.nomad".to_owned()])] {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new(names).unwrap().signed_by(&key, &issuer).unwrap();
        sandbox.write(&format!("{name}-{holder}.pem"), certificate.pem());
        sandbox.write(&format!("{name}-{holder}-key.pem"), key.serialize_pem());
    }
}

/// Words of the form `NAME=value` are variables, as in a shell. The address is https unless they say otherwise.
fn run(sandbox: &Sandbox, line: &str) -> Output {
    let is_variable = |word: &&str| word.starts_with(|first: char| first.is_ascii_uppercase()) && word.contains('=');
    let (variables, words): (Vec<_>, Vec<_>) = line.split_whitespace().partition(is_variable);
    let mut command =
        if words[0] == "nomad" { sandbox.nomad_command(&words[1..]) } else { sandbox.drayman_command(&words[1..]) };
    command.env("NOMAD_ADDR", format!("https://{}", sandbox.http_address()));
    command.envs(variables.iter().filter_map(|variable| variable.split_once('=')));
    sandbox.begin(command).wait()
}

#[track_caller]
fn assert_fails(sandbox: &Sandbox, line: &str, cause: &str) {
    let output = run(sandbox, line);
    assert!(output.code == Some(1) && output.stderr.contains(cause), "{line}: {output:?}");
}

#[test]
fn both_command_lines_work_over_mutual_tls_and_each_mistake_is_explained() {
    let sandbox = Cluster::new(DRAYMAN, "");
    ["a", "b"].into_iter().for_each(|name| authority(&sandbox, name));
    let files = r#"ca_file = "a.pem", cert_file = "a-server.pem", key_file = "a-server-key.pem""#;
    sandbox.write("tls.hcl", format!("tls {{ http = true, verify_https_client = true, {files} }}"));
    let (http, nats) = (sandbox.http_address(), sandbox.nats_address());
    let start = format!("dev --config base.hcl --config tls.hcl --http-addr {http} --nats-addr {nats}");
    let dev = sandbox.spawn("dev", sandbox.drayman_command(&start.split(' ').collect::<Vec<_>>()));
    wait_until("the announcement", || dev.stdout().contains(&format!("https://{http}")));

    let variables = "NOMAD_CACERT=a.pem NOMAD_CLIENT_CERT=a-client.pem NOMAD_CLIENT_KEY=a-client-key.pem";
    sandbox.write("job.hcl", shell_job("big", "batch", "head -c 3000000 /dev/zero", "", ""));
    run(&sandbox, &format!("{variables} drayman job run --wait job.hcl")).ok();
    sandbox.write("job.hcl", shell_job("web", "service", "exec sleep 600", "", ""));
    run(&sandbox, &format!("{variables} drayman job run job.hcl")).ok();
    for tool in ["drayman", "nomad"] {
        assert_eq!(run(&sandbox, &format!("{variables} {tool} alloc exec -job web echo in")).ok(), "in\n", "{tool}");
        assert_eq!(run(&sandbox, &format!("{variables} {tool} alloc logs -job big")).ok().len(), 3_000_000, "{tool}");
        run(&sandbox, &format!("{variables} {tool} job status -tls-server-name server.global.nomad")).ok();
    }
    let known = "drayman job status --client-cert a-client.pem --client-key a-client-key.pem";
    std::fs::create_dir(sandbox.path("roots")).unwrap();
    sandbox.write("roots/a.pem", sandbox.read("a.pem"));
    for trust in
        ["--ca-cert a.pem", "--ca-path roots", "--tls-skip-verify", "DRAYMAN_SKIP_VERIFY=1", "SSL_CERT_FILE=a.pem"]
    {
        assert!(run(&sandbox, &format!("{known} {trust}")).ok().contains("big"), "{trust}");
    }
    let trusting = "drayman job status --ca-cert a.pem";
    for (line, cause) in [
        (known.to_owned(), "--ca-cert"),
        (format!("{known} NOMAD_CACERT=a.pem DRAYMAN_CACERT=b.pem"), "--ca-cert"),
        (format!("{known} --ca-cert a.pem --tls-server-name other.example"), "--tls-server-name"),
        (format!("{known} --ca-cert job.hcl"), "job.hcl is not one or more certificates"),
        (trusting.to_owned(), "--client-cert"),
        (format!("{trusting} --client-cert b-client.pem --client-key b-client-key.pem"), "its own authority"),
        (format!("{trusting} --client-cert a-client.pem --client-key b-client-key.pem"), "cannot use the key"),
        (format!("{trusting} --client-cert a-client.pem"), "go together"),
        (format!("drayman job status --address http://{http}"), "must start with https://"),
        (format!("nomad job status -address http://{http}"), "must start with https://"),
        ("nomad job status -ca-cert a.pem".to_owned(), "certificate required"),
    ] {
        assert_fails(&sandbox, &line, cause);
    }
}

#[test]
fn certificates_are_replaced_without_a_restart_and_bad_ones_are_not_taken() {
    let mut cluster = Cluster::new(DRAYMAN, "");
    ["a", "b"].into_iter().for_each(|name| authority(&cluster, name));
    ["nats", "recorder", "gateway"].into_iter().for_each(|name| cluster.start(name));
    cluster.await_health("gateway", "active");
    assert_fails(&cluster, "drayman job status", "may have to start with http://");
    cluster.kill("gateway");

    cluster.write("cluster.hcl", r#"tls { http = true, cert_file = "cert.pem", key_file = "key.pem" }"#);
    let install = |cluster: &Cluster, from: &str, to: &str| _ = cluster.write(to, cluster.read(from));
    install(&cluster, "a-server.pem", "cert.pem");
    cluster.start("gateway");
    let failed = cluster.await_exit("gateway");
    assert!(failed.code == Some(1) && failed.stderr.contains("cannot read `tls.key_file` (key.pem)"), "{failed:?}");
    install(&cluster, "a-server-key.pem", "key.pem");
    cluster.start("gateway");
    cluster.await_health("gateway", "active");

    let trusted_by = |name| run(&cluster, &format!("drayman job status --ca-cert {name}.pem")).code == Some(0);
    let times_said = |words| cluster.process("gateway").stderr().matches(words).count();
    cluster.process("gateway").signal(Signal::HUP);
    wait_until("the signal to be heeded", || times_said("read the TLS certificates again") == 1);
    install(&cluster, "b-server.pem", "cert.pem");
    wait_until("a warning", || times_said("stay in use: cannot use `tls.key_file`") > 0);
    assert!(trusted_by("a") && !trusted_by("b"));
    install(&cluster, "b-server-key.pem", "key.pem");
    wait_until("the new certificate", || trusted_by("b"));
    assert!(!trusted_by("a"));
}

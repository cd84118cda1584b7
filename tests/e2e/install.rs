//! The release tarball and the systemd units. `ops/check-install` also builds them from source.

use std::{fs, path::Path, process::Command};

use drayman_harness::{Sandbox, needs, tool};
use serde_json::Value;

use crate::DRAYMAN;

fn in_checkout(path: &str) -> String {
    format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn the_tarball_runs_a_job_outside_the_checkout_unless_it_is_damaged() {
    let sandbox = Sandbox::new(DRAYMAN);
    let mut package = sandbox.command(in_checkout("ops/package"), &["out"]);
    // An unoptimized binary is large, so it is compressed lightly.
    package.env("DRAYMAN_BIN", DRAYMAN).env("GZIP", "-1");
    let tarball = sandbox.begin(package).wait().ok().trim().to_owned();
    let check = || {
        let mut check = sandbox.command(in_checkout("ops/check-install"), &[&tarball]);
        check.env("DRAYMAN_CHECK_IP", sandbox.http_address().ip().to_string());
        check.env("DRAYMAN_NATS_SERVER", tool("DRAYMAN_NATS_SERVER", "nats-server"));
        sandbox.begin(check).wait()
    };
    assert!(check().ok().contains("OK: drayman-"));
    assert_eq!(sandbox.processes(), [0; 0]);

    fs::write(&tarball, "something else").unwrap();
    let damaged = check();
    assert!(damaged.code == Some(1) && damaged.stdout.contains("FAILED"), "{damaged:?}");
}

#[test]
fn the_example_configuration_loads_without_a_warning() {
    let example = fs::read(in_checkout("ops/config/drayman.hcl")).unwrap();
    let loaded = drayman_config::load(&[("drayman.hcl".to_owned(), example)]).unwrap();
    assert!(loaded.warnings.messages().is_empty());
}

/// `cargo install --git` asks for a package's name if there are two.
#[test]
fn the_workspace_has_one_binary() {
    let sandbox = Sandbox::new(DRAYMAN);
    let manifest = in_checkout("Cargo.toml");
    let args = ["metadata", "--no-deps", "--offline", "--format-version=1", "--manifest-path", &manifest];
    let metadata = sandbox.begin(sandbox.command(env!("CARGO"), &args)).wait().json();
    let list = |value: &Value| value.as_array().unwrap().clone();
    let targets = list(&metadata["packages"]).into_iter().flat_map(|package| list(&package["targets"]));
    let binaries: Vec<_> = targets.filter(|target| target["kind"][0] == "bin").map(|bin| bin["name"].clone()).collect();
    assert_eq!(binaries, ["drayman"]);
}

#[test]
fn systemd_finds_no_fault_in_the_units() {
    let version = Command::new("systemd-analyze").arg("--version").output();
    if !needs("systemd-analyze", version.is_ok()) {
        return;
    }
    let version = String::from_utf8(version.unwrap().stdout).unwrap();
    let version: u32 = version.split_whitespace().nth(1).unwrap().parse().unwrap();
    let sandbox = Sandbox::new(DRAYMAN);
    for name in ["drayman-server.service", "drayman-agent.service"] {
        let unit = fs::read_to_string(Path::new(&in_checkout("ops/systemd")).join(name)).unwrap();
        let unit = sandbox.write(name, unit.replace("/usr/local/bin/drayman", DRAYMAN));
        let args = ["verify", "--man=no", unit.to_str().unwrap()];
        let verdict = sandbox.begin(sandbox.command("systemd-analyze", &args)).wait();
        // Most faults leave the exit code at 0.
        let is_too_new = |line: &str| version < 254 && line.contains("DelegateSubgroup");
        let faults: Vec<_> = verdict.stderr.lines().filter(|line| line.contains(name) && !is_too_new(line)).collect();
        assert!(verdict.code == Some(0) && faults.is_empty(), "{verdict:?}");
    }
}

use drayman_harness::shell_job;

use super::Guarded;
use crate::volumes::volume;

#[test]
fn a_job_may_mount_only_the_host_volumes_that_its_token_may() {
    let guarded = Guarded::start();
    let rules = r#"namespace "default" { policy = "write" }
        host_volume "*" { policy = "read" }
        host_volume "data" { policy = "write" }
        host_volume "keys" { policy = "deny" }"#;
    let token = guarded.token("deployer", rules);
    let cases = [("data", false, true), ("certs", true, true), ("certs", false, false), ("keys[0]", true, false)];
    for (name, read_only, is_allowed) in cases {
        let group = volume(name, &format!("read_only = {read_only}"));
        guarded.cluster.write("job.hcl", shell_job("web", "batch", "true", &group, ""));
        let output = guarded.nomad(&token.secret, &["job", "run", "-detach", "job.hcl"]);
        assert_eq!((output.code == Some(0), output.stderr.contains("403")), (is_allowed, !is_allowed), "{output:?}");
    }

    // Version 0 mounts `data` for writing, and version 1 `certs` for reading.
    let rules = r#"namespace "default" { policy = "write" }
        host_volume "*" { policy = "read" }"#;
    let reader = guarded.token("reader", rules);
    let revert = |secret, version| guarded.nomad(secret, &["job", "revert", "-detach", "web", version]);
    let refused = revert(&reader.secret, "0");
    assert!(refused.stderr.contains("403"), "{refused:?}");
    for output in [revert(&token.secret, "0"), revert(&reader.secret, "1")] {
        assert_eq!(output.code, Some(0), "{output:?}");
    }

    // As in Nomad, what only plans a job or runs more of one asks for no right to its volumes.
    let job = shell_job("more", "batch", "true", &volume("data", ""), "");
    guarded.cluster.write("job.hcl", job.replacen("{\n", "{\nparameterized {}\n", 1));
    guarded.nomad(&token.secret, &["job", "run", "job.hcl"]).ok();
    let plan = guarded.nomad(&reader.secret, &["job", "plan", "job.hcl"]);
    assert!(plan.stdout.contains("Job Modify Index"), "{plan:?}");
    guarded.nomad(&reader.secret, &["job", "scale", "-detach", "more", "2"]).ok();
    guarded.nomad(&reader.secret, &["job", "dispatch", "-detach", "more"]).ok();
}

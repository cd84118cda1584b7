//! The real Nomad renders the examples that the tests of Drayman's templates are held to.

use std::fs;

use drayman_harness::{Api, Peer, Sandbox, needs_root, shell_job, wait_for};

use crate::DRAYMAN;

#[test]
#[ignore = "it tests the examples, so it is needed only when they or Nomad's version change"]
fn nomad_renders_the_examples_of_templates_as_they_say() {
    if !needs_root() {
        return;
    }
    let sandbox = Sandbox::new(DRAYMAN);
    let _peer = Peer::start(&sandbox, "agent-1");
    for network in ["10.1.2.3/24", "198.18.0.9/15"] {
        sandbox.begin(sandbox.command("ip", &["address", "add", network, "dev", "lo"])).wait().ok();
    }
    let examples = fs::read_to_string(super::repository("schema/template/src/tests/as_in_nomad.txt")).unwrap();
    let (templates, expected): (Vec<_>, Vec<_>) = examples.lines().filter_map(|line| line.split_once(" => ")).unzip();
    let data = serde_json::Value::from(templates.join("¶")).to_string().replace("${", "$${");
    let template = format!("template {{\ndestination = \"local/out\"\ndata = {data}\n}}");
    sandbox.write("job.hcl", shell_job("examples", "batch", "true", "", &template));

    let token = wait_for("a token", || {
        let reply = Api::new(Peer::ADDRESS).send("POST", "/v1/acl/bootstrap", "{}");
        Some(serde_json::from_str::<serde_json::Value>(&reply.body).ok()?["SecretID"].as_str()?.to_owned())
    });
    let mut run = sandbox.nomad_command(&["job", "run", "-detach", "job.hcl"]);
    run.env("NOMAD_ADDR", format!("http://{}", Peer::ADDRESS)).env("NOMAD_TOKEN", token);
    sandbox.begin(run).wait().ok();
    let rendered = wait_for("the file", || {
        let mut allocs = fs::read_dir(sandbox.path("client/data/alloc")).ok()?.flatten();
        allocs.find_map(|alloc| fs::read_to_string(alloc.path().join("main/local/out")).ok())
    });
    assert_eq!(rendered.replace('\n', "⏎").split('¶').collect::<Vec<_>>(), expected);
}

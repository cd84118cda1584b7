//! Templates, from the job file to the task's files and variables.

use std::{fs, os::unix::fs::MetadataExt, path::PathBuf};

use drayman_events::{
    NodeId,
    lookup::{Findings, Lookup, LookupError, Need},
    subjects::{self, FromNode},
    wire,
};
use drayman_harness::{Cluster, needs_root, shell_job, wait_for, wait_until};
use serde_json::{Value, json};

use crate::exec::{AGENT, NO_RETRY, NOBODY, cluster};

const IDLE: &str = "while :; do sleep 0.1; done";

fn template(destination: &str, data: &str, settings: &str) -> String {
    format!("template {{\ndestination = {destination:?}\nsplay = \"0s\"\n{settings}\ndata = <<EOT\n{data}\nEOT\n}}\n")
}

/// The directory of the job's one task, once it is placed.
fn task_dir(cluster: &Cluster, job: &str) -> PathBuf {
    let alloc = wait_for("an allocation", || cluster.api().list(&format!("/v1/job/{job}/allocations")).pop());
    cluster.path(&format!("{AGENT}/alloc/{}/main", alloc["ID"].as_str().unwrap()))
}

#[track_caller]
fn await_file(path: PathBuf, text: &str) {
    wait_until(&format!("{text:?} in {path:?}"), || fs::read_to_string(&path).is_ok_and(|found| found == text));
}

#[track_caller]
fn await_event(cluster: &Cluster, job: &str, kind: &str, phrase: &str) {
    let is_it = |event: &Value| event["job"] == job && event.to_string().contains(phrase);
    wait_until(&format!("{kind} with {phrase:?}"), || cluster.events_of_type(kind).iter().any(is_it));
}

/// Whether the gateway tells that node the variable of the job `web`.
fn is_told(cluster: &Cluster, node: NodeId, alloc: &Value) -> bool {
    let (alloc, needs) = (alloc.as_str().unwrap().parse().unwrap(), [Need::Variable("nomad/jobs/web".into())].into());
    let lookup = wire::encode(&Lookup { alloc, task: "main".into(), needs, after: Default::default(), hold: None });
    let ask = async {
        let options = async_nats::ConnectOptions::new().custom_inbox_prefix(subjects::inbox_prefix(node));
        let client = options.request_timeout(None).connect(cluster.nats_url()).await.unwrap();
        client.request(FromNode::Lookup.subject(node), lookup.into()).await.unwrap().payload
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    wire::decode::<Result<Findings, LookupError>>(&runtime.block_on(ask)).unwrap().is_ok()
}

#[test]
fn a_task_follows_its_variable_through_outages_of_its_agent_and_the_gateway() {
    let mut cluster = cluster(1);
    let item = |key: &str| format!(r#"{{{{ (nomadVar "nomad/jobs/web").{key} }}}}"#);
    let script = "change_mode = \"script\"\nchange_script {\ncommand = \"/bin/sh\"\n\
        args = [\"-c\", \"cat local/script >> ${NOMAD_TASK_DIR}/ran\"]\n}";
    let templates = [
        template(
            "secrets/env",
            r#"{{ with nomadVar "nomad/jobs/web" }}WORD={{ .word | toJSON }}{{ end }}"#,
            "env = true",
        ),
        template("local/signal", &item("signal"), "change_mode = \"signal\"\nchange_signal = \"SIGHUP\""),
        template("local/script", &item("script | parseInt"), script),
        template("local/noop", &item("noop"), "change_mode = \"noop\""),
        template("local/once", &item("noop"), "once = true"),
    ];
    let task = "trap 'cat local/signal >> local/hups' HUP; echo \"$WORD\" >> local/starts; \
         until rm local/crash 2>/dev/null; do sleep 0.1; done; exit 1";
    cluster.write("web.hcl", shell_job("web", "service", task, "restart { delay = \"100ms\" }", &templates.concat()));
    cluster.nomad(&["job", "run", "-detach", "web.hcl"]).ok();
    let local = task_dir(&cluster, "web").join("local");
    await_event(&cluster, "web", "TaskPreparing", "waits for the variable");
    let put = |cluster: &Cluster, word: &str, items: &str| {
        let word = format!("word={word}");
        let command = ["var", "put", "-force", "nomad/jobs/web", &word].into_iter().chain(items.split(' '));
        cluster.nomad(&command.collect::<Vec<_>>()).ok();
    };
    put(&cluster, "open \"sesame\" #1", "signal=1 script=1 noop=1");
    let mut starts = "open \"sesame\" #1\n".to_owned();
    await_file(local.join("starts"), &starts);

    put(&cluster, "open \"sesame\" #1", "signal=2 script=2 noop=2");
    for file in ["hups", "ran", "noop"] {
        await_file(local.join(file), "2\n");
    }
    await_event(&cluster, "web", "TaskTemplated", "succeeded");
    put(&cluster, "open \"sesame\" #1", "signal=2 script=sesame noop=2");
    await_event(&cluster, "web", "TaskTemplated", "the last rendering is kept");

    // Only what changed meanwhile is acted on.
    cluster.kill(AGENT);
    put(&cluster, "open \"sesame\" #1", "signal=3 script=2 noop=2");
    cluster.start(AGENT);
    await_file(local.join("hups"), "2\n3\n");
    assert_eq!(fs::read_to_string(local.join("starts")).unwrap(), starts);
    put(&cluster, "sesame 2", "signal=3 script=2 noop=4");
    starts += "sesame 2\n";
    await_file(local.join("starts"), &starts);
    await_file(local.join("noop"), "4\n");
    assert_eq!(["ran", "once"].map(|file| fs::read_to_string(local.join(file)).unwrap()), ["2\n", "1\n"]);
    let running = cluster.await_allocs("web", "running", 1).remove(0);
    let (alloc, node) = (running["ID"].as_str().unwrap().to_owned(), running["NodeID"].as_str().unwrap());
    assert_eq!([node.parse().unwrap(), NodeId::MAX].map(|node| is_told(&cluster, node, &running["ID"])), [true, false]);
    assert!(cluster.nomad(&["alloc", "status", &alloc]).ok().contains("a template changed"));
    assert_ne!(cluster.drayman(&["alloc", "fs", &alloc, "main/private/templates.json"]).code, Some(0));
    assert!(!json!(cluster.events()).to_string().contains("sesame"));

    cluster.kill("gateway");
    fs::write(local.join("crash"), "").unwrap();
    starts += "sesame 2\n";
    await_file(local.join("starts"), &starts);
    cluster.start("gateway");
    cluster.await_health("gateway", "active");
    put(&cluster, "last", "signal=3 script=2 noop=4");
    await_file(local.join("starts"), &(starts + "last\n"));
}

#[test]
fn a_template_follows_the_catalogue() {
    let cluster = cluster(1);
    let data = r#"[[ range nomadService "db" ]][[ .Address ]]:[[ .Port ]] [[ end ]][[ range service "v1.db" ]][[ .Node ]] [[ end -]]
        [[ range nomadServices ]][[ .Name ]] [[ end ]]{{ [[ env "node.unique.name" ]] [[ env "NOMAD_JOB_NAME" ]] }}"#;
    let settings = "change_mode = \"noop\"\nleft_delimiter = \"[[\"\nright_delimiter = \"]]\"\nperms = \"640\"";
    cluster.submit(&shell_job("proxy", "service", IDLE, "", &template("${NOMAD_TASK_DIR}/a/b", data, settings)));
    let (file, tail) = (task_dir(&cluster, "proxy").join("local/a/b"), "{{ agent-1 proxy }}\n");
    await_file(file.clone(), tail);
    assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o640);

    let group = "network {\nport \"db\" {}\n}\nservice {\nname = \"db\"\nport = \"db\"\ntags = [\"v1\"]\n}";
    cluster.submit(&shell_job("db", "service", IDLE, group, ""));
    let port = wait_for("the service", || cluster.api().list("/v1/service/db").pop())["Port"].clone();
    await_file(file.clone(), &format!("127.0.0.1:{port} agent-1 db {tail}"));
    cluster.drayman(&["job", "stop", "--detach", "db"]).ok();
    await_file(file, tail);

    // A poststop task does not hold a stopped allocation for ever.
    let last = format!(
        "task \"last\" {{\ndriver = \"raw_exec\"\nlifecycle {{ hook = \"poststop\" }}\nkill_timeout = \"10ms\"\n\
         config {{ command = \"/bin/true\" }}\n{}}}",
        template("local/a", r#"{{ nomadVar "nomad/jobs/gone" }}"#, "")
    );
    cluster.submit(&shell_job("gone", "service", IDLE, &last, ""));
    cluster.await_allocs("gone", "running", 1);
    cluster.drayman(&["job", "stop", "--detach", "gone"]).ok();
    await_event(&cluster, "gone", "TaskStartFailed", "and its allocation is to stop");
    cluster.await_allocs("gone", "failed", 1);

    // Just after a restore, the catalogue is the backup's, and nothing is rendered from it.
    cluster.drayman(&["log", "export", "backup"]).ok();
    cluster.drayman(&["log", "restore", "backup", "--replace"]).ok();
    let restored = wait_for("the restore", || cluster.events_of_type("LogRestored").pop());
    cluster.submit(&shell_job("late", "batch", "true", "", &template("local/a", "{{ nomadServices }}", "")));
    let is_late = |event: &Value| event["job"] == "late";
    let started = wait_for("its start", || cluster.events_of_type("TaskStarted").into_iter().find(is_late));
    assert!(crate::drain::millis_between(&restored, &started) >= 4999, "{restored} {started}");
}

#[test]
fn a_template_reaches_only_what_is_its_tasks() {
    let cluster = cluster(1);
    cluster.drayman(&["var", "put", "nomad/jobs/other", "a=sesame"]).ok();
    fs::create_dir(cluster.path("outside")).unwrap();
    let outside = cluster.write("outside/kept", "{{ 1 }}").with_file_name("");
    let link = format!(
        "task \"link\" {{\ndriver = \"raw_exec\"\nlifecycle {{ hook = \"prestart\" }}\n\
         config {{\ncommand = \"/bin/ln\"\nargs = [\"-s\", {outside:?}, \"${{NOMAD_ALLOC_DIR}}/link\"]\n}}\n}}"
    );
    let source = |path: &str| format!("template {{\ndestination = \"local/a\"\nsource = {path:?}\n}}");
    let cases = [
        ("nosy", template("local/a", r#"{{ nomadVar "nomad/jobs/other" }}"#, ""), "may not read the variable"),
        ("climbs", template("${NOMAD_TASK_DIR}/../../../a", "a", ""), "is outside the task's directory"),
        ("writes", template("../alloc/link/a", "a", ""), "is a link"),
        ("reads", source("../alloc/link/kept"), "cannot read its source"),
        ("host", source(outside.join("kept").to_str().unwrap()), "cannot read its source"),
        ("garbled", template("local/a", "no sign", "env = true"), "line 1 of what it renders"),
    ];
    for (job, task, _) in &cases {
        cluster.submit(&shell_job(job, "batch", "true", &format!("{NO_RETRY}\n{link}"), task));
    }
    for (job, _, phrase) in cases {
        await_event(&cluster, job, "TaskStartFailed", phrase);
        cluster.await_allocs(job, "failed", 1);
    }
    assert_eq!(fs::read_dir(outside).unwrap().count(), 1);

    for (data, phrase) in [(r#"{{ key "a" }}"#, "Consul's key-value store"), (r#"{{ secret "a" }}"#, "needs Vault")] {
        cluster.write("lacks.hcl", shell_job("lacks", "batch", "true", "", &template("local/a", data, "")));
        for output in [cluster.nomad(&["job", "run", "lacks.hcl"]), cluster.drayman(&["job", "validate", "lacks.hcl"])]
        {
            let said = (output.stdout + &output.stderr).replace('\n', " ");
            assert!(output.code != Some(0) && said.contains(phrase) && said.contains("nomadVar"), "{said}");
        }
    }
}

#[test]
fn an_isolated_task_runs_a_rendered_script_with_a_source_from_its_prestart_task() {
    if !needs_root() {
        return;
    }
    let cluster = cluster(1);
    let prestart = r#"task "first" {
      driver = "exec"
      lifecycle { hook = "prestart" }
      config {
        command = "/bin/sh"
        args    = ["-c", "echo 'DIR={{ env `NOMAD_SECRETS_DIR` }}{{ file `/alloc/part` }}' > /alloc/in; echo /a > /alloc/part"]
      }
    }"#;
    let script =
        template("local/run", "#!/bin/sh\necho $DIR > /local/out", &format!("perms = \"700\"\nuid = {NOBODY}"));
    let env =
        "template {\nsource = \"${NOMAD_ALLOC_DIR}/in\"\ndestination = \"${NOMAD_SECRETS_DIR}/env\"\nenv = true\n}";
    let job = shell_job("script", "batch", "/local/run", &format!("{NO_RETRY}\n{prestart}"), &(script + env));
    cluster.submit(&job.replace("\"raw_exec\"", "\"exec\""));
    await_file(task_dir(&cluster, "script").join("local/out"), "/secrets/a\n");
}

#[test]
fn a_template_follows_the_nodes_of_its_pool_and_keeps_its_random_values() {
    let mut cluster = cluster(1);
    cluster.add_agent("agent-2", "datacenter = \"far\"");
    cluster.add_agent("agent-3", "datacenter = \"hidden\"\nclient { node_pool = \"other\" }");
    let nodes = r#"{{ datacenters }} {{ range nodes }}{{ .Node }}:{{ .Meta.rack }} {{ end }}{{ (node "agent-2").Node.Datacenter }}
{{ with node "agent-3" }}seen{{ end }}{{ range node.Services }}{{ .Service }}{{ end }}"#;
    let own = r#"{{ sockaddr `GetAllInterfaces | include "flags" "up|loopback" | attr "string"` }} {{ randAlpha 30 }} {{ len nodes }}"#;
    let noop = "change_mode = \"noop\"";
    let task = template("local/nodes", nodes, noop) + &template("local/own", own, noop) + "service { name = \"mine\" }";
    let here = "constraint {\nattribute = \"${node.unique.name}\"\nvalue = \"agent-1\"\n}";
    cluster.submit(&shell_job("map", "service", IDLE, here, &task));
    let local = task_dir(&cluster, "map").join("local");
    await_file(local.join("nodes"), "[dc1 far] agent-1: agent-2: far\nmine\n");
    let first = fs::read_to_string(local.join("own")).unwrap();
    assert!(first.starts_with("127.0.0.1/8 ") && first.len() == 45, "{first}");

    cluster.drayman(&["node", "meta", "apply", "agent-2", "rack=r7"]).ok();
    await_file(local.join("nodes"), "[dc1 far] agent-1: agent-2:r7 far\nmine\n");
    cluster.kill(AGENT);
    cluster.start(AGENT);
    cluster.drayman(&["node", "remove", "agent-2", "--reason", "retired"]).ok();
    await_file(local.join("own"), &first.replace(" 2\n", " 1\n"));
}

//! The job language through both command lines and the API.

use std::{fs, path::Path};

use drayman_harness::Sandbox;
use serde_json::{Value, json};

use crate::{
    DRAYMAN,
    cli::{assert_exits, assert_has, drayman, write_job},
    cluster,
};

const JOB: &str = r#"
variable "out" { type = string }
variable "names" { type = list(string) }
variables {
  word = "default"
  mark = "."
}
job "greet" {
  type = "batch"
  dynamic "task" {
    for_each = var.names
    labels   = [task.value]
    content {
      driver = "raw_exec"
      env { TEXT = "${title(var.word)} ${NOMAD_TASK_NAME}${var.mark}" }
      config {
        command = "/bin/sh"
        args    = ["-c", file("greet.sh"), "${var.out}/${task.value}.txt"]
      }
    }
  }
}
"#;

/// Without nulls and empty values.
fn bare(value: &Value) -> Value {
    let empty = [json!(null), json!(""), json!(0), json!(false), json!([]), json!({})];
    match value {
        Value::Object(all) => {
            all.iter().map(|(key, it)| (key, bare(it))).filter(|(_, it)| !empty.contains(it)).collect()
        }
        Value::Array(items) => items.iter().map(bare).collect(),
        other => other.clone(),
    }
}

#[test]
fn variables_reach_a_task_and_mean_the_same_to_both_command_lines() {
    let cluster = cluster(1);
    cluster.write("greet.hcl", JOB);
    cluster.write("greet.sh", "echo \"$TEXT\" > \"$0\"");
    cluster.write("prod.hcl", "\u{feff}word = \"hello\"\r\nnames = [\"nobody\"]");
    let out = format!("out={}", cluster.path("").display());
    let args = ["job", "run", "-var", &out, "-var-file=prod.hcl", "-var", "names=[\"ann\", \"bo\"]", "greet.hcl"];
    let run = |mut command: std::process::Command| {
        command.envs([("NOMAD_VAR_word", "overridden"), ("NOMAD_VAR_mark", "!")]);
        cluster.begin(command).wait().ok()
    };
    run(cluster.drayman_command(&args));
    cluster.await_allocs("greet", "complete", 2);
    assert_eq!(cluster.read("ann.txt") + &cluster.read("bo.txt"), "Hello ann!\nHello bo!\n");
    let stored = cluster.api().get("/v1/job/greet/submission?version=0");
    assert_eq!((&stored["VariableFlags"]["mark"], &stored["VariableFlags"]["word"]), (&json!("!"), &Value::Null));
    assert_has(stored["Variables"].as_str().unwrap(), &["word = \"hello\""]);

    assert_has(&run(cluster.drayman_command(&[&["job", "plan"], &args[2..]].concat())), &["greet"]);

    let output = [&args[..2], &["-output"], &args[2..]].concat();
    let [ours, stock] = [cluster.drayman_command(&output), cluster.nomad_command(&output)]
        .map(|command| bare(&serde_json::from_str(&run(command)).unwrap()));
    assert_eq!(ours, stock);

    assert_exits(&drayman(&cluster, "job run greet.hcl"), 1, &["greet.hcl:2", "the variable \"out\" has no value"]);
    let misspelt = "job validate -var out=/ -var names=[\"a\"] -var wrod=x";
    assert_exits(&drayman(&cluster, &format!("{misspelt} greet.hcl")), 1, &["did you mean \"word\""]);
    drayman(&cluster, &format!("{misspelt} -hcl2-strict=false greet.hcl")).ok();

    let parse = |source: &str| {
        let request = json!({"JobHCL": source, "Variables": "out = \"/x\"\nnames = [\"cy\"]", "Canonicalize": true});
        cluster.api().send("POST", "/v1/jobs/parse", &request.to_string())
    };
    let refused = parse(&JOB.replace("greet.sh", &cluster.path("greet.sh").to_string_lossy()));
    assert!(refused.status == 400 && refused.body.contains("file functions are refused"), "{}", refused.body);
    let job = parse(&JOB.replace("file(", "upper(").replace("raw_exec", "java")).json();
    let task = &job["TaskGroups"][0]["Tasks"][0];
    assert_eq!(task["Config"]["args"], json!(["-c", "GREET.SH", "/x/cy.txt"]));
    assert_eq!((&job["Priority"], &task["Resources"]["MemoryMB"]), (&json!(50), &json!(300)));
}

#[test]
fn a_folder_is_sorted_into_what_runs_and_what_needs_more() {
    let sandbox = Sandbox::new(DRAYMAN);
    fs::create_dir_all(sandbox.path("jobs/greet")).unwrap();
    write_job(&sandbox, "mesh", "batch", "true", "vault {}\nnetwork { mode = \"bridge\" }");
    write_job(&sandbox, "typo", "batch", "true", "cuont = 2");
    for name in ["mesh.hcl", "typo.hcl"] {
        fs::rename(sandbox.path(name), sandbox.path("jobs").join(name)).unwrap();
    }
    sandbox.write("jobs/greet/greet.nomad", JOB);
    sandbox.write("jobs/greet/greet.sh", "true");
    sandbox.write("jobs/greet/prod.hcl", "out = \"/\"\nnames = [\"a\"]\nother = 1");

    let survey = drayman(&sandbox, "job validate -var-file jobs/greet/prod.hcl jobs");
    assert_eq!(survey.code, Some(1));
    let expected = [
        "jobs/greet/greet.nomad runs as it is",
        "jobs/mesh.hcl needs `mode` = \"bridge\", `vault`",
        "jobs/typo.hcl 1 error, as in line 4: group",
        "`vault` 1 there is no Vault",
        "Ready to run: 1 of 3 job files",
    ];
    assert_has(&survey.stdout, &expected);
    let unset: Value = serde_json::from_str(&drayman(&sandbox, "job validate --json jobs/greet").stdout).unwrap();
    assert_eq!(unset[0]["needs"], json!(["a value for the variable \"names\"", "a value for the variable \"out\""]));
    drayman(&sandbox, "job validate -var-file jobs/greet/prod.hcl jobs/greet").ok();
}

#[test]
fn public_job_files_convert_as_the_stock_cli_converts_them() {
    let Ok(folder) = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/jobfiles")) else {
        return eprintln!("skipped: there is no ../shared/jobfiles beside the checkout");
    };
    let sandbox = Sandbox::new(DRAYMAN);
    let paths = folder.map(|entry| entry.unwrap().path().to_string_lossy().into_owned());
    let paths: Vec<_> = paths.filter(|path| path.ends_with(".hcl") || path.ends_with(".nomad")).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let args = ["job", "run", "-output", &path];
        let [ours, stock] = [sandbox.drayman_command(&args), sandbox.nomad_command(&args)].map(|it| sandbox.begin(it));
        let [ours, stock] = [ours, stock].map(|it| bare(&serde_json::from_str(&it.wait().ok()).unwrap()));
        assert_eq!(ours, stock, "{path}");
    }
}

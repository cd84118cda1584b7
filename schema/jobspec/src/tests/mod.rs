mod drivers;
mod features;
mod language;

use drayman_events::{Span, job::*};
use serde_json::{Value, json};

use crate::*;

const FULL_HCL: &[u8] = include_bytes!("../../fixtures/full.nomad.hcl");
const FULL_JSON: &[u8] = include_bytes!("../../fixtures/full.json");
const MOVING_HCL: &[u8] = include_bytes!("../../fixtures/moving.nomad.hcl");
const MOVING_JSON: &[u8] = include_bytes!("../../fixtures/moving.json");
/// A service job as a Nomad 1.11.3 server gives it back.
const STORED: &str = include_str!("../../fixtures/stored.json");

/// A valid job with more lines in the job, its group and its task.
fn file(job: &str, group: &str, task: &str) -> String {
    let task = format!("task \"t\" {{\ndriver = \"raw_exec\"\nconfig {{ command = \"x\" }}\n{task}\n}}");
    format!("job \"j\" {{\n{job}\ngroup \"g\" {{\n{group}\n{task}\n}}\n}}\n").replace("; ", "\n")
}

fn parse(name: &str, source: &[u8]) -> Result<Parsed, Diagnostics> {
    crate::parse(name, source, &Inputs::default())
}

fn valid(file: impl AsRef<[u8]>) -> Validated {
    load("f", file.as_ref()).unwrap_or_else(|errors| panic!("{errors}")).1
}

fn errors(file: &str) -> Vec<String> {
    load("f", file.as_bytes()).map(|_| Vec::new()).unwrap_or_else(|errors| errors.messages())
}

fn stored_with(pointer: &str, value: Value) -> Result<Validated, Diagnostics> {
    let mut job: Value = serde_json::from_str(STORED).unwrap();
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    job.pointer_mut(parent).unwrap()[key] = value;
    from_api(&job)
}

fn without_empty(value: &Value) -> Value {
    let empty = [json!(null), json!(""), json!(0), json!(false), json!([])];
    match value {
        Value::Object(members) => members
            .iter()
            .filter(|(_, value)| !empty.contains(value))
            .map(|(key, value)| (key, without_empty(value)))
            .collect(),
        Value::Array(items) => items.iter().map(without_empty).collect(),
        _ => value.clone(),
    }
}

#[test]
fn hcl_converts_as_the_stock_cli_converts_it() {
    assert_converts(FULL_HCL, FULL_JSON);
    assert_converts(MOVING_HCL, MOVING_JSON);
}

fn assert_converts(hcl: &[u8], json: &[u8]) {
    let stock: Value = serde_json::from_slice(json).unwrap();
    let parsed = parse("f", hcl).unwrap();
    assert_eq!(without_empty(&parsed.api), without_empty(&stock["Job"]));
    assert_eq!((parsed.format.name(), parse("f", json).unwrap().format.name()), ("hcl2", "json"));
    let validated = parsed.validate().unwrap();
    assert_eq!(validated.warnings, [""; 0]);
    for same in
        [from_api(&stock["Job"]).unwrap(), from_api(&parsed.api).unwrap(), valid(json), valid(stock["Job"].to_string())]
    {
        assert_eq!(same, validated);
    }
}

#[test]
fn policies_are_inherited_key_by_key() {
    let job = valid(FULL_HCL).job;
    let web = job.group("web").unwrap();
    let (reschedule, restart) = (web.reschedule.unwrap(), web.tasks[0].restart);
    assert_eq!(
        (reschedule.attempts, reschedule.delay, reschedule.interval),
        (3, Span::from_secs(7), Span::from_secs(86_400))
    );
    assert_eq!((restart.attempts, restart.delay, restart.interval), (5, Span::from_secs(1), Span::from_secs(86_400)));
    assert_eq!(job.group("alone").unwrap().restart.attempts, 3);
}

#[test]
fn migrate_is_inherited_key_by_key_and_disconnect_has_its_defaults() {
    let job = valid(MOVING_HCL).job;
    let (waits, stops, seconds) = (job.group("waits").unwrap(), job.group("stops").unwrap(), Span::from_secs);
    let inherited = MigratePolicy { max_parallel: 3, min_healthy_time: seconds(2), ..MigratePolicy::default() };
    let own = MigratePolicy { health_check: HealthCheck::TaskStates, healthy_deadline: seconds(60), ..inherited };
    assert_eq!((stops.migrate, waits.migrate), (Some(inherited), Some(own)));

    let plain = DisconnectPolicy {
        lost_after: None,
        replace: true,
        stop_on_client_after: None,
        reconcile: Reconcile::BestScore,
    };
    let waiting = DisconnectPolicy {
        lost_after: Some(seconds(3600)),
        replace: false,
        reconcile: Reconcile::LongestRunning,
        ..plain
    };
    assert_eq!(stops.disconnect, Some(DisconnectPolicy { stop_on_client_after: Some(seconds(120)), ..plain }));
    assert_eq!(waits.disconnect, Some(waiting));
    assert_eq!(valid(file("", "disconnect { lost_after = \"0s\" }", "")).job.groups[0].disconnect, Some(plain));
}

#[test]
fn other_job_types_pass_with_the_default_migrate_object_and_no_other() {
    let mut job: Value = serde_json::from_str(STORED).unwrap();
    job["Type"] = json!("batch");
    assert_eq!(from_api(&job).unwrap().job.groups[0].migrate, None);
    job["TaskGroups"][0]["Migrate"]["MaxParallel"] = json!(2);
    let expected = ["group \"g\", migrate: only a service migrates, not a batch job"];
    assert_eq!(from_api(&job).unwrap_err().messages(), expected);
}

#[test]
fn defaults_are_those_of_a_nomad_server() {
    let ours =
        valid(file("", "network {; port \"a\" {}; port \"b\" { static = 80 }; }", "").replace("\"j\"", "\"service\""));
    assert_eq!(ours, valid(STORED));
    let (shown, stored) = (to_api(&ours.job), serde_json::from_str::<Value>(STORED).unwrap());
    for pointer in ["", "/TaskGroups/0", "/TaskGroups/0/Tasks/0", "/TaskGroups/0/Tasks/0/Resources"] {
        for key in shown.pointer(pointer).unwrap().as_object().unwrap().keys() {
            assert!(stored.pointer(pointer).unwrap().get(key).is_some(), "{key}");
        }
    }
}

#[test]
fn a_job_survives_the_round_trip_through_the_api() {
    let kinds = JobKind::ALL
        .iter()
        .map(|kind| file(&format!("type = {:?}", kind.name()), "", "logs { disabled = true }").into_bytes());
    for file in kinds.chain([FULL_HCL.to_vec(), MOVING_HCL.to_vec()]) {
        let validated = valid(file);
        assert_eq!(from_api(&to_api(&validated.job)).unwrap(), validated);
    }
}

#[test]
fn json_keys_may_be_in_any_case() {
    let json = r#"{"job": {"id": "j", "taskgroups": [{"NAME": "g", "tasks": [
        {"name": "t", "driver": "raw_exec", "config": {"command": "x"}, "killTimeout": "5s"}]}]}}"#;
    assert_eq!(valid(json), valid(file("", "", "")));
    assert_eq!(
        errors(&json.replace("\"driver\"", "\"drivr\"")),
        ["f:2:23: group \"g\", task \"t\": unknown key \"drivr\"; did you mean \"Driver\"?"]
    );
}

#[test]
fn all_kinds_of_error_come_at_once_without_echoes() {
    let text =
        file("priorty = 1", "count = -1; network { mode = \"cni/a\" }", "kill_timeout = \"5\"; env { A = var.a }")
            .replace("command", "comand");
    let expected = [
        "f:2:1: unknown key \"priorty\"; did you mean \"priority\"?",
        "f:4:9: group \"g\": `count` must be from 0 to 100000, not -1",
        "f:5:11: group \"g\", network: `mode` = \"cni/a\" is not supported in this version",
        "f:8:10: group \"g\", task \"t\", raw_exec config: unknown key \"comand\"; did you mean \"command\"?",
        "f:9:16: group \"g\", task \"t\": `kill_timeout` must be a duration",
        "f:10:11: there is no variable \"a\"",
    ];
    let found = errors(&text);
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(|(found, start)| found.starts_with(start)),
        "{found:#?}"
    );
    let later = parse("f", file("", "count = -1", "").as_bytes()).unwrap().validate().unwrap_err();
    assert!(later.to_string().contains("4 | count = -1"), "{later}");
}

#[test]
fn each_broken_rule_gives_one_error_that_names_it() {
    let job = |line: &str| file(line, "", "");
    let group = |line: &str| file("", line, "");
    let task = |line: &str| file("", "", line);
    let swap = |from: &str, to: &str| job("").replace(from, to);
    let constraint = |lines: &str| job(&format!("constraint {{; attribute = \"${{attr.a}}\"; {lines}; }}"));
    let cases = [
        (String::new(), "holds no job"),
        (job("").repeat(2), "`job` is given twice"),
        ("job \"j\" {}".to_owned(), "`group` is missing"),
        ("[]".to_owned(), "must be an object"),
        (swap("job", "jbo"), "did you mean \"job\""),
        (swap("group \"g\"", "group"), "group \"name\" { ... }"),
        (swap("task", "taks"), "did you mean \"task\""),
        (swap("\"j\"", "\"a/b\""), "a slash"),
        (swap("\"j\"", "\"a b\""), "a space"),
        (swap("\"t\"", "\"..\""), "`..`"),
        (swap("\"t\"", "\"a\\u001b\""), "control character"),
        (swap("\"t\"", "\"alloc\""), "directory"),
        (swap("\"t\"", &format!("{:?}", "t".repeat(129))), "the limit is 128"),
        (swap("raw_exec", "java"), "driver \"java\" is not supported"),
        (swap("raw_exec", "rawexec"), "did you mean \"raw_exec\""),
        (swap("{ command = \"x\" }", "{}"), "`command` is missing"),
        (swap("{ command = \"x\" }", "{\ncommand = \"x\"\nargs = \"y\"\n}"), "`args` must be a list"),
        (swap("{ command = \"x\" }", "{\ncommand = \"x\"\nwork_dir = \"y\"\n}"), "absolute"),
        (swap("\"x\"", "\"\\u0000\""), "NUL"),
        (swap("\"x\"", &format!("{:?}", "x".repeat(MAX_JOB_BYTES / 2))), "the limit is 786432"),
        (job("type = \"bach\""), "did you mean \"batch\""),
        (job("priority = 101"), "from 1 to 100"),
        (job("namespace = \"a.b\""), "`namespace` must be at most 128 letters"),
        (job("datacenters = [\"\"]"), "empty name"),
        (job("node_pool = \"a b\""), "`node_pool`"),
        (job("reschedule { attempts = 2 }"), "`unlimited` is true"),
        (job("type = \"system\"; reschedule { attempts = 2 }"), "cannot be rescheduled"),
        (file("type = \"sysbatch\"", "count = 2", ""), "must be 0 or 1"),
        (group("count = 1.5"), "whole number"),
        (group("task \"t\" {; driver = \"raw_exec\"; config { command = \"x\" }; }"), "another task has this name"),
        (group("restart {}; restart {}"), "`restart` is given twice"),
        (group("restart { interval = \"20s\" }"), "too short for 2 attempts"),
        (group("restart {; attempts = 0; mode = \"delay\"; }"), "at least 1"),
        (group("reschedule { delay = \"0s\" }"), "longer than zero"),
        (group("reschedule { max_delay = \"1s\" }"), "shorter than the first delay"),
        (group("reschedule {; attempts = 1; unlimited = false; }"), "`interval` of 0s is too short"),
        (job("type = \"batch\"; migrate { max_parallel = 2 }"), "only a service migrates, not a batch job"),
        (file("type = \"system\"", "migrate {}", ""), "only a service migrates"),
        (group("migrate { max_parallel = -1 }"), "`max_parallel` must be from 0"),
        (group("migrate { health_check = \"task_state\" }"), "did you mean \"task_states\""),
        (group("migrate { healthy_deadline = \"9s\" }"), "shorter than the `min_healthy_time` of 10s"),
        (group("migrate {; healthy_deadline = \"9s\"; min_healthy_time = \"1\"; }"), "must be a duration"),
        (file("migrate { min_healthy_time = \"6m\" }", "migrate {}", ""), "f:2:1: migrate: `healthy_deadline` of 5m"),
        (group("disconnect {; lost_after = \"1h\"; stop_on_client_after = \"1h\"; }"), "cannot be combined"),
        (file("type = \"system\"", "disconnect { stop_on_client_after = \"1h\" }", ""), "not a system job"),
        (group("disconnect { lost_after = \"-1h\" }"), "must be a duration"),
        (group("disconnect { reconcile = \"keep_orignal\" }"), "did you mean \"keep_original\""),
        (group("max_client_disconnect = \"1h\"; stop_after_client_disconnect = \"1h\""), "cannot be combined"),
        (group("ephemeral_disk { size = 50 }"), "logs may take 100 MB"),
        (group("network { mode = \"bridge\" }"), "`mode` = \"bridge\" is not supported"),
        (
            group("network {; port \"a\" { static = 1 }; port \"b\" { static = 1 }; }"),
            "already taken by the port \"a\"",
        ),
        (group("network {; port \"a\" {}; port \"a\" {}; }"), "already used"),
        (group("network {; port \"a\" { static = 65536 }; }"), "to 65535"),
        (task("resources { memory = 5 }"), "`memory` must be from 10"),
        (task("resources { memory_max = 299 }"), "`memory_max` of 299 is below the `memory` of 300"),
        (task("kill_signal = \"SIGTREM\""), "did you mean \"SIGTERM\""),
        (task("env = { \"A=B\" = 1 }"), "not a valid key"),
        (task("constraint { distinct_hosts = true }"), "not in a task"),
        (constraint("operator = \"regex\"; value = \"a\""), "did you mean \"regexp\""),
        (constraint("regexp = \"(\""), "not a regular expression"),
        (constraint("semver = \"~> 1\""), "semver constraint"),
        (constraint("operator = \"distinct_property\"; value = 0"), "from 1 up"),
        (constraint("operator = \"is_set\"; value = 1"), "no meaning"),
        (constraint("regexp = \"a\"; value = \"b\""), "set already"),
        (constraint(""), "`value` is missing"),
        (constraint("value = \"${node.datacentre}\""), "did you mean \"node.datacenter\""),
        (constraint("value = \"${atr.kernel.name}\""), "did you mean \"attr.kernel.name\""),
    ];
    assert_one_error_each(&cases);
}

fn assert_one_error_each(cases: &[(String, &str)]) {
    let wrong = cases.iter().map(|(text, cause)| (errors(text), cause));
    let wrong: Vec<_> =
        wrong.filter(|(found, cause)| !matches!(&found[..], [only] if only.contains(**cause))).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn operators_have_their_aliases_and_distinct_hosts_can_be_off() {
    let aliases = [("==", Operator::Equal), ("not", Operator::NotEqual), ("set_contains_all", Operator::SetContains)];
    for (alias, operator) in aliases {
        let block = format!("constraint {{; attribute = \"${{meta.a}}\"; operator = {alias:?}; value = 1; }}");
        assert_eq!(valid(file(&block, "", "")).job.constraints[0].operator, operator);
    }
    assert_eq!(valid(file("constraint { distinct_hosts = false }", "", "")).job.constraints, []);
}

#[test]
fn what_is_accepted_but_doubtful_gets_a_warning() {
    let text =
        file("constraint {; attribute = \"attr.a\"; value = 1; }", "network { mbits = 10 }", "kill_timeout = 30");
    let warnings = valid(text).warnings;
    let causes = ["plain text", "`mbits` has no effect: it is obsolete", "counts nanoseconds"];
    assert!(
        warnings.len() == 3 && warnings.iter().zip(causes).all(|(found, cause)| found.contains(cause)),
        "{warnings:#?}"
    );
}

#[test]
fn what_a_job_runs_without_gets_a_warning() {
    let cases = [
        ("/TaskGroups/0/Tasks/0/Identity/Env", json!(true), "`identity` (Identity) has no effect"),
        ("/TaskGroups/0/Tasks/0/Resources/DiskMB", json!(300), "`disk` (DiskMB) has no effect"),
        ("/TaskGroups/0/Public", json!(false), "unknown key \"Public\" asks for nothing"),
    ];
    for (pointer, value, cause) in cases {
        let warnings = format!("{:?}", stored_with(pointer, value).unwrap().warnings).replace('\\', "");
        assert!(warnings.contains(cause), "{warnings}");
    }
}

#[test]
fn the_api_refuses_by_name_whatever_asks_for_a_missing_feature() {
    let cases = [
        ("/Stop", json!(true), "`Stop` = true"),
        ("/TaskGroups/0/Volumes", json!({"v": {"Type": "csi", "Source": "s"}}), "group \"g\", volume \"v\": `type`"),
        ("/TaskGroups/0/Cuont", json!(1), "group \"g\": unknown key \"Cuont\"; did you mean \"Count\"?"),
    ];
    for (pointer, value, start) in cases {
        let found = stored_with(pointer, value).unwrap_err().messages();
        assert!(matches!(&found[..], [only] if only.starts_with(start)), "{found:#?}");
    }
}

#[test]
fn no_value_in_any_field_panics_or_breaks_the_round_trip() {
    fn pointers(value: &Value, at: String, found: &mut Vec<String>) {
        for (key, member) in value.as_object().into_iter().flatten() {
            found.push(format!("{at}/{key}"));
            let (inner, step) = member.get(0).map_or((member, ""), |first| (first, "/0"));
            pointers(inner, format!("{at}/{key}{step}"), found);
        }
    }
    let mut all = Vec::new();
    pointers(&serde_json::from_str(STORED).unwrap(), String::new(), &mut all);
    let odd = json!([null, true, -1, 0, 1.5, i64::MAX, u64::MAX, "", "é", [], [null], [{}], [[]], {}, {"": null}]);
    for (pointer, value) in
        all.iter().flat_map(|pointer| odd.as_array().unwrap().iter().map(move |value| (pointer, value)))
    {
        match stored_with(pointer, value.clone()) {
            Ok(Validated { job, .. }) => assert_eq!(from_api(&to_api(&job)).unwrap().job, job, "{pointer} = {value}"),
            Err(errors) => assert!(!errors.is_empty(), "{pointer} = {value}"),
        }
    }
}

#[test]
fn public_job_files_load_or_are_refused_by_name() {
    let Ok(folder) = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/jobfiles")) else {
        return eprintln!("skipped: there is no ../shared/jobfiles beside the checkout");
    };
    let paths = folder.map(|entry| entry.unwrap().path());
    let paths: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|ending| ending == "hcl" || ending == "nomad")).collect();
    assert!(!paths.is_empty());
    let mut wrong = Vec::new();
    for path in paths {
        let found = errors(&std::fs::read_to_string(&path).unwrap());
        let refusals = ["is not supported", "this version has only", "needs Consul's key-value store"];
        let refuses = |message: &String| refusals.iter().any(|words| message.contains(words));
        // Fragments, and counts beyond their bounds, which Nomad refuses too.
        let refuses = |message: &String| {
            refuses(message) || message.contains("`driver` is missing") || message.contains("within its `scaling`")
        };
        if found.iter().any(|message| message.contains("unknown")) || !(found.is_empty() || found.iter().any(refuses)) {
            wrong.push((path, found));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_misspelt_reference_is_an_error_where_the_task_could_not_start() {
    let with_command = |command: &str, task| file("", "", task).replace("\"x\"", &format!("\"{command}\""));
    let found = errors(&with_command("${node.datacentre}", ""));
    assert!(found.len() == 1 && found[0].contains("did you mean \"node.datacenter\""), "{found:?}");
    assert_eq!(valid(with_command("${node.x} ${node.pool}", "env = { \"node.x\" = 1 }")).warnings, [""; 0]);
    let meta = "meta { a = \"${node.clas}\" }";
    let warnings = valid(file(meta, meta, "env { a = \"${node.clas}\" }")).warnings;
    assert!(warnings.len() == 3 && warnings.iter().all(|found| found.contains("\"node.class\"")), "{warnings:?}");
}

#[test]
fn a_reference_to_no_port_gets_a_warning() {
    let warnings =
        |env: &str| valid(file("", "network {; port \"my-http\" {}; }", &format!("env {{; {env}; }}"))).warnings;
    let found = warnings("a = \"${NOMAD_HOST_ADDR_my_htp}\"");
    assert!(found.len() == 1 && found[0].contains("did you mean \"my-http\""), "{found:?}");
    let fine =
        "a = \"${NOMAD_PORT_my_http} ${NOMAD_IP_my-http} ${NOMAD_PORT_b} $${NOMAD_PORT_c:-1}\"; NOMAD_PORT_b = 1";
    assert_eq!(warnings(fine), [""; 0]);
}

#[test]
fn a_reference_that_nothing_fills_in_is_refused() {
    for line in ["datacenters = [dc1]", "node_pool = dc1", "type = dc1"] {
        let found = errors(&file(line, "", ""));
        assert!(found.len() == 1 && found[0].contains("needs quotes, as in \"dc1\""), "{found:?}");
    }
}

#[test]
fn an_operator_on_a_run_time_reference_gives_nomads_result_and_a_warning() {
    let env = "env {; a = node.datacenter == \"dc1\" ? 1 : 2; b = 1 < 2 ? node.class : 0; }";
    let Validated { job, warnings } = valid(file("", "", env));
    assert_eq!(job.groups[0].tasks[0].env["a"], "2");
    assert!(warnings.len() == 1 && warnings[0].contains("\"node.datacenter\" is known only at run"), "{warnings:?}");
}

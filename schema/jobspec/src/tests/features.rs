use super::*;

macro_rules! fixture {
    ($name:literal) => {
        (
            include_bytes!(concat!("../../fixtures/", $name, ".nomad.hcl")),
            include_bytes!(concat!("../../fixtures/", $name, ".json")),
        )
    };
}

const RUNS: (&[u8], &[u8]) = fixture!("runs");
const LAUNCHED: (&[u8], &[u8]) = fixture!("launched");
const OLD: (&[u8], &[u8]) = fixture!("old");
const LACKING: (&[u8], &[u8]) = fixture!("lacking");

#[test]
fn every_block_converts_as_the_stock_cli_converts_it_and_survives_the_round_trip() {
    for (hcl, json) in [RUNS, LAUNCHED, OLD, LACKING] {
        let stock: Value = serde_json::from_slice(json).unwrap();
        assert_eq!(without_empty(&parse("f", hcl).unwrap().api), without_empty(&stock["Job"]));
    }
    for (hcl, json) in [RUNS, LAUNCHED, OLD] {
        let job = valid(hcl).job;
        assert_eq!(valid(json).job, job);
        assert_eq!(from_api(&to_api(&job)).unwrap().job, job);
    }
}

#[test]
fn their_defaults_are_those_of_a_nomad_server() {
    let mut stored: Value = serde_json::from_str(include_str!("../../fixtures/runs.stored.json")).unwrap();
    // That server adds constraints on its own clients' attributes. Only this one means something here.
    let kept = stored["TaskGroups"][0]["Constraints"].as_array_mut().unwrap().pop().unwrap();
    assert_eq!(kept["LTarget"], "${attr.nomad.version}");
    // And it writes every number in a policy as a fraction.
    stored["TaskGroups"][0]["Scaling"]["Policy"]["check"][0]["load"][0]["strategy"][0]["target-value"][0]["target"] =
        json!(70);
    assert_eq!(from_api(&stored).unwrap().job, valid(RUNS.0).job);
}

#[test]
fn what_drayman_lacks_is_refused_by_name_with_an_alternative() {
    let expected = [
        ("`multiregion`", "each cluster"),
        ("`vault`", "nomadVar"),
        ("`secret`", "nomadVar"),
        ("`connect`", "nomadService"),
        ("\"bridge\"", "publish a container's ports"),
        ("`cni`", "share their node's network"),
        ("\"csi\"", "of the type \"host\""),
        ("`csi_plugin`", "of the type \"host\""),
        ("\"java\"", "the driver \"exec\""),
        ("`device`", "`constraint`"),
    ];
    for file in [LACKING.0, LACKING.1] {
        let found = errors(str::from_utf8(file).unwrap());
        for (name, advice) in expected {
            let tells = |message: &String| [name, "is not supported", advice].iter().all(|part| message.contains(part));
            assert!(found.iter().any(tells), "{name}: {found:#?}");
        }
    }
}

#[test]
fn older_forms_mean_what_they_meant_and_say_what_to_write() {
    let Validated { job, warnings } = valid(OLD.0);
    let group = &job.groups[0];
    assert_eq!(
        group.ports,
        [Port { label: "t_db".into(), fixed: None, to: Some(6379), owner: Some("t".into()), ..Port::default() }]
    );
    assert!(matches!(&group.tasks[0].driver, Driver::Docker(options) if options.ports == ["t_db"]));
    assert_eq!(group.tasks[0].services[0].port, Some(PortChoice::Label("t_db".into())));
    assert_eq!(group.disconnect.unwrap().lost_after, Some(Span::from_secs(3600)));
    let causes = ["write `disconnect { lost_after", "built-in catalogue"];
    assert!(warnings.len() == 2 && warnings.iter().zip(causes).all(|(it, cause)| it.contains(cause)), "{warnings:#?}");
}

#[test]
fn a_max_parallel_of_zero_turns_deployments_off() {
    assert_eq!(valid(file("", "", "")).job.groups[0].update, Some(UpdatePolicy::default()));
    let job = valid(file("update { max_parallel = 0 }", "", "")).job;
    assert_eq!((job.groups[0].update, from_api(&to_api(&job)).unwrap().job), (None, job));
}

#[test]
fn each_mistake_gives_one_error_that_names_it() {
    let job = |line: &str| file(line, "", "");
    let batch = |line: &str| job(&format!("type = \"batch\"; {line}"));
    let group = |line: &str| file("", &format!("network {{; port \"http\" {{}}; }}; {line}"), "");
    let task = |line: &str| file("", "", line);
    let check = |lines: &str| group(&format!("service {{; provider = \"nomad\"; check {{; {lines}; }}; }}"));
    let timed = |lines: &str| check(&format!("interval = \"1s\"; timeout = \"1s\"; {lines}"));
    let template = |lines: &str| task(&format!("template {{; destination = \"local/a\"; {lines}; }}"));
    let cases = [
        (batch("update {}"), "a batch job has no rolling updates"),
        (job("update { auto_promote = true }"), "needs a `canary`"),
        (job("update { healthy_deadline = \"10s\" }"), "longer than the `min_healthy_time`"),
        (job("update { progress_deadline = \"1m\" }"), "longer than the `healthy_deadline`"),
        (group("count = 4; scaling {; min = 1; max = 3; }"), "within its `scaling`, from 1 to 3"),
        (group("scaling {}"), "`max` is missing"),
        (job("periodic { cron = \"@daily\" }"), "needs a job of the type \"batch\""),
        (batch("periodic { cron = \"* * *\" }"), "needs 5 to 7 fields"),
        (batch("periodic { crons = [\"@daily\", \"61 * * * *\"] }"), "is not a cron expression"),
        (batch("periodic {; cron = \"@daily\"; time_zone = \"Berlin\"; }"), "is not a time zone"),
        (batch("periodic {}"), "`crons` is missing"),
        (batch("parameterized {; meta_required = [\"a\"]; meta_optional = [\"a\"]; }"), "also required"),
        (job("affinity {; attribute = \"${meta.a}\"; value = 1; weight = 0; }"), "must not be 0"),
        (job("type = \"system\"; spread { attribute = \"${meta.a}\" }"), "no meaning in a system job"),
        (
            job("spread {; attribute = \"${meta.a}\"; target \"a\" { percent = 60 }; target \"b\" { percent = 50 }; }"),
            "110",
        ),
        (group("service {; provider = \"nomad\"; port = \"htp\"; }"), "did you mean \"http\""),
        (group("service {; provider = \"nomad\"; name = \"a b\"; }"), "no space"),
        (check("type = \"tcp\"; port = \"http\"; timeout = \"1s\""), "`interval` is missing"),
        (timed("type = \"tcp\""), "`port` is missing"),
        (timed("type = \"http\"; port = \"http\""), "`path` is missing"),
        (timed("type = \"script\"; command = \"x\""), "needs a task to run in"),
        (timed("type = \"script\"; command = \"x\"; task = \"tt\""), "not a valid `task`"),
        (template(""), "or `source` is missing"),
        (template("data = \"a\"; perms = \"rw\""), "octal"),
        (template("data = \"a\"; change_mode = \"signal\""), "`change_signal` is missing"),
        (template("source = \"../../../etc/passwd\""), "leads out of"),
        (task("artifact {; source = \"https://a.example/b\"; destination = \"local/../../..\"; }"), "leads out of"),
        (task("volume_mount {; volume = \"v\"; destination = \"/v\"; }").replace("raw_", ""), "not a valid `volume`"),
        (group("volume \"v\" { source = \"a\" }; volume \"v\" { source = \"b\" }"), "another volume has this name"),
        (group("network {; port \"a\" { ignore_collision = true }; }"), "needs a `static` port"),
        (task("lifecycle { hook = \"prestrat\" }"), "did you mean \"prestart\""),
        (task("resources {; cores = 1; cpu = 1; }"), "cannot be combined"),
    ];
    assert_one_error_each(&cases);
}

#[test]
fn a_number_is_kept_from_others_once_whatever_its_networks_and_not_at_all_if_it_may_collide() {
    let port = |label, key| format!("port {label:?} {{; static = 53; {key}; }}");
    let ports = [
        port("a", "host_network = \"vpn\""),
        port("b", "host_network = \"default\""),
        port("c", "host_network = \"${meta.inner}\""),
        port("d", "ignore_collision = true").replace("53", "80"),
    ];
    let job = valid(file("", &format!("network {{; {}; }}", ports.join("; ")), "")).job;
    let group = &job.groups[0];
    let numbered = group.numbered_ports(&[]).map(|(port, number)| (port.host_network.as_deref(), number));
    assert_eq!(numbered.collect::<Vec<_>>(), [(Some("vpn"), 53), (None, 53), (Some("${meta.inner}"), 53), (None, 80)]);
    assert_eq!(group.exclusive_ports().map(|port| &port.label).collect::<Vec<_>>(), ["a"]);
    assert_eq!(from_api(&to_api(&job)).unwrap().job, job);
}

#[test]
fn what_nomad_takes_is_taken_and_survives_the_round_trip() {
    let (job, group, task) = (|it: &str| file(it, "", ""), |it: &str| file("", it, ""), |it: &str| file("", "", it));
    let service = |lines: &str| group(&format!("service {{; provider = \"nomad\"; port = 1; {lines}; }}"));
    let check = |lines: &str| service(&format!("check {{; interval = \"1s\"; timeout = \"1s\"; {lines}; }}"));
    let ports = |labels: &[&str]| {
        group(&format!("network {{; {}}}", labels.iter().map(|it| format!("port {it:?} {{}}; ")).collect::<String>()))
    };
    let grpc = "grpc_service = \"a\"; grpc_use_tls = true; tls_server_name = \"b\"; tls_skip_verify = true";
    for (text, warning) in [
        (job("region = \"eu\""), ""),
        (job("").replace("\"g\"", "\"a/../b\"").replace("\"t\"", "\"a..b\""), ""),
        (job("type = \"batch\"; periodic { cron = \"0 22-2 * * FRI-MON\" }"), ""),
        (job("type = \"batch\"; periodic { enabled = false }"), ""),
        (job("type = \"batch\"; periodic {; cron = \"@daily\"; time_zone = \"Local\"; }"), "the gateway has"),
        (job("type = \"sysbatch\"; spread { attribute = \"${meta.a}\" }"), "no meaning in a sysbatch job"),
        (job("ui {; link { label = \"a\" }; }"), "the link is left out"),
        (ports(&["53/udp", "a b", "é=", "a", "A"]), ""),
        (ports(&["a-b", "a_b"]), "gives the same variables as \"a-b\""),
        (group("consul { namespace = \"a\" }"), "`consul` has no effect"),
        (group("volume \"v\" {; source = \"a\"; sticky = true; }"), ""),
        (service("cluster = \"a\""), "only Consul reads it"),
        (service("task = \"gone\""), "has no task \"gone\""),
        (check(&format!("type = \"grpc\"; {grpc}")), ""),
        (check(&format!("type = \"tcp\"; {grpc}")), "`grpc_use_tls` have no effect"),
        (task("lifecycle { hook = \"prestart\" }"), "every task has a `lifecycle`"),
        (task("restart {; attempts = 0; interval = \"0s\"; }"), "longer than zero"),
        (task("scaling \"cpu\" { max = 1 }"), "autoscaler"),
        (task("resources {; numa { affinity = \"none\" }; }"), ""),
        (task("resources {; network { mode = \"bridge\" }; }"), "only a group's counts"),
    ] {
        let Validated { job, warnings } = valid(&text);
        let is_told =
            if warning.is_empty() { warnings.is_empty() } else { warnings.len() == 1 && warnings[0].contains(warning) };
        assert!(is_told, "{text}: {warnings:?}");
        assert_eq!(from_api(&to_api(&job)).unwrap().job, job, "{text}");
    }
}

#[test]
fn rarer_forms_that_nomad_runs_are_taken() {
    let service = |port: &str| {
        let check =
            "check {; type = \"http\"; protocol = \"HTTPS\"; path = \"/\"; interval = \"1s\"; timeout = \"1s\"; }";
        let group = format!(
            "network {{; port \"a\" {{ to = 80 }}; port \"b\" {{}}; }}; service {{; port = {port:?}; {check}; }}"
        );
        valid(file("", &group, "")).job.groups.remove(0).services.remove(0)
    };
    assert_eq!(service("${NOMAD_HOST_PORT_a}"), service("a"));
    assert_eq!(service("${NOMAD_PORT_a}"), service("80"));
    assert_eq!(service("${NOMAD_PORT_b}"), service("b"));
    assert!(matches!(&service("a").checks[0].probe, Probe::Http(probe) if probe.https));
    assert_eq!(valid(file("", "consul { namespace = \"default\" }", "consul {}")), valid(file("", "", "")));
    let doubtful = file("", "network { hostname = \"h\" }", "restart {; attempts = 0; mode = \"delay\"; }");
    let warnings = valid(doubtful).warnings;
    let causes = ["`hostname` has no effect", "never gives up"];
    assert!(warnings.len() == 2 && warnings.iter().zip(causes).all(|(it, cause)| it.contains(cause)), "{warnings:#?}");
}

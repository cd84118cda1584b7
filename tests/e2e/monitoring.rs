//! The shipped dashboards and alerts, against a real Prometheus that discovers and scrapes a real cluster.

mod dashboards;
mod prometheus;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use drayman_harness::{Cluster, Sandbox, Signal, needs_root, shell_job, tool, wait_until};

use self::prometheus::Prometheus;

/// Its data directory is a filesystem of 100 MiB.
const SMALL: &str = "agent-small";
const SMALL_CONFIG: &str = r#"
    datacenter = "small"
    client {
      meta { rack = "r1" }
      eviction {
        interval            = "100ms"
        pressure_transition = "1s"
        hard                = { "nodefs.available" = "30Mi" }
      }
    }"#;
const LEAVING_CONFIG: &str = "leave_on_interrupt = true\nclient {\ndrain_on_shutdown { deadline = \"1m\" }\n}";
const TINY: &str =
    "resources {\ncpu = 10\nmemory = 20\nmemory_max = 500\n}\nlogs {\nmax_files = 1\nmax_file_size = 1\n}";

fn ops(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../ops").join(path).canonicalize().unwrap()
}

fn submit(cluster: &Cluster, id: &str, kind: &str, datacenter: &str, script: &str) {
    let job = shell_job(id, kind, script, "ephemeral_disk { size = 10 }", TINY);
    cluster.submit(&job.replacen("  type =", &format!("  datacenters = [{datacenter:?}]\n  type ="), 1));
}

fn run(cluster: &Cluster, command: &str) {
    cluster.drayman(&command.split(' ').collect::<Vec<_>>()).ok();
}

#[track_caller]
fn await_events(cluster: &Cluster, kind: &str, count: usize) {
    wait_until(&format!("{count} of {kind}"), || cluster.events_of_type(kind).len() >= count);
}

#[test]
fn the_alert_rules_pass_their_tests_and_each_has_one() {
    let (sandbox, tests) = (Sandbox::new(crate::DRAYMAN), ops("prometheus/alerts.test.yml"));
    let promtool = tool("DRAYMAN_TEST_PROMTOOL", "promtool");
    let mut testing = sandbox.command(promtool, &["test", "rules", tests.to_str().unwrap()]);
    let tested = testing.output().unwrap();
    assert!(tested.status.success(), "{}", String::from_utf8_lossy(&[tested.stdout, tested.stderr].concat()));

    let [rules, tests, manual] = [ops("prometheus/alerts.yml"), tests, ops("../docs/monitoring.md")]
        .map(|path| fs::read_to_string(path).unwrap());
    for alert in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(tests.contains(&format!("alertname: {alert}\n        exp_alerts:")), "no test makes {alert} fire");
        assert!(manual.contains(&format!("`{}`", alert.trim_start_matches("Drayman"))), "{alert} is not documented");
    }
}

#[test]
fn every_panel_shows_an_incident_and_a_graceful_shutdown_raises_no_alert() {
    if !needs_root() {
        return;
    }
    let mut cluster = Cluster::new(crate::DRAYMAN, "").with_agents(0);
    let prometheus = Prometheus::start(&cluster);
    let standbys = ["recorder-2", "scheduler-2", "heartbeater-2", "gc-2"];
    standbys.iter().for_each(|name| cluster.start(name));
    cluster.add_agent("agent-leaving", LEAVING_CONFIG);
    submit(&cluster, "web", "service", "dc1", "exec sleep 600");
    cluster.await_allocs("web", "running", 1);
    cluster.add_agent("agent-doomed", "");
    cluster.tmpfs(SMALL, 100, 3000);
    cluster.add_agent(SMALL, SMALL_CONFIG);
    standbys.iter().for_each(|name| cluster.await_health(name, "standby"));
    prometheus.await_value("sum(up)", 13);
    prometheus.await_value("sum(drayman_evictor_up)", 3);
    prometheus.await_value("count(ALERTS) or vector(0)", 0);

    let calm = prometheus.now();
    assert_eq!(cluster.end_with("agent-leaving", Signal::INT).code, Some(0));
    cluster.await_allocs("web", "running", 1);
    wait_until("the node to drop off the list", || !prometheus.targets("node").contains(&"agent-leaving".into()));
    prometheus.await_value("sum(drayman_nodes{state=\"left\"})", 1);
    prometheus.await_evaluation();
    assert_eq!(prometheus.alerts_since(calm), BTreeSet::new());

    cause_an_incident(&mut cluster);
    figures_match_the_log(&cluster, &prometheus);
    let expected = ["ProcessLost", "NodeDown", "AllocationsLost", "AllocationsEvicted", "WorkWaiting"];
    for alert in expected {
        wait_until(alert, || prometheus.alerts_since(calm).contains(&format!("Drayman{alert}")));
    }
    wait_until("the dead to drop off the list", || {
        prometheus.targets("node") == [SMALL] && prometheus.targets("service").len() == 10
    });
    every_query_has_an_answer(&prometheus);
}

fn cause_an_incident(cluster: &mut Cluster) {
    cluster.kill("gc-2");
    cluster.kill("agent-doomed");
    // Its successor has read all that came before, and must count none of it.
    cluster.kill("scheduler");
    cluster.start("scheduler");

    run(cluster, "node meta apply agent-small --unset rack role=core spare=1");
    run(cluster, "node meta apply agent-small --unset spare");
    assert_eq!(cluster.drayman(&["node", "meta", "apply", SMALL, "9bad=1"]).code, Some(1));

    let write = |mebibytes| format!("head -c {mebibytes}M /dev/zero > $NOMAD_TASK_DIR/file");
    submit(cluster, "litter", "batch", "small", &write(40));
    cluster.await_allocs("litter", "complete", 1);
    submit(cluster, "growing", "service", "small", &format!("{}; exec sleep 600", write(35)));
    await_events(cluster, "NodePressureEnded", 1);
    assert_eq!(cluster.events_of_type("AllocEvicted").len(), 0);
    run(cluster, "job stop --detach growing");
    cluster.await_allocs("growing", "complete", 1);
    // It may fill the disk before the last one's files have gone.
    let script = format!("mkdir {:?} && until {}; do sleep 0.1; done; exec sleep 600", cluster.path("once"), write(72));
    submit(cluster, "greedy", "service", "small", &script);
    await_events(cluster, "AllocEvicted", 1);
    wait_until("the victim to end", || cluster.events_of_type("AllocEnded").iter().any(|it| it["job"] == "greedy"));
    run(cluster, "job stop --detach greedy");

    await_events(cluster, "AllocLost", 1);
    run(cluster, "node drain --enable --yes agent-small");
    run(cluster, "node eligibility --enable agent-small");
    run(cluster, "log compact");
}

/// Standbys run beside the holders, so a sum that is right has counted nothing twice.
fn figures_match_the_log(cluster: &Cluster, prometheus: &Prometheus) {
    let logged = |kind| cluster.events_of_type(kind).len();
    let cycles = cluster.events_of_type("NodeReclaimed");
    let eviction = cluster.events_of_type("AllocEvicted")[0]["index"].as_u64();
    let sufficed = cycles.iter().filter(|it| it["after"].get("enough").is_some() && it["index"].as_u64() < eviction);
    let avoided = sufficed.filter(|it| it["cleanups"].as_array().unwrap().iter().any(|it| it["count"] != 0)).count();
    assert!(avoided > 0, "{cycles:#?}");
    let figures = [
        ("drayman_nodes{state=\"down\"}", 1),
        ("drayman_nodes{state=\"ready\"}", 1),
        ("drayman_node_meta_dynamic_keys", 2),
        ("drayman_node_meta_null_keys", 1),
        ("drayman_drains_started_total", logged("NodeDrainStarted")),
        ("drayman_drains_ended_total{outcome=\"completed\"}", 2),
        ("drayman_allocations_placed_total", logged("AllocPlaced")),
        ("drayman_allocations_ended_total{outcome=\"lost\"}", logged("AllocLost")),
        ("drayman_allocations_ended_total{outcome=\"evicted\"}", logged("AllocEvicted")),
        ("drayman_allocations_ended_total{outcome=\"drained\"}", 1),
        ("drayman_allocations_ended_total{outcome=\"succeeded\"}", 1),
        ("drayman_evictor_evictions_total", logged("AllocEvicted")),
        ("drayman_evictor_evictions_avoided_total", avoided),
        // The lost one's replacement.
        ("drayman_allocations_waiting", 1),
        ("drayman_scheduler_waiting_jobs", 1),
        ("drayman_recorder_refusals_total{kind=\"invalid\"}", 1),
        ("drayman_compactions_total", 1),
        ("drayman_log_replicas_healthy", 2),
        ("drayman_recorder_events_total - drayman_log_index", 0),
    ];
    figures.into_iter().for_each(|(series, expected)| prometheus.await_value(&format!("sum({series})"), expected));
    prometheus.await_value("scalar(max(drayman_log_index)) - min(drayman_projection_index)", 0);
}

fn every_query_has_an_answer(prometheus: &Prometheus) {
    let queries = dashboards::queries();
    let is_blank = |query: &&String| prometheus.query(query).iter().all(|(_, value)| value.is_nan());
    assert_eq!(queries.iter().filter(is_blank).collect::<Vec<_>>(), [""; 0], "of {} queries", queries.len());

    // An alert that is not raised gives nothing, so each name in it has to.
    for rule in prometheus.rules() {
        assert_eq!(rule["health"], "ok", "{rule}");
        let expression = rule["query"].as_str().unwrap();
        prometheus.query(expression);
        let words = expression.split(|letter: char| !letter.is_ascii_alphanumeric() && !"_:".contains(letter));
        // That one exists only where backups are scheduled.
        for name in words.filter(|word| word.contains("drayman_") && *word != "drayman_backups_total") {
            assert!(!prometheus.query(name).is_empty(), "{} names {name}, which nothing serves", rule["name"]);
        }
    }
}

mod protection;

use drayman_events::{PortRange, Resources, Span};

use crate::*;

fn read(texts: &[&str]) -> Result<Loaded, Diagnostics> {
    load(&texts.iter().zip('a'..).map(|(text, name)| (name.to_string(), text.as_bytes().to_vec())).collect::<Vec<_>>())
}

const FULL: &str = r#"
name = "web-1"
region = "europe"
datacenter = "eu"
data_dir = "/var/lib/drayman"
leave_on_interrupt = true
leave_on_terminate = true
client {
  enabled = true
  node_class = "big"
  node_pool = "edge"
  meta { "a.b" = "c", rack = 7 }
  cpu_total_compute = 8000
  memory_total_mb = 4096
  disk_total_mb = 9000
  min_dynamic_port = 40000
  max_dynamic_port = 41000
  network_interface = "lo"
  max_kill_timeout = "1m"
  ping_interval = "5s"
  drain_on_shutdown { deadline = "2m", force = true, ignore_system_jobs = true }
  health_check { command = "sh", args = ["-c", "a\nb", ""], interval = "3s", timeout = "4s", failures = 5 }
  reserved {
    cpu = 1
    memory = 2
    disk = 3
    reserved_ports = "22, 80-90"
  }
}
server {
  heartbeat_grace = "1s"
  min_heartbeat_ttl = "2s"
  heartbeat_brake { percent = 70, min_nodes = 9, hold = "6s" }
  discovery { command = "list", args = ["all"], interval = "7s", timeout = "8s", drain_deadline = "9s" }
  history {
    retention = "16s"
    compaction_interval = "17s"
    backup { directory = "/backups", interval = "18s", keep = 19 }
  }
  job_gc_interval = "11s"
  job_gc_threshold = "12s"
  eval_gc_threshold = "13s"
  batch_eval_gc_threshold = "14s"
  node_gc_threshold = "15s"
}
plugin "raw_exec" { config { enabled = true } }
"#;

#[test]
fn every_setting_is_read() {
    let seconds = Span::from_secs;
    let client = Client {
        host_volumes: Default::default(),
        host_networks: Default::default(),
        artifacts: Default::default(),
        users: Default::default(),
        pids_limit: None,
        env_denylist: Vec::new(),
        eviction: Default::default(),
        gc: Config::default().client.gc,
        meta: [("a.b", "c"), ("rack", "7")].map(|(key, value)| (key.into(), value.into())).into(),
        node_class: "big".into(),
        node_pool: "edge".into(),
        cpu_total_compute: Some(8000),
        memory_total_mb: Some(4096),
        disk_total_mb: Some(9000),
        reserved: Resources { cpu_mhz: 1, memory_mb: 2, disk_mb: 3 },
        reserved_ports: vec![PortRange { first: 22, last: 22 }, PortRange { first: 80, last: 90 }],
        dynamic_ports: PortRange { first: 40_000, last: 41_000 },
        network_interface: Some("lo".into()),
        max_kill_timeout: Some(seconds(60)),
        ping_interval: seconds(5),
        drain_on_shutdown: Some(DrainOnShutdown { deadline: seconds(120), force: true, ignore_system_jobs: true }),
        health_check: Some(HealthCheck {
            command: "sh".into(),
            args: vec!["-c".into(), "a\nb".into(), String::new()],
            interval: seconds(3),
            timeout: seconds(4),
            failures: 5,
        }),
    };
    let server = Server {
        history: History {
            retention: seconds(16),
            compaction_interval: seconds(17),
            backup: Some(Backup { directory: "/backups".into(), interval: seconds(18), keep: 19 }),
        },
        min_heartbeat_ttl: seconds(2),
        heartbeat_grace: seconds(1),
        heartbeat_brake: HeartbeatBrake { percent: 70, min_nodes: 9, hold: seconds(6) },
        discovery: Some(Discovery {
            source: DiscoverySource::Command { command: "list".into(), args: vec!["all".into()] },
            interval: seconds(7),
            timeout: seconds(8),
            drain_deadline: seconds(9),
        }),
        gc: Gc {
            interval: seconds(11),
            job_threshold: seconds(12),
            eval_threshold: seconds(13),
            batch_eval_threshold: seconds(14),
            node_threshold: seconds(15),
            deployment_threshold: seconds(3600),
            token_threshold: seconds(3600),
        },
    };
    let config = Config {
        exec_allow_caps: Config::default().exec_allow_caps,
        docker: Default::default(),
        tls: None,
        name: Some("web-1".into()),
        region: "europe".into(),
        exec_allow_host_modes: false,
        datacenter: "eu".into(),
        data_dir: Some("/var/lib/drayman".into()),
        leave_on_interrupt: true,
        leave_on_terminate: true,
        client,
        exec_enabled: true,
        raw_exec: RawExecPlugin { enabled: Some(true) },
        server,
        acl: Config::default().acl,
    };
    assert_eq!(read(&[FULL]), Ok(Loaded { config, warnings: Diagnostics::default() }));
    assert_eq!(read(&["", "{}"]).unwrap().config, Config::default());
}

#[test]
fn later_files_override_key_by_key() {
    let later = r#"{"name": "web-2", "client": [{"meta": {"rack": "8", "os": "x"}, "reserved": {"cpu": 9}}],
        "plugin": [{"raw_exec": [{"config": [{"enabled": false}]}]}]}"#;
    let mut expected = read(&[FULL]).unwrap().config;
    (expected.name, expected.client.reserved.cpu_mhz, expected.raw_exec.enabled) =
        (Some("web-2".into()), 9, Some(false));
    expected.client.meta.extend([("rack".into(), "8".into()), ("os".into(), "x".into())]);
    assert_eq!(read(&[FULL, later]).unwrap().config, expected);
    assert!(read(&["client { min_dynamic_port = 40000 }", "client { max_dynamic_port = 41000 }"]).is_ok());
}

#[test]
fn a_backup_needs_only_its_directory() {
    let backup = |keys| read(&[&format!("server {{ history {{ backup {{ {keys} }} }} }}")]);
    let expected = Backup { directory: "b".into(), interval: Span::from_secs(24 * 3600), keep: 7 };
    assert_eq!(backup("directory = \"b\"").unwrap().config.server.history.backup, Some(expected));
    assert!(backup("keep = 3").unwrap_err().to_string().contains("`server.history.backup` needs `directory`"));
}

#[test]
fn optional_blocks_have_defaults_and_an_empty_one_counts() {
    let seconds = Span::from_secs;
    let client = read(&["client { drain_on_shutdown {}\nhealth_check { command = \"x\" } }"]).unwrap().config.client;
    let drain = DrainOnShutdown { deadline: seconds(3600), force: false, ignore_system_jobs: false };
    assert_eq!(client.drain_on_shutdown, Some(drain));
    let check = client.health_check.unwrap();
    assert_eq!((check.interval, check.timeout, check.failures), (seconds(10), seconds(5), 3));
    assert_eq!(
        read(&[r#"{"client": {"drain_on_shutdown": {}}}"#]).unwrap().config.client.drain_on_shutdown,
        Some(drain)
    );
}

#[test]
fn each_discovery_source_is_read_and_a_later_file_replaces_it() {
    let etcd = DiscoverySource::Etcd { endpoints: vec!["http://a:1".into()], prefix: "/n/".into() };
    let cases = [
        (r#"nodes = ["a", "b"]"#, DiscoverySource::Static(vec!["a".into(), "b".into()]), 5),
        (r#"file = "/nodes""#, DiscoverySource::File("/nodes".into()), 1),
        (r#"etcd { endpoints = ["http://a:1"], prefix = "/n/" }"#, etcd, 5),
    ];
    for (keys, source, interval) in cases {
        let [interval, timeout, drain_deadline] = [interval, 10, 3600].map(Span::from_secs);
        let earlier = r#"server { discovery { command = "x", args = ["y"] } }"#;
        let server = read(&[earlier, &format!("server {{ discovery {{ {keys} }} }}")]).unwrap().config.server;
        assert_eq!(server.discovery, Some(Discovery { source, interval, timeout, drain_deadline }));
    }
}

#[test]
fn each_mistake_in_a_block_gives_one_error_with_its_line() {
    let cases = [
        ("client", "drain_on_shutdown { deadline = 5 }", "must be a duration"),
        ("client", "drain_on_shutdown = true", "must be a block"),
        ("client", "health_check {}", "needs `command`"),
        ("client", r#"health_check { comand = "x" }"#, "did you mean \"command\""),
        ("client", r#"health_check { command = "" }"#, "not empty"),
        ("client", r#"health_check { command = "x", args = "y" }"#, "must be a list"),
        ("client", r#"health_check { command = "x", failures = 0 }"#, "from 1 to"),
        ("server", "heartbeat_brake { percent = 101 }", "from 1 to 100"),
        ("server", "discovery {}", "needs one of"),
        ("server", "discovery { nodes = [] }", "one or more"),
        ("server", r#"discovery { nodes = ["a"], file = "b" }"#, "both `nodes` and `file`"),
        ("server", r#"discovery { file = "b", args = [] }"#, "belongs to `command`"),
        ("server", r#"discovery { etcd { prefix = "p" } }"#, "needs `endpoints`"),
        ("server", r#"discovery { etcd { endpoints = ["http://a:1"] } }"#, "needs `prefix`"),
        ("server", r#"discovery { etcd { endpoints = ["https://a:1"], prefix = "p" } }"#, "lacks TLS"),
        ("server", r#"job_gc_interval = "0s""#, "longer than zero"),
        ("server", r#"node_gc_threshold = "1d""#, "must be a duration"),
    ];
    assert_one_error_each(&cases);
}

fn assert_one_error_each(cases: &[(&str, &str, &str)]) {
    for (block, line, cause) in cases {
        let found = read(&["", &format!("{block} {{\n{line}\n}}")]).unwrap_err().messages();
        assert!(matches!(&found[..], [only] if only.starts_with("b:2:") && only.contains(cause)), "{found:#?}");
    }
}

#[test]
fn the_old_option_enables_raw_exec() {
    let config = read(&[r#"client { options = { "driver.raw_exec.enable" = "1" } }"#]).unwrap().config;
    assert_eq!(config.raw_exec.enabled, Some(true));
}

#[test]
fn host_volumes_download_limits_and_denied_users_are_read() {
    let first = r#"client {
        host_volume "a[0]" { path = "/a" }
        host_volume "b" { path = "/b" }
        artifact { http_max_size = "1.5 MiB", decompression_size_limit = "2GB", git_timeout = "0" }
    }
    plugin "exec" { config { denied_host_uids = "0, 10-15" } }"#;
    let client = read(&[first, r#"client { host_volume "b" { read_only = true } }"#]).unwrap().config.client;
    let volumes: Vec<_> = client.host_volumes.iter().map(|(name, it)| (&**name, &*it.path, it.read_only)).collect();
    assert_eq!(volumes, [("a[0]", "/a", false), ("b", "/b", true)]);
    assert_eq!((client.artifacts.http_max_bytes, client.artifacts.max_unpacked_bytes), (3 << 19, 2_000_000_000));
    assert_eq!(client.users.denied_to_exec.uids, [0..=0, 10..=15]);
    for (body, words) in [("", "needs `path`"), ("path = \"a\"", "an absolute path")] {
        let found = read(&[&format!("client {{ host_volume \"A\" {{ {body} }} }}")]).unwrap_err().messages();
        assert!(found.len() == 1 && found[0].contains(words), "{found:?}");
    }
}

#[test]
fn a_key_without_effect_gets_one_warning() {
    let file = "consul { address = \"x\", ssl = true }\nconsul {}\nacl { enabled = false }\n\
        client { gc_volumes_on_node_gc = true }\nplugin \"docker\" { config { logging {}, logging {} } }\nplugin \"rawexec\" {}";
    let expected = [
        "a:1:1: `consul` has no meaning here and is ignored",
        "a:4:10: `client.gc_volumes_on_node_gc` has no effect in this version",
        "a:5:28: `plugin.docker.config.logging` has no meaning here and is ignored",
        "a:6:8: `plugin.rawexec` has no meaning here and is ignored; did you mean \"raw_exec\"?",
    ];
    assert_eq!(read(&[file]).unwrap().warnings.messages(), expected);
}

#[test]
fn the_errors_of_all_files_come_at_once() {
    let first = "client {\n node_clas = \"x\"\n memory_total_mb = \"1G\"\n reserved { reserved_ports = \"9-1\" }\n node_pool = \"all\"\n}";
    let files = [first, "acl { enabled = true }\ntls { rpc = true }", "name = ", "client { min_dynamic_port = 40000 }"];
    let expected = [
        "a:2:2: unknown key \"node_clas\" in `client`; did you mean \"node_class\"?",
        "a:3:20: `client.memory_total_mb` must be a whole number",
        "a:4:30: `client.reserved.reserved_ports` must be ports",
        "a:5:14: `client.node_pool` must be one pool",
        "b:2:7: `tls.rpc` would protect nothing here; processes talk over NATS, which `--credentials`",
        "c:1:7: expected a value",
        "d:1:29: `min_dynamic_port` (40000) is above `max_dynamic_port` (32000)",
    ];
    let found = read(&files).unwrap_err().messages();
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(|(found, start)| found.starts_with(start)),
        "{found:#?}"
    );
}

#[test]
fn the_configuration_of_a_real_nomad_loads() {
    for name in ["nomad-client.hcl", "nomad-server.hcl"] {
        let Ok(text) = std::fs::read_to_string(format!("{}/../../../shared/peer/{name}", env!("CARGO_MANIFEST_DIR")))
        else {
            return eprintln!("skipped: there is no ../shared/peer beside the checkout");
        };
        let loaded = read(&[&text]).unwrap_or_else(|errors| panic!("{errors}"));
        assert!(loaded.warnings.to_string().contains("`bind_addr` has no meaning"));
    }
}

//! Eviction, clean-up, TLS and the drivers' settings.

use drayman_events::{
    PressureSignal::*,
    evictor::{Policy, Quantity},
};

use super::*;

fn policy(files: &[&str]) -> Policy {
    let files: Vec<_> = files.iter().map(|keys| format!("client {{ eviction {{ {keys} }} }}")).collect();
    read(&files.iter().map(String::as_str).collect::<Vec<_>>()).unwrap().config.client.eviction
}

#[test]
fn eviction_reads_alike_as_maps_as_blocks_and_in_json() {
    let maps = r#"hard = { "nodefs.available" = "10%" }, soft = { "memory.available" = "500Mi" }
        soft_grace = { "memory.available" = "30s" }, minimum_reclaim = { "nodefs.available" = "1Ki" }
        interval = "2s", pressure_transition = "3s", max_grace = "4s", enforce_ephemeral_disk = true"#;
    let json = r#"{"client": {"eviction": [{"hard": [{"nodefs.available": "10%"}], "soft": {"memory.available": "500Mi"},
        "soft_grace": {"memory.available": "30s"}, "minimum_reclaim": {"nodefs.available": 1024},
        "interval": "2s", "pressure_transition": "3s", "max_grace": "4s", "enforce_ephemeral_disk": true}]}}"#;
    let mut hard = Policy::default().hard;
    hard.insert(NodefsBytes, Quantity::percent(10, u64::MAX));
    let expected = Policy {
        hard,
        soft: [(Memory, (Quantity::Amount(500 << 20), Span::from_secs(30)))].into(),
        minimum_reclaim: [(NodefsBytes, Quantity::Amount(1024))].into(),
        interval: Span::from_secs(2),
        pressure_transition: Span::from_secs(3),
        max_grace: Span::from_secs(4),
        enforce_ephemeral_disk: true,
    };
    assert_eq!(policy(&[maps]), expected);
    assert_eq!(policy(&[&maps.replace("= {", "{")]), expected);
    assert_eq!(read(&[json]).unwrap().config.client.eviction, expected);
}

#[test]
fn quantities_are_those_of_kubelet() {
    let cases = [
        (r#""100Mi""#, Some(100 << 20)),
        (r#""1.5Gi""#, Some(3 << 29)),
        (r#""500M""#, Some(500_000_000)),
        (r#""2k""#, Some(2000)),
        (r#""1E""#, Some(10_u64.pow(18))),
        (r#""1e3""#, Some(1000)),
        (r#""25E-1""#, Some(3)),
        ("1e3", Some(1000)),
        ("77", Some(77)),
        (r#""7.5%""#, Some(75_000_000_000)),
        (r#"".01%""#, Some(100_000_000)),
        ("0", None),
        (r#""0Mi""#, None),
        (r#""0%""#, None),
        (r#""100%""#, None),
    ];
    for (written, of_a_terabyte) in cases {
        let hard = policy(&[&format!("hard {{ nodefs.available = {written} }}")]).hard;
        assert_eq!(hard.get(&NodefsBytes).map(|it| it.of(10_u64.pow(12))), of_a_terabyte, "{written}");
    }
    for bad in ["", "Mi", "10MB", "10mi", "500m", "1 Gi", "-1", "1,5Gi", "16Ei", "1e99", "0.1", "101%", "-1%", "%"] {
        let found = read(&[&format!("client {{ eviction {{\nhard {{ pid.available = {bad:?} }} }} }}")]);
        let found = found.unwrap_err().messages();
        assert!(matches!(&found[..], [only] if only.starts_with("a:2:24: ") && only.contains("must be")), "{found:?}");
    }
}

#[test]
fn a_later_file_overrides_one_signal_and_may_bring_the_grace() {
    let first = "hard { pid.available = 1, memory.available = 2 }, soft { pid.available = 3, memory.available = 4 }";
    let second = r#"hard { pid.available = 5 }, soft { memory.available = 0 }, soft_grace { pid.available = "6s" }"#;
    let Policy { hard, soft, .. } = policy(&[first, second]);
    assert_eq!((hard[&Pids], hard[&Memory]), (Quantity::Amount(5), Quantity::Amount(2)));
    assert_eq!(hard[&NodefsBytes], Policy::default().hard[&NodefsBytes]);
    assert_eq!(soft, [(Pids, (Quantity::Amount(3), Span::from_secs(6)))].into());
}

#[test]
fn clean_up_and_docker_settings_are_read() {
    let loaded = read(&[r#"
        client {
          pids_limit = 9, gc_interval = "1s", gc_disk_usage_threshold = 2, gc_inode_usage_threshold = 3.0
          gc_max_allocs = 4, gc_parallel_destroys = 5
        }
        plugin "docker" { config {
          enabled = false, endpoint = "unix:///run/d.sock", allow_privileged = true, allow_caps = ["CAP_NET_RAW", "kill"]
          volumes { enabled = true }, auth { config = "/c.json" }, pids_limit = 6
          image_pull_timeout = "7s", pull_activity_timeout = "8s"
          gc { image = false, image_delay = "9s", container = false }
        } }"#]);
    let (Loaded { config, warnings }, seconds) = (loaded.unwrap(), Span::from_secs);
    let gc = ClientGc {
        interval: seconds(1),
        disk_usage_percent: 2,
        inode_usage_percent: 3,
        max_allocs: 4,
        parallel_destroys: 5,
    };
    let docker = DockerPlugin {
        allow_runtimes: DockerPlugin::default().allow_runtimes,
        enabled: false,
        endpoint: Some("/run/d.sock".into()),
        allow_privileged: true,
        allow_caps: vec!["net_raw".into(), "kill".into()],
        allow_volumes: true,
        auth_config: Some("/c.json".into()),
        pids_limit: Some(6),
        image_pull_timeout: seconds(7),
        pull_activity_timeout: seconds(8),
        remove_containers: false,
        remove_images: false,
        image_delay: seconds(9),
    };
    assert_eq!((config.client.pids_limit, config.client.gc, config.docker), (Some(9), gc, docker));
    assert_eq!(warnings, Diagnostics::default());
}

#[test]
fn a_list_of_drivers_turns_the_others_off() {
    let with = |option: &str| read(&[FULL, &format!("client {{ options {{ {option} }} }}")]).unwrap();
    let Loaded { config, warnings } = with(r#""driver.allowlist" = "exec, raw_exec""#);
    assert_eq!((config.docker.enabled, config.raw_exec.enabled, warnings.is_empty()), (false, Some(true), true));
    assert!(config.exec_enabled && !with(r#""driver.allowlist" = "docker""#).config.exec_enabled);
    let Loaded { config, warnings } = with(r#""driver.denylist" = "exec,raw_exec""#);
    assert_eq!((config.docker.enabled, config.raw_exec.enabled), (true, Some(false)));
    assert!(!config.exec_enabled && warnings.is_empty(), "{warnings}");
}

#[test]
fn a_list_of_variables_to_keep_from_tasks_is_honoured_or_refused() {
    let Loaded { config, warnings } = read(&[r#"client { options { "env.denylist" = "A, B" } }"#]).unwrap();
    assert_eq!((config.client.env_denylist, warnings.is_empty()), (vec!["A".to_owned(), "B".to_owned()], true));
    assert_one_error_each(&[("plugin \"raw_exec\" config", r#"denied_envvars = ["A*"]"#, "would be unsafe")]);
}

#[test]
fn tls_takes_its_files_and_says_which_it_lacks() {
    let files = r#"tls { ca_file = "a", cert_file = "c", key_file = "k" }"#;
    let with = |keys: &str| read(&[files, &format!("tls {{ {keys} }}")]).unwrap().config.tls;
    let plain = Tls { cert_file: "c".into(), key_file: "k".into(), client_ca_file: None, allow_tls12: true };
    assert_eq!((with(""), with("http = true")), (None, Some(plain.clone())));
    let strict = with(r#"http = true, verify_https_client = true, tls_min_version = "tls13""#);
    assert_eq!(strict, Some(Tls { client_ca_file: Some("a".into()), allow_tls12: false, ..plain }));
    for (keys, cause) in [
        (r#"http = true, cert_file = "c""#, "needs `key_file`"),
        (r#"http = true, cert_file = "", key_file = "k""#, "needs `cert_file`"),
        (r#"http = true, cert_file = "c", key_file = "k", verify_https_client = true"#, "needs `ca_file`"),
        ("verify_https_client = true", "needs `http = true`"),
        (r#"tls_min_version = "tls10""#, "must be \"tls12\" or"),
    ] {
        let found = read(&[&format!("tls {{ {keys} }}")]).unwrap_err().messages();
        assert!(matches!(&found[..], [only] if only.contains(cause)), "{found:?}");
    }
}

#[test]
fn each_mistake_gives_one_error_with_its_line() {
    let (eviction, docker) = ("client eviction", "plugin \"docker\" config");
    assert_one_error_each(&[
        (eviction, r#"hard { "nodefs.inodesfree" = "5%" }"#, "did you mean \"nodefs.inodesFree\""),
        (eviction, r#"hard = "memory.available<100Mi""#, "must be a block"),
        (eviction, "soft { pid.available = 1 }", "needs a grace period"),
        (eviction, r#"soft_grace { pid.available = "1s" }"#, "needs a threshold"),
        (eviction, "soft { pid.available = 1 }, soft_grace { pid.available = 30 }", "must be a duration"),
        (eviction, r#"soft { pid.availabel = 1 }, soft_grace { pid.available = "1s" }"#, "unknown signal"),
        (eviction, r#"soft { pid.available = "x" }, soft_grace { pid.available = "1s" }"#, "must be a quantity"),
        (eviction, r#"interval = "0s""#, "longer than zero"),
        ("client", "gc_disk_usage_threshold = 101", "from 1 to 100"),
        (docker, r#"endpoint = "tcp://127.0.0.1:2375""#, "must be a Unix socket"),
        (docker, r#"allow_caps = ["chwon"]"#, "did you mean \"chown\""),
        (docker, r#"tls { cert = "c.pem" }"#, "would be unsafe"),
        (docker, "disable_log_collection = true", "would be unsafe"),
        (docker, "allow_priviliged = true", "did you mean \"allow_privileged\""),
    ]);
}

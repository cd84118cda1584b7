use std::collections::BTreeMap;

use super::*;

const HCL: &[u8] = include_bytes!("../../fixtures/drivers.nomad.hcl");
const JSON: &[u8] = include_bytes!("../../fixtures/drivers.json");

fn with_config(driver: &str, lines: &str) -> String {
    let config = format!("{{\n{}\n}}", lines.replace("; ", "\n"));
    file("", "network {; port \"http\" {}; }", "").replace("raw_exec", driver).replace("{ command = \"x\" }", &config)
}

fn container(lines: &str) -> String {
    with_config("docker", &format!("image = \"a\"; {lines}"))
}

fn texts<const N: usize>(texts: [&str; N]) -> Vec<String> {
    texts.map(str::to_owned).into()
}

fn map<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

#[test]
fn every_option_is_read_as_the_stock_cli_sends_it_and_survives_the_round_trip() {
    assert_converts(HCL, JSON);
    let validated = valid(HCL);
    assert_eq!(from_api(&to_api(&validated.job)).unwrap(), validated);

    let text = |text: &str| Some(text.to_owned());
    let mount = |source, target: &str, readonly| Mount { source, target: target.to_owned(), readonly };
    let docker = Docker {
        image: "registry.example:5000/team/app:1.2".into(),
        force_pull: true,
        image_pull_timeout: Some(Span::from_secs(90)),
        auth: Some(RegistryAuth {
            username: "ci".into(),
            password: "open sesame".into(),
            server_address: text("registry.example:5000"),
        }),
        auth_soft_fail: true,
        entrypoint: texts(["/bin/sh", "-c"]),
        command: text("serve"),
        args: texts(["--port", "${NOMAD_PORT_http}"]),
        work_dir: text("/srv"),
        init: true,
        labels: map([("team", "web"), ("tier", "front")]),
        ports: texts(["http"]),
        network_mode: text("bridge"),
        hostname: text("app-${NOMAD_ALLOC_INDEX}"),
        extra_hosts: texts(["db:10.0.0.7", "six:fd00::1"]),
        dns_servers: texts(["10.0.0.2", "${attr.unique.network.ip-address}"]),
        dns_search_domains: texts(["example"]),
        dns_options: texts(["ndots:1"]),
        volumes: texts(["local/site:/site:ro,z"]),
        mounts: vec![
            mount(MountSource::Tmpfs { size: Some(4096), mode: Some(0o700) }, "/tmp", false),
            mount(MountSource::Bind { path: "local/conf".into(), propagation: text("rprivate") }, "/conf", true),
            mount(
                MountSource::Volume { name: text("data"), no_copy: true, labels: map([]), driver: None },
                "/data",
                false,
            ),
        ],
        readonly_rootfs: true,
        privileged: true,
        cap_add: texts(["NET_RAW"]),
        cap_drop: texts(["all"]),
        cpu_hard_limit: true,
        pids_limit: Some(64),
        shm_size: Some(1 << 20),
        ulimit: map([("nofile", "1024:4096")]),
        sysctl: map([("net.core.somaxconn", "1024")]),
        ..Docker::default()
    };
    let exec = Exec { command: "/bin/sleep".into(), args: texts(["60"]), work_dir: text("/local"), ..Exec::default() };
    let tasks = validated.job.groups[0].tasks.iter().map(|task| (task.driver.clone(), task.memory_max));
    let expected = [(Driver::Docker(docker.into()), MemoryMax::Mb(128)), (Driver::Exec(exec), MemoryMax::Unlimited)];
    assert_eq!(tasks.collect::<Vec<_>>(), expected);
}

#[test]
fn the_rarer_options_survive_the_round_trip() {
    let lines = r#"load = "a.tar"; runtime = "runc"; tty = true; interactive = true; group_add = ["audio"]
        logging {; driver = "syslog"; config { tag = "t" }; }; healthchecks { disable = true }
        network_mode = "n"; network_aliases = ["db"]; ipv4_address = "10.0.0.2"; ipv6_address = "fd00::2"
        security_opt = ["no-new-privileges"]; devices = [{ host_path = "/dev/fuse" }]
        ipc_mode = "host"; pid_mode = "host"; uts_mode = "host"; userns_mode = "host"; cgroupns = "host"
        volume_driver = "local"; storage_opt { size = "1G" }; memory_hard_limit = 400; cpuset_cpus = "0-1"
        cpu_cfs_period = 50000; oom_score_adj = 5; mac_address = "02:42:ac:11:00:02"; advertise_ipv6_address = true
        mount {; target = "/a"; volume_options {; labels { a = 1 }; driver_config {; options { o = 1 }; }; }; }"#;
    let exec = with_config("exec", r#"command = "x"; cap_add = ["kill"]; pid_mode = "host"; ipc_mode = "host""#);
    let raw_exec = with_config("raw_exec", r#"command = "x"; oom_score_adj = 1; denied_envvars = ["A*"]"#);
    for (file, options) in [(container(lines), 28), (exec, 4), (raw_exec, 3)] {
        let job = valid(file).job;
        assert_eq!(to_api(&job)["TaskGroups"][0]["Tasks"][0]["Config"].as_object().unwrap().len(), options);
        assert_eq!(from_api(&to_api(&job)).unwrap().job, job);
    }
}

#[test]
fn a_map_or_a_block_may_be_written_in_three_ways() {
    for key in ["labels", "sysctl", "auth"] {
        let [block, object, list] = ["{ username = 1 }", "= { username = 1 }", "= [{ username = 1 }]"]
            .map(|form| valid(container(&format!("{key} {form}"))));
        assert!(block == object && object == list && list != valid(container("")), "{key}");
    }
}

#[test]
fn each_mistake_in_an_option_gives_one_error_that_names_it() {
    let cases = [
        (with_config("docker", ""), "`image` is missing"),
        (with_config("docker", "image = \"redis 7\""), "the name of an image"),
        (with_config("dokcer", ""), "did you mean \"docker\""),
        (with_config("exec", ""), "`command` is missing"),
        (with_config("exec", "command = \"x\"; pid_mode = \"hots\""), "did you mean \"host\""),
        (with_config("raw_exec", "command = \"x\"; oom_score_adj = -1"), "must be from 0 to 1000"),
        (with_config("raw_exec", "command = \"x\"; cgroup_v2_override = \"a\""), "is not supported"),
        (container("mac_address = \"02:42\""), "six bytes"),
        (container("network_aliases = [\"db\"]"), "needs a `network_mode`"),
        (container("network_mode = \"n\"; ipv4_address = \"10.0\""), "not an IP address"),
        (container("memory_hard_limit = 20"), "below the task's `memory`"),
        (container("devices { container_path = \"/dev/a\" }"), "`host_path` is missing"),
        (file("", "", "user = \"a:b\""), "only for the driver \"docker\""),
        (file("", "", "artifact { source = \"smb://h/b\" }"), "\"smb\" is not supported"),
        (
            file("type = \"system\"", "volume \"v\" {; source = \"a\"; per_alloc = true; }", ""),
            "no meaning in a system",
        ),
        (container("port_map { http = 0 }"), "must be a port's number"),
        (container("ports = [\"htp\"]"), "did you mean \"http\""),
        (container("volumes = [\"/data\"]"), "must be SOURCE:TARGET"),
        (container("volumes = [\"a:b\"]"), "an absolute path"),
        (container("volumes = [\"a:/b:readonly\"]"), "invalid option \"readonly\""),
        (container("cap_add = [\"net_rwa\"]"), "did you mean \"net_raw\""),
        (container("dns_servers = [\"dns.example\"]"), "not an IP address"),
        (container("extra_hosts = [\"db\"]"), "NAME:ADDRESS"),
        (container("pids_limit = -1"), "must be from 0"),
        (container("ulimit { nofiles = 1 }"), "did you mean \"nofile\""),
        (container("ulimit { nofile = \"2:1\" }"), "above its hard limit"),
        (container("labels { a = 1 }; labels { a = 2 }"), "\"a\" in `labels` is given twice"),
        (container("labels = [\"a\"]"), "a set of keys and values"),
        (container("labels { a = \"${node.clas}\" }"), "did you mean \"node.class\""),
        (container("auth { username = 1 }; auth { username = 2 }"), "`auth` is given twice"),
        (container("auth { pasword = 1 }"), "did you mean \"password\""),
        (container("mount {}"), "`target` is missing"),
        (container("mount {; type = \"bind\"; target = \"/a\"; }"), "`source` is missing"),
        (container("mount {; type = \"tmpsf\"; target = \"/a\"; }"), "did you mean \"tmpfs\""),
        (container("mount {; target = \"/a\"; tmpfs_options { size = 1 }; }"), "does not belong"),
        (file("", "", "resources { memory_max = -2 }"), "-1 sets no limit"),
    ];
    assert_one_error_each(&cases);
}

#[test]
fn options_that_nomad_passes_over_get_a_warning() {
    let portless = |lines| container(lines).replace("port \"http\" {}", "");
    let cases = [
        (portless("ports = [\"http\"]"), "publishes nothing for \"http\""),
        (container("port_map { db = 1 }"), "publishes nothing for \"db\""),
        (container("isolation = \"hyperv\""), "it is for Windows"),
    ];
    for (file, cause) in cases {
        let Validated { job, warnings } = valid(file);
        assert!(matches!(&warnings[..], [only] if only.contains(cause)), "{warnings:?}");
        assert!(matches!(&job.groups[0].tasks[0].driver, Driver::Docker(options) if options.ports.is_empty()));
    }
    assert!(errors(&portless("port_map { db = 1 }"))[0].contains("names no port"));
    assert_eq!(valid(container("ports = [\"http\", \"http\"]")), valid(container("ports = [\"http\"]")));
    assert_eq!(valid(container("volumes = [\"a:/b:ro,cached\"]")).warnings, [""; 0]);
}

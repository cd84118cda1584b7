//! The real Compose file under a name and ports of its own, with stand-ins for the images of a registry.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use drayman_harness::{Api, Sandbox, docker::Docker, tool};
use serde_json::Value;

use crate::DRAYMAN;

/// One command may build an image, or start a dozen containers in turn.
const PATIENCE: Duration = Duration::from_secs(300);

pub fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// `DRAYMAN_TEST_COMPOSE`, or whichever form of the tool is installed.
pub fn compose_tool() -> Option<String> {
    let works = |tool: &String| {
        Command::new("sh").args(["-c", &format!("{tool} version")]).output().is_ok_and(|output| output.status.success())
    };
    let usual = || ["docker compose", "docker-compose"].map(str::to_owned).into_iter().find(works);
    env::var("DRAYMAN_TEST_COMPOSE").ok().or_else(usual)
}

pub struct Project {
    docker: Docker,
    sandbox: Sandbox,
    tool: String,
    variables: Vec<(&'static str, String)>,
}

impl Project {
    pub fn new(compose: String) -> Self {
        let docker = Docker::new();
        let script = |name| checkout().join("tests/e2e/compose/stand-ins").join(name);
        let (cargo, nats_cli, grafana) = (script("cargo"), script("nats"), script("grafana"));
        let bash = (Path::new("/bin/bash"), "bash");
        let mut base = vec![bash, (Path::new(DRAYMAN), "built"), (&cargo, "cargo"), (Path::new("/bin/sh"), "sh")];
        base.extend([(Path::new("/usr/bin/flock"), "flock"), (Path::new("/usr/bin/install"), "install")]);
        let base = docker.stand_in("base", &base, &["ENV PATH=/usr/local/bin:/bin"]);
        let nats = docker.stand_in("nats", &[(&tool("DRAYMAN_NATS_SERVER", "nats-server"), "nats-server")], &[]);
        let prometheus = tool("DRAYMAN_TEST_PROMETHEUS", "prometheus");
        let prometheus =
            docker.stand_in("prometheus", &[(&prometheus, "prometheus")], &[r#"ENTRYPOINT ["prometheus"]"#]);
        let others = [bash, (&nats_cli, "nats"), (&grafana, "grafana")];
        let others = docker.stand_in("others", &others, &[r#"ENTRYPOINT ["grafana"]"#]);

        let mut variables = vec![
            ("COMPOSE_PROJECT_NAME", docker.name("compose")),
            ("COMPOSE_FILE", "docker-compose.yml".to_owned()),
            ("DRAYMAN_IMAGE", docker.name("drayman")),
            ("DRAYMAN_RUST_IMAGE", base.clone()),
            ("DRAYMAN_RUNTIME_IMAGE", base),
            ("DRAYMAN_NATS_IMAGE", nats),
            ("DRAYMAN_PROMETHEUS_IMAGE", prometheus),
            ("DRAYMAN_GRAFANA_IMAGE", others.clone()),
            ("DRAYMAN_NATS_CLI_IMAGE", others),
            ("DRAYMAN_CARGO_PROFILE", "release".to_owned()),
        ];
        // With 0, the engine picks a free port.
        let ports = ["DRAYMAN_HTTP_PORT", "DRAYMAN_NATS_PORT", "DRAYMAN_PROMETHEUS_PORT", "DRAYMAN_GRAFANA_PORT"];
        variables.extend(ports.map(|port| (port, "0".to_owned())));
        Self { docker, sandbox: Sandbox::new(DRAYMAN), tool: compose, variables }
    }

    /// Runs lines as a user types them in the checkout, and gives their standard output. Each must succeed.
    #[track_caller]
    pub fn shell(&self, lines: &str) -> String {
        let docker = format!("docker() {{ [ $1 = compose ]; command {} \"${{@:2}}\"; }}", self.tool);
        let script = format!("set -euo pipefail; shopt -s expand_aliases; {docker}\n{lines}");
        let mut command = self.sandbox.command("bash", &["-c", &script]);
        command.current_dir(checkout()).envs(self.variables.clone());
        let (mut process, began) = (self.sandbox.begin(command), Instant::now());
        while process.exited().is_none() && began.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(20));
        }
        eprintln!("{:5.1} s  {}", began.elapsed().as_secs_f32(), lines.lines().last().unwrap_or_default());
        process.wait().ok()
    }

    /// What `docker inspect` says of each container, running or not.
    pub fn containers(&self) -> Vec<Value> {
        let ids = self.docker.containers();
        if ids.is_empty() {
            return Vec::new();
        }
        let args: Vec<_> = ["inspect"].into_iter().chain(ids.iter().map(String::as_str)).collect();
        serde_json::from_value(self.docker.run(&args).json()).unwrap()
    }

    #[track_caller]
    pub fn container(&self, service: &str) -> Value {
        self.containers().into_iter().find(|container| service_of(container) == service).expect(service)
    }

    /// A client for the port on which a service's `port` is published.
    #[track_caller]
    pub fn api(&self, service: &str, port: u16) -> Api {
        let published = &self.container(service)["NetworkSettings"]["Ports"][format!("{port}/tcp")][0];
        Api::new(format!("127.0.0.1:{}", published["HostPort"].as_str().unwrap()).parse().unwrap())
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for id in self.docker.containers() {
                let name = self.docker.run(&["inspect", "--format", "{{.Name}} {{.State.Status}}", &id]).stdout;
                let logs = self.docker.run(&["logs", "--tail", "15", &id]);
                eprintln!("--- {name}{}{}", logs.stdout, logs.stderr);
            }
        }
    }
}

pub fn service_of(container: &Value) -> &str {
    container["Config"]["Labels"]["com.docker.compose.service"].as_str().unwrap_or_default()
}

//! Three hosts as containers, each with `drayman server`, its nats-server and an agent.

mod leaders;
mod writers;

use std::{
    collections::BTreeSet,
    fs,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    process::Command,
    sync::{Mutex, MutexGuard, PoisonError},
};

use serde_json::Value;

pub use self::writers::Writers;
use crate::{Api, Cluster, Output, docker::Docker, tool, wait_for, wait_until};

/// Each is its container's host name and its node's name.
pub const HOSTS: [&str; 3] = ["host-1", "host-2", "host-3"];

pub fn others(host: &str) -> Vec<&'static str> {
    HOSTS.into_iter().filter(|other| *other != host).collect()
}

/// Nothing restarts a server or an agent but the test. Every host sees one folder at `/work`, and its disk is `/work/HOST`.
#[derive(Debug)]
pub struct Hosts {
    docker: Docker,
    files: Cluster,
    addresses: Vec<IpAddr>,
    _turn: MutexGuard<'static, ()>,
}

impl Hosts {
    /// Starts every server at once, and then the agents.
    pub fn start(drayman: impl Into<PathBuf>) -> Self {
        // Several such clusters at once would starve each other's elections on a small machine.
        static TURN: Mutex<()> = Mutex::new(());
        let (drayman, _turn) = (drayman.into(), TURN.lock().unwrap_or_else(PoisonError::into_inner));
        let files = Cluster::new(&drayman, "");
        let mut hosts = Self { docker: Docker::new(), files, addresses: Vec::new(), _turn };
        let (image, network) = (hosts.docker.image("host"), hosts.docker.name("network"));
        hosts.docker.run(&["network", "create", "--internal", &network]).ok();

        // A copy, since a build that replaced the file would take it from the running hosts.
        let copy = hosts.files.path("drayman");
        fs::copy(drayman, &copy).unwrap();
        let programs = [("drayman", copy), ("nats-server", tool("DRAYMAN_NATS_SERVER", "nats-server"))];
        let libraries: BTreeSet<_> = programs.iter().flat_map(|(_, program)| libraries_of(program)).collect();
        let mut options = vec![
            format!("--network={network}"),
            format!("--user={}", rustix::process::geteuid().as_raw()),
            format!("--volume={}:/work", hosts.files.path("").display()),
        ];
        options.extend(programs.iter().map(|(name, program)| format!("--volume={}:/bin/{name}:ro", program.display())));
        options.extend(libraries.iter().map(|library| format!("--volume={library}:{library}:ro")));
        for host in HOSTS {
            let name = hosts.docker.name(host);
            let mut args = vec!["run", "--detach", "--name", &name, "--hostname", host, "--network-alias", host];
            args.extend(["--workdir=/work", "--env=DRAYMAN_ALLOW_INSECURE=true"]);
            args.extend(options.iter().map(String::as_str));
            // A shell that waits also reaps orphans.
            args.extend([&image, "sh", "-c", "while :; do sleep 3600 & wait; done"]);
            hosts.docker.run(&args).ok();
            hosts.addresses.push(hosts.present_address(host));
            hosts.files.write(&format!("{host}.hcl"), format!("name = {host:?}\ndata_dir = \"/work/{host}/agent\"\n"));
        }
        HOSTS.iter().for_each(|host| hosts.start_server(host));
        HOSTS.iter().for_each(|host| hosts.start_agent(host, &HOSTS));
        hosts.await_whole();
        hosts
    }

    fn present_address(&self, host: &str) -> IpAddr {
        let networks = self.docker.inspect(&self.docker.name(host))["NetworkSettings"]["Networks"].take();
        networks[self.docker.name("network")]["IPAddress"].as_str().unwrap().parse().unwrap()
    }

    fn address(&self, host: &str, port: u16) -> SocketAddr {
        (self.addresses[HOSTS.iter().position(|known| *known == host).unwrap()], port).into()
    }

    pub fn api(&self, host: &str) -> Api {
        Api::new(self.address(host, 4646))
    }

    /// The folder that the hosts see at `/work`.
    pub fn files(&self) -> &crate::Sandbox {
        &self.files
    }

    #[track_caller]
    pub fn shell(&self, host: &str, script: &str) -> Output {
        self.docker.run(&["exec", &self.docker.name(host), "sh", "-c", script])
    }

    fn launch(&self, host: &str, subcommand: &str, args: &str) {
        let script = format!(
            "echo $$ >/tmp/{subcommand}.pid; exec drayman {subcommand} {args} >>logs/{host}-{subcommand}.err 2>&1"
        );
        self.docker.run(&["exec", "--detach", &self.docker.name(host), "sh", "-c", &script]).ok();
    }

    pub fn start_server(&self, host: &str) {
        let join = HOSTS.map(|host| format!("{host}:6222")).join(",");
        let listen = "--nats-addr 0.0.0.0:4222 --http-addr 0.0.0.0:4646";
        self.launch(host, "server", &format!("--data-dir {host}/server {listen} --join {join}"));
    }

    /// The agent is told only of the NATS servers on `known`.
    pub fn start_agent(&self, host: &str, known: &[&str]) {
        let urls: Vec<_> = known.iter().map(|host| format!("nats://{host}:4222")).collect();
        self.launch(host, "agent", &format!("--config base.hcl --config {host}.hcl --nats {}", urls.join(",")));
    }

    /// Ends `server` or `agent` as a service manager would.
    #[track_caller]
    pub fn stop(&self, host: &str, subcommand: &str) {
        let script = "kill $pid && while kill -0 $pid 2>/dev/null; do usleep 20000; done";
        self.shell(host, &format!("pid=$(cat /tmp/{subcommand}.pid); {script}")).ok();
    }

    /// Ends every process on the host at once, and takes its address off the network.
    pub fn kill(&self, host: &str) {
        self.docker.run(&["kill", &self.docker.name(host)]).ok();
    }

    pub fn erase_disk(&self, host: &str) {
        fs::remove_dir_all(self.files.path(host)).unwrap();
    }

    pub fn boot(&self, host: &str) {
        self.docker.run(&["start", &self.docker.name(host)]).ok();
        assert_eq!(self.present_address(host), self.address(host, 0).ip());
        self.start_server(host);
        self.start_agent(host, &HOSTS);
    }

    /// Its connections stay open, and its kernel goes on accepting more.
    pub fn freeze(&self, host: &str) {
        self.docker.run(&["pause", &self.docker.name(host)]).ok();
    }

    pub fn thaw(&self, host: &str) {
        self.docker.run(&["unpause", &self.docker.name(host)]).ok();
    }

    /// Waits until every service is healthy, every replica current, and every host's node ready.
    #[track_caller]
    pub fn await_whole(&self) {
        self.await_replicas();
        HOSTS.iter().for_each(|host| self.await_health(host, crate::SERVICES, "active|standby"));
        HOSTS.iter().for_each(|host| _ = self.await_node(host, host, "ready"));
    }

    /// Waits until the health of each of the services matches `pattern`.
    #[track_caller]
    fn await_health(&self, host: &str, services: &[&str], pattern: &str) {
        wait_until(&format!("{services:?} on {host} to be {pattern}"), || self.has_health(host, services, pattern));
    }

    fn has_health(&self, host: &str, services: &[&str], pattern: &str) -> bool {
        let ask = format!(
            "timeout 5 wget -q -O - http://$(cat {host}/server/run/$service.addr)/health | grep -qE '^({pattern})'"
        );
        // It lingers on each, since a `docker exec` costs far more than a question.
        let linger = format!("for _ in 1 2 3 4 5 6 7 8; do {ask} && continue 2; usleep 200000; done; exit 1");
        let script = format!("for service in {}; do {linger}; done", services.join(" "));
        self.shell(host, &script).code == Some(0)
    }

    /// The node's entry in the list of the gateway on `asked`, once it has that status.
    #[track_caller]
    pub fn await_node(&self, asked: &str, name: &str, status: &str) -> Value {
        wait_for(&format!("{name} to be {status}"), || {
            let nodes = self.api(asked).try_get("/v1/nodes")?;
            nodes.as_array()?.iter().find(|node| node["Name"] == name && node["Status"] == status).cloned()
        })
    }

    /// The whole log, as that host reads it from the archive and the stream.
    #[track_caller]
    pub fn events(&self, host: &str) -> Vec<Value> {
        let log = self.shell(host, "drayman log --json").ok();
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// The image has no C library, so programs bring this machine's.
fn libraries_of(program: &Path) -> Vec<String> {
    let listing = String::from_utf8(Command::new("ldd").arg(program).output().unwrap().stdout).unwrap();
    listing.split_whitespace().filter(|word| word.starts_with('/')).map(str::to_owned).collect()
}

impl Drop for Hosts {
    fn drop(&mut self) {
        _ = Command::new("docker").args(["rm", "--force"]).args(HOSTS.map(|host| self.docker.name(host))).output();
        _ = Command::new("docker").args(["network", "rm", &self.docker.name("network")]).output();
    }
}

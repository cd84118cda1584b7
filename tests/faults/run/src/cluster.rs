//! Keeps each host's process running, as a service manager and an operator would.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use fault_checker::tasks::HOST_VARIABLE;
use rustix::process::{Pid, Signal, kill_process};

use crate::{
    host::{Class, DISK_BYTES, GATEWAY, Host, ROOT},
    http::{API_PORT, HEALTH_PORT, MONITOR_PORT},
    jetstream::Replicas,
    lab::Lab,
};

const RESTART_DELAY: Duration = Duration::from_millis(500);
const FOUNDING_ATTEMPTS: usize = 5;
const FOUNDING_PATIENCE: Duration = Duration::from_secs(40);

#[derive(Debug, Default)]
struct Unit {
    process: Option<Child>,
    /// A fault keeps it from running.
    is_held: bool,
    not_before: Option<Instant>,
    /// Where the output of its latest process begins.
    log_offset: usize,
    has_corrupt_store: bool,
}

#[derive(Debug)]
pub struct Cluster<'a> {
    pub lab: &'a Lab,
    units: BTreeMap<Host, Unit>,
    /// Drayman's processes that have ended by themselves, with no excuse.
    pub crashes: Vec<String>,
}

impl<'a> Cluster<'a> {
    /// The run has its own links to the programs, so that a build cannot replace them under it.
    pub fn install(lab: &'a Lab, drayman: &Path, nats_server: &Path) -> Result<Self> {
        for (name, program) in [("drayman", drayman), ("nats-server", nats_server)] {
            let link = |program| fs::hard_link(program, lab.folder.join(name));
            let installed = program.canonicalize().and_then(link);
            let installed = installed.or_else(|_| fs::copy(program, lab.folder.join(name)).map(drop));
            installed.with_context(|| format!("cannot copy {}", program.display()))?;
        }
        fs::write(lab.reach(file("cluster.hcl")), include_str!("cluster.hcl"))?;
        for host in Host::all() {
            fs::write(lab.reach(file(&format!("{host}.conf"))), configuration(host))?;
        }
        Ok(Self { lab, units: Host::all().map(|host| (host, Unit::default())).collect(), crashes: Vec::new() })
    }

    /// Starts NATS ahead of the rest. 2.10.27 may found its cluster without one of the servers, and never add that one.
    pub fn found(&mut self) -> Result<()> {
        let servers = Host::of(Class::Nats);
        for _ in 0..FOUNDING_ATTEMPTS {
            servers.iter().try_for_each(|server| self.start(*server))?;
            let start = Instant::now();
            while start.elapsed() < FOUNDING_PATIENCE {
                if Replicas::on(&servers).is_ok_and(|replicas| replicas.has_all_members()) {
                    return Ok(());
                }
                std::thread::sleep(Duration::from_millis(200));
            }
            for server in &servers {
                self.kill(*server)?;
                self.release(*server);
                _ = fs::remove_dir_all(self.lab.reach(server.data()));
            }
        }
        bail!("the NATS servers do not form one cluster")
    }

    fn unit(&mut self, host: Host) -> &mut Unit {
        self.units.entry(host).or_default()
    }

    fn log(&self, host: Host) -> PathBuf {
        self.lab.folder.join(format!("logs/{host}.log"))
    }

    pub fn is_running(&self, host: Host) -> bool {
        self.units[&host].process.is_some()
    }

    /// Starts whatever should run and does not. Call it often.
    pub fn tend(&mut self) -> Result<()> {
        for host in Host::all() {
            let unit = self.unit(host);
            if let Some(status) = unit.process.as_mut().map(Child::try_wait).transpose()?.flatten() {
                (unit.process, unit.not_before) = (None, Some(Instant::now() + RESTART_DELAY));
                self.look_into_exit(host, &status.to_string())?;
            }
            let unit = self.unit(host);
            if unit.process.is_none() && !unit.is_held && unit.not_before.is_none_or(|due| due <= Instant::now()) {
                self.start(host)?;
            }
        }
        Ok(())
    }

    fn look_into_exit(&mut self, host: Host, status: &str) -> Result<()> {
        let (log, offset) = (fs::read(self.log(host))?, self.unit(host).log_offset);
        let said = String::from_utf8_lossy(&log[offset..]);
        let last = said.lines().rfind(|line| !line.is_empty()).unwrap_or_default();
        let is_corrupt = self.unit(host).has_corrupt_store;
        match host.class {
            Class::Nats => {}
            // What docs/agent.md tells its operator to do.
            Class::Agent if is_corrupt && last.contains("cannot read") => self.delete_redb(host)?,
            // A new store has no reserve yet.
            Class::Agent if last.contains("No space left") && !last.contains("cannot read") => {}
            _ => self.crashes.push(format!("{host} ended by itself with {status}, having said: {last}")),
        }
        Ok(())
    }

    fn start(&mut self, host: Host) -> Result<()> {
        let log = File::options().create(true).append(true).open(self.log(host))?;
        let offset = log.metadata()?.len() as usize;
        let process = self.lab.spawn(self.command(host).stdout(log.try_clone()?).stderr(log))?;
        let unit = self.unit(host);
        (unit.process, unit.log_offset) = (Some(process), offset);
        Ok(())
    }

    fn command(&self, host: Host) -> Command {
        let (own, shared, address) = (file(&format!("{host}.conf")), file("cluster.hcl"), host.address());
        if host.class == Class::Nats {
            let mut command = self.lab.command(Some(host), self.lab.folder.join("nats-server"));
            command.arg("--config").arg(own);
            return command;
        }
        let mut servers = Host::of(Class::Nats);
        // As on three machines, where each service starts with the server beside it.
        servers.rotate_left(usize::from(address.octets()[3]) % 3);
        let servers: Vec<_> = servers.iter().map(|server| format!("nats://{}:4222", server.address())).collect();
        let mut command = self.lab.command(Some(host), self.lab.folder.join("drayman"));
        command.args([host.program, "--nats", &servers.join(",")]);
        command.args(["--telemetry-addr", &format!("{address}:{HEALTH_PORT}")]);
        command.env("DRAYMAN_ALLOW_INSECURE", "true").env(HOST_VARIABLE, host.to_string()).env("TMPDIR", host.disk());
        match host.program {
            "agent" => return with(command, [("--config", shared), ("--config", own)]),
            "heartbeater" | "gc" => _ = command.arg("--config").arg(shared),
            GATEWAY => _ = command.args(["--http-addr", &format!("{address}:{API_PORT}")]),
            _ => {}
        }
        with(command, [("--data-dir", host.data())])
    }

    pub fn signal(&mut self, host: Host, signal: Signal) -> Result<()> {
        let process = self.unit(host).process.as_ref();
        Ok(process.map_or(Ok(()), |process| kill_process(Pid::from_child(process), signal))?)
    }

    /// Sends SIGKILL, and keeps the process from running until [`Self::release`].
    pub fn kill(&mut self, host: Host) -> Result<()> {
        let unit = self.unit(host);
        unit.is_held = true;
        if let Some(mut process) = unit.process.take() {
            process.kill()?;
            process.wait()?;
        }
        Ok(())
    }

    pub fn release(&mut self, host: Host) {
        self.unit(host).is_held = false;
    }

    pub fn delete_redb(&mut self, host: Host) -> Result<()> {
        self.unit(host).has_corrupt_store = false;
        Ok(fs::remove_file(self.lab.reach(host.redb()))?)
    }

    pub fn note_corruption(&mut self, host: Host) {
        self.unit(host).has_corrupt_store = true;
    }

    /// What no process should have said. A thread's panic need not end its process, and the log is never replaced here.
    pub fn alarms(&self) -> Result<Vec<String>> {
        // redb's own panics, on a corrupt file, are the caller's to survive.
        let is_panic = |line: &str| line.contains("panicked at") && !line.contains("/redb-");
        let mut alarms = Vec::new();
        for host in Host::all().filter(|host| host.class != Class::Nats) {
            let log = String::from_utf8_lossy(&fs::read(self.log(host))?).into_owned();
            let own = log.lines().filter(|line| is_panic(line) || line.contains("has been restored or replaced"));
            alarms.extend(own.map(|line| format!("{host}: {line}")));
        }
        Ok(alarms)
    }

    /// Ends every process, and copies the disks to the lab's folder.
    pub fn preserve(&mut self) -> Result<()> {
        Host::all().try_for_each(|host| self.kill(host))?;
        let archive = File::create(self.lab.folder.join("disks.tar.gz"))?;
        let mut tar = self.lab.command(None, "tar");
        tar.args(["-czC", ROOT]).args(["--exclude=filler", "."]).stdout(archive);
        self.lab.spawn(&mut tar)?.wait()?;
        Ok(())
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        Host::all().for_each(|host| _ = self.kill(host));
    }
}

fn file(name: &str) -> PathBuf {
    Path::new(ROOT).join(name)
}

fn with<const N: usize>(mut command: Command, flags: [(&str, PathBuf); N]) -> Command {
    for (flag, path) in flags {
        command.arg(flag).arg(path);
    }
    command
}

/// A NATS server's is what `drayman server` writes, and a port for monitoring.
fn configuration(host: Host) -> String {
    let (address, data) = (host.address(), host.data());
    if host.class != Class::Nats {
        return format!("name = \"{host}\"\ndata_dir = {data:?}\n");
    }
    let routes = Host::of(Class::Nats).into_iter().map(|peer| format!("\"nats://{}:6222\"", peer.address()));
    let (routes, limit) = (Vec::from_iter(routes).join(", "), DISK_BYTES / 4 * 3);
    format!(
        "server_name: {host}\nlisten: \"{address}:4222\"\nhttp: \"{address}:{MONITOR_PORT}\"\n\
         jetstream {{ store_dir: {data:?}, sync_interval: always, max_file_store: {limit} }}\n\
         cluster {{ name: drayman, listen: \"{address}:6222\", routes: [{routes}] }}\n"
    )
}

//! A fresh cluster of either product: one server and some clients, as `nobody`, in a network of their own.

use std::{fs, path::Path, process::Command, sync::Mutex, time::Instant};

use drayman_harness::{Api, Enclosure, Peer, Process, Role, Sandbox, tool, wait_until};
use tempfile::TempDir;

use crate::{DRAYMAN, measure, tasks::Starts};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Drayman,
    Nomad,
}

pub const NATS: &str = "nats://127.0.0.1:4222";

/// The clients' data of earlier stands. On ext4 without a journal, making a file searches past all that were deleted in
/// the last minute, so each stand would pay for the end of the one before.
static USED_DATA: Mutex<Vec<TempDir>> = Mutex::new(Vec::new());

/// Deletes what the stands have left, when it is dropped.
pub struct Sweeper;

impl Drop for Sweeper {
    fn drop(&mut self) {
        USED_DATA.lock().into_iter().for_each(|mut folders| folders.clear());
    }
}

pub struct Stand {
    pub side: Side,
    pub api: Api,
    pub starts: Starts,
    /// From just before the first process was started.
    pub began: Instant,
    _processes: Vec<Process>,
    _enclosure: Enclosure,
    sandbox: Sandbox,
}

impl Stand {
    /// Gives `work` a stand whose processes have only just been started. Its thread cannot leave the network again.
    pub fn with<T: Send>(side: Side, clients: usize, server: &str, work: impl FnOnce(&Self) -> T + Send) -> T {
        let run = || {
            let stand = Self::start(side, clients, server);
            let outcome = work(&stand);
            stand.sandbox.kill_all();
            (0..clients).for_each(|number| stand.set_data_aside(&format!("client-{number}")));
            outcome
        };
        std::thread::scope(|scope| scope.spawn(run).join().unwrap())
    }

    fn set_data_aside(&self, host: &str) {
        let folder = TempDir::new().unwrap();
        fs::rename(self.sandbox.path(host).join("data"), folder.path().join("data")).unwrap();
        USED_DATA.lock().unwrap().push(folder);
    }

    fn start(side: Side, clients: usize, settings: &str) -> Self {
        let sandbox = Sandbox::new(DRAYMAN);
        let enclosure = Enclosure::enter(&sandbox);
        let mut commands = vec![("server".to_owned(), side.server(&sandbox, &enclosure, settings))];
        for (number, name) in (0..clients).map(|number| (number, format!("client-{number}"))) {
            commands.push((name.clone(), side.client(&sandbox, &enclosure, &name, number)));
        }
        let starts = Starts::new(&sandbox);
        // Writing the programs' copies back would hold up the first syncs.
        rustix::fs::sync();
        let began = Instant::now();
        let processes = commands.into_iter().map(|(name, command)| sandbox.spawn(&name, command)).collect();
        Self {
            side,
            api: Api::new(Peer::ADDRESS),
            starts,
            began,
            _processes: processes,
            _enclosure: enclosure,
            sandbox,
        }
    }

    /// Gives their IDs.
    pub fn await_nodes(&self, count: usize) -> Vec<String> {
        let ready = || {
            let nodes = self.api.try_get("/v1/nodes")?;
            let ready = nodes.as_array()?.iter().filter(|node| node["Status"] == "ready");
            Some(ready.map(|node| node["ID"].as_str().unwrap().to_owned()).collect::<Vec<_>>())
        };
        wait_until("the nodes", || ready().is_some_and(|nodes| nodes.len() == count));
        ready().unwrap()
    }

    /// Of every process that runs a program of that host's. Tasks run others.
    pub fn pss_mib(&self, host: &str) -> f64 {
        let home = self.sandbox.path(host);
        let is_its = |pid: &u32| fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|exe| exe.starts_with(&home));
        self.sandbox.processes().into_iter().filter(is_its).map(measure::pss_mib).sum()
    }
}

impl Side {
    fn server(self, sandbox: &Sandbox, enclosure: &Enclosure, settings: &str) -> Command {
        if self == Self::Nomad {
            return enclosure.nomad(sandbox, Role::Server, "server", settings);
        }
        let mut command = drayman(sandbox, enclosure, "server", "server", settings);
        let nats = sandbox.path("server/nats-server");
        fs::copy(tool("DRAYMAN_NATS_SERVER", "nats-server"), &nats).unwrap();
        command.env("DRAYMAN_NATS_SERVER", nats);
        command
    }

    fn client(self, sandbox: &Sandbox, enclosure: &Enclosure, name: &str, number: usize) -> Command {
        if self == Self::Nomad {
            let settings = format!("name = {name:?}\nports {{\nhttp = {}\n}}", 4656 + number);
            return enclosure.nomad(sandbox, Role::Client, name, &settings);
        }
        let settings = format!(
            "name = {name:?}\nclient {{\nnetwork_interface = \"lo\"\ncpu_total_compute = 20000\n}}\n\
             plugin \"raw_exec\" {{\nconfig {{ enabled = true }}\n}}\n\
             plugin \"docker\" {{\nconfig {{ enabled = false }}\n}}"
        );
        let mut command = drayman(sandbox, enclosure, "agent", name, &settings);
        command.args(["--nats", NATS]);
        command
    }
}

fn drayman(sandbox: &Sandbox, enclosure: &Enclosure, subcommand: &str, name: &str, settings: &str) -> Command {
    let mut command = enclosure.unprivileged(sandbox, name, Path::new(DRAYMAN));
    command.args([subcommand, "--data-dir"]).arg(sandbox.path(name).join("data"));
    command.arg("--config").arg(sandbox.write(&format!("{name}.hcl"), settings));
    command
}

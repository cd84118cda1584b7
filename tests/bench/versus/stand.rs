//! A fresh cluster of either product: one server and some clients, as `nobody`, in a network of their own.

use std::{fs, path::Path, process::Command, time::Instant};

use drayman_harness::{Api, Enclosure, Peer, Process, Role, Sandbox, tool, wait_until};

use crate::{DRAYMAN, measure, tasks::Starts};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Drayman,
    Nomad,
}

pub const NATS: &str = "nats://127.0.0.1:4222";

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
        std::thread::scope(|scope| scope.spawn(|| work(&Self::start(side, clients, server))).join().unwrap())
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

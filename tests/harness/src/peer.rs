//! The real Nomad, as the reference for behaviour and the peer in benchmarks.
//!
//! An agent probes its surroundings, so it runs as `nobody`, in a network namespace that has only loopback.

use std::{
    fs,
    net::SocketAddr,
    os::{fd::AsFd, unix::fs::PermissionsExt, unix::process::CommandExt},
    path::Path,
    process::Command,
};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{Api, Process, Sandbox, tool, wait_until};

const NOBODY: u32 = 65534;

/// A server and one client with access control on, which only the thread that started them can reach.
#[derive(Debug)]
pub struct Peer {
    _processes: [Process; 2],
    _enclosure: Enclosure,
}

impl Peer {
    pub const ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 4646);

    pub fn start(sandbox: &Sandbox, node: &str) -> Self {
        let enclosure = Enclosure::enter(sandbox);
        let agent = |role, name| {
            let mut command = enclosure.nomad(sandbox, role, name, "");
            command.args(["-acl-enabled", "-node", node]);
            sandbox.spawn(name, command)
        };
        let server = agent(Role::Server, "server");
        let api = Api::new(Self::ADDRESS);
        wait_until("Nomad to elect itself", || api.try_get("/v1/status/leader").is_some_and(|leader| leader != ""));
        Self { _processes: [agent(Role::Client, "client"), server], _enclosure: enclosure }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Role {
    Server,
    Client,
}

/// A network namespace that has only loopback.
#[derive(Debug)]
pub struct Enclosure {
    _holder: Process,
}

impl Enclosure {
    /// Moves this thread, and whatever it starts later, out of the machine's network for good. Needs root.
    pub fn enter(sandbox: &Sandbox) -> Self {
        let script = "ip link set lo up && echo ready && exec sleep infinity";
        let holder = sandbox.spawn("network", sandbox.command("unshare", &["--net", "sh", "-c", script]));
        wait_until("a network namespace", || holder.stdout() == "ready\n");
        let namespace = fs::File::open(format!("/proc/{}/ns/net", holder.pid())).unwrap();
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        // Some kernels give every namespace tunnel devices, which are down.
        let up = sandbox.begin(sandbox.command("ip", &["-brief", "link", "show", "up"])).wait().ok();
        assert_eq!(up.lines().filter_map(|line| line.split_whitespace().next()).collect::<Vec<_>>(), ["lo"]);
        fs::set_permissions(sandbox.path(""), fs::Permissions::from_mode(0o755)).unwrap();
        Self { _holder: holder }
    }

    /// Runs `program` as `nobody`, who gets the new folder `name`.
    ///
    /// It runs from a copy in there, since the checkout may be closed, and so shares no page with another host.
    pub fn unprivileged(&self, sandbox: &Sandbox, name: &str, program: &Path) -> Command {
        let home = sandbox.path(name);
        fs::create_dir(&home).unwrap();
        std::os::unix::fs::chown(&home, Some(NOBODY), Some(NOBODY)).unwrap();
        let copy = home.join(program.file_name().unwrap());
        sandbox.begin(sandbox.command("cp", &[program.to_str().unwrap(), copy.to_str().unwrap()])).wait().ok();
        let mut command = sandbox.command(copy, &[]);
        command.env("TMPDIR", &home).uid(NOBODY).gid(NOBODY);
        command
    }

    /// `config` is added to the settings that keep an agent from probing.
    pub fn nomad(&self, sandbox: &Sandbox, role: Role, name: &str, config: &str) -> Command {
        let base = match role {
            Role::Server => include_str!("peer/nomad-server.hcl"),
            Role::Client => include_str!("peer/nomad-client.hcl"),
        };
        let mut command = self.unprivileged(sandbox, name, &tool("DRAYMAN_TEST_NOMAD", "nomad/bin/nomad"));
        command.args(["agent", "-data-dir"]).arg(sandbox.path(name).join("data"));
        for (file, text) in [("base", base), ("own", config)].into_iter().filter(|(_, text)| !text.is_empty()) {
            command.arg("-config").arg(sandbox.write(&format!("nomad-{name}-{file}.hcl"), text));
        }
        command
    }
}

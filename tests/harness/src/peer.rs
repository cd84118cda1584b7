//! The real Nomad, as the reference for behaviour.
//!
//! An agent probes its surroundings, so it runs as `nobody`, in a network namespace that has only loopback.

use std::{
    fs,
    net::SocketAddr,
    os::{fd::AsFd, unix::fs::PermissionsExt, unix::process::CommandExt},
};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{Api, Process, Sandbox, tool, wait_until};

const NOBODY: u32 = 65534;

/// A server and one client with access control on, which only the thread that started them can reach.
#[derive(Debug)]
pub struct Peer {
    _processes: Vec<Process>,
}

impl Peer {
    pub const ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 4646);

    /// Moves this thread, and whatever it starts later, out of the machine's network for good. Needs root.
    pub fn start(sandbox: &Sandbox, node: &str) -> Self {
        let holder = leave_the_network(sandbox);
        fs::set_permissions(sandbox.path(""), fs::Permissions::from_mode(0o755)).unwrap();
        // The checkout may be closed to `nobody`.
        let (installed, nomad) = (tool("DRAYMAN_TEST_NOMAD", "nomad/bin/nomad"), sandbox.path("nomad"));
        fs::hard_link(&installed, &nomad).or_else(|_| fs::copy(&installed, &nomad).map(drop)).unwrap();

        let agent = |role: &str, config: &str| {
            let (config, home) = (sandbox.write(&format!("nomad-{role}.hcl"), config), sandbox.path(role));
            fs::create_dir(&home).unwrap();
            std::os::unix::fs::chown(&home, Some(NOBODY), Some(NOBODY)).unwrap();
            let mut command = sandbox.command(&nomad, &["agent", "-acl-enabled", "-node", node]);
            command
                .arg("-config")
                .arg(config)
                .arg("-data-dir")
                .arg(home.join("data"))
                .env("TMPDIR", &home)
                .uid(NOBODY)
                .gid(NOBODY);
            sandbox.spawn(role, command)
        };
        let server = agent("server", include_str!("peer/nomad-server.hcl"));
        let api = Api::new(Self::ADDRESS);
        wait_until("Nomad to elect itself", || api.try_get("/v1/status/leader").is_some_and(|leader| leader != ""));
        let client = agent("client", include_str!("peer/nomad-client.hcl"));
        Self { _processes: vec![client, server, holder] }
    }
}

/// Gives the process that made the namespace.
fn leave_the_network(sandbox: &Sandbox) -> Process {
    let script = "ip link set lo up && echo ready && exec sleep infinity";
    let holder = sandbox.spawn("network", sandbox.command("unshare", &["--net", "sh", "-c", script]));
    wait_until("a network namespace", || holder.stdout() == "ready\n");
    let namespace = fs::File::open(format!("/proc/{}/ns/net", holder.pid())).unwrap();
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
    // Some kernels give every namespace tunnel devices, which are down.
    let up = sandbox.begin(sandbox.command("ip", &["-brief", "link", "show", "up"])).wait().ok();
    assert_eq!(up.lines().filter_map(|line| line.split_whitespace().next()).collect::<Vec<_>>(), ["lo"]);
    holder
}

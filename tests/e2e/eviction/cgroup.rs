//! An agent that lives under a limit, as in a container.

use std::{fs, path::PathBuf};

use drayman_harness::{Cluster, Process, needs, needs_root, remove_cgroup};

use super::{SMALL, config, control_plane};

const MEMORY_FILES: [&str; 2] = ["memory.limit_in_bytes", "memory.max"];

/// Beneath the test's own.
pub struct Cgroup(PathBuf);

impl Cgroup {
    /// `files` hold the limit, in v1 and in v2.
    fn limited(cluster: &Cluster, controller: &str, files: [&str; 2], limit: u64) -> Option<Self> {
        let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = |name: &str| membership.lines().find_map(|line| Some(line.split_once(&format!(":{name}:"))?.1));
        let (parent, file) = match own(controller) {
            Some(path) => (format!("/sys/fs/cgroup/{controller}{path}"), files[0]),
            None => (format!("/sys/fs/cgroup{}", own("")?), files[1]),
        };
        let folder = PathBuf::from(parent).join(cluster.path("").file_name()?);
        fs::create_dir(&folder).ok()?;
        let cgroup = Self(folder);
        // The agent goes one level further down, so that the limit is an ancestor's.
        fs::write(cgroup.0.join(file), limit.to_string()).and_then(|()| fs::create_dir(cgroup.0.join("agent"))).ok()?;
        Some(cgroup)
    }

    pub fn active_cache(&self) -> u64 {
        let stat = fs::read_to_string(self.0.join("memory.stat")).unwrap();
        let amounts = stat.lines().filter_map(|line| line.trim_start_matches("total_").strip_prefix("active_file "));
        amounts.map(|amount| amount.parse().unwrap()).max().unwrap()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        remove_cgroup(&self.0);
    }
}

pub struct Confined {
    pub node: String,
    _agent: Process,
    pub cluster: Cluster,
    pub cgroup: Cgroup,
}

impl Confined {
    pub fn in_memory(bytes: u64, eviction: &str) -> Option<Self> {
        Self::start(needs_root().then(control_plane)?, "memory", MEMORY_FILES, bytes, eviction)
    }

    /// Its data directory takes memory too.
    pub fn on_tmpfs(bytes: u64, eviction: &str) -> Option<Self> {
        let cluster = needs_root().then(control_plane)?;
        cluster.tmpfs(SMALL, 1000, 3000);
        Self::start(cluster, "memory", MEMORY_FILES, bytes, eviction)
    }

    pub fn in_pids(count: u64, eviction: &str) -> Option<Self> {
        Self::start(needs_root().then(control_plane)?, "pids", ["pids.max"; 2], count, eviction)
    }

    fn start(cluster: Cluster, controller: &str, files: [&str; 2], limit: u64, eviction: &str) -> Option<Self> {
        let cgroup = Cgroup::limited(&cluster, controller, files, limit);
        needs(&format!("a {controller} cgroup of its own"), cgroup.is_some());
        let cgroup = cgroup?;

        cluster.configure_agent(SMALL, &config(eviction));
        let (procs, nats, file) = (cgroup.0.join("agent/cgroup.procs"), cluster.nats_url(), format!("{SMALL}.hcl"));
        let mut command = cluster.command("/bin/sh", &["-c", r#"echo $$ > "$0" && exec "$@""#]);
        command.arg(procs).args([crate::DRAYMAN, "agent", "--nats", &nats, "--config", "base.hcl", "--config", &file]);
        let _agent = cluster.spawn(SMALL, command);
        let node = cluster.await_node(SMALL, "ready")["ID"].as_str().unwrap().to_owned();
        Some(Self { node, _agent, cluster, cgroup })
    }
}

//! What a container uses.

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use bollard::query_parameters::{InspectContainerOptions, StatsOptions};
use futures_util::StreamExt;

use super::client::{Client, Failure, ask_blocking, found};
use crate::driver::{Layer, Usage};

const PATIENCE: Duration = Duration::from_secs(5);

/// A container's first process.
#[derive(Debug, Clone)]
pub struct Process {
    pub container: String,
    pub pid: i64,
}

impl Process {
    /// The engine takes up to a second to tell, so it is asked only if this process cannot see the cgroup.
    pub fn usage(&self, client: &Client) -> io::Result<Option<Usage>> {
        self.read_cgroup().map_or_else(|| ask_blocking(PATIENCE, self.ask(client)), |usage| Ok(Some(usage)))
    }

    fn read_cgroup(&self) -> Option<Usage> {
        let table = fs::read_to_string(format!("/proc/{}/cgroup", self.pid)).ok()?;
        let read = |controller, file| fs::read_to_string(cgroup(&table, controller, &self.container)?.join(file)).ok();
        let number = |controller, file| read(controller, file)?.trim().parse::<u64>().ok();
        let charged = number("memory", "memory.usage_in_bytes").or_else(|| number("memory", "memory.current"))?;
        let cpu_nanos = number("cpuacct", "cpuacct.usage")
            .or_else(|| Some(fields(&read("cpu", "cpu.stat")?).get("usage_usec")?.saturating_mul(1000)))?;
        Some(usage(charged, &fields(&read("memory", "memory.stat")?), number("pids", "pids.current")?, cpu_nanos))
    }

    async fn ask(&self, client: &Client) -> Result<Option<Usage>, Failure> {
        let options = StatsOptions { stream: false, one_shot: true };
        let answer = client.api()?.stats(&self.container, Some(options)).next().await;
        Ok(found(answer.transpose())?.flatten().and_then(|stats| {
            let (memory, cpu_nanos) = (stats.memory_stats?, stats.cpu_stats?.cpu_usage?.total_usage?);
            let pids = stats.pids_stats.and_then(|pids| pids.current).unwrap_or(0);
            Some(usage(memory.usage?, &memory.stats?, pids, cpu_nanos))
        }))
    }
}

/// The container's own directory, given a process's table of cgroups. `None` if the process is not in the container.
fn cgroup(table: &str, controller: &str, container: &str) -> Option<PathBuf> {
    let rows = || table.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let version_1 = rows().find(|(controllers, _)| controllers.split(',').any(|one| one == controller));
    let (hierarchy, path) = version_1.or_else(|| rows().find(|(controllers, _)| controllers.is_empty()))?;
    let is_own = |path: &&Path| path.file_name().is_some_and(|name| name.to_string_lossy().contains(container));
    let own = Path::new(path.trim_start_matches('/')).ancestors().find(is_own)?;
    Some(Path::new("/sys/fs/cgroup").join(hierarchy).join(own))
}

fn fields(text: &str) -> HashMap<String, u64> {
    let pairs = text.lines().filter_map(|line| line.split_once(' '));
    pairs.filter_map(|(name, value)| Some((name.to_owned(), value.parse().ok()?))).collect()
}

fn usage(charged: u64, memory: &HashMap<String, u64>, pids: u64, cpu_nanos: u64) -> Usage {
    let field = |version_1, version_2| memory.get(version_1).or_else(|| memory.get(version_2)).copied().unwrap_or(0);
    // This leaves out tmpfs, which cannot be reclaimed.
    let cache = field("total_active_file", "active_file") + field("total_inactive_file", "inactive_file");
    Usage {
        memory_rss_bytes: field("total_rss", "anon"),
        memory_used_bytes: Some(charged.saturating_sub(cache)),
        memory_cache_bytes: Some(cache),
        pids,
        cpu_seconds: cpu_nanos as f64 / 1e9,
    }
}

pub async fn layer(client: &Client, container: &str) -> Result<Layer, Failure> {
    let (api, options) = (client.api()?, InspectContainerOptions { size: true });
    let (sized, changes) =
        tokio::join!(api.inspect_container(container, Some(options)), api.container_changes(container));
    Ok(Layer {
        bytes: found(sized)?.and_then(|container| container.size_rw?.try_into().ok()).unwrap_or(0),
        inodes: found(changes)?.flatten().map_or(0, |changes| changes.len() as u64),
    })
}

#[cfg(test)]
mod tests {
    use drayman_harness::{
        docker::{Docker, needs_docker},
        wait_until,
    };

    use super::*;

    #[test]
    fn the_engine_tells_of_a_writable_layer_and_of_usage_that_the_agent_cannot_see() {
        if !needs_docker() {
            return;
        }
        let (docker, client) = (Docker::new(), Client::new(None, std::env::var("DOCKER_HOST").ok()));
        let script = "head -c 3000000 /dev/zero > /a; touch /b /c; dd if=/dev/zero bs=20M count=1 | sleep 600";
        let container = docker.run(&["run", "--detach", &docker.image("app"), "sh", "-c", script]).ok();
        let unseen = Process { container: container.trim().to_owned(), pid: 0 };
        wait_until("its usage", || {
            let usage = unseen.usage(&client).ok().flatten();
            usage.is_some_and(|usage| usage.pids == 3 && usage.memory_rss_bytes >> 20 >= 20 && usage.cpu_seconds > 0.0)
        });
        let measure = |container| ask_blocking(Duration::from_secs(60), layer(&client, container)).unwrap();
        assert_eq!(measure(&unseen.container), Layer { bytes: 3_000_000, inodes: 3 });
        assert_eq!(measure(&docker.name("absent")), Layer::default());
    }

    #[test]
    fn a_cgroup_is_found_in_either_version_and_only_if_it_is_the_containers() {
        let version_1 = "4:cpu,cpuacct:/docker/abc\n0::/";
        assert_eq!(cgroup(version_1, "cpuacct", "abc").unwrap(), Path::new("/sys/fs/cgroup/cpu,cpuacct/docker/abc"));
        let version_2 = "0::/system.slice/docker-abc.scope/init.scope";
        let own = Path::new("/sys/fs/cgroup/system.slice/docker-abc.scope");
        assert_eq!(cgroup(version_2, "memory", "abc").unwrap(), own);
        assert_eq!(cgroup(version_2, "memory", "def"), None);
    }
}

//! Namespaces for processes, mounts and networks, which keep the run off the machine and end with it.
//!
//! Each host's network is joined to a bridge, which is in a namespace of its own with the rules that cut it.

use std::{
    fmt::Write as _,
    fs::{self, File},
    io::{BufRead, BufReader},
    os::{fd::AsFd, unix::process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::host::{DISK_BYTES, Host, ROOT};

#[derive(Debug)]
pub struct Lab {
    keeper: Child,
    /// The folder in /proc of the process that made the namespaces.
    holder: PathBuf,
    /// The one place outside the lab that is written to. It is deleted at the end, unless it has `findings.txt`.
    pub folder: PathBuf,
}

impl Lab {
    pub fn build() -> Result<Self> {
        ensure!(rustix::process::geteuid().is_root(), "the fault run needs root, to make namespaces");
        let folder = tempfile::Builder::new().prefix("drayman-faults-").tempdir()?;
        fs::create_dir(folder.path().join("logs"))?;
        let mut keeper = Command::new("sh");
        keeper.args(["-c", include_str!("keeper.sh"), "keeper"]).arg(folder.path()).process_group(0);
        let mut keeper = keeper.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("cannot run sh")?;
        let said = BufReader::new(keeper.stdout.take().context("no pipe")?).lines().map_while(Result::ok);
        let said: Vec<_> = said.take(2).collect();
        let holder = Path::new("/proc").join(said.first().map_or("", String::as_str));
        let lab = Self { keeper, holder, folder: folder.keep() };
        ensure!(said.get(1).is_some_and(|word| word == "ready"), "unshare cannot make the namespaces");
        lab.shell(&furnishing()).context("cannot build the network, which needs iproute2 and nftables")?;
        Ok(lab)
    }

    /// Where the run finds what the lab's processes see at `path`.
    pub fn reach(&self, path: impl AsRef<Path>) -> PathBuf {
        self.holder.join("root").join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
    }

    fn network(&self, host: Option<Host>) -> PathBuf {
        host.map_or_else(|| self.holder.join("ns/net"), |host| self.reach(format!("/run/netns/{host}")))
    }

    /// Moves this thread, and those that it starts later, to the clients' network for good.
    pub fn join(&self) -> Result<()> {
        let network = File::open(self.network(Some(Host::CLIENTS)))?;
        Ok(move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?)
    }

    /// For [`Self::spawn`]. Without a host, it runs beside the bridge.
    pub fn command(&self, host: Option<Host>, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--mount={}", self.holder.join("ns/mnt").display()));
        command.arg(format!("--net={}", self.network(host).display())).arg(program.as_ref());
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").stdin(Stdio::null());
        command
    }

    /// The child must be waited for before the lab can end.
    pub fn spawn(&self, command: &mut Command) -> Result<Child> {
        let processes = File::open(self.holder.join("ns/pid_for_children"))?;
        // A thread whose children go to another namespace can start no more threads.
        let spawn = || {
            move_into_link_name_space(processes.as_fd(), Some(LinkNameSpaceType::ProcessID))?;
            command.spawn().context("cannot run nsenter")
        };
        std::thread::scope(|scope| scope.spawn(spawn).join()).map_err(|_| anyhow!("cannot start a process"))?
    }

    pub fn shell(&self, script: &str) -> Result<()> {
        let mut command = self.command(None, "sh");
        let output = self.spawn(command.args(["-ec", script]).stderr(Stdio::piped()))?.wait_with_output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(())
    }

    /// From now on, drops the packets from the first to the second of each pair, and no others.
    pub fn cut(&self, pairs: impl Iterator<Item = (Host, Host)>) -> Result<()> {
        let rule = |(from, to): (Host, Host)| {
            format!("; add rule bridge lab cuts ip saddr {} ip daddr {} drop", from.address(), to.address())
        };
        self.shell(&format!("nft 'flush chain bridge lab cuts{}'", String::from_iter(pairs.map(rule))))
    }
}

fn furnishing() -> String {
    let mut script = format!(
        "mount -t tmpfs lab /run; mkdir -p {ROOT}/notes
         ip link add name hub type bridge; ip link set hub up
         nft 'add table bridge lab; add chain bridge lab cuts {{ type filter hook forward priority 0; }}'\n"
    );
    for host in Host::all().chain([Host::CLIENTS]) {
        let (address, disk) = (host.address(), host.disk());
        _ = writeln!(
            script,
            "ip netns add {host}
             ip link add name {host} up master hub type veth peer name eth0 netns {host}
             printf 'link set lo up\\nlink set eth0 up\\naddress add {address}/24 dev eth0\\n' | ip -n {host} -batch -
             mkdir {disk}; mount -t tmpfs -o size={DISK_BYTES},mode=755 disk {disk}",
            disk = disk.display()
        );
    }
    script
}

impl Drop for Lab {
    fn drop(&mut self) {
        // This closes its standard input first.
        _ = self.keeper.wait();
    }
}

use std::{
    env, fs,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};

use rustix::process::Signal;

use crate::{Api, Output, Process, is_alive, signal};

/// Every process in a sandbox inherits this, so that none is missed at the end.
const MARKER: &str = "SANDBOX_OF_DRAYMAN_TEST";

/// A folder and a loopback address that no other test uses.
#[derive(Debug)]
pub struct Sandbox {
    drayman: PathBuf,
    folder: tempfile::TempDir,
    ip: Ipv4Addr,
    /// Holds the address against other test runs on this machine.
    _claim: TcpListener,
    commands: AtomicU32,
}

/// A program that `ops/test` installs. `variable` overrides the place.
pub fn tool(variable: &str, installed: &str) -> PathBuf {
    let default = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools").join(installed);
    let path = env::var_os(variable).map_or_else(default, PathBuf::from);
    path.canonicalize().unwrap_or_else(|_| panic!("{} is missing: run ops/test, or set {variable}", path.display()))
}

/// The nats-server that most tests use, and 2.10.27.
pub fn nats_servers() -> [PathBuf; 2] {
    [tool("DRAYMAN_NATS_SERVER", "nats-server"), tool("DRAYMAN_TEST_OLD_NATS", "old/nats-server")]
}

impl Sandbox {
    /// `drayman` is the binary under test.
    pub fn new(drayman: impl Into<PathBuf>) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let claim = (0..1000).find_map(|_| {
            let ip = Ipv4Addr::new(
                127,
                64 + (std::process::id() % 128) as u8,
                NEXT.fetch_add(1, Ordering::Relaxed) as u8,
                1,
            );
            Some((ip, TcpListener::bind((ip, 4600)).ok()?))
        });
        let (ip, _claim) = claim.expect("a free loopback address");
        let folder = tempfile::Builder::new().prefix("drayman-test-").tempdir().unwrap();
        fs::create_dir(folder.path().join("logs")).unwrap();
        Self { drayman: drayman.into(), folder, ip, _claim, commands: AtomicU32::new(0) }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    /// Empty if the file does not exist.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn address(&self, port: u16) -> SocketAddr {
        (self.ip, port).into()
    }

    pub fn http_address(&self) -> SocketAddr {
        self.address(4646)
    }

    pub fn nats_address(&self) -> SocketAddr {
        self.address(4222)
    }

    pub fn nats_url(&self) -> String {
        format!("nats://{}", self.nats_address())
    }

    pub fn api(&self) -> Api {
        Api::new(self.http_address())
    }

    /// Runs in the sandbox's folder, with clients pointed at its gateway.
    pub fn command(&self, program: impl AsRef<Path>, args: &[&str]) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(args).current_dir(self.folder.path());
        for (name, _) in env::vars().filter(|(name, _)| name.starts_with("NOMAD_") || name.starts_with("DRAYMAN_")) {
            command.env_remove(name);
        }
        command.env(MARKER, self.folder.path()).env("NOMAD_ADDR", format!("http://{}", self.http_address()));
        command.env("CHECKPOINT_DISABLE", "1").env("TMPDIR", self.folder.path()).env("RUST_BACKTRACE", "0");
        command
    }

    pub fn drayman_command(&self, args: &[&str]) -> Command {
        let mut command = self.command(&self.drayman, args);
        command.env("DRAYMAN_NATS_SERVER", tool("DRAYMAN_NATS_SERVER", "nats-server"));
        command
    }

    /// Its output is added to `logs/NAME.out` and `logs/NAME.err`.
    pub fn spawn(&self, name: &str, command: Command) -> Process {
        Process::spawn(command, self.path(&format!("logs/{name}.out")), self.path(&format!("logs/{name}.err")))
    }

    /// Starts a command whose output is its alone.
    pub fn begin(&self, command: Command) -> Process {
        self.spawn(&format!("command-{:04}", self.commands.fetch_add(1, Ordering::Relaxed)), command)
    }

    #[track_caller]
    pub fn drayman(&self, args: &[&str]) -> Output {
        self.begin(self.drayman_command(args)).wait()
    }

    /// The stock Nomad command line.
    pub fn nomad_command(&self, args: &[&str]) -> Command {
        self.command(tool("DRAYMAN_TEST_NOMAD", "nomad/bin/nomad"), args)
    }

    #[track_caller]
    pub fn nomad(&self, args: &[&str]) -> Output {
        self.begin(self.nomad_command(args)).wait()
    }

    /// Every live process that was started here, or by one that was.
    pub fn processes(&self) -> Vec<u32> {
        let marker = format!("{MARKER}={}", self.folder.path().display());
        let ours = |pid: &u32| {
            let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            environment.split(|byte| *byte == 0).any(|variable| variable == marker.as_bytes())
                || fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd.starts_with(self.folder.path()))
        };
        let pids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.filter(ours).filter(|pid| is_alive(*pid)).collect()
    }

    pub fn kill_all(&self) {
        for _ in 0..1000 {
            let left = self.processes();
            if left.is_empty() {
                break;
            }
            left.into_iter().for_each(|pid| signal(pid, Signal::KILL));
            std::thread::yield_now();
        }
    }

    fn show_logs(&self) {
        let mut logs: Vec<_> = fs::read_dir(self.path("logs")).unwrap().flatten().map(|entry| entry.path()).collect();
        logs.sort();
        for log in logs.iter().filter(|log| log.extension().is_some_and(|extension| extension == "err")) {
            let text = fs::read_to_string(log).unwrap_or_default();
            let lines: Vec<_> = text.lines().collect();
            if !lines.is_empty() {
                eprintln!("--- {}\n{}", log.display(), lines[lines.len().saturating_sub(25)..].join("\n"));
            }
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.show_logs();
        }
        self.kill_all();
        self.remove_task_cgroups();
        crate::mounts::unmount_all_beneath(self.folder.path());
    }
}

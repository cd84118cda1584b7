//! Images and registries for the machine's own Docker engine.

mod registry;
mod stand_in;

use std::{
    process::Command,
    sync::{OnceLock, atomic::AtomicU32},
    time::{Duration, Instant},
};

use serde_json::Value;

pub use self::registry::Registry;
use crate::{Output, PATIENCE, Sandbox, needs};

/// On each of a test's images, and so on every container that is made from one.
const LABEL: &str = "drayman-test";

#[track_caller]
pub fn needs_docker() -> bool {
    static ANSWERS: OnceLock<bool> = OnceLock::new();
    let ask = || Command::new("docker").arg("version").output().is_ok_and(|output| output.status.success());
    needs("Docker", *ANSWERS.get_or_init(ask))
}

/// A job of one `docker` task, `main`, that runs `script` in a shell. The last three go inside those blocks.
pub fn docker_job(id: &str, kind: &str, image: &str, script: &str, group: &str, task: &str, config: &str) -> String {
    let job = crate::shell_job(id, kind, script, group, task);
    job.replacen(
        "\"raw_exec\"\n      config {",
        &format!("\"docker\"\n      config {{\nimage = {image:?}\n{config}"),
        1,
    )
}

/// One test's share of the engine. Dropping it removes its images, every container that anybody made from them, and
/// the volumes and networks that have a [`Docker::name`]. Make it after the cluster, so that containers go before their
/// folders.
#[derive(Debug)]
pub struct Docker {
    unique: String,
    images: AtomicU32,
    sandbox: Sandbox,
}

impl Default for Docker {
    fn default() -> Self {
        Self::new()
    }
}

impl Docker {
    pub fn new() -> Self {
        let sandbox = Sandbox::new("drayman");
        let folder = sandbox.path("").file_name().unwrap().to_string_lossy().to_lowercase();
        Self { unique: format!("{folder}{}", std::process::id()), images: AtomicU32::new(0), sandbox }
    }

    /// A name for an image, a container, a network or a volume that no other test has.
    pub fn name(&self, name: &str) -> String {
        format!("{}-{name}", self.unique)
    }

    /// Imports a new image of busybox that shares no layer with another, and gives its name. The tag is `1`.
    #[track_caller]
    pub fn image(&self, name: &str) -> String {
        self.image_with(name, &[])
    }

    /// `changes` are those of `docker import`, such as `USER 1234`.
    #[track_caller]
    pub fn image_with(&self, name: &str, changes: &[&str]) -> String {
        self.stand_in(name, &[], changes)
    }

    /// The `docker` command line.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Output {
        self.sandbox.begin(self.command(args)).wait()
    }

    #[track_caller]
    pub fn has_image(&self, image: &str) -> bool {
        let output = self.run(&["image", "inspect", image]);
        assert!(output.code == Some(0) || output.stderr.contains("No such image"), "{}", output.stderr);
        output.code == Some(0)
    }

    /// The IDs of the containers that were made from this test's images, running or not.
    pub fn containers(&self) -> Vec<String> {
        self.labelled("ps")
    }

    #[track_caller]
    pub fn inspect(&self, id: &str) -> Value {
        self.run(&["inspect", id]).json()[0].take()
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.sandbox.command("docker", args);
        command.env("DOCKER_CONFIG", self.sandbox.path(""));
        command
    }

    fn labelled(&self, listing: &str) -> Vec<String> {
        self.lines(&[listing, "--all", "--quiet", "--filter", &format!("label={LABEL}={}", self.unique)])
    }

    /// Never panics, since it runs while a test unwinds.
    fn lines(&self, args: &[&str]) -> Vec<String> {
        let output = self.command(args).output().map(|output| output.stdout).unwrap_or_default();
        String::from_utf8_lossy(&output).lines().map(str::to_owned).collect()
    }

    /// Whether there was anything to remove.
    fn remove(&self, command: &[&str], ids: Vec<String>) -> bool {
        if !ids.is_empty() {
            self.lines(&command.iter().copied().chain(ids.iter().map(String::as_str)).collect::<Vec<_>>());
        }
        !ids.is_empty()
    }
}

impl Drop for Docker {
    /// An agent that still runs may make another container, until the images are gone.
    fn drop(&mut self) {
        let (began, named) = (Instant::now(), format!("name={}", self.unique));
        while self.remove(&["rm", "--force", "--volumes"], self.containers())
            | self.remove(&["rmi", "--force"], self.labelled("images"))
            | self.remove(&["volume", "rm"], self.lines(&["volume", "ls", "--quiet", "--filter", &named]))
            | self.remove(&["network", "rm"], self.lines(&["network", "ls", "--quiet", "--filter", &named]))
        {
            if began.elapsed() > PATIENCE {
                return assert!(std::thread::panicking(), "cannot remove all of {}", self.unique);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

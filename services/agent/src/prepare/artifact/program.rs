//! Runs the node's `git` or `hg`.

use std::{env, ffi::OsString, io, path::Path, process::Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
};

use crate::environment::Variables;

const INHERITED: &str = "PATH HOME HTTP_PROXY HTTPS_PROXY NO_PROXY ALL_PROXY http_proxy https_proxy no_proxy all_proxy \
    GIT_SSL_CAINFO GIT_SSL_CAPATH SSL_CERT_FILE SSL_CERT_DIR";
const MAX_COMPLAINT_BYTES: u64 = 64 * 1024;

pub struct Program {
    name: &'static str,
    /// They come before the others in every call.
    options: Vec<&'static str>,
    variables: Vec<(String, OsString)>,
}

/// Takes its helpers with it when it is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // It has an ID only until it has been waited for, so that is still its own.
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl Program {
    pub fn new(name: &'static str, options: Vec<&'static str>, inherited: &Variables) -> Self {
        let usual = INHERITED.split(' ').filter_map(|name| Some((name.to_owned(), env::var_os(name)?)));
        let more = inherited.iter().map(|(name, value)| (name.clone(), value.into()));
        Self { name, options, variables: usual.chain(more).collect() }
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.push((name.to_owned(), value.into()));
    }

    pub async fn run(&self, directory: &Path, args: &[&str]) -> io::Result<()> {
        let (name, mut command) = (self.name, Command::new(self.name));
        command.args(&self.options).args(args).current_dir(directory).process_group(0);
        command.env_clear().envs(self.variables.iter().cloned()).stdin(Stdio::null()).stdout(Stdio::null());
        let child = command.stderr(Stdio::piped()).spawn();
        let mut running = Running(child.map_err(|error| io::Error::other(format!("cannot run {name}: {error}")))?);
        let mut complaint = Vec::new();
        if let Some(stderr) = running.0.stderr.take() {
            stderr.take(MAX_COMPLAINT_BYTES).read_to_end(&mut complaint).await?;
        }
        if running.0.wait().await?.success() {
            return Ok(());
        }
        let complaint = String::from_utf8_lossy(&complaint).split_whitespace().collect::<Vec<_>>().join(" ");
        Err(io::Error::other(format!("{name} says: {:.600}", without_credentials(&complaint))))
    }
}

/// git repeats an address as it is if it cannot make sense of it, as when a password holds a slash.
fn without_credentials(complaint: &str) -> String {
    let clean = |word: &str| match word.split_once("://") {
        Some((scheme, rest)) => format!("{scheme}://{}", rest.rsplit('@').next().unwrap_or_default()),
        None => word.to_owned(),
    };
    complaint.split(' ').map(clean).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_complaint_loses_its_passwords() {
        let clean = super::without_credentials("unable to access 'https://me:a/b@host/r.git/': git@host said no");
        assert_eq!(clean, "unable to access 'https://host/r.git/': git@host said no");
    }
}

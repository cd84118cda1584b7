//! Clones a repository with the node's `git`.

use std::{
    env,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::Stdio,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use drayman_config::Artifacts;
use drayman_events::{Span, download::Git};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    fs::OpenOptions,
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
};

use super::http::Address;

const INHERITED: &str = "PATH HOME HTTP_PROXY HTTPS_PROXY NO_PROXY ALL_PROXY http_proxy https_proxy no_proxy all_proxy \
    GIT_SSL_CAINFO GIT_SSL_CAPATH";
const MAX_COMPLAINT_BYTES: u64 = 64 * 1024;

/// Gives the clone's path, which is in `staging`.
pub async fn clone(
    address: &str,
    options: &Git,
    insecure: bool,
    limits: &Artifacts,
    staging: &Path,
) -> io::Result<PathBuf> {
    let names = INHERITED.split(' ').chain(limits.git_variables.iter().map(String::as_str));
    let mut variables: Vec<_> = names.filter_map(|name| Some((name.to_owned(), env::var_os(name)?))).collect();
    let mut set = |name: &str, value: OsString| variables.push((name.to_owned(), value));
    set("GIT_TERMINAL_PROMPT", "0".into());
    // Not even a submodule may name the node's own files, or a command.
    set("GIT_ALLOW_PROTOCOL", "http:https:ssh:git".into());
    if insecure {
        set("GIT_SSL_NO_VERIFY", "true".into());
    }
    let mut address = address.to_owned();
    // So that credentials are neither among a process's arguments, nor left in the clone.
    if let Some(Address { origin, rest, authorization: Some(authorization) }) = Address::parse(&address) {
        set("GIT_CONFIG_COUNT", "1".into());
        set("GIT_CONFIG_KEY_0", format!("http.{origin}/.extraHeader").into());
        set("GIT_CONFIG_VALUE_0", format!("Authorization: {authorization}").into());
        address = origin + &rest;
    }
    if let Some(key) = &options.ssh_key {
        set("DRAYMAN_SSH_KEY", store_key(key, staging).await?.into());
        set("GIT_SSH_COMMAND", "ssh -o BatchMode=yes -o IdentitiesOnly=yes -i \"$DRAYMAN_SSH_KEY\"".into());
    }

    let (path, depth) = (staging.join("clone"), options.depth.map(|depth| format!("--depth={depth}")));
    let steps = async {
        // A shallow clone has only what was named.
        let branch = options.reference.as_ref().filter(|_| depth.is_some()).map(|name| format!("--branch={name}"));
        let flags = depth.iter().chain(&branch).map(String::as_str);
        let args: Vec<_> = ["clone", "--quiet"].into_iter().chain(flags).chain(["--", &address, "clone"]).collect();
        git(staging, &variables, &args).await?;
        if let Some(reference) = options.reference.as_ref().filter(|_| branch.is_none()) {
            git(&path, &variables, &["checkout", "--quiet", reference, "--"]).await?;
        }
        git(&path, &variables, &["submodule", "--quiet", "update", "--init", "--recursive"]).await
    };
    match limits.git_timeout {
        Span::ZERO => steps.await?,
        limit => {
            let late = |_| io::Error::other(format!("it took longer than `git_timeout`, {limit}"));
            tokio::time::timeout(limit.into(), steps).await.map_err(late)??;
        }
    }
    Ok(path)
}

async fn store_key(encoded: &str, staging: &Path) -> io::Result<PathBuf> {
    let key = BASE64_STANDARD.decode(encoded.replace(char::is_whitespace, ""));
    let (key, path) = (key.map_err(|_| io::Error::other("`sshkey` is not base64"))?, staging.join("key"));
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path).await?;
    // `ssh` refuses a key whose last line is not ended.
    file.write_all(&[key.trim_ascii_end(), b"\n"].concat()).await?;
    file.flush().await.map(|()| path)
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

async fn git(directory: &Path, variables: &[(String, OsString)], args: &[&str]) -> io::Result<()> {
    let mut command = Command::new("git");
    command.args(["-c", "core.hooksPath=/dev/null"]).args(args).current_dir(directory).process_group(0);
    command.env_clear().envs(variables.iter().cloned()).stdin(Stdio::null()).stdout(Stdio::null());
    let child = command.stderr(Stdio::piped()).spawn();
    let mut running = Running(child.map_err(|error| io::Error::other(format!("cannot run git: {error}")))?);
    let mut complaint = Vec::new();
    if let Some(stderr) = running.0.stderr.take() {
        stderr.take(MAX_COMPLAINT_BYTES).read_to_end(&mut complaint).await?;
    }
    if running.0.wait().await?.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&complaint).split_whitespace().collect::<Vec<_>>().join(" ");
    Err(io::Error::other(format!("git says: {:.600}", without_credentials(&complaint))))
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

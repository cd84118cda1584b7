//! Clones a repository with the node's `git`.

use std::{io, path::Path};

use base64::prelude::{BASE64_STANDARD, Engine};
use drayman_events::download::Git;

use super::{CLONE, http::Address, program::Program, write_secret};
use crate::environment::Variables;

pub async fn clone(source: &Git, insecure: bool, inherited: &Variables, staging: &Path) -> io::Result<()> {
    let mut git = Program::new("git", vec!["-c", "core.hooksPath=/dev/null"], inherited);
    git.set("GIT_TERMINAL_PROMPT", "0");
    // Not even a submodule may name the node's own files, or a command.
    git.set("GIT_ALLOW_PROTOCOL", "http:https:ssh:git");
    if insecure {
        git.set("GIT_SSL_NO_VERIFY", "true");
    }
    let mut address = source.address.clone();
    // So that credentials are neither among a process's arguments, nor left in the clone.
    if let Some(parts) = Address::parse(&address)
        && let Some(authorization) = parts.authorization()
    {
        git.set("GIT_CONFIG_COUNT", "1");
        git.set("GIT_CONFIG_KEY_0", format!("http.{}/.extraHeader", parts.origin));
        git.set("GIT_CONFIG_VALUE_0", format!("Authorization: {authorization}"));
        address = parts.origin + &parts.rest;
    }
    if let Some(key) = &source.ssh_key {
        let key = BASE64_STANDARD.decode(key.replace(char::is_whitespace, ""));
        let key = key.map_err(|_| io::Error::other("`sshkey` is not base64"))?;
        // `ssh` refuses a key whose last line is not ended.
        git.set("DRAYMAN_SSH_KEY", write_secret(staging, &[key.trim_ascii_end(), b"\n"].concat()).await?);
        git.set("GIT_SSH_COMMAND", "ssh -o BatchMode=yes -o IdentitiesOnly=yes -i \"$DRAYMAN_SSH_KEY\"");
    }

    let (path, depth) = (staging.join(CLONE), source.depth.map(|depth| format!("--depth={depth}")));
    // A shallow clone has only what was named.
    let branch = source.reference.as_ref().filter(|_| depth.is_some()).map(|name| format!("--branch={name}"));
    let flags = depth.iter().chain(&branch).map(String::as_str);
    let args: Vec<_> = ["clone", "--quiet"].into_iter().chain(flags).chain(["--", &address, CLONE]).collect();
    git.run(staging, &args).await?;
    if let Some(reference) = source.reference.as_ref().filter(|_| branch.is_none()) {
        git.run(&path, &["checkout", "--quiet", reference, "--"]).await?;
    }
    git.run(&path, &["submodule", "--quiet", "update", "--init", "--recursive"]).await
}

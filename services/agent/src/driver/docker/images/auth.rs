//! Finds the credentials for a registry in a file like Docker's `config.json`.

use std::{collections::BTreeMap, path::Path, process::Stdio, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bollard::auth::DockerCredentials;
use serde::Deserialize;
use tokio::{io::AsyncWriteExt, process::Command};

use super::reference::{DOCKER_HUB, registry_of};

const HELPER_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct File {
    auths: BTreeMap<String, DockerCredentials>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

/// `None` if the file has none for this registry. No error quotes the file.
pub async fn look_up(path: &Path, registry: &str) -> Result<Option<DockerCredentials>, String> {
    let unfit = |why: String| format!("cannot get credentials from {}: {why}", path.display());
    let bytes = tokio::fs::read(path).await.map_err(|error| unfit(error.to_string()))?;
    let file: File = serde_json::from_slice(&bytes)
        .map_err(|error| unfit(format!("line {} is not as in a config.json", error.line())))?;
    let helper = entry(file.cred_helpers, registry).unwrap_or(file.creds_store);
    let server = if registry == DOCKER_HUB { "https://index.docker.io/v1/" } else { registry };
    let found = match &*helper {
        "" => entry(file.auths, registry).map(decode).transpose(),
        helper => ask(helper, server).await.map_err(|why| format!("docker-credential-{helper}: {why}")),
    };
    Ok(found.map_err(unfit)?.map(|found| DockerCredentials { serveraddress: Some(server.to_owned()), ..found }))
}

fn entry<T>(entries: BTreeMap<String, T>, registry: &str) -> Option<T> {
    entries.into_iter().find_map(|(address, entry)| (registry_of(&address) == registry).then_some(entry))
}

fn decode(mut entry: DockerCredentials) -> Result<DockerCredentials, String> {
    let Some(encoded) = entry.auth.take().filter(|encoded| !encoded.is_empty()) else { return Ok(entry) };
    let text = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
    let (username, password) = text.split_once(':').ok_or("`auth` is not USER:PASSWORD in base64")?;
    Ok(DockerCredentials { username: Some(username.to_owned()), password: Some(password.to_owned()), ..entry })
}

async fn ask(helper: &str, server: &str) -> Result<Option<DockerCredentials>, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Answer {
        username: String,
        secret: String,
    }
    let run = async {
        let mut command = Command::new(format!("docker-credential-{helper}"));
        command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
        let mut child = command.spawn()?;
        if let Some(mut input) = child.stdin.take() {
            _ = input.write_all(server.as_bytes()).await;
        }
        child.wait_with_output().await
    };
    let output = tokio::time::timeout(HELPER_PATIENCE, run).await.map_err(|_| "it does not answer")?;
    let output = output.map_err(|error| error.to_string())?;
    if !output.status.success() {
        let has_none = output.stdout.starts_with(b"credentials not found");
        return if has_none { Ok(None) } else { Err(output.status.to_string()) };
    }
    let Answer { username, secret } = serde_json::from_slice(&output.stdout).map_err(|_| "its answer is unreadable")?;
    Ok(Some(match &*username {
        "<token>" => DockerCredentials { identitytoken: Some(secret), ..Default::default() },
        _ => DockerCredentials { username: Some(username), password: Some(secret), ..Default::default() },
    }))
}

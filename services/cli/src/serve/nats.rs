//! Finds a nats-server that can be trusted with the log, and configures it.

use std::{
    env, fs,
    io::Write,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, bail, ensure};
use drayman_bus::{MIN_SERVER_VERSION, server_is_usable};
use drayman_credentials::{Folder, quoted};
use drayman_events::{Span, subjects::STREAM};
use tracing::warn;

use super::peers::{Peer, Routes};

const VARIABLE: &str = "DRAYMAN_NATS_SERVER";
/// In the store of a server that has joined others, which know it by this name.
const NAME_FILE: &str = "server-name";
/// The account that NATS uses when nobody signs in.
const OPEN_ACCOUNT: &str = "$G";
const EXPIRY_WARNING: Span = Span::from_secs(30 * 24 * 3600);
const MOVE: &str = "move it with `drayman log export` and `drayman log restore`, into a new data folder";

pub fn find_server() -> anyhow::Result<PathBuf> {
    let named = env::var_os(VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
    let program = named.clone().unwrap_or_else(|| "nats-server".into());
    let problem = match Command::new(&program).arg("--version").output() {
        Err(error) if named.is_none() && error.kind() == std::io::ErrorKind::NotFound => {
            "there is none on PATH".to_owned()
        }
        Err(error) => format!("{} cannot be run: {error}", program.display()),
        Ok(output) => match String::from_utf8_lossy(&output.stdout).trim().strip_prefix("nats-server: ") {
            Some(version) if server_is_usable(version) => return Ok(program),
            Some(version) => format!("{} is {version}", program.display()),
            None => format!("{} does not give its version", program.display()),
        },
    };
    bail!(
        "Drayman needs nats-server {MIN_SERVER_VERSION} or newer, and {problem}.\n\
         Get it from https://github.com/nats-io/nats-server/releases, or run `ops/get-nats-server` in Drayman's source.\n\
         Then put it on PATH, or name it in {VARIABLE}."
    )
}

/// Without `sync_interval: always`, a power cut loses up to two minutes of acknowledged writes.
pub fn configuration(
    listen: SocketAddr,
    store: &Path,
    routes: Option<&Routes>,
    credentials: Option<&Folder>,
) -> anyhow::Result<String> {
    let account = credentials.map_or(Ok(OPEN_ACCOUNT.to_owned()), |folder| folder.authority.account())?;
    check_store(store, &account, routes.is_some())?;
    let limit = storage_limit(store).map(|bytes| format!("  max_file_store: {bytes}\n")).unwrap_or_default();
    let store_dir = quoted(store);
    let mut text =
        format!("listen: \"{listen}\"\njetstream {{\n  store_dir: {store_dir}\n  sync_interval: always\n{limit}}}\n");
    if let Some(folder) = credentials {
        check_certificate(folder, routes)?;
        text += &folder.server_settings(&store.join("resolver"))?;
    }
    if let Some(Routes { listen, peers }) = routes {
        let peers: Vec<_> = peers.iter().map(|peer| format!("\"nats://{peer}\"")).collect();
        let (peers, tls) = (peers.join(", "), credentials.map(Folder::route_settings).unwrap_or_default());
        text += &format!("server_name: \"{}\"\n", server_name(store, *listen)?);
        text += &format!("cluster {{\n  name: drayman\n  listen: \"{listen}\"\n  routes: [{peers}]\n  {tls}\n}}\n");
    }
    Ok(text)
}

/// nats-server would start all the same, and nothing could connect.
fn check_certificate(folder: &Folder, routes: Option<&Routes>) -> anyhow::Result<()> {
    let (expires, renew) = (folder.coverage.expires, format!("drayman credentials renew {}", folder.path().display()));
    ensure!(expires > drayman_bus::now(), "the certificate expired at {expires}; run `{renew}`");
    if expires < drayman_bus::now() + EXPIRY_WARNING {
        warn!("the certificate expires at {expires}; run `{renew}`");
    }
    for Peer { host, .. } in routes.iter().flat_map(|routes| &routes.peers) {
        ensure!(folder.coverage.includes(host), "the certificate is not for {host}; run `{renew} --host {host}`");
    }
    Ok(())
}

/// A joined nats-server deletes the streams that it made alone, and a lone one would fork those of its cluster. Under
/// another account the log would be out of sight, and an empty cluster would take its place.
fn check_store(store: &Path, account: &str, joining: bool) -> anyhow::Result<()> {
    let accounts = fs::read_dir(store.join("jetstream")).into_iter().flatten().flatten();
    for holder in accounts.filter(|account| account.path().join("streams").join(STREAM).exists()) {
        let (joined, store, holder) = (store.join(NAME_FILE).exists(), store.display(), holder.file_name());
        if holder != account {
            ensure!(holder != OPEN_ACCOUNT, "{store} holds the log of a cluster without credentials; {MOVE}");
            bail!("{store} holds the log of a cluster with credentials; pass --credentials with that cluster's folder");
        }
        ensure!(joining || !joined, "{store} holds one replica of a cluster's log; pass --join as before");
        ensure!(joined || !joining, "{store} holds the log of a single server, which --join would delete; {MOVE}");
    }
    if !joining {
        _ = fs::remove_file(store.join(NAME_FILE));
    }
    Ok(())
}

/// Chosen once, because a server that returns under another name counts as one more member.
fn server_name(store: &Path, routes: SocketAddr) -> anyhow::Result<String> {
    let file = store.join(NAME_FILE);
    if !file.exists() {
        let host = match routes.ip() {
            ip if ip.is_unspecified() => rustix::system::uname().nodename().to_string_lossy().into_owned(),
            ip => ip.to_string(),
        };
        let name = format!("{}-{}", host.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-"), routes.port());
        let mut draft = tempfile::NamedTempFile::new_in(store)?;
        writeln!(draft, "{name}").and_then(|()| draft.as_file().sync_all())?;
        draft.persist(&file).with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?.trim().to_owned())
}

/// What is stored already, and three quarters of the free space. Some servers' default leaves out the first, so after
/// a restart they refuse every write, even those of a compaction, with most of the disk free.
fn storage_limit(store: &Path) -> Option<u64> {
    let disk = store.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok())?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    Some(bytes_in(store).saturating_add(free / 4 * 3).min(i64::MAX as u64)).filter(|limit| *limit > 0)
}

fn bytes_in(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => bytes_in(&entry.path()),
        metadata => metadata.map_or(0, |metadata| metadata.len()),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}

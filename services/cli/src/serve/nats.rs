//! Finds a nats-server that can be trusted with the log, and configures it.

use std::{
    env, fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::bail;
use drayman_bus::{MIN_SERVER_VERSION, server_is_usable};

const VARIABLE: &str = "DRAYMAN_NATS_SERVER";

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
pub fn configuration(listen: SocketAddr, store: &Path) -> String {
    let limit = storage_limit(store).map(|bytes| format!("  max_file_store: {bytes}\n")).unwrap_or_default();
    let store = store.display().to_string().replace('\\', "\\\\").replace('"', "\\\"");
    format!("listen: \"{listen}\"\njetstream {{\n  store_dir: \"{store}\"\n  sync_interval: always\n{limit}}}\n")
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

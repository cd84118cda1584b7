//! A cluster's folder, before it is used and after.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use drayman_agent::is_data_dir_in_use;
use tracing::warn;

/// The agents of a `dev` that was killed outlive it for as long as their tasks take to stop.
pub fn await_earlier_agents(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_name().to_string_lossy().starts_with("agent-") && is_data_dir_in_use(&path) {
            _ = writeln!(io::stdout(), "Waiting for the earlier agent in {} to stop its tasks.", path.display());
            while is_data_dir_in_use(&path) {
                std::thread::sleep(Duration::from_millis(50));
            }
        }
    }
    Ok(())
}

/// Removed when it is dropped.
pub struct Temporary(PathBuf);

impl Temporary {
    pub fn create() -> io::Result<Self> {
        Ok(Self(tempfile::Builder::new().prefix("drayman-dev-").tempdir()?.keep()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let removed = fs::remove_dir_all(&self.0).or_else(|_| {
            make_writable(&self.0);
            fs::remove_dir_all(&self.0)
        });
        if let Some(error) = removed.err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
            warn!("cannot remove the temporary folder {}: {error}", self.0.display());
        }
    }
}

/// Every directory under `root` that it can, following no link. Tasks leave read-only ones, as Go's module cache is.
fn make_writable(root: &Path) {
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        if path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            _ = fs::set_permissions(&path, Permissions::from_mode(0o700));
            pending.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn read_only_directories_are_opened_up_and_removed_but_not_through_a_link() {
        let (folder, outside) = (Temporary::create().unwrap(), tempfile::tempdir().unwrap());
        let inner = folder.path().join("a/b");
        fs::create_dir_all(&inner).unwrap();
        std::os::unix::fs::symlink(outside.path(), inner.join("link")).unwrap();
        let seal = |path: &Path| fs::set_permissions(path, Permissions::from_mode(0o500)).unwrap();
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        seal(&inner);
        seal(outside.path());
        make_writable(folder.path());
        assert_eq!((mode(&inner), mode(outside.path())), (0o700, 0o500));

        seal(&inner);
        let path = folder.path().to_owned();
        drop(folder);
        assert!(!path.exists() && outside.path().exists());
    }
}

//! Empties a run's cgroup and removes it.

use std::{
    collections::BTreeSet,
    fs, io,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::{Cgroup, Controller, files};

const PATIENCE: Duration = Duration::from_secs(5);
/// Processes that are held open at a time.
const BATCH: usize = 256;

impl Cgroup {
    /// Kills all that is in it. Fails with `ResourceBusy` if something does not die. One that is gone is no error.
    pub fn remove(&self) -> io::Result<()> {
        let began = Instant::now();
        for directory in self.distinct() {
            while let Err(error) = remove_tree(directory) {
                if error.kind() != io::ErrorKind::ResourceBusy || began.elapsed() > PATIENCE {
                    return Err(error);
                }
                // Otherwise they may multiply as fast as they are killed.
                _ = self.directory(Controller::Pids).and_then(|pids| files::write(pids, "pids.max", 0));
                thread::sleep((began.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(100)));
            }
            // The kernel refuses while it holds another run.
            _ = directory.parent().map(fs::remove_dir);
        }
        Ok(())
    }
}

/// A task that runs as root can make cgroups of its own.
fn remove_tree(directory: &Path) -> io::Result<()> {
    let outcome = fs::remove_dir(directory).or_else(|error| {
        if error.kind() != io::ErrorKind::ResourceBusy {
            return Err(error);
        }
        kill_members(directory)?;
        let children = fs::read_dir(directory)?.flatten().map(|entry| entry.path()).filter(|path| path.is_dir());
        children.for_each(|child| _ = remove_tree(&child));
        fs::remove_dir(directory)
    });
    outcome.or_else(|error| if files::is_gone(&error) { Ok(()) } else { Err(files::about(directory, error)) })
}

fn kill_members(directory: &Path) -> io::Result<()> {
    if files::write(directory, "cgroup.kill", 1).is_ok() {
        return Ok(());
    }
    for batch in files::members(directory)?.chunks(BATCH) {
        let open = |pid: &i32| Some((*pid, pidfd_open(Pid::from_raw(*pid)?, PidfdFlags::empty()).ok()?));
        let handles: Vec<_> = batch.iter().filter_map(open).collect();
        // Listed again after opening, so that no handle is to a stranger that has been given the ID.
        let listed = BTreeSet::from_iter(files::members(directory)?);
        for (_, process) in handles.iter().filter(|(pid, _)| listed.contains(pid)) {
            _ = pidfd_send_signal(process, Signal::KILL);
        }
    }
    Ok(())
}

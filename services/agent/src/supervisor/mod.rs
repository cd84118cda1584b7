//! The process that holds one run of a task, its output and its exit status, so that they outlive the agent.
//!
//! It has one thread, and sleeps until the task writes or a signal comes. As a child subreaper it becomes the parent
//! of every process that the task leaves behind, so the task is gone exactly when it has no children. It stays outside
//! the task's cgroup and namespaces.

pub mod cgroup;
pub mod contract;
pub mod isolation;
pub mod nursery;
mod os;
pub mod rotation;
mod spawn;
mod task;
pub mod usher;

use std::{
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
    process::ExitCode,
};

use rustix::process;

pub use self::os::send_order;
use self::{
    contract::{Entry, Spec},
    os::Signals,
    task::Task,
};
use crate::procfs;

/// The whole life of a supervisor, or of a process that serves one. Call it before anything opens a file or starts a
/// thread.
pub fn supervise() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(2).collect();
    ExitCode::from(match &arguments[..] {
        [flag, rest @ ..] if flag == usher::FLAG => usher::usher(rest),
        [only] if *only == *nursery::argument() => exit_code(nursery::serve(|| exit_code(run()))),
        _ => exit_code(os::close_descriptors_from(3).and_then(|()| run())),
    })
}

fn exit_code(outcome: io::Result<()>) -> u8 {
    outcome.inspect_err(|error| _ = writeln!(io::stderr(), "{error}")).is_err().into()
}

fn not_for_people() -> io::Error {
    io::Error::other("this command is for the agent's own use")
}

/// Only the three standard files may be open.
fn run() -> io::Result<()> {
    if !rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(io::stdin())?.st_mode).is_file() {
        return Err(not_for_people());
    }
    let signals = Signals::take_over()?;
    process::setsid()?;
    process::set_child_subreaper(Some(process::getpid()))?;
    rustix::thread::set_name(c"drayman-task")?;
    let spec: Spec = serde_json::from_slice(io::read_to_string(io::stdin())?.as_bytes())?;
    let mut journal = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let null = File::options().read(true).write(true).open("/dev/null")?;

    // This also takes the disk block that the later entries fit in, so they can be written on a full disk.
    note(&mut journal, &Entry::Supervisor(procfs::Identity::own()?))?;
    let cgroup = spec.cgroup.as_ref().map(|(cgroup, _)| cgroup.clone());
    cgroup.iter().try_for_each(|cgroup| note(&mut journal, &Entry::Cgroup(cgroup.clone())))?;
    // Should this fail, the agent tries again and says why.
    let remove_cgroup = || cgroup.iter().for_each(|cgroup| _ = cgroup.remove());
    let task = match Task::spawn(spec) {
        Ok(task) => task,
        Err(error) => {
            os::await_children();
            remove_cgroup();
            return note(&mut journal, &Entry::StartFailed(error));
        }
    };
    _ = task.first_process().and_then(|first| note(&mut journal, &Entry::FirstProcess(first)));
    _ = note(&mut journal, &Entry::Started { at: drayman_bus::now() });
    _ = rustix::stdio::dup2_stderr(&null);

    let exit = task.attend(signals);
    note(&mut journal, &Entry::Exited { at: drayman_bus::now(), exit })?;
    remove_cgroup();
    journal.sync_all()?;
    // The journal's directory.
    File::open(".")?.sync_all()
}

fn note(journal: &mut File, entry: &Entry) -> io::Result<()> {
    journal.write_all((serde_json::to_string(entry)? + "\n").as_bytes())
}

//! Starts a task's first process.

use std::{
    convert::Infallible,
    env, fs,
    io::{self, PipeWriter, Read, Write},
    os::unix::{fs::fchown, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use rustix::process::{self, Pid, Resource, Rlimit, Signal};

use super::{contract::Spec, os};
use crate::core::StartError;

/// How much likelier than the agent a task is to be killed when memory runs out, in thousandths of all memory.
const OOM_HANDICAP: i32 = 500;
const OOM_SCORE_ADJ: &str = "/proc/self/oom_score_adj";

/// Returns once the child runs the task's command. `outputs` are its standard output and error.
pub fn first_process(spec: &Spec, outputs: Option<[PipeWriter; 2]>) -> Result<Pid, StartError> {
    let unborn = |error| StartError::from_io("cannot start a process", &error);
    let (mut complaints, mut complain) = io::pipe().map_err(unborn)?;
    let (supervisor, birthplace) = (process::getpid(), spec.cgroup.as_ref().and_then(|(own, _)| own.birthplace()));
    let child = os::fork(birthplace, move |born_inside| {
        let Err(error) = become_task(spec, outputs, supervisor, born_inside);
        _ = complain.write_all(&serde_json::to_vec(&error).unwrap_or_default());
    });
    let child = child.map_err(unborn)?;
    // Running the command closes the pipe.
    let mut complaint = Vec::new();
    _ = complaints.read_to_end(&mut complaint);
    serde_json::from_slice(&complaint).map_or(Ok(child), Err)
}

fn become_task(
    spec: &Spec,
    outputs: Option<[PipeWriter; 2]>,
    supervisor: Pid,
    is_in_cgroup: bool,
) -> Result<Infallible, StartError> {
    if let Some((cgroup, _)) = spec.cgroup.as_ref().filter(|_| !is_in_cgroup) {
        cgroup.join().map_err(|error| StartError::passing("cannot join its cgroup", &error))?;
    }
    take_limits(spec);

    if let Some(isolation) = &spec.isolation {
        let user = isolation.user;
        // Only its owner can open a pipe again, as `> /dev/stderr` does.
        (outputs.iter().flatten().try_for_each(|pipe| fchown(pipe, Some(user.uid), Some(user.gid))))
            .and_then(|()| isolation.enter())
            .map_err(|error| StartError::passing("cannot isolate it", &error))?;
    } else if let Some((user, groups)) = &spec.user {
        (outputs.iter().flatten().try_for_each(|pipe| fchown(pipe, Some(user.uid), Some(user.gid))))
            .and_then(|()| user.switch_to(groups))
            .map_err(|error| StartError::from_io("cannot become its user", &error))?;
    }
    if !spec.has_own_pids() {
        // After the change of user, which would undo it.
        _ = process::set_parent_process_death_signal(Some(Signal::KILL));
        if process::getppid() != Some(supervisor) {
            return Err(StartError::lasting("its supervisor was killed"));
        }
    }

    let failed =
        |what, path: &Path, error| StartError::from_io(&format!("{what} {:.200?}", path.to_string_lossy()), &error);
    env::set_current_dir(&spec.work_dir).map_err(|error| failed("cannot enter", &spec.work_dir, error))?;
    let program = locate(spec, &spec.command);
    let [stdout, stderr] = outputs.map_or_else(|| [Stdio::null(), Stdio::null()], |pipes| pipes.map(Stdio::from));
    let mut command = Command::new(&program);
    command.args(&spec.args).envs(spec.env.iter().cloned()).process_group(0);
    os::unblock_signals();
    Err(failed("cannot run", &program, command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).exec()))
}

pub fn take_limits(spec: &Spec) {
    let inherited: i32 = fs::read_to_string(OOM_SCORE_ADJ).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0);
    let usual = (inherited.max(0) + OOM_HANDICAP).min(1000);
    _ = fs::write(OOM_SCORE_ADJ, spec.oom_score_adj.map_or(usual, |score| score.max(inherited)).to_string());
    _ = process::setrlimit(
        Resource::Nofile,
        Rlimit { current: spec.open_files, ..process::getrlimit(Resource::Nofile) },
    );
}

/// Looks as the task, so that a link leads nowhere that it could not go. What is not found is left for PATH.
pub fn locate(spec: &Spec, command: &Path) -> PathBuf {
    // Jobs write `/local/run` whatever their driver.
    let relative = command.strip_prefix("/").ok().filter(|_| !command.exists()).unwrap_or(command);
    let mut candidates = spec.command_dirs.iter().map(|directory| directory.join(relative));
    candidates.find(|path| path.is_file()).unwrap_or_else(|| command.to_owned())
}

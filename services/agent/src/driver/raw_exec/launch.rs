//! Starts a run's supervisor.

use std::{
    fs::File,
    io::{self, Seek, Write},
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
};

use drayman_events::{Signal, job::Driver};
use rustix::fs::{MemfdFlags, memfd_create};
use tokio::{io::AsyncReadExt, process::ChildStderr};

use super::{MARKER, RawExec};
use crate::{
    SUPERVISOR_COMMAND,
    core::{RunId, StartError},
    driver::Launch,
    environment::Environment,
    layout::TaskDirs,
    supervisor::contract::{LogSpec, Spec},
};

/// A command on a hung filesystem holds up other starts for no longer than this.
const TURN: std::time::Duration = std::time::Duration::from_secs(1);

impl RawExec {
    /// Returns once the supervisor has tried to start the task, with anything that it had to complain of.
    pub(super) async fn launch(self: &Arc<Self>, run: &RunId, launch: Launch) -> Result<(Child, String), StartError> {
        if !self.enabled {
            return Err(StartError::lasting("the raw_exec driver is not enabled on this node"));
        }
        let _turn = self.starts.acquire().await;
        let (driver, run) = (self.clone(), run.clone());
        let mut supervisor = crate::blocking(move || {
            let spec = driver.spec(&run, &launch).map_err(StartError::lasting)?;
            driver.spawn(&run, &spec).map_err(|error| StartError::from_io("cannot start its supervisor", &error))
        })
        .await?;
        let mut complaint = String::new();
        if let Some(Ok(mut pipe)) = supervisor.stderr.take().map(ChildStderr::from_std) {
            _ = tokio::time::timeout(TURN, pipe.read_to_string(&mut complaint)).await;
        }
        Ok((supervisor, complaint))
    }

    fn spec(&self, run: &RunId, Launch { assignment, task, node, dirs }: &Launch) -> Result<Spec, String> {
        let Driver::RawExec(options) = &task.driver else { return Err("it is not a raw_exec task".to_owned()) };
        let environment = Environment::new(node, &self.inherited, (run.alloc, assignment, task), dirs)?;
        let work_dir = match &options.work_dir {
            Some(path) => PathBuf::from(environment.fill_option(path)?),
            None => dirs.task.clone(),
        };
        if !work_dir.is_absolute() {
            return Err(format!("`work_dir` must be an absolute path, but is {work_dir:?}"));
        }
        if let Some(name) = environment.variables.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
            return Err(format!("{name:?} cannot be the name of an environment variable"));
        }
        let logs = LogSpec {
            alloc_dir: dirs.alloc.clone(),
            task: task.name.to_string(),
            max_files: task.logs.max_files.max(1).into(),
            max_file_bytes: u64::from(task.logs.max_file_mb.max(1)) << 20,
        };
        Ok(Spec {
            command: locate(environment.fill_option(&options.command)?, dirs),
            args: options.args.iter().map(|arg| environment.fill_option(arg)).collect::<Result<_, _>>()?,
            work_dir,
            env: environment.variables.into_iter().chain([(MARKER.to_owned(), run.to_string())]).collect(),
            kill_signal: task.kill_signal.unwrap_or(Signal::Int).number(),
            open_files: self.open_files,
            logs: (!task.logs.disabled).then_some(logs),
        })
    }

    fn spawn(&self, run: &RunId, spec: &Spec) -> io::Result<Child> {
        // In memory, because it may hold secrets. Not a pipe, because the agent may die half way through writing it.
        let mut input = File::from(memfd_create("spec", MemfdFlags::CLOEXEC)?);
        input.write_all(&serde_json::to_vec(spec)?)?;
        input.rewind()?;
        let journal = File::options().append(true).create_new(true).mode(0o600).open(self.journal_path(run))?;
        journal.lock()?;

        // This name still leads to the running program after its file has been replaced.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("drayman").args([SUPERVISOR_COMMAND, &run.to_string()]).current_dir(&self.journals);
        self.withheld.iter().for_each(|name| _ = command.env_remove(name));
        command.stdin(input).stdout(journal).stderr(Stdio::piped()).spawn()
    }
}

/// A relative command that is in neither directory is left for the search of PATH.
fn locate(command: String, dirs: &TaskDirs) -> PathBuf {
    let mut candidates = [dirs.local(), dirs.task.clone()].into_iter().map(|directory| directory.join(&command));
    candidates.find(|path| path.is_file()).unwrap_or_else(|| command.into())
}

/// Why a supervisor ended before it had written anything.
pub(super) fn stillborn(complaint: &str, status: io::Result<ExitStatus>) -> StartError {
    let why = match complaint.trim() {
        "" => status.map_or_else(|error| error.to_string(), |status| status.to_string()),
        complaint => complaint.to_owned(),
    };
    StartError { message: format!("its supervisor failed: {why}"), transient: true }
}

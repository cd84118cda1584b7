//! Starts a run's supervisor.

use std::{
    ffi::OsStr,
    fs::{File, Permissions},
    io::{self, PipeReader, Seek, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::{OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    process::ExitStatus,
    sync::{Arc, PoisonError},
};

use drayman_events::{
    Signal,
    job::{Driver, Exec, RawExec},
};
use drayman_state::suitability::glob_matches;
use rustix::{
    fs::{MemfdFlags, memfd_create},
    process::geteuid,
};
use tokio::{io::AsyncReadExt, net::unix::pipe};

use super::{
    MARKER, Supervisors, capabilities,
    nursery::{Nursery, Supervisor},
};
use crate::{
    account::Account,
    core::{RunId, StartError},
    driver::{Launch, volumes},
    environment::{Environment, Variables},
    prepare::site::Site,
    supervisor::{
        contract::{LogSpec, Spec},
        isolation::{Isolation, User},
    },
};

/// A command on a hung filesystem holds up other starts for no longer than this.
const TURN: std::time::Duration = std::time::Duration::from_secs(1);

impl Supervisors {
    /// Returns once the supervisor has tried to start the task, with anything that it had to complain of.
    pub(super) async fn launch(
        self: &Arc<Self>,
        run: &RunId,
        launch: Launch,
    ) -> Result<(Supervisor, String), StartError> {
        let _turn = self.starts.acquire().await;
        let (driver, run) = (self.clone(), run.clone());
        let (supervisor, complaints) = crate::blocking(move || {
            let spec = driver.spec(&run, &launch).map_err(StartError::lasting)?;
            let opened = match (&spec.isolation, &spec.user) {
                (Some(isolation), _) => launch.dirs.hand_to(isolation.user),
                (None, Some((user, _))) => launch.dirs.admit(*user),
                (None, None) => Ok(()),
            };
            opened.map_err(|error| StartError::from_io("cannot open its directories", &error))?;
            make_executable(&launch, &spec.command);
            driver.spawn(&run, &spec).map_err(|error| StartError::from_io("cannot start its supervisor", &error))
        })
        .await?;
        let mut complaint = String::new();
        if let Ok(mut pipe) = pipe::Receiver::from_owned_fd(complaints.into()) {
            _ = tokio::time::timeout(TURN, pipe.read_to_string(&mut complaint)).await;
        }
        Ok((supervisor, complaint))
    }

    pub(super) fn inherited_by(&self, task: &drayman_events::job::Task) -> Variables {
        let own = own_variables(Account::of(task).ok().flatten().as_ref(), matches!(task.driver, Driver::Exec(_)));
        self.inherited.clone().into_iter().chain(own).collect()
    }

    fn spec(&self, run: &RunId, launch: &Launch) -> Result<Spec, String> {
        let Launch { task, dirs, .. } = launch;
        let (command, args, work_dir, isolated) = match &task.driver {
            Driver::RawExec(RawExec { command, args, work_dir, .. }) => (command, args, work_dir, None),
            Driver::Exec(options) => (&options.command, &options.args, &options.work_dir, Some(options)),
            Driver::Docker(_) => return Err("a container has no supervisor".to_owned()),
        };
        let bare = if let Driver::RawExec(options) = &task.driver { Some(options) } else { None };
        let is_denied = |name: &str| bare.iter().flat_map(|it| &it.denied_envvars).any(|glob| glob_matches(glob, name));
        let (seen, account) = (launch.seen_dirs(), Account::of(task)?);
        let defaults = own_variables(account.as_ref(), isolated.is_some());
        let inherited = self.inherited.clone().into_iter().chain(defaults.clone()).collect();
        let environment = launch.environment(run.alloc, &inherited)?;
        let work_dir = match work_dir {
            Some(path) => PathBuf::from(environment.fill_option(path)?),
            None => seen.task.clone(),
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
        let isolation =
            isolated.map(|options| self.isolation(launch, options, account.as_ref(), &environment)).transpose()?;
        let other = account.filter(|account| isolated.is_none() && account.user.uid != geteuid().as_raw());
        Ok(Spec {
            user: other.map(|account| (account.user, account.groups)),
            command: environment.fill_option(command)?.into(),
            command_dirs: [seen.local(), seen.task],
            args: args.iter().map(|arg| environment.fill_option(arg)).collect::<Result<_, _>>()?,
            work_dir,
            env: defaults
                .into_iter()
                .chain(environment.variables)
                .filter(|(name, _)| !is_denied(name))
                .chain([(MARKER.to_owned(), run.to_string())])
                .collect(),
            unset: self.inherited.keys().filter(|name| is_denied(name)).cloned().collect(),
            oom_score_adj: bare.and_then(|options| options.oom_score_adj?.try_into().ok()),
            kill_signal: task.kill_signal.unwrap_or(Signal::Int).number(),
            open_files: self.open_files,
            logs: (!task.logs.disabled).then_some(logs),
            cgroup: self.limiter.cgroup_of(run).map(|cgroup| (cgroup, self.limiter.limits_of(task))),
            isolation,
        })
    }

    fn isolation(
        &self,
        launch: &Launch,
        options: &Exec,
        account: Option<&Account>,
        environment: &Environment<'_>,
    ) -> Result<Isolation, String> {
        if (options.host_pids || options.host_ipc) && !self.allow_host_modes {
            let needed = "needs `allow_host_modes = true` in this node's exec plugin";
            return Err(format!("`{}_mode = \"host\"` {needed}", if options.host_pids { "pid" } else { "ipc" }));
        }
        // An operator may have linked `alloc` to another disk.
        let hidden = [self.data.root().to_owned()].into_iter().chain(self.data.allocs().canonicalize()).collect();
        let fill =
            |names: &[String]| names.iter().map(|name| environment.fill_option(name)).collect::<Result<Vec<_>, _>>();
        Ok(Isolation {
            task_dir: launch.dirs.task.clone(),
            shared_dir: launch.dirs.shared(),
            hidden,
            host_pids: options.host_pids,
            host_ipc: options.host_ipc,
            user: account.map_or(self.nobody, |account| account.user),
            groups: account.map(|account| account.groups.clone()).unwrap_or_default(),
            capabilities: capabilities::grant(&self.allow_caps, &fill(&options.cap_add)?, &fill(&options.cap_drop)?)?
                .bits(),
            volumes: volumes::binds(launch, environment)?.into_iter().map(|(bind, _)| bind).collect(),
        })
    }

    /// Also gives its standard error.
    fn spawn(&self, run: &RunId, spec: &Spec) -> io::Result<(Supervisor, PipeReader)> {
        // In memory, because it may hold secrets. Not a pipe, because the agent may die half way through writing it.
        let mut input = File::from(memfd_create("spec", MemfdFlags::CLOEXEC)?);
        input.write_all(&serde_json::to_vec(spec)?)?;
        input.rewind()?;
        let journal = File::options().append(true).create_new(true).mode(0o600).open(self.journal_path(run))?;
        journal.lock()?;
        let (complaints, complain) = io::pipe()?;
        let files = [input.as_fd(), journal.as_fd(), complain.as_fd()];
        let supervisor = match &spec.unset[..] {
            [] => self.make_in_shared_nursery(run, files),
            // A task can read the variables that its supervisor's program was started with.
            unset => self.start_nursery(unset)?.make_supervisor(run, files),
        };
        Ok((supervisor?, complaints))
    }

    fn make_in_shared_nursery(&self, run: &RunId, files: [BorrowedFd<'_>; 3]) -> io::Result<Supervisor> {
        let mut nursery = self.nursery.lock().unwrap_or_else(PoisonError::into_inner);
        match nursery.as_mut().map(|nursery| nursery.make_supervisor(run, files)) {
            Some(Ok(supervisor)) => Ok(supervisor),
            // It may have been killed.
            None | Some(Err(_)) => nursery.insert(self.start_nursery(&[])?).make_supervisor(run, files),
        }
    }

    fn start_nursery(&self, unset: &[String]) -> io::Result<Nursery> {
        Nursery::start(&self.data.runs(), self.withheld.iter().map(OsStr::new).chain(unset.iter().map(OsStr::new)))
    }
}

/// In place of the agent's, which would be untrue.
fn own_variables(account: Option<&Account>, is_isolated: bool) -> Variables {
    let name = account.map_or(User::NAME, |account| &account.name);
    let variables = match account {
        _ if is_isolated => vec![("HOME", "/"), ("TMPDIR", "/tmp"), ("USER", name), ("LOGNAME", name)],
        Some(account) => vec![("HOME", account.home.as_str()), ("USER", name), ("LOGNAME", name)],
        None => Vec::new(),
    };
    variables.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// A command that was downloaded or rendered lacks the permission. Only the task's own files are touched.
fn make_executable(launch: &Launch, command: &Path) {
    let open = |path: &Path| Site::of(launch, path.to_str()?).ok()?.read().ok();
    if let Some(file) = open(&Path::new("local").join(command)).or_else(|| open(command))
        && let Ok(mode) = file.metadata().map(|facts| facts.permissions().mode() & 0o777)
        && mode & 0o111 == 0
    {
        _ = file.set_permissions(Permissions::from_mode(mode | (mode & 0o444) >> 2));
    }
}

/// Why a supervisor ended before it had written anything.
pub(super) fn stillborn(complaint: &str, status: io::Result<ExitStatus>) -> StartError {
    let why = match complaint.trim() {
        "" => status.map_or_else(|error| error.to_string(), |status| status.to_string()),
        complaint => complaint.to_owned(),
    };
    StartError { message: format!("its supervisor failed: {why}"), transient: true }
}

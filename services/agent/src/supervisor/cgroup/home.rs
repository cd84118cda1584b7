//! Where an agent may make cgroups: beneath its own.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use drayman_events::NodeId;
use rustix::{
    fs::{Access, access, getxattr},
    io::Errno,
};
use tracing::warn;

use super::{Cgroup, Controller, Version, files};
use crate::{
    core::RunId,
    procfs::{self, Mount},
};

/// In version 2 a cgroup holds processes or limits its children, never both. Its processes move to this child.
const LEAF: &str = "drayman-agent";
/// Those that are being moved may start others.
const MOVE_ROUNDS: usize = 20;

/// The agent's own cgroup, for each controller that it can use.
#[derive(Debug)]
pub struct Home {
    own: Cgroup,
    parent: String,
}

impl Home {
    /// The error says why limits cannot be enforced.
    pub fn claim(node: NodeId) -> io::Result<Self> {
        Self::claim_in(&fs::read_to_string("/proc/self/cgroup")?, &procfs::mounts()?, node)
    }

    pub(super) fn claim_in(memberships: &str, mounts: &[Mount], node: NodeId) -> io::Result<Self> {
        let in_v1 = |controller| Some((controller, locate(memberships, mounts, Some(controller))?));
        let mut directories: BTreeMap<_, _> = Controller::ALL.into_iter().filter_map(in_v1).collect();
        let own = if directories.contains_key(&Controller::Memory) {
            for needed in [Controller::Memory, Controller::Cpuacct] {
                check_writable(directories.get(&needed).ok_or_else(|| lacking(needed))?)?;
            }
            directories.retain(|_, directory| check_writable(directory).is_ok());
            Cgroup { version: Version::V1, directories }
        } else {
            claim_v2(&locate(memberships, mounts, None).ok_or_else(|| lacking(Controller::Memory))?)?
        };
        Ok(Self { own, parent: format!("drayman-{node}") })
    }

    pub fn version(&self) -> Version {
        self.own.version
    }

    pub fn has(&self, controller: Controller) -> bool {
        self.own.directories.contains_key(&controller)
    }

    /// Makes nothing.
    pub fn cgroup_of(&self, run: &RunId) -> Cgroup {
        // The one character that a task's name may hold and a cgroup's may not.
        let name = run.to_string().replace('\n', "%0A");
        let beneath = |(controller, own): (&Controller, &PathBuf)| (*controller, own.join(&self.parent).join(&name));
        Cgroup { version: self.own.version, directories: self.own.directories.iter().map(beneath).collect() }
    }
}

/// This process's directory in a controller's version 1 hierarchy, or with `None` in that of version 2.
fn locate(memberships: &str, mounts: &[Mount], controller: Option<Controller>) -> Option<PathBuf> {
    let names = |list: &str| list.split(',').any(|name| name == controller.map_or("", Controller::name));
    let mut lines = memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let path = Path::new(lines.find(|(controllers, _)| names(controllers))?.1);
    let is_hierarchy = |mount: &&Mount| match controller {
        Some(_) => mount.kind == "cgroup" && names(&mount.filesystem_options),
        None => mount.kind == "cgroup2",
    };
    // A container is often shown only its own part of a hierarchy.
    let within = |mount: &Mount| Some(mount.point.join(path.strip_prefix(&mount.root).ok()?).components().collect());
    mounts.iter().rev().filter(is_hierarchy).find_map(within).filter(|_| !path.starts_with("/.."))
}

fn claim_v2(own: &Path) -> io::Result<Cgroup> {
    let home = own.parent().filter(|_| own.ends_with(LEAF)).unwrap_or(own);
    let offered = files::read(home, "cgroup.controllers")?;
    let is_offered = |controller: &Controller| offered.split_whitespace().any(|name| name == controller.name());
    if !is_offered(&Controller::Memory) {
        return Err(lacking(Controller::Memory));
    }
    check_writable(home)?;
    if home == own && home.extension().is_some_and(|kind| kind == "service") {
        // systemd starts a service's next process in the very cgroup that would then refuse processes.
        let advice = format!("set Delegate=yes and DelegateSubgroup={LEAF} in the agent's unit");
        if !is_delegated(home) {
            return Err(io::Error::other(format!("systemd has not delegated {}; {advice}", home.display())));
        }
        warn!("systemd may be unable to restart this agent while tasks run; {advice}");
    }
    let controllers = Controller::ALL.into_iter().filter(is_offered);
    let mut enabled = files::enable(home, controllers.clone());
    for _ in 0..MOVE_ROUNDS {
        if enabled.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy) {
            vacate(home)?;
            enabled = files::enable(home, controllers.clone());
        }
    }
    enabled?;
    Ok(Cgroup { version: Version::V2, directories: controllers.map(|each| (each, home.to_owned())).collect() })
}

/// Every limit that held for the processes still does.
fn vacate(home: &Path) -> io::Result<()> {
    let leaf = home.join(LEAF);
    files::make(&leaf)?;
    for pid in files::members(home)? {
        match files::write(&leaf, "cgroup.procs", pid) {
            Err(error) if procfs::Stat::of(pid)?.is_some() => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

fn is_delegated(directory: &Path) -> bool {
    let is_marked = |name| matches!(getxattr(directory, name, &mut [0; 8]), Ok(1..) | Err(Errno::RANGE));
    ["user.delegate", "trusted.delegate"].into_iter().any(is_marked)
}

fn check_writable(directory: &Path) -> io::Result<()> {
    access(directory, Access::WRITE_OK).map_err(|errno| files::about(directory, errno.into()))
}

fn lacking(controller: Controller) -> io::Error {
    io::Error::other(format!("the agent's cgroup has no {} controller", controller.name()))
}

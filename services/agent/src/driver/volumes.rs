//! The host volumes that a task mounts.

use std::path::{Component, Path, PathBuf};

use drayman_events::job::{Propagation, VolumeMount};

use super::Launch;
use crate::{environment::Environment, supervisor::isolation::Bind};

/// Each comes before any that is mounted inside it.
pub fn binds<'a>(launch: &'a Launch, environment: &Environment<'_>) -> Result<Vec<(Bind, &'a VolumeMount)>, String> {
    let Launch { assignment, task, node, .. } = launch;
    let mut binds = Vec::new();
    for mount in &task.volume_mounts {
        let asked = assignment.group.volumes.get(&mount.volume);
        let asked = asked.ok_or_else(|| format!("its group has no volume {:?}", mount.volume))?;
        let name = asked.source_for(assignment.slot);
        let offered = node.profile.host_volumes.get(&name).filter(|offered| Path::new(&offered.path).exists());
        let offered = offered.ok_or_else(|| format!("this node no longer has the host volume {name:?}"))?;
        let target: PathBuf = Path::new("/").join(environment.fill_option(&mount.destination)?).components().collect();
        if target.parent().is_none() || target.components().any(|step| step == Component::ParentDir) {
            return Err(format!("the host volume {name:?} cannot be mounted at {target:?}"));
        }
        let read_only = offered.read_only || asked.read_only || mount.read_only;
        let follows_host = mount.propagation != Propagation::Private;
        binds.push((Bind { source: offered.path.clone().into(), target, read_only, follows_host }, mount));
    }
    binds.sort_by(|one, other| one.0.target.cmp(&other.0.target));
    Ok(binds)
}

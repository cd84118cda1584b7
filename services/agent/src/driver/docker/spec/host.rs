//! The options that let a container have more of its host, and the consent that each needs.

use bollard::models::{DeviceMapping, HostConfig};
use drayman_events::job::Propagation;

use super::Spec;
use crate::driver::volumes;

const PRIVILEGE: &str = "needs `allow_privileged = true` in this node's docker plugin";

impl Spec<'_> {
    pub(super) fn reach(&self, rest: HostConfig) -> Result<HostConfig, String> {
        let (plugin, options) = (self.plugin, self.options);
        let mode = |name: &str, written| match self.fill_some(written)? {
            Some(mode) if !plugin.allow_privileged && !matches!(&*mode, "" | "none" | "private" | "shareable") => {
                Err(format!("`{name}` = {mode:?} {PRIVILEGE}"))
            }
            mode => Ok(mode),
        };
        let runtime = self.fill_some(&options.runtime)?;
        if let Some(name) = runtime.as_ref().filter(|name| !plugin.allow_runtimes.contains(name)) {
            return Err(format!("the `runtime` {name:?} is not in `allow_runtimes` of this node's docker plugin"));
        }
        let security = self.fill_all(&options.security_opt)?.unwrap_or_default();
        Ok(HostConfig {
            ipc_mode: mode("ipc_mode", &options.ipc_mode)?,
            pid_mode: mode("pid_mode", &options.pid_mode)?,
            uts_mode: mode("uts_mode", &options.uts_mode)?,
            userns_mode: mode("userns_mode", &options.userns_mode)?,
            cgroupns_mode: mode("cgroupns", &options.cgroupns)?.map(|mode| mode.parse()).transpose()?,
            runtime,
            security_opt: Some(security.into_iter().map(|it| self.security_option(it)).collect::<Result<_, _>>()?),
            devices: Some(self.devices()?),
            group_add: self.fill_all(&options.group_add)?,
            storage_opt: Some(self.fill_map(&options.storage_opt)?),
            ..rest
        })
    }

    fn security_option(&self, option: String) -> Result<String, String> {
        match option.split_once(['=', ':']).unwrap_or((&option, "true")) {
            ("no-new-privileges", "true") => Ok(option),
            _ if !self.plugin.allow_privileged => Err(format!("the `security_opt` {option:.100?} {PRIVILEGE}")),
            // The engine wants the profile itself.
            ("seccomp", path) if !matches!(path, "unconfined" | "builtin") && !path.starts_with('{') => {
                let profile = std::fs::read(self.launch.dirs.task.join(path)).map_err(serde_json::Error::io);
                let profile = profile.and_then(|bytes| serde_json::from_slice::<serde_json::Value>(&bytes));
                Ok(format!("seccomp={}", profile.map_err(|error| format!("the seccomp profile {path:?}: {error}"))?))
            }
            _ => Ok(option),
        }
    }

    fn devices(&self) -> Result<Vec<DeviceMapping>, String> {
        // A disk is a device too, so either consent already gives as much.
        if !self.options.devices.is_empty() && !self.plugin.allow_privileged && !self.plugin.allow_volumes {
            return Err(format!("`devices` {PRIVILEGE}, or `volumes {{ enabled = true }}`"));
        }
        let devices = self.options.devices.iter().map(|device| {
            Ok(DeviceMapping {
                path_on_host: Some(self.fill(&device.host_path)?),
                path_in_container: Some(self.fill(&device.container_path)?),
                cgroup_permissions: Some(device.cgroup_permissions.clone()),
            })
        });
        devices.collect()
    }

    /// As entries of `volumes`, since only those can have an SELinux label. The node's offer is its consent.
    pub(super) fn host_volumes(&self) -> Result<Vec<String>, String> {
        let mut entries = Vec::new();
        for (bind, mount) in volumes::binds(self.launch, &self.environment)? {
            let propagation = match mount.propagation {
                Propagation::Private => "",
                Propagation::HostToTask => ",rslave",
                Propagation::Bidirectional if self.plugin.allow_privileged => ",rshared",
                Propagation::Bidirectional => return Err(format!("a \"bidirectional\" mount {PRIVILEGE}")),
            };
            let paths = format!("{}:{}", bind.source.display(), bind.target.display());
            if paths.matches(':').count() > 1 {
                return Err(format!("the volume {:?} has a colon in a path", mount.volume));
            }
            let label = mount.selinux_label.as_ref().map(|label| format!(",{label}")).unwrap_or_default();
            entries.push(format!("{paths}:{}{propagation}{label}", if bind.read_only { "ro" } else { "rw" }));
        }
        Ok(entries)
    }
}

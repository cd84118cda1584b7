//! What a container sees of the host's files.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    path::{Component, Path, PathBuf},
};

use bollard::models::{
    self, MountBindOptions, MountTmpfsOptions, MountType, MountVolumeOptions, MountVolumeOptionsDriverConfig,
};
use drayman_events::job::{Mount, MountSource};
use rustix::{
    fs::{CWD, Mode, OFlags, fchmod, mkdirat, openat},
    io::Errno,
};

use super::spec::signed;
use crate::{environment::Environment, layout::TaskDirs};

const CONSENT: &str = "that needs `volumes { enabled = true }` in this node's docker plugin";

pub struct Mounts<'a> {
    pub dirs: &'a TaskDirs,
    pub environment: &'a Environment<'a>,
    pub allow_volumes: bool,
}

impl Mounts<'_> {
    /// These are checked like any other, since a task that has mounted its own directory can put links in their place.
    pub fn standard(&self) -> Result<Vec<models::Mount>, String> {
        let bind = |place: fn(&TaskDirs) -> PathBuf| {
            Ok(models::Mount {
                typ: Some(MountType::BIND),
                source: Some(self.host_path(&place(self.dirs))?),
                target: Some(place(&TaskDirs::from_inside()).display().to_string()),
                ..Default::default()
            })
        };
        [TaskDirs::shared, TaskDirs::local, TaskDirs::secrets].into_iter().map(bind).collect()
    }

    /// An entry of `volumes`, as the engine takes it.
    pub fn volume(&self, entry: &str, has_driver: bool) -> Result<String, String> {
        let entry = self.environment.fill_option(entry)?;
        let parts = entry.split_once(':').filter(|(source, rest)| !source.is_empty() && rest.starts_with('/'));
        let (source, rest) = parts.ok_or_else(|| format!("the volume {entry:?} is not SOURCE:/TARGET[:OPTIONS]"))?;
        if has_driver && !source.starts_with('/') {
            let refusal = || format!("it mounts the named volume {source:?}, and {CONSENT}");
            return self.allow_volumes.then(|| entry.clone()).ok_or_else(refusal);
        }
        match self.host_path(source.as_ref())? {
            path if path.contains(':') => Err(format!("the volume {entry:?} is at {path:?}; a colon needs `mount`")),
            path => {
                self.provide(path.as_ref()).map_err(|error| format!("cannot make {source:?}: {error}"))?;
                Ok(format!("{path}:{rest}"))
            }
        }
    }

    /// Makes a missing source in the allocation. The engine would make it root's, so that an image's own user could
    /// not write to it. It follows no link, since another task of the allocation may be running.
    fn provide(&self, source: &Path) -> io::Result<()> {
        let alloc = self.dirs.alloc.canonicalize()?;
        let (Ok(inside), Ok(false)) = (source.strip_prefix(&alloc), source.try_exists()) else { return Ok(()) };
        let (flags, anybody) = (OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::from_raw_mode(0o777));
        let mut directory = openat(CWD, &alloc, flags, Mode::empty())?;
        for name in inside {
            let made = mkdirat(&directory, name, anybody);
            match made {
                // An agent without root cannot write in a task's own directory, but the engine can.
                Err(Errno::ACCESS) => return Ok(()),
                Ok(()) | Err(Errno::EXIST) => directory = openat(&directory, name, flags, Mode::empty())?,
                Err(errno) => return Err(errno.into()),
            }
            if made.is_ok() {
                fchmod(&directory, anybody)?;
            }
        }
        Ok(())
    }

    pub fn mount(&self, mount: &Mount) -> Result<models::Mount, String> {
        let fill = |text: &String| self.environment.fill_option(text);
        let mut made =
            models::Mount { target: Some(fill(&mount.target)?), read_only: Some(mount.readonly), ..Default::default() };
        match &mount.source {
            MountSource::Bind { path, propagation } => {
                let parse = |mode: String| mode.parse().map_err(|_| format!("{mode:?} is no `propagation` of a mount"));
                let propagation = propagation.as_ref().map(|mode| parse(fill(mode)?)).transpose()?;
                made.typ = Some(MountType::BIND);
                made.source = Some(self.host_path(fill(path)?.as_ref())?);
                made.bind_options = Some(MountBindOptions { propagation, ..Default::default() });
            }
            MountSource::Volume { name, no_copy, labels, driver } => {
                let fill_all = |map: &BTreeMap<String, String>| -> Result<HashMap<_, _>, String> {
                    map.iter().map(|(name, value)| Ok((name.clone(), fill(value)?))).collect()
                };
                let driver_config = match driver {
                    // The options of the engine's own driver can name any path of the host.
                    Some(_) if !self.allow_volumes => {
                        return Err(format!("a volume has a `driver_config`, and {CONSENT}"));
                    }
                    Some(driver) => Some(MountVolumeOptionsDriverConfig {
                        name: Some(fill(&driver.name)?),
                        options: Some(fill_all(&driver.options)?),
                    }),
                    None => None,
                };
                let (no_copy, labels) = (Some(*no_copy), Some(fill_all(labels)?));
                made.typ = Some(MountType::VOLUME);
                made.source = name.as_ref().map(fill).transpose()?;
                made.volume_options = Some(MountVolumeOptions { no_copy, labels, driver_config, ..Default::default() });
                if let Some(name) = made.source.as_ref().filter(|_| !self.allow_volumes) {
                    return Err(format!("it mounts the named volume {name:?}, and {CONSENT}"));
                }
            }
            MountSource::Tmpfs { size, mode } => {
                let (size_bytes, mode) = (size.map(signed), mode.map(i64::from));
                made.typ = Some(MountType::TMPFS);
                made.tmpfs_options = Some(MountTmpfsOptions { size_bytes, mode, options: None });
            }
        }
        Ok(made)
    }

    /// The engine is given the path that was judged, which has no link in it.
    fn host_path(&self, source: &Path) -> Result<String, String> {
        let unfit = |error: io::Error| format!("cannot mount {source:?}: {error}");
        let path = resolve(&self.dirs.task.join(source)).map_err(unfit)?;
        if !self.allow_volumes && !path.starts_with(self.dirs.alloc.canonicalize().map_err(unfit)?) {
            return Err(format!("it mounts {source:?}, which is outside its allocation, and {CONSENT}"));
        }
        path.into_os_string().into_string().map_err(|path| format!("cannot mount {path:?}: it is not UTF-8"))
    }
}

/// Follows every link and `..`. The end of the path need not exist.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            resolved.pop();
            continue;
        }
        resolved.push(component);
        if resolved.is_symlink() {
            resolved = resolved.canonicalize()?;
        }
    }
    Ok(resolved)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_path_is_judged_by_where_it_leads() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("in/deep")).unwrap();
        symlink(&root, root.join("in/out")).unwrap();
        symlink(root.join("nowhere"), root.join("in/dangling")).unwrap();
        let from_inside = |path| resolve(&root.join("in").join(path));
        assert_eq!(from_inside("./deep/new/newer").unwrap(), root.join("in/deep/new/newer"));
        assert_eq!(from_inside("new/../out/x").unwrap(), root.join("x"));
        assert_eq!(from_inside("out/..").unwrap(), root.parent().unwrap());
        assert!(from_inside("dangling/x").is_err());
    }
}

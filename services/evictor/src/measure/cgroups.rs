//! Finds the cgroups that this process is in.

use std::path::{Path, PathBuf};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Version {
    V1,
    #[default]
    V2,
}

/// A cgroup and then its ancestors, as far up as can be seen.
#[derive(Debug, Default)]
pub struct Lineage {
    pub version: Version,
    pub folders: Vec<PathBuf>,
}

#[derive(Debug)]
struct Mount {
    version: Version,
    /// The cgroup that is mounted. In a container it need not be the root.
    root: PathBuf,
    point: PathBuf,
    options: String,
}

#[derive(Debug)]
pub struct Hierarchies(Vec<Mount>);

impl Hierarchies {
    pub fn mounted(mountinfo: &str) -> Self {
        let mount = |line: &str| {
            let (place, filesystem) = line.split_once(" - ")?;
            let (mut place, mut filesystem) = (place.split(' '), filesystem.split(' '));
            let version = match filesystem.next()? {
                "cgroup" => Version::V1,
                "cgroup2" => Version::V2,
                _ => return None,
            };
            let (root, point) = (unescape(place.nth(3)?), unescape(place.next()?));
            Some(Mount { version, root, point, options: filesystem.nth(1)?.to_owned() })
        };
        Self(mountinfo.lines().filter_map(mount).collect())
    }

    /// `membership` is the text of `/proc/self/cgroup`. A controller that no v1 hierarchy has is in v2, if anywhere.
    pub fn lineage(&self, membership: &str, controller: &str) -> Lineage {
        let has_it = |list: &str| list.split(',').any(|name| name == controller);
        let mut lines = membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let v1 = lines.clone().find(|(controllers, _)| has_it(controllers)).map(|(_, path)| (Version::V1, path));
        let v2 = lines.find(|(controllers, _)| controllers.is_empty()).map(|(_, path)| (Version::V2, path));
        let Some((version, path)) = v1.or(v2) else { return Lineage::default() };
        let mounts =
            self.0.iter().filter(|it| it.version == version && (version == Version::V2 || has_it(&it.options)));
        let seen_through = |mount: &Mount| {
            let below = Path::new(path).strip_prefix(&mount.root).ok().filter(|below| !below.starts_with(".."))?;
            Some(below.ancestors().map(|cgroup| mount.point.join(cgroup)).collect::<Vec<_>>())
        };
        Lineage { version, folders: mounts.filter_map(seen_through).max_by_key(Vec::len).unwrap_or_default() }
    }
}

fn unescape(path: &str) -> PathBuf {
    path.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\").into()
}

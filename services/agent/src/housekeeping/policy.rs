//! What routine clean-up removes next. Nothing here does I/O or reads a clock.

use drayman_config::{ClientGc, DockerPlugin};
use drayman_events::{Retention, Timestamp};

/// Bytes or inodes. What only root may use is in neither figure, as in `df`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Fill {
    pub used: u64,
    pub available: u64,
}

/// The default stands for a filesystem that cannot be measured, and is over no limit.
#[derive(Debug, Clone, Copy, Default)]
pub struct Fullness {
    pub disk: Fill,
    pub inodes: Fill,
}

impl Fill {
    fn percent(self) -> u8 {
        let (used, available) = (u128::from(self.used), u128::from(self.available));
        (used * 100).div_ceil((used + available).max(1)) as u8
    }
}

impl Fullness {
    pub fn over(self, gc: &ClientGc) -> Option<Retention> {
        let (disk, inodes) = (self.disk.percent(), self.inodes.percent());
        if disk > gc.disk_usage_percent {
            Some(Retention::DiskUsage { percent: disk, limit: gc.disk_usage_percent })
        } else if inodes > gc.inode_usage_percent {
            Some(Retention::InodeUsage { percent: inodes, limit: gc.inode_usage_percent })
        } else {
            None
        }
    }
}

/// How many of the oldest finished allocations' directories go before the next measurement, and why. `allocs` counts
/// the live ones too.
pub fn next_directories(gc: &ClientGc, nodefs: Fullness, allocs: usize) -> Option<(Retention, usize)> {
    let count = u32::try_from(allocs).unwrap_or(u32::MAX);
    match count.saturating_sub(gc.max_allocs) {
        // Any one may be enough, so none goes along with it.
        0 => nodefs.over(gc).map(|rule| (rule, 1)),
        excess => {
            let at_once = excess.min(gc.parallel_destroys.max(1)) as usize;
            Some((Retention::MaxAllocs { count, limit: gc.max_allocs }, at_once))
        }
    }
}

/// An operator who has containers kept still wants them gone before the disk is full.
pub fn dead_containers(gc: &ClientGc, docker: &DockerPlugin, imagefs: Fullness) -> Option<Retention> {
    docker.remove_containers.then_some(Retention::Age).or_else(|| imagefs.over(gc))
}

/// For the least recently used of the unused images.
pub fn image(
    gc: &ClientGc,
    docker: &DockerPlugin,
    imagefs: Fullness,
    last_used: Timestamp,
    now: Timestamp,
) -> Option<Retention> {
    let is_old = docker.remove_images && now.since(last_used) >= docker.image_delay;
    is_old.then_some(Retention::Age).or_else(|| imagefs.over(gc))
}

#[cfg(test)]
mod tests {
    use drayman_config::Config;
    use drayman_events::Span;

    use super::*;

    fn full(disk: u64, inodes: u64) -> Fullness {
        let fill = |used| Fill { used, available: 1000 - used };
        Fullness { disk: fill(disk), inodes: fill(inodes) }
    }

    #[test]
    fn no_more_directories_go_than_a_limit_calls_for() {
        let gc = Config::default().client.gc;
        let cases = [
            (full(800, 700), 50, None),
            (Fullness::default(), 0, None),
            (full(801, 0), 50, Some((Retention::DiskUsage { percent: 81, limit: 80 }, 1))),
            (full(0, 701), 3, Some((Retention::InodeUsage { percent: 71, limit: 70 }, 1))),
            (full(0, 0), 51, Some((Retention::MaxAllocs { count: 51, limit: 50 }, 1))),
            (full(1000, 0), 90, Some((Retention::MaxAllocs { count: 90, limit: 50 }, 2))),
        ];
        for (nodefs, allocs, expected) in cases {
            assert_eq!(next_directories(&gc, nodefs, allocs), expected, "{nodefs:?} {allocs}");
        }
        let off = ClientGc { disk_usage_percent: 100, inode_usage_percent: 100, ..gc };
        assert_eq!(next_directories(&off, full(1000, 1000), 1), None);
    }

    #[test]
    fn images_and_containers_that_are_to_be_kept_go_only_for_room() {
        let Config { client, docker, .. } = Config::default();
        let keeping = DockerPlugin { remove_containers: false, remove_images: false, ..docker.clone() };
        let (used, crowded) = (Timestamp::default(), Some(Retention::DiskUsage { percent: 90, limit: 80 }));
        let after =
            |docker, disk, seconds| image(&client.gc, docker, full(disk, 0), used, used + Span::from_secs(seconds));
        assert_eq!([after(&docker, 0, 179), after(&docker, 0, 180)], [None, Some(Retention::Age)]);
        assert_eq!([after(&keeping, 0, 9999), after(&keeping, 900, 0)], [None, crowded]);
        let containers = |docker, disk| dead_containers(&client.gc, docker, full(disk, 0));
        assert_eq!([containers(&keeping, 0), containers(&keeping, 900)], [None, crowded]);
        assert_eq!(containers(&docker, 0), Some(Retention::Age));
    }
}

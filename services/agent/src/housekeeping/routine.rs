//! Every `gc_interval`, removes what the [`policy`] says, measuring again after each removal.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    path::PathBuf,
};

use drayman_events::{Cleaned, Cleanup, Retention};
use tracing::warn;

use super::{
    Housekeeper,
    policy::{self, Fill, Fullness},
};

/// What one round did. Each rule is recorded once, with the figure at which it first fired.
struct Round {
    cleanup: Cleanup,
    by_rule: Vec<(Retention, Cleaned)>,
}

impl Round {
    fn under(&mut self, rule: Retention) -> &mut Cleaned {
        let known =
            self.by_rule.iter().position(|(other, _)| std::mem::discriminant(other) == std::mem::discriminant(&rule));
        let place = known.unwrap_or_else(|| {
            self.by_rule.push((rule, Cleaned::nothing(self.cleanup)));
            self.by_rule.len() - 1
        });
        &mut self.by_rule[place].1
    }
}

impl Housekeeper {
    pub async fn keep_house(&self) -> Infallible {
        let mut last_errors = BTreeMap::new();
        loop {
            tokio::time::sleep(self.gc.interval.into()).await;
            // An image goes last: the others may make enough room, and a dead container holds on to its image.
            for cleanup in [Cleanup::AllocDirs, Cleanup::DeadContainers, Cleanup::UnusedImages] {
                let mut round = Round { cleanup, by_rule: Vec::new() };
                match cleanup {
                    Cleanup::AllocDirs => self.thin_directories(&mut round).await,
                    Cleanup::DeadContainers => self.thin_containers(&mut round).await,
                    Cleanup::UnusedImages => self.thin_images(&mut round).await,
                }
                let error = round.by_rule.iter().find_map(|(_, cleaned)| cleaned.error.clone());
                if last_errors.insert(cleanup, error.clone()).flatten() != error
                    && let Some(error) = error
                {
                    warn!(error, "cannot remove all {cleanup}; will keep trying");
                }
                round.by_rule.into_iter().for_each(|(rule, cleaned)| self.record(rule, cleaned));
            }
        }
    }

    async fn thin_directories(&self, round: &mut Round) {
        // What ends meanwhile waits for the next round, so that this one ends and is recorded.
        let mut untried = BTreeSet::from_iter(self.finished());
        untried.retain(|alloc| !self.core.read().is_disk_reserved(*alloc, self.core.clock.now().steady));
        while !untried.is_empty() {
            let _turn = self.directory_turn.lock().await;
            let nodefs = measure(Some(self.data.allocs())).await;
            let finished = self.finished();
            let allocs = self.core.read().live_allocs() + finished.len();
            let Some((rule, count)) = policy::next_directories(&self.gc, nodefs, allocs) else { return };
            let oldest: Vec<_> = finished.into_iter().filter(|alloc| untried.remove(alloc)).take(count).collect();
            if oldest.is_empty() {
                return;
            }
            self.remove_directories(oldest, round.under(rule)).await;
        }
    }

    async fn thin_containers(&self, round: &mut Round) {
        let _turn = self.engine_turn.lock().await;
        if let Some(rule) = policy::dead_containers(&self.gc, &self.docker, self.imagefs().await) {
            self.remove_containers(round.under(rule)).await;
        }
    }

    async fn thin_images(&self, round: &mut Round) {
        for image in self.unused_images(round.under(Retention::Age)).await {
            let _turn = self.engine_turn.lock().await;
            let (imagefs, now) = (self.imagefs().await, drayman_bus::now());
            let Some(rule) = policy::image(&self.gc, &self.docker, imagefs, image.last_used, now) else { return };
            self.remove_image(&image, round.under(rule)).await;
        }
    }

    async fn imagefs(&self) -> Fullness {
        measure(self.engine.as_ref().and_then(|engine| engine.storage())).await
    }
}

async fn measure(path: Option<PathBuf>) -> Fullness {
    let Some(path) = path else { return Fullness::default() };
    // The evictor reports a filesystem that cannot be measured.
    crate::blocking(move || rustix::fs::statvfs(path)).await.map_or_else(
        |_| Fullness::default(),
        |stats| Fullness {
            disk: Fill { used: stats.f_blocks.saturating_sub(stats.f_bfree), available: stats.f_bavail },
            inodes: Fill { used: stats.f_files.saturating_sub(stats.f_ffree), available: stats.f_favail },
        },
    )
}

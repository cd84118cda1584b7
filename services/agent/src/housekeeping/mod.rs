//! Removes what finished work has left: when the evictor or an operator asks, and by the `routine` rules.

mod policy;
mod removal;
mod routine;
mod strays;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use drayman_config::{ClientGc, Config, DockerPlugin};
use drayman_events::{AllocId, Cleaned, Cleanup, Retention, wire::NodeError};
use futures_util::{StreamExt, stream};
use tokio::sync::Mutex;

pub use self::strays::find as find_strays;
use crate::{
    core::Files,
    driver::{Engine, UnusedImage},
    layout::DataDir,
    runner::SharedCore,
};

const ENGINE_PATIENCE: Duration = Duration::from_secs(60);

pub struct Housekeeper {
    core: SharedCore,
    data: DataDir,
    engine: Option<Arc<dyn Engine>>,
    gc: ClientGc,
    docker: DockerPlugin,
    /// Allocations of which a task may be running that the store does not know.
    strays: BTreeSet<AllocId>,
    /// These are held over each removal, so that a measurement after a clean-up misses none that was under way.
    directory_turn: Mutex<()>,
    engine_turn: Mutex<()>,
}

impl Housekeeper {
    pub fn new(
        config: &Config,
        core: SharedCore,
        data: DataDir,
        engine: Option<Arc<dyn Engine>>,
        strays: BTreeSet<AllocId>,
    ) -> Self {
        let (gc, docker) = (config.client.gc, config.docker.clone());
        Self { core, data, engine, gc, docker, strays, directory_turn: Mutex::new(()), engine_turn: Mutex::new(()) }
    }

    /// Removes all that this clean-up may, whatever its age.
    pub async fn clean_all(&self, cleanup: Cleanup) -> Cleaned {
        let mut cleaned = Cleaned::nothing(cleanup);
        match cleanup {
            Cleanup::AllocDirs => {
                let _turn = self.directory_turn.lock().await;
                self.remove_directories(self.finished(), &mut cleaned).await;
            }
            Cleanup::DeadContainers => {
                let _turn = self.engine_turn.lock().await;
                self.remove_containers(&mut cleaned).await;
            }
            Cleanup::UnusedImages => {
                let _turn = self.engine_turn.lock().await;
                for image in self.unused_images(&mut cleaned).await {
                    self.remove_image(&image, &mut cleaned).await;
                }
            }
        }
        cleaned
    }

    /// Does what an operator asks: every clean-up, or the removal of one allocation's directory.
    pub async fn tidy(&self, alloc: Option<AllocId>) -> Result<(), NodeError> {
        let mut errors = Vec::new();
        let mut record = |cleaned: Cleaned| {
            errors.extend(cleaned.error.clone());
            self.record(Retention::Requested, cleaned);
        };
        match alloc {
            Some(alloc) => record(self.tidy_one(alloc).await?),
            None => {
                for cleanup in [Cleanup::DeadContainers, Cleanup::AllocDirs, Cleanup::UnusedImages] {
                    record(self.clean_all(cleanup).await);
                }
            }
        }
        if errors.is_empty() { Ok(()) } else { Err(NodeError::Failed(errors.join("; "))) }
    }

    async fn tidy_one(&self, alloc: AllocId) -> Result<Cleaned, NodeError> {
        let _turn = self.directory_turn.lock().await;
        let (mut cleaned, short) = (Cleaned::nothing(Cleanup::AllocDirs), alloc.short());
        if self.core.read().live_alloc_ids().any(|live| live == alloc) {
            return Err(NodeError::Invalid(format!("allocation {short} has not ended; stop it first")));
        } else if self.finished().contains(&alloc) {
            self.remove_directories(vec![alloc], &mut cleaned).await;
        } else if self.data.alloc(alloc).exists() {
            let why = "this agent has no record that all its tasks have ended";
            return Err(NodeError::Invalid(format!("the directory of allocation {short} is kept: {why}")));
        } else if self.core.read().files(alloc).is_none() {
            return Err(NodeError::NotFound(format!("this node has no files of allocation {short}")));
        }
        Ok(cleaned)
    }

    fn record(&self, rule: Retention, cleaned: Cleaned) {
        if cleaned.count > 0 {
            self.core.tell(|core, now| core.tidied(rule, cleaned, now));
        }
    }

    /// Oldest first.
    fn finished(&self) -> Vec<AllocId> {
        self.core.read().finished_allocs().into_iter().filter(|alloc| !self.strays.contains(alloc)).collect()
    }

    async fn remove_directories(&self, allocs: Vec<AllocId>, cleaned: &mut Cleaned) {
        let removals = stream::iter(allocs).map(|alloc| {
            let parent = self.data.allocs();
            crate::blocking(move || (alloc, removal::remove_tree(&parent, &alloc.to_string())))
        });
        let mut removals = removals.buffered(self.gc.parallel_destroys.clamp(1, 64) as usize);
        while let Some((alloc, outcome)) = removals.next().await {
            let files = if outcome.is_ok() { Files::Removed } else { Files::Remnant };
            self.core.tell(|core, _| core.cleaned(alloc, files));
            note(cleaned, outcome.map(|()| alloc.to_string()));
        }
    }

    /// `None` if there is none to ask. One that is unwell is not waited for, since an eviction may be waiting too.
    fn engine(&self, cleaned: &mut Cleaned) -> Option<&dyn Engine> {
        let engine = self.engine.as_deref()?;
        let health = self.core.read().node().profile.drivers.get("docker").filter(|health| health.detected)?.clone();
        if !health.healthy {
            note(cleaned, Err(format!("the docker driver is unhealthy: {}", health.description)));
        }
        health.healthy.then_some(engine)
    }

    async fn remove_containers(&self, cleaned: &mut Cleaned) {
        let Some(engine) = self.engine(cleaned) else { return };
        match in_time(async { Ok(engine.remove_dead_containers().await) }).await {
            Ok(removed) => *cleaned = removed,
            Err(error) => cleaned.error = Some(error),
        }
        count(cleaned.cleanup, cleaned.count, cleaned.error.is_some());
    }

    async fn unused_images(&self, cleaned: &mut Cleaned) -> Vec<UnusedImage> {
        let Some(engine) = self.engine(cleaned) else { return Vec::new() };
        let live = self.core.read().live_alloc_ids().collect();
        in_time(engine.unused_images(&live)).await.map_err(|error| note(cleaned, Err(error))).unwrap_or_default()
    }

    async fn remove_image(&self, image: &UnusedImage, cleaned: &mut Cleaned) {
        let Some(engine) = self.engine(cleaned) else { return };
        match in_time(engine.remove_image(image)).await {
            Ok(false) => {}
            outcome => note(cleaned, outcome.map(|_| image.name.clone())),
        }
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    let silence = |_| Err(format!("the container engine did not answer within {ENGINE_PATIENCE:?}"));
    tokio::time::timeout(ENGINE_PATIENCE, work).await.unwrap_or_else(silence)
}

fn note(cleaned: &mut Cleaned, removal: Result<String, String>) {
    count(cleaned.cleanup, removal.is_ok().into(), removal.is_err());
    cleaned.note(removal);
}

pub fn count(cleanup: Cleanup, removed: u32, failed: bool) {
    let name = match cleanup {
        Cleanup::DeadContainers => "dead_containers",
        Cleanup::AllocDirs => "alloc_dirs",
        Cleanup::UnusedImages => "unused_images",
    };
    metrics::counter!("drayman_agent_cleanup_removals_total", "cleanup" => name).increment(removed.into());
    metrics::counter!("drayman_agent_cleanup_failures_total", "cleanup" => name).increment(failed.into());
}

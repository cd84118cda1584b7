//! Makes a run's container and starts it.

use std::{fs, sync::Arc};

use bollard::models::ContainerCreateBody;
use tracing::warn;

use super::{
    Docker,
    attend::Origin,
    client::{Failure, Refusal},
    container, spec,
};
use crate::{
    core::{Observation, RunId, StartError},
    driver::{Launch, Link},
};

impl Docker {
    /// An error is the last observation of a run that the engine was never asked to start.
    pub(super) async fn launch(self: &Arc<Self>, launch: Launch, link: &mut Link) -> Result<Origin, Observation> {
        let Link { run, observations, halt } = link;
        let tell = |message| _ = observations.send((run.clone(), Observation::Preparing(message)));
        let prepared = async {
            let id = self.create(run, launch.into(), &tell).await?;
            Ok((id, self.starts.acquire().await))
        };
        let (id, _turn) = tokio::select! {
            biased;
            Ok(()) = async { halt.wait_for(Option::is_some).await.map(drop) } => return Err(Observation::NeverStarted),
            prepared = prepared => prepared.map_err(Observation::StartFailed)?,
        };
        let started = async { Ok::<_, Failure>(self.client.api()?.start_container(&id, None).await?) };
        Ok(match started.await {
            Ok(()) => Origin::Started,
            Err(failure) => Origin::Doubtful(failure.stops_start("cannot start its container")),
        })
    }

    /// Gives the container's ID.
    async fn create(
        self: &Arc<Self>,
        run: &RunId,
        launch: Arc<Launch>,
        tell: &(dyn Fn(String) + Sync),
    ) -> Result<String, StartError> {
        if !self.plugin.enabled {
            return Err(StartError::lasting("the docker driver is not enabled on this node"));
        }
        let describe = || {
            let (driver, run, launch) = (self.clone(), run.clone(), launch.clone());
            crate::blocking(move || {
                let spec = spec::of(&driver.plugin, &run, &launch).map_err(StartError::lasting)?;
                let made = fs::create_dir_all(driver.notes_on(&run)).and_then(|()| launch.dirs.open_to_any_user());
                made.map(|()| spec).map_err(|error| StartError::passing("cannot prepare its directories", &error))
            })
        };
        // What this node refuses, it refuses before any download.
        let (wanted, _) = describe().await?;
        let mut is_last_try = false;
        loop {
            let (image, _lease) = self.images.obtain(&wanted, run.alloc, tell).await?;
            let _turn = self.starts.acquire().await;
            // Afresh, since the paths that it mounts may have changed during a pull.
            let (_, body) = describe().await?;
            match self.ask_to_create(run, ContainerCreateBody { image: Some(image), ..body }).await {
                // Another program has removed the image this moment.
                Err(failure) if failure.is(Refusal::NotFound) && !is_last_try => is_last_try = true,
                made => return made.map_err(|failure| failure.stops_start("cannot create its container")),
            }
        }
    }

    async fn ask_to_create(&self, run: &RunId, body: ContainerCreateBody) -> Result<String, Failure> {
        let created = container::create(&self.client, container::name(run), body).await?;
        // Such as a limit that this kernel cannot enforce.
        created.warnings.iter().for_each(|warning| warn!(%run, warning, "the Docker engine warns"));
        Ok(created.id)
    }
}

//! What a gateway keeps in order to check tokens.

use std::{
    convert::Infallible,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use drayman_bus::Context;
use drayman_config::Acl;
use drayman_state::State;

use super::{directory::Directory, freshness::Freshness};
use crate::{http::Failure, projection::Projection};

const WARNING_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub struct Access {
    pub settings: Acl,
    /// The gateway's data directory.
    pub folder: Option<PathBuf>,
    pub(super) freshness: Freshness,
    directory: Mutex<Option<Arc<Directory>>>,
}

impl Access {
    pub fn new(settings: Acl, context: &Context) -> Self {
        let folder = context.checkpoint.as_deref().and_then(|file| file.parent()).map(PathBuf::from);
        Self { settings, folder, freshness: Freshness::default(), directory: Mutex::default() }
    }

    /// Must run beside the server.
    pub async fn keep(&self, context: &Context, projection: &Projection) -> Infallible {
        if self.settings.enabled { self.freshness.keep(&context.bus, projection).await } else { warn(projection).await }
    }

    pub(super) async fn directory(&self, projection: &Projection) -> Result<Arc<Directory>, Failure> {
        self.freshness.recent().await?;
        let look = |state: &State| {
            let edition = *projection.access_edition().borrow();
            let mut kept = self.directory.lock().unwrap_or_else(PoisonError::into_inner);
            kept.take_if(|kept| kept.edition != edition);
            Arc::clone(kept.get_or_insert_with(|| Arc::new(Directory::of(state, edition))))
        };
        projection.read(look).await
    }
}

/// Each gateway has its own switch, so one that was forgotten opens the whole cluster.
async fn warn(projection: &Projection) -> Infallible {
    let mut edition = projection.access_edition();
    loop {
        if projection.read(|state| state.cluster().bootstrapped.is_some()).await == Ok(true) {
            tracing::error!(
                "ACCESS CONTROL IS OFF in this gateway, although the cluster has been bootstrapped for it: anybody who \
                 can reach it may do everything; set acl {{ enabled = true }} in its configuration"
            );
            tokio::time::sleep(WARNING_INTERVAL).await;
        } else {
            _ = edition.changed().await;
        }
    }
}

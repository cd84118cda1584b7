//! Gets images for runs, and keeps them from being removed until their containers exist.

mod auth;
mod ledger;
mod load;
mod pull;
mod reference;
mod removal;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, Weak},
};

use bollard::{auth::DockerCredentials, models::ImageInspect};
use drayman_config::DockerPlugin;
use drayman_events::{AllocId, Span, job::RegistryAuth};

pub use self::reference::Reference;
use self::{ledger::Ledger, pull::Pull};
use super::{
    client::{Client, Failure, Refusal, found},
    lock,
};
use crate::{core::StartError, prepare::site::Site};

pub struct Wanted {
    pub reference: Reference,
    /// It is loaded from there, and never pulled.
    pub archive: Option<Site>,
    pub force_pull: bool,
    pub timeout: Span,
    pub auth: Option<RegistryAuth>,
    pub auth_soft_fail: bool,
}

/// While it is held, no image of that name or ID is removed.
pub type Lease = Arc<str>;

pub struct Images {
    client: Arc<Client>,
    auth_config: Option<PathBuf>,
    activity_timeout: Span,
    /// Held throughout a removal, and while a lease is taken, so one of the two always sees the other.
    ledger: tokio::sync::Mutex<Ledger>,
    leases: Mutex<Vec<Weak<str>>>,
    pulls: Mutex<Vec<Weak<Pull>>>,
}

impl Images {
    pub fn open(client: Arc<Client>, plugin: &DockerPlugin, ledger: PathBuf) -> Self {
        Self {
            client,
            auth_config: plugin.auth_config.clone(),
            activity_timeout: plugin.pull_activity_timeout,
            ledger: Ledger::open(ledger).into(),
            leases: Mutex::default(),
            pulls: Mutex::default(),
        }
    }

    /// Gives its ID. Dropping this gives up the pull, unless another run waits for it too.
    pub async fn obtain(
        self: &Arc<Self>,
        wanted: &Wanted,
        alloc: AllocId,
        tell: &(dyn Fn(String) + Sync),
    ) -> Result<(String, [Lease; 2]), StartError> {
        let name = wanted.reference.to_string();
        let by_name = self.lease(&name).await;
        let local = match wanted.force_pull || wanted.reference.is_latest() {
            true => None,
            false => self.inspect(&name).await.map_err(|why| why.stops_start(&format!("cannot look for {name}")))?,
        };
        let image = match (local, &wanted.archive) {
            (Some(image), _) => image,
            (None, Some(archive)) => {
                tell(format!("Loading image {name}"));
                self.load(archive.clone(), &name)
                    .await
                    .map_err(|why| why.stops_start(&format!("cannot load {name}")))?
            }
            (None, None) => match self.fetch(wanted, tell).await {
                Ok(image) => image,
                Err(error) => {
                    let Some(image) = self.made_here(wanted).await else { return Err(error) };
                    tell(format!("Using the image that was built or loaded on this node: {}", error.message));
                    image
                }
            },
        };
        let id = image.id.unwrap_or(name);
        let by_id = self.lease(&id).await;
        self.note_use(&id, alloc).await;
        Ok((id, [by_name, by_id]))
    }

    pub async fn note_use(&self, id: &str, alloc: AllocId) {
        let mut ledger = self.ledger.lock().await;
        if let Some(entry) = ledger.entries.get_mut(id) {
            entry.last_used = drayman_bus::now();
            entry.allocs.insert(alloc, entry.last_used);
            ledger.save().await;
        }
    }

    /// An image of that name that no registry is known to have, so that its pull was bound to fail.
    async fn made_here(&self, wanted: &Wanted) -> Option<ImageInspect> {
        let image = self.inspect(&wanted.reference.to_string()).await.ok()??;
        (!wanted.force_pull && image.repo_digests.as_ref().is_none_or(Vec::is_empty)).then_some(image)
    }

    async fn fetch(
        self: &Arc<Self>,
        wanted: &Wanted,
        tell: &(dyn Fn(String) + Sync),
    ) -> Result<ImageInspect, StartError> {
        let Wanted { reference, timeout, auth_soft_fail, .. } = wanted;
        tell(format!("Downloading image {reference}"));
        let credentials = match self.credentials(wanted).await {
            Ok(credentials) => credentials,
            Err(why) if *auth_soft_fail => {
                tell(format!("Going on without credentials: {why}"));
                None
            }
            Err(why) => return Err(StartError { message: format!("cannot pull {reference}: {why}"), transient: true }),
        };
        let pulled = async {
            match self.pull(reference, credentials.clone(), tell).await {
                Err(Failure::Refused(_, why)) if *auth_soft_fail && credentials.is_some() => {
                    tell(format!("Going on without credentials: {why}"));
                    self.pull(reference, None, tell).await
                }
                pulled => pulled,
            }
        };
        let late = Failure::Refused(Refusal::Other, format!("it took longer than `image_pull_timeout`, {timeout}"));
        tokio::time::timeout((*timeout).into(), pulled).await.unwrap_or(Err(late)).map_err(|failure| {
            let error = failure.stops_start(&format!("cannot pull {reference}"));
            StartError { transient: error.transient && !failure.is(Refusal::NotFound), ..error }
        })
    }

    async fn credentials(&self, wanted: &Wanted) -> Result<Option<DockerCredentials>, String> {
        match (wanted.auth.clone(), &self.auth_config) {
            (Some(auth), _) => Ok(Some(DockerCredentials {
                username: Some(auth.username),
                password: Some(auth.password),
                serveraddress: auth.server_address,
                ..Default::default()
            })),
            (None, Some(file)) => auth::look_up(file, &wanted.reference.registry).await,
            (None, None) => Ok(None),
        }
    }

    async fn lease(&self, name_or_id: &str) -> Lease {
        let _no_removal = self.ledger.lock().await;
        let (lease, mut leases) = (Lease::from(name_or_id), lock(&self.leases));
        leases.retain(|lease| lease.strong_count() > 0);
        leases.push(Arc::downgrade(&lease));
        lease
    }

    async fn inspect(&self, name_or_id: &str) -> Result<Option<ImageInspect>, Failure> {
        found(self.client.api()?.inspect_image(name_or_id).await)
    }
}

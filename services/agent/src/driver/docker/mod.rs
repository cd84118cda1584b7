//! Runs a task as a container.
//!
//! - `launch` gets an image from `images`, and makes a container to the `spec`. `attend` follows it to its end, while
//!   `logs` copies its output.
//! - A container's name and labels hold all that a later agent needs to adopt it. See `container`.
//! - `leftovers` removes containers, and `images` those images that this agent pulled.

mod attend;
mod capabilities;
mod client;
mod container;
mod enter;
mod fingerprint;
mod images;
mod launch;
mod leftovers;
mod logs;
mod mounts;
mod spec;
mod usage;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::AtomicBool},
};

use drayman_config::{Config, DockerPlugin};
use drayman_events::{AllocId, Cleaned, NodeId, Signal};
use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::Semaphore;

use self::{attend::Origin, client::Client, images::Images};
use super::{
    Driver, Engine, Fingerprint, Launch, Layer, Link, UnusedImage, Usage,
    guest::{Guest, Visit},
};
use crate::{
    core::{Observation, RunId},
    layout::{DataDir, names_in},
};

/// An engine that is asked for many more at once answers none of them in time.
const STARTS_AT_ONCE: usize = 8;

/// Asks the engine nothing yet.
pub fn driver(config: &Config, data: &DataDir, node: NodeId) -> (Arc<dyn Driver>, Arc<dyn Engine>) {
    let (plugin, home) = (config.docker.clone(), data.private().join("docker"));
    let client = Arc::new(Client::new(plugin.endpoint.clone(), std::env::var("DOCKER_HOST").ok()));
    let docker = Arc::new(Docker {
        images: Arc::new(Images::open(client.clone(), &plugin, home.join("images.json"))),
        notes: home.join("runs"),
        data: data.clone(),
        client,
        plugin,
        node,
        facts: Mutex::default(),
        runs: Mutex::default(),
        untidy: AtomicBool::default(),
        starts: Semaphore::new(STARTS_AT_ONCE),
    });
    (docker.clone(), docker)
}

struct Docker {
    plugin: DockerPlugin,
    node: NodeId,
    data: DataDir,
    client: Arc<Client>,
    images: Arc<Images>,
    /// Holds a folder for each run. It is made before this node's first container.
    notes: PathBuf,
    facts: Mutex<Option<fingerprint::Facts>>,
    /// By their containers' names, the runs whose end is not stored. Each has a process while it is seen to run.
    runs: Mutex<BTreeMap<String, Option<usage::Process>>>,
    /// Whether a container may be left that should have been removed when it exited.
    untidy: AtomicBool,
    starts: Semaphore,
}

impl Docker {
    fn notes_on(&self, run: &RunId) -> PathBuf {
        self.notes.join(container::name(run))
    }
}

impl Driver for Docker {
    fn fingerprint(&self) -> BoxFuture<'_, Fingerprint> {
        async {
            let found = self.look().await;
            if found.health.healthy {
                self.catch_up().await;
            }
            found
        }
        .boxed()
    }

    fn start(self: Arc<Self>, launch: Launch, mut link: Link) -> BoxFuture<'static, Observation> {
        lock(&self.runs).insert(container::name(&link.run), None);
        async move {
            match self.launch(launch, &mut link).await {
                Ok(origin) => self.attend(link, origin).await,
                Err(last) => last,
            }
        }
        .boxed()
    }

    fn adopt(self: Arc<Self>, link: Link, rebooted: bool) -> BoxFuture<'static, Observation> {
        lock(&self.runs).insert(container::name(&link.run), None);
        async move { self.attend(link, Origin::EarlierAgent { rebooted }).await }.boxed()
    }

    fn signal<'a>(&'a self, run: &'a RunId, signal: Signal) -> BoxFuture<'a, Result<(), String>> {
        async move { Ok(self.send_signal(&container::name(run), signal.name()).await?) }.boxed()
    }

    fn enter<'a>(&'a self, run: &'a RunId, visit: Visit) -> BoxFuture<'a, Result<Guest, String>> {
        async move { Ok(self.exec(&container::name(run), visit).await?) }.boxed()
    }

    fn address<'a>(
        &'a self,
        run: &'a RunId,
        prefers_ipv6: bool,
    ) -> BoxFuture<'a, Result<Option<std::net::IpAddr>, String>> {
        async move { Ok(container::address(&self.client, &container::name(run), prefers_ipv6).await?) }.boxed()
    }

    fn forget(&self, run: &RunId) {
        self.discard(run);
    }

    fn forget_all_but(&self, runs: &[RunId]) -> io::Result<()> {
        self.discard_all_but(runs)
    }

    fn kept_runs(&self) -> Vec<RunId> {
        names_in(&self.notes).filter_map(|name| container::run_named(&name)).collect()
    }

    fn may_run_from_here<'a>(&'a self, run: &'a RunId) -> BoxFuture<'a, bool> {
        self.runs_from_here(run).boxed()
    }

    fn usage(&self, run: &RunId) -> io::Result<Option<Usage>> {
        let process = lock(&self.runs).get(&container::name(run)).cloned().flatten();
        process.map_or(Ok(None), |process| process.usage(&self.client))
    }
}

impl Engine for Docker {
    fn storage(&self) -> Option<PathBuf> {
        lock(&self.facts).as_ref()?.storage.clone()
    }

    fn layer<'a>(&'a self, run: &'a RunId) -> BoxFuture<'a, Result<Layer, String>> {
        async move {
            let name = container::name(run);
            if !self.has_been_used() || !lock(&self.runs).contains_key(&name) {
                return Ok(Layer::default());
            }
            Ok(usage::layer(&self.client, &name).await?)
        }
        .boxed()
    }

    fn remove_dead_containers(&self) -> BoxFuture<'_, Cleaned> {
        self.remove_dead().boxed()
    }

    fn unused_images<'a>(&'a self, live: &'a BTreeSet<AllocId>) -> BoxFuture<'a, Result<Vec<UnusedImage>, String>> {
        async move { Ok(self.images.unused(live).await?) }.boxed()
    }

    fn remove_image<'a>(&'a self, image: &'a UnusedImage) -> BoxFuture<'a, Result<bool, String>> {
        async move { self.images.remove(image).await.map_err(|why| format!("cannot remove {}: {why}", image.name)) }
            .boxed()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

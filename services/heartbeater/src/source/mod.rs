//! Fetches a discovery source's list, without ever holding up the thread that answers heartbeats.

mod command;
mod etcd;
mod file;

use std::time::Duration;

use drayman_config::{Discovery, DiscoverySource};
use tokio::task::JoinHandle;

use crate::discovery::{FailureKind, FetchError, Listing};

type Fetched = Result<Listing, FetchError>;

#[derive(Debug, Default)]
pub struct Fetcher {
    /// A thread cannot be stopped, so while one hangs, as on a dead mount, no other is started.
    thread: Option<JoinHandle<Fetched>>,
}

impl Fetcher {
    pub async fn fetch(&mut self, settings: &Discovery) -> Fetched {
        let timeout = Duration::from(settings.timeout);
        let fetch = async {
            match settings.source.clone() {
                DiscoverySource::Static(names) => Listing::new(names),
                DiscoverySource::File(path) => self.on_thread(move || file::fetch(&path)).await,
                DiscoverySource::Etcd { endpoints, prefix } => {
                    self.on_thread(move || etcd::fetch(&endpoints, &prefix, timeout)).await
                }
                DiscoverySource::Command { command, args } => command::fetch(&command, &args).await,
            }
        };
        let timed_out = |_| FailureKind::TimedOut.because(format!("no answer within {}", settings.timeout));
        tokio::time::timeout(timeout, fetch).await.map_err(timed_out)?
    }

    async fn on_thread(&mut self, fetch: impl FnOnce() -> Fetched + Send + 'static) -> Fetched {
        if let Some(overdue) = &mut self.thread {
            _ = overdue.await;
        }
        let fetched = self.thread.insert(tokio::task::spawn_blocking(fetch)).await;
        self.thread = None;
        fetched.map_err(|error| FailureKind::Failed.because(error.to_string()))?
    }
}

#[cfg(test)]
mod tests;

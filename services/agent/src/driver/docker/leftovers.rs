//! Removes this node's containers once their runs' ends are stored.

use std::{collections::HashMap, fs, io, sync::atomic::Ordering, time::Duration};

use bollard::{models::ContainerSummary, query_parameters::ListContainersOptions};
use drayman_events::{Cleaned, Cleanup};
use tracing::warn;

use super::{
    Docker,
    client::{Failure, Refusal, ask_blocking},
    container::{self, NAME_LABEL, NODE_LABEL},
    lock,
};
use crate::core::RunId;

/// An agent that is exiting waits this long for a removal.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(10);
/// Catching up holds up a fingerprint. The next one goes on with it.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(2);

impl Docker {
    pub(super) fn has_been_used(&self) -> bool {
        self.notes.exists()
    }

    pub(super) fn discard(&self, run: &RunId) {
        let name = container::name(run);
        lock(&self.runs).remove(&name);
        _ = fs::remove_dir_all(self.notes_on(run));
        if !self.plugin.remove_containers {
            return;
        }
        let removed = ask_blocking(REMOVAL_PATIENCE, container::remove(&self.client, &name));
        // If there is none, an abandoned request may yet create it.
        self.untidy.fetch_or(!matches!(removed, Ok(true)), Ordering::Relaxed);
        _ = removed.inspect_err(|error| warn!(%run, %error, "cannot remove a container yet"));
    }

    pub(super) fn discard_all_but(&self, runs: &[RunId]) -> io::Result<()> {
        if !self.has_been_used() {
            return Ok(());
        }
        let mut kept = lock(&self.runs);
        runs.iter().for_each(|run| _ = kept.entry(container::name(run)).or_default());
        self.untidy.store(self.plugin.remove_containers, Ordering::Relaxed);
        for entry in fs::read_dir(&self.notes)? {
            let entry = entry?;
            if !kept.contains_key(&*entry.file_name().to_string_lossy()) {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(())
    }

    /// Removes what could not be removed at the time, or was left by an earlier agent.
    pub(super) async fn catch_up(&self) {
        if self.untidy.swap(false, Ordering::Relaxed) {
            let cleaned = tokio::time::timeout(CATCH_UP_PATIENCE, self.remove_dead()).await;
            self.untidy.fetch_or(!cleaned.is_ok_and(|cleaned| cleaned.error.is_none()), Ordering::Relaxed);
        }
    }

    pub(super) async fn remove_dead(&self) -> Cleaned {
        let mut cleaned = Cleaned::nothing(Cleanup::DeadContainers);
        if !self.has_been_used() {
            return cleaned;
        }
        let listed = self.list_own().await.inspect_err(|why| cleaned.note(Err(format!("cannot list them: {why}"))));
        for name in listed.unwrap_or_default() {
            if lock(&self.runs).contains_key(&name) {
                continue;
            }
            match container::remove(&self.client, &name).await {
                Ok(true) => cleaned.note(Ok(name)),
                Ok(false) => {}
                // It is being removed already, or somebody has started it again.
                Err(failure) if failure.is(Refusal::Conflict) => warn!(name, %failure, "leaving a container"),
                Err(failure) => cleaned.note(Err(format!("cannot remove {name}: {failure}"))),
            }
        }
        cleaned
    }

    async fn list_own(&self) -> Result<Vec<String>, Failure> {
        let filters = HashMap::from([("label".to_owned(), vec![format!("{NODE_LABEL}={}", self.node)])]);
        let options = ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
        Ok(self.client.api()?.list_containers(Some(options)).await?.into_iter().filter_map(own_name).collect())
    }
}

fn own_name(container: ContainerSummary) -> Option<String> {
    let name = container.labels?.remove(NAME_LABEL)?;
    container.names?.contains(&format!("/{name}")).then_some(name)
}

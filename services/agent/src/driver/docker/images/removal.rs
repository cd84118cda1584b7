//! Finds and removes the images that only this agent wanted, and that it wants no longer.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Weak,
    time::Duration,
};

use bollard::query_parameters::{EventsOptions, ListContainersOptions, RemoveImageOptions};
use drayman_events::{AllocId, Span, Timestamp};
use futures_util::TryStreamExt;

use super::{
    Images,
    ledger::{Entry, Ledger},
};
use crate::driver::{
    UnusedImage,
    docker::{
        client::{Failure, Refusal, found, within},
        lock,
    },
};

/// The caller's list of live allocations may be older than an allocation's first use of an image.
const ALLOCS_KEPT_FOR: Span = Span::from_secs(60);
const EVENTS_PATIENCE: Duration = Duration::from_secs(30);

impl Images {
    pub async fn unused(&self, live: &BTreeSet<AllocId>) -> Result<Vec<UnusedImage>, Failure> {
        let mut ledger = self.ledger.lock().await;
        if ledger.is_behind {
            ledger.save().await;
        }
        if ledger.entries.is_empty() {
            return Ok(Vec::new());
        }
        self.disown_shared(&mut ledger, |id, entry| !self.is_leased(id, entry)).await?;
        let (in_containers, now) = (self.in_containers().await?, drayman_bus::now());
        let mut unused = Vec::new();
        for (id, entry) in &mut ledger.entries {
            entry.allocs.retain(|alloc, used| live.contains(alloc) || now.since(*used) < ALLOCS_KEPT_FOR);
            let is_wanted = entry.allocs.keys().any(|alloc| live.contains(alloc)) || self.is_leased(id, entry);
            if is_wanted || in_containers.contains(id) {
                continue;
            }
            let name = entry.names.first().unwrap_or(id).clone();
            unused.push(UnusedImage { id: id.clone(), name, last_used: entry.last_used });
        }
        unused.sort_by_key(|image| image.last_used);
        Ok(unused)
    }

    pub async fn remove(&self, UnusedImage { id, last_used, .. }: &UnusedImage) -> Result<bool, Failure> {
        let mut ledger = self.ledger.lock().await;
        if ledger.entries.get(id).is_none_or(|entry| entry.last_used != *last_used || self.is_leased(id, entry)) {
            return Ok(false);
        }
        self.disown_shared(&mut ledger, |other, _| other == id).await?;
        let (Some(entry), Some(image)) = (ledger.entries.get(id), self.inspect(id).await?) else { return Ok(false) };
        if self.in_containers().await?.contains(id) {
            return Ok(false);
        }
        // Unforced, the engine removes by ID only an image with one name at most, and that no container uses.
        let names = image.repo_tags.iter().chain(&image.repo_digests).flatten();
        let spare: Vec<_> = names.filter(|name| entry.names.contains(*name)).skip(1).collect();
        for name in spare.into_iter().chain([id]) {
            let options = RemoveImageOptions { force: false, noprune: true, platforms: None };
            match found(self.client.api()?.remove_image(name, Some(options), None).await) {
                Err(failure) if failure.is(Refusal::Conflict) => return Ok(false),
                removed => _ = removed?,
            }
        }
        ledger.entries.remove(id);
        ledger.save().await;
        Ok(true)
    }

    /// Of the chosen entries, drops for good those whose image is gone, or has been pulled or tagged by another program.
    pub(super) async fn disown_shared(
        &self,
        ledger: &mut Ledger,
        is_chosen: impl Fn(&str, &Entry) -> bool,
    ) -> Result<(), Failure> {
        let chosen: Vec<_> = ledger.entries.iter().filter(|(id, entry)| is_chosen(id, entry)).collect();
        let Some(since) = chosen.iter().map(|(_, entry)| entry.pulled).min() else { return Ok(()) };
        let (pulls, mut disowned) = (within(EVENTS_PATIENCE, self.pulls_since(since)).await?, Vec::new());
        for (id, entry) in chosen {
            // When a tag moves on, the pull that moved it says nothing of the image that had it.
            let is_shared = self.inspect(id).await?.is_none_or(|image| {
                let has = |name| image.repo_tags.iter().chain(&image.repo_digests).flatten().any(|own| own == name);
                entry.is_shared(&image) || pulls.iter().any(|(name, at)| *at > entry.pulled && has(name))
            });
            disowned.extend(is_shared.then(|| id.clone()));
        }
        if !disowned.is_empty() {
            ledger.entries.retain(|id, _| !disowned.contains(id));
            ledger.save().await;
        }
        Ok(())
    }

    /// A pull of an image that is there already leaves no trace but among the engine's recent events.
    async fn pulls_since(&self, since: Timestamp) -> Result<Vec<(String, Timestamp)>, Failure> {
        let spell =
            |at: Timestamp| format!("{}.{:09}", at.unix_nanos() / 1_000_000_000, at.unix_nanos() % 1_000_000_000);
        let filters = [("type", "image"), ("event", "pull")].map(|(key, value)| (key.into(), vec![value.into()]));
        let now = drayman_bus::now();
        let (since, until) = (Some(spell(since.min(now))), Some(spell(now)));
        let options = EventsOptions { since, until, filters: Some(HashMap::from(filters)) };
        let events: Vec<_> = self.client.api()?.events(Some(options)).try_collect().await?;
        let pulls = events.into_iter().filter_map(|event| event.actor?.id.zip(event.time_nano));
        Ok(pulls.map(|(name, nanos)| (name, Timestamp::from_unix_nanos(nanos))).collect())
    }

    /// Anybody's, running or not.
    async fn in_containers(&self) -> Result<BTreeSet<String>, Failure> {
        let options = ListContainersOptions { all: true, ..Default::default() };
        let containers = self.client.api()?.list_containers(Some(options)).await?;
        Ok(containers.into_iter().filter_map(|container| container.image_id).collect())
    }

    fn is_leased(&self, id: &str, entry: &Entry) -> bool {
        let leases = lock(&self.leases);
        leases.iter().filter_map(Weak::upgrade).any(|leased| *leased == *id || entry.names.contains(&*leased))
    }
}

//! One download, shared by the runs that want the same image and have the same credentials.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use bollard::{
    auth::DockerCredentials,
    models::{CreateImageInfo, ImageInspect},
    query_parameters::{CreateImageOptions, ListImagesOptions},
};
use futures_util::StreamExt;
use tokio::{sync::watch, time::timeout};

use super::{
    Images, Reference,
    ledger::{self, Entry},
};
use crate::driver::docker::{
    client::{Failure, Refusal},
    lock,
};

/// Each report goes to the cluster's log, so each pause is three times the last.
const FIRST_REPORT_AFTER: Duration = Duration::from_secs(3);

/// The download stops when the last of these is dropped.
pub struct Pull {
    reference: Reference,
    credentials: Option<DockerCredentials>,
    state: watch::Receiver<State>,
}

#[derive(Default)]
struct State {
    progress: Progress,
    outcome: Option<Result<ImageInspect, Failure>>,
}

impl Images {
    pub(super) async fn pull(
        self: &Arc<Self>,
        reference: &Reference,
        credentials: Option<DockerCredentials>,
        tell: &(dyn Fn(String) + Sync),
    ) -> Result<ImageInspect, Failure> {
        let pull = self.join_or_begin(reference, credentials);
        let (mut state, mut pause) = (pull.state.clone(), FIRST_REPORT_AFTER);
        while timeout(pause, state.wait_for(|state| state.outcome.is_some())).await.is_err() {
            tell(format!("Downloading image {reference}: {}", pull.state.borrow().progress));
            pause = pause.saturating_mul(3);
        }
        pull.state.borrow().outcome.clone().unwrap_or_else(|| Err(refused("the download was given up".to_owned())))
    }

    fn join_or_begin(self: &Arc<Self>, reference: &Reference, credentials: Option<DockerCredentials>) -> Arc<Pull> {
        let mut pulls = lock(&self.pulls);
        pulls.retain(|pull| pull.upgrade().is_some_and(|pull| pull.state.borrow().outcome.is_none()));
        let is_same = |pull: &Arc<Pull>| pull.reference == *reference && pull.credentials == credentials;
        if let Some(pull) = pulls.iter().filter_map(Weak::upgrade).find(is_same) {
            return pull;
        }
        let (publish, state) = watch::channel(State::default());
        let pull = Arc::new(Pull { reference: reference.clone(), credentials: credentials.clone(), state });
        pulls.push(Arc::downgrade(&pull));
        let (images, reference) = (self.clone(), reference.clone());
        tokio::spawn(async move {
            let outcome = images.download_and_record(&reference, credentials, &publish).await;
            publish.send_modify(|state| state.outcome = Some(outcome));
        });
        pull
    }

    async fn download_and_record(
        &self,
        reference: &Reference,
        credentials: Option<DockerCredentials>,
        state: &watch::Sender<State>,
    ) -> Result<ImageInspect, Failure> {
        let name = reference.to_string();
        let _lease = self.lease(&name).await;
        // This pull would hide another program's from a later look.
        self.disown_shared(&mut *self.ledger.lock().await, |_, entry| entry.names.contains(&name)).await?;
        let options = ListImagesOptions { all: true, ..Default::default() };
        let before = self.client.api()?.list_images(Some(options)).await?;
        let downloaded = tokio::select! {
            biased;
            downloaded = self.download(reference, credentials, state) => downloaded,
            () = state.closed() => Err(refused("no task wants it any more".to_owned())),
        };
        // Even a pull that was given up may have finished.
        let image = self.inspect(&name).await?;
        if let Some((image, id)) = image.as_ref().and_then(|image| Some((image, image.id.as_ref()?))) {
            let is_new = state.borrow().progress.has_layers() && before.iter().all(|old| old.id != *id);
            self.record(id, image, name, is_new).await;
        }
        downloaded?;
        image.ok_or_else(|| refused("it was removed as soon as it had arrived".to_owned()))
    }

    async fn download(
        &self,
        reference: &Reference,
        credentials: Option<DockerCredentials>,
        state: &watch::Sender<State>,
    ) -> Result<(), Failure> {
        let (from_image, tag) = (Some(reference.repository.clone()), Some(reference.version.clone()));
        let (options, patience) = (CreateImageOptions { from_image, tag, ..Default::default() }, self.activity_timeout);
        let api = self.client.api()?.clone().with_timeout(Duration::from(patience).saturating_add(FIRST_REPORT_AFTER));
        let mut news = api.create_image(Some(options), None, credentials);
        let stalled = |_| refused(format!("nothing arrived within `pull_activity_timeout`, {patience}"));
        while let Some(item) = timeout(patience.into(), news.next()).await.map_err(stalled)?.transpose()? {
            state.send_if_modified(|state| {
                state.progress.note(item);
                false
            });
        }
        Ok(())
    }

    async fn record(&self, id: &str, image: &ImageInspect, name: String, is_new: bool) {
        let (mut ledger, now) = (self.ledger.lock().await, drayman_bus::now());
        let Some(old) = ledger.entries.remove(id).map(Some).or(is_new.then_some(None)) else { return };
        let (mut names, allocs) = old.map(|old| (old.names, old.allocs)).unwrap_or_default();
        names.insert(name);
        let entry = Entry { names, pulled: now, tagged: ledger::tagged(image), last_used: now, allocs };
        ledger.entries.insert(id.to_owned(), entry);
        ledger.save().await;
    }
}

fn refused(why: String) -> Failure {
    Failure::Refused(Refusal::Other, why)
}

/// By layer.
#[derive(Default)]
struct Progress(BTreeMap<String, LayerProgress>);

#[derive(Default)]
struct LayerProgress {
    bytes: i64,
    size: i64,
    is_done: bool,
}

impl Progress {
    fn note(&mut self, news: CreateImageInfo) {
        let (Some(id), Some(status)) = (news.id, news.status) else { return };
        if status.starts_with("Pulling from") {
            return;
        }
        let (layer, detail) = (self.0.entry(id).or_default(), news.progress_detail.unwrap_or_default());
        match &*status {
            "Downloading" => (layer.bytes, layer.size) = (detail.current.unwrap_or(0), detail.total.unwrap_or(0)),
            "Download complete" => layer.bytes = layer.bytes.max(layer.size),
            "Pull complete" | "Already exists" => layer.is_done = true,
            _ => {}
        }
    }

    /// The engine names no layer of an image that it has already, as when another program's pull came first.
    fn has_layers(&self) -> bool {
        !self.0.is_empty()
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.has_layers() {
            return out.write_str("waiting for the registry");
        }
        let done = self.0.values().filter(|layer| layer.is_done).count();
        let mebibytes = self.0.values().map(|layer| layer.bytes as f64).sum::<f64>() / f64::from(1 << 20);
        write!(out, "{done} of {} layers done, {mebibytes:.1} MiB received", self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn progress_counts_layers_and_downloaded_bytes() {
        let mut progress = Progress::default();
        for (id, status, current) in [
            ("7", "Pulling from library/redis", 0),
            ("a", "Already exists", 0),
            ("b", "Downloading", 1),
            ("b", "Download complete", 0),
            ("b", "Extracting", 5),
            ("c", "Downloading", 1 << 19),
        ] {
            let news = json!({"id": id, "status": status, "progressDetail": {"current": current, "total": 2 << 20}});
            progress.note(serde_json::from_value(news).unwrap());
        }
        assert_eq!(progress.to_string(), "1 of 3 layers done, 2.5 MiB received");
    }
}

//! Follows a container to its end, and passes on the orders to end it.
//!
//! Only the engine's word ends a run. While it says nothing, the run is taken to go on.

use std::{convert::Infallible, fs, path::Path, time::Duration};

use bollard::{
    models::{ContainerInspectResponse, ContainerState, ContainerStateStatusEnum},
    query_parameters::KillContainerOptions,
};
use drayman_events::{Exit, Timestamp};
use futures_util::StreamExt;
use tokio::{sync::oneshot, time::sleep};
use tracing::{info, warn};

use super::{
    Docker,
    client::{Failure, RETRY_DELAY, Refusal, found},
    container::{self, LOGS_LABEL},
    lock,
    logs::Copier,
    usage::Process,
};
use crate::{
    core::{Halt, Observation, RunId, StartError},
    driver::Link,
};

/// What an engine gives a container that it finds dead when it starts.
const NO_STATUS: i64 = 255;
/// A container that is not seen to end is looked at this often all the same.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Origin {
    Started,
    /// The request to start it failed, but may have taken effect.
    Doubtful(StartError),
    EarlierAgent {
        rebooted: bool,
    },
}

impl Docker {
    pub(super) async fn attend(&self, mut link: Link, origin: Origin) -> Observation {
        let (run, name) = (link.run.clone(), container::name(&link.run));
        let Some(container) = insist(&run, || self.find_started(&name)).await else {
            return match origin {
                Origin::Started => removed(),
                Origin::Doubtful(error) => Observation::StartFailed(error),
                Origin::EarlierAgent { .. } => Observation::NeverStarted,
            };
        };
        let (config, state) = (container.config.unwrap_or_default(), container.state.unwrap_or_default());
        let (id, is_running) = (container.id.unwrap_or_else(|| name.clone()), state.running == Some(true));
        let (observations, at) = (link.observations.clone(), time(state.started_at.as_deref()));
        let tell_started = || _ = observations.send((run.clone(), Observation::Started { at }));
        let stop_signal = config.stop_signal.filter(|signal| !signal.is_empty()).unwrap_or_else(|| "SIGTERM".into());

        let (end, ended) = oneshot::channel();
        let follow = async {
            // Dropping it tells the copier to take what is left and stop.
            let _end: oneshot::Sender<Infallible> = end;
            if !is_running {
                return Some(state);
            }
            lock(&self.runs).insert(name.clone(), Some(Process { container: id.clone(), pid: state.pid.unwrap_or(0) }));
            tell_started();
            let last = tokio::select! {
                last = self.await_end(&run, &id) => last,
                never = self.relay_orders(&id, &stop_signal, &mut link) => match never {},
            };
            lock(&self.runs).insert(name.clone(), None);
            last
        };
        let label = config.labels.unwrap_or_default().remove(LOGS_LABEL).unwrap_or_default();
        let copier = Copier::new(&self.client, &id, self.notes_on(&run).join("logs"), config.tty == Some(true));
        let (last, ()) = tokio::join!(follow, copier.copy(label, ended));

        self.images.note_use(&container.image.unwrap_or_default(), run.alloc).await;
        // A run that is over must not pass for adopted and well while its output is being fetched.
        if !is_running {
            tell_started();
        }
        let rebooted = origin == Origin::EarlierAgent { rebooted: true };
        last.map_or_else(removed, |state| exited(&state, rebooted, *link.halt.borrow() == Some(Halt::Kill)))
    }

    /// `None` if it never started, and now cannot: a request to start it may still be on its way, so it is removed.
    async fn find_started(&self, name: &str) -> Result<Option<ContainerInspectResponse>, Failure> {
        let Some(container) = self.inspect(name).await? else { return Ok(None) };
        let state = container.state.as_ref();
        let is_new = state.and_then(|state| state.status) == Some(ContainerStateStatusEnum::CREATED);
        if is_new {
            container::remove(&self.client, name).await?;
        }
        // One whose removal is under way has another status, and the year 1 for its start.
        let has_started = state.and_then(|state| state.started_at.as_ref()).is_some_and(|at| !at.starts_with("0001"));
        Ok((!is_new && has_started).then_some(container))
    }

    /// Every container mounts its allocation's directory, which shows whose it is.
    pub(super) async fn runs_from_here(&self, run: &RunId) -> bool {
        let name = container::name(run);
        let Some(container) = insist(run, || self.inspect(&name)).await else { return false };
        let mut sources = container.mounts.into_iter().flatten().filter_map(|mount| mount.source);
        sources.any(|source| Path::new(&source).starts_with(self.data.alloc(run.alloc)))
    }

    async fn inspect(&self, container: &str) -> Result<Option<ContainerInspectResponse>, Failure> {
        found(self.client.api()?.inspect_container(container, None).await)
    }

    /// `None` if somebody has removed it.
    async fn await_end(&self, run: &RunId, id: &str) -> Option<ContainerState> {
        loop {
            if let Ok(api) = self.client.api() {
                _ = tokio::time::timeout(LONGEST_WAIT, api.wait_container(id, None).next()).await;
            }
            match insist(run, || self.inspect(id)).await?.state {
                Some(state) if state.running == Some(false) => return Some(state),
                _ => sleep(RETRY_DELAY).await,
            }
        }
    }

    async fn relay_orders(&self, id: &str, stop_signal: &str, link: &mut Link) -> Infallible {
        let Link { run, halt, .. } = link;
        let mut watcher = halt.clone();
        let signal = async {
            if halt.wait_for(|halt| *halt == Some(Halt::Signal)).await.is_err() {
                return;
            }
            // Many programs take a second signal as an order to hurry, and a later agent repeats the order.
            let sent = self.notes_on(run).join("signalled");
            if !tokio::fs::try_exists(&sent).await.unwrap_or(false) {
                insist(run, || self.send_signal(id, stop_signal)).await;
                _ = crate::blocking(|| fs::File::create(sent)).await;
            }
        };
        let kill = async {
            if watcher.wait_for(|halt| *halt == Some(Halt::Kill)).await.is_ok() {
                insist(run, || self.send_signal(id, "SIGKILL")).await;
            }
        };
        tokio::join!(signal, kill);
        std::future::pending().await
    }

    pub(super) async fn send_signal(&self, id: &str, signal: &str) -> Result<(), Failure> {
        let options = KillContainerOptions { signal: signal.to_owned() };
        match found(self.client.api()?.kill_container(id, Some(options)).await) {
            // It has ended already.
            Err(failure) if failure.is(Refusal::Conflict) => Ok(()),
            sent => sent.map(drop),
        }
    }
}

/// Asks until there is an answer.
async fn insist<T, F: Future<Output = Result<T, Failure>>>(run: &RunId, ask: impl Fn() -> F) -> T {
    let mut has_failed = false;
    loop {
        match ask().await {
            Ok(answer) => {
                has_failed.then(|| info!(%run, "following a container again"));
                return answer;
            }
            Err(failure) if !has_failed => warn!(%run, %failure, "cannot follow a container; trying again"),
            Err(_) => {}
        }
        has_failed = true;
        sleep(RETRY_DELAY).await;
    }
}

fn exited(state: &ContainerState, rebooted: bool, killed: bool) -> Observation {
    let exit = match state.exit_code {
        // The engine also sets this for a child whose parent carried on.
        Some(1..) if state.oom_killed == Some(true) && !killed => Exit::OutOfMemory,
        Some(NO_STATUS) if rebooted => Exit::Unknown("the machine was restarted".to_owned()),
        code => match code.and_then(|code| code.try_into().ok()) {
            Some(code) => Exit::Code(code),
            None => Exit::Unknown("the Docker engine kept no status".to_owned()),
        },
    };
    Observation::Exited { at: time(state.finished_at.as_deref()).max(time(state.started_at.as_deref())), exit }
}

fn removed() -> Observation {
    Observation::Exited { at: drayman_bus::now(), exit: Exit::Unknown("its container was removed".to_owned()) }
}

fn time(text: Option<&str>) -> Timestamp {
    text.and_then(|text| text.parse().ok()).unwrap_or_else(drayman_bus::now)
}

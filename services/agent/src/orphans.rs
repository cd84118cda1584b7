//! Stops the tasks that an earlier agent started, and that the store does not know because it was lost or set back.
//!
//! The cluster is about to replace them, and nothing would ever stop them later.

use std::{sync::Arc, time::Duration};

use drayman_events::Span;
use futures_util::future::join_all;
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};
use tracing::warn;

use crate::{
    core::{Halt, RunId},
    driver::{Driver, Drivers, Link},
};

/// A task's own `kill_timeout` has gone with its record.
const GRACE: Span = Span::from_secs(30);
/// How long a driver may take beyond that. An engine that is down must not keep the node out.
const DRIVER_PATIENCE: Duration = Duration::from_secs(5);

/// Returns once they have ended, so that their end is not reported early. Gives those that are still being seen to.
pub async fn stop_all_but(known: &[RunId], drivers: &Drivers, max_kill_timeout: Option<Span>) -> Vec<RunId> {
    let grace = Duration::from(max_kill_timeout.map_or(GRACE, |most| most.min(GRACE)));
    let unknown = drivers.kept_runs().into_iter().filter(|(run, _)| !known.contains(run));
    let see_to = async |(run, driver): (RunId, Arc<dyn Driver>)| {
        let is_own = timeout(DRIVER_PATIENCE, driver.may_run_from_here(&run)).await;
        let stopping = tokio::spawn(stop(run.clone(), driver, grace));
        let has_ended = is_own.is_ok() && timeout(grace + DRIVER_PATIENCE, stopping).await.is_ok();
        (!has_ended).then_some(run)
    };
    join_all(unknown.map(see_to)).await.into_iter().flatten().collect()
}

async fn stop(run: RunId, driver: Arc<dyn Driver>, grace: Duration) {
    if !driver.may_run_from_here(&run).await {
        return;
    }
    warn!(%run, "stopping a task that is not in the store");
    let ((order, halt), (observations, _unheard)) = (watch::channel(Some(Halt::Signal)), mpsc::unbounded_channel());
    let mut attended = driver.clone().adopt(Link { run: run.clone(), observations, halt }, false);
    if timeout(grace, &mut attended).await.is_err() {
        order.send_replace(Some(Halt::Kill));
        attended.await;
    }
    crate::blocking(move || driver.forget(&run)).await;
}

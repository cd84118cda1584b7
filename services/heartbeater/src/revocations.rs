//! Keeps every NATS server's list of revoked keys up with the log's.
//!
//! The list only grows. What any server has revoked stays revoked, even if a restore has taken that out of the log.

use std::{convert::Infallible, time::Duration};

use drayman_bus::Bus;
use drayman_credentials::{Authority, Folder, Revoked};
use drayman_events::Index;
use drayman_state::State;
use futures_util::StreamExt;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::{Instant, sleep, timeout_at},
};
use tracing::{debug, error, info, warn};

const UPDATE: &str = "$SYS.REQ.CLAIMS.UPDATE";
/// Bounds how long a server that was away lets a revoked node in.
const INTERVAL: Duration = Duration::from_secs(2);
/// Every server answers, and nothing says how many there are.
const ANSWER_WINDOW: Duration = Duration::from_millis(250);
const FIRST_ANSWER_PATIENCE: Duration = Duration::from_secs(5);

/// What the log has revoked.
#[derive(Default)]
pub struct Revocations {
    keys: watch::Sender<Revoked>,
    as_of: Option<Index>,
}

impl Revocations {
    pub fn refresh(&mut self, state: &State) {
        let enrolments = &state.registers().enrolments;
        if self.as_of.replace(enrolments.modified()) != self.as_of {
            let keys: Revoked =
                enrolments.values().filter(|it| it.revoked.is_some()).map(|it| it.key.clone()).collect();
            self.keys.send_if_modified(|known| std::mem::replace(known, keys) != *known);
        }
    }

    /// Does nothing in a cluster without credentials. Call [`Self::refresh`] before it is first polled.
    pub fn enforce<'a>(&self, bus: &'a Bus) -> impl Future<Output = anyhow::Result<Infallible>> + use<'a> {
        enforce(bus, self.keys.subscribe())
    }
}

async fn enforce(bus: &Bus, mut logged: watch::Receiver<Revoked>) -> anyhow::Result<Infallible> {
    let Some(folder) = bus.cluster_credentials() else { return std::future::pending().await };
    let mut hangups = signal(SignalKind::hangup())?;
    measure_expiry(folder);
    let system = bus.connect_to_system_account(folder).await?;
    let (mut connection, mut revoked, mut rounds_behind) = (system.connection(), Revoked::new(), 0u32);
    loop {
        system.wait_until_connected().await;
        let lists = lists_on_servers(&system, &folder.authority).await?;
        revoked.extend(logged.borrow_and_update().iter().chain(lists.iter().flatten()).cloned());
        let behind = lists.iter().filter(|list| list.len() < revoked.len()).count();
        metrics::gauge!("drayman_revoked_credentials").set(revoked.len() as f64);
        if behind > 0 {
            debug!(servers = behind, keys = revoked.len(), "sending NATS the list of revoked credentials");
            let sent = system.client().publish(UPDATE, folder.authority.account_jwt(&revoked)?.into()).await;
            _ = sent.inspect_err(|error| debug!(%error, "cannot send the list"));
        }
        rounds_behind = match (behind == 0 && !lists.is_empty(), rounds_behind) {
            (true, 0) => 0,
            (true, _) => {
                info!(keys = revoked.len(), "NATS has the list of revoked credentials");
                0
            }
            (false, 5) => {
                error!(
                    keys = revoked.len(),
                    "a NATS server does not take the list of revoked credentials, so revoked nodes may connect; it \
                     needs a full resolver with a writable folder, and a max_payload of 100 bytes for each key"
                );
                6
            }
            (false, rounds) => rounds.saturating_add(1),
        };
        metrics::gauge!("drayman_revocations_behind").set(f64::from(rounds_behind > 1));
        tokio::select! {
            () = sleep(INTERVAL) => {}
            Ok(()) = logged.changed() => {}
            Ok(()) = connection.changed() => {}
            Some(()) = hangups.recv() => measure_expiry(folder),
        }
    }
}

/// Only at the start and on SIGHUP, which is when NATS reads the certificate.
fn measure_expiry(folder: &Folder) {
    let coverage = folder.read_coverage().inspect_err(|error| warn!("{error:#}"));
    let expires = coverage.map_or(folder.coverage.expires, |coverage| coverage.expires);
    metrics::gauge!("drayman_certificate_expiry_timestamp_seconds")
        .set(Duration::from(expires.since(Default::default())).as_secs_f64());
}

/// One list from each server that answers.
async fn lists_on_servers(system: &Bus, authority: &Authority) -> anyhow::Result<Vec<Revoked>> {
    let (lookup, inbox) =
        (format!("$SYS.REQ.ACCOUNT.{}.CLAIMS.LOOKUP", authority.account()?), system.client().new_inbox());
    let mut answers = system.subscribe(inbox.clone()).await?;
    system.client().publish_with_reply(lookup, inbox, Vec::new().into()).await?;
    let (mut lists, mut until) = (Vec::new(), Instant::now() + FIRST_ANSWER_PATIENCE);
    while let Ok(Some(answer)) = timeout_at(until, answers.next()).await {
        until = until.min(Instant::now() + ANSWER_WINDOW);
        // A server without the account answers with nothing.
        lists.push(authority.revoked_in(&String::from_utf8_lossy(&answer.payload)).unwrap_or_default());
    }
    Ok(lists)
}

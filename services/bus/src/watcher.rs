//! Follows what becomes of a connection, says so without repeating itself, and paces the attempts to connect.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use async_nats::{ClientError, ConnectErrorKind, Event, Server, ServerError};
use drayman_events::NodeId;
use tokio::sync::watch;
use tracing::{debug, error, info, warn};

/// The heartbeater's fresh grace has to outlast this.
const MAX_RECONNECT_DELAY: Duration = Duration::from_millis(500);
/// NATS logs every refusal, so a credential that it keeps refusing is tried less often.
const REFUSED_DELAY: Duration = Duration::from_secs(10);
const QUICK_REFUSALS: u32 = 20;

pub(crate) struct Watcher {
    connections: watch::Sender<bool>,
    places: String,
    /// Whose credential signs in, if it is a node's.
    enrolled: Option<NodeId>,
    /// Attempts to connect since the last that worked.
    failures: AtomicU32,
    /// Those of them that reached a server, which refused.
    refusals: AtomicU32,
    /// Why each server was last not reached.
    causes: watch::Sender<BTreeSet<String>>,
}

impl Watcher {
    pub fn new(connections: watch::Sender<bool>, places: String, enrolled: Option<NodeId>) -> Self {
        let (failures, refusals, causes) = Default::default();
        Self { connections, places, enrolled, failures, refusals, causes }
    }

    /// The client library's events call even an expired or foreign certificate an "IO error".
    pub fn note_causes(&self, servers: &[Server]) {
        self.causes.send_replace(servers.iter().filter_map(|server| server.last_error.clone()).collect());
    }

    pub fn delay(&self, attempts: usize) -> Duration {
        if self.refusals.load(Relaxed) >= QUICK_REFUSALS {
            return REFUSED_DELAY;
        }
        MAX_RECONNECT_DELAY.min(Duration::from_millis(10) * attempts.saturating_sub(1).min(100) as u32)
    }

    pub fn note(&self, event: Event) {
        match event {
            Event::Connected => {
                info!("connected to NATS");
                self.failures.store(0, Relaxed);
                self.refusals.store(0, Relaxed);
                self.connections.send_replace(true);
            }
            Event::Disconnected => {
                warn!("lost the connection to NATS; retrying");
                self.connections.send_replace(false);
            }
            event if is_refusal(&event) => self.refused(),
            // After about two seconds, and then about once a minute.
            Event::ClientError(error) if self.failures.fetch_add(1, Relaxed) % 120 == 20 => {
                let causes = self.causes.borrow().clone();
                warn!(?causes, "cannot reach NATS at {}, and will keep trying: {error}", self.places);
            }
            Event::SlowConsumer(_) => metrics::counter!("drayman_bus_dropped_messages_total").increment(1),
            Event::ServerError(error) => warn!(%error, "NATS reports an error"),
            Event::ClientError(_) | Event::LameDuckMode | Event::Draining | Event::Closed => debug!(%event, "NATS"),
        }
    }

    fn refused(&self) {
        metrics::counter!("drayman_bus_refused_logins_total").increment(1);
        match (self.refusals.fetch_add(1, Relaxed), self.enrolled) {
            (0, Some(node)) => error!(
                "NATS refuses this node's credential, which has been revoked. Its tasks keep running. To come back, \
                 restart the agent with a file from `drayman node enrol NAME --id {node}`"
            ),
            (0, None) => error!("NATS at {} refuses this process; check --credentials, or the URL's user", self.places),
            _ => {}
        }
    }
}

/// The client library gives these only as text.
fn is_refusal(event: &Event) -> bool {
    match event {
        Event::ServerError(ServerError::AuthorizationViolation) => true,
        Event::ServerError(ServerError::Other(text)) => text.to_lowercase().contains("authentication revoked"),
        Event::ClientError(ClientError::Other(text)) => *text == ConnectErrorKind::AuthorizationViolation.to_string(),
        _ => false,
    }
}

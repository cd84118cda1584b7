//! Logs, `/metrics` for Prometheus, and `/health`.

mod address;
mod listener;
mod nodes;

use std::{
    io::IsTerminal,
    net::SocketAddr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use drayman_events::Index;
use metrics::{counter, gauge};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use serde::{Deserialize, Serialize};
use tokio::{net::TcpListener, sync::watch};
use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

pub use self::{
    address::{advertised, default_interface, host_name},
    nodes::{ADDRESS_ATTRIBUTE, NODE_STATES, node_state},
};
use crate::Bus;

const SECONDS: &[f64] =
    &[0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];
const DRAIN_SECONDS: &[f64] = &[1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0, 14400.0];
const SIZES: &[f64] = &[1.0, 4.0, 16.0, 64.0, 256.0, 1024.0, 4096.0, 16384.0, 65536.0, 262_144.0];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

static LOGS: OnceLock<(LogFormat, Level)> = OnceLock::new();

/// The environment in which another `drayman` logs as this one does.
pub fn log_variables() -> impl Iterator<Item = (&'static str, &'static str)> {
    LOGS.get().into_iter().flat_map(|(format, level)| {
        let format = if *format == LogFormat::Json { "json" } else { "text" };
        [("DRAYMAN_LOG_FORMAT", format), ("DRAYMAN_LOG_LEVEL", level.as_str())]
    })
}

/// Sends this process's logs to standard error. Libraries are heard only when they warn.
pub fn start_logs(format: LogFormat, level: Level) {
    _ = LOGS.set((format, level));
    let filter =
        Targets::new().with_default(LevelFilter::from(level).min(LevelFilter::WARN)).with_target("drayman", level);
    // It logs every refused attempt to connect, which the bus tells once.
    let filter = filter.with_target("async_nats::connector", LevelFilter::OFF);
    let layer =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false).log_internal_errors(false);
    let logs = tracing_subscriber::registry().with(filter);
    match format {
        LogFormat::Text => logs.with(layer.with_target(!std::io::stderr().is_terminal())).init(),
        LogFormat::Json => logs.with(layer.json().flatten_event(true)).init(),
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// Catching up with the log, or waiting for another service.
    #[default]
    Starting,
    Standby,
    Active,
}

impl Condition {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Standby => "standby",
            Self::Active => "active",
        }
    }
}

/// What `/health` answers: 200 when active or standing by, and 503 when starting or cut off from the log.
#[derive(Debug, Clone, Default)]
pub struct Health {
    condition: watch::Sender<Condition>,
    bus: Arc<OnceLock<Bus>>,
    stuck: Arc<AtomicBool>,
    index: Arc<AtomicU64>,
    /// The last message that was counted as skipped. A new attempt, or a new reader, meets some again.
    skipped: Arc<AtomicU64>,
    address: Option<SocketAddr>,
    metrics: Option<PrometheusHandle>,
}

impl Health {
    pub fn set(&self, condition: Condition) {
        gauge!("drayman_active").set(f64::from(condition == Condition::Active));
        self.condition.send_replace(condition);
    }

    /// From now on, the process is unhealthy while `bus` is not connected.
    pub fn depend_on(&self, bus: &Bus) {
        _ = self.bus.set(bus.clone());
    }

    /// The last event in this process's state.
    pub fn reached(&self, index: Index) {
        gauge!("drayman_projection_index").set(index.0 as f64);
        self.index.store(index.0, Ordering::Relaxed);
    }

    /// Where `/metrics` and `/health` are served, as it was bound.
    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    pub(crate) fn condition(&self) -> Condition {
        *self.condition.borrow()
    }

    pub(crate) fn index(&self) -> Index {
        Index(self.index.load(Ordering::Relaxed))
    }

    /// Whether this message is new.
    pub(crate) fn note_skipped(&self, sequence: u64) -> bool {
        self.skipped.fetch_max(sequence, Ordering::Relaxed) < sequence
    }

    /// For a stream whose sequences may have started again.
    pub(crate) fn forget_skipped(&self) {
        self.skipped.store(0, Ordering::Relaxed);
    }

    pub(crate) fn is_stuck(&self) -> bool {
        self.stuck.load(Ordering::Relaxed)
    }

    /// In Prometheus's text format.
    pub fn metrics(&self) -> String {
        // Nothing else keeps these current.
        gauge!("drayman_bus_connected").set(f64::from(self.bus.get().is_some_and(Bus::is_connected)));
        gauge!("drayman_log_unreadable").set(f64::from(self.is_stuck()));
        self.metrics.as_ref().map(PrometheusHandle::render).unwrap_or_default()
    }

    pub(crate) fn set_stuck(&self, stuck: bool) {
        self.stuck.store(stuck, Ordering::Relaxed);
    }

    fn answer(&self) -> (StatusCode, &'static str) {
        match *self.condition.borrow() {
            _ if self.bus.get().is_some_and(|bus| !bus.is_connected()) => {
                (StatusCode::SERVICE_UNAVAILABLE, "NATS cannot be reached\n")
            }
            _ if self.is_stuck() => (StatusCode::SERVICE_UNAVAILABLE, "the log cannot be read\n"),
            Condition::Starting => (StatusCode::SERVICE_UNAVAILABLE, "starting\n"),
            Condition::Standby => (StatusCode::OK, "standby\n"),
            Condition::Active => (StatusCode::OK, "active\n"),
        }
    }
}

/// Serves for the rest of the process's life. Gives the address, which is news if the port was 0.
pub async fn serve(service: &str, address: SocketAddr) -> anyhow::Result<(Health, SocketAddr)> {
    let metrics = PrometheusBuilder::new()
        .add_global_label("service", service)
        .set_buckets(SIZES)?
        .set_buckets_for_metric(Matcher::Suffix("_seconds".to_owned()), SECONDS)?
        .set_buckets_for_metric(Matcher::Full("drayman_drain_seconds".to_owned()), DRAIN_SECONDS)?
        .install_recorder()?;
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot serve metrics on {address}"))?;
    let address = listener.local_addr()?;
    let health = Health { address: Some(address), metrics: Some(metrics.clone()), ..Health::default() };
    begin(service, &health);

    let (measured, asked) = (health.clone(), health.clone());
    let render = async move || ([(CONTENT_TYPE, "text/plain; version=0.0.4")], measured.metrics());
    let routes = Router::new().route("/metrics", get(render)).route("/health", get(async move || asked.answer()));
    tokio::spawn(listener::serve(listener, routes, listener::LIMITS));
    // Samples pile up until they are folded into buckets, and nobody may be scraping.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            metrics.run_upkeep();
        }
    });
    Ok((health, address))
}

/// A counter that first appears at 1 shows no increase, and a reader that never gets going must be seen to lag.
fn begin(service: &str, health: &Health) {
    gauge!("drayman_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    gauge!("drayman_start_timestamp_seconds").set(crate::now().unix_nanos() as f64 / 1e9);
    counter!("drayman_bus_dropped_messages_total").increment(0);
    health.set(Condition::Starting);
    // An agent reads only its own slice.
    if service != "agent" {
        health.reached(Index::ZERO);
        _ = metrics::histogram!("drayman_projection_lag_seconds");
        counter!("drayman_checkpoint_failures_total").increment(0);
        for kind in ["junk", "repeat"] {
            counter!("drayman_log_skipped_total", "kind" => kind).increment(0);
        }
    }
}

//! Nomad's HTTP API over Drayman's log.
//!
//! `routes` is the table of all that is served. Its `handlers` take `views` of the `projection` under its lock, and
//! give them to `shapes`, which renders Nomad's JSON once the lock is released. `docs/api.md` is the manual.

mod access;
mod call;
mod disks;
mod handlers;
mod http;
mod keyring;
mod lookups;
pub mod offline;
mod page;
mod past;
mod projection;
mod region;
mod routes;
mod server;
mod shapes;
mod sieve;
mod topics;
mod views;
mod web;

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use anyhow::{Context as _, ensure};
use drayman_bus::{Bus, CommandClient, Context, Follower};
use drayman_state::Scope;
use futures_util::FutureExt;
use tokio::net::TcpListener;

pub use crate::routes::{listing as route_listing, parameters as route_parameters};
use crate::{
    handlers::event_stream::SharedWindow,
    http::{guard::Hosts, quota::Quota, stream::Limit},
    past::Past,
    projection::Projection,
    server::{Certificates, Limits, Server},
};

#[derive(Debug, Clone)]
pub struct Options {
    pub address: SocketAddr,
    /// Serve beyond loopback, although the API asks for no token.
    pub allow_insecure: bool,
    /// Names by which the gateway may be called, besides `localhost`.
    pub hosts: Vec<String>,
    pub region: String,
    pub acl: drayman_config::Acl,
    pub tls: Option<drayman_config::Tls>,
    /// In place of the one in the cluster's folder, or beside the checkpoint.
    pub variables_key: Option<std::path::PathBuf>,
}

/// What every request shares.
#[derive(Debug)]
struct Gateway {
    address: SocketAddr,
    /// Every connection is TLS, or none is.
    is_tls: bool,
    hosts: Hosts,
    region: region::Region,
    access: access::Access,
    keyring: keyring::Keyring,
    bus: Bus,
    health: drayman_bus::Health,
    commands: CommandClient,
    roll: drayman_bus::roll_call::Roll,
    projection: Projection,
    past: Past,
    event_window: SharedWindow,
    writes: Quota,
    event_streams: Limit,
    node_reads: Limit,
    exec_sessions: Limit,
    replays: Limit,
}

impl Options {
    fn is_exposed(&self) -> bool {
        !self.address.ip().to_canonical().is_loopback()
    }

    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.acl.enabled || self.allow_insecure || !self.is_exposed(),
            "{} is not a loopback address, and anybody who can reach the API can run any command on every node; \
             set `acl {{ enabled = true }}`, or pass --allow-insecure to serve there all the same",
            self.address
        );
        Ok(())
    }
}

/// Serves until the log turns out to be broken.
pub async fn run(context: Context, options: Options) -> anyhow::Result<Infallible> {
    options.check()?;
    let (address, limits) = (options.address, Limits::of_this_process());
    let certificates = options.tls.clone().map(Certificates::load).transpose()?;
    if options.is_exposed() && options.acl.enabled && certificates.is_none() {
        tracing::warn!("{address} is served without TLS, so tokens cross the network readable; set `tls.http`");
    }
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot serve the API on {address}"))?;
    handlers::metadata::declare_metrics();
    let (follower, state) = Follower::open(&context, Scope::Everything).await?;
    let gateway = Arc::new(Gateway {
        address: listener.local_addr()?,
        is_tls: certificates.is_some(),
        hosts: if options.acl.enabled && options.hosts.is_empty() { Hosts::Any } else { Hosts::Only(options.hosts) },
        region: region::Region(options.region),
        access: access::Access::new(options.acl, &context),
        keyring: keyring::Keyring::new(options.variables_key, &context),
        bus: context.bus.clone(),
        health: context.health.clone(),
        commands: CommandClient::start(&context.bus, None),
        roll: Default::default(),
        projection: Projection::new(state),
        past: Past::new(),
        event_window: SharedWindow::default(),
        // Far fewer than connections, so that a client at this limit can still read.
        writes: Quota::new("writes under way", 1024, 128),
        event_streams: Limit::new("event streams", 128),
        node_reads: Limit::new("reads of logs and files", 512),
        exec_sessions: Limit::new("exec sessions", 256),
        // Each holds a whole state.
        replays: Limit::new("replays", 4),
    });
    tracing::info!("serving the API on {}://{}", if gateway.is_tls { "https" } else { "http" }, gateway.address);

    let shared = Arc::clone(&gateway);
    let handle = move |request| routes::dispatch(Arc::clone(&shared), request).boxed();
    let server = Server { limits, certificates, handle: Box::new(handle) };
    // The follower holds the checkpoint's lock, and so this folder's too.
    let index = context.checkpoint.as_ref().map(|checkpoint| checkpoint.with_extension("history"));
    tokio::select! {
        never = gateway.past.keep(&context.bus, index) => Ok(never),
        never = gateway.access.keep(&context, &gateway.projection) => Ok(never),
        ended = lookups::serve(&gateway) => ended,
        never = gateway.keyring.keep(&gateway.projection) => Ok(never),
        broken = gateway.projection.follow(follower, &context) => Ok(broken?),
        failed = disks::relay(&gateway) => failed,
        never = server.run(listener) => Ok(never),
    }
}

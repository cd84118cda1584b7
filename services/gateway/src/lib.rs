//! Nomad's HTTP API over Drayman's log.
//!
//! `routes` is the table of all that is served. Its `handlers` take `views` of the `projection` under its lock, and
//! give them to `shapes`, which renders Nomad's JSON once the lock is released. `docs/api.md` is the manual.

mod access;
mod call;
mod handlers;
mod http;
pub mod offline;
mod page;
mod past;
mod projection;
mod routes;
mod shapes;
mod topics;
mod views;
mod web;

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use anyhow::{Context as _, bail, ensure};
use axum::{Router, serve::ListenerExt};
use drayman_bus::{Bus, CommandClient, Context, Follower};
use drayman_state::Scope;
use tokio::net::TcpListener;

use crate::{handlers::event_stream::SharedWindow, http::stream::Limit, past::Past, projection::Projection};

#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub address: SocketAddr,
    /// Serve beyond loopback, although the API asks for no token.
    pub allow_insecure: bool,
    pub acl: drayman_config::Acl,
}

/// What every request shares.
#[derive(Debug)]
struct Gateway {
    address: SocketAddr,
    access: access::Access,
    bus: Bus,
    commands: CommandClient,
    roll: drayman_bus::roll_call::Roll,
    projection: Projection,
    past: Past,
    event_window: SharedWindow,
    event_streams: Limit,
    task_logs: Limit,
    replays: Limit,
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

/// Serves until the log turns out to be broken.
pub async fn run(context: Context, options: Options) -> anyhow::Result<Infallible> {
    let Options { address, allow_insecure, .. } = options;
    ensure!(
        allow_insecure || is_loopback(address),
        "{address} is not a loopback address, and anybody who can reach the API can run any command on every node; \
         pass --allow-insecure to serve there all the same"
    );
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot serve the API on {address}"))?;
    let (follower, state) = Follower::open(&context, Scope::Everything).await?;
    let gateway = Arc::new(Gateway {
        address: listener.local_addr()?,
        access: access::Access::new(options.acl),
        bus: context.bus.clone(),
        commands: CommandClient::start(&context.bus, None),
        roll: Default::default(),
        projection: Projection::new(state),
        past: Past::new(),
        event_window: SharedWindow::default(),
        event_streams: Limit::new("event streams", 128),
        task_logs: Limit::new("task log streams", 512),
        // Each holds a whole state.
        replays: Limit::new("replays", 4),
    });
    tracing::info!("serving the API on http://{}", gateway.address);

    let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
    let router = Router::new().fallback(routes::dispatch).with_state(Arc::clone(&gateway));
    // The follower holds the checkpoint's lock, and so this folder's too.
    let index = context.checkpoint.as_ref().map(|checkpoint| checkpoint.with_extension("history"));
    tokio::select! {
        never = gateway.past.keep(&context.bus, index) => Ok(never),
        broken = gateway.projection.follow(follower, &context) => Ok(broken?),
        ended = axum::serve(listener, router).into_future() => bail!("the HTTP server ended: {ended:?}"),
    }
}

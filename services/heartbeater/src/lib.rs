//! Decides which nodes are alive, and which are members.
//!
//! Heartbeats are core NATS and are never logged; only a change of verdict is. [`Monitor`] is the pure core that
//! judges silence, and [`Discoverer`] the one that follows a discovery source.

mod discovery;
mod gauges;
mod monitor;
mod revocations;
mod shell;
mod source;
mod turn;

use std::convert::Infallible;

use drayman_bus::Context;
use drayman_config::Server;
use drayman_events::Role;
use drayman_state::Scope;

pub use self::{
    discovery::{Discoverer, FailureKind, FetchError, Listing},
    monitor::{Monitor, Options},
};

/// Returns only on an error that waiting cannot mend.
pub async fn run(context: Context, settings: Server) -> anyhow::Result<Infallible> {
    gauges::begin();
    let serve = async |seat: &mut _| shell::serve(&context.bus, seat, &settings).await;
    drayman_bus::hold(&context, Role::Heartbeater, Scope::Nodes, serve).await
}

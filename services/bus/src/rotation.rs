//! Chooses the NATS server for each attempt to connect.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use async_nats::{ConnectOptions, ReconnectToServer};

use crate::watcher::Watcher;

/// Tries the servers in turn. The client library's own choice may be the one that has just fallen silent, and a frozen
/// server accepts a connection and wastes its whole timeout.
///
/// Nodes start at a random server, to spread their load. Others start at the first, which under `drayman server` is
/// their own host's, so that they do not notice another's loss.
pub(crate) fn in_turn(options: ConnectOptions, is_node: bool, watcher: Arc<Watcher>) -> ConnectOptions {
    let turn = AtomicUsize::new(if is_node { usize::from(crate::random_id::<u128>() as u16) } else { 0 });
    options.reconnect_to_server_callback(move |servers, _| {
        watcher.note_causes(&servers);
        let next = turn.fetch_add(1, Ordering::Relaxed).checked_rem(servers.len());
        std::future::ready(next.map(|at| ReconnectToServer { addr: servers[at].addr.clone(), delay: None }))
    })
}

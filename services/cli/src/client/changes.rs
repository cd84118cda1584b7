//! Waiting, through blocking queries, for any of several results to change.

use std::{
    sync::mpsc::{self, Receiver, SyncSender, TrySendError},
    thread,
    time::Instant,
};

use super::api::{Api, RECONNECT_PAUSE, Route};

pub struct Changes(Receiver<()>);

impl Changes {
    pub fn of(api: &Api, routes: impl IntoIterator<Item = Route>) -> Self {
        // Changes that come faster than they are looked at collapse into one.
        let (wake, changed) = mpsc::sync_channel(1);
        for route in routes {
            let (api, wake) = (api.clone(), wake.clone());
            thread::spawn(move || signal_changes(&api, &route, &wake));
        }
        Self(changed)
    }

    /// Returns when there may be something new, or at the deadline.
    pub fn wait(&self, deadline: Option<Instant>) {
        match deadline {
            Some(deadline) => _ = self.0.recv_timeout(deadline.saturating_duration_since(Instant::now())),
            None => _ = self.0.recv(),
        }
    }
}

/// A failure is a signal too: the next look meets it, and judges how long to bear it.
fn signal_changes(api: &Api, route: &Route, wake: &SyncSender<()>) {
    let mut index = 0;
    loop {
        index = api.open(route.clone().after(index)).map_or(0, |mut answer| {
            // Reading to the end keeps the connection for the next query.
            _ = std::io::copy(&mut answer.body, &mut std::io::sink());
            answer.index
        });
        if wake.try_send(()) == Err(TrySendError::Disconnected(())) {
            return;
        }
        if index == 0 {
            thread::sleep(RECONNECT_PAUSE);
        }
    }
}

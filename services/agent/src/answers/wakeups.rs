//! Wakes the readers that wait for a log or a file to grow. They share one inotify instance, since a user may have only few.

use std::{
    collections::BTreeMap,
    io,
    mem::MaybeUninit,
    os::fd::OwnedFd,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::{io::unix::AsyncFd, sync::Notify};

use crate::confined::Place;

#[derive(Debug, Default)]
pub struct Wakeups(OnceLock<Option<Arc<Shared>>>);

#[derive(Debug)]
struct Shared {
    inotify: AsyncFd<OwnedFd>,
    /// By their watch.
    waiters: Mutex<BTreeMap<i32, Vec<Arc<Waiter>>>>,
}

#[derive(Debug)]
struct Waiter {
    prefix: String,
    written: Notify,
}

/// Watches until it is dropped.
#[derive(Debug)]
pub struct Wakeup {
    shared: Arc<Shared>,
    watch: i32,
    waiter: Arc<Waiter>,
}

impl Wakeups {
    /// Watches the entries of a directory whose names start with `prefix`, or with an empty one a file itself.
    pub fn watch(&self, place: &Place, prefix: &str) -> io::Result<Wakeup> {
        let shared = self.0.get_or_init(|| Shared::start().ok()).clone().ok_or(io::ErrorKind::Unsupported)?;
        let watch = inotify::add_watch(&shared.inotify, place.path(), WatchFlags::MODIFY)?;
        let waiter = Arc::new(Waiter { prefix: prefix.to_owned(), written: Notify::new() });
        shared.waiters().entry(watch).or_default().push(waiter.clone());
        Ok(Wakeup { shared, watch, waiter })
    }
}

impl Shared {
    fn start() -> io::Result<Arc<Self>> {
        let inotify = crate::pollable(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?)?;
        let shared = Arc::new(Self { inotify, waiters: Mutex::default() });
        tokio::spawn(shared.clone().dispatch());
        Ok(shared)
    }

    fn waiters(&self) -> MutexGuard<'_, BTreeMap<i32, Vec<Arc<Waiter>>>> {
        self.waiters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn dispatch(self: Arc<Self>) {
        let mut buffer = vec![MaybeUninit::uninit(); 4096];
        while let Ok(mut ready) = self.inotify.readable().await {
            if !self.wake_some(&mut buffer) {
                ready.clear_ready();
            }
            // A task that writes without pause must not keep the agent's one thread here.
            tokio::task::yield_now().await;
        }
    }

    /// Handles one buffer of events, and says whether there were any.
    fn wake_some(&self, buffer: &mut [MaybeUninit<u8>]) -> bool {
        let (mut events, waiters) = (inotify::Reader::new(&self.inotify, buffer), self.waiters());
        while let Ok(event) = events.next() {
            let name = event.file_name().map(|name| name.to_bytes()).unwrap_or_default();
            let concerned = waiters.get(&event.wd()).into_iter().flatten();
            concerned.filter(|waiter| name.starts_with(waiter.prefix.as_bytes())).for_each(|w| w.written.notify_one());
            if events.is_buffer_empty() {
                return true;
            }
        }
        false
    }
}

impl Wakeup {
    /// Returns at once if it was written since the last call.
    pub async fn written(&self) {
        self.waiter.written.notified().await;
    }
}

impl Drop for Wakeup {
    fn drop(&mut self) {
        let mut waiters = self.shared.waiters();
        let Some(same_directory) = waiters.get_mut(&self.watch) else { return };
        same_directory.retain(|waiter| !Arc::ptr_eq(waiter, &self.waiter));
        if same_directory.is_empty() {
            waiters.remove(&self.watch);
            _ = inotify::remove_watch(&self.shared.inotify, self.watch);
        }
    }
}

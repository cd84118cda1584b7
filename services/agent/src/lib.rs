//! Runs a node's allocations and reports what happened.
//!
//! - [`core`] decides. `runner` feeds it, commits its effects to the `store`, and hands its actions to a `driver`.
//! - `supervisor` is the separate process that holds one task, so that tasks outlive the agent.
//! - `uplink` registers the node, heartbeats and sends reports. `answers` serves logs and usage.
//!
//! Disk and process work happens on other threads, so that it never holds up a heartbeat.

mod answers;
mod clock;
pub mod core;
mod driver;
mod environment;
mod fingerprint;
mod layout;
mod procfs;
mod runner;
mod signals;
mod store;
mod supervisor;
mod uplink;

use std::{io, os::fd::OwnedFd, sync::Arc};

use anyhow::Context;
use drayman_bus::{Bus, Health, SliceFollower};
use drayman_config::Config;
use drayman_events::subjects;
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::{mpsc, watch},
};
use tracing::{info, warn};

pub use self::supervisor::supervise;
use self::{
    answers::Answerer,
    clock::Clock,
    core::Core,
    driver::Drivers,
    fingerprint::Hardware,
    layout::DataDir,
    runner::{Inputs, Runner},
    signals::Signals,
    store::{Machine, Store},
};

/// When this is the program's first argument, `main` must call [`supervise`] and nothing else.
pub const SUPERVISOR_COMMAND: &str = "supervise";

#[derive(Debug)]
pub struct Options {
    pub config: Config,
    /// URLs, separated by commas.
    pub nats: String,
    pub health: Health,
    /// Otherwise tasks keep running, for the next agent to adopt.
    pub stop_tasks_on_exit: bool,
}

/// Returns after SIGINT or SIGTERM.
pub async fn run(Options { config, nats, health, stop_tasks_on_exit }: Options) -> anyhow::Result<()> {
    let signals = Signals::listen().context("cannot listen for signals")?;
    procfs::Identity::own().and_then(|own| own.open()).context("the agent needs /proc and Linux 5.3 or newer")?;
    let path = config.data_dir.as_ref().context("the agent needs `data_dir` in its configuration")?;
    let (data, _lock) = DataDir::claim(path)?;
    let (mut store, contents) = Store::open(data.store())?;

    let earlier = contents.machine.as_ref();
    let machine = Machine {
        node: earlier.map_or_else(drayman_bus::random_id, |machine| machine.node),
        hardware: Hardware::measure(&data.allocs())?.steadied(earlier.map(|machine| &machine.hardware)),
        clock: Clock::resume(earlier.map(|machine| machine.clock.clone()), procfs::boot_id()?, contents.latest),
    };
    if earlier != Some(&machine) {
        store.set_machine(&machine)?;
    }
    let drivers = Drivers::new(&config, &data);
    let profile = fingerprint::profile(&config, &machine.hardware, &data.allocs(), drivers.health())?;
    let node = Arc::new(fingerprint::as_node(machine.node, profile));
    info!(node = %node.id, name = node.profile.name, allocations = contents.saved.records.len(), "starting");
    state_limits(&node.profile);

    let allocs: Vec<_> = contents.saved.records.keys().copied().collect();
    let (acknowledge, acknowledged) = watch::channel(contents.saved.acknowledged);
    let core = Core::restore(contents.saved, config.client.max_kill_timeout, fastrand::u64(..));
    let under_way: Vec<_> = allocs.into_iter().flat_map(|alloc| core.runs(alloc)).collect();
    for (name, driver) in drivers.all() {
        _ = driver.forget_all_but(&under_way).inspect_err(|error| warn!(%error, "cannot tidy up after {name}"));
    }
    let (core, shown) = watch::channel(core);
    let (outbox, reports) = mpsc::unbounded_channel();
    contents.outbox.into_iter().for_each(|report| _ = outbox.send(report));

    let bus = Bus::connect(&nats, &format!("agent {}", node.profile.name), Some(node.id)).await?;
    health.depend_on(&bus);
    let questions = bus.subscribe(subjects::ask(node.id)).await?;
    let slice = SliceFollower::start(&bus, node.id).await?;
    let answerer = Answerer::new(shown, node.clone(), machine.hardware.cpu_mhz, data.clone(), drivers.clone());
    tokio::spawn(answerer.serve(bus.clone(), questions));
    tokio::spawn(uplink::send_reports(bus.clone(), node.id, reports, acknowledge));

    let inputs = Inputs { slice: slice.watch(), acknowledged, signals, stop_tasks_on_exit };
    let runner = Runner { core, clock: machine.clock, node: node.clone(), data, drivers, outbox };
    tokio::select! {
        () = runner.run(store, inputs) => Ok(()),
        Err(refusal) = uplink::stay_present(&bus, &node, &slice, &health) => Err(refusal),
    }
}

fn state_limits(profile: &drayman_events::NodeProfile) {
    if !profile.drivers.keys().any(|name| profile.has_driver(name)) {
        warn!("no driver is enabled, so this node can run nothing; see `plugin \"raw_exec\"` in the configuration");
    }
    info!("CPU, memory and disk are scheduled but not limited: tasks run without cgroups, as the agent's user");
    if !rustix::process::geteuid().is_root() {
        info!("not running as root: tasks may lack ports below 1024, and cannot be killed once they change user");
    }
}

/// Lets a task wait until there is something to read.
#[allow(unsafe_code)]
fn pollable(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an owned descriptor stays open and the same until it is dropped, and no caller swaps it.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}

/// Runs `work` on another thread.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(output) => output,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller.
        Err(Err(_)) => std::future::pending().await,
    }
}

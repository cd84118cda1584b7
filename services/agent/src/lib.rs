//! Runs a node's allocations and reports what happened.
//!
//! - [`core`] decides. `runner` feeds it, commits its effects to the `store`, and hands its actions to a `driver`.
//! - `prepare` puts a task's files in place before its driver starts it. `templates` keeps its own current.
//! - `supervisor` is the separate process that holds one task, so that tasks outlive the agent.
//! - `uplink` sends heartbeats, requests and reports, once `twin` has found no other agent with this identity.
//! - `signals`, `health_check` and `driver_watch` are further inputs. `answers` serves logs and usage.
//! - `services` fills in the services of running tasks, and checks them.
//! - `evictor` runs that process and serves it. `housekeeping` removes what finished work has left, and
//!   `orphans` stops what a lost store has.
//!
//! Disk and process work happens on other threads, so that it never holds up a heartbeat.

mod account;
mod answers;
mod burst;
mod clock;
mod confined;
pub mod core;
mod driver;
mod driver_watch;
mod environment;
mod evictor;
mod fingerprint;
mod health_check;
mod housekeeping;
mod http1;
mod layout;
mod narration;
mod orphans;
mod prepare;
mod procfs;
mod runner;
pub mod services;
mod signals;
mod store;
mod supervisor;
pub mod templates;
mod twin;
mod uplink;

use std::{collections::BTreeMap, io, os::fd::OwnedFd, sync::Arc};

use anyhow::{Context, bail};
use drayman_bus::{Bus, Endpoint, Health, SliceFollower};
use drayman_config::Config;
use drayman_credentials::Credentials;
use drayman_events::{NodeId, subjects};
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::{Notify, mpsc, watch},
};
use tracing::{info, warn};

pub use self::layout::is_data_dir_in_use;
use self::{
    answers::Answerer,
    clock::Clock,
    core::{Core, DriverState, Parting, Settings},
    driver::Drivers,
    fingerprint::Hardware,
    housekeeping::Housekeeper,
    layout::DataDir,
    prepare::Preparer,
    runner::{Inputs, Runner, SharedCore},
    store::{Contents, Machine, Store},
    twin::Lookout,
    uplink::Uplink,
};
pub use self::{
    signals::{Reload, Signals},
    supervisor::supervise,
};

/// When this is the program's first argument, `main` must call [`supervise`] and nothing else.
pub const SUPERVISOR_COMMAND: &str = "supervise";

pub struct Options {
    pub config: Config,
    pub reload: Reload,
    pub signals: Signals,
    pub nats: Endpoint,
    pub health: Health,
    /// Takes precedence over `drain_on_shutdown`.
    pub stop_tasks_on_exit: bool,
}

impl std::fmt::Debug for Options {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Options").field("config", &self.config).finish_non_exhaustive()
    }
}

/// Returns after SIGINT or SIGTERM, and whatever shutdown that begins.
pub async fn run(options: Options) -> anyhow::Result<()> {
    procfs::Identity::own().and_then(|own| own.open()).context("the agent needs /proc and Linux 5.3 or newer")?;
    let path = options.config.data_dir.as_ref().context("the agent needs `data_dir` in its configuration")?;
    let (data, _lock) = DataDir::claim(path)?;
    let (mut store, contents) = Store::open(data.store())?;

    let earlier = contents.machine.as_ref();
    let machine = Machine {
        node: identity(earlier, options.nats.credentials.as_ref(), &data)?,
        hardware: Hardware::measure(&data.allocs())?.steadied(earlier.map(|machine| &machine.hardware)),
        clock: Clock::resume(earlier.map(|machine| machine.clock.clone()), procfs::boot_id()?, contents.latest),
    };
    match (earlier != Some(&machine)).then(|| store.set_machine(&machine)) {
        // A node that has its identity can go on to make room.
        Some(Err(problem)) if earlier.is_some() => warn!("{problem:#}"),
        stored => stored.unwrap_or(Ok(()))?,
    }
    let drivers = Drivers::new(&options.config, &data, machine.node);
    let found = driver_watch::first_look(&drivers).await;
    let telemetry = options.health.address();
    let profile = fingerprint::profile(&options.config, &machine.hardware, &data.allocs(), &found, telemetry)?;
    narration::begin();
    info!(node = %machine.node, name = profile.name, allocations = contents.saved.records.len(), "starting");
    warn_of_limits(&profile, &options.config);

    let (name, ping_interval) = (format!("agent {}", profile.name), options.config.client.ping_interval.into());
    let bus = Bus::connect_pinging(options.nats.clone(), &name, Some(machine.node), ping_interval).await?;
    options.health.depend_on(&bus);
    let lookout = Lookout::new(bus.clone(), machine.node, data.root());
    let settings = Settings::new(machine.node, profile.into(), &options.config, options.stop_tasks_on_exit);
    let agent = Agent { bus, machine, data, drivers, found, store, contents, settings };
    let serve = async {
        lookout.first_look().await;
        agent.serve(options, lookout.alone()).await
    };
    let parting = tokio::select! {
        biased;
        Err(twin) = lookout.keep_watch() => return Err(twin),
        parting = serve => parting?,
    };
    match parting {
        Parting::Detached => info!("exiting; tasks keep running"),
        Parting::Stopped => info!("exiting; every task has ended"),
        Parting::Left => info!("exiting; this node has left the cluster"),
        Parting::Unreported => warn!("exiting without an answer from the cluster; it will report at its next start"),
        Parting::Refused(refused) => bail!("the cluster refuses this node: {refused}"),
    }
    Ok(())
}

/// The tasks and reports in a store belong to one node, so a credential cannot change its identity.
fn identity(earlier: Option<&Machine>, credentials: Option<&Credentials>, data: &DataDir) -> anyhow::Result<NodeId> {
    match (earlier.map(|machine| machine.node), credentials) {
        (Some(stored), Some(Credentials::Node(own))) if stored != own.node => bail!(
            "the credential is for node {}, but {} belongs to node {stored}; revoke it and enrol with `--id {stored}`, \
             or use an empty data directory",
            own.node,
            data.root().display()
        ),
        (_, Some(Credentials::Node(own))) => Ok(own.node),
        (stored, _) => Ok(stored.unwrap_or_else(drayman_bus::random_id)),
    }
}

/// An agent that has touched no task and sent nothing yet.
struct Agent {
    bus: Bus,
    machine: Machine,
    data: DataDir,
    drivers: Drivers,
    /// What the drivers said for the profile.
    found: BTreeMap<String, DriverState>,
    store: Store,
    contents: Contents,
    settings: Settings,
}

impl Agent {
    async fn serve(self, options: Options, alone: watch::Receiver<bool>) -> anyhow::Result<Parting> {
        let Self { bus, machine, data, drivers, found, store, contents, settings } = self;
        let allocs: Vec<_> = contents.saved.records.keys().copied().collect();
        let (max_kill_timeout, ping_interval) = (settings.max_kill_timeout, options.config.client.ping_interval);
        let mut core = Core::restore(contents.saved, settings, fastrand::u64(..), machine.clock.now());
        let under_way: Vec<_> = allocs.into_iter().flat_map(|alloc| core.runs(alloc)).collect();
        let kept = [orphans::stop_all_but(&under_way, &drivers, max_kill_timeout).await, under_way.clone()].concat();
        core.await_readings(machine.clock.now());
        found.into_iter().for_each(|(name, state)| core.fingerprinted(&name, state, machine.clock.now()));
        for (name, driver) in drivers.all() {
            _ = driver.forget_all_but(&kept).inspect_err(|error| warn!(%error, "cannot tidy up after {name}"));
        }
        let (node, strays) = (core.node().clone(), housekeeping::find_strays(&data, &core, &under_way));
        let (core, shown) = watch::channel(core);
        let (inbox, received) = mpsc::unbounded_channel();
        let (requests, requested) = mpsc::unbounded_channel();
        let (outbox, reports) = mpsc::unbounded_channel();
        contents.outbox.into_iter().for_each(|report| _ = outbox.send(report));

        let Options { config, reload, signals, health, .. } = options;
        let shared = SharedCore { core: core.clone(), clock: machine.clock.clone(), inbox: inbox.clone() };
        let housekeeper = Arc::new(Housekeeper::new(&config, shared.clone(), data.clone(), drivers.engine(), strays));
        let preparer = Arc::new(Preparer::new(&config, shared.clone(), &data, bus.clone(), drivers.clone()));
        let evictor = evictor::Link {
            policy: config.client.eviction.clone(),
            core: shared.clone(),
            data: data.clone(),
            drivers: drivers.clone(),
            housekeeper: housekeeper.clone(),
            readings: watch::Sender::default(),
        };

        let questions = bus.subscribe(subjects::ask(node.id)).await?;
        let follower = SliceFollower::start(&bus, node.id).await?;
        let outdated = follower.outdated();
        let inputs = Inputs { slice: follower.watch(), alone: alone.clone(), inbox: received };
        let answerer = Answerer::new(shown.clone(), node, machine.hardware.cpu_mhz, &evictor);
        tokio::spawn(answerer.serve(bus.clone(), questions));
        let heartbeat_now = Arc::new(Notify::new());
        let uplink = Uplink { bus, node: machine.node, ping_interval, alone, inbox: inbox.clone() };
        tokio::spawn(uplink.clone().send_reports(reports));
        tokio::spawn(uplink.clone().send_requests(requested));
        tokio::spawn(uplink.heartbeat(shown, follower, heartbeat_now.clone()));

        tokio::spawn(store.reserve().keep_whole());
        let checker = services::Checker { core: shared.clone(), drivers: drivers.clone(), data: data.clone() };
        let looks = driver_watch::keep_looking(drivers.clone(), shared);
        let checks = health_check::keep_checking(config.client.health_check.clone(), inbox.clone());
        signals.pass_on(config, reload, inbox);
        let runner =
            Runner { core, clock: machine.clock, data, drivers, preparer, health, outbox, requests, heartbeat_now };
        tokio::select! {
            parting = runner.run(store, inputs) => Ok(parting),
            error = outdated => Err(error).context("exiting; tasks keep running"),
            never = checks => match never {},
            never = checker.keep_checking() => match never {},
            never = looks => match never {},
            never = evictor.keep_running() => match never {},
            never = housekeeper.keep_house() => match never {},
        }
    }
}

fn warn_of_limits(profile: &drayman_events::NodeProfile, config: &Config) {
    if config.client.drain_on_shutdown.is_some() && !config.leave_on_interrupt && !config.leave_on_terminate {
        warn!("`drain_on_shutdown` can never take effect: set `leave_on_interrupt` or `leave_on_terminate` as well");
    }
    if !profile.drivers.keys().any(|name| profile.has_driver(name)) {
        warn!("no driver is enabled, so this node can run nothing; see `plugin \"raw_exec\"` in the configuration");
    }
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

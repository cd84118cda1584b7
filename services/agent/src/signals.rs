//! SIGINT and SIGTERM go to the core. SIGHUP reads the configuration again.

use std::sync::Arc;

use drayman_config::{Client, Config};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::{error, info, warn};

use crate::{
    core::ExitSignal,
    runner::{Inbox, Input},
};

/// Reads the configuration as at the start. It may block.
pub type Reload = Arc<dyn Fn() -> anyhow::Result<Config> + Send + Sync>;

#[derive(Debug)]
pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
}

impl Signals {
    /// Call this first of all: until then SIGHUP ends the process. What arrives waits for the agent to run.
    pub fn listen() -> std::io::Result<Self> {
        Ok(Self {
            hangup: signal(SignalKind::hangup())?,
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    pub(crate) fn pass_on(self, running: Config, reload: Reload, inbox: Inbox) {
        for (mut signals, kind) in [(self.interrupt, ExitSignal::Interrupt), (self.terminate, ExitSignal::Terminate)] {
            let inbox = inbox.clone();
            tokio::spawn(async move {
                while signals.recv().await.is_some() {
                    _ = inbox.send(Input::Signalled(kind));
                }
            });
        }
        tokio::spawn(keep_reloading(self.hangup, running, reload, inbox));
    }
}

async fn keep_reloading(mut hangups: Signal, running: Config, reload: Reload, inbox: Inbox) {
    while hangups.recv().await.is_some() {
        let reload = reload.clone();
        match crate::blocking(move || reload()).await {
            Ok(config) => {
                for key in needing_restart(&running, &config) {
                    warn!("`{key}` has changed, which takes effect only when the agent is restarted");
                }
                info!(keys = config.client.meta.len(), "reloaded the static metadata");
                _ = inbox.send(Input::Reloaded(config.client.meta));
            }
            Err(problem) => error!("reloading failed, and nothing has changed: {problem:#}"),
        }
    }
}

/// The keys that differ, among those that an agent reads only at its start.
fn needing_restart(old: &Config, new: &Config) -> impl Iterator<Item = &'static str> {
    // Every field is named, so that a new setting cannot be left out.
    let Config {
        name,
        region,
        datacenter,
        data_dir,
        leave_on_interrupt,
        leave_on_terminate,
        client,
        exec_enabled,
        exec_allow_caps,
        exec_allow_host_modes,
        raw_exec,
        docker,
        server: _,
        acl: _,
        tls: _,
    } = new;
    let Client {
        meta: _,
        node_class,
        node_pool,
        cpu_total_compute,
        memory_total_mb,
        disk_total_mb,
        reserved,
        reserved_ports,
        dynamic_ports,
        network_interface,
        max_kill_timeout,
        ping_interval,
        drain_on_shutdown,
        health_check,
        pids_limit,
        env_denylist,
        eviction,
        gc,
        host_volumes,
        host_networks,
        artifacts,
        users,
    } = client;
    let was = &old.client;
    let keys = [
        ("name", *name != old.name),
        ("region", *region != old.region),
        ("datacenter", *datacenter != old.datacenter),
        ("data_dir", *data_dir != old.data_dir),
        ("leave_on_interrupt", *leave_on_interrupt != old.leave_on_interrupt),
        ("leave_on_terminate", *leave_on_terminate != old.leave_on_terminate),
        ("plugin.raw_exec", *raw_exec != old.raw_exec),
        ("plugin.docker", *docker != old.docker),
        ("client.node_class", *node_class != was.node_class),
        ("client.node_pool", *node_pool != was.node_pool),
        ("client.cpu_total_compute", *cpu_total_compute != was.cpu_total_compute),
        ("client.memory_total_mb", *memory_total_mb != was.memory_total_mb),
        ("client.disk_total_mb", *disk_total_mb != was.disk_total_mb),
        ("client.reserved", *reserved != was.reserved || *reserved_ports != was.reserved_ports),
        ("client.min_dynamic_port", dynamic_ports.first != was.dynamic_ports.first),
        ("client.max_dynamic_port", dynamic_ports.last != was.dynamic_ports.last),
        ("client.network_interface", *network_interface != was.network_interface),
        ("client.max_kill_timeout", *max_kill_timeout != was.max_kill_timeout),
        ("client.ping_interval", *ping_interval != was.ping_interval),
        ("client.drain_on_shutdown", *drain_on_shutdown != was.drain_on_shutdown),
        ("client.health_check", *health_check != was.health_check),
        ("client.pids_limit", *pids_limit != was.pids_limit),
        ("client.options.driver.*", *exec_enabled != old.exec_enabled),
        ("client.options.env.denylist", *env_denylist != was.env_denylist),
        ("client.eviction", *eviction != was.eviction),
        ("client.host_volume", *host_volumes != was.host_volumes),
        ("client.host_network", *host_networks != was.host_networks),
        ("client.artifact", *artifacts != was.artifacts),
        ("plugin.exec", *exec_allow_caps != old.exec_allow_caps || *exec_allow_host_modes != old.exec_allow_host_modes),
        ("client.options.user.* or denied_host_*", *users != was.users),
        ("client.gc_*", *gc != was.gc),
    ];
    keys.into_iter().filter_map(|(key, differs)| differs.then_some(key))
}

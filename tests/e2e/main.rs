//! End-to-end tests, with real processes and a real nats-server. They are one binary, to keep builds short.

mod agent;
mod api;
mod cli;
mod nomad_cli;

mod acl;
mod annals;
mod artifacts;
mod audit;
mod backup;
mod bounds;
mod compaction;
mod compose;
mod crashes;
mod credentials;
mod deployments;
mod dev;
mod differential;
mod discovery;
mod docker;
mod drain;
mod edge;
mod event_stream;
mod eviction;
mod exec;
mod failover;
mod faults;
mod files;
mod gc;
mod housekeeping;
mod inject;
mod install;
mod job_files;
mod language;
mod launches;
mod limits;
mod lists;
mod liveness;
mod log;
mod metadata;
mod monitoring;
mod namespaces;
mod nats;
mod node_cli;
mod outage;
mod overload;
mod placement;
mod pools;
mod removal;
mod replay;
mod scheduling;
mod services;
mod shortage;
mod status;
mod tasks;
mod templates;
mod tls;
mod upgrades;
mod variables;
mod visibility;
mod volumes;
mod web;
mod why;
mod workload;

use drayman_harness::Cluster;

const DRAYMAN: &str = env!("CARGO_BIN_EXE_drayman");

fn cluster(agents: usize) -> Cluster {
    Cluster::new(DRAYMAN, "").with_agents(agents)
}

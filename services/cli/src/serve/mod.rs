//! The subcommands that keep running: each service, the agent, and the two that supervise the others.

mod child;
mod cluster;
mod folder;
mod gateway;
mod nats;
mod peers;
mod service;
mod settings;
mod supervise;

use std::process::ExitCode;

use clap::Subcommand;
use drayman_bus::memory;

use self::{
    cluster::{Dev, Server},
    gateway::Gateway,
    service::{Agent, Gc, Heartbeater, Recorder, Worker},
    settings::Logging,
};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run a whole cluster on this machine
    Dev(Dev),
    /// Run the control plane of one host
    Server(Server),
    /// Run a node
    Agent(Agent),
    /// Run one service: the log's only writer
    Recorder(Recorder),
    /// Run one service: sends each node its events, and mirrors them as JSON
    Relay(Worker),
    /// Run one service: makes allocations match jobs
    Scheduler(Worker),
    /// Run one service: decides which nodes are alive
    Heartbeater(Heartbeater),
    /// Run one service: retires finished work and long-dead nodes
    Gc(Gc),
    /// Run one service: the HTTP API
    Gateway(Gateway),
    /// Keeps a node healthy; its agent starts it
    Evictor(Logging),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        // The command line's parser took more than an idle service needs.
        memory::give_back();
        // These two build whole states on the side, again and again.
        if matches!(self, Self::Gc(_) | Self::Gateway(_)) {
            memory::keep_compact();
        }
        match self {
            Self::Dev(dev) => dev.run(),
            Self::Server(server) => server.run(),
            Self::Agent(agent) => agent.run(),
            Self::Recorder(recorder) => recorder.run(),
            Self::Relay(service) => service.run("relay", drayman_relay::run),
            Self::Scheduler(service) => service.run("scheduler", drayman_scheduler::run),
            Self::Heartbeater(heartbeater) => heartbeater.run(),
            Self::Gc(gc) => gc.run(),
            Self::Gateway(gateway) => gateway.run(),
            Self::Evictor(logging) => {
                logging.start();
                drayman_evictor::run()
            }
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

/// One thread is all that a service needs, and each further one costs memory on an idle host.
fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

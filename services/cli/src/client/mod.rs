//! The commands that people type. All but `job validate` and `job run --output` are clients of the gateway.

mod acl;
mod alloc;
mod api;
mod argument;
mod changes;
mod credentials;
mod deployment;
mod eval;
mod history;
mod job;
mod model;
mod namespace;
mod node;
mod operator;
mod output;
mod resolve;
mod scaling;
mod search;
mod service;
mod status;
mod system;
mod tables;
mod text;
mod var;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

pub use self::output::note;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run, check, inspect and stop jobs
    #[command(subcommand)]
    Job(job::Command),
    /// Inspect, enter, restart and stop allocations
    #[command(subcommand)]
    Alloc(alloc::Command),
    /// The same as `job action`
    Action(alloc::Action),
    /// Follow, promote, pause and fail the rollouts of jobs
    #[command(subcommand)]
    Deployment(deployment::Command),
    /// Inspect scaling policies
    #[command(subcommand)]
    Scaling(scaling::Command),
    /// Inspect, label, drain and remove nodes
    #[command(subcommand)]
    Node(node::Command),
    /// Create, inspect and delete namespaces
    #[command(subcommand)]
    Namespace(namespace::Command),
    /// Inspect the catalogue of what jobs offer
    #[command(subcommand)]
    Service(service::Command),
    /// Keep secrets and settings for jobs' templates
    #[command(subcommand)]
    Var(var::Command),
    /// Show the services, NATS and the nodes, and say what is wrong
    Status(status::Status),
    /// Manage policies and tokens
    #[command(subcommand)]
    Acl(acl::Command),
    /// Look after the cluster as a whole
    #[command(subcommand)]
    System(system::Command),
    /// Configure the scheduler, and end an upgrade
    #[command(subcommand)]
    Operator(operator::Command),
    /// Make and renew a cluster's certificates and keys
    #[command(subcommand)]
    Credentials(credentials::Command),
    /// Show the cluster's events
    Log(history::Log),
    /// Show the cluster as it was, rebuilt from its events
    Replay(history::Replay),
    /// Explain how a job, an allocation or a node came to be as it is
    Why(history::Why),
    /// List who joined, drained, removed, evicted or lost what, and why
    Audit(history::Audit),
    /// Inspect the scheduler's evaluations
    #[command(subcommand)]
    Eval(eval::Command),
    /// List whatever has an ID that starts so
    Search(search::Search),
    /// Send any request to the API, with this command's address, token and certificates
    Api(search::Request),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// `root` describes the whole command line.
    pub fn run(self, root: fn() -> clap::Command) -> Result<ExitCode> {
        let succeeded = |()| ExitCode::SUCCESS;
        let outcome = match self {
            Self::Job(command) => command.run(),
            Self::Alloc(command) => command.run(),
            Self::Action(command) => command.run(),
            Self::Deployment(command) => command.run(),
            Self::Scaling(command) => command.run().map(succeeded),
            Self::Node(command) => command.run(),
            Self::Namespace(command) => command.run().map(succeeded),
            Self::Service(command) => command.run().map(succeeded),
            Self::Var(command) => command.run().map(succeeded),
            Self::Status(command) => command.run(),
            Self::Acl(command) => command.run(),
            Self::System(command) => command.run().map(succeeded),
            Self::Operator(command) => command.run().map(succeeded),
            Self::Credentials(command) => command.run().map(succeeded),
            Self::Log(command) => command.run().map(succeeded),
            Self::Replay(command) => command.run().map(succeeded),
            Self::Why(command) => command.run().map(succeeded),
            Self::Audit(command) => command.run().map(succeeded),
            Self::Eval(command) => command.run().map(succeeded),
            Self::Search(command) => command.run().map(succeeded),
            Self::Api(command) => command.run().map(succeeded),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut root(), "drayman", &mut script);
                output::bytes(&script).map(succeeded)
            }
        };
        match outcome {
            Err(error) if error.is::<output::PipeClosed>() => Ok(ExitCode::SUCCESS),
            other => other,
        }
    }
}

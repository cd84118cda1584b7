//! `drayman node`.

mod discovery;
mod drain;
mod enrolment;
mod membership;
mod meta;
mod pool;
mod pool_file;
mod standing;
mod status;
mod target;

use std::process::ExitCode;

use anyhow::Result;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// List nodes, or describe one
    Status(status::Status),
    /// Read and change a node's metadata
    #[command(subcommand)]
    Meta(meta::Command),
    /// Manage the pools that nodes and jobs belong to
    #[command(subcommand)]
    Pool(pool::Command),
    /// Move a node's work elsewhere, and watch it go
    ///
    /// Exits 0 once the drain is complete, and 1 if it is abandoned or somebody else cancels it. A dry run exits 2 if
    /// some work would fit nowhere.
    Drain(drain::Drain),
    /// Open or close a node to new work
    Eligibility(standing::Eligibility),
    /// Give an outside verdict on whether a node is alive
    Health(standing::Health),
    /// Drain a node, and keep it out of the cluster until it is readmitted
    Remove(membership::Remove),
    /// Let a removed node back in
    Readmit(membership::Readmit),
    /// Forget a node, and revoke any credential; an agent that needs none registers again
    Purge(membership::Purge),
    /// Make the credential with which a node signs in to NATS
    #[command(alias = "enroll")]
    Enrol(enrolment::Enrol),
    /// Shut a node out of NATS
    Revoke(enrolment::Revoke),
    /// List nodes' credentials
    #[command(alias = "enrollments")]
    Enrolments(enrolment::Enrolments),
    /// Show the discovery source that membership follows, or accept a list that is held
    Discovery(discovery::Discovery),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Drain(command) => return command.run(),
            Self::Remove(command) => return command.run(),
            Self::Status(command) => command.run(),
            Self::Pool(command) => command.run(),
            Self::Meta(command) => command.run(),
            Self::Eligibility(command) => command.run(),
            Self::Health(command) => command.run(),
            Self::Readmit(command) => command.run(),
            Self::Purge(command) => command.run(),
            Self::Enrol(command) => command.run(),
            Self::Revoke(command) => command.run(),
            Self::Enrolments(command) => command.run(),
            Self::Discovery(command) => command.run(),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

//! `drayman job`.

mod diff;
mod file;
mod inspect;
mod launch;
mod plan;
mod progress;
mod rebalance;
mod restart;
mod run;
mod status;
mod stop;
mod validate;
mod variables;
mod verdict;
mod versions;
mod watch;

use std::process::ExitCode;

use anyhow::Result;

pub use self::{file::JobFile, run::see_through};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Submit a job, and watch it start
    ///
    /// Exits 0 once every allocation has run for a second or has succeeded, 2 if some work cannot be placed (it stays
    /// queued), and 1 if a task fails or anything else goes wrong. A change that replaces allocations is followed until
    /// its deployment ends, or has healthy canaries that wait to be promoted.
    Run(run::Run),
    #[command(flatten)]
    Inspect(inspect::Command),
    /// Show what submitting a job would change, and submit nothing
    ///
    /// Exits 0 if no allocation would be created or destroyed, 1 if some would, and 255 if anything goes wrong.
    Plan(plan::Plan),
    /// Move the allocations that no longer meet the job's constraints or spreads
    ///
    /// Each replacement is healthy before its original stops. Exits 2 if some allocations are left out of place.
    Rebalance(rebalance::Rebalance),
    /// Make a child of a parameterized job, and watch it start
    ///
    /// Exits as `job run` does.
    Dispatch(launch::Dispatch),
    /// Act on a periodic job
    #[command(subcommand)]
    Periodic(launch::PeriodicCommand),
    /// Check job files, or tell which in a folder run as they are, without a cluster
    Validate(validate::Validate),
    /// Restart a job's allocations, or replace them, a few at a time
    Restart(restart::Restart),
    /// Run one of a job's actions inside its task, or list them
    Action(super::alloc::Action),
    /// List jobs, or describe one
    Status(status::Status),
    /// Stop a job, and wait until its tasks have ended
    Stop(stop::Stop),
    #[command(flatten)]
    Versions(versions::Command),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Run(command) => command.run(),
            Self::Inspect(command) => command.run().map(|()| ExitCode::SUCCESS),
            Self::Dispatch(command) => command.run(),
            Self::Periodic(command) => command.run(),
            Self::Plan(command) => Ok(command.run()),
            Self::Rebalance(command) => command.run(),
            Self::Validate(command) => command.run(),
            Self::Restart(command) => command.run(),
            Self::Action(command) => command.run(),
            Self::Status(command) => command.run().map(|()| ExitCode::SUCCESS),
            Self::Stop(command) => command.run(),
            Self::Versions(command) => command.run(),
        }
    }
}

//! `drayman alloc`.

mod checks;
mod exec;
mod fs;
pub mod intervene;
mod logs;
mod session;
mod source;
mod status;
mod terminal;

use std::process::ExitCode;

use anyhow::Result;

pub use self::{exec::Action, source::LogSource};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Describe an allocation and its tasks
    Status(status::Status),
    /// Show what the checks of an allocation's services say
    Checks(checks::Checks),
    /// Print a task's output
    Logs(logs::Logs),
    /// List an allocation's files, or print one
    Fs(fs::Fs),
    /// Run a program inside a task, and exit with its code
    Exec(exec::Exec),
    /// Restart an allocation's tasks in place
    Restart(intervene::Restart),
    /// Send a signal to an allocation's tasks
    Signal(intervene::Signal),
    /// Stop an allocation, and wait for its replacement
    ///
    /// Exits 2 if the replacement cannot be placed; it stays queued.
    Stop(intervene::Stop),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        let succeeded = |()| ExitCode::SUCCESS;
        match self {
            Self::Checks(command) => command.run().map(succeeded),
            Self::Status(command) => command.run().map(succeeded),
            Self::Logs(command) => command.run().map(succeeded),
            Self::Fs(command) => command.run().map(succeeded),
            Self::Exec(command) => command.run(),
            Self::Restart(command) => command.run(),
            Self::Signal(command) => command.run(),
            Self::Stop(command) => command.run(),
        }
    }
}

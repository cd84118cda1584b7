//! `drayman alloc`.

mod checks;
mod fs;
mod logs;
mod source;
mod status;

use anyhow::Result;

pub use self::source::LogSource;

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
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Status(command) => command.run(),
            Self::Checks(command) => command.run(),
            Self::Logs(command) => command.run(),
            Self::Fs(command) => command.run(),
        }
    }
}

//! `drayman system`.

use anyhow::Result;
use ureq::http::Method;

use super::{
    api::{Connection, Route},
    output,
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Collect finished jobs, allocations and evaluations, and dead nodes, whatever their age
    Gc {
        #[command(flatten)]
        connection: Connection,
    },
}

impl Command {
    pub fn run(self) -> Result<()> {
        let Self::Gc { connection } = self;
        connection.open()?.send(Method::PUT, Route::to(&["system", "gc"]), None)?;
        output::line("Garbage is collected")
    }
}

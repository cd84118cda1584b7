//! Writing to the terminal. Unlike `println!`, nothing here panics.

use std::{
    fmt::Display,
    io::{self, Write},
};

use anyhow::Result;
use serde_json::Value;

/// Whoever was reading has seen enough, as `head` does.
#[derive(Debug, thiserror::Error)]
#[error("the output was closed")]
pub struct PipeClosed;

/// How a command shows its data.
#[derive(Debug, Clone, Copy, clap::Args)]
pub struct Style {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Show whole IDs, exact times and more detail
    #[arg(long)]
    pub verbose: bool,
}

pub fn write(mut to: impl Write, data: &[u8]) -> Result<()> {
    to.write_all(data).and_then(|()| to.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => PipeClosed.into(),
        _ => anyhow::Error::new(error).context("cannot write the output"),
    })
}

pub fn bytes(data: &[u8]) -> Result<()> {
    write(io::stdout().lock(), data)
}

pub fn line(text: impl Display) -> Result<()> {
    bytes(format!("{text}\n").as_bytes())
}

pub fn json(value: &Value) -> Result<()> {
    line(format_args!("{value:#}"))
}

/// A line on standard error, where a failure to write could not be reported.
pub fn note(text: impl Display) {
    _ = write(io::stderr().lock(), format!("{text}\n").as_bytes());
}

impl Style {
    /// Progress must not end the work that it describes, or the exit code would say nothing about that work.
    pub fn progress(self, text: impl Display) {
        if self.json { note(text) } else { _ = line(text) }
    }

    /// The last word of a command whose exit code matters even if nobody reads it.
    pub fn result(self, value: &Value) -> Result<()> {
        match self.json.then(|| json(value)) {
            Some(Err(error)) if !error.is::<PipeClosed>() => Err(error),
            _ => Ok(()),
        }
    }
}

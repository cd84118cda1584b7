//! `drayman acl`.

mod policy;
mod token;

use std::{fs::File, io, io::Read, path::Path, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};
use drayman_hcl::MAX_SOURCE_BYTES;
use serde_json::json;
use ureq::http::Method;

use super::{
    api::{Connection, Route},
    output::Style,
    text::escaped,
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Make the first management token
    Bootstrap {
        /// A file with the UUID that is to be its secret; `-` is standard input [default: a random one]
        #[arg(value_name = "SECRET_FILE")]
        secret: Option<PathBuf>,
        #[command(flatten)]
        style: Style,
        #[command(flatten)]
        connection: Connection,
    },
    /// Write, read and delete policies
    #[command(subcommand)]
    Policy(policy::Command),
    /// Make, read, change and delete tokens
    #[command(subcommand)]
    Token(token::Command),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Bootstrap { secret, style, connection } => {
                let secret = secret.as_deref().map(read_text).transpose()?;
                ensure!(secret.as_ref().is_none_or(|text| !text.trim().is_empty()), "the secret's file is empty");
                let (route, body) = (Route::to(&["acl", "bootstrap"]), json!({"BootstrapSecret": secret}));
                token::show_new(connection.open()?.write_json(Method::PUT, route, Some(&body))?, style)?;
                Ok(ExitCode::SUCCESS)
            }
            Self::Policy(command) => command.run(),
            Self::Token(command) => command.run().map(|()| ExitCode::SUCCESS),
        }
    }
}

/// `-` is standard input.
fn read_text(path: &Path) -> Result<String> {
    let read = |source: &mut dyn Read| io::read_to_string(source.take(MAX_SOURCE_BYTES as u64 + 1));
    let text =
        if path == Path::new("-") { read(&mut io::stdin()) } else { File::open(path).and_then(|mut it| read(&mut it)) };
    text.with_context(|| format!("cannot read {}", escaped(path.display())))
}

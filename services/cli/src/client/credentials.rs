//! `drayman credentials`, which needs no cluster.

use std::path::PathBuf;

use anyhow::Result;
use drayman_credentials::{DEFAULT_DAYS, Folder, Host, SERVER_NAME};
use serde_json::json;

use super::{
    output,
    text::{clock, now},
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Make a new cluster's CA, certificate and NATS users
    Init(Certify),
    /// Replace the servers' certificate with a fresh one, for the same hosts and any that are given
    Renew(Certify),
}

#[derive(Debug, clap::Args)]
pub struct Certify {
    /// The cluster's folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// A name or address by which a server is reached, beside localhost
    #[arg(long = "host", value_name = "NAME_OR_IP", num_args = 1.., value_delimiter = ',')]
    hosts: Vec<Host>,
    /// How long the servers' certificate lasts
    #[arg(long, default_value_t = DEFAULT_DAYS, value_parser = clap::value_parser!(u16).range(1..=3650))]
    days: u16,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Command {
    pub fn run(self) -> Result<()> {
        let (folder, json, next) = match self {
            Self::Init(Certify { folder, hosts, days, json }) => (
                Folder::create(&folder, hosts, days, now())?,
                json,
                "Copy the folder to each server, and start it with --credentials. Nodes get only their own file, from \
                 `drayman node enrol`.",
            ),
            Self::Renew(Certify { folder, hosts, days, json }) => {
                let mut folder = Folder::open(&folder)?;
                folder.renew(hosts, days, now())?;
                (folder, json, "Copy server.pem and server.json to each server, and restart one server at a time.")
            }
        };
        let (hosts, expires) = (&folder.coverage.hosts, folder.coverage.expires);
        if json {
            return output::json(
                &json!({"folder": folder.path().to_string_lossy(), "hosts": hosts, "expires": expires}),
            );
        }
        let hosts: Vec<_> = hosts.iter().map(Host::to_string).filter(|host| host != SERVER_NAME).collect();
        let (path, until) = (folder.path().display(), clock(expires, "%Y-%m-%d"));
        output::line(format_args!("The certificate in {path} is good until {until} for {}.\n{next}", hosts.join(", ")))
    }
}

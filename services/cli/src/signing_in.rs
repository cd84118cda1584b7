//! The flags of every command that connects to NATS.

use std::{path::PathBuf, sync::Arc};

use anyhow::bail;
use clap::Args;
use drayman_credentials::{Credentials, Folder};

#[derive(Debug, Clone, Args)]
pub struct CredentialsPath {
    /// The folder from `credentials init`, or for an agent its file from `node enrol`; NATS must then use TLS
    #[arg(long = "credentials", id = "credentials", env = "DRAYMAN_CREDENTIALS", value_name = "PATH")]
    path: Option<PathBuf>,
}

impl CredentialsPath {
    pub fn load(&self) -> anyhow::Result<Option<Credentials>> {
        self.path.as_deref().map(Credentials::load).transpose()
    }

    /// For all but an agent.
    pub fn folder(&self) -> anyhow::Result<Option<Arc<Folder>>> {
        match self.load()? {
            Some(Credentials::Node(own)) => {
                bail!("--credentials names the file of node {:?}, and this needs the cluster's folder", own.name)
            }
            Some(Credentials::Cluster(folder)) => Ok(Some(folder)),
            None => Ok(None),
        }
    }
}

#[derive(Debug, Clone, Copy, Args)]
pub struct Insecure {
    /// Use NATS beyond loopback without credentials, although anybody on the network may then run code on every node
    #[arg(long, env = "DRAYMAN_ALLOW_INSECURE")]
    pub allow_insecure: bool,
}

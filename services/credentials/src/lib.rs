//! A cluster's certificates and keys, and what each holder may do on NATS. `docs/credentials.md` is the manual.
//!
//! - [`Folder`] is all that the control plane holds, and [`NodeCredential`] the one file of a node.
//! - [`Authority`] signs users, with the rights that `rights` gives them, and the list of those that are revoked.

mod authority;
mod certificate;
mod files;
mod folder;
mod jwt;
mod login;
mod node;
mod rights;
mod sealing;
mod server;

use std::{path::Path, sync::Arc};

use anyhow::Context;

pub use self::{
    authority::{Authority, Revoked},
    certificate::{Coverage, DEFAULT_DAYS, Host, SERVER_NAME},
    folder::Folder,
    login::{Login, UserKey},
    node::{NodeCredential, NodeFile},
    sealing::VariablesKey,
    server::quoted,
};

/// What `--credentials` names.
#[derive(Debug, Clone)]
pub enum Credentials {
    Cluster(Arc<Folder>),
    Node(Arc<NodeCredential>),
}

impl Credentials {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let loaded = match path.is_dir() {
            true => Folder::open(path).map(Arc::new).map(Self::Cluster),
            false => NodeCredential::read(path).map(Arc::new).map(Self::Node),
        };
        loaded.with_context(|| format!("the credentials in {} cannot be used", path.display()))
    }

    pub fn login(&self) -> &Login {
        match self {
            Self::Cluster(folder) => &folder.control,
            Self::Node(credential) => &credential.login,
        }
    }
}

#[cfg(test)]
mod tests;

//! A node's one file: its NATS user, whose JWT names the node, and the cluster's CA.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use drayman_events::{CredentialKey, NodeId};
use tempfile::NamedTempFile;

use crate::{Login, UserKey, files, jwt, rights};

#[derive(Debug)]
pub struct NodeCredential {
    pub node: NodeId,
    pub name: String,
    pub login: Login,
}

impl NodeCredential {
    pub(crate) fn read(path: &Path) -> anyhow::Result<Self> {
        let (login, claims) = Login::read(path, path).context("it is no file that `drayman node enrol` wrote")?;
        Ok(Self { node: rights::node_in(&claims.nats).context("it names no node")?, name: claims.name, login })
    }
}

/// A new key, and the place for its file. Made first, so that no key is enrolled that cannot be kept.
#[derive(Debug)]
pub struct NodeFile {
    key: UserKey,
    path: PathBuf,
    draft: NamedTempFile,
}

impl NodeFile {
    pub fn prepare(path: &Path) -> anyhow::Result<Self> {
        ensure!(path.symlink_metadata().is_err(), "{} exists, and is not overwritten", path.display());
        Ok(Self { key: UserKey::generate(), path: path.to_owned(), draft: files::draft_for(path)? })
    }

    pub fn key(&self) -> CredentialKey {
        self.key.public()
    }

    /// `jwt` and `ca` are the gateway's answer.
    pub fn write(mut self, jwt: &str, ca: &str) -> anyhow::Result<()> {
        let claims = jwt::read(jwt)?;
        let node = rights::node_in(&claims.nats).filter(|_| claims.sub == self.key().as_str());
        let node = node.context("the gateway signed something other than this node's key")?;
        let heading = format!("Drayman node {node}, with the public key {}. Keep this file secret.", claims.sub);
        let text = format!("{heading}\n\n{}\n{ca}", self.key.file_text(jwt)?);
        let written = self.draft.write_all(text.as_bytes()).and_then(|()| self.draft.as_file().sync_all());
        let kept = written.and_then(|()| Ok(self.draft.persist_noclobber(&self.path)?));
        kept.map(drop).with_context(|| format!("cannot write {}", self.path.display()))
    }
}

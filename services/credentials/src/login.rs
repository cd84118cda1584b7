//! What a NATS user signs in with, in the `.creds` format that the `nats` CLI reads too.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use drayman_events::CredentialKey;
use nkeys::KeyPair;

use crate::{files, jwt};

const JWT: &str = "NATS USER JWT";
const SEED: &str = "USER NKEY SEED";

#[derive(Clone)]
pub struct UserKey(KeyPair);

impl fmt::Debug for UserKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.public_key())
    }
}

impl UserKey {
    pub fn generate() -> Self {
        Self(KeyPair::new_user())
    }

    pub fn public(&self) -> CredentialKey {
        self.0.public_key().as_str().into()
    }

    /// Proves to a server that this is the user.
    pub fn sign(&self, nonce: &[u8]) -> anyhow::Result<Vec<u8>> {
        Ok(self.0.sign(nonce)?)
    }

    /// NATS's own tools end a section with six dashes. With five, the file can hold a certificate for PEM readers too.
    pub(crate) fn file_text(&self, jwt: &str) -> anyhow::Result<String> {
        let section = |label, content: &str| format!("-----BEGIN {label}-----\n{content}\n-----END {label}-----\n");
        Ok(format!("{}\n{}", section(JWT, jwt), section(SEED, &self.0.seed()?)))
    }
}

#[derive(Debug, Clone)]
pub struct Login {
    pub jwt: String,
    pub key: UserKey,
    /// Holds the only CA whose servers are trusted.
    pub ca_file: PathBuf,
}

impl Login {
    pub(crate) fn read(file: &Path, ca_file: &Path) -> anyhow::Result<(Self, jwt::Claims)> {
        let text = files::read(file)?;
        let section = |label| {
            let mut lines = text.lines().map(str::trim).skip_while(|line| !line.contains(&format!("BEGIN {label}")));
            lines.nth(1).with_context(|| format!("{} has no {label}", file.display()))
        };
        let (jwt, seed) = (section(JWT)?.to_owned(), section(SEED)?);
        let (claims, key) = (jwt::read(&jwt)?, UserKey(KeyPair::from_seed(seed).context("the seed is damaged")?));
        ensure!(claims.sub == key.public().as_str(), "the JWT in {} is for another key", file.display());
        let has_ca = files::read(ca_file)?.contains("-----END CERTIFICATE-----");
        ensure!(has_ca, "{} has no CA certificate", ca_file.display());
        Ok((Self { jwt, key, ca_file: std::path::absolute(ca_file)? }, claims))
    }
}

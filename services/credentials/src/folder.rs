//! The folder that holds all of a cluster's credentials.

use std::{
    fs,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use drayman_events::Timestamp;
use serde::de::DeserializeOwned;

use crate::{
    Authority, Coverage, Host, Login, UserKey, VariablesKey,
    certificate::{Ca, new_key_pem},
    files::{self, Mode},
    rights::Holder,
};

const CA: &str = "ca.pem";
const CA_KEY: &str = "ca-key.pem";
const CERTIFICATE: &str = "server.pem";
const CERTIFICATE_KEY: &str = "server-key.pem";
const COVERAGE: &str = "server.json";
const AUTHORITY: &str = "signing-keys.json";
const CONTROL: &str = "control.creds";
const SYSTEM: &str = "system.creds";
const WATCH: &str = "watch.creds";
const INJECT: &str = "inject.creds";
const FRAGMENT: &str = "nats.conf";

#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    pub authority: Authority,
    pub coverage: Coverage,
    /// The CA's certificate, in PEM.
    pub ca: String,
    pub control: Login,
    /// May change the account, and so the list of revoked keys.
    pub system: Login,
}

impl Folder {
    /// The folder may exist, but none of the files.
    pub fn create(path: &Path, hosts: Vec<Host>, days: u16, now: Timestamp) -> anyhow::Result<Self> {
        let [control, system, watch, inject] = std::array::from_fn(|_| UserKey::generate());
        let (authority, coverage) = (Authority::new(&control, now)?, Coverage::new(hosts, days, now));
        let (ca_key, server_key) = (new_key_pem()?, new_key_pem()?);
        let ca = Ca::new(&ca_key, &authority.account()?)?;
        let user = |key: &UserKey, name, holder| key.file_text(&authority.sign_user(&key.public(), name, holder)?);
        let contents = [
            (CA, ca.own_certificate(now)?, Mode::Public),
            (CERTIFICATE, ca.certify(&server_key, &coverage, now)?, Mode::Public),
            (COVERAGE, serde_json::to_string_pretty(&coverage)?, Mode::Public),
            (CA_KEY, ca_key, Mode::Secret),
            (CERTIFICATE_KEY, server_key, Mode::Secret),
            (AUTHORITY, serde_json::to_string_pretty(&authority)?, Mode::Secret),
            (VariablesKey::FILE, VariablesKey::new_file_text()?, Mode::Secret),
            (CONTROL, user(&control, "control plane", Holder::Trusted)?, Mode::Secret),
            (SYSTEM, system.file_text(&authority.sign_system_user(&system.public())?)?, Mode::Secret),
            (WATCH, user(&watch, "watch", Holder::Watcher)?, Mode::Secret),
            (INJECT, user(&inject, "inject", Holder::Injector)?, Mode::Secret),
        ];
        let mut paths = contents.iter().map(|(name, ..)| *name).chain([FRAGMENT]).map(|name| path.join(name));
        if let Some(taken) = paths.find(|path| path.symlink_metadata().is_ok()) {
            bail!(
                "{} exists, and is not overwritten; `drayman credentials renew` renews a certificate",
                taken.display()
            );
        }
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
        made.with_context(|| format!("cannot create {}", path.display()))?;
        contents.iter().try_for_each(|(name, text, mode)| files::write(&path.join(name), text, *mode))?;
        let folder = Self::open(path)?;
        files::write(&path.join(FRAGMENT), &folder.fragment()?, Mode::Public)?;
        fs::File::open(path)?.sync_all()?;
        Ok(folder)
    }

    /// Needs none of the private keys of TLS, so a host that serves nothing can do without them.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let path = std::path::absolute(path)?;
        let authority: Authority = read_json(&path.join(AUTHORITY))?;
        let login = |name, account: String| {
            let (login, claims) = Login::read(&path.join(name), &path.join(CA))?;
            ensure!(claims.iss == account, "{name} and {AUTHORITY} are from different clusters");
            Ok(login)
        };
        let (control, system) = (login(CONTROL, authority.account()?)?, login(SYSTEM, authority.system_account()?)?);
        let (coverage, ca) = (read_json(&path.join(COVERAGE))?, files::read(&path.join(CA))?);
        Ok(Self { path, authority, coverage, ca, control, system })
    }

    /// Signs a new certificate for the same key, and for `more_hosts` too.
    pub fn renew(&mut self, more_hosts: Vec<Host>, days: u16, now: Timestamp) -> anyhow::Result<()> {
        let ca = Ca::new(&files::read(&self.path.join(CA_KEY))?, &self.authority.account()?)?;
        let coverage = Coverage::new(self.coverage.hosts.iter().cloned().chain(more_hosts), days, now);
        let certificate = ca.certify(&files::read(&self.key_file())?, &coverage, now)?;
        files::write(&self.certificate_file(), &certificate, Mode::Public)?;
        files::write(&self.path.join(COVERAGE), &serde_json::to_string_pretty(&coverage)?, Mode::Public)?;
        self.coverage = coverage;
        Ok(())
    }

    /// What the folder's certificate covers now, which may have been renewed since the folder was opened.
    pub fn read_coverage(&self) -> anyhow::Result<Coverage> {
        read_json(&self.path.join(COVERAGE))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn ca_file(&self) -> PathBuf {
        self.path.join(CA)
    }

    pub fn certificate_file(&self) -> PathBuf {
        self.path.join(CERTIFICATE)
    }

    pub fn key_file(&self) -> PathBuf {
        self.path.join(CERTIFICATE_KEY)
    }
}

/// The parser's own error might quote a key.
fn read_json<T: DeserializeOwned>(path: &Path) -> anyhow::Result<T> {
    serde_json::from_str(&files::read(path)?).ok().with_context(|| format!("{} is damaged", path.display()))
}

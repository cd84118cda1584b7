//! Flags and files that several subcommands share.

use std::{fs, io::Read, net::SocketAddr, path::PathBuf};

use anyhow::{Context, anyhow};
use clap::{Args, ValueEnum};
use drayman_bus::telemetry::{self, LogFormat};
use drayman_config::Config;
use drayman_hcl::MAX_SOURCE_BYTES;
use tracing::{Level, warn};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, Args)]
pub struct Logging {
    /// How log lines are written to standard error
    #[arg(long, env = "DRAYMAN_LOG_FORMAT", default_value = "text")]
    pub log_format: Format,
    /// error, warn, info, debug or trace [default: info, and warn under `dev`]
    #[arg(long, env = "DRAYMAN_LOG_LEVEL", value_name = "LEVEL")]
    pub log_level: Option<Level>,
}

impl Logging {
    pub fn level(self) -> Level {
        self.log_level.unwrap_or(Level::INFO)
    }

    pub fn start(self) {
        telemetry::start_logs(
            if self.log_format == Format::Json { LogFormat::Json } else { LogFormat::Text },
            self.level(),
        );
    }
}

#[derive(Debug, Clone, Args)]
pub struct Http {
    /// Where the HTTP API listens
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:4646")]
    pub http_addr: SocketAddr,
    /// Listen beyond loopback, although anybody who can connect may then run code on every node
    #[arg(long, env = "DRAYMAN_ALLOW_INSECURE")]
    pub allow_insecure: bool,
    /// A name by which clients call the API; without ACLs, others than localhost and IP addresses are refused
    #[arg(long = "http-host", env = "DRAYMAN_HTTP_HOSTS", value_name = "NAME", value_delimiter = ',', value_parser = host_name)]
    pub http_hosts: Vec<String>,
    /// The file with the key to the variables [default: variables.key in --credentials, or else in --data-dir]
    #[arg(long, env = "DRAYMAN_VARIABLES_KEY", value_name = "FILE")]
    pub variables_key: Option<PathBuf>,
}

impl Http {
    pub fn options(&self, config: &Config) -> drayman_gateway::Options {
        drayman_gateway::Options {
            address: self.http_addr,
            allow_insecure: self.allow_insecure,
            hosts: self.http_hosts.iter().filter(|name| !name.is_empty()).cloned().collect(),
            region: config.region.clone(),
            acl: config.acl,
            tls: config.tls.clone(),
            variables_key: self.variables_key.clone(),
        }
    }
}

fn host_name(text: &str) -> Result<String, &'static str> {
    let is_name = text.trim().chars().all(|letter| letter.is_ascii_alphanumeric() || "-._".contains(letter));
    is_name.then(|| text.trim().to_owned()).ok_or("it must be a bare name, without a scheme, a port or a wildcard")
}

#[derive(Debug, Clone, Args)]
pub struct ConfigFiles {
    /// Nomad's agent configuration in HCL or JSON, or a folder of such files; later ones override earlier ones
    #[arg(long = "config", value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

impl ConfigFiles {
    pub fn load(&self, show_warnings: bool) -> anyhow::Result<Config> {
        let mut files = Vec::new();
        for path in &self.paths {
            for file in files_at(path).with_context(|| format!("cannot read {}", path.display()))? {
                let mut content = Vec::new();
                // One byte more than the limit is enough for the parser to refuse it.
                fs::File::open(&file)
                    .and_then(|opened| opened.take(MAX_SOURCE_BYTES as u64 + 1).read_to_end(&mut content))
                    .with_context(|| format!("cannot read {}", file.display()))?;
                files.push((file.display().to_string(), content));
            }
        }
        let loaded =
            drayman_config::load(&files).map_err(|errors| anyhow!("the configuration cannot be used\n\n{errors}"))?;
        loaded.warnings.messages().iter().filter(|_| show_warnings).for_each(|message| warn!("{message}"));
        Ok(loaded.config)
    }
}

fn files_at(path: &PathBuf) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.clone()]);
    }
    let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "hcl" || extension == "json"));
    files.sort();
    Ok(files)
}

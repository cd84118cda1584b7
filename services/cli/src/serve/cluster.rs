//! `dev` and `server`: nats-server and the services, each in its own process, restarted if it dies.

use std::{
    ffi::OsString,
    fs,
    io::Write,
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail, ensure};
use clap::Args;
use drayman_bus::Endpoint;
use drayman_config::Config;
use drayman_credentials::{Credentials, Folder, VariablesKey};
use tracing::Level;

use super::{
    child::{Child, Kind},
    folder::{Temporary, await_earlier_agents},
    nats,
    peers::{self, Joining, Routes},
    service::create_private,
    settings::{ConfigFiles, Format, Http, Logging},
    supervise::{Hangup, supervise},
};
use crate::signing_in::CredentialsPath;

#[derive(Debug, Args)]
struct Host {
    #[command(flatten)]
    config: ConfigFiles,
    #[command(flatten)]
    http: Http,
    /// Where nats-server listens
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:4222")]
    nats_addr: SocketAddr,
    #[command(flatten)]
    credentials: CredentialsPath,
    #[command(flatten)]
    logging: Logging,
}

#[derive(Debug, Args)]
pub struct Dev {
    /// Keep the cluster here, so that it survives a restart [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// How many agents to run
    #[arg(long, value_name = "N", default_value_t = 1)]
    agents: u8,
    #[command(flatten)]
    host: Host,
}

#[derive(Debug, Args)]
pub struct Server {
    /// Where the log and the checkpoints are kept; overrides `data_dir` in the configuration
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Use these NATS servers, and start none
    #[arg(long, env = "DRAYMAN_NATS", hide_env_values = true, value_name = "URL", conflicts_with = "nats_addr")]
    nats: Option<String>,
    #[command(flatten)]
    joining: Joining,
    /// How many servers hold the log, if this host is the one to create it [default: 3 with --join, or as many as --nats names, up to 3]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=5))]
    replicas: Option<u8>,
    #[command(flatten)]
    host: Host,
}

impl Dev {
    pub fn run(mut self) -> anyhow::Result<()> {
        self.host.logging.log_level.get_or_insert(Level::WARN);
        self.host.logging.start();
        let config = self.host.config.load(true)?;
        let temporary;
        let folder = match self.data_dir.as_ref().or(config.data_dir.as_ref()) {
            Some(folder) => folder,
            None => {
                temporary = Temporary::create()?;
                temporary.path()
            }
        };
        let mut layout = Layout::new(&self.host, folder, Nats::Own(None), None)?;
        for number in 1..=self.agents {
            layout.add_agent(&config, number, self.agents)?;
        }
        layout.supervise(Hangup::Stops)
    }
}

impl Server {
    pub fn run(self) -> anyhow::Result<()> {
        self.host.logging.start();
        let folder = self.data_dir.or(self.host.config.load(true)?.data_dir);
        let folder = folder.context("a server needs --data-dir, or data_dir in its configuration")?;
        let (nats, replicas) = match (self.nats, self.joining.routes(self.host.nats_addr)?) {
            (Some(urls), _) => (Nats::Others(urls), self.replicas),
            (None, Some(routes)) => (Nats::Own(Some(routes)), self.replicas.or(Some(3))),
            (None, None) if self.replicas.is_some() => bail!("--replicas needs --nats or --join"),
            (None, None) => (Nats::Own(None), None),
        };
        Layout::new(&self.host, &folder, nats, replicas)?.supervise(Hangup::IsPassedOn)
    }
}

/// Whose nats-server holds the log.
enum Nats {
    Own(Option<Routes>),
    /// URLs, separated by commas.
    Others(String),
}

/// The processes to run, and their folder.
struct Layout<'a> {
    host: &'a Host,
    folder: PathBuf,
    api_url: String,
    nats_url: String,
    credentials: Option<Arc<Folder>>,
    children: Vec<Child>,
    _lock: fs::File,
}

impl<'a> Layout<'a> {
    fn new(host: &'a Host, folder: &Path, nats: Nats, replicas: Option<u8>) -> anyhow::Result<Self> {
        let credentials = host.credentials.folder()?;
        let (nats_url, own_nats) = match nats {
            Nats::Own(routes) => {
                (peers::client_urls(host.nats_addr, routes.as_ref()), Some((nats::find_server()?, routes)))
            }
            Nats::Others(urls) => {
                let credentials = credentials.clone().map(Credentials::Cluster);
                Endpoint { urls: urls.clone(), credentials, allow_insecure: host.http.allow_insecure }.check()?;
                (urls, None)
            }
        };
        let folder = std::path::absolute(folder)?;
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        create_private(&folder.join("run"))?;
        let lock = fs::File::create(folder.join("run/lock"))?;
        ensure!(lock.try_lock().is_ok(), "another cluster is running in {}", folder.display());
        await_earlier_agents(&folder)?;

        let api = host.http.options(&host.config.load(false)?);
        api.check()?;
        let api_url = format!("{}://{}", if api.tls.is_some() { "https" } else { "http" }, api.address);
        let mut layout = Self { host, folder, api_url, nats_url, credentials, children: Vec::new(), _lock: lock };
        check_free(host.http.http_addr, "--http-addr")?;
        if let Some((program, routes)) = own_nats {
            layout.check_nats_address(host.nats_addr, "--nats-addr")?;
            routes.iter().try_for_each(|routes| layout.check_nats_address(routes.listen, "--route-addr"))?;
            let store = layout.folder.join("nats");
            create_private(&store)?;
            let settings = nats::configuration(host.nats_addr, &store, routes.as_ref(), layout.credentials.as_deref())?;
            let file = layout.write("nats.conf", &settings)?;
            layout.add("nats-server", Kind::Nats, program, vec!["--config".into(), file.into()], Vec::new());
        }
        let mut http = vec!["--http-addr".into(), host.http.http_addr.to_string().into()];
        http.extend(host.http.allow_insecure.then(|| "--allow-insecure".into()));
        http.extend(api.hosts.iter().map(|name| format!("--http-host={name}").into()));
        http.extend(config_flags(&host.config.paths));
        // Not in the gateway's own folder, all of which may be deleted.
        let own_key = layout.credentials.is_none().then(|| layout.folder.join(VariablesKey::FILE));
        http.extend(api.variables_key.or(own_key).into_iter().flat_map(|file| ["--variables-key".into(), file.into()]));
        let replicas = replicas.map(|replicas| format!("--replicas={replicas}").into());
        layout.add_process("recorder", "recorder", Kind::Carrier, replicas.into_iter().collect());
        layout.add_process("relay", "relay", Kind::Carrier, Vec::new());
        layout.add_process("scheduler", "scheduler", Kind::Decider, Vec::new());
        layout.add_process("heartbeater", "heartbeater", Kind::Decider, config_flags(&host.config.paths));
        layout.add_process("gc", "gc", Kind::Decider, config_flags(&host.config.paths));
        layout.add_process("gateway", "gateway", Kind::Carrier, http);
        Ok(layout)
    }

    fn check_nats_address(&self, address: SocketAddr, flag: &str) -> anyhow::Result<()> {
        ensure!(
            address.ip().is_loopback() || self.credentials.is_some() || self.host.http.allow_insecure,
            "{address} is not a loopback address, and anybody who can connect to NATS could run code on every node; \
             pass --credentials, or --allow-insecure if that is what you want"
        );
        check_free(address, flag)
    }

    fn write(&self, name: &str, content: &str) -> anyhow::Result<PathBuf> {
        let path = self.folder.join("run").join(name);
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    fn add(&mut self, name: &str, kind: Kind, program: PathBuf, args: Vec<OsString>, env: Vec<(&'static str, String)>) {
        let (run_dir, log_format) = (self.folder.join("run"), self.host.logging.log_format);
        self.children.push(Child { name: name.to_owned(), kind, program, args, run_dir, log_format, env });
    }

    fn add_process(&mut self, name: &str, subcommand: &str, kind: Kind, own: Vec<OsString>) {
        let logging = self.host.logging;
        let format = if logging.log_format == Format::Json { "json" } else { "text" };
        let mut args: Vec<OsString> =
            [subcommand, "--log-format", format, "--log-level", logging.level().as_str()].map(Into::into).into();
        args.extend(["--data-dir".into(), self.folder.join(name).into()]);
        args.extend(["--supervised".into(), Child::address_file(&self.folder.join("run"), name).into()]);
        args.extend(own);
        // A URL may hold a password, which a command line would show to every user.
        let mut env = vec![("DRAYMAN_NATS", self.nats_url.clone())];
        env.extend(self.host.http.allow_insecure.then(|| ("DRAYMAN_ALLOW_INSECURE", "true".to_owned())));
        args.extend(self.credentials.iter().flat_map(|folder| ["--credentials".into(), folder.path().into()]));
        self.add(name, kind, std::env::current_exe().unwrap_or_else(|_| "/proc/self/exe".into()), args, env);
    }

    fn add_agent(&mut self, config: &Config, number: u8, of: u8) -> anyhow::Result<()> {
        let name = match &config.name {
            Some(name) if of == 1 => name.clone(),
            name => format!("{}-{number}", name.as_deref().unwrap_or("dev")),
        };
        let own = serde_json::json!({
            "name": name,
            "client": { "network_interface": config.client.network_interface.as_deref().unwrap_or("lo") },
            "plugin": { "raw_exec": { "config": { "enabled": config.raw_exec.enabled.unwrap_or(true) } } },
        });
        let mut files = self.host.config.paths.clone();
        files.push(self.write(&format!("agent-{number}.json"), &own.to_string())?);
        let mut args = config_flags(&files);
        args.push("--stop-tasks-on-exit".into());
        self.add_process(&format!("agent-{number}"), "agent", Kind::Agent, args);
        Ok(())
    }

    fn supervise(&self, hangup: Hangup) -> anyhow::Result<()> {
        super::runtime()?.block_on(supervise(&self.children, hangup, || self.announce()))
    }

    fn announce(&self) {
        let agents = self.children.iter().filter(|child| child.kind == Kind::Agent).count();
        let nats = self.children.iter().any(|child| child.kind == Kind::Nats).then_some(self.nats_url.as_str());
        let (api, folder) = (&self.api_url, self.folder.display());
        let mut text = format!("Drayman is ready.\n  API     {api}\n");
        text.extend(nats.map(|url| format!("  NATS    {url}\n")));
        text.extend((agents > 0).then(|| format!("  Agents  {agents}\n")));
        _ = writeln!(std::io::stdout(), "{text}  Data    {folder}");
    }
}

/// If the port were another NATS server's, the services would start a cluster there.
fn check_free(address: SocketAddr, flag: &str) -> anyhow::Result<()> {
    ensure!(address.port() != 0, "{flag} needs a port other than 0");
    TcpListener::bind(address)
        .map(drop)
        .with_context(|| format!("cannot listen on {address}; choose another address with {flag}"))
}

fn config_flags(files: &[PathBuf]) -> Vec<OsString> {
    files.iter().flat_map(|file| ["--config".into(), file.into()]).collect()
}

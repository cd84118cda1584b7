//! Starts one service, or the agent, in this process.

use std::{convert::Infallible, fs, net::SocketAddr, os::unix::fs::DirBuilderExt, path::PathBuf};

use anyhow::{Context as _, bail};
use clap::Args;
use drayman_bus::{Bus, Context, Endpoint, Health, telemetry};
use drayman_credentials::Credentials;
use tokio::{
    runtime::Runtime,
    signal::unix::{SignalKind, signal},
};
use tracing::info;

use super::settings::{ConfigFiles, Logging};
use crate::signing_in::{CredentialsPath, Insecure};

#[derive(Debug, Args)]
struct Process {
    /// The NATS servers, separated by commas
    #[arg(
        long,
        env = "DRAYMAN_NATS",
        hide_env_values = true,
        value_name = "URL",
        default_value = "nats://127.0.0.1:4222"
    )]
    nats: String,
    #[command(flatten)]
    credentials: CredentialsPath,
    /// Where /metrics and /health are served; port 0 takes a free one, which is logged
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:0")]
    telemetry_addr: SocketAddr,
    #[command(flatten)]
    logging: Logging,
    /// Set by `dev` and `server`, which read the telemetry address from this file, and have shown any warnings
    #[arg(long, hide = true)]
    supervised: Option<PathBuf>,
}

impl Process {
    fn endpoint(&self, credentials: Option<Credentials>, allow_insecure: bool) -> anyhow::Result<Endpoint> {
        let endpoint = Endpoint { urls: self.nats.clone(), credentials, allow_insecure };
        endpoint.check().map(|()| endpoint)
    }

    async fn serve_telemetry(&self, name: &str) -> anyhow::Result<Health> {
        let (health, address) = telemetry::serve(name, self.telemetry_addr).await?;
        info!(version = env!("CARGO_PKG_VERSION"), "{name} started; metrics and health are on http://{address}");
        if let Some(path) = &self.supervised {
            fs::write(path, format!("{address}\n")).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(health)
    }
}

#[derive(Debug, Args)]
pub struct Service {
    #[command(flatten)]
    process: Process,
    /// Keep a checkpoint here; without one, every start replays the whole log
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl Service {
    pub fn is_supervised(&self) -> bool {
        self.process.supervised.is_some()
    }

    /// A service has nothing to finish before it ends: all that it has acknowledged is in the log.
    pub fn run_on(
        self,
        runtime: Runtime,
        name: &str,
        allow_insecure: bool,
        serve: impl AsyncFnOnce(Context) -> anyhow::Result<Infallible>,
    ) -> anyhow::Result<()> {
        self.process.logging.start();
        let nats =
            self.process.endpoint(self.process.credentials.folder()?.map(Credentials::Cluster), allow_insecure)?;
        if let Some(folder) = &self.data_dir {
            create_private(folder)?;
        }
        let outcome = runtime.block_on(async {
            let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
            let _survive_hangups = signal(SignalKind::hangup())?;
            let health = self.process.serve_telemetry(name).await?;
            let bus = Bus::connect(nats, name, None).await?;
            health.depend_on(&bus);
            tokio::spawn(drayman_bus::roll_call::answer(bus.clone(), health.clone(), name.to_owned()));
            let checkpoint = self.data_dir.map(|folder| folder.join(format!("{name}.redb")));
            tokio::select! {
                Err(error) = serve(Context { bus, health, checkpoint }) => Err(error),
                _ = interrupt.recv() => Ok(()),
                _ = terminate.recv() => Ok(()),
            }
        });
        runtime.shutdown_background();
        outcome
    }
}

/// Any service but the gateway, whose `--allow-insecure` is about HTTP too.
#[derive(Debug, Args)]
pub struct Worker {
    #[command(flatten)]
    service: Service,
    #[command(flatten)]
    insecure: Insecure,
}

impl Worker {
    pub fn run(self, name: &str, serve: impl AsyncFnOnce(Context) -> anyhow::Result<Infallible>) -> anyhow::Result<()> {
        self.service.run_on(super::runtime()?, name, self.insecure.allow_insecure, serve)
    }
}

/// Jobs hold secrets, and checkpoints and the log hold jobs.
pub fn create_private(folder: &std::path::Path) -> anyhow::Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .with_context(|| format!("cannot create {}", folder.display()))
}

#[derive(Debug, Args)]
pub struct Recorder {
    #[command(flatten)]
    worker: Worker,
    /// How many NATS servers hold the log, if this recorder is the one to create it [default: as many as --nats names, up to 3]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=5))]
    replicas: Option<u8>,
}

impl Recorder {
    pub fn run(self) -> anyhow::Result<()> {
        let named = self.worker.service.process.nats.split(',').count().min(3);
        let options = drayman_recorder::Options { replicas: self.replicas.map_or(named, usize::from) };
        self.worker.run("recorder", async |context| drayman_recorder::run(context, options).await)
    }
}

#[derive(Debug, Args)]
pub struct Heartbeater {
    #[command(flatten)]
    worker: Worker,
    #[command(flatten)]
    config: ConfigFiles,
}

impl Heartbeater {
    pub fn run(self) -> anyhow::Result<()> {
        let show_warnings = self.worker.service.process.supervised.is_none();
        self.worker.run("heartbeater", async |context| {
            drayman_heartbeater::run(context, self.config.load(show_warnings)?.server).await
        })
    }
}

#[derive(Debug, Args)]
pub struct Gc {
    #[command(flatten)]
    worker: Worker,
    #[command(flatten)]
    config: ConfigFiles,
}

impl Gc {
    pub fn run(self) -> anyhow::Result<()> {
        let show_warnings = self.worker.service.process.supervised.is_none();
        self.worker.run("gc", async |context| drayman_gc::run(context, self.config.load(show_warnings)?.server).await)
    }
}

#[derive(Debug, Args)]
pub struct Agent {
    #[command(flatten)]
    config: ConfigFiles,
    /// Overrides `data_dir` in the configuration
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    process: Process,
    #[command(flatten)]
    insecure: Insecure,
    /// Stop every task before exiting; without this, tasks run on and the next agent adopts them
    #[arg(long)]
    stop_tasks_on_exit: bool,
}

impl Agent {
    pub fn run(self) -> anyhow::Result<()> {
        let runtime = super::runtime()?;
        let outcome = runtime.block_on(async {
            let signals = drayman_agent::Signals::listen().context("cannot listen for signals")?;
            let Self { config: files, data_dir, process, insecure, stop_tasks_on_exit } = self;
            process.logging.start();
            let nats = process.endpoint(process.credentials.load()?, insecure.allow_insecure)?;
            let enrolled_name = match &nats.credentials {
                Some(Credentials::Node(own)) => Some(own.name.clone()),
                // The agents of `dev` start before any gateway could enrol them.
                Some(Credentials::Cluster(_)) if process.supervised.is_none() => {
                    bail!("--credentials names the cluster's folder; an agent needs its file from `drayman node enrol`")
                }
                _ => None,
            };
            let load = move |show_warnings| {
                let mut config = files.load(show_warnings)?;
                config.data_dir = data_dir.clone().or(config.data_dir);
                config.name = config.name.or(enrolled_name.clone());
                Ok(config)
            };
            let config = load(process.supervised.is_none())?;
            let (health, reload) = (process.serve_telemetry("agent").await?, std::sync::Arc::new(move || load(true)));
            drayman_agent::run(drayman_agent::Options { config, reload, signals, nats, health, stop_tasks_on_exit })
                .await
        });
        runtime.shutdown_background();
        outcome
    }
}

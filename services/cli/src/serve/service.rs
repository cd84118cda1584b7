//! Starts one service, or the agent, in this process.

use std::{convert::Infallible, fs, net::SocketAddr, os::unix::fs::DirBuilderExt, path::PathBuf};

use anyhow::Context as _;
use clap::Args;
use drayman_bus::{Bus, Context, Health, telemetry};
use tokio::{
    runtime::Runtime,
    signal::unix::{SignalKind, signal},
};
use tracing::info;

use super::settings::{ConfigFiles, Logging};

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

    pub fn run(self, name: &str, serve: impl AsyncFnOnce(Context) -> anyhow::Result<Infallible>) -> anyhow::Result<()> {
        self.run_on(super::runtime()?, name, serve)
    }

    /// A service has nothing to finish before it ends: all that it has acknowledged is in the log.
    pub fn run_on(
        self,
        runtime: Runtime,
        name: &str,
        serve: impl AsyncFnOnce(Context) -> anyhow::Result<Infallible>,
    ) -> anyhow::Result<()> {
        self.process.logging.start();
        if let Some(folder) = &self.data_dir {
            create_private(folder)?;
        }
        let outcome = runtime.block_on(async {
            let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
            let _survive_hangups = signal(SignalKind::hangup())?;
            let health = self.process.serve_telemetry(name).await?;
            let bus = Bus::connect(&self.process.nats, name, None).await?;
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
    service: Service,
    /// How many NATS servers hold the log, if this recorder is the one to create it [default: as many as --nats names, up to 3]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=5))]
    replicas: Option<u8>,
}

impl Recorder {
    pub fn run(self) -> anyhow::Result<()> {
        let named = self.service.process.nats.split(',').count().min(3);
        let options = drayman_recorder::Options { replicas: self.replicas.map_or(named, usize::from) };
        self.service.run("recorder", async |context| drayman_recorder::run(context, options).await)
    }
}

#[derive(Debug, Args)]
pub struct Heartbeater {
    #[command(flatten)]
    service: Service,
    #[command(flatten)]
    config: ConfigFiles,
}

impl Heartbeater {
    pub fn run(self) -> anyhow::Result<()> {
        let show_warnings = self.service.process.supervised.is_none();
        self.service.run("heartbeater", async |context| {
            drayman_heartbeater::run(context, self.config.load(show_warnings)?.server).await
        })
    }
}

#[derive(Debug, Args)]
pub struct Gc {
    #[command(flatten)]
    service: Service,
    #[command(flatten)]
    config: ConfigFiles,
}

impl Gc {
    pub fn run(self) -> anyhow::Result<()> {
        let show_warnings = self.service.process.supervised.is_none();
        self.service.run("gc", async |context| drayman_gc::run(context, self.config.load(show_warnings)?.server).await)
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
    /// Stop every task before exiting; without this, tasks run on and the next agent adopts them
    #[arg(long)]
    stop_tasks_on_exit: bool,
}

impl Agent {
    pub fn run(self) -> anyhow::Result<()> {
        let runtime = super::runtime()?;
        let outcome = runtime.block_on(async {
            let signals = drayman_agent::Signals::listen().context("cannot listen for signals")?;
            let Self { config: files, data_dir, process, stop_tasks_on_exit } = self;
            process.logging.start();
            let load = move |show_warnings| {
                let mut config = files.load(show_warnings)?;
                config.data_dir = data_dir.clone().or(config.data_dir);
                Ok(config)
            };
            let config = load(process.supervised.is_none())?;
            let (health, reload) = (process.serve_telemetry("agent").await?, std::sync::Arc::new(move || load(true)));
            let nats = process.nats;
            drayman_agent::run(drayman_agent::Options { config, reload, signals, nats, health, stop_tasks_on_exit })
                .await
        });
        runtime.shutdown_background();
        outcome
    }
}

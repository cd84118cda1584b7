//! Starts the gateway in this process.

use clap::Args;

use super::{
    service::Service,
    settings::{ConfigFiles, Http},
};

#[derive(Debug, Args)]
pub struct Gateway {
    #[command(flatten)]
    service: Service,
    #[command(flatten)]
    http: Http,
    #[command(flatten)]
    config: ConfigFiles,
}

impl Gateway {
    pub fn run(self) -> anyhow::Result<()> {
        let show_warnings = !self.service.is_supervised();
        let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().min(8));
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
        self.service.run_on(runtime, "gateway", self.http.allow_insecure, async |context| {
            drayman_gateway::run(context, self.http.options(&self.config.load(show_warnings)?)).await
        })
    }
}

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
        self.service.run_on(runtime, "gateway", async |context| {
            let Http { http_addr: address, allow_insecure } = self.http;
            let acl = self.config.load(show_warnings)?.acl;
            drayman_gateway::run(context, drayman_gateway::Options { address, allow_insecure, acl }).await
        })
    }
}

//! `drayman audit`.

#[derive(Debug, clap::Args)]
pub struct Audit {}

impl Audit {
    pub fn run(self) -> anyhow::Result<()> {
        anyhow::bail!("not built")
    }
}

//! `drayman why`.

#[derive(Debug, clap::Args)]
pub struct Why {}

impl Why {
    pub fn run(self) -> anyhow::Result<()> {
        anyhow::bail!("not built")
    }
}

//! `drayman log compact`, `verify`, `export` and `restore`.

#[derive(Debug, clap::Subcommand)]
pub enum Upkeep {}

impl Upkeep {
    pub fn run(self) -> anyhow::Result<()> {
        match self {}
    }
}

//! The long fault run, for `ops/faults`.

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use drayman_faults::Options;

/// Runs a real cluster under seeded faults. It needs root.
#[derive(Debug, Parser)]
#[command(name = "ops/faults")]
struct Arguments {
    /// The binary under test
    #[arg(long)]
    drayman: PathBuf,
    #[arg(long)]
    nats_server: PathBuf,
    /// Chooses the faults and the writes [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// How many faults there are, at least
    #[arg(long, default_value_t = 1000)]
    faults: usize,
}

fn main() -> ExitCode {
    let Arguments { drayman, nats_server, seed, faults } = Arguments::parse();
    let options = Options { drayman, nats_server, seed: seed.unwrap_or_else(|| fastrand::u64(..1_000_000)), faults };
    println!("seed {} on {}", options.seed, options.nats_server.display());
    match drayman_faults::run(&options, |summary| println!("{summary}")) {
        Ok(summary) => {
            summary.faults.iter().for_each(|(kind, count)| println!("{count:>5} {kind}"));
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

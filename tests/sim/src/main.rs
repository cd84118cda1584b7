//! Runs the real cores of all services on virtual time, with operators and faults that follow from one seed.
//!
//! `docs/simulator.md` says what is simulated, what is checked, and how to add to either.

mod bus;
mod check;
mod clock;
mod cluster;
mod dice;
mod jetstream;
mod net;
mod node;
mod run;
mod scenario;
mod services;
#[cfg(test)]
mod tests;
mod world;

use std::{ops::RangeInclusive, process::ExitCode};

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let Some(seeds) = seeds(&arguments) else {
        eprintln!("usage: ops/sim SEED | FIRST..LAST");
        return ExitCode::from(2);
    };
    let (mut passed, mut failed) = (0u64, 0u64);
    let mut report = |result| match result {
        Ok(_) => passed += 1,
        Err(failure) => {
            failed += 1;
            println!("{failure}");
        }
    };
    if seeds.start() == seeds.end() {
        report(run::run(*seeds.start(), true));
    } else {
        run::run_all(seeds, report);
    }
    println!("{passed} passed, {failed} failed");
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn seeds(arguments: &[String]) -> Option<RangeInclusive<u64>> {
    let [argument] = arguments else { return None };
    let (first, last) = argument.split_once("..").unwrap_or((argument, argument));
    Some(first.parse().ok()?..=last.parse().ok()?).filter(|seeds| !seeds.is_empty())
}

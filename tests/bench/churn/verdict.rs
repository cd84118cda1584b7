//! Whether each gauge is level: the last third of the run against the one before. The first third is warm-up.

use std::collections::BTreeMap;

use super::gauges::{Gauge, Kind};

#[derive(Default)]
pub struct Series(BTreeMap<Gauge, Vec<f64>>);

/// How far a median may rise, as an amount and as a share. Memory and disk are in MiB, and the log in KiB.
fn slack(gauge: Gauge) -> (f64, f64) {
    match gauge {
        // Each of two streams keeps what was deleted until its block of 8 MiB is full, and the server caches those
        // blocks. One such cycle can outlast the run, so `Log` is the finer test.
        (Kind::Memory | Kind::Disk, "nats") => (16.0, 0.0),
        (Kind::Log, _) => (32.0, 0.25),
        (Kind::Memory, _) => (0.5, 0.05),
        (Kind::Disk, _) => (0.5, 0.1),
        (Kind::Descriptors | Kind::Processes, _) => (2.0, 0.0),
        (Kind::Cgroups | Kind::Mounts, _) => (0.0, 0.0),
    }
}

fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

impl Series {
    pub fn add(&mut self, readings: Vec<(Gauge, f64)>) {
        readings.into_iter().for_each(|(gauge, value)| self.0.entry(gauge).or_default().push(value));
    }

    /// Prints every gauge, and gives those that rise.
    pub fn judge(&self) -> Vec<String> {
        println!(
            "{:<24}{:>10}{:>10}{:>10}{:>10}{:>10}",
            "medians by third", "first", "second", "third", "allowed", "peak"
        );
        let mut rising = Vec::new();
        for (gauge @ (kind, whose), samples) in &self.0 {
            let third = |number: usize| median(&samples[samples.len() * number / 3..samples.len() * (number + 1) / 3]);
            let ([first, second, last], (amount, share)) = ([0, 1, 2].map(third), slack(*gauge));
            assert!(second > 0.0, "{kind:?} of {whose} measures nothing");
            let (name, allowed) = (format!("{kind:?} of {whose}"), second + amount + second * share);
            let figures = [first, second, last, allowed, samples.iter().copied().fold(0.0, f64::max)];
            println!("{name:<24}{}", figures.map(|figure| format!("{figure:>10.1}")).concat());
            rising.extend((last > allowed).then_some(name));
        }
        rising
    }
}

pub fn totals(readings: &[(Gauge, f64)]) -> String {
    let mut sums = BTreeMap::<Kind, f64>::new();
    readings.iter().for_each(|((kind, _), value)| *sums.entry(*kind).or_default() += value);
    sums.iter().map(|(kind, sum)| format!("{kind:?} {sum:.1}")).collect::<Vec<_>>().join(", ")
}

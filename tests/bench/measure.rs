use std::{collections::BTreeMap, fmt, fs, path::PathBuf, time::Duration};

use drayman_harness::Sandbox;

/// The processes whose first argument is `subcommand`.
pub fn running(sandbox: &Sandbox, subcommand: &str) -> Vec<u32> {
    let runs_it = |line: Vec<u8>| line.split(|byte| *byte == 0).nth(1) == Some(subcommand.as_bytes());
    sandbox.processes().into_iter().filter(|pid| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(runs_it)).collect()
}

/// Proportional set size: a page that N processes share counts for 1/N.
pub fn pss_mib(pid: u32) -> f64 {
    memory_mib(pid, "Pss:")
}

pub fn rss_mib(pid: u32) -> f64 {
    memory_mib(pid, "Rss:")
}

/// What it has allocated and touched, without the pages of its program.
pub fn anonymous_mib(pid: u32) -> f64 {
    memory_mib(pid, "Anonymous:")
}

/// The most RSS that it has ever had.
pub fn peak_mib(pid: u32) -> f64 {
    mib_in(&format!("/proc/{pid}/status"), "VmHWM:")
}

fn memory_mib(pid: u32, field: &str) -> f64 {
    mib_in(&format!("/proc/{pid}/smaps_rollup"), field)
}

fn mib_in(path: &str, field: &str) -> f64 {
    let text = fs::read_to_string(path).unwrap();
    let kib = text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse::<f64>().ok());
    kib.unwrap() / 1024.0
}

/// The nanoseconds that each thread of these processes has run for.
pub fn cpu_by_thread(pids: &[u32]) -> BTreeMap<PathBuf, u64> {
    let threads = pids.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten());
    let on_cpu = |thread: &PathBuf| fs::read_to_string(thread.join("schedstat")).ok()?.split(' ').next()?.parse().ok();
    threads.map(|thread| thread.path()).filter_map(|thread| Some((thread.clone(), on_cpu(&thread)?))).collect()
}

/// Threads that have ended meanwhile are left out.
pub fn cpu_since(before: &BTreeMap<PathBuf, u64>, pids: &[u32]) -> Duration {
    let since = |(thread, nanos): (PathBuf, u64)| nanos - before.get(&thread).unwrap_or(&0);
    Duration::from_nanos(cpu_by_thread(pids).into_iter().map(since).sum())
}

pub fn summary(mut samples: Vec<Duration>) -> String {
    samples.sort();
    let at = |percent: usize| samples[(samples.len() - 1) * percent / 100].as_secs_f64() * 1000.0;
    format!(
        "median {:.1} ms, p10 {:.1}, p90 {:.1}, worst {:.1} ({} samples)",
        at(50),
        at(10),
        at(90),
        at(100),
        samples.len()
    )
}

#[derive(Clone, Copy)]
pub struct Spread {
    pub median: f64,
    least: f64,
    most: f64,
}

impl Spread {
    pub fn of(mut samples: Vec<f64>) -> Option<Self> {
        samples.sort_by(f64::total_cmp);
        Some(Self { median: *samples.get(samples.len() / 2)?, least: *samples.first()?, most: *samples.last()? })
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let places = [100.0, 10.0].iter().filter(|bound| self.median < **bound).count();
        write!(out, "{:.places$} ({:.places$} to {:.places$})", self.median, self.least, self.most)
    }
}

/// A count that an environment variable may change.
pub fn setting(variable: &str, default: usize) -> usize {
    std::env::var(variable).map_or(default, |count| count.parse().unwrap_or_else(|_| panic!("{variable} is no number")))
}

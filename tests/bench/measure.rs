use std::{fs, time::Duration};

/// Proportional set size: a page that N processes share counts for 1/N.
pub fn pss_mib(pid: u32) -> f64 {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    let kib = rollup.lines().find_map(|line| line.strip_prefix("Pss:")?.split_whitespace().next()?.parse::<f64>().ok());
    kib.unwrap() / 1024.0
}

/// What all of the process's living threads have used.
pub fn cpu_time(pid: u32) -> Duration {
    let on_cpu = |thread: std::io::Result<fs::DirEntry>| {
        fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
    };
    Duration::from_nanos(fs::read_dir(format!("/proc/{pid}/task")).unwrap().filter_map(on_cpu).sum())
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

//! `pid.available`. Every thread takes one.

use std::path::Path;

use drayman_events::evictor::Reading;

use super::{cgroups::Lineage, limit, number, parse, read, tightest};

pub fn measure(proc: &Path, lineage: &Lineage) -> Result<Reading, String> {
    let reading = |capacity: u64, used| Reading { available: capacity.saturating_sub(used), capacity };
    let most = number(&proc.join("sys/kernel/pid_max"))?.min(limit(&proc.join("sys/kernel/threads-max"))?);
    // As in `0.20 0.18 0.12 1/80 11206`, where 80 is the number of threads.
    let path = proc.join("loadavg");
    let threads = parse(read(&path)?.split([' ', '/']).nth(4).unwrap_or_default(), &path)?;
    let mut readings = vec![reading(most, threads)];
    for folder in &lineage.folders {
        let capacity = limit(&folder.join("pids.max"))?;
        if capacity < most {
            readings.push(reading(capacity, number(&folder.join("pids.current"))?));
        }
    }
    Ok(tightest(readings))
}

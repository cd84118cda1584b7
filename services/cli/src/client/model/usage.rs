//! What nodes measure when they are asked.

use std::collections::BTreeMap;

use super::objects;

objects! {
    HostStats {
        signals: BTreeMap<String, Reading>,
    }
    Reading {
        available: u64,
        capacity: u64,
    }

    AllocStats {
        tasks: BTreeMap<String, TaskStats>,
    }
    TaskStats {
        resource_usage: Usage,
    }
    Usage {
        memory_stats: MemoryUsage,
        cpu_stats: CpuUsage,
        pids_stats: PidsUsage,
    }
    MemoryUsage {
        working_set: u64,
        cache: u64,
        measured: Vec<String>,
    }
    CpuUsage {
        mhz "TotalTicks": f64,
    }
    PidsUsage {
        current: u64,
    }
}

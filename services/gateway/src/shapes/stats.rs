use std::{collections::BTreeMap, time::Duration};

use drayman_events::{
    TaskName,
    evictor::Reading,
    wire::{HostStats, ProcessorUse, TaskStats},
};
use drayman_state::Node;
use serde_json::{Value, json};

use super::map_or_null;

pub fn host(node: &Node, stats: &HostStats) -> Value {
    let disk_used = stats.disk_total_bytes.saturating_sub(stats.disk_available_bytes);
    // Nomad's CLI finds the allocations' disk by this attribute.
    let device = node.profile.attributes.get("unique.storage.volume").map_or("", String::as_str);
    let disk = json!({
        "Device": device,
        "Size": stats.disk_total_bytes,
        "Used": disk_used,
        "Available": stats.disk_available_bytes,
        "UsedPercent": 100.0 * disk_used as f64 / stats.disk_total_bytes.max(1) as f64,
        "InodesUsedPercent": stats.inodes_used_percent,
    });
    let core_mhz = node.profile.capacity.cpu_mhz as f64 / stats.processors.len().max(1) as f64;
    let processor = |ProcessorUse { name, user_percent, system_percent }: &ProcessorUse| {
        let busy = (user_percent + system_percent).min(100.0);
        json!({
            "CPU": name, "User": user_percent, "System": system_percent, "Idle": 100.0 - busy,
            "Total": busy, "TotalPercent": busy, "TotalTicks": busy / 100.0 * core_mhz,
        })
    };
    let reading = |reading: &Reading| json!({"Available": reading.available, "Capacity": reading.capacity});
    json!({
        "Timestamp": stats.at.unix_nanos(),
        "Uptime": Duration::from(stats.uptime).as_secs(),
        "CPUTicksConsumed": stats.cpu_used_mhz,
        "Memory": {
            "Total": stats.memory_total_bytes,
            "Available": stats.memory_available_bytes,
            "Free": stats.memory_free_bytes,
            "Used": stats.memory_total_bytes.saturating_sub(stats.memory_available_bytes),
        },
        "CPU": stats.processors.iter().map(processor).collect::<Value>(),
        "DeviceStats": [],
        "DiskStats": [disk],
        "AllocDirStats": disk,
        "Signals": map_or_null(stats.signals.iter().map(|(signal, latest)| (signal, reading(latest)))),
    })
}

pub fn alloc(tasks: &BTreeMap<TaskName, TaskStats>) -> Value {
    let task = |task: &TaskStats| json!({"ResourceUsage": usage(&[task]), "Timestamp": task.at.unix_nanos()});
    json!({
        "ResourceUsage": usage(&tasks.values().collect::<Vec<_>>()),
        "Tasks": map_or_null(tasks.iter().map(|(name, stats)| (name, task(stats)))),
        "Timestamp": tasks.values().map(|task| task.at.unix_nanos()).max().unwrap_or(0),
    })
}

/// Of these tasks together. Of one without a cgroup only the RSS is known, which stands in for its working set.
fn usage(tasks: &[&TaskStats]) -> Value {
    let sum = |of: fn(&TaskStats) -> u64| tasks.iter().map(|task| of(task)).fold(0, u64::saturating_add);
    let working_set = sum(|task| task.memory_used_bytes.unwrap_or(task.memory_rss_bytes));
    let cache = sum(|task| task.memory_cache_bytes.unwrap_or(0));
    let has_cgroup = tasks.iter().any(|task| task.memory_used_bytes.is_some());
    json!({
        "MemoryStats": {
            "RSS": sum(|task| task.memory_rss_bytes),
            "Cache": cache,
            "Usage": if has_cgroup { working_set.saturating_add(cache) } else { 0 },
            "WorkingSet": working_set,
            "Measured": if has_cgroup { &["RSS", "Cache", "Usage"][..] } else { &["RSS"] },
        },
        "CpuStats": {
            "TotalTicks": tasks.iter().fold(0.0, |sum, task| sum + task.cpu_used_mhz),
            "Percent": tasks.iter().fold(0.0, |sum, task| sum + task.cpu_percent),
            "Measured": ["Percent"],
        },
        "PidsStats": {"Current": sum(|task| task.pids)},
    })
}

use std::{collections::BTreeMap, time::Duration};

use drayman_events::{
    TaskName,
    wire::{HostStats, TaskStats},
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
    });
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
        "DiskStats": [disk],
        "AllocDirStats": disk,
    })
}

pub fn alloc(tasks: &BTreeMap<TaskName, TaskStats>) -> Value {
    let task = |task: &TaskStats| {
        let used = usage(task.memory_rss_bytes, task.cpu_used_mhz);
        json!({"ResourceUsage": used, "Timestamp": task.at.unix_nanos()})
    };
    let memory = tasks.values().map(|task| task.memory_rss_bytes).fold(0, u64::saturating_add);
    json!({
        "ResourceUsage": usage(memory, tasks.values().fold(0.0, |sum, task| sum + task.cpu_used_mhz)),
        "Tasks": map_or_null(tasks.iter().map(|(name, stats)| (name, task(stats)))),
        "Timestamp": tasks.values().map(|task| task.at.unix_nanos()).max().unwrap_or(0),
    })
}

fn usage(memory_rss_bytes: u64, cpu_mhz: f64) -> Value {
    json!({
        "MemoryStats": {"RSS": memory_rss_bytes, "Measured": ["RSS"]},
        "CpuStats": {"TotalTicks": cpu_mhz, "Measured": []},
    })
}

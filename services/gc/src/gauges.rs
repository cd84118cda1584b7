//! Work in numbers. Counting takes a pass over every allocation, so it is done here and not on the scheduler's time.
//!
//! Only the active gc shows any but zero, so they can be summed.

use std::time::Duration;

use drayman_bus::{Bus, storage};
use drayman_events::{Index, Resources};
use drayman_state::{AllocStatus, JobStatus, Scope, State};
use metrics::{counter, gauge, histogram};
use tokio::time::{Instant, sleep_until};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// So counting takes no more than a hundredth of a core, however large the cluster.
const PAUSE_PER_COUNTING: u32 = 100;
/// A count may also be slow because the process was held up.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A counter that first appears at 1 shows no increase.
pub fn begin() {
    for name in ["drayman_gc_runs_total", "drayman_compactions_total", "drayman_compaction_failures_total"] {
        counter!(name).increment(0);
    }
    _ = histogram!("drayman_compaction_seconds");
    clear();
}

#[derive(Debug, Default)]
pub struct Gauges {
    /// With when to count again.
    shown: Option<(Index, Instant)>,
}

impl Gauges {
    /// Never, if the figures for `index` are shown.
    pub async fn due(&self, index: Index) {
        match self.shown {
            None => {}
            Some((shown, _)) if shown == index => std::future::pending().await,
            Some((_, at)) => sleep_until(at).await,
        }
    }

    pub fn refresh(&mut self, state: &State) {
        let began = Instant::now();
        show(state);
        self.shown =
            Some((state.index(), began + (began.elapsed() * PAUSE_PER_COUNTING).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)));
    }
}

impl Drop for Gauges {
    fn drop(&mut self) {
        clear();
    }
}

fn clear() {
    show(&State::new(Scope::Work));
    for name in ["stream_bytes", "archive_bytes", "snapshot_bytes", "audit_bytes", "snapshot_index", "base_index"] {
        gauge!(format!("drayman_log_{name}")).set(0);
    }
    ["log", "archive"].into_iter().for_each(|store| show_replicas(store, 0, 0));
}

fn show(state: &State) {
    let mut allocs = [("pending", 0), ("running", 0), ("unknown", 0)];
    for alloc in state.allocs().in_any_order() {
        match alloc.status() {
            AllocStatus::Pending => allocs[0].1 += 1,
            AllocStatus::Running => allocs[1].1 += 1,
            AllocStatus::Unknown => allocs[2].1 += 1,
            AllocStatus::Ended(_) | AllocStatus::Lost => {}
        }
    }
    allocs.into_iter().for_each(|(status, count)| gauge!("drayman_allocations", "status" => status).set(count));

    let jobs: Vec<_> = state.jobs(..).filter(|job| !job.is_purged()).collect();
    let statuses: Vec<_> = jobs.iter().map(|job| state.job_status(job)).collect();
    for (name, status) in [("pending", JobStatus::Pending), ("running", JobStatus::Running), ("dead", JobStatus::Dead)]
    {
        gauge!("drayman_jobs", "status" => name).set(statuses.iter().filter(|it| **it == status).count() as f64);
    }
    let blocked = jobs.iter().filter_map(|job| state.blocked_eval(&job.spec.key()));
    let waiting = blocked.flat_map(|eval| &eval.shortfalls).map(|shortfall| f64::from(shortfall.missing));
    gauge!("drayman_allocations_waiting").set(waiting.fold(0.0, |sum, missing| sum + missing));

    let open = || state.nodes().values().filter(|node| node.closed_to_work().is_none());
    let amounts = |of: Resources| [of.cpu_mhz, of.memory_mb, of.disk_mb];
    for (at, resource) in ["cpu_mhz", "memory_mb", "disk_mb"].into_iter().enumerate() {
        let total = |of: &dyn Fn(&drayman_state::Node) -> Resources| {
            open().fold(0.0, |sum, node| sum + amounts(of(node))[at] as f64)
        };
        let usable = total(&|node| node.profile.capacity - node.profile.reserved);
        gauge!("drayman_resources_usable", "resource" => resource).set(usable);
        gauge!("drayman_resources_allocated", "resource" => resource)
            .set(total(&|node| state.usage(node.id).resources));
    }
}

/// A store that does not answer keeps the number that it should have, and has none that is healthy.
pub async fn measure_replicas(bus: &Bus) {
    for store in storage::survey(bus).await {
        match store.error {
            None => show_replicas(&store.name, store.wanted, store.healthy()),
            Some(_) => gauge!("drayman_log_replicas_healthy", "store" => store.name).set(0),
        }
    }
}

fn show_replicas(store: &str, wanted: usize, healthy: usize) {
    gauge!("drayman_log_replicas", "store" => store.to_owned()).set(wanted as f64);
    gauge!("drayman_log_replicas_healthy", "store" => store.to_owned()).set(healthy as f64);
}

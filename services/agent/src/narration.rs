//! Logs and counts what is reported, as it happens.

use drayman_events::{AllocId, Cleanup, Command, TaskChange, evictor::Report};
use tracing::{debug, info, warn};

/// A counter that first appears at 1 shows no increase.
pub fn begin() {
    for name in ["task_starts", "task_restarts", "missed_heartbeats", "refused_reports", "commit_failures"] {
        metrics::counter!(format!("drayman_agent_{name}_total")).increment(0);
    }
    for cleanup in [Cleanup::DeadContainers, Cleanup::AllocDirs, Cleanup::UnusedImages] {
        crate::housekeeping::count(cleanup, 0, false);
    }
}

pub fn narrate(report: &Command) {
    match report {
        Command::ReportTask { alloc, task, change, .. } => task_changed(*alloc, task, change),
        Command::ReportEviction { alloc, eviction, .. } => {
            crate::evictor::count_eviction(eviction.grounds);
            warn!(alloc = %alloc.short(), "allocation evicted {}", eviction.grounds);
        }
        Command::ReportTidied { rule, cleaned, .. } => {
            info!(count = cleaned.count, "removed {}: {rule}", cleaned.cleanup)
        }
        _ => {}
    }
}

/// For what the evictor says. The cluster may be told the same again, which is no news.
pub fn pressure_changed(report: &Report) {
    match report {
        Report::PressureStarted(breach) => {
            let [available, threshold] = [breach.available, breach.threshold].map(|amount| breach.signal.show(amount));
            warn!(available, threshold, "{} is under its threshold, so this node gets no work", breach.signal);
        }
        Report::PressureEnded(signal) => info!("{signal} is no longer short"),
        Report::Reclaimed { before, cleanups, after } => {
            let removed: u64 = cleanups.iter().map(|cleaned| u64::from(cleaned.count)).sum();
            let error = cleanups.iter().find_map(|cleaned| cleaned.error.as_deref());
            info!(removed, error, ?after, "cleaned up for {}, and measured again", before.signal);
        }
    }
}

fn task_changed(alloc: AllocId, task: &str, change: &TaskChange) {
    let alloc = alloc.short();
    match change {
        TaskChange::Started => {
            metrics::counter!("drayman_agent_task_starts_total").increment(1);
            info!(%alloc, task, "task started");
        }
        TaskChange::StartFailed { error } => warn!(%alloc, task, error, "task cannot start"),
        TaskChange::Restarting { delay } => {
            metrics::counter!("drayman_agent_task_restarts_total").increment(1);
            info!(%alloc, task, %delay, "task will restart");
        }
        TaskChange::Signalled { signal } => info!(%alloc, task, %signal, "task signalled"),
        TaskChange::Ended { ending, reason } => info!(%alloc, task, ?ending, reason, "task ended"),
        TaskChange::Exited { .. }
        | TaskChange::Stopping { .. }
        | TaskChange::Preparing { .. }
        | TaskChange::Templated { .. } => {
            debug!(%alloc, task, ?change, "task changed")
        }
    }
}

//! What the drivers know of each tenant's usage.

use std::{sync::Arc, time::Duration};

use drayman_events::{AllocId, PressureSignal, evictor::Tenant, job};
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout, timeout_at};
use tracing::debug;

use super::Link;
use crate::{core::RunId, driver::Driver};

const AT_ONCE: usize = 4;
/// For one run, so that a hung driver leaves time for the others.
const RUN_PATIENCE: Duration = Duration::from_secs(5);
/// For all together. What is not measured by then counts as unknown.
const PATIENCE: Duration = Duration::from_secs(20);

struct Run {
    id: RunId,
    driver: Arc<dyn Driver>,
    is_container: bool,
}

impl Link {
    pub(super) async fn tenants(&self, signal: PressureSignal) -> Vec<Tenant> {
        let deadline = Instant::now() + PATIENCE;
        let mut tenants = self.core.read().tenants(|alloc| self.data.alloc(alloc));
        // Containers come last, since it is their engine that may hang.
        tenants.sort_by_cached_key(|tenant| self.runs(tenant.alloc).iter().any(|run| run.is_container));
        let measuring = stream::iter(&mut tenants).for_each_concurrent(AT_ONCE, async |tenant| {
            tenant.driver_usage = self.total(tenant.alloc, signal).await;
        });
        _ = timeout_at(deadline, measuring).await;
        tenants.retain(|tenant| self.core.read().files(tenant.alloc).is_none());
        tenants.sort_by_key(|tenant| tenant.alloc);
        tenants
    }

    fn runs(&self, alloc: AllocId) -> Vec<Run> {
        let core = self.core.read();
        let runs = core.runs(alloc).filter_map(|id| {
            let task = core.assignment(alloc)?.group.task(&id.task)?;
            Some(Run { id, driver: self.drivers.of(task), is_container: matches!(task.driver, job::Driver::Docker(_)) })
        });
        runs.collect()
    }

    async fn total(&self, alloc: AllocId, signal: PressureSignal) -> Option<u64> {
        let mut total = 0_u64;
        for run in self.runs(alloc) {
            let usage = timeout(RUN_PATIENCE, self.usage(run, signal)).await.unwrap_or(Err("no answer".to_owned()));
            total = total.saturating_add(usage.inspect_err(|error| debug!(%alloc, error, "cannot measure")).ok()?);
        }
        Some(total)
    }

    async fn usage(&self, Run { id, driver, is_container }: Run, signal: PressureSignal) -> Result<u64, String> {
        if matches!(signal, PressureSignal::Memory | PressureSignal::Pids) {
            let usage = crate::blocking(move || driver.usage(&id)).await.map_err(|error| error.to_string())?;
            return Ok(usage.map_or(0, |usage| match signal {
                PressureSignal::Pids => usage.pids,
                _ => usage.memory_used_bytes.unwrap_or(usage.memory_rss_bytes),
            }));
        }
        let Some(engine) = self.drivers.engine().filter(|_| is_container) else { return Ok(0) };
        engine.layer(&id).await.map(|layer| if signal.counts_bytes() { layer.bytes } else { layer.inodes })
    }
}

//! The scheduler's metrics.

use metrics::{counter, gauge, histogram};

/// Shows zero again when it is dropped with the role, so that schedulers can be summed.
#[derive(Debug)]
pub struct Waiting;

/// A counter that first appears at 1 shows no increase.
pub fn begin() {
    counter!("drayman_scheduler_plans_total").increment(0);
    _ = histogram!("drayman_scheduler_round_seconds");
    Waiting.show(0);
}

impl Waiting {
    pub fn show(&self, jobs: usize) {
        gauge!("drayman_scheduler_waiting_jobs").set(jobs as f64);
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.show(0);
    }
}

//! Makes allocations match jobs.
//!
//! [`Scheduler`] is the pure core. An event only marks a job or a node as due; a round reads the present state and
//! plans for those alone. The loop here sends a round's plans, and waits until its state shows them before the next.

mod agenda;
mod board;
mod constraint;
mod draft;
mod every_node;
mod placer;
mod replicas;
mod reschedule;
mod rules;
mod scheduler;
mod slot;
#[cfg(test)]
mod tests;

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use drayman_bus::{Context, Interrupted, Seat, now};
use drayman_events::{Command, RefusalKind, Role};
use drayman_state::Scope;
use tracing::{debug, warn};

pub use self::scheduler::Scheduler;

/// Deadlines are in wall time, which may be stepped during a long sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

/// Returns only on an error that waiting cannot mend.
pub async fn run(context: Context) -> anyhow::Result<Infallible> {
    drayman_bus::hold(&context, Role::Scheduler, Scope::Work, serve).await
}

async fn serve(seat: &mut Seat) -> Result<Infallible, Interrupted> {
    let mut scheduler = Scheduler::new(seat.state(), drayman_bus::random_id::<u128>() as u64);
    loop {
        let started = Instant::now();
        let plans = scheduler.round(seat.state(), now());
        metrics::gauge!("drayman_scheduler_waiting_jobs").set(scheduler.waiting_jobs() as f64);
        if plans.is_empty() {
            let sleep = scheduler.wake_at().map(|at| Duration::from(at.since(now())).min(LONGEST_SLEEP));
            tokio::select! {
                followed = seat.follow(|state, logged| scheduler.observe(state, logged)) => followed?,
                () = tokio::time::sleep(sleep.unwrap_or_default()), if sleep.is_some() => {}
            }
            continue;
        }
        metrics::histogram!("drayman_scheduler_round_seconds").record(started.elapsed());
        metrics::counter!("drayman_scheduler_plans_total").increment(plans.len() as u64);
        let jobs: Vec<_> = plans.iter().map(|plan| plan.job.clone()).collect();
        let commands = plans.into_iter().map(Command::Plan).collect();
        let answers = seat.submit(commands, |state, logged| scheduler.observe(state, logged)).await?;
        for (job, answer) in jobs.into_iter().zip(answers) {
            if let Some(refused) = answer.refused {
                match refused.kind {
                    RefusalKind::Conflict | RefusalKind::NotFound => {
                        debug!(job = %job.id, "a plan came too late: {refused}")
                    }
                    _ => warn!(job = %job.id, "a plan was refused: {refused}"),
                }
                scheduler.refused(job, now());
            }
        }
    }
}

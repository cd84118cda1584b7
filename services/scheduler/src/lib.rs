//! Makes allocations match jobs.
//!
//! [`Scheduler`] is the pure core. An event only marks a job or a node as due; a round reads the present state and
//! plans for those alone. The loop here sends a round's plans, and waits until its state shows them before the next.

mod agenda;
mod board;
mod draft;
mod drain;
mod every_node;
mod gauges;
mod holds;
mod launcher;
mod placer;
mod plans;
mod preempt;
mod preview;
mod ranking;
mod rebalance;
mod recruiter;
mod rehearsal;
mod replicas;
mod reschedule;
mod restored;
mod rollout;
mod scheduler;
mod silence;
mod slot;
#[cfg(test)]
mod tests;
mod watch;

use std::{
    collections::VecDeque,
    convert::Infallible,
    time::{Duration, Instant},
};

use async_nats::Message;
use drayman_bus::{Bus, Context, Interrupted, Seat, now};
use drayman_events::{
    RefusalKind, Role,
    preview::{Preview, Previewed},
    subjects, wire,
};
use drayman_state::{Scope, State};
use futures_util::{FutureExt, StreamExt};
use tracing::{debug, warn};

pub use self::{
    preview::{preview_drain, preview_rebalance},
    rehearsal::rehearse,
    scheduler::Scheduler,
};

/// Deadlines are in wall time, which may be stepped during a long sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
const WAITING_PREVIEWS: usize = 64;

/// Returns only on an error that waiting cannot mend.
pub async fn run(context: Context) -> anyhow::Result<Infallible> {
    gauges::begin();
    drayman_bus::hold(&context, Role::Scheduler, Scope::Work, async |seat| serve(&context.bus, seat).await).await
}

async fn serve(bus: &Bus, seat: &mut Seat) -> Result<Infallible, Interrupted> {
    let mut scheduler = Scheduler::new(seat.state(), drayman_bus::random_id::<u128>() as u64);
    let (mut questions, mut previews) = (bus.subscribe(subjects::PREVIEW.to_owned()).await?, Previews::default());
    let waiting = gauges::Waiting;
    loop {
        previews.add(questions.next().now_or_never().flatten());
        previews.answer(bus, seat.state()).await;
        let started = Instant::now();
        let commands = scheduler.round(seat.state(), now());
        waiting.show(scheduler.waiting_jobs());
        if commands.is_empty() {
            let sleep = scheduler.wake_at().map(|at| Duration::from(at.since(now())).min(LONGEST_SLEEP));
            tokio::select! {
                followed = seat.follow(|state, logged| scheduler.observe(state, logged)) => followed?,
                question = questions.next() => previews.add(question),
                () = tokio::time::sleep(sleep.unwrap_or_default()), if sleep.is_some() => {}
            }
            continue;
        }
        metrics::histogram!("drayman_scheduler_round_seconds").record(started.elapsed());
        metrics::counter!("drayman_scheduler_plans_total").increment(commands.len() as u64);
        let answers = seat.submit(commands, |state, logged| scheduler.observe(state, logged)).await?;
        scheduler.answered(&answers, now());
        for refused in answers.into_iter().filter_map(|answer| answer.refused) {
            match refused.kind {
                RefusalKind::Conflict | RefusalKind::NotFound => debug!("a plan came too late: {refused}"),
                _ => warn!("a plan was refused: {refused}"),
            }
        }
    }
}

/// Questions, each with where to answer, that wait for the state to reach what their asker had seen.
#[derive(Default)]
struct Previews(VecDeque<(Preview, String)>);

impl Previews {
    fn add(&mut self, message: Option<Message>) {
        self.0.extend(
            message.and_then(|message| Some((wire::decode(&message.payload).ok()?, Bus::reply_subject(&message)?))),
        );
        if self.0.len() > WAITING_PREVIEWS {
            self.0.pop_front();
        }
    }

    async fn answer(&mut self, bus: &Bus, state: &State) {
        for (question, reply_to) in std::mem::take(&mut self.0) {
            if question.after > state.index() {
                self.0.push_back((question, reply_to));
            } else {
                let answer = match question.of {
                    Previewed::Drain { node, ignore_system } => {
                        wire::encode(&preview_drain(state, node, ignore_system))
                    }
                    Previewed::Submission(job) => wire::encode(&rehearse(state, job, now())),
                    Previewed::Rebalance(job) => wire::encode(&preview_rebalance(state, &job)),
                };
                bus.publish(reply_to, answer).await;
            }
        }
    }
}

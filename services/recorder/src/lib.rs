//! The log's only writer.
//!
//! [`Recorder`] is the pure core: requests in, records and replies out. `appender` gets each record into the stream
//! exactly once. This file is the loop around them.

mod appender;
mod lanes;
mod recorder;
mod tally;

use std::{convert::Infallible, pin::pin, time::Duration};

use async_nats::{Message, Subscriber};
use drayman_bus::{
    Bus, Checkpointer, Condition, Context, Cursor, Follower, LogStream, Presence, await_vacancy, is_still_vacant, now,
};
use drayman_events::{
    Role,
    subjects::{self, FromNode},
    wire::{self, Reply},
};
use drayman_state::{Scope, State};
use futures_util::{FutureExt, StreamExt, stream};
use tokio::task::yield_now;
use tracing::{info, warn};

use self::appender::{Appender, Deposed};
pub use self::{
    recorder::{Batch, Recorder, recorded_sender},
    tally::Tally,
};

/// Outlasts the election of a leader.
const QUEUE_LIFE: Duration = Duration::from_secs(10);
/// Requests that are taken in between two records. In a flood there is always another.
const INTAKE: usize = 1024;

#[derive(Debug, Clone, Copy)]
pub struct Options {
    /// How many NATS servers hold the log, if this recorder is the one to create it.
    pub replicas: usize,
}

/// Returns only on an error that waiting cannot mend.
pub async fn run(context: Context, options: Options) -> anyhow::Result<Infallible> {
    tally::begin();
    let stream = LogStream::new(&context.bus);
    loop {
        context.health.set(Condition::Starting);
        let (mut follower, mut state) = Follower::open(&context, Scope::Decisions).await?;
        let (cursor, requests) = loop {
            follower.during(&mut state, await_vacancy(&context, Role::Recorder)).await?;
            let reach_end = async {
                follower.during(&mut state, ensure_stream(&stream, options)).await??;
                Ok(follower.catch_up_afresh(&mut state).await?)
            };
            let (cursor, requests) = queueing(&context.bus, reach_end).await?;
            if is_still_vacant(&context.bus, Role::Recorder).await {
                break (cursor, requests);
            }
        };
        // The state runs ahead of the log while a record is on its way, so it is thrown away with the role.
        let Deposed(why) = serve(&context, requests, state, cursor, follower.into_checkpointer()).await?;
        warn!("no longer the recorder: {why}");
    }
}

type Requests = stream::Select<Subscriber, Subscriber>;

async fn subscribe(bus: &Bus) -> anyhow::Result<Requests> {
    let from_nodes = bus.subscribe(FromNode::Commands.of_every_node()).await?;
    Ok(stream::select(bus.subscribe(subjects::COMMANDS.to_owned()).await?, from_nodes))
}

/// Keeps what is sent while the log elects a leader, so that it need not be sent again.
///
/// In a longer outage the queue starts afresh now and then, or it would hold every repeat of every request.
async fn queueing<T>(bus: &Bus, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<(T, Requests)> {
    let mut work = pin!(work);
    loop {
        let requests = subscribe(bus).await?;
        if let Ok(done) = tokio::time::timeout(QUEUE_LIFE, &mut work).await {
            return Ok((done?, requests));
        }
    }
}

/// The log may keep `work` waiting for hours. The recorder's own queue is bounded and drops repeats, unlike the client's.
async fn admitting<T>(
    bus: &Bus,
    recorder: &mut Recorder<String>,
    requests: &mut Requests,
    work: impl Future<Output = T>,
) -> T {
    let mut work = pin!(work);
    loop {
        tokio::select! {
            biased;
            done = &mut work => return done,
            Some(message) = requests.next() => admit(bus, recorder, message).await,
        }
    }
}

async fn ensure_stream(stream: &LogStream, options: Options) -> anyhow::Result<()> {
    let mut failures = 0u32;
    loop {
        stream.check_server().await?;
        let Err(error) = stream.ensure(options.replicas).await else { return Ok(()) };
        failures += 1;
        if failures % 100 == 10 {
            warn!("{error:#}");
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn serve(
    context: &Context,
    mut requests: Requests,
    state: State,
    cursor: Cursor,
    mut checkpointer: Checkpointer,
) -> anyhow::Result<Deposed> {
    let bus = &context.bus;
    let mut connection = bus.connection();
    let _presence = Presence::announce(bus, Role::Recorder).await?;
    let mut appender = Appender::new(bus, cursor);
    let mut deletions = LogStream::new(bus).deletions().await?;
    let take_over = if appender.open().await { Recorder::take_over_restored } else { Recorder::take_over };
    let (mut recorder, claim) = take_over(state, cursor.position, drayman_bus::random_id(), now());

    let outcome: Result<Infallible, Deposed> = async {
        admitting(bus, &mut recorder, &mut requests, appender.verify()).await?;
        admitting(bus, &mut recorder, &mut requests, appender.append(claim.record, claim.position)).await?;
        context.health.reached(claim.position.index);
        claim.tally.publish();
        info!(epoch = %recorder.epoch(), index = %claim.position.index, "active");
        context.health.set(Condition::Active);
        let mut decided_ahead = None;
        loop {
            checkpointer.note_change();
            while decided_ahead.is_none() && recorder.is_idle() {
                tokio::select! {
                    Some(message) = requests.next() => admit(bus, &mut recorder, message).await,
                    () = checkpointer.due() => checkpointer.save(recorder.state_mut(), appender.cursor()),
                    Ok(()) = connection.changed() => admitting(bus, &mut recorder, &mut requests, appender.verify()).await?,
                    Some(_) = deletions.next() => admitting(bus, &mut recorder, &mut requests, appender.verify()).await?,
                }
            }
            let batch = if let Some(batch) = decided_ahead.take() {
                batch
            } else {
                take_in(bus, &mut recorder, &mut requests).await;
                if checkpointer.is_due() {
                    checkpointer.save(recorder.state_mut(), appender.cursor());
                }
                recorder.next_batch(now())
            };
            measure(&batch);
            let mut append = pin!(appender.append(batch.record, batch.position));
            // A checkpoint needs a moment at which the state is not ahead of the log.
            let may_decide_ahead = !checkpointer.is_due();
            loop {
                tokio::select! {
                    biased;
                    stored = &mut append => break stored?,
                    Some(message) = requests.next() => admit(bus, &mut recorder, message).await,
                    // Yielding lets the connection send the record first.
                    () = yield_now(), if may_decide_ahead && decided_ahead.is_none() && recorder.has_backlog() => {
                        decided_ahead = Some(recorder.next_batch(now()));
                    }
                }
            }
            context.health.reached(batch.position.index);
            for (subject, answers) in batch.replies {
                bus.publish(subject, wire::encode(&Reply::Answers(answers))).await;
            }
            batch.tally.publish();
        }
    }
    .await;
    let Err(deposed) = outcome;
    metrics::gauge!("drayman_log_index").set(0);
    Ok(deposed)
}

async fn take_in(bus: &Bus, recorder: &mut Recorder<String>, requests: &mut Requests) {
    for _ in 0..INTAKE {
        let Some(Some(message)) = requests.next().now_or_never() else { break };
        admit(bus, recorder, message).await;
    }
}

async fn admit(bus: &Bus, recorder: &mut Recorder<String>, message: Message) {
    let Some(reply_to) = Bus::reply_subject(&message) else { return };
    let caller = subjects::sending_node(&message.subject);
    let request = if caller.is_none() && *message.subject != *subjects::COMMANDS {
        Err(Reply::Rejected("the subject names no node".to_owned()))
    } else if recorder.has_no_room_for(caller, &message.payload) {
        Err(Reply::Busy)
    } else {
        wire::decode(&message.payload).map_err(|error| Reply::Rejected(error.to_string()))
    };
    if let Err(reply) = request.and_then(|request| recorder.admit(caller, request, reply_to.clone())) {
        let why = if reply == Reply::Busy { "busy" } else { "rejected" };
        metrics::counter!("drayman_recorder_turned_away_total", "why" => why).increment(1);
        bus.publish(reply_to, wire::encode(&reply)).await;
    }
}

fn measure(batch: &Batch<String>) {
    metrics::histogram!("drayman_recorder_record_bytes").record(batch.record.len() as f64);
    metrics::histogram!("drayman_recorder_record_commands").record(batch.commands as f64);
    for kind in &batch.refusals {
        metrics::counter!("drayman_recorder_refusals_total", "kind" => kind.name()).increment(1);
    }
}

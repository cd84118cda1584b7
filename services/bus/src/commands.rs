//! Sends commands to the recorder until they are answered. Their numbers make a resent one take effect once.

use std::{sync::Arc, time::Duration};

use drayman_events::{
    Actor, Command, Index, NodeId, RefusalKind, Refused, Sender, codec,
    subjects::{self, FromNode},
    wire::{self, Answer, MAX_REQUEST_COMMANDS, Reply, Request, TARGET_MESSAGE_BYTES},
};
use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use tracing::{debug, warn};

use crate::{Bus, Owned, Unanswered};

const ASK_AGAIN: Duration = Duration::from_secs(1);
/// An earlier attempt stays open, or a recorder that is slower than `ASK_AGAIN` would never be heard.
const ATTEMPT_LIFE: Duration = Duration::from_secs(20);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(250);
const QUEUED_COMMANDS: usize = 1024;

/// Sends `request`, as `node` or else as the control plane, until there is an answer for each of its commands.
///
/// To give up, drop the future. The commands may then take effect or not.
pub async fn deliver(bus: &Bus, node: Option<NodeId>, request: &Request) -> Vec<Answer> {
    let subject = node.map_or_else(|| subjects::COMMANDS.to_owned(), |node| FromNode::Commands.subject(node));
    let payload = bytes::Bytes::from(wire::encode(request));
    let refuse_all = |reason: String| {
        let refused = Some(Refused { kind: RefusalKind::Invalid, reason });
        vec![Answer { index: Index::ZERO, refused }; request.commands.len()]
    };
    let (mut failures, mut attempts) = (0u32, FuturesUnordered::new());
    loop {
        // Attempts wait for the connection, and would all be sent at its return.
        if attempts.is_empty() || bus.is_connected() {
            attempts.push(bus.request(subject.clone(), payload.clone(), ATTEMPT_LIFE));
        }
        let reply = timeout(ASK_AGAIN, attempts.next()).await.ok().flatten().unwrap_or_else(|| Err(bus.silence()));
        let problem = match reply.map(|reply| wire::decode(&reply)) {
            Ok(Ok(Reply::Answers(answers))) if answers.len() == request.commands.len() => return answers,
            Ok(Ok(Reply::Answers(_))) => "it answered the wrong number of commands".to_owned(),
            Ok(Ok(Reply::Busy)) => "it is busy".to_owned(),
            // As when it is an older build. Nothing was recorded, and nothing must be lost.
            Ok(Ok(Reply::Rejected(reason))) => format!("it rejects the request: {reason}"),
            Ok(Err(error)) => format!("its answer cannot be read: {error}"),
            Err(error @ Unanswered::TooLarge) => return refuse_all(error.to_string()),
            Err(error) => error.to_string(),
        };
        failures = failures.saturating_add(1);
        if failures == 30 {
            warn!("still no answer from the recorder: {problem}");
        } else {
            debug!("no answer from the recorder: {problem}");
        }
        tokio::time::sleep(MAX_RETRY_DELAY.min(Duration::from_millis(5) * failures)).await;
    }
}

struct Queued {
    actor: Actor,
    command: Command,
    answer: oneshot::Sender<Answer>,
}

/// One sender with a new session. Commands that come while a request is open share the next one, in order.
#[derive(Debug, Clone)]
pub struct CommandClient {
    queue: mpsc::Sender<Queued>,
    _task: Arc<Owned>,
}

impl CommandClient {
    /// Speaks as `node`, or else as the control plane.
    pub fn start(bus: &Bus, node: Option<NodeId>) -> Self {
        let (queue, queued) = mpsc::channel(QUEUED_COMMANDS);
        Self { queue, _task: Arc::new(Owned::spawn(keep_sending(bus.clone(), node, queued))) }
    }

    /// Waits however long it takes. To give up, drop the future; the command may then take effect or not.
    pub async fn submit(&self, actor: Actor, command: Command) -> Answer {
        let (answer, answered) = oneshot::channel();
        _ = self.queue.send(Queued { actor, command, answer }).await;
        answered.await.expect("the task lives as long as its clients, and answers whoever still waits")
    }

    /// The commands are decided in order, each on its own.
    pub async fn submit_all(&self, actor: &Actor, commands: Vec<Command>) -> Vec<Answer> {
        let mut answers = Vec::with_capacity(commands.len());
        for command in commands {
            let (answer, answered) = oneshot::channel();
            _ = self.queue.send(Queued { actor: actor.clone(), command, answer }).await;
            answers.push(answered);
        }
        join_all(answers).await.into_iter().flatten().collect()
    }
}

async fn keep_sending(bus: Bus, node: Option<NodeId>, mut queue: mpsc::Receiver<Queued>) {
    let mut request = Request { sender: Sender::Session(crate::random_id()), first_number: 1, commands: Vec::new() };
    let mut left_over = None;
    loop {
        let mut next = match left_over.take() {
            None => queue.recv().await,
            left_over => left_over,
        };
        if next.is_none() {
            return;
        }
        let (mut waiting, mut bytes) = (Vec::new(), 0usize);
        while let Some(queued) = next {
            bytes = bytes.saturating_add(codec::encoded_len(&queued.command));
            if !waiting.is_empty() && (bytes > TARGET_MESSAGE_BYTES || waiting.len() == MAX_REQUEST_COMMANDS) {
                left_over = Some(queued);
                break;
            }
            if !queued.answer.is_closed() {
                request.commands.push((queued.actor, queued.command));
                waiting.push(queued.answer);
            }
            next = queue.try_recv().ok();
        }
        let answers = tokio::select! {
            biased;
            _ = join_all(waiting.iter_mut().map(oneshot::Sender::closed)) => Vec::new(),
            answers = deliver(&bus, node, &request) => answers,
        };
        request.first_number += request.commands.drain(..).len() as u64;
        waiting.into_iter().zip(answers).for_each(|(waiter, answer)| _ = waiter.send(answer));
    }
}

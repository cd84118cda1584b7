//! Carries out injections one at a time, each on a state that shows all that came before it.

use std::time::Duration;

use bytes::Bytes;
use drayman_bus::{Bus, CommandClient};
use drayman_events::{Actor, Index, wire::Answer};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::{
    About, Question,
    intake::{BUSY, Queued, conclude},
    judge,
};

const PATIENCE: Duration = Duration::from_secs(20);

pub(super) struct Worker {
    pub bus: Bus,
    pub commands: CommandClient,
    pub ask: mpsc::Sender<Question>,
}

/// What the injections that were waiting together have learnt.
#[derive(Default)]
struct Batch {
    /// No earlier state may judge the next one.
    after: Option<Index>,
    /// The rest are refused for this, so that they do not each wait in turn and take effect long after.
    outage: Option<String>,
}

impl Worker {
    pub async fn run(self, mut queue: mpsc::UnboundedReceiver<Queued>) {
        let mut waiting = Vec::new();
        while queue.recv_many(&mut waiting, usize::MAX).await > 0 {
            let mut batch = Batch::default();
            for queued in std::mem::take(&mut waiting) {
                // After an outage, the batch has the better reason.
                let outcome = if queued.is_overdue() && batch.outage.is_none() {
                    Err(BUSY.to_owned())
                } else {
                    self.inject(queued.message.payload.clone(), &mut batch).await
                };
                conclude(&self.bus, &queued.message, outcome).await;
            }
        }
    }

    async fn inject(&self, payload: Bytes, batch: &mut Batch) -> Result<Index, String> {
        let read = tokio::task::spawn_blocking(move || drayman_injection::read(&payload)).await;
        let (kind, injection) = read.map_err(|error| format!("the message cannot be read: {error}"))??;
        let may_repeat = judge::may_repeat(&injection);

        let judged = async {
            let after = match (&batch.outage, batch.after) {
                (Some(outage), _) => return Err(outage.clone()),
                (None, Some(after)) => after,
                (None, None) => self.last_index().await?,
            };
            batch.after = Some(after);
            self.ask(after, |answer| About::Command(injection, answer)).await
        };
        let (command, judged_at) = judged.await.map_err(|outage| {
            format!("nothing was changed, because {}; send it again", batch.outage.insert(outage))
        })??;

        let Ok(Answer { index, refused }) = timeout(PATIENCE, self.commands.submit(Actor::Injection, command)).await
        else {
            let outage = batch.outage.insert(format!("the recorder did not answer within {PATIENCE:?}"));
            return Err(format!("{outage}, so the outcome is unknown: the change may still take effect"));
        };
        batch.after = batch.after.max(Some(index));
        if let Some(refused) = refused {
            return Err(refused.reason);
        }
        match self.ask(index, |answer| About::Latest(kind, answer)).await {
            Ok(Some(recorded)) if recorded > judged_at => Ok(recorded),
            Ok(_) if !may_repeat => Err(format!("another change came first, so no {kind} was recorded")),
            Ok(_) | Err(_) => Ok(index),
        }
    }

    async fn last_index(&self) -> Result<Index, String> {
        let found = timeout(PATIENCE, drayman_bus::last_index(&self.bus)).await;
        found.map_err(|_| "NATS cannot be reached")?.map_err(|error| format!("the log cannot be read: {error}"))
    }

    async fn ask<T>(&self, after: Index, about: impl FnOnce(oneshot::Sender<T>) -> About) -> Result<T, String> {
        let (answer, answered) = oneshot::channel();
        _ = self.ask.send(Question(after, about(answer))).await;
        let answered = timeout(PATIENCE, answered).await.map_err(|_| "the relay is behind the log")?;
        answered.map_err(|_| "another relay has taken over".to_owned())
    }
}

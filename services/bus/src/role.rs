//! One process holds a role at a time, under an epoch that it claims in the log. The others stand by.
//!
//! Standbys ask on core NATS whether the holder is there. That only decides when to try: the epoch keeps a holder that
//! was merely slow from doing harm.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use drayman_events::{Actor, Command, Epoch, Incarnation, Logged, RefusalKind, Role, subjects, wire::Answer};
use drayman_state::{Scope, State};
use futures_util::StreamExt;
use tracing::{info, warn};

use crate::{Bus, CommandClient, Condition, Context, Follower, Owned, Progress, ReadError, Unanswered};

const ASK_INTERVAL: Duration = Duration::from_millis(250);
/// A holder that has died is missed at once, because NATS says that nobody listens. This is for one that hangs.
const HOLDER_PATIENCE: Duration = Duration::from_secs(2);
const SECOND_LOOK: Duration = Duration::from_millis(100);

/// Tells standbys that the role is held, until it is dropped.
#[derive(Debug)]
pub struct Presence {
    _task: Owned,
}

impl Presence {
    /// Call before claiming, so that a rival who loses the claim finds the winner present.
    pub async fn announce(bus: &Bus, role: Role) -> anyhow::Result<Self> {
        let (bus, mut questions) = (bus.clone(), bus.subscribe(subjects::active(role)).await?);
        let answer = async move {
            while let Some(question) = questions.next().await {
                if let Some(reply) = Bus::reply_subject(&question) {
                    bus.publish(reply, Bytes::new()).await;
                }
            }
        };
        Ok(Self { _task: Owned::spawn(answer) })
    }
}

pub async fn is_held(bus: &Bus, role: Role, patience: Duration) -> Result<(), Unanswered> {
    bus.request(subjects::active(role), Bytes::new(), patience).await.map(drop)
}

/// A quick check, for a standby that found the role vacant a while ago, or was itself frozen while it asked.
pub async fn is_still_vacant(bus: &Bus, role: Role) -> bool {
    matches!(is_held(bus, role, SECOND_LOOK).await, Err(Unanswered::Nobody | Unanswered::TimedOut))
}

/// Returns once nobody answers for the role.
pub async fn await_vacancy(context: &Context, role: Role) {
    let mut said_so = false;
    loop {
        context.bus.wait_until_connected().await;
        match is_held(&context.bus, role, HOLDER_PATIENCE).await {
            Err(Unanswered::Nobody | Unanswered::TimedOut) => return,
            Ok(()) if !std::mem::replace(&mut said_so, true) => {
                info!("another {role} is active; standing by");
                context.health.set(Condition::Standby);
            }
            _ => {}
        }
        tokio::time::sleep(ASK_INTERVAL).await;
    }
}

/// Why a holder has to stop acting.
#[derive(Debug)]
pub enum Interrupted {
    /// Stand by again.
    Deposed,
    Failed(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Interrupted {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// A role's holder: its state, and its way to the recorder.
#[derive(Debug)]
pub struct Seat {
    role: Role,
    epoch: Epoch,
    state: State,
    follower: Follower,
    commands: CommandClient,
}

/// Runs `serve` whenever this process holds the role. Returns only on an error that waiting cannot mend.
pub async fn hold(
    context: &Context,
    role: Role,
    scope: Scope,
    mut serve: impl AsyncFnMut(&mut Seat) -> Result<Infallible, Interrupted>,
) -> anyhow::Result<Infallible> {
    let (follower, state) = Follower::open(context, scope).await?;
    let mut seat =
        Seat { role, epoch: Epoch::ZERO, state, follower, commands: CommandClient::start(&context.bus, None) };
    loop {
        context.health.set(Condition::Starting);
        seat.follower.catch_up(&mut seat.state).await?;
        seat.follower.during(&mut seat.state, await_vacancy(context, role)).await?;
        // While the log has no leader this waits, so a host that is cut off takes no role from the others on its return.
        seat.follower.catch_up_afresh(&mut seat.state).await?;
        if !is_still_vacant(&context.bus, role).await {
            continue;
        }
        let _presence = Presence::announce(&context.bus, role).await?;
        let tenure = async {
            seat.epoch = seat.state.epoch(role).next();
            seat.submit(vec![Command::ClaimEpoch], |_, _| {}).await?;
            info!(epoch = %seat.epoch, "active");
            context.health.set(Condition::Active);
            serve(&mut seat).await
        };
        match tenure.await {
            Err(Interrupted::Deposed) => warn!("another {role} has taken over, or the state had to be rebuilt"),
            Err(Interrupted::Failed(error)) => return Err(error),
        }
    }
}

impl Seat {
    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn incarnation(&self) -> Incarnation {
        self.follower.cursor().map_or(Incarnation::MIN, |cursor| cursor.position.incarnation)
    }

    /// Waits for more of the log, and applies all that has arrived. Shows `before` each event with the state that it
    /// meets. Safe to cancel.
    pub async fn follow(&mut self, mut before: impl FnMut(&State, &Logged)) -> Result<(), Interrupted> {
        let mut news = self.follower.next().await?;
        loop {
            let progress = self.follower.apply(news, &mut self.state, &mut before);
            if progress == Progress::StartedOver || self.state.epoch(self.role) > self.epoch {
                return Err(Interrupted::Deposed);
            }
            match self.next_if_ready()? {
                Some(more) => news = more,
                None => return Ok(()),
            }
        }
    }

    fn next_if_ready(&mut self) -> Result<Option<crate::News>, ReadError> {
        futures_util::FutureExt::now_or_never(self.follower.next()).transpose()
    }

    /// Sends the commands, and returns once the state shows what became of them. Follows the log meanwhile.
    pub async fn submit(
        &mut self,
        commands: Vec<Command>,
        mut before: impl FnMut(&State, &Logged),
    ) -> Result<Vec<Answer>, Interrupted> {
        let (client, actor) = (self.commands.clone(), Actor::Service(self.role, self.epoch));
        let mut answered = std::pin::pin!(client.submit_all(&actor, commands));
        let answers = loop {
            tokio::select! {
                answers = &mut answered => break answers,
                followed = self.follow(&mut before) => followed?,
            }
        };
        let index = answers.iter().map(|answer| answer.index).max().unwrap_or_default();
        while self.state.index() < index {
            self.follow(&mut before).await?;
        }
        let mut refusals = answers.iter().filter_map(|answer| answer.refused.as_ref());
        if refusals.any(|refused| refused.kind == RefusalKind::Deposed) {
            Err(Interrupted::Deposed)
        } else {
            Ok(answers)
        }
    }

    /// For commands that are sent while the holder goes on with other work.
    pub fn sender(&self) -> (CommandClient, Actor) {
        (self.commands.clone(), Actor::Service(self.role, self.epoch))
    }
}

//! Which services are running. They speak only when asked, so an idle cluster stays silent.
//!
//! Answers are JSON, because they matter most while versions differ.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use drayman_events::{Index, Role, SessionId, event::FORMAT_LEVEL};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};
use tracing::{debug, warn};

use crate::{Bus, Condition, Health, Unanswered, telemetry};

pub const SUBJECT: &str = "drayman.roll";
pub const ROLES: [Role; 5] = [Role::Recorder, Role::Relay, Role::Scheduler, Role::Heartbeater, Role::Gc];

/// Nobody knows how many answers are due, so there is always this much time for a newcomer's.
const SHORTEST_WAIT: Duration = Duration::from_millis(150);
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// A process that was too busy to answer once is still there.
const MEMORY: Duration = Duration::from_secs(30);

/// One running service.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Member {
    /// New at every start.
    #[serde(rename = "ID")]
    pub id: SessionId,
    /// Its subcommand. A later version may have more.
    pub kind: String,
    pub version: String,
    /// The highest that it knows.
    pub format_level: u32,
    pub host: String,
    pub condition: Condition,
    /// The last event in its state.
    pub index: Index,
    pub can_read_log: bool,
    pub telemetry: Option<SocketAddr>,
    /// The NATS server that it is connected to.
    pub server: String,
}

impl Member {
    pub fn holds(&self, role: Role) -> bool {
        self.kind == role.name() && self.condition == Condition::Active
    }

    fn succeeds(&self, earlier: &Self) -> bool {
        (&self.host, self.telemetry) == (&earlier.host, earlier.telemetry)
    }
}

/// Runs for as long as the process does.
pub async fn answer(bus: Bus, health: Health, kind: String) {
    let mut questions = match bus.subscribe(SUBJECT.to_owned()).await {
        Ok(questions) => questions,
        Err(error) => return warn!("`drayman status` will not show this process: {error:#}"),
    };
    let (id, host) = (crate::random_id(), telemetry::host_name());
    while let Some(question) = questions.next().await {
        let Some(reply) = Bus::reply_subject(&question) else { continue };
        let member = Member {
            id,
            kind: kind.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            format_level: FORMAT_LEVEL,
            host: host.clone(),
            condition: health.condition(),
            index: health.index(),
            can_read_log: !health.is_stuck(),
            telemetry: health.address().map(|bound| telemetry::advertised(bound, None)),
            server: bus.client().server_info().server_name,
        };
        bus.publish(reply, serde_json::to_vec(&member).unwrap_or_default()).await;
    }
}

/// Asks, and remembers who has answered lately.
#[derive(Debug, Default)]
pub struct Roll {
    heard: Mutex<BTreeMap<SessionId, (Member, Instant)>>,
}

impl Roll {
    /// Those who answer now. It waits longer while a role has no holder, or somebody who answered lately is missing.
    pub async fn call(&self, bus: &Bus) -> Result<Vec<Member>, Unanswered> {
        let started = Instant::now();
        let ask = async {
            let inbox = bus.client().new_inbox();
            let answers = bus.subscribe(inbox.clone()).await.ok()?;
            bus.client().publish_with_reply(SUBJECT, inbox, Bytes::new()).await.ok().map(|()| answers)
        };
        if !bus.is_connected() {
            return Err(Unanswered::Disconnected);
        }
        let mut answers = timeout_at(started + LONGEST_WAIT, ask).await.ok().flatten().ok_or(Unanswered::TimedOut)?;
        let mut awaited: BTreeSet<_> = self.heard().keys().copied().collect();
        let mut present: Vec<Member> = Vec::new();
        loop {
            let is_whole = awaited.is_empty() && ROLES.iter().all(|role| present.iter().any(|it| it.holds(*role)));
            let wait = if is_whole { SHORTEST_WAIT } else { LONGEST_WAIT };
            let Ok(Some(answer)) = timeout_at(started + wait, answers.next()).await else { break };
            match serde_json::from_slice::<Member>(&answer.payload) {
                Ok(member) => {
                    awaited.remove(&member.id);
                    present.push(member);
                }
                Err(error) => debug!("an answer to the roll call cannot be read: {error}"),
            }
        }
        // The caller is a service too, so it is NATS that is silent.
        if present.is_empty() {
            return Err(Unanswered::TimedOut);
        }
        let mut heard = self.heard();
        heard.retain(|_, (earlier, _)| !present.iter().any(|member| member.succeeds(earlier)));
        heard.extend(present.iter().map(|member| (member.id, (member.clone(), Instant::now()))));
        Ok(present)
    }

    /// Those who have answered a recent call.
    pub fn recent(&self) -> Vec<Member> {
        self.heard().values().map(|(member, _)| member.clone()).collect()
    }

    fn heard(&self) -> MutexGuard<'_, BTreeMap<SessionId, (Member, Instant)>> {
        let mut heard = self.heard.lock().unwrap_or_else(PoisonError::into_inner);
        // Counted from the last call, however long ago that was.
        if let Some(latest) = heard.values().map(|(_, at)| *at).max() {
            heard.retain(|_, (_, at)| latest.duration_since(*at) < MEMORY);
        }
        heard
    }
}

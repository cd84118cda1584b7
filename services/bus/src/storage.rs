//! Which NATS servers hold the log and the archive, and how each copy is doing.

use std::time::Duration;

use async_nats::jetstream::stream::{Info, PeerInfo};
use drayman_events::subjects;
use serde::{Deserialize, Serialize};

use crate::{Bus, LogStream, archive, requests::info};

const PATIENCE: Duration = Duration::from_secs(1);
/// A follower answers its leader once a second. NATS itself calls a killed one offline only after minutes.
const SILENCE: Duration = Duration::from_secs(4);
/// Under load, a healthy follower is always a few writes behind.
const USUAL_LAG: u64 = 64;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Store {
    /// `log` or `archive`.
    pub name: String,
    pub bytes: u64,
    /// How many replicas it is meant to have.
    pub wanted: usize,
    pub replicas: Vec<Replica>,
    /// Why JetStream did not describe it. Without this and without replicas, it has yet to be made.
    pub error: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Replica {
    pub server: String,
    pub standing: Standing,
    /// Writes that it has yet to confirm.
    pub lag: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Leader,
    Current,
    Behind,
    Offline,
    /// Only a leader knows, and there is none.
    Unknown,
}

impl Standing {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Leader => "leader",
            Self::Current => "current",
            Self::Behind => "behind",
            Self::Offline => "offline",
            Self::Unknown => "unknown",
        }
    }

    fn of(peer: &PeerInfo) -> Self {
        // A time of zero means that this leader has never heard from it.
        if peer.offline || peer.active > SILENCE || (!peer.current && peer.active.is_zero()) {
            Self::Offline
        } else if peer.lag.unwrap_or(0) > USUAL_LAG {
            Self::Behind
        } else {
            Self::Current
        }
    }
}

impl Store {
    pub fn leader(&self) -> Option<&Replica> {
        self.replicas.iter().find(|replica| replica.standing == Standing::Leader)
    }

    /// The replicas that could take over without losing time.
    pub fn healthy(&self) -> usize {
        self.replicas.iter().filter(|replica| matches!(replica.standing, Standing::Leader | Standing::Current)).count()
    }
}

/// The log and the archive. Takes a second at most.
pub async fn survey(bus: &Bus) -> [Store; 2] {
    let jetstream = LogStream::new(bus).context();
    let look = async |name: &str, stream| {
        let nothing = Store { name: name.to_owned(), bytes: 0, wanted: 0, replicas: Vec::new(), error: None };
        match tokio::time::timeout(PATIENCE, info(&jetstream, stream)).await {
            Ok(Ok(Some(info))) => {
                let (bytes, wanted) = (info.state.bytes, info.config.num_replicas);
                Store { bytes, wanted, replicas: replicas(bus, info), ..nothing }
            }
            Ok(Ok(None)) => nothing,
            Ok(Err(error)) => Store { error: Some(error.root_cause().to_string()), ..nothing },
            Err(_) => Store { error: Some("no answer came in time".to_owned()), ..nothing },
        }
    };
    tokio::join!(look("log", subjects::STREAM), look("archive", archive::STREAM)).into()
}

fn replicas(bus: &Bus, info: Info) -> Vec<Replica> {
    let (leader, peers) = match info.cluster {
        Some(cluster) => (cluster.leader.filter(|name| !name.is_empty()), cluster.replicas),
        None => (Some(bus.client().server_info().server_name), Vec::new()),
    };
    let is_led = leader.is_some();
    let followers = peers.into_iter().map(|peer| Replica {
        standing: if is_led || peer.offline { Standing::of(&peer) } else { Standing::Unknown },
        lag: peer.lag.unwrap_or(0),
        server: peer.name,
    });
    let leader = leader.map(|server| Replica { server, standing: Standing::Leader, lag: 0 });
    let mut all: Vec<_> = followers.chain(leader).collect();
    all.sort_by(|one, other| one.server.cmp(&other.server));
    all
}

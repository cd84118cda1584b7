use std::{sync::Arc, time::Duration};

use anyhow::Context;
use async_nats::{Client, ConnectOptions, Message, Request, RequestErrorKind, Subscriber};
use bytes::Bytes;
use drayman_credentials::{Credentials, Folder, Login};
use drayman_events::{
    NodeId,
    codec::DecodeError,
    subjects,
    version::{Dialect, Requirement},
    wire::{self, NodeError, NodeRequest},
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tracing::{debug, warn};

use crate::{Endpoint, endpoint::sign_in, inbox::Inbox, watcher::Watcher};

/// Older servers can lose a stream when they are killed.
pub const MIN_SERVER_VERSION: &str = "2.10.23";

/// A server is left after three of these in silence, which must be well within a node's TTL and grace.
const PING_INTERVAL: Duration = Duration::from_secs(1);

pub fn server_is_usable(version: &str) -> bool {
    Requirement::parse(&format!(">= {MIN_SERVER_VERSION}"), Dialect::Semver).is_ok_and(|needed| needed.allows(version))
}

/// A NATS connection that is retried for ever, from the first attempt on.
#[derive(Debug, Clone)]
pub struct Bus {
    client: Client,
    connected: watch::Receiver<bool>,
    endpoint: Arc<Endpoint>,
    inbox: Arc<Inbox>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unanswered {
    #[error("NATS cannot be reached")]
    Disconnected,
    #[error("nothing is listening")]
    Nobody,
    #[error("no answer came in time")]
    TimedOut,
    #[error("the message is larger than NATS allows")]
    TooLarge,
}

#[derive(Debug, thiserror::Error)]
pub enum AskError {
    #[error("the node's agent did not answer: {0}")]
    Unanswered(#[from] Unanswered),
    #[error("the node's agent gave an answer that cannot be read: {0}")]
    Unreadable(#[from] DecodeError),
    #[error(transparent)]
    Node(#[from] NodeError),
}

impl Bus {
    /// A node gets the inbox that services will answer to. Returns at once.
    pub async fn connect(endpoint: impl Into<Endpoint>, name: &str, node: Option<NodeId>) -> anyhow::Result<Self> {
        Self::connect_pinging(endpoint, name, node, PING_INTERVAL).await
    }

    /// The same, but the server is pinged only after that much silence. A large fleet's pings would keep NATS busy.
    pub async fn connect_pinging(
        endpoint: impl Into<Endpoint>,
        name: &str,
        node: Option<NodeId>,
        ping_interval: Duration,
    ) -> anyhow::Result<Self> {
        let endpoint = Arc::new(endpoint.into());
        let login = endpoint.credentials.as_ref().map(Credentials::login);
        Self::connect_as(login, &endpoint, name, node, ping_interval).await
    }

    /// A second connection to the same servers, on which none of Drayman's subjects exist.
    pub async fn connect_to_system_account(&self, folder: &Folder) -> anyhow::Result<Self> {
        Self::connect_as(Some(&folder.system), &self.endpoint, "system", None, PING_INTERVAL).await
    }

    async fn connect_as(
        login: Option<&Login>,
        endpoint: &Arc<Endpoint>,
        name: &str,
        node: Option<NodeId>,
        ping_interval: Duration,
    ) -> anyhow::Result<Self> {
        let servers = endpoint.servers()?;
        let (connections, connected) = watch::channel(false);
        let places: Vec<_> = servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect();
        let enrolled = node.filter(|_| matches!(endpoint.credentials, Some(Credentials::Node(_))));
        let watcher = Arc::new(Watcher::new(connections, places.join(", "), enrolled));
        let (pacer, listener) = (Arc::clone(&watcher), Arc::clone(&watcher));
        let mut options = ConnectOptions::new()
            .name(format!("drayman {name}"))
            .retry_on_initial_connect()
            .max_reconnects(None)
            .connection_timeout(Duration::from_secs(2))
            .ping_interval(ping_interval)
            .reconnect_delay_callback(move |attempts| pacer.delay(attempts))
            .event_callback(move |event| {
                listener.note(event);
                async {}
            });
        options = sign_in(options, login, &servers);
        options = crate::rotation::in_turn(options, node.is_some(), watcher);
        options = options.custom_inbox_prefix(node.map_or(subjects::CONTROL_INBOX.to_owned(), subjects::inbox_prefix));
        let client = options.connect(servers).await.context("cannot set up the NATS connection")?;
        Ok(Self { client, connected, endpoint: Arc::clone(endpoint), inbox: Arc::default() })
    }

    /// `None` on a node, and in a cluster without credentials.
    pub fn cluster_credentials(&self) -> Option<&Folder> {
        match self.endpoint.credentials.as_ref()? {
            Credentials::Cluster(folder) => Some(folder),
            Credentials::Node(_) => None,
        }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn is_connected(&self) -> bool {
        *self.connected.borrow()
    }

    /// Changes with every later loss and return of the connection.
    pub fn connection(&self) -> watch::Receiver<bool> {
        let mut connection = self.connected.clone();
        connection.mark_unchanged();
        connection
    }

    pub async fn wait_until_connected(&self) {
        _ = self.connection().wait_for(|connected| *connected).await;
    }

    pub async fn subscribe(&self, subject: String) -> anyhow::Result<Subscriber> {
        self.client.subscribe(subject.clone()).await.with_context(|| format!("cannot subscribe to {subject}"))
    }

    /// At most once. Dropped while NATS is away, so that a queue of stale messages does not follow its return.
    pub async fn publish(&self, subject: String, payload: impl Into<Bytes>) {
        if self.is_connected()
            && let Err(error) = self.client.publish(subject.clone(), payload.into()).await
        {
            warn!(%error, subject, "cannot publish");
        }
    }

    /// One attempt. It ends early if the connection is lost, since no answer can come then.
    pub async fn request(&self, subject: String, payload: Bytes, patience: Duration) -> Result<Bytes, Unanswered> {
        self.attempt(self.inbox.request(&self.client, subject, payload), patience).await
    }

    async fn attempt(
        &self,
        request: impl Future<Output = Result<Bytes, Unanswered>>,
        patience: Duration,
    ) -> Result<Bytes, Unanswered> {
        let mut connection = self.connection();
        let attempt = async {
            _ = connection.wait_for(|connected| *connected).await;
            tokio::select! {
                answer = request => answer,
                _ = connection.changed() => Err(Unanswered::Disconnected),
            }
        };
        tokio::time::timeout(patience, attempt).await.map_err(|_| self.silence())?
    }

    /// Why an answer that has not come has not.
    pub(crate) fn silence(&self) -> Unanswered {
        if self.is_connected() { Unanswered::TimedOut } else { Unanswered::Disconnected }
    }

    /// Where to answer `message`, if it names its sender's own inbox.
    pub fn reply_subject(message: &Message) -> Option<String> {
        let reply = message.reply.as_deref()?;
        if subjects::may_reply(&message.subject, reply) {
            return Some(reply.to_owned());
        }
        metrics::counter!("drayman_bus_foreign_replies_total").increment(1);
        debug!(subject = %message.subject, reply, "dropped a request that wants its answer in another's inbox");
        None
    }

    /// `T` is the answer that [`NodeRequest`] names for the request.
    pub async fn ask_node<T: DeserializeOwned>(
        &self,
        node: NodeId,
        request: &NodeRequest,
        patience: Duration,
    ) -> Result<T, AskError> {
        let inbox = format!("{}.{:x}", subjects::answer_prefix(node), crate::random_id::<u128>());
        let request = Request::new().payload(wire::encode(request).into()).inbox(inbox).timeout(None);
        let ask = async {
            let answer = self.client.send_request(subjects::ask(node), request).await;
            answer.map(|message| message.payload).map_err(|error| match error.kind() {
                RequestErrorKind::NoResponders => Unanswered::Nobody,
                RequestErrorKind::MaxPayloadExceeded => Unanswered::TooLarge,
                RequestErrorKind::TimedOut => Unanswered::TimedOut,
                RequestErrorKind::InvalidSubject | RequestErrorKind::Other => Unanswered::Disconnected,
            })
        };
        let answer = self.attempt(ask, patience).await?;
        Ok(wire::decode::<Result<T, NodeError>>(&answer)??)
    }
}

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use anyhow::Context;
use async_nats::{Client, ConnectOptions, Event, Message, Request, RequestErrorKind, ServerAddr, Subscriber};
use bytes::Bytes;
use drayman_events::{
    NodeId,
    codec::DecodeError,
    subjects,
    version::{Dialect, Requirement},
    wire::{self, NodeError, NodeRequest},
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tracing::{debug, info, warn};

/// Older servers can lose a stream when they are killed.
pub const MIN_SERVER_VERSION: &str = "2.10.23";

/// The heartbeater's fresh grace has to outlast this.
const MAX_RECONNECT_DELAY: Duration = Duration::from_millis(500);
/// A server is left after three of these in silence, which must be well within a node's TTL and grace.
const PING_INTERVAL: Duration = Duration::from_secs(1);

pub fn server_is_usable(version: &str) -> bool {
    Requirement::parse(&format!(">= {MIN_SERVER_VERSION}"), Dialect::Semver).is_ok_and(|needed| needed.allows(version))
}

/// `host` is a name or an IP address. No name is looked up, since the answer could change.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}

/// A NATS connection that is retried for ever, from the first attempt on.
#[derive(Debug, Clone)]
pub struct Bus {
    client: Client,
    connected: watch::Receiver<bool>,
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
    /// `urls` are separated by commas. A node gets the inbox that services will answer to. Returns at once.
    pub async fn connect(urls: &str, name: &str, node: Option<NodeId>) -> anyhow::Result<Self> {
        let servers: Result<Vec<ServerAddr>, _> = urls.split(',').map(|url| url.trim().parse()).collect();
        let servers = servers.context("the NATS address is not a URL such as nats://127.0.0.1:4222")?;
        let (connections, connected) = watch::channel(false);
        let places: Vec<_> = servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect();
        let watcher = Watcher { connections, places: places.join(", "), failures: AtomicU32::new(0) };
        let mut options = ConnectOptions::new()
            .name(format!("drayman {name}"))
            .retry_on_initial_connect()
            .max_reconnects(None)
            .connection_timeout(Duration::from_secs(2))
            .ping_interval(PING_INTERVAL)
            .reconnect_delay_callback(|attempts| {
                MAX_RECONNECT_DELAY.min(Duration::from_millis(10) * attempts.saturating_sub(1).min(100) as u32)
            })
            .event_callback(move |event| {
                watcher.note(event);
                async {}
            });
        // The client library leaves a URL's credentials unused.
        options = match servers.iter().find_map(|server| Some((server.username()?, server.password()))) {
            Some((user, Some(password))) => options.user_and_password(decoded(user), decoded(password)),
            Some((token, None)) => options.token(decoded(token)),
            None => options,
        };
        options = crate::rotation::in_turn(options, node.is_some());
        if let Some(node) = node {
            options = options.custom_inbox_prefix(subjects::inbox_prefix(node));
        }
        Ok(Self { client: options.connect(servers).await.context("cannot set up the NATS connection")?, connected })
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
        let mut connection = self.connection();
        let attempt = async {
            _ = connection.wait_for(|connected| *connected).await;
            let answer = self.client.send_request(subject, Request::new().payload(payload).timeout(None));
            tokio::select! {
                answer = answer => answer.map(|message| message.payload).map_err(|error| match error.kind() {
                    RequestErrorKind::NoResponders => Unanswered::Nobody,
                    RequestErrorKind::MaxPayloadExceeded => Unanswered::TooLarge,
                    RequestErrorKind::TimedOut => Unanswered::TimedOut,
                    RequestErrorKind::InvalidSubject | RequestErrorKind::Other => Unanswered::Disconnected,
                }),
                _ = connection.changed() => Err(Unanswered::Disconnected),
            }
        };
        let silence = |_| if self.is_connected() { Unanswered::TimedOut } else { Unanswered::Disconnected };
        tokio::time::timeout(patience, attempt).await.map_err(silence)?
    }

    /// Where to answer `message`, if it names its sender's own inbox.
    pub fn reply_subject(message: &Message) -> Option<String> {
        let reply = message.reply.as_deref()?;
        if subjects::may_reply(subjects::sending_node(&message.subject), reply) {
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
        let answer = self.request(subjects::ask(node), wire::encode(request).into(), patience).await?;
        Ok(wire::decode::<Result<T, NodeError>>(&answer)??)
    }
}

fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

struct Watcher {
    connections: watch::Sender<bool>,
    places: String,
    /// Attempts to connect since the last that worked.
    failures: AtomicU32,
}

impl Watcher {
    fn note(&self, event: Event) {
        match event {
            Event::Connected => {
                info!("connected to NATS");
                self.failures.store(0, Ordering::Relaxed);
                self.connections.send_replace(true);
            }
            Event::Disconnected => {
                warn!("lost the connection to NATS; retrying");
                self.connections.send_replace(false);
            }
            // After about two seconds, and then about once a minute.
            Event::ClientError(error) if self.failures.fetch_add(1, Ordering::Relaxed) % 120 == 20 => {
                warn!("cannot reach NATS at {}, and will keep trying: {error}", self.places);
            }
            Event::SlowConsumer(_) => metrics::counter!("drayman_bus_dropped_messages_total").increment(1),
            Event::ServerError(error) => warn!(%error, "NATS reports an error"),
            Event::ClientError(_) | Event::LameDuckMode | Event::Draining | Event::Closed => debug!(%event, "NATS"),
        }
    }
}

//! A NATS client that holds one of the cluster's credentials, and is not bound by Drayman's own manners.

use std::{net::SocketAddr, time::Duration};

use async_nats::{Client, ConnectError, ConnectErrorKind, ConnectOptions, Event, Message, Subscriber};
use drayman_harness::Sandbox;
use futures_util::StreamExt;
use tokio::{sync::mpsc, time::timeout};

const PATIENCE: Duration = Duration::from_secs(60);

pub fn run<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

pub struct Raw {
    pub client: Client,
    errors: mpsc::UnboundedReceiver<String>,
}

/// Checks the certificate against the address, as the `nats` CLI does.
pub fn with_tls(sandbox: &Sandbox) -> ConnectOptions {
    ConnectOptions::new().add_root_certificates(sandbox.path("keys/ca.pem")).connection_timeout(PATIENCE)
}

/// Panics if the attempt fails for any reason but the credential.
pub fn is_admitted(sandbox: &Sandbox, server: SocketAddr, file: &str) -> bool {
    match run(Raw::try_connect(sandbox, server, file, "_INBOX")) {
        Ok(_) => true,
        Err(error) if error.kind() == ConnectErrorKind::AuthorizationViolation => false,
        // A revocation that arrives during the handshake.
        Err(error) if error.to_string().contains("Revoked") => false,
        Err(error) => panic!("{error}"),
    }
}

pub async fn next(subscriber: &mut Subscriber) -> Message {
    timeout(PATIENCE, subscriber.next()).await.expect("a message").unwrap()
}

impl Raw {
    async fn try_connect(sandbox: &Sandbox, server: SocketAddr, file: &str, inbox: &str) -> Result<Self, ConnectError> {
        let (report, errors) = mpsc::unbounded_channel();
        let options = with_tls(sandbox).credentials(&sandbox.read(file)).unwrap().event_callback(move |event| {
            if let Event::ServerError(error) = event {
                _ = report.send(error.to_string());
            }
            async {}
        });
        let options = options.custom_inbox_prefix(inbox).request_timeout(Some(PATIENCE));
        Ok(Self { client: options.connect(server.to_string()).await?, errors })
    }

    pub async fn connect(sandbox: &Sandbox, file: &str, inbox: &str) -> Self {
        Self::try_connect(sandbox, sandbox.nats_address(), file, inbox).await.unwrap()
    }

    pub async fn subscribe(&self, subject: &str) -> Subscriber {
        self.client.subscribe(subject.to_owned()).await.unwrap()
    }

    pub async fn publish(&self, subject: &str, reply: &str, payload: &[u8]) {
        self.client.publish_with_reply(subject.to_owned(), reply.to_owned(), payload.to_vec().into()).await.unwrap();
    }

    pub async fn request(&self, subject: &str, payload: &[u8]) -> Vec<u8> {
        self.client.request(subject.to_owned(), payload.to_vec().into()).await.unwrap().payload.to_vec()
    }

    pub async fn await_violation(&mut self, action: &str, subject: &str) {
        let expected = format!("Permissions Violation for {action} to \"{subject}\"");
        while !timeout(PATIENCE, self.errors.recv()).await.expect(&expected).unwrap().contains(&expected) {}
    }
}

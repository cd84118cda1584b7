//! Turns a request's connection into a WebSocket.

use axum::{
    http::{
        HeaderName, StatusCode,
        header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE},
        request::Parts,
    },
    response::{IntoResponse, Response},
};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        handshake::derive_accept_key,
        protocol::{Role, WebSocketConfig},
    },
};

/// What it holds must fit into one message to a node.
const MAX_MESSAGE_BYTES: usize = 512 * 1024;

pub type Socket = WebSocketStream<TokioIo<Upgraded>>;

#[derive(Debug, Clone)]
pub struct Handshake {
    accept: String,
    upgrade: OnUpgrade,
}

impl Handshake {
    pub fn of(head: &Parts) -> Option<Self> {
        let says = |name: HeaderName, word: &str| {
            let values = head.headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
            values.flat_map(|value| value.split(',')).any(|given| given.trim().eq_ignore_ascii_case(word))
        };
        let upgrade = head.extensions.get::<OnUpgrade>()?.clone();
        let accept = derive_accept_key(head.headers.get(SEC_WEBSOCKET_KEY)?.as_bytes());
        (says(CONNECTION, "upgrade") && says(UPGRADE, "websocket") && says(SEC_WEBSOCKET_VERSION, "13"))
            .then_some(Self { accept, upgrade })
    }

    /// The socket comes once the response has been sent, unless the client has gone by then.
    pub fn accept(self) -> (Response, impl Future<Output = Option<Socket>> + Send) {
        let Self { accept, upgrade } = self;
        let headers = [(CONNECTION, "upgrade"), (UPGRADE, "websocket"), (SEC_WEBSOCKET_ACCEPT, accept.as_str())];
        let socket = async {
            let config = WebSocketConfig::default()
                .max_message_size(Some(MAX_MESSAGE_BYTES))
                .max_frame_size(Some(MAX_MESSAGE_BYTES))
                .max_write_buffer_size(4 * MAX_MESSAGE_BYTES);
            let stream = TokioIo::new(upgrade.await.ok()?);
            Some(WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await)
        };
        ((StatusCode::SWITCHING_PROTOCOLS, headers).into_response(), socket)
    }
}

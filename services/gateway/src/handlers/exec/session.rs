//! Carries a program's input and output between a WebSocket and its node.

use std::time::Duration;

use drayman_bus::{AskError, Bus};
use drayman_events::{
    AllocId, NodeId, SessionId, Span, TaskName,
    intervention::{ExecOutput, ExecStep, SESSION_SILENCE},
    job::Program,
    wire::NodeRequest,
};
use drayman_state::Alloc;
use futures_util::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};
use tokio_tungstenite::tungstenite::{
    Message,
    protocol::{CloseFrame, frame::coding::CloseCode},
};

use super::frames::{self, Incoming, Size};
use crate::{
    handlers::interventions::NODE_PATIENCE,
    http::{Failure, websocket::Socket},
};

/// How long the agent holds a question when there is no output, and so the time between pings.
const LONG_POLL: Span = Span::from_secs(3);
const ANSWER_PATIENCE: Duration = Duration::from_secs(6);
const RETRY_DELAY: Duration = Duration::from_millis(200);
const PARTING_PATIENCE: Duration = Duration::from_secs(5);
/// The protocol has room for no more.
const MAX_REASON_BYTES: usize = 123;

pub struct Session {
    bus: Bus,
    node: NodeId,
    alloc: AllocId,
    id: SessionId,
}

impl Session {
    pub async fn start(bus: Bus, alloc: &Alloc, task: TaskName, program: Program, tty: bool) -> Result<Self, Failure> {
        let session = Self { bus, node: alloc.node, alloc: alloc.id, id: drayman_bus::random_id() };
        let start = session.request(ExecStep::Start { task, program, tty });
        session.bus.ask_node::<()>(session.node, &start, NODE_PATIENCE).await?;
        Ok(session)
    }

    /// Ends with the program, with the client, or when `lapse` says that the caller may have it no longer.
    pub async fn relay(self, socket: Socket, lapse: impl Future<Output = Failure>) {
        let (mut sink, mut messages) = socket.split();
        let outcome = tokio::select! {
            biased;
            failure = lapse => Err(failure.message),
            outcome = self.send_output(&mut sink) => outcome,
            outcome = self.take_input(&mut messages) => outcome,
            outcome = self.keep_alive() => outcome,
        };
        let (code, reason) = match &outcome {
            Ok(()) => (CloseCode::Normal, ""),
            Err(reason) => (CloseCode::Error, &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)]),
        };
        // To close with input unread would be a reset, which can overtake the last output.
        let part = async {
            _ = sink.send(Message::Close(Some(CloseFrame { code, reason: reason.into() }))).await;
            while let Some(Ok(_)) = messages.next().await {}
        };
        _ = tokio::join!(self.close(), timeout(PARTING_PATIENCE, part));
    }

    /// If this is lost, the node gives up on the session by itself.
    pub async fn close(&self) {
        _ = self.bus.ask_node::<()>(self.node, &self.request(ExecStep::Close), ANSWER_PATIENCE).await;
    }

    async fn send_output(&self, sink: &mut SplitSink<Socket, Message>) -> Result<(), String> {
        for number in 0.. {
            let ExecOutput { pieces, exit } = self.ask(ExecStep::Output { number, wait: LONG_POLL }).await?;
            let output = pieces.iter().map(|(stream, data)| frames::output(*stream, data));
            let ending = exit.as_ref().map(frames::ending).transpose()?.into_iter().flatten();
            let mut messages: Vec<_> = output.chain(ending).map(|frame| Message::text(frame.to_string())).collect();
            if messages.is_empty() {
                messages.push(Message::Ping(Default::default()));
            }
            for message in messages {
                sink.send(message).await.map_err(|error| error.to_string())?;
            }
            if exit.is_some() {
                break;
            }
        }
        Ok(())
    }

    async fn take_input(&self, messages: &mut SplitStream<Socket>) -> Result<(), String> {
        let mut number = 0;
        while let Some(message) = messages.next().await {
            let Incoming { inputs, size } = match message.map_err(|error| error.to_string())? {
                Message::Text(text) => frames::read(text.as_bytes())?,
                Message::Binary(bytes) => frames::read(&bytes)?,
                Message::Close(_) => break,
                Message::Ping(_) | Message::Pong(_) | Message::Frame(_) => continue,
            };
            if let Some(Size { height, width }) = size {
                self.ask::<()>(ExecStep::Resize { rows: height, columns: width }).await?;
            }
            for input in inputs {
                while !self.ask::<bool>(ExecStep::Input { number, input: input.clone() }).await? {}
                number += 1;
            }
        }
        Ok(())
    }

    /// While the client is slow to read, nothing else is said to the node.
    async fn keep_alive(&self) -> Result<(), String> {
        loop {
            sleep(Duration::from(SESSION_SILENCE) / 3).await;
            self.ask::<()>(ExecStep::KeepAlive).await?;
        }
    }

    /// Rides out a break for as long as the node does.
    async fn ask<T: DeserializeOwned>(&self, step: ExecStep) -> Result<T, String> {
        let (request, deadline) = (self.request(step), Instant::now() + Duration::from(SESSION_SILENCE));
        loop {
            match self.bus.ask_node(self.node, &request, ANSWER_PATIENCE).await {
                Err(AskError::Unanswered(_)) if Instant::now() < deadline => {}
                answer => return answer.map_err(|error| error.to_string()),
            }
            sleep(RETRY_DELAY).await;
        }
    }

    fn request(&self, step: ExecStep) -> NodeRequest {
        NodeRequest::Exec { alloc: self.alloc, session: self.id, step }
    }
}

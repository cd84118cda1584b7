//! One caller with one request open, over HTTP or NATS. Its requests cost it far less to make than the cluster to record.

use std::{io, net::SocketAddr, time::Duration};

use drayman_events::{
    Actor, Command, MetaChange, NodeId, Sender, codec, subjects,
    wire::{self, Reply},
};
use serde_json::{Map, Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

/// The key that each command sets to its serial number.
pub const KEY: &str = "flood";
const BLANK: &str = "############";
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Http,
    /// Requests on `drayman.inject`.
    Injection,
    /// Straight to the recorder, as from hundreds of gateways.
    Recorder,
}

impl Way {
    pub const ALL: [Self; 3] = [Self::Http, Self::Injection, Self::Recorder];

    /// In one request.
    pub const fn commands(self) -> u64 {
        match self {
            Self::Http | Self::Injection => 1,
            Self::Recorder => 8,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Recorded,
    PushedBack,
    /// It was let in, and given up after 20 s. That takes a very slow machine.
    Unknown,
    Wrong(String),
}

/// What all the callers of one way share.
pub struct Route {
    pub way: Way,
    gateway: SocketAddr,
    nats: async_nats::Client,
    /// One command, before and after its serial number.
    form: (Vec<u8>, Vec<u8>),
}

impl Route {
    /// A command restates `labels` other keys, as a tool that syncs them does. Those are checked, but not recorded.
    pub fn new(way: Way, gateway: SocketAddr, nats: async_nats::Client, node: NodeId, labels: usize) -> Self {
        let keys = (0..labels).map(|label| (format!("k{label}"), "v")).chain([(KEY.to_owned(), BLANK)]);
        let whole = match way {
            Way::Http => {
                let body = json!({"Meta": keys.map(|(key, value)| (key, value.into())).collect::<Map<_, _>>()});
                let (line, body) = (format!("POST /v1/client/metadata?node_id={node} HTTP/1.1"), body.to_string());
                format!("{line}\r\nhost: {gateway}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).into_bytes()
            }
            Way::Injection => {
                json!({"type": "NodeMetaSet", "node": node, "key": KEY, "value": BLANK}).to_string().into()
            }
            Way::Recorder => {
                let changes = keys.map(|(key, value)| (key, MetaChange::Set(value.to_owned()))).collect();
                codec::encode(&(Actor::anonymous(), Command::ApplyMeta { node, changes }))
            }
        };
        let blank = whole.windows(BLANK.len()).position(|part| part == BLANK.as_bytes()).unwrap();
        Self { way, gateway, nats, form: (whole[..blank].to_vec(), whole[blank + BLANK.len()..].to_vec()) }
    }

    fn command(&self, serial: u64) -> Vec<u8> {
        [&self.form.0, format!("{serial:0digits$}", digits = BLANK.len()).as_bytes(), &self.form.1].concat()
    }

    async fn request(&self, subject: &'static str, payload: Vec<u8>) -> io::Result<Vec<u8>> {
        let request = async_nats::Request::new().payload(payload.into()).timeout(None);
        Ok(self.nats.send_request(subject, request).await.map_err(io::Error::other)?.payload.into())
    }
}

pub struct Caller {
    connection: Option<BufReader<TcpStream>>,
    session: Sender,
    next_number: u64,
}

impl Caller {
    pub fn new() -> Self {
        Self { connection: None, session: Sender::Session(drayman_bus::random_id()), next_number: 1 }
    }

    /// Sends the commands from `serial` on, once.
    pub async fn call(&mut self, route: &Route, serial: u64) -> Outcome {
        let call = async {
            match route.way {
                Way::Http => self.post(route, serial).await,
                Way::Injection => inject(route, serial).await,
                Way::Recorder => self.submit(route, serial).await,
            }
        };
        let outcome = tokio::time::timeout(PATIENCE, call).await.unwrap_or_else(|late| Err(late.into()));
        outcome.unwrap_or_else(|error| Outcome::Wrong(error.to_string()))
    }

    async fn post(&mut self, route: &Route, serial: u64) -> io::Result<Outcome> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => BufReader::new(TcpStream::connect(route.gateway).await?),
        };
        connection.write_all(&route.command(serial)).await?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if connection.read_line(&mut head).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let header = |name: &str| head.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<usize>().ok());
        let mut body = vec![0; header("content-length:").unwrap_or(0)];
        connection.read_exact(&mut body).await?;
        self.connection = Some(connection);
        Ok(match head.split(' ').nth(1) {
            Some("200") => Outcome::Recorded,
            Some("429") if header("retry-after:").is_some() => Outcome::PushedBack,
            Some("503") if String::from_utf8_lossy(&body).contains("outcome is unknown") => Outcome::Unknown,
            _ => Outcome::Wrong(head + &String::from_utf8_lossy(&body)),
        })
    }

    async fn submit(&mut self, route: &Route, serial: u64) -> io::Result<Outcome> {
        let count = route.way.commands();
        let mut request = wire::encode(&(self.session, self.next_number, count));
        (serial..serial + count).for_each(|serial| request.extend_from_slice(&route.command(serial)));
        self.next_number += count;
        Ok(match wire::decode(&route.request(subjects::COMMANDS, request).await?) {
            Ok(Reply::Answers(answers)) if answers.iter().all(|answer| answer.refused.is_none()) => Outcome::Recorded,
            Ok(Reply::Busy) => Outcome::PushedBack,
            other => Outcome::Wrong(format!("{other:?}")),
        })
    }
}

async fn inject(route: &Route, serial: u64) -> io::Result<Outcome> {
    let reply: Value = serde_json::from_slice(&route.request(subjects::INJECT, route.command(serial)).await?)?;
    Ok(match reply {
        _ if reply["index"].is_u64() => Outcome::Recorded,
        _ if reply["busy"] == true => Outcome::PushedBack,
        _ => Outcome::Wrong(reply.to_string()),
    })
}

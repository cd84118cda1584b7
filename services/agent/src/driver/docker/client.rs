//! The way to the engine, and what can go wrong on it.

use std::{
    error::Error as _,
    fmt, io,
    path::{Path, PathBuf},
    sync::OnceLock,
    time::Duration,
};

use bollard::{API_DEFAULT_VERSION, errors::Error};
use hyper::{
    Request,
    header::{CONTENT_TYPE, HOST},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::UnixStream;

use crate::core::StartError;

const USUAL_SOCKET: &str = "/var/run/docker.sock";
/// For an answer to begin.
const TIMEOUT_SECONDS: u64 = 120;
const MOST_ANSWER_BYTES: usize = 64 * 1024;
/// Between tries at an engine that does not answer.
pub const RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct Client {
    socket: Result<PathBuf, String>,
    api: OnceLock<bollard::Docker>,
}

impl Client {
    pub fn new(endpoint: Option<PathBuf>, docker_host: Option<String>) -> Self {
        let socket = match (endpoint, docker_host.filter(|host| !host.is_empty())) {
            (Some(endpoint), _) => Ok(endpoint),
            (None, None) => Ok(USUAL_SOCKET.into()),
            (None, Some(host)) => host.strip_prefix("unix://").map(PathBuf::from).ok_or_else(|| {
                format!("DOCKER_HOST is {host:?}, but the engine must be on this machine, at a unix:// address")
            }),
        };
        Self { socket, api: OnceLock::new() }
    }

    /// Fails if there is no engine to ask.
    pub fn socket(&self) -> Result<&Path, Failure> {
        let socket = self.socket.as_ref().map_err(|why| Failure::Missing(why.clone()))?;
        match socket.try_exists() {
            Ok(true) => Ok(socket),
            Ok(false) => Err(Failure::Missing(format!("there is no Docker engine at {}", socket.display()))),
            Err(error) => Err(Failure::Silent(format!("{}: {error}", socket.display()))),
        }
    }

    /// Each request has a connection of its own, so this serves any runtime and outlasts a restart of the engine.
    pub fn api(&self) -> Result<&bollard::Docker, Failure> {
        if let Some(api) = self.api.get() {
            return Ok(api);
        }
        let socket = self.socket()?.to_string_lossy();
        // bollard leaves the version out of its requests, so each engine answers in its own and none is negotiated.
        let api = bollard::Docker::connect_with_unix(&socket, TIMEOUT_SECONDS, API_DEFAULT_VERSION)?;
        Ok(self.api.get_or_init(|| api))
    }

    /// For a request that bollard cannot express.
    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T, Failure> {
        let socket = self.socket()?;
        let asked = async {
            let head = Request::post(path).header(HOST, "docker").header(CONTENT_TYPE, "application/json");
            let (request, stream) = (head.body(body.to_string())?, UnixStream::connect(socket).await?);
            anyhow::Ok(crate::http1::exchange(stream, request, |_| MOST_ANSWER_BYTES).await?)
        };
        let answer = tokio::time::timeout(Duration::from_secs(TIMEOUT_SECONDS), asked).await;
        let answer = answer.map_err(|_| Error::RequestTimeoutError)?;
        let (status, bytes) = answer.map_err(|error| Failure::Silent(format!("{error:#}")))?;
        if !status.is_success() {
            let said = serde_json::from_slice::<Value>(&bytes).unwrap_or_default();
            let message = said["message"].as_str().map_or_else(|| status.to_string(), str::to_owned);
            return Err(Error::DockerResponseServerError { status_code: status.as_u16(), message }.into());
        }
        serde_json::from_slice(&bytes).map_err(|error| Failure::Silent(format!("its answer cannot be read: {error}")))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Failure {
    Missing(String),
    /// No whole answer came, so the request may or may not have taken effect.
    Silent(String),
    Refused(Refusal, String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    Invalid,
    NotFound,
    /// Such as removing what is in use, or signalling what has ended.
    Conflict,
    Other,
}

impl Failure {
    pub fn is(&self, refusal: Refusal) -> bool {
        matches!(self, Self::Refused(kind, _) if *kind == refusal)
    }

    pub fn stops_start(&self, what: &str) -> StartError {
        StartError { message: format!("{what}: {self}"), transient: !self.is(Refusal::Invalid) }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::DockerResponseServerError { status_code, message } => {
                let refusal = match status_code {
                    400 => Refusal::Invalid,
                    404 => Refusal::NotFound,
                    409 => Refusal::Conflict,
                    _ => Refusal::Other,
                };
                Self::Refused(refusal, message)
            }
            Error::DockerStreamError { error } => Self::Refused(Refusal::Other, error),
            error => {
                let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
                Self::Silent(cause.map_or_else(|| error.to_string(), ToString::to_string))
            }
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(why) | Self::Refused(_, why) => out.write_str(why.trim()),
            Self::Silent(why) => write!(out, "the Docker engine does not answer: {why}"),
        }
    }
}

impl From<Failure> for String {
    fn from(failure: Failure) -> Self {
        failure.to_string()
    }
}

/// `None` if the engine says that there is no such thing.
pub fn found<T>(answer: Result<T, Error>) -> Result<Option<T>, Failure> {
    match answer.map_err(Failure::from) {
        Err(failure) if failure.is(Refusal::NotFound) => Ok(None),
        answer => answer.map(Some),
    }
}

pub async fn within<T>(limit: Duration, ask: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let late = |_| Failure::Silent(format!("nothing came in {}s", limit.as_secs()));
    tokio::time::timeout(limit, ask).await.map_err(late)?
}

/// For a thread that may block. It has a runtime of its own, so that it can finish while the agent's is shutting down.
pub fn ask_blocking<T>(limit: Duration, ask: impl Future<Output = Result<T, Failure>>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(within(limit, ask)).map_err(|failure| io::Error::other(failure.to_string()))
}

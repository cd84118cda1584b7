//! Requests to the lab's hosts, from a thread that has joined its network.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use ureq::http::Request;

use crate::host::Host;

pub const API_PORT: u16 = 4646;
pub const HEALTH_PORT: u16 = 4700;
pub const MONITOR_PORT: u16 = 8222;

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    /// `X-Nomad-Index`.
    pub index: Option<u64>,
    pub body: Vec<u8>,
}

#[derive(Debug, Clone, Copy)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
    pub patience: Duration,
}

impl Endpoint {
    /// Each request has a connection of its own, so that a failure to connect proves that nothing was sent.
    pub fn send(self, method: &str, path: &str, body: &str) -> Result<Answer, ureq::Error> {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let config = config.timeout_connect(Some(Duration::from_secs(1))).timeout_global(Some(self.patience));
        let uri = format!("http://{}:{}{path}", self.host.address(), self.port);
        let (agent, request) = (ureq::Agent::from(config.build()), Request::builder().method(method).uri(uri));
        let answer = if body.is_empty() { agent.run(request.body(())?) } else { agent.run(request.body(body)?) };
        let (head, mut body) = answer?.into_parts();
        let index = head.headers.get("x-nomad-index").and_then(|index| index.to_str().ok()?.parse().ok());
        Ok(Answer { status: head.status.as_u16(), index, body: body.with_config().limit(1 << 30).read_to_vec()? })
    }

    /// The body of a 200.
    pub fn fetch(self, method: &str, path: &str) -> Result<Vec<u8>> {
        let answer = self.send(method, path, "").with_context(|| format!("{} does not answer {path}", self.host))?;
        let Answer { status, body, .. } = answer;
        ensure!(status == 200, "{} answers {path} with {status}: {}", self.host, String::from_utf8_lossy(&body).trim());
        Ok(body)
    }

    pub fn json(self, path: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&self.fetch("GET", path)?)?)
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

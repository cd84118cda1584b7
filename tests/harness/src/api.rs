use std::{net::SocketAddr, time::Duration};

use serde_json::Value;
use ureq::http::{HeaderMap, Request};

/// A plain HTTP client for one address.
#[derive(Debug, Clone)]
pub struct Api {
    address: SocketAddr,
    agent: ureq::Agent,
    token: Option<String>,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Api {
    pub fn new(address: SocketAddr) -> Self {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        // With a limit on the whole request, ureq would start a thread for each, to look up the address.
        let limit = Some(Duration::from_secs(60));
        let config = config.timeout_connect(limit).timeout_send_request(limit).timeout_send_body(limit);
        let config = config.timeout_recv_response(limit).timeout_recv_body(limit);
        Self { address, agent: config.max_idle_connections_per_host(8).build().into(), token: None }
    }

    /// The same client, sending this secret with every request.
    pub fn with_token(&self, secret: &str) -> Self {
        Self { token: Some(secret.to_owned()), ..self.clone() }
    }

    /// `None` if no answer came.
    pub fn try_send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Option<Response> {
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let request = self.token.iter().fold(request, |request, secret| request.header("X-Nomad-Token", secret));
        let answer = if body.is_empty() {
            self.agent.run(request.body(()).unwrap())
        } else {
            self.agent.run(request.body(body).unwrap())
        };
        let (head, mut body) = answer.ok()?.into_parts();
        let body = body.with_config().limit(1 << 30).lossy_utf8(true).read_to_string().ok()?;
        Some(Response { status: head.status.as_u16(), headers: head.headers, body })
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: &str) -> Response {
        self.try_send(method, path, &[], body).unwrap_or_else(|| panic!("no answer to {method} {path}"))
    }

    /// `None` unless the answer is a 200.
    pub fn try_get(&self, path: &str) -> Option<Value> {
        self.try_send("GET", path, &[], "").filter(|response| response.status == 200).map(Response::json)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.send("GET", path, "").json()
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path)).unwrap()
    }
}

impl Response {
    #[track_caller]
    pub fn json(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    /// `X-Nomad-Index`.
    #[track_caller]
    pub fn index(&self) -> u64 {
        self.headers["x-nomad-index"].to_str().unwrap().parse().unwrap()
    }
}

//! Blocking HTTP to the gateway.

mod outage;
mod tls;
mod websocket;

use std::{
    env,
    fmt::Display,
    fs::File,
    io::{BufReader, Read},
    net::IpAddr,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use drayman_https::Encrypt;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::{HeaderValue, Method, Request, Response, Uri, request::Builder};

use self::tls::TlsFlags;
pub use self::{outage::Outage, websocket::Socket};
use super::{model, text::escaped};

const DEFAULT_ADDRESS: &str = "http://127.0.0.1:4646";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a blocking query, and than the pause between a stream's keep-alives.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
const BLOCKING_WAIT: &str = "30s";
pub const RECONNECT_PAUSE: Duration = Duration::from_millis(200);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The gateway [default: $DRAYMAN_ADDR, $NOMAD_ADDR or http://127.0.0.1:4646]
    #[arg(long, value_name = "URL")]
    address: Option<String>,
    /// The access token [default: $DRAYMAN_TOKEN or $NOMAD_TOKEN]
    #[arg(long)]
    token: Option<String>,
    /// The jobs' namespace [default: $DRAYMAN_NAMESPACE, $NOMAD_NAMESPACE or default]
    #[arg(long)]
    namespace: Option<String>,
    /// Fail unless the cluster is this region [default: $DRAYMAN_REGION or $NOMAD_REGION]
    #[arg(long)]
    region: Option<String>,
    #[command(flatten)]
    tls: TlsFlags,
}

#[derive(Clone)]
pub struct Api {
    agent: ureq::Agent,
    encrypt: Encrypt,
    address: String,
    token: Option<HeaderValue>,
    namespace: Option<String>,
    region: Option<String>,
}

/// A path with its query, escaped.
#[derive(Debug, Clone)]
pub struct Route(String);

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error(
        "cannot reach the gateway at {address}: {cause}\n\
         hint: `drayman dev` starts a cluster on this machine; --address or DRAYMAN_ADDR names another"
    )]
    Unreachable { address: String, cause: String },
    #[error("TLS with {address} failed: {cause}\nhint: {hint}")]
    Tls { address: String, cause: String, hint: &'static str },
    #[error("the answer from {address} broke off: {cause}")]
    BrokeOff { address: String, cause: String },
    #[error("{message} (HTTP {status})")]
    Refused { status: u16, message: String },
}

pub struct Answer {
    pub body: BufReader<ureq::BodyReader<'static>>,
    /// `X-Nomad-Index`.
    pub index: u64,
}

fn setting(flag: Option<String>, name: &str) -> Option<String> {
    let variables = ["DRAYMAN", "NOMAD"].into_iter().filter_map(|tool| env::var(format!("{tool}_{name}")).ok());
    flag.into_iter().chain(variables).find(|value| !value.is_empty())
}

impl Connection {
    /// For a command that needs no gateway, and so must not mind a bad address.
    pub fn into_namespace(self) -> Option<String> {
        setting(self.namespace, "NAMESPACE")
    }

    pub fn open(self) -> Result<Api> {
        let (address, is_loopback) =
            check_address(setting(self.address, "ADDR").as_deref().unwrap_or(DEFAULT_ADDRESS))?;
        let token = setting(self.token, "TOKEN").map(|token| HeaderValue::from_str(token.trim())).transpose();
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            // A redirect would take the token somewhere else.
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(SILENCE_TIMEOUT))
            .timeout_per_write(Some(SILENCE_TIMEOUT));
        let encrypt = self.tls.for_address(&address)?;
        Ok(Api {
            agent: encrypt.clone().agent(if is_loopback { config.proxy(None) } else { config }.build()),
            encrypt,
            address,
            token: token.context("the token holds a character that no token has")?,
            namespace: setting(self.namespace, "NAMESPACE"),
            region: setting(self.region, "REGION"),
        })
    }
}

/// The address in full, and whether it is this machine's.
fn check_address(given: &str) -> Result<(String, bool)> {
    let (scheme, rest) = given.split_once("://").unwrap_or(("http", given));
    let address = format!("{}://{rest}", scheme.to_lowercase());
    let uri = address.parse::<Uri>().ok().filter(|uri| uri.query().is_none());
    match uri.as_ref().map(|uri| (uri.scheme_str(), uri.host())) {
        Some((Some("http" | "https"), Some(host))) if !host.is_empty() => {
            let ip = host.trim_matches(['[', ']']).parse::<IpAddr>().map(|ip| ip.to_canonical());
            let is_loopback =
                host.eq_ignore_ascii_case("localhost") || ip.is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified());
            Ok((address.trim_end_matches('/').to_owned(), is_loopback))
        }
        _ => bail!("{given:?} is not a gateway's address, such as {DEFAULT_ADDRESS}"),
    }
}

impl Route {
    /// The segments after `/v1`.
    pub fn to(segments: &[&str]) -> Self {
        Self(segments.iter().fold("/v1".into(), |path, next| format!("{path}/{}", utf8_percent_encode(next, RESERVED))))
    }

    pub fn as_typed(path: String) -> Self {
        Self(path)
    }

    pub fn with(self, name: &str, value: impl Display) -> Self {
        let separator = if self.0.contains('?') { '&' } else { '?' };
        Self(format!("{}{separator}{name}={}", self.0, utf8_percent_encode(&value.to_string(), RESERVED)))
    }

    pub fn with_some(self, name: &str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |route, value| route.with(name, value))
    }

    /// Held by the gateway until its result is newer than `index`.
    pub fn after(self, index: u64) -> Self {
        self.with("index", index).with("wait", BLOCKING_WAIT)
    }
}

impl Api {
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self }
    }

    pub fn in_region(self, region: Option<&str>) -> Self {
        Self { region: region.map(str::to_owned).or(self.region), ..self }
    }

    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    pub fn open(&self, route: Route) -> Result<Answer> {
        self.request(Method::GET, route, None)
    }

    /// The answer exactly as the API gave it.
    pub fn json(&self, route: Route) -> Result<Value> {
        self.read(self.open(route)?)
    }

    pub fn get<T: DeserializeOwned>(&self, route: Route) -> Result<T> {
        model::read(self.json(route)?)
    }

    /// `None` if there is no such thing.
    pub fn find<T: DeserializeOwned>(&self, route: Route) -> Result<Option<T>> {
        match self.get(route) {
            Err(error) if matches!(error.downcast_ref(), Some(ApiError::Refused { status: 404, .. })) => Ok(None),
            other => other.map(Some),
        }
    }

    pub fn write<T: DeserializeOwned>(&self, method: Method, route: Route, body: Option<&Value>) -> Result<T> {
        model::read(self.write_json(method, route, body)?)
    }

    pub fn write_json(&self, method: Method, route: Route, body: Option<&Value>) -> Result<Value> {
        self.read(self.request(method, route, body)?)
    }

    /// A write whose success is all there is to know.
    pub fn send(&self, method: Method, route: Route, body: Option<&Value>) -> Result<()> {
        self.request(method, route, body).map(drop)
    }

    /// A write that is answered only when it has been carried out, however long that takes.
    pub fn write_and_wait(&self, route: Route, body: &Value) -> Result<Value> {
        let request =
            self.head(Method::PUT, route).header("Content-Type", "application/json").body(body.to_string())?;
        let request = self.agent.configure_request(request).timeout_per_read(None).build();
        self.read(self.answer(self.agent.run(request))?)
    }

    pub fn broke_off(&self, cause: impl Display) -> anyhow::Error {
        ApiError::BrokeOff { address: self.address.clone(), cause: escaped(cause) }.into()
    }

    pub fn read(&self, mut answer: Answer) -> Result<Value> {
        let mut body = Vec::new();
        answer.body.read_to_end(&mut body).map_err(|cause| self.broke_off(cause))?;
        serde_json::from_slice(&body)
            .with_context(|| format!("{} did not answer in JSON; is it a gateway?", self.address))
    }

    /// A write without a body, whose answer is read as it comes.
    pub fn begin(&self, method: Method, route: Route) -> Result<Answer> {
        self.request(method, route, None)
    }

    pub fn upload(&self, method: Method, route: Route, file: File) -> Result<Answer> {
        let request = self.head(method, route).header("Content-Type", "application/octet-stream");
        self.answer(self.agent.run(request.body(file)?))
    }

    fn head(&self, method: Method, route: Route) -> Builder {
        let Route(path) = route.with_some("namespace", self.namespace()).with_some("region", self.region.as_ref());
        let request = Request::builder().method(method).uri(format!("{}{path}", self.address));
        self.token.iter().fold(request, |request, token| request.header("X-Nomad-Token", token))
    }

    pub fn request(&self, method: Method, route: Route, body: Option<&Value>) -> Result<Answer> {
        let request = self.head(method, route);
        self.answer(match body {
            Some(body) => self.agent.run(request.header("Content-Type", "application/json").body(body.to_string())?),
            None => self.agent.run(request.body(())?),
        })
    }

    fn unreached(&self, error: ureq::Error) -> ApiError {
        let address = self.address.clone();
        let ureq::Error::Io(error) = error else { return ApiError::Unreachable { address, cause: escaped(error) } };
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(cause) => ApiError::Tls { address, hint: tls::hint(cause), cause: escaped(cause) },
            None => ApiError::Unreachable { address, cause: escaped(error) },
        }
    }

    fn refused(&self, status: u16, body: &[u8]) -> ApiError {
        let lines: Vec<_> = String::from_utf8_lossy(body).trim().lines().map(escaped).collect();
        let message = if lines.is_empty() { format!("{} refused", self.address) } else { lines.join("\n") };
        ApiError::Refused { status, message }
    }

    fn answer(&self, response: Result<Response<ureq::Body>, ureq::Error>) -> Result<Answer> {
        let response = response.map_err(|error| self.unreached(error))?;
        let (head, body) = response.into_parts();
        if !head.status.is_success() {
            let mut text = Vec::new();
            // The status is the answer, even if its explanation is cut short.
            _ = body.into_reader().take(64 * 1024).read_to_end(&mut text);
            bail!(self.refused(head.status.as_u16(), &text));
        }
        let index = head.headers.get("X-Nomad-Index").and_then(|index| index.to_str().ok()?.parse().ok());
        Ok(Answer { body: BufReader::new(body.into_reader()), index: index.unwrap_or(0) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_completed_and_loopback_is_recognised() {
        assert_eq!(check_address("localhost:4646/").unwrap(), ("http://localhost:4646".into(), true));
        assert_eq!(check_address("HTTPS://[::1]:1").unwrap(), ("https://[::1]:1".into(), true));
        assert_eq!(check_address("http://a.example/api/").unwrap(), ("http://a.example/api".into(), false));
        for bad in ["ftp://a.example", "unix:///socket", "http://", "two words", "http://a.example/?x=1"] {
            assert!(check_address(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn users_text_stays_within_its_part_of_a_route() {
        let route = Route::to(&["job", "a/b?c#é"]).with("prefix", "x&y=z +").with_some("none", None::<u8>);
        assert_eq!(route.0, "/v1/job/a%2Fb%3Fc%23%C3%A9?prefix=x%26y%3Dz%20%2B");
    }
}

//! The requests of one download.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    sync::Arc,
    time::{Duration, Instant},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use drayman_events::download::decode;
use drayman_https::Encrypt;
use ureq::{Agent, Body, BodyReader, Error, http::Response};

use super::Timeout;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: u32 = 10;

pub type Headers = BTreeMap<String, String>;

/// An `http://` or `https://` address, with its credentials set apart.
pub struct Address {
    /// The scheme and the host.
    pub origin: String,
    pub rest: String,
    /// A user and a password.
    pub login: Option<(String, String)>,
}

impl Address {
    pub fn parse(address: &str) -> Option<Self> {
        let (scheme, rest) = address.split_once("://").map(|(scheme, rest)| (scheme.to_ascii_lowercase(), rest))?;
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (login, host) = authority.rsplit_once('@').map_or((None, authority), |(login, host)| (Some(login), host));
        let login = login.map(|login| login.split_once(':').unwrap_or((login, "")));
        let escape = |byte: u8| match byte {
            b'!'..=b'~' if !b"\"<>`".contains(&byte) => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        matches!(&*scheme, "http" | "https").then(|| Self {
            origin: format!("{scheme}://{host}"),
            rest: rest.bytes().take_while(|byte| *byte != b'#').map(escape).collect(),
            login: login.map(|(user, password)| (decode(user), decode(password))),
        })
    }

    pub fn authorization(&self) -> Option<String> {
        let (user, password) = self.login.as_ref()?;
        Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
    }
}

pub struct Client {
    agent: Agent,
    timeout: Timeout,
    began: Instant,
}

/// An answer's body, whose errors are explained.
pub struct Content(BodyReader<'static>, Timeout);

impl Client {
    pub fn new(insecure: bool, timeout: Timeout) -> io::Result<Self> {
        let authorities = (!insecure).then(drayman_https::system_authorities);
        let tls = drayman_https::trusting(authorities).map_err(io::Error::other)?.with_no_client_auth();
        let config = Agent::config_builder().timeout_connect(Some(CONNECT_TIMEOUT)).http_status_as_error(false);
        let agent = Encrypt { config: Some(Arc::new(tls)), name: None }.agent(config.user_agent("drayman").build());
        Ok(Self { agent, timeout, began: Instant::now() })
    }

    /// Whatever its status.
    pub fn ask(&self, address: &str, headers: &Headers, redirects: u32) -> io::Result<Response<Content>> {
        let left = self.timeout.limit().map(|limit| limit.checked_sub(self.began.elapsed()));
        let left = left.map(|left| left.ok_or_else(|| self.timeout.error())).transpose()?;
        let request = self.agent.get(address).config().timeout_global(left).max_redirects(redirects).build();
        let request = headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let response = request.call().map_err(|error| explain(error, self.timeout))?;
        Ok(response.map(|body: Body| Content(body.into_reader(), self.timeout)))
    }

    pub fn get(&self, address: &str, headers: &Headers) -> io::Result<Content> {
        let response = self.ask(address, headers, MAX_REDIRECTS)?;
        if response.status().is_success() { Ok(response.into_body()) } else { Err(refusal(&response, "")) }
    }
}

impl Read for Content {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| explain(error.into(), self.1))
    }
}

/// Its kind is `NotFound` if there may be no such file. A bucket says "forbidden" to hide whether there is.
pub fn refusal(response: &Response<Content>, detail: &str) -> io::Error {
    let code = response.status().as_u16();
    let kind = if matches!(code, 403 | 404) { io::ErrorKind::NotFound } else { io::ErrorKind::Other };
    io::Error::new(kind, format!("the server answered with status {code}{detail}"))
}

/// Never repeats the address.
fn explain(error: Error, timeout: Timeout) -> io::Error {
    match error {
        Error::Io(error) => error,
        Error::Timeout(ureq::Timeout::Connect) => io::Error::other(format!("no connection in {CONNECT_TIMEOUT:?}")),
        Error::Timeout(_) => timeout.error(),
        Error::TooManyRedirects => io::Error::other(format!("it takes more than {MAX_REDIRECTS} redirects")),
        Error::BadUri(_) | Error::Http(_) => malformed(),
        other => io::Error::other(other),
    }
}

pub fn malformed() -> io::Error {
    io::Error::other("an address or a header is malformed")
}
